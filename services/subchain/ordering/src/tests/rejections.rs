//! Tests of which party an id belongs to, and of what is kept of a rejected event.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use selvage_event::Owner;
use selvage_ledger::TxId;
use selvage_testkit::PATIENCE;
use serde_json::json;
use tokio::time::sleep;

use super::{cluster::*, rig::*};
use crate::{Admission::*, Candidate, Chain, DryRun, Verdict, Viewer};

const SECRET: &str = "born 1971-03-09";

fn no_secrets(candidate: &Candidate) -> Result<(), String> {
    let has_one = candidate.envelope.windows(SECRET.len()).any(|it| it == SECRET.as_bytes());
    if has_one { Err("no personal data".into()) } else { Ok(()) }
}

/// Returns the owner of an API key, which is written as `name` or as `name@organisation`.
fn owner(key: &str) -> Owner {
    let (name, organisation) = key.split_once('@').map_or((key, None), |(n, o)| (n, Some(o)));
    Owner { name: Some(name.into()), organisation: organisation.map(Into::into) }
}

pub(super) fn sent_by(key: &str, id: &str, content: &str) -> Bytes {
    let Owner { name, organisation } = owner(key);
    let json = json!({"submitted_by": name, "organisation": organisation, "details": content});
    let event = event(id, "parcel", content);
    wrap(&selvage_event::Event { json: json.to_string().into(), ..event })
}

/// Returns the verdict on `id` that the holder of `key` is shown.
async fn told(chain: &Chain, key: &str, sees_only_own: bool, id: &str) -> Option<Verdict> {
    let chain =
        chain.clone().for_viewer(Viewer { owner: owner(key), sees_only_own, ..Viewer::default() });
    let one = chain.wait(TxId(id), PATIENCE).await.unwrap().map(Into::into);
    let many = chain.verdicts(vec!["first".into(), id.into()], PATIENCE).await.unwrap();
    assert_eq!(many[1], one);
    one.map(|found| found.verdict)
}

async fn with_loss_detection() -> (Node, Chain) {
    let mut node = Node::default();
    node.hooks.rules.push(Arc::new(no_secrets));
    let chain = node.up().await;
    (node, chain)
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn equal_event_of_another_party_is_no_retry_and_is_hidden_from_it() {
    let (_node, chain) = with_loss_detection().await;
    let both = [sent_by("erp@acme", "id", "a"), sent_by("erp@zenith", "id", "a")];
    let mut all = vec![sent_by("erp@zenith", "first", "a").into()];
    all.extend(both.map(Into::into));
    assert_eq!(chain.submit_all(all).await, [Accepted, Accepted, IdConflict]);
    assert_eq!(told(&chain, "wms@acme", true, "id").await, Some(at(2, 1)));
    for (key, admission) in [("wms@acme", Duplicate), ("erp@zenith", IdConflict), ("x", IdConflict)]
    {
        assert_eq!(chain.submit(sent_by(key, "id", "a")).await, admission, "{key}");
    }
    assert_eq!(told(&chain, "erp@zenith", true, "id").await, None);
    assert_eq!(told(&chain, "erp@zenith", false, "id").await, Some(at(2, 1)));
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn rejected_event_holds_its_id_for_its_own_party_only() {
    let (mut node, chain) = with_loss_detection().await;
    let rejected = Some(Verdict::Rejected("no personal data".into()));
    assert_eq!(chain.submit(sent_by("erp@acme", "id", SECRET)).await, Accepted);
    assert_eq!(told(&chain, "erp@acme", true, "id").await, rejected);
    assert_eq!(told(&chain, "erp@zenith", true, "id").await, None);
    let theirs = ["first", "id"].map(|id| sent_by("erp@zenith", id, "fine").into());
    assert_eq!(chain.submit_all(theirs.into()).await, [Accepted; 2]);

    let chain = node.restart().await;
    assert_eq!(chain.submit(sent_by("erp@acme", "id", SECRET)).await, Duplicate);
    assert_eq!(chain.submit(sent_by("erp@acme", "id", "fine")).await, IdConflict);
    assert_eq!(chain.submit(sent_by("erp@zenith", "id", "fine")).await, Duplicate);
    assert_eq!(told(&chain, "erp@acme", false, "id").await, rejected);
    assert_eq!(told(&chain, "erp@zenith", true, "id").await, Some(at(2, 1)));
    assert_eq!(told(&chain, "auditor", false, "id").await, Some(at(2, 1)));
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn text_of_a_rejected_event_soon_leaves_every_replica_of_a_quiet_chain() {
    let mut nodes = nodes(3, false);
    for node in &mut nodes {
        node.config.journal = Default::default();
        node.hooks.rules.push(Arc::new(no_secrets));
    }
    let chain = up(&nodes).await.remove(0);
    assert_eq!(chain.submit(sent_by("erp", "id", SECRET)).await, Accepted);
    agreed(&nodes).await;
    assert!(nodes.iter().all(|node| node.holds(SECRET)));
    // This replica restarts before its purge, and must purge after the restart.
    nodes[2].restart().await;
    sleep(Duration::from_secs(7)).await;
    assert!(!nodes.iter().any(|node| node.holds(SECRET)));
    assert_eq!(nodes[2].chain().submit(sent_by("erp", "id", SECRET)).await, Duplicate);
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn trial_gives_the_answers_and_verdicts_of_a_submission_and_records_nothing() {
    let (node, chain) = with_loss_detection().await;
    chain.submit(sent_by("erp", "old", "a")).await;
    let events = [("old", "a"), ("old", "b"), ("tried", "a"), ("tried", "a"), ("private", SECRET)];
    let submissions = events.map(|(id, content)| sent_by("erp", id, content).into());
    let trials = chain.dry_run(submissions.to_vec()).await.unwrap();
    assert!(!node.holds("tried"));
    let (admissions, rejections): (Vec<_>, Vec<_>) =
        trials.into_iter().map(|DryRun { admission, rejection }| (admission, rejection)).unzip();
    assert_eq!(rejections, [None, None, None, None, Some("no personal data".into())]);
    assert_eq!(admissions, chain.submit_all(submissions.into()).await);
}
