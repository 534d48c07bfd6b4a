//! The plain model of corrections, entities' details and lineage, and the checks against it.

use std::collections::{BTreeMap, VecDeque};

use selvage_api::{EntityState, LineageLink, LineagePage, SearchPage};
use selvage_event::limits::VIEW_DETAILS_BYTES_MAX;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Fact, KEYS, Query, Test, World, encoded, is_within};

/// What some of an entity's committed events amount to.
#[derive(Default)]
pub(super) struct Model<'a> {
    version: Option<u64>,
    /// The index of the last event that stands.
    pub(super) last: Option<usize>,
    /// The JSON of each detail, and the event that set it.
    details: BTreeMap<String, (&'a str, &'a Fact)>,
    is_too_large: bool,
    types: BTreeMap<String, u64>,
}

impl Model<'_> {
    fn details(&self) -> Option<BTreeMap<String, String>> {
        let details = self.details.iter().map(|(name, it)| (name.clone(), it.0.into()));
        (!self.is_too_large).then(|| details.collect())
    }

    /// Returns `last` as if it had all of the entity's details.
    pub(super) fn merged_into(&self, last: &Fact) -> Fact {
        let leaves = self.details.iter().flat_map(|(name, (_, setter))| {
            setter.leaves.iter().filter(move |(path, _)| KEYS[path[0]].0 == name)
        });
        Fact { leaves: leaves.cloned().collect(), ..last.clone() }
    }
}

fn members(json: Option<&RawValue>) -> Option<BTreeMap<String, String>> {
    let members: BTreeMap<String, &RawValue> = serde_json::from_str(json?.get()).unwrap();
    Some(members.into_iter().map(|(name, value)| (name, value.get().into())).collect())
}

impl World {
    /// Returns the indexes of an entity's committed events.
    pub(super) fn committed(&self, entity: &str) -> Vec<usize> {
        let all = self.by_entity.get(entity).into_iter().flatten().copied();
        all.filter(|at| self.facts[*at].status == "committed").collect()
    }

