//! Tests of rules that see the entity, and of the files of the views.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::join_all;
use selvage_testkit::{PATIENCE, eventually};
use serde_json::json;

use super::{cluster::*, cross::offer, entity_rig::*, rig::*};
use crate::{Admission::*, Chain, Draft, Finalizer, TransactionState};

#[tokio::test(crate = "sandboxed", start_paused = true)]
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

#[tokio::test(crate = "sandboxed", start_paused = true)]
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

#[tokio::test(crate = "sandboxed", start_paused = true)]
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

#[tokio::test(crate = "sandboxed", start_paused = true)]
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
    // The last two events go to the leader in another part than the first.
    let mut long = vec![others().remove(0)];
    long.resize(1000, others().remove(1));
    long.extend([plain("received", "parcel", "received"), plain("new", "parcel", "moved")]);
    assert_eq!(a.submit_all(long).await[1000..], [Duplicate, Reserved]);
    let a = nodes[0].restart().await;
    assert_eq!(a.submit(others().remove(0)).await, Reserved);

    *network.filter.lock() = None;
    assert_eq!(outcome(&a, "t").await, TransactionState::Committed);
    for (chain, expected) in [(&a, Some("no".into())), (&b, None)] {
        assert_eq!(chain.submit_all(others()).await, [Accepted, Duplicate]);
        assert_eq!(rejection(chain, "again").await, expected);
        let void = about("void", "parcel", "moved", json!({"corrects": "t", "void": true}));
        deliver(chain, vec![void]).await;
        assert!(rejection(chain, "void").await.unwrap().contains("compensating transaction"));
    }
}

/// Adds events of clients' entities to the block of the event `trigger`.
struct ReceivesAndShips;

impl Finalizer for ReceivesAndShips {
    fn finalize(&self, draft: &Draft<'_>) -> Result<Vec<Bytes>, String> {
        let is_triggered = draft.entries.iter().any(|it| selvage_core::id_of(it) == "trigger");
        let additions = [plain("added-p", "P", "received"), plain("added-q", "Q", "shipped")];
        Ok(additions.into_iter().filter(|_| is_triggered).map(|it| it.envelope).collect())
    }
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn later_blocks_are_judged_with_what_a_finalizer_has_added() {
    for expression in [SHIP_ONCE, SLOWLY_SHIP_ONCE] {
        let mut node = Node::default();
        (node.config.certification, node.config.batching.block_size) = (rule(expression), 1);
        node.hooks.finalizer = Some(Arc::new(ReceivesAndShips));
        let chain = node.up().await;
        let events = vec![
            plain("q", "Q", "received"),
            plain("early", "P", "shipped"),
            plain("trigger", "R", "moved"),
            plain("ship-p", "P", "shipped"),
            plain("ship-q", "Q", "shipped"),
        ];
        deliver(&chain, events).await;
        for (id, is_rejected) in [("early", true), ("ship-p", false), ("ship-q", true)] {
            assert_eq!(rejection(&chain, id).await.is_some(), is_rejected, "{id}: {expression}");
        }
    }
}
