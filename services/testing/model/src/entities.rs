//! A plain model of entities, rules and corrections, and random events to feed it.
//!
//! The model keeps only the list of committed events, and derives everything else from that list
//! each time. It shares no code with a SubChain or the history service.

use std::collections::BTreeSet;

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use serde_json::{Map, Value, json};

/// The entities that random events are about.
pub const ENTITIES: [&str; 4] = ["A", "B", "C", "D"];

const NOT_SHIPPABLE: &str = "it cannot be shipped";
const UNCHANGED: &str = "n must change";
const RECALL_STAYS: &str = "a recall can only be withdrawn";

/// The rules of a modelled chain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rules {
    /// Quick rules that name the entity.
    Quick,
    /// The same rules, written with a loop.
    Slow,
    /// Only the rule about corrections, which does not name the entity.
    WithoutEntity,
}

/// What becomes of an event or an atomic group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It changes its entities.
    Committed,
    /// It is in a block, but a condition is not met.
    Conflict,
    /// It is rejected, with a message that contains this text.
    Rejected(&'static str),
}

impl Rules {
    /// Returns the rules as the value of the setting `certification`. If they name the entity, they
    /// also pass a [probe](Model::probe) only if it describes its entity correctly.
    pub fn settings(self) -> Value {
        let received = match self {
            Self::Slow => "entity.types.exists(name, name == 'received')",
            _ => "'received' in entity.types",
        };
        let shipping = format!(
            "event.event_type != 'shipped' || ({received} && !('recalled' in entity.types))"
        );
        let probe = "event.event_type != 'probe' || event.details == {'details': entity.details, \
            'types': entity.types, 'version': entity.version, 'last': entity.exists ? entity.last.event_id : ''}";
        let all = [
            (
                "corrected == null || corrected.event_type != 'recalled' || has(event.void)",
                RECALL_STAYS,
            ),
            (&*shipping, NOT_SHIPPABLE),
            (
                "!has(event.details.n) || !has(entity.details.n) || event.details.n != entity.details.n",
                UNCHANGED,
            ),
            (probe, "the view differs"),
        ];
        let rules = all.iter().take(if self == Self::WithoutEntity { 1 } else { all.len() });
        json!({"rules": Vec::from_iter(rules.map(|(rule, message)| json!({"expression": rule, "message": message})))})
    }
}

/// A chain's committed events, as they were sent.
#[derive(Clone)]
pub struct Model {
    rules: Rules,
    committed: Vec<Value>,
}

impl Model {
    /// Starts an empty chain.
    pub fn new(rules: Rules) -> Self {
        Self { rules, committed: Vec::new() }
    }

    /// Takes one event, or the events of an atomic group.
    pub fn submit(&mut self, events: &[Value]) -> Verdict {
        if let Some(reason) = events.iter().find_map(|event| self.objection(event)) {
            return Verdict::Rejected(reason);
        }
        let is_met = |event: &Value| match event.get("expected_version") {
            None => true,
            Some(expected) => expected.as_i64().unwrap_or(-1) == self.version(&event["entity_id"]),
        };
        if !events.iter().all(is_met) {
            return Verdict::Conflict;
        }
        self.committed.extend_from_slice(events);
        Verdict::Committed
    }

