//! Tests of who may correct an event, and of what a correction costs the other entities.

use std::{
    cell::Cell,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use selvage_event::Content;
use selvage_testkit::eventually;
use serde_json::json;
use tokio::sync::RwLock;

use super::{entity_rig::*, rig::*};
use crate::{
    Admission::*,
    Candidate, Error, Rule, Submission, Viewer,
    chain_store::{Overlay, Reader},
    hooks::Rejected,
};

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn correction_needs_the_originals_organisation_and_the_right_to_write_its_type() {
    let (mut node, chain) = alone("true").await;
    let by = |organisation, id, corrects: Option<&str>| {
        about(
            id,
            "P",
            if corrects.is_some() { "note" } else { "recalled" },
            json!({"organisation": organisation, "corrects": corrects}),
        )
    };
    let limited = |kind: &str| {
        chain
            .clone()
            .for_viewer(Viewer { event_types: Some(vec![kind.into()]), ..Viewer::default() })
    };
    deliver(&chain, vec![by("acme", "original", None), by("zenith", "foreign", Some("original"))])
        .await;
    assert!(rejection(&chain, "foreign").await.unwrap().contains("only the organisation"));
    deliver(&limited("note"), vec![by("acme", "limited", Some("original"))]).await;
    assert!(rejection(&chain, "limited").await.unwrap().contains("may not write"));
    deliver(&limited("recalled"), vec![by("acme", "first", Some("original"))]).await;
    assert_eq!(rejection(&chain, "first").await, None);

    node.config.certification.cross_organisation_corrections = true;
    let chain = node.restart().await;
    deliver(&chain, vec![by("zenith", "second", Some("first"))]).await;
    assert_eq!(rejection(&chain, "second").await, None);
    let corrections =
        chain.corrected_by(["original", "first", "second"].map(String::from).into()).await;
    assert_eq!(corrections.unwrap(), [Some("first".into()), Some("second".into()), None]);
}

/// A quick rule that hangs on a correction, as the reading of a long history would.
struct HangsOnCorrections(Arc<RwLock<()>>, AtomicUsize);

impl Rule for HangsOnCorrections {
    fn check(&self, candidate: &Candidate<'_>) -> Result<(), String> {
        if candidate.event.is_some_and(|event| event.correction.is_some()) {
            self.1.fetch_add(1, SeqCst);
            drop(self.0.blocking_read());
        }
        Ok(())
    }

    fn is_quick(&self) -> bool {
        true
    }
}

/// This test uses real time, because the paused clock stands still while a rule runs.
#[tokio::test]
async fn correction_holds_up_only_its_own_entity_and_is_judged_once() {
    let (mut node, hook) =
        (Node::default(), Arc::new(HangsOnCorrections(Arc::default(), 0.into())));
    node.config.certification = rule(SHIP_ONCE);
    node.hooks.rules.push(hook.clone());
    let (chain, held) = (node.up().await, Arc::clone(&hook.0).write_owned().await);
    deliver(&chain, vec![plain("p", "P", "received")]).await;
    let void = chain.submit(about("void", "P", "received", json!({"corrects": "p", "void": true})));
    let begun = async || {
        eventually("the correction", async || (hook.1.load(SeqCst) > 0).then_some(())).await
    };
    let same_entity = async {
        begun().await;
        chain.submit(plain("ship", "P", "shipped")).await
    };
    let other_entity = async {
        begun().await;
        deliver(&chain, vec![plain("q", "Q", "received")]).await;
        assert_eq!(rejection(&chain, "q").await, None);
        drop(held);
    };
    assert_eq!(tokio::join!(void, same_entity, other_entity), (Accepted, Accepted, ()));
    assert_eq!(rejection(&chain, "ship").await, Some("no".into()));
    assert_eq!(hook.1.load(SeqCst), 1);
}

fn void(id: &str, original: &str) -> Submission {
    about(id, "P", "received", json!({"corrects": original, "void": true}))
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn correction_needs_the_right_to_write_the_originals_id_and_inputs() {
    let (_node, chain) = alone("true").await;
    deliver(&chain, vec![about("erp-1", "P", "made", json!({"inputs": ["P-0", "LOT"]}))]).await;
    for (id, ids, entities, field) in [
        ("a", ["a", "mes-"], ["P", "LOT"], Some("id")),
        ("b", ["b", "erp-"], ["P", "Q"], Some("inputs")),
        ("c", ["c", "erp-"], ["P", "LOT"], None),
    ] {
        let viewer = Viewer {
            event_id_prefixes: Some(ids.map(String::from).into()),
            entity_prefixes: Some(entities.map(String::from).into()),
            ..Viewer::default()
        };
        deliver(&chain.clone().for_viewer(viewer), vec![void(id, "erp-1")]).await;
        let message = rejection(&chain, id).await;
        assert_eq!(message.as_ref().and_then(|it| it.rsplit(' ').next()), field, "{message:?}");
    }
}

/// Starts a replica that has received `P`, counts the verdicts on corrections, and cannot seal.
async fn unable_to_seal(expression: &str) -> (Node, Arc<Gate>, Arc<HangsOnCorrections>) {
    let (mut node, chain) = alone(expression).await;
    deliver(&chain, vec![plain("p", "P", "received")]).await;
    blocks(&chain).await;
    let (gate, hook) = (node.gate(), Arc::new(HangsOnCorrections(Arc::default(), 0.into())));
    node.hooks.rules.push(hook.clone());
    node.restart().await;
    (node, gate, hook)
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn verdict_on_a_correction_outlasts_a_failed_seal_and_a_lockdown() {
    let (node, gate, hook) = unable_to_seal(SHIP_ONCE).await;
    let chain = node.chain();
    deliver(&chain, vec![void("void", "p"), plain("ship", "P", "shipped")]).await;
    chain.flush().await.unwrap();
    chain.set_lockdown(true).await.unwrap();
    chain.set_lockdown(false).await.unwrap();
    gate.open();
    assert_eq!(rejection(&chain, "void").await, None);
    assert_eq!(rejection(&chain, "ship").await, Some("no".into()));
    assert_eq!(hook.1.load(SeqCst), 1);
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn next_leader_finds_the_verdicts_on_corrections_in_the_journal() {
    let (mut node, gate, hook) = unable_to_seal("true").await;
    deliver(&node.chain(), vec![void("void", "p"), void("twice", "p")]).await;
    node.crash();
    gate.open();
    let chain = node.up().await;
    assert_eq!(rejection(&chain, "void").await, None);
    assert!(rejection(&chain, "twice").await.unwrap().contains("already been corrected"));
    assert_eq!(hook.1.load(SeqCst), 1);
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn views_that_only_a_correction_needs_are_built_in_the_background() {
    let mut node = Node::default();
    let chain = node.up().await;
    let in_conflict = envelope(&[
        json!({"event_id": "g", "entity_id": "P", "event_type": "moved"}),
        json!({"event_id": "h", "entity_id": "Q", "event_type": "moved", "expected_version": 5}),
    ]);
    deliver(&chain, vec![in_conflict.into(), plain("p", "P", "received")]).await;
    let fix = about("fix", "P", "moved", json!({"corrects": "p", "expected_version": 0}));
    assert_eq!(chain.submit_all(vec![fix, void("void", "g")]).await, [Accepted; 2]);
    assert!(rejection(&chain, "void").await.unwrap().contains("not a committed event"));
    blocks(&chain).await;

    // The views were never saved, so they are empty after a restart.
    let chain = node.restart().await;
    let (ids, height) = (vec!["p".to_owned()], chain.stats().height);
    let at_once = chain.replica().unwrap().ledger.chain_store.corrected_by(&ids, height);
    assert!(matches!(at_once, Err(Error::ViewsBehind)), "{at_once:?}");
    assert_eq!(chain.corrected_by(ids).await.unwrap(), [Some("fix".into())]);
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn history_is_read_once_stops_with_its_caller_and_is_not_read_for_a_wrong_id() {
    let (_node, chain) = alone("true").await;
    deliver(&chain, ids("p", 20).iter().map(|id| plain(id, "P", "moved")).collect()).await;
    let (height, replica) = (blocks(&chain).await.len() as u64, chain.replica().unwrap());
    // Returns whether a void of `original` passes, and how many events were read for it.
    let judge = |original: &str, allowed: usize| {
        let read = Cell::new(0);
        let is_awaited = || read.get() < allowed && read.replace(read.get() + 1) < allowed;
        let reader = Reader { chain_store: &replica.ledger.chain_store, is_awaited: &is_awaited };
        let content = Content::read(&void("void", original).envelope, "events");
        let effect = Overlay::without_views(height).evaluate(
            reader,
            &content,
            Some(&|_, facts| facts.map(drop).map_err(|why| Rejected::new(why.to_string()))),
        );
        (effect.ok().map(|it| it.rejection.is_none()), read.get())
    };
    assert_eq!(judge("unknown", 100), (Some(false), 0));
    assert_eq!(judge("p-0", 5), (None, 5));
    assert_eq!(judge("p-0", 100), (Some(true), 15));
    assert_eq!(judge("p-1", 100), (Some(true), 0));
}
