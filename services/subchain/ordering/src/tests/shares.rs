//! Tests that one party cannot use up a limit that all parties share.

use std::time::Duration;

use selvage_event::{Event, Submitter};
use serde_json::json;

use super::{cluster::*, rejections::sent_by, rig::*};
use crate::{Admission::*, TransactionRequest};

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn party_gets_half_of_the_queue_through_all_replicas_together_until_its_events_are_sealed() {
    let (mut nodes, mut gates) = (nodes(3, false), Vec::new());
    for node in &mut nodes {
        node.config.api_keys_path = Some("keys.json".into());
        node.config.batching.queue_capacity = 12;
        gates.push(node.gate());
    }
    let chains = up(&nodes).await;
    // Submits events until one is refused, and returns how many were accepted.
    let fill = async |prefix: &str, keys: [&str; 2]| {
        for count in 0.. {
            let event = sent_by(keys[count % 2], &format!("{prefix}-{count}"), "");
            match chains[count % 3].submit(event).await {
                Accepted if count < 20 => {}
                Accepted | Backpressure => return count,
                other => panic!("{other:?}"),
            }
        }
        unreachable!()
    };
    assert_eq!(fill("first", ["erp@acme", "wms@acme"]).await, 6);
    assert_eq!(fill("second", ["erp@zenith"; 2]).await, 3);
    assert_eq!(fill("third", ["lone"; 2]).await, 2);
    assert_eq!(chains[0].submit(sent_by("erp@acme", "first-0", "")).await, Duplicate);

    gates.iter().for_each(|gate| gate.open());
    assert_eq!(agreed(&nodes).await.len(), 11);
    assert_eq!(fill("again", ["erp@acme"; 2]).await, 20);
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn party_gets_half_of_the_bytes_for_unfinished_cross_chain_transactions() {
    // The destination never answers, so every transaction stays unfinished.
    let chain = Node::default().up().await;
    let small = json!({"entity_id": "parcel", "event_type": "sent"});
    let mut large = small.clone();
    large["details"] = json!({"text": "x".repeat(1_000_000)});
    let begin = async |key: &str, id: &str| {
        let submitter = Submitter { name: Some(key), organisation: None };
        let admission =
            selvage_event::Admission { id, time: Duration::from_secs(EPOCH), submitter };
        let event = Event::cross_chain_part(&small.to_string(), "test", admission).unwrap();
        chain
            .begin_transaction(TransactionRequest {
                event,
                destination: "b".into(),
                destination_event: large.to_string(),
            })
            .await
    };
    for id in ids("greedy", 8) {
        assert_eq!(begin("greedy", &id).await, Accepted);
    }
    assert_eq!(begin("greedy", "ninth").await, Backpressure);
    assert_eq!(begin("other", "first").await, Accepted);
}