    fn objection(&self, event: &Value) -> Option<&'static str> {
        let (entity, corrects) = (&event["entity_id"], &event["corrects"]);
        if !corrects.is_null() {
            let Some(original) = self.of(entity).find(|it| it["event_id"] == *corrects) else {
                return Some("is not a committed event of this entity");
            };
            if self.corrected_by(corrects).is_some() {
                return Some("has already been corrected");
            } else if original["void"] == true && event["void"] == true {
                return Some("is itself a void");
            } else if original["event_type"] == "recalled" && event["void"] != true {
                return Some(RECALL_STAYS);
            }
        }
        let view = self.view_without(entity, corrects);
        let has = |kind| view["types"].get(kind).is_some();
        let n = view["details"].get("n");
        match self.rules {
            Rules::WithoutEntity => None,
            _ if event["event_type"] == "shipped" && (!has("received") || has("recalled")) => {
                Some(NOT_SHIPPABLE)
            }
            _ => (n.is_some() && n == event["details"].get("n")).then_some(UNCHANGED),
        }
    }

    fn of(&self, entity: &Value) -> impl Iterator<Item = &Value> {
        self.committed.iter().filter(move |event| event["entity_id"] == *entity)
    }

    fn version(&self, entity: &Value) -> i64 {
        self.of(entity).count() as i64 - 1
    }

    /// Returns the committed correction of the event with this `id`.
    pub fn corrected_by(&self, id: &Value) -> Option<&Value> {
        self.committed.iter().find(|event| event["corrects"] == *id)
    }

    /// Returns the entity's ordinary events, each replaced with its latest correction, and without
    /// those that are void.
    fn standing(&self, entity: &Value) -> Vec<&Value> {
        let originals = self.of(entity).filter(|event| event["corrects"].is_null());
        let ids = Vec::from_iter(originals.map(|event| event["event_id"].clone()));
        let latest = |id: Value| {
            let first = self.committed.iter().find(|event| event["event_id"] == id);
            std::iter::successors(first, |event| self.corrected_by(&event["event_id"])).last()
        };
        ids.into_iter().filter_map(latest).filter(|event| event["void"] != true).collect()
    }

    fn view_without(&self, entity: &Value, id: &Value) -> Value {
        let (mut details, mut types, mut last) = (Map::new(), json!({}), json!(""));
        for event in self.standing(entity).into_iter().filter(|event| event["event_id"] != *id) {
            details.extend(event["details"].as_object().cloned().unwrap_or_default());
            let count = &mut types[event["event_type"].as_str().expect("a type is a string")];
            *count = json!(count.as_u64().unwrap_or(0) + 1);
            last = event["event_id"].clone();
        }
        details.retain(|_, value| !value.is_null());
        json!({"details": details, "types": types, "version": self.version(entity), "last": last})
    }

    /// Returns an entity's `details`, `types` and `version`, and the id of its `last` event.
    pub fn view(&self, entity: &str) -> Value {
        self.view_without(&entity.into(), &Value::Null)
    }

    /// Returns an event for a dry run, which passes the rules only if `entity` has this `view`.
    pub fn probe(entity: &str, view: &Value) -> Value {
        json!({"event_id": "probe", "entity_id": entity, "event_type": "probe", "details": view})
    }

    /// Returns the entities that `entity` was directly made from.
    pub fn inputs(&self, entity: &str) -> BTreeSet<String> {
        let standing = self.standing(&entity.into()).into_iter();
        let inputs = standing.filter_map(|event| event["inputs"].as_array()).flatten();
        inputs.filter_map(Value::as_str).map(Into::into).collect()
    }
}

/// A seeded source of events, some of which are corrections, conditional or against the rules.
pub struct Workload {
    random: StdRng,
    /// The entity of each event so far. An event's id is its index.
    sent: Vec<&'static str>,
}

impl Workload {
    /// Creates the source for `seed`.
    pub fn new(seed: u64) -> Self {
        Self { random: StdRng::seed_from_u64(seed), sent: Vec::new() }
    }

    /// Returns the next event, or the events of the next atomic group. Conditions are chosen near
    /// the versions in `model`.
    pub fn entry(&mut self, model: &Model) -> Vec<Value> {
        let count =
            if self.random.random_ratio(1, 4) { self.random.random_range(2..=3) } else { 1 };
        let first = self.random.random_range(0..ENTITIES.len());
        (first..first + count).map(|at| self.event(ENTITIES[at % ENTITIES.len()], model)).collect()
    }

    fn event(&mut self, entity: &'static str, model: &Model) -> Value {
        let random = &mut self.random;
        let kinds =
            ["received", "received", "moved", "moved", "shipped", "shipped", "moved", "recalled"];
        let mut event = json!({
            "event_id": self.sent.len().to_string(),
            "entity_id": entity,
            "event_type": kinds.choose(random),
            "details": {},
        });
        for name in ["n", "lot"] {
            if let number @ 0..4 = random.random_range(0..7) {
                event["details"][name] = json!((number > 0).then_some(number));
            }
        }
        if random.random_ratio(1, 4) {
            let version = model.version(&entity.into()) + i64::from(random.random_ratio(1, 3));
            event["expected_version"] = json!((version >= 0).then_some(version));
        }
        if random.random_ratio(1, 3) {
            // Recent events are preferred, because those may not be in a block yet.
            let is_any_entity = random.random_ratio(1, 10);
            let earlier =
                (0..self.sent.len()).rev().filter(|id| is_any_entity || self.sent[*id] == entity);
            let id = earlier.take(random.random_range(1..6)).last();
            event["corrects"] = id.map_or("none".into(), |id| id.to_string()).into();
            if random.random_ratio(1, 3) {
                event["void"] = true.into();
            }
        }
        let input = ENTITIES.choose(random).filter(|input| **input != entity);
        if input.is_some() && event["void"] != true && random.random_ratio(1, 8) {
            event["inputs"] = json!([input]);
        }
        self.sent.push(entity);
        event
    }
}
