//! Random events and queries must give the same answers as a plain scan.
//!
//! The scan compares no JSON. The generator notes each value that it writes, and knows the order of
//! its numbers from their place in a list.

mod entities;

use std::collections::BTreeMap;

use jiff::Timestamp;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use selvage_api::{EventSummary, SearchContext, SearchPage};
use selvage_config::{Database, History};
use selvage_event::Content;
use selvage_ledger::Status;
use selvage_testkit::{Postgres, seeds};
use serde_json::json;

use crate::{
    chain::{DAY, Entry, MARCH, SECOND, entry, seconds},
    service::{Answer, Fixture},
};

/// Numbers in rising order, each in several spellings.
const NUMBERS: [&[&str]; 10] = [
    &["-1e308"],
    &["-7", "-7.0"],
    &["-1e-400"],
    &["0", "-0", "0.0", "0e5"],
    &["1e-99999"],
    &["7", "7.0", "0.7e1", "70E-1"],
    &["412.5", "412.50", "4.125e+2"],
    &["9007199254740992"],
    &["9007199254740993", "9007199254740993.0"],
    &["1e308"],
];
const STRINGS: [&str; 9] = [
    "007",
    "7",
    "412.50",
    "true",
    "",
    "a\0b",
    "é\\u0000 &=+",
    "a text that is too long to be kept whole in a key, the first",
    "a text that is too long to be kept whole in a key, the second",
];
const LITERALS: [&str; 3] = ["true", "false", "null"];
/// Keys, and how a query writes them.
const KEYS: [(&str, &str); 6] =
    [("lot", "lot"), ("a.b", "a~.b"), ("gt", "~gt"), ("~", "~~"), ("", ""), ("\0", "\0")];
const TYPES: [&str; 4] = ["packed", "shipped", "ship\0ped", "rare"];
const OWNERS: [(Option<&str>, Option<&str>); 4] =
    [(None, None), (Some("erp"), Some("acme")), (Some("wms"), Some("acme")), (Some("erp"), None)];
const STATUSES: [(Status, &str); 3] = [
    (Status::COMMITTED, "committed"),
    (Status::MVCC_CONFLICT, "conflict"),
    (Status::SIGNATURE_INVALID, "invalid"),
];

#[derive(Clone)]
enum Leaf {
    /// An index into [`NUMBERS`].
    Number(usize),
    Text(&'static str),
}

#[derive(Clone)]
struct Fact {
    entry: Entry,
    /// The event as its block holds it.
    json: String,
    block: u64,
    index: usize,
    status: &'static str,
    occurred_at: i64,
    /// Each value in the details, with the indexes into [`KEYS`] that lead to it.
    leaves: Vec<(Vec<usize>, Leaf)>,
    corrected_by: Option<String>,
}

impl Fact {
    fn is_standing(&self) -> bool {
        self.corrected_by.is_none() && !self.entry.is_void
    }
}

/// The prefixes of the entities that a client may read.
type Bound = Option<&'static [&'static str]>;

fn is_within(bound: Option<&[&str]>, entity: &str) -> bool {
    bound.is_none_or(|prefixes| prefixes.iter().any(|prefix| entity.starts_with(prefix)))
}

type Test = Box<dyn Fn(&Fact) -> bool>;

#[derive(Default)]
struct Query {
    text: String,
    tests: Vec<Test>,
    latest: bool,
    current: bool,
    bound: Bound,
}

struct World {
    random: StdRng,
    facts: Vec<Fact>,
    /// The indexes of each entity's facts.
    by_entity: BTreeMap<String, Vec<usize>>,
    clock: i64,
    fixture: Fixture,
    /// How many queries had a match, to show that the comparison is not one of empty lists.
    hits: usize,
    /// How many entities were found by their details, and how many links were followed.
    current_hits: usize,
    link_hits: usize,
}

