//! Events whose verdicts depend on their entities, and the check of those verdicts against the model.
//!
//! The blocks give the order of the events that passed. A rejection or a dry run has no place in that
//! order, so the model must agree with it at some place that its start and its end allow.

use std::collections::BTreeMap;

use bytes::Bytes;
use parking_lot::Mutex;
use rand::seq::IndexedRandom;
use selvage_core::id_of;
use selvage_model::entities::{self as model, ENTITIES, Model, Rules, Workload};
use selvage_proto::common::Block;
use serde_json::Value;

use super::{
    calls::{Span, timed},
    history::{History, Stored, entries},
    report::{count, fail},
    violation::Violation,
};
use crate::{Admission, Chain, Verdict, tests::entity_rig::envelope};

pub(super) struct Entities {
    rules: Rules,
    state: Mutex<State>,
}

struct State {
    workload: Workload,
    /// The model after the blocks that the feed has delivered. Clients choose their conditions by it.
    followed: Model,
    /// The events of each envelope that was sent, by its id.
    sent: BTreeMap<String, Vec<Value>>,
    dry_runs: Vec<Judgement>,
}

/// A verdict that left no entry in a block.
#[derive(Clone, Debug)]
struct Judgement {
    events: Vec<Value>,
    rejection: Option<String>,
    span: Span,
}

/// Returns whether the event with this id comes from the model's workload.
pub(super) fn is_modelled(id: &str) -> bool {
    id.parse::<u64>().is_ok()
}

impl Entities {
    pub(super) fn new(rules: Rules) -> Self {
        let (workload, followed) = (Workload::new(rand::random()), Model::new(rules));
        let state = State { workload, followed, sent: BTreeMap::new(), dry_runs: Vec::new() };
        Self { rules, state: Mutex::new(state) }
    }

    /// Returns a new event or atomic group, to be submitted.
    pub(super) fn next_envelope(&self) -> Bytes {
        let State { workload, followed, sent, .. } = &mut *self.state.lock();
        let events = workload.entry(followed);
        let envelope = envelope(&events);
        sent.insert(id_of(&envelope).into(), events);
        envelope
    }

    /// Takes note of the next blocks of the feed.
    pub(super) fn follow(&self, blocks: &[Block]) {
        let State { followed, sent, .. } = &mut *self.state.lock();
        let passed = entries(blocks).filter_map(|(_, entry)| sent.get(id_of(entry)));
        passed.for_each(|events| _ = followed.submit(events));
    }

    /// Tries a new entry, or a probe of an entity's view.
    pub(super) async fn dry_run(&self, chain: &Chain) {
        let events = {
            let State { workload, followed, .. } = &mut *self.state.lock();
            match ENTITIES.choose(&mut rand::rng()).filter(|_| rand::random()) {
                Some(entity) => vec![Model::probe(entity, &followed.view(entity))],
                None => workload.entry(followed),
            }
        };
        if let Some(judgement) = try_out(chain, events).await {
            count("dry run");
            self.state.lock().dry_runs.push(judgement);
        }
    }

    /// Checks every verdict, and returns the model after the last block.
    pub(super) fn check(&self, history: &History, stored: &Stored) -> Result<Model, Violation> {
        let state = self.state.lock();
        let span = |id: &str| history.span(id).expect("every submission has been answered");
        // Model `n` is the state after the first `n` of the entries that have these spans.
        let (mut models, mut spans) = (vec![Model::new(self.rules)], Vec::new());
        for (_, entry) in entries(&stored.blocks) {
            let Some(events) = state.sent.get(id_of(entry)) else { continue };
            let mut model = models[spans.len()].clone();
            match model.submit(events) {
                model::Verdict::Rejected(why) => {
                    return Err(Violation::Misjudged(format!("{events:?} passed, but {why}")));
                }
                model::Verdict::Conflict => count("model: expected_version not met"),
                model::Verdict::Committed => events.iter().for_each(count_committed),
            }
            models.push(model);
            spans.push(span(id_of(entry)));
        }
        let rejections = state.sent.iter().filter_map(|(id, events)| {
            let Verdict::Rejected(why) = &stored.records.get(id)?.verdict else { return None };
            count("model: rejected");
            Some(Judgement { events: events.clone(), rejection: Some(why.clone()), span: span(id) })
        });
        for judgement in rejections.chain(state.dry_runs.iter().cloned()) {
            let first =
                spans.iter().rposition(|it| it.precedes(judgement.span)).map_or(0, |at| at + 1);
            let last =
                spans.iter().position(|it| judgement.span.precedes(*it)).unwrap_or(spans.len());
            if !(first..=last).any(|place| self.agrees(&models[place], &judgement)) {
                return Err(Violation::Misjudged(format!("{judgement:?} in {first}..={last}")));
            }
        }
        Ok(models.swap_remove(spans.len()))
    }

    fn agrees(&self, model: &Model, Judgement { events, rejection, .. }: &Judgement) -> bool {
        if events[0]["event_type"] == "probe" {
            let view = model.view(events[0]["entity_id"].as_str().unwrap());
            let passes = self.rules == Rules::WithoutEntity || view == events[0]["details"];
            return passes == rejection.is_none();
        }
        match model.clone().submit(events) {
            model::Verdict::Rejected(why) => rejection.as_ref().is_some_and(|it| it.contains(why)),
            _ => rejection.is_none(),
        }
    }

    /// Checks a replica's views and corrections. Returns `None` if it cannot answer now.
    pub(super) async fn check_replica(&self, chain: &Chain, model: &Model) -> Option<()> {
        for entity in ENTITIES {
            let probe = try_out(chain, vec![Model::probe(entity, &model.view(entity))]).await?;
            if probe.rejection.is_some() {
                fail(Violation::Misjudged(format!("{probe:?}")));
            }
        }
        let id = |event: &Value| event["event_id"].as_str().unwrap().to_owned();
        let ids = Vec::from_iter(self.state.lock().sent.values().flatten().map(id));
        for (original, found) in ids.iter().zip(chain.corrected_by(ids.clone()).await.ok()?) {
            if found != model.corrected_by(&original.as_str().into()).map(id) {
                fail(Violation::Misjudged(format!("{original} is corrected by {found:?}")));
            }
        }
        Some(())
    }
}

/// Performs a dry run. Returns `None` if it gives no verdict under the model's rules.
async fn try_out(chain: &Chain, events: Vec<Value>) -> Option<Judgement> {
    (chain.replica().ok()?.ledger.state().rules.block > 0).then_some(())?;
    let call = chain.dry_run(vec![envelope(&events).into()]);
    let (span, results) = timed(chain, ("dry run", &events), call).await;
    let result = results.ok()?.pop().filter(|it| it.admission == Admission::Accepted)?;
    Some(Judgement { events, rejection: result.rejection, span })
}

fn count_committed(event: &Value) {
    count("model: committed");
    for (field, label) in [("expected_version", "expected_version met"), ("corrects", "corrected")]
    {
        event.get(field).into_iter().for_each(|_| count(format_args!("model: {label}")));
    }
}
