//! Tests of how certification rules come into force, and are recorded.

use std::time::Duration;

use selvage_config::Certification;
use selvage_event::{Event, json::Json};
use selvage_ledger::block;
use selvage_testkit::eventually;
use tokio::time::sleep;

use super::{cluster::*, entity_rig::*, rig::*};
use crate::{Chain, FORMAT_LEVEL};

const NOT_BAD: &str = "event.event_type != 'bad'";

/// Returns the expressions that each change on the chain has put in force, joined into one string.
async fn changes(chain: &Chain) -> Vec<String> {
    let blocks = blocks(chain).await;
    let events = blocks.iter().flat_map(block::entries).filter_map(|it| Event::read(it, "events"));
    let expressions = |event: Event| {
        let json = event.parse().ok()?;
        let Json::Array(rules) = json.get("details")?.get("rules")? else { return None };
        assert_eq!(
            (&*event.entity, json.get("event_type")?.as_str()),
            ("SYSTEM", Some("rules_changed"))
        );
        rules.iter().map(|rule| rule.get("expression")?.as_str()).collect::<Option<String>>()
    };
    events.filter_map(expressions).collect()
}

async fn rejects_bad(chain: &Chain, id: &str) -> bool {
    deliver(chain, vec![plain(id, "P", "bad")]).await;
    rejection(chain, id).await.is_some()
}

/// Hands the leadership to the first replica, and gives it time to hear from the others.
async fn make_first_lead(nodes: &mut [Node]) {
    let own = nodes[0].chain().status().replica_id;
    while nodes[0].chain().status().leader_id != own {
        let leader = nodes[0].chain().status().leader_id;
        let node = nodes.iter_mut().find(|it| it.chain().status().replica_id == leader).unwrap();
        let leading = node.chain().replica().unwrap();
        leading.raft.trigger().transfer_leader(own).await.unwrap();
        sleep(Duration::from_secs(3)).await;
    }
    sleep(Duration::from_secs(3)).await;
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn single_replica_records_each_change_once_and_a_chain_without_rules_records_none() {
    let mut node = Node::default();
    assert!(!rejects_bad(&node.up().await, "before").await);
    assert!(changes(&node.restart().await).await.is_empty());
    node.config.certification = rule(NOT_BAD);
    node.restart().await;
    assert!(rejects_bad(&node.restart().await, "during").await);
    node.config.certification = Certification::default();
    let chain = node.restart().await;
    assert!(!rejects_bad(&chain, "after").await);
    assert_eq!(changes(&chain).await, [NOT_BAD, ""]);
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn leader_with_another_file_applies_the_rules_in_force_until_a_majority_has_that_file() {
    let mut nodes = nodes(3, false);
    let strict = format!("{NOT_BAD} || entity.version > 100");
    with_rules(&mut nodes, &rule(&strict));
    up(&nodes).await;
    nodes[0].config.certification = Certification::default();
    let chain = nodes[0].restart().await;
    make_first_lead(&mut nodes).await;
    assert!(rejects_bad(&chain, "minority").await);
    assert!(chain.status().reason.contains("not those in force"), "{}", chain.status().reason);

    nodes[1].config.certification = Certification::default();
    nodes[1].restart().await;
    eventually("the change", async || (changes(&chain).await.len() == 2).then_some(())).await;
    nodes.rotate_left(2);
    make_first_lead(&mut nodes).await;
    assert!(!rejects_bad(&nodes[0].chain(), "majority").await);
    assert_eq!(changes(&chain).await, [&*strict, ""]);
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn first_rules_need_a_majority_too() {
    let mut nodes = nodes(3, false);
    with_rules(&mut nodes, &Certification::default());
    up(&nodes).await;
    nodes[0].config.certification = rule(NOT_BAD);
    let chain = nodes[0].restart().await;
    make_first_lead(&mut nodes).await;
    assert!(!rejects_bad(&chain, "minority").await);
    assert!(changes(&chain).await.is_empty());
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn rules_hold_throughout_an_upgrade_and_are_recorded_once_it_is_finished() {
    let mut nodes = super::levels::of_level_1(3).await;
    resize(&nodes).await;
    with_rules(&mut nodes, &rule(NOT_BAD));
    for node in &mut nodes {
        node.restart().await;
    }
    assert!(rejects_bad(&nodes[0].chain(), "level-1").await);
    assert!(changes(&nodes[0].chain()).await.is_empty());
    for (at, node) in nodes.iter_mut().enumerate() {
        node.known_format_level = FORMAT_LEVEL;
        assert!(rejects_bad(&node.restart().await, &format!("upgraded-{at}")).await);
    }
    let chain = nodes[0].chain();
    eventually("the level", async || chain.require_format_level(2).await.ok()).await;
    assert!(rejects_bad(&chain, "level-2").await);
    assert_eq!(changes(&chain).await, [NOT_BAD]);
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn leader_with_a_weaker_file_hands_over_when_an_upgrade_finishes() {
    for weaker in [Certification::default(), rule("true")] {
        let mut nodes = super::levels::of_level_1(3).await;
        resize(&nodes).await;
        with_rules(&mut nodes, &rule(NOT_BAD));
        nodes[0].config.certification = weaker;
        for at in 0..nodes.len() {
            if at == 2 {
                make_first_lead(&mut nodes).await;
            }
            nodes[at].known_format_level = FORMAT_LEVEL;
            nodes[at].restart().await;
        }
        let chain = nodes[0].chain();
        eventually("the level", async || chain.require_format_level(2).await.ok()).await;
        assert!(rejects_bad(&chain, "upgraded").await);
        assert_eq!(changes(&chain).await, [NOT_BAD]);
    }
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn chain_without_recorded_rules_seals_nothing_while_no_majority_agrees() {
    let mut nodes = nodes(3, false);
    with_rules(&mut nodes, &Certification::default());
    up(&nodes).await;
    nodes[1].config.certification = rule(NOT_BAD);
    let chain = nodes[1].restart().await;
    make_first_lead(&mut nodes).await;
    nodes[2].crash();
    nodes.swap(0, 1);
    make_first_lead(&mut nodes[..2]).await;
    deliver(&chain, vec![plain("waiting", "P", "bad")]).await;
    sleep(Duration::from_secs(10)).await;
    assert_eq!(chain.stats().unsealed, 1);
    assert!(chain.status().reason.contains("seals no events"), "{}", chain.status().reason);

    nodes[2].up().await;
    assert_eq!(rejection(&chain, "waiting").await, None);
    assert!(changes(&chain).await.is_empty());
}
