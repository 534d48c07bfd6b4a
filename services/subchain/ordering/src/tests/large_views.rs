//! Tests of the views of large and of busy entities.

use selvage_event::Content;
use serde_json::{Value, json};

use super::{entity_rig::*, rig::*};
use crate::{
    Chain,
    chain_store::{Overlay, Reader},
    hooks::Rejected,
};

/// Starts a replica that has received `entities`. Each view has 2 MB, half of it in the last event.
async fn with_large(entities: &[String]) -> (Node, Chain) {
    let mut node = Node::default();
    node.config.certification = rule(SHIP_ONCE);
    let (chain, details) = (node.up().await, json!({"details": {"scan": "x".repeat(1_000_000)}}));
    deliver(&chain, entities.iter().map(|it| about(it, it, "received", details.clone())).collect())
        .await;
    blocks(&chain).await;
    (node, chain)
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn small_events_of_a_large_entity_share_one_view_and_fill_a_block() {
    let (_node, chain) = with_large(&["P".into()]).await;
    let moves = ids("move", 50);
    deliver(&chain, moves.iter().map(|id| plain(id, "P", "moved")).collect()).await;
    assert_eq!(ordered(&chain).await.last(), Some(&moves));
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn group_over_the_limit_of_views_is_rejected_and_a_dry_run_over_it_stays_right() {
    let entities = ids("P", 17);
    let (_node, chain) = with_large(&entities).await;
    let group = |name: &str, count: usize| {
        let event = |it: &String| json!({"event_id": format!("{name}-{it}"), "entity_id": it, "event_type": "moved"});
        envelope(&entities[..count].iter().map(event).collect::<Vec<Value>>()).into()
    };
    // Each shipping is as large as the receipt, so the views do not all fit in memory.
    let details = json!({"details": {"scan": "y".repeat(1_000_000)}});
    let ship = |it: &String| about(&format!("ship-{it}"), it, "shipped", details.clone());
    let mut tried = Vec::from_iter(entities.iter().map(ship));
    tried.push(plain("again", "P-0", "shipped"));
    let rejections = chain.dry_run(tried).await.unwrap().into_iter().map(|it| it.rejection);
    assert_eq!(Vec::from_iter(rejections), [vec![None; 17], vec![Some("no".into())]].concat());

    deliver(&chain, vec![group("over", 17), group("within", 16)]).await;
    assert!(rejection(&chain, "over-P-0").await.unwrap().contains("limit of 32 MiB"));
    assert_eq!(rejection(&chain, "within-P-0").await, None);
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn pinned_views_are_found_without_a_history_after_later_blocks_have_changed_them() {
    let (_node, chain) = alone(SHIP_ONCE).await;
    deliver(&chain, vec![plain("p", "P", "received")]).await;
    let mut overlay = Overlay::with_views(blocks(&chain).await.len() as u64);
    let replica = chain.replica().unwrap();
    let chain_store = &replica.ledger.chain_store;
    overlay.pin(chain_store, ["P", "Q"].into_iter()).unwrap();
    for id in ["1", "2"] {
        let both = ["P", "Q"].map(|entity| plain(&format!("{entity}{id}"), entity, "moved"));
        deliver(&chain, both.into()).await;
        assert!(chain_store.follow_views(blocks(&chain).await.len() as u64).unwrap());
    }
    for (entity, version) in [("P", "Some(0)"), ("Q", "None")] {
        let effect = overlay.evaluate(
            Reader { chain_store, is_awaited: &|| false },
            &Content::read(&plain("next", entity, "moved").envelope, "events"),
            Some(&|_, facts| Err(Rejected(format!("{:?}", facts.unwrap().entity.version)))),
        );
        assert_eq!(effect.unwrap().rejection.unwrap().0, version);
    }
}