    /// Applies `events` to a list, in which a correction overwrites its original, and reads the list.
    pub(super) fn model(&self, events: &[usize]) -> Model<'_> {
        let mut places = Vec::<usize>::new();
        for &at in events {
            let corrects = self.facts[at].entry.corrects.as_ref();
            match places.iter_mut().find(|it| Some(&self.facts[**it].entry.id) == corrects) {
                Some(place) => *place = at,
                None => places.push(at),
            }
        }
        let mut model = Model { version: (events.len() as u64).checked_sub(1), ..Model::default() };
        for at in places.into_iter().filter(|at| !self.facts[*at].entry.is_void) {
            let fact = &self.facts[at];
            *model.types.entry(fact.entry.event_type.clone()).or_default() += 1;
            let details: BTreeMap<String, &RawValue> =
                serde_json::from_str(&fact.entry.details).unwrap();
            model.details.extend(details.into_iter().map(|(name, it)| (name, (it.get(), fact))));
            model.details.retain(|_, (json, _)| *json != "null");
            let sizes = model.details.iter().map(|(name, it)| name.len() + it.0.len() + 4);
            model.is_too_large |= sizes.sum::<usize>() > VIEW_DETAILS_BYTES_MAX;
            model.last = Some(at);
        }
        model
    }

    pub(super) async fn check_entity(&mut self) {
        let (id, time) = (self.entity(), self.time());
        let block = self.below(self.fixture.chain.0.len()) as u64;
        let (parameter, is_known): (String, Test) = match self.below(3) {
            0 => (String::new(), Box::new(|_| true)),
            1 => (format!("as_of_block={block}"), Box::new(move |it| it.block <= block)),
            _ => {
                let parameter = format!("as_of={}", self.time_text(time));
                (parameter, Box::new(move |it| it.entry.recorded_at <= time))
            }
        };
        let (path, bound) = (format!("entities/{}?{parameter}", encoded(&id)), self.bound());
        let (answer, events) = (self.get(bound, &path).await, self.committed(&id));
        match events.iter().rposition(|at| is_known(&self.facts[*at])) {
            _ if !is_within(bound, &id) => drop(answer.refusal(403, "entity_prefixes")),
            None => drop(answer.refusal(404, "has no committed event")),
            Some(version) => {
                let (found, fact): (EntityState, _) = (answer.ok(), &self.facts[events[version]]);
                let place = (found.version, found.block, found.index as usize);
                assert_eq!(place, (version as u64, fact.block, fact.index), "{path}");
                assert!(found.entity_id == id && found.state.get() == fact.json, "{path}");
                let model = self.model(&events[..=version]);
                assert!(members(found.details.as_deref()) == model.details(), "{path}");
                let last = model.last.map(|at| self.facts[at].entry.id.clone());
                assert_eq!((found.types, found.last_event_id), (Some(model.types), last), "{path}");
            }
        }
    }

    /// Reads all pages of a search with `current=true`, while events arrive.
    pub(super) async fn check_current(&mut self) {
        #[derive(Deserialize)]
        struct Event {
            event_id: String,
            entity_details: Option<Box<RawValue>>,
        }
        let mut query = self.query(false);
        if !query.text.contains("details") {
            self.add_detail(&["", ".gt"], &mut query);
        }
        let query = Query { text: query.text + "&current=true", current: true, ..query };
        let shown = |at: usize| {
            let entry = &self.facts[at].entry;
            (entry.id.clone(), self.model(&self.committed(&entry.entity)).details())
        };
        let mut expected = Vec::from_iter(self.scan(&query).into_iter().map(shown));
        self.compare_summary(&query).await;
        let (order, limit) = (self.pick(&["asc", "desc"]), 1 + expected.len() / 3);
        let (mut found, mut cursor) = (Vec::new(), Some(String::new()));
        while let Some(after) = cursor {
            let path = format!("events?order={order}&limit={limit}&cursor={after}{}", query.text);
            let page: SearchPage = self.get(query.bound, &path).await.ok();
            for event in page.events {
                let event: Event = serde_json::from_str(event.get()).unwrap();
                found.push((event.event_id, members(event.entity_details.as_deref())));
            }
            cursor = page.next_cursor;
            self.commit(10);
        }
        found.sort();
        expected.sort();
        assert!(found == expected, "{}: {} of {}", query.text, found.len(), expected.len());
        self.current_hits += found.len();
    }

    /// Follows every link from `start`, breadth first.
    fn links(&self, start: &str, is_forward: bool, bound: Option<&[&str]>) -> Vec<LineageLink> {
        let mut next = BTreeMap::<&str, Vec<(&str, &Fact)>>::new();
        for fact in self.facts.iter().filter(|it| it.status == "committed" && it.is_standing()) {
            let (inputs, to) = (&fact.entry.inputs, &*fact.entry.entity);
            for (at, from) in inputs.iter().enumerate() {
                let (near, far) = if is_forward { (&**from, to) } else { (to, &**from) };
                if near != far && !inputs[..at].contains(from) && is_within(bound, far) {
                    next.entry(near).or_default().push((far, fact));
                }
            }
        }
        let (mut queue, mut links) = (VecDeque::from([(start, 1)]), Vec::new());
        while let Some((near, depth)) = queue.pop_front() {
            for (far, Fact { entry, .. }) in next.remove(near).into_iter().flatten() {
                let [from, to] = if is_forward { [near, far] } else { [far, near] }.map(Into::into);
                let (event_id, event_type) = (entry.id.clone(), entry.event_type.clone());
                links.push(LineageLink { from, to, event_id, event_type, depth });
                queue.push_back((far, depth + 1));
            }
        }
        links
    }

    /// Reads all pages of a random lineage, while events arrive.
    pub(super) async fn check_lineage(&mut self) {
        let (start, bound, is_forward) = (self.entity(), self.bound(), self.below(2) == 0);
        let (depth, known) = (self.pick(&[1, 2, 3, 1000]), self.facts.len());
        let direction = if is_forward { "forward" } else { "back" };
        let path =
            format!("entities/{}/lineage?direction={direction}&depth={depth}", encoded(&start));
        if !is_within(bound, &start) {
            return drop(self.get(bound, &path).await.refusal(403, "entity_prefixes"));
        } else if self.committed(&start).is_empty() && self.links(&start, true, bound).is_empty() {
            return drop(self.get(bound, &path).await.refusal(404, "is no event's input"));
        }
        let all = self.links(&start, is_forward, bound);
        let expected = Vec::from_iter(all.iter().filter(|it| it.depth <= depth).cloned());
        let (mut reached, limit) = (vec![start], 1 + expected.len() / 3);
        let (mut found, mut cursor) = (Vec::new(), Some(String::new()));
        while let Some(after) = cursor {
            let path = format!("{path}&limit={limit}&cursor={after}");
            // The last page ends its walk, so asking for it again has to follow all links anew.
            let answers = [self.get(bound, &path).await, self.get(bound, &path).await];
            assert!(answers[0].1 == answers[1].1, "{path}");
            let page: LineagePage = answers[0].ok();
            let mut entities = page.entities.into_iter();
            for link in &page.links {
                let far = if is_forward { &link.to } else { &link.from };
                if !reached.contains(far) {
                    reached.push(far.clone());
                    let mut events = self.committed(far);
                    events.retain(|at| *at < known);
                    let (shown, model) = (entities.next().unwrap(), self.model(&events));
                    assert_eq!((&shown.entity_id, shown.depth), (far, link.depth), "{path}");
                    assert!(members(shown.details.as_deref()) == model.details(), "{path}");
                    let last = model.last.map(|at| &*self.facts[at].json);
                    assert!(shown.last.as_deref().map(RawValue::get) == last, "{path}");
                    assert_eq!((shown.version, shown.types), (model.version, Some(model.types)));
                }
            }
            assert!(entities.next().is_none(), "{path}");
            let is_cut_off = page.next_cursor.is_none() && expected.len() < all.len();
            assert_eq!(page.has_deeper, is_cut_off, "{path}");
            found.extend(page.links);
            cursor = page.next_cursor;
            self.commit(10);
        }
        assert_eq!(found, expected, "{path}");
        self.link_hits += found.len();
    }
}
