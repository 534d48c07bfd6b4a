//! Tests of rules that see the entity, of corrections, and of the files of the views.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use futures_util::future::join_all;
use selvage_testkit::{PATIENCE, eventually};
use serde_json::json;
use tokio::sync::RwLock;

use super::{cluster::*, cross::offer, entity_rig::*, rig::*};
use crate::{Admission::*, Candidate, Chain, Rule, TransactionState, Viewer};

async fn alone(expression: &str) -> (Node, Chain) {
    let mut node = Node::default();
    node.keep_little_journal();
    node.config.certification = rule(expression);
    let chain = node.up().await;
    (node, chain)
}

#[tokio::test(start_paused = true)]
async fn of_clients_that_race_to_ship_one_entity_exactly_one_succeeds() {
    for expression in [SHIP_ONCE, SLOWLY_SHIP_ONCE] {
        let mut nodes = nodes(3, false);
        with_rules(&mut nodes, &rule(expression));
        let chains = up(&nodes).await;
        assert_eq!(chains[0].submit(plain("received", "P", "received")).await, Accepted);
        let ship = async |(id, chain): (String, &Chain)| {
            assert_eq!(chain.submit(plain(&id, "P", "shipped")).await, Accepted);
            rejection(chain, &id).await
        };
        let mut results =
            join_all(ids("ship", 6).into_iter().zip(chains.iter().cycle()).map(ship)).await;
        results.sort();
        assert_eq!(results, [vec![None], vec![Some("no".into()); 5]].concat(), "{expression}");
    }
}

#[tokio::test(start_paused = true)]
async fn views_are_kept_only_for_rules_that_name_the_entity_and_are_built_when_one_does() {
    let (mut node, chain) = alone("event.event_type != 'bad'").await;
    let correction = about("fix", "Q", "moved", json!({"corrects": "q"}));
    deliver(&chain, vec![plain("p", "P", "received"), plain("q", "Q", "received"), correction])
        .await;
    assert_eq!(rejection(&chain, "fix").await, None);
    assert!(node.disk.files("/chain/views").is_empty());

    node.config.certification = rule(SHIP_ONCE);
    let chain = node.restart().await;
    deliver(&chain, vec![plain("ship-p", "P", "shipped"), plain("ship-q", "Q", "shipped")]).await;
    assert_eq!(rejection(&chain, "ship-p").await, None);
    assert_eq!(rejection(&chain, "ship-q").await, Some("no".into()));
}

#[tokio::test(start_paused = true)]
async fn damaged_views_are_built_again_and_give_no_wrong_verdict() {
    let (mut node, chain) = alone(SHIP_ONCE).await;
    let entities = ids("P", 20);
    deliver(&chain, entities.iter().map(|it| plain(it, it, "received")).collect()).await;
    blocks(&chain).await;
    let runs = |node: &Node| {
        let files = node.disk.files("/chain/views").into_keys();
        Vec::from_iter(files.filter(|path| path.extension().is_some_and(|it| it == "run")))
    };
    eventually("a checkpoint", async || runs(&node).pop()).await;
    chain.shutdown().await;
    node.kill();
    for run in runs(&node) {
        node.disk.damage(run.to_str().unwrap(), |file| {
            file[16..].iter_mut().for_each(|byte| *byte ^= 1)
        });
    }
    let chain = node.up().await;
    deliver(
        &chain,
        entities.iter().map(|it| plain(&format!("ship-{it}"), it, "shipped")).collect(),
    )
    .await;
    assert_eq!(ordered(&chain).await.concat().len(), 1 + 2 * entities.len());
}

#[tokio::test(start_paused = true)]
async fn unfinished_cross_chain_event_is_judged_in_order_and_reserves_only_its_entity() {
    let network = Arc::default();
    let mut nodes = ["a", "b"].map(|name| {
        let mut node = Node::new(&network, &format!("{name}:7050"));
        node.config.chain = name.into();
        node
    });
    with_rules(&mut nodes, &rule(SHIP_ONCE));
    let [a, b] = up(&nodes).await.try_into().ok().unwrap();
    let outcome =
        async |chain: &Chain, id| chain.transaction(id, PATIENCE).await.unwrap().unwrap().tx_state;
    for (id, here, there, refuser) in
        [("early", "shipped", "moved", "a"), ("far", "moved", "shipped", "b")]
    {
        assert_eq!(a.begin_transaction(offer(id, here, there)).await, Accepted);
        assert_eq!(
            outcome(&a, id).await,
            TransactionState::RolledBack(format!("{refuser} refused: no"))
        );
    }

    // The destination prepares, but its answers are lost.
    *network.filter.lock() = Some(Box::new(|_, answer| answer.is_none()));
    assert_eq!(a.submit(plain("received", "parcel", "received")).await, Accepted);
    assert_eq!(a.begin_transaction(offer("t", "shipped", "received")).await, Accepted);
    eventually("the prepare", async || b.unfinished().await.unwrap().pop()).await;
    let others = || vec![plain("again", "parcel", "shipped"), plain("other", "crate", "received")];
    for chain in [&a, &b] {
        assert_eq!(chain.dry_run(others()).await.unwrap()[0].admission, Reserved);
        assert_eq!(chain.submit_all(others()).await, [Reserved, Accepted]);
        assert_eq!(rejection(chain, "other").await, None);
    }
    assert_eq!(a.begin_transaction(offer("second", "moved", "moved")).await, Reserved);
    assert_eq!(a.submit(plain("received", "parcel", "received")).await, Duplicate);
    let a = nodes[0].restart().await;
    assert_eq!(a.submit(others().remove(0)).await, Reserved);

    *network.filter.lock() = None;
    assert_eq!(outcome(&a, "t").await, TransactionState::Committed);
    for (chain, expected) in [(&a, Some("no".into())), (&b, None)] {
        assert_eq!(chain.submit_all(others()).await, [Accepted, Duplicate]);
        assert_eq!(rejection(chain, "again").await, expected);
    }
}

#[tokio::test(start_paused = true)]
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