fn encoded(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

impl Query {
    /// Adds the parameter `name` once for each of `alternatives`.
    fn any_of(&mut self, name: &str, alternatives: Vec<(String, Test)>) {
        for (value, _) in &alternatives {
            self.text += &format!("&{}={}", encoded(name), encoded(value));
        }
        self.tests.push(Box::new(move |fact| alternatives.iter().any(|(_, test)| test(fact))));
    }
}

impl World {
    fn below(&mut self, end: usize) -> usize {
        self.random.random_range(0..end)
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// Picks an index below `end`, and the first far more often than the last.
    fn skewed(&mut self, end: usize) -> usize {
        let end = self.below(end) + 1;
        let end = self.below(end) + 1;
        self.below(end)
    }

    fn entity(&mut self) -> String {
        format!("{}{}", self.pick(&["P-", "P\0", "é"]), self.skewed(400))
    }

    fn bound(&mut self) -> Bound {
        self.pick(&[None, None, None, None, Some(&["P"][..]), Some(&["P-1", "é"])])
    }

    async fn get(&self, bound: Bound, path: &str) -> Answer {
        let entity_prefixes = bound.map(|all| all.iter().map(|it| it.to_string()).collect());
        let context = SearchContext { entity_prefixes, ..self.fixture.chain.context() };
        self.fixture.service.get(&context, path).await
    }

    /// Sometimes makes `entry` a correction, a void, or an event with inputs. The original may be
    /// one that did not commit or is already corrected, although a SubChain would reject that.
    fn link(&mut self, entry: &mut Entry) {
        let earlier = self.by_entity.get(&entry.entity).cloned().unwrap_or_default();
        if !earlier.is_empty() && self.below(6) == 0 {
            let original = earlier[earlier.len() - 1 - self.skewed(earlier.len())];
            (entry.corrects, entry.is_void) = (Some(original.to_string()), self.below(3) == 0);
        }
        if !entry.is_void && self.below(12) == 0 {
            entry.inputs = (0..=self.below(3)).map(|_| self.entity()).collect();
        }
    }

    fn time(&mut self) -> i64 {
        match self.below(3) {
            0 if !self.facts.is_empty() => {
                let at = self.below(self.facts.len());
                self.pick(&[self.facts[at].occurred_at, self.facts[at].entry.recorded_at])
            }
            1 => MARCH + self.random.random_range(0..60) * DAY,
            _ => MARCH + self.random.random_range(0..60 * DAY),
        }
    }

    fn time_text(&mut self, micros: i64) -> String {
        let text = Timestamp::from_microsecond(micros).unwrap().to_string();
        match self.below(2) {
            _ if micros % DAY == 0 => text[..10].into(),
            0 => text,
            _ => seconds(micros),
        }
    }

    fn object(&mut self, path: &[usize], leaves: &mut Vec<(Vec<usize>, Leaf)>) -> String {
        let mut keys: Vec<usize> = (0..self.below(4)).map(|_| self.skewed(KEYS.len())).collect();
        keys.sort_unstable();
        keys.dedup();
        let member = |key: usize| {
            format!("{}:{}", json!(KEYS[key].0), self.value(&[path, &[key]].concat(), leaves, 2))
        };
        format!("{{{}}}", keys.into_iter().map(member).collect::<Vec<_>>().join(","))
    }

    fn value(
        &mut self,
        path: &[usize],
        leaves: &mut Vec<(Vec<usize>, Leaf)>,
        arrays: u8,
    ) -> String {
        let (text, leaf) = match self.below(10) {
            0 | 1 if path.len() < 3 => return self.object(path, leaves),
            2 if arrays > 0 => {
                let items = (0..self.below(4)).map(|_| self.value(path, leaves, arrays - 1));
                return format!("[{}]", items.collect::<Vec<_>>().join(","));
            }
            3 => {
                let text = self.pick(&LITERALS);
                (text.into(), Leaf::Text(text))
            }
            4..=6 => {
                let text = self.pick(&STRINGS);
                (json!(text).to_string(), Leaf::Text(text))
            }
            _ => {
                let rank = self.below(NUMBERS.len());
                (self.pick(NUMBERS[rank]).into(), Leaf::Number(rank))
            }
        };
        leaves.push((path.into(), leaf));
        text
    }

    fn commit(&mut self, count: usize) {
        // The clock mostly advances, but is sometimes set back.
        self.clock += self.random.random_range(-DAY / 2..2 * DAY);
        let (block, first) = (self.fixture.chain.0.len() as u64, self.facts.len());
        for number in 0..count {
            let mut leaves = Vec::new();
            let mut details = self.object(&[], &mut leaves);
            // No query names this key. It makes an event large, or gives it too many values.
            let padding = match self.below(2000) {
                0 => Some(json!("x".repeat(1 << 20))),
                1 => Some(json!(Vec::from_iter(0..10_001))),
                2..20 => Some(json!("x".repeat(9000))),
                _ => None,
            };
            if let Some(padding) = padding.filter(|_| details != "{}") {
                details = format!(r#"{{"padding":{padding},{}"#, &details[1..]);
            }
            let (submitted_by, organisation) = self.pick(&OWNERS);
            let (code, status) = STATUSES[self.skewed(3)];
            let recorded_at = self.clock + self.random.random_range(0..10 * SECOND);
            let occurred_at = (self.below(2) == 0).then(|| self.time());
            let written = occurred_at.map(|micros| match self.below(2) {
                0 => seconds(micros),
                _ => format!("\"{}\"", Timestamp::from_microsecond(micros).unwrap()),
            });
            let mut entry = Entry {
                entity: self.entity(),
                event_type: TYPES[self.skewed(TYPES.len())].into(),
                submitted_by,
                organisation,
                recorded_at,
                occurred_at: written,
                status: code,
                ..entry(first + number, details)
            };
            self.link(&mut entry);
            let occurred_at = occurred_at.unwrap_or(recorded_at);
            // Some events join the transaction before them, as an atomic group with one status.
            let (may_join, earlier) = (self.below(4) == 0, &self.facts[first..]);
            let last = earlier.chunk_by(|a, b| a.index == b.index).next_back().unwrap_or_default();
            let is_new = last.iter().all(|it| it.entry.entity != entry.entity);
            let (index, status) = match last.first() {
                Some(it) if may_join && is_new => {
                    (entry.joins_previous, entry.status) = (true, it.entry.status);
                    (it.index, it.status)
                }
                other => (other.map_or(0, |it| it.index + 1), status),
            };
            let original = entry.corrects.as_ref().map(|id| id.parse::<usize>().unwrap());
            if let Some(original) = original.map(|at| &mut self.facts[at])
                && (status, original.status) == ("committed", "committed")
            {
                original.corrected_by.get_or_insert(entry.id.clone());
            }
            self.by_entity.entry(entry.entity.clone()).or_default().push(first + number);
            let (json, corrected_by) = (String::new(), None);
            self.facts.push(Fact {
                entry,
                json,
                block,
                index,
                status,
                occurred_at,
                leaves,
                corrected_by,
            });
        }
        let entries: Vec<_> = self.facts[first..].iter().map(|it| it.entry.clone()).collect();
        self.fixture.commit(&entries);
        let stored = selvage_ledger::block::entries(&self.fixture.chain.0[block as usize]).iter();
        let events = stored.flat_map(|entry| Content::read(entry, "events").into_events());
        for (fact, event) in self.facts[first..].iter_mut().zip(events) {
            assert_eq!(event.id, fact.entry.id);
            fact.json = String::from_utf8(event.json.into()).unwrap();
        }
    }

    fn alternatives(&mut self, one: impl Fn(&mut Self) -> (String, Test)) -> Vec<(String, Test)> {
        (0..=self.below(2)).map(|_| one(self)).collect()
    }

    /// Makes a random query. If `is_counted`, the index can answer it from its stored counts.
    fn query(&mut self, is_counted: bool) -> Query {
        let mut query = Query { latest: !is_counted && self.below(6) == 0, ..Query::default() };
        query.text += if query.latest { "&latest=true" } else { "" };
        query.bound = self.bound().filter(|_| !is_counted);
        if !is_counted && self.below(5) == 0 {
            query.any_of("standing", vec![("true".into(), Box::new(Fact::is_standing))]);
        }
        match self.pick(&["", "", "", "any", "any", "conflict", "invalid"]) {
            "" => query.tests.push(Box::new(|fact| fact.status == "committed")),
            name => {
                let test = Box::new(move |fact: &Fact| name == "any" || fact.status == name);
                query.any_of("status", vec![(name.into(), test)]);
            }
        }
        let choices = if is_counted { vec![2, 5, 5] } else { Vec::from_iter(0..10) };
        let mut kinds: Vec<usize> = (0..self.below(4)).map(|_| self.pick(&choices)).collect();
        kinds.sort_unstable();
        kinds.dedup();
        kinds.into_iter().for_each(|kind| self.add_condition(kind, &mut query));
        query
    }

    fn add_condition(&mut self, kind: usize, query: &mut Query) {
        let (name, alternatives) = match kind {
            0 => (
                "entity_id",
                self.alternatives(|world| {
                    let id = world.entity();
                    (id.clone(), Box::new(move |it| it.entry.entity == id))
                }),
            ),
            1 => (
                "entity_prefix",
                self.alternatives(|world| {
                    let prefix = world.pick(&["P", "P-1", "P\0", "é25", "Q", ""]);
                    (prefix.into(), Box::new(move |it| it.entry.entity.starts_with(prefix)))
                }),
            ),
            2 => (
                "event_type",
                self.alternatives(|world| {
                    let name = world.pick(&TYPES);
                    (name.into(), Box::new(move |it| it.entry.event_type == name))
                }),
            ),
            3 => (
                "submitted_by",
                self.alternatives(|world| {
                    let name = world.pick(&["erp", "wms", "acme"]);
                    (name.into(), Box::new(move |it| it.entry.submitted_by == Some(name)))
                }),
            ),
            4 => (
                "organisation",
                self.alternatives(|world| {
                    let name = world.pick(&["acme", "acme", "erp"]);
                    (name.into(), Box::new(move |it| it.entry.organisation == Some(name)))
                }),
            ),
            5 => return self.add_period("", |it| it.occurred_at, query),
            6 => return self.add_period("recorded_", |it| it.entry.recorded_at, query),
            7 => return self.add_detail(&[""], query),
            8 => return self.add_detail(&[".gt", ".gte"], query),
            _ => return self.add_detail(&[".lt", ".lte"], query),
        };
        query.any_of(name, alternatives);
    }

    fn add_period(&mut self, prefix: &str, time: fn(&Fact) -> i64, query: &mut Query) {
        let from = self.time();
        let to = if self.below(2) == 0 { from + self.pick(&[1, DAY]) } else { self.time() };
        let (from, to, bounds) = (from.min(to), from.max(to), self.below(4));
        if bounds != 0 {
            let test: Test = Box::new(move |it| time(it) >= from);
            query.any_of(&format!("{prefix}from"), vec![(self.time_text(from), test)]);
        }
        if bounds != 1 {
            let test: Test = Box::new(move |it| time(it) < to);
            query.any_of(&format!("{prefix}to"), vec![(self.time_text(to), test)]);
        }
    }

    fn add_detail(&mut self, operators: &[&'static str], query: &mut Query) {
        let path: Vec<usize> = (0..=self.skewed(3)).map(|_| self.skewed(KEYS.len())).collect();
        let operator = self.pick(operators);
        let alternatives = self.alternatives(|world| {
            let text = match (operator, world.below(4)) {
                ("", 0) => world.pick(&LITERALS),
                ("", 1 | 2) => world.pick(&STRINGS),
                _ => {
                    let spellings = world.pick(&NUMBERS);
                    world.pick(spellings)
                }
            };
            let wanted = NUMBERS.iter().position(|spellings| spellings.contains(&text));
            let passes = move |leaf: &Leaf| match (leaf, wanted, operator) {
                (Leaf::Text(value), _, "") => *value == text,
                (Leaf::Number(rank), Some(wanted), "") => *rank == wanted,
                (Leaf::Number(rank), Some(wanted), ".gt") => *rank > wanted,
                (Leaf::Number(rank), Some(wanted), ".gte") => *rank >= wanted,
                (Leaf::Number(rank), Some(wanted), ".lt") => *rank < wanted,
                (Leaf::Number(rank), Some(wanted), ".lte") => *rank <= wanted,
                _ => false,
            };
            let path = path.clone();
            let test = move |it: &Fact| it.leaves.iter().any(|(at, it)| *at == path && passes(it));
            (text.into(), Box::new(test))
        });
        let keys: Vec<_> = path.iter().map(|key| KEYS[*key].1).collect();
        query.any_of(&format!("details.{}{operator}", keys.join(".")), alternatives);
    }

    /// Returns the indexes of the facts that match `query`.
    fn scan(&self, query: &Query) -> Vec<usize> {
        let entities = self.by_entity.keys().filter(|_| query.latest || query.current);
        let models = entities.map(|id| self.model(&self.committed(id)));
        let last: BTreeMap<_, _> = models.filter_map(|it| Some((it.last?, it))).collect();
        let passes = |fact: &Fact| {
            is_within(query.bound, &fact.entry.entity) && query.tests.iter().all(|test| test(fact))
        };
        let matches = |at: &usize| match last.get(at) {
            Some(model) if query.current => passes(&model.merged_into(&self.facts[*at])),
            None if query.latest || query.current => false,
            _ => passes(&self.facts[*at]),
        };
        (0..self.facts.len()).filter(matches).collect()
    }

    /// Reads a few pages of a random search, and lets events arrive between them.
    async fn check_search(&mut self) {
        let query = self.query(false);
        self.check_pages(query).await;
    }

    /// Reads a few pages of `query`. With `latest`, all pages show the state at the first one.
    async fn check_pages(&mut self, query: Query) {
        let is_descending = self.below(2) == 0;
        let now = |world: &Self| (world.scan(&query), world.fixture.chain.0.len() as u64);
        let first = now(self);
        let order = if is_descending { "desc" } else { "asc" };
        let (mut cursor, mut last) = (String::new(), None);
        for _ in 0..3 {
            let limit = self.pick(&[1, 7, 60, 400]);
            let (mut expected, height) = if query.latest { first.clone() } else { now(self) };
            if is_descending {
                expected.reverse();
            }
            expected
                .retain(|at| last.is_none_or(|last| *at != last && (*at < last) == is_descending));
            let path = format!("events?order={order}&limit={limit}{cursor}{}", query.text);
            let page: SearchPage = self.get(query.bound, &path).await.ok();
            assert_eq!(page.indexed_height, height);
            assert_eq!(page.events.len(), expected.len().min(limit), "{path}");
            assert_eq!(page.next_cursor.is_some(), expected.len() > limit, "{path}");
            for (event, at) in page.events.iter().zip(&expected) {
                let Fact { json, block, index, status, corrected_by, .. } = &self.facts[*at];
                // An event that was its entity's last at the first page had no correction then.
                let corrected_by = corrected_by.as_ref().filter(|_| !query.latest);
                let mark =
                    corrected_by.map_or(String::new(), |id| format!(r#","corrected_by":"{id}""#));
                let shown = format!(
                    r#"{},"chain":"default","block":{block},"index":{index},"status":"{status}"{mark}}}"#,
                    &json[..json.len() - 1]
                );
                assert!(event.get() == shown, "{path}: {:.300} is not {shown:.300}", event.get());
                last = Some(*at);
            }
            self.hits += usize::from(cursor.is_empty() && last.is_some());
            let Some(next) = page.next_cursor else { break };
            cursor = format!("&cursor={next}");
            if query.latest {
                self.commit(30);
            } else if self.below(3) == 0 {
                self.commit(5);
            }
        }
    }

    async fn check_summary(&mut self, is_counted: bool) {
        let query = self.query(is_counted);
        self.compare_summary(&query).await;
    }

    async fn compare_summary(&mut self, query: &Query) {
        let (name, length) = self.pick(&[("day", DAY), ("hour", DAY / 24)]);
        let matches = self.scan(query);
        let (mut by_type, mut cells) = (BTreeMap::new(), BTreeMap::new());
        for Fact { entry, occurred_at, .. } in matches.iter().map(|at| &self.facts[*at]) {
            *by_type.entry(entry.event_type.clone()).or_default() += 1;
            let start = (occurred_at - occurred_at % length) / SECOND;
            *cells.entry((start, &entry.event_type)).or_default() += 1;
        }
        let path = format!("summary?interval={name}{}", query.text);
        let summary: EventSummary = self.get(query.bound, &path).await.ok();
        assert_eq!((summary.total, summary.by_type), (matches.len() as u64, by_type), "{path}");
        assert!(summary.buckets.iter().all(|it| it.total == it.by_type.values().sum::<u64>()));
        let found = summary.buckets.iter().flat_map(|bucket| {
            bucket.by_type.iter().map(|(name, count)| ((bucket.start, name), *count))
        });
        assert!(found.eq(cells), "{path}");
    }

    async fn check(&mut self, rounds: usize) {
        let text = "&latest=true".into();
        self.check_pages(Query { text, latest: true, ..Query::default() }).await;
        for _ in 0..rounds {
            self.check_search().await;
            self.check_search().await;
            self.check_summary(false).await;
            self.check_summary(true).await;
            self.check_current().await;
            self.check_lineage().await;
            for _ in 0..4 {
                self.check_entity().await;
            }
        }
    }
}

async fn answers_equal_a_plain_scan(seed: u64, database: Database, discard: impl AsyncFnOnce()) {
    println!("seed {seed}");
    let (random, fixture) = (StdRng::seed_from_u64(seed), Fixture::start(database).await);
    let mut world = World {
        random,
        facts: Vec::new(),
        by_entity: BTreeMap::new(),
        clock: MARCH,
        fixture,
        hits: 0,
        current_hits: 0,
        link_hits: 0,
    };
    // Runs of small batches are merged by the large one after them. The chain spans three windows,
    // or two for the seed that runs by default, which has to be quick.
    let (batches, rounds) =
        if seed == 0 { (&[4080, 600][..], 4) } else { (&[4080, 600, 3600][..], 8) };
    for large in batches {
        for _ in 0..12 {
            let count = world.below(12);
            world.commit(count);
            world.check_entity().await;
        }
        world.commit(large - 60);
        world.check(3).await;
    }
    world.fixture = world.fixture.restart(async |_: &mut History| {}).await;
    world.check(rounds).await;
    world.fixture = world.fixture.restart(async |_: &mut History| discard().await).await;
    world.check(rounds).await;
    assert!(world.hits >= 10, "only {} searches found anything", world.hits);
    let World { current_hits, link_hits, .. } = world;
    assert!(
        current_hits >= 10 && link_hits >= 10,
        "only {current_hits} entities, {link_hits} links"
    );
}

#[tokio::test]
async fn postgres_answers_equal_a_plain_scan() {
    for seed in seeds(0..1) {
        let url = Postgres::shared().database().await;
        let client = Postgres::connect(&url).await;
        let discard = async || client.batch_execute("DELETE FROM history_position").await.unwrap();
        answers_equal_a_plain_scan(seed, Database::postgres(url), discard).await;
    }
}

#[tokio::test]
async fn embedded_answers_equal_a_plain_scan() {
    for seed in seeds(0..1) {
        let directory = tempfile::tempdir().unwrap();
        let discard = async || std::fs::remove_dir_all(directory.path()).unwrap();
        answers_equal_a_plain_scan(seed, Database::embedded(directory.path()), discard).await;
    }
}
