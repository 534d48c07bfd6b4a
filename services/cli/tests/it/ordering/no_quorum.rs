//! Tests a replica that lags behind its leader, and one that has lost its quorum.

use futures_util::{TryStreamExt, stream};
use prost::Message;
use selvage_client::{grpc::dial, rest::Wait};
use selvage_config::{Endpoint, Tls};
use selvage_proto::{
    common::HeaderType,
    orderer::{
        SeekInfo, SeekNewest, SeekPosition, atomic_broadcast_client::AtomicBroadcastClient,
        deliver_response, seek_position,
    },
};

use super::*;
use crate::service::HTTP;

/// Returns the number of the newest block that `replica` delivers, if it delivers one.
async fn newest_block(replica: &Replica) -> Option<u64> {
    let newest = Some(SeekPosition { r#type: Some(seek_position::Type::Newest(SeekNewest {})) });
    let seek = SeekInfo { start: newest, stop: newest, ..SeekInfo::default() }.encode_to_vec();
    let request = envelope::unsigned(HeaderType::DeliverSeekInfo, "", "", seek.into());
    let channel = dial(replica.address("server").parse::<Endpoint>().unwrap(), &Tls::default());
    let replies = AtomicBroadcastClient::new(channel).deliver(stream::iter([request])).await;
    match replies.ok()?.into_inner().try_next().await.ok()??.r#type? {
        deliver_response::Type::Block(block) => Some(block.header?.number),
        deliver_response::Type::Status(_) => None,
    }
}

#[tokio::test]
async fn a_replica_delivers_the_chains_newest_block_and_keeps_timeouts_without_a_quorum() {
    let root = tempfile::tempdir().unwrap();
    let replicas = Replica::cluster(root.path(), 3);
    let mut processes: Vec<_> = replicas.iter().map(Replica::start).collect();
    join_all(replicas.iter().map(Replica::ready)).await;
    let mut newest = 0;
    for round in 0..6 {
        let event = NewEvent::new("parcel", "good").id(format!("e-{round}"));
        let chain = replicas[round % 3].chain();
        let order = async || chain.submit(&event, Some(Wait::Ordered)).await.ok()?.block;
        newest = eventually("a block", order).await;
        assert_eq!(join_all(replicas.iter().map(newest_block)).await, [Some(newest); 3]);
    }

    for process in &mut processes[1..] {
        process.kill().await;
    }
    assert_eq!(newest_block(&replicas[0]).await, Some(newest));

    // A call that the timeout does not cut short fails later, with another message.
    let (unknown, late) = ("may have been recorded", "did not answer within the timeout");
    let event = json!({"entity_id": "parcel", "event_type": "good"});
    let other = json!({"entity_id": "pallet", "event_type": "good"});
    let requests = [
        ("events?wait=committed", Some(event.clone()), unknown),
        ("events/bulk?wait=ordered", Some(json!([event])), unknown),
        ("events/bulk?wait=ordered&atomic=true", Some(json!([event, other])), unknown),
        ("events?wait=ordered&dry_run=true", Some(event), late),
        ("outcomes?wait=ordered", Some(json!({"event_ids": ["x"]})), late),
        ("events/x?wait=ordered", None, late),
        ("events/x/receipt?id=x", None, late),
        ("cross-chain/x?wait=ordered", None, late),
        ("feed?follow=false&wait=ordered", None, late),
    ];
    let chain = format!("http://{}/api/ledger/chains/default", replicas[0].address("rest"));
    let check = async |(path, body, cause): (&str, Option<serde_json::Value>, &str)| {
        let url = format!("{chain}/{path}&timeout=0.1");
        let request = body.map_or(HTTP.get(&url), |body| HTTP.post(&url).body(body.to_string()));
        let response = request.send().await.unwrap();
        let (status, text) = (response.status(), response.text().await.unwrap());
        assert!(status == 503 && text.contains(cause), "{path}: {status} {text}");
    };
    eventually("the loss of the leader", async || replicas[0].client.ready().await.err()).await;
    join_all(requests.map(check)).await;
}
