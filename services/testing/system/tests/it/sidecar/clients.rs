//! Tests the sidecar's client APIs: Deliver, block queries, notifications and event streams.

use futures_util::{StreamExt, stream};
use selvage_ledger::{Height, Status};
use selvage_proto::{
    committerpb::{
        BlockNumber, NotificationRequest, NotificationResponse, StreamAllRequest, TxEvent,
        TxIDsBatch, TxId, block_query_service_client::BlockQueryServiceClient,
        notifier_client::NotifierClient, sidecar_service_client::SidecarServiceClient,
    },
    common::{self, Envelope},
    orderer::{SeekInfo, SeekNewest, SeekPosition, SeekSpecified, seek_position::Type as Position},
    protos::{deliver_client::DeliverClient, deliver_response::Type as Reply},
};
use tonic::{Code, Streaming};

use super::*;

/// A running sidecar whose orderer has no block yet.
struct Setup {
    chain: TestChain,
    orderer: Orderer,
    sidecar: Running,
    _harness: Harness,
}

impl Setup {
    async fn new(adjust: impl FnOnce(&mut Sidecar)) -> Self {
        let orderer = Orderer::start().await;
        let mut harness = Harness::new(&[&orderer]).await;
        adjust(&mut harness.config);
        Self {
            chain: TestChain::of(&[&orderer]),
            orderer,
            sidecar: harness.start().await,
            _harness: harness,
        }
    }

    fn dial(&self) -> grpc::Channel {
        dial(&self.sidecar)
    }

    /// Publishes every block of the test chain, and returns the blocks as the sidecar has committed
    /// them.
    async fn commit(&self) -> Vec<Block> {
        self.orderer.publish(&self.chain.blocks);
        delivered(self.dial(), 0..self.chain.blocks.len() as u64).await
    }
}

async fn next<T>(replies: &mut Streaming<T>) -> T {
    within("a reply", replies.message()).await.unwrap().unwrap()
}

fn seek(start: Position, stop: Position) -> Envelope {
    let [start, stop] = [start, stop].map(|it| Some(SeekPosition { r#type: Some(it) }));
    let info = SeekInfo { start, stop, ..SeekInfo::default() }.encode_to_vec();
    envelope::unsigned(HeaderType::DeliverSeekInfo, "", "", info.into())
}

#[tokio::test]
async fn newest_of_an_empty_ledger_is_block_0_and_a_stream_takes_further_requests() {
    let setup = Setup::new(|_| ()).await;
    let (newest, at) =
        (Position::Newest(SeekNewest {}), |number| Position::Specified(SeekSpecified { number }));
    let requests = [seek(at(5), at(5)), seek(newest, newest), seek(at(1), at(0))];
    let mut client = DeliverClient::new(setup.dial());
    let mut replies = client.deliver(stream::iter(requests)).await.unwrap().into_inner();

    let status = |status: common::Status| Some(Reply::Status(status.into()));
    assert_eq!(next(&mut replies).await.r#type, status(common::Status::NotFound));
    let genesis = setup.commit().await.remove(0);
    assert_eq!(next(&mut replies).await.r#type, Some(Reply::Block(genesis)));
    assert_eq!(next(&mut replies).await.r#type, status(common::Status::Success));
    assert_eq!(replies.message().await.unwrap_err().code(), Code::InvalidArgument);
    assert_eq!(
        client.deliver_filtered(stream::empty()).await.unwrap_err().code(),
        Code::Unimplemented
    );
}

#[tokio::test]
async fn queries_find_blocks_and_the_first_use_of_an_id_under_both_names() {
    let mut setup = Setup::new(|_| ()).await;
    let (mut old, mut new) =
        (BlockQueryServiceClient::new(setup.dial()), SidecarServiceClient::new(setup.dial()));
    assert_eq!(old.get_blockchain_info(()).await.unwrap().into_inner().height, 0);
    let first = setup.chain.creation("id", "first");
    setup.chain.add(vec![message("malformed", ""), first.clone()]);
    setup.chain.add(vec![setup.chain.creation("id", "second")]);
    let blocks = setup.commit().await;

    let info = new.get_blockchain_info(()).await.unwrap().into_inner();
    let head = blocks[2].header.as_ref().unwrap();
    assert_eq!((info.height, &info.previous_block_hash), (3, &head.previous_hash));
    assert_eq!(info.current_block_hash, block::hash(head)[..]);

    let id = |id: &str| TxId { tx_id: id.into() };
    assert_eq!(
        new.get_block_by_number(BlockNumber { number: 2 }).await.unwrap().into_inner(),
        blocks[2]
    );
    assert_eq!(old.get_block_by_tx_id(id("id")).await.unwrap().into_inner(), blocks[1]);
    assert_eq!(new.get_block_by_tx_id(id("malformed")).await.unwrap().into_inner(), blocks[1]);
    assert_eq!(new.get_tx_by_id(id("id")).await.unwrap().into_inner().encode_to_vec(), first);

    assert_eq!(
        old.get_block_by_number(BlockNumber { number: 3 }).await.unwrap_err().code(),
        Code::NotFound
    );
    assert_eq!(old.get_tx_by_id(id("unknown")).await.unwrap_err().code(), Code::NotFound);
    assert_eq!(old.get_tx_by_id(id("")).await.unwrap_err().code(), Code::InvalidArgument);
    assert_eq!(
        new.delete_db_clone_for_snapshot(id("id")).await.unwrap_err().code(),
        Code::Unimplemented
    );
}

#[tokio::test]
async fn each_id_gets_one_outcome_and_a_final_one_gets_it_at_once() {
    let mut setup = Setup::new(|config| config.notification.max_tx_ids_per_request = 2).await;
    setup.chain.create("past");
    setup.commit().await;

    let request = |ids: &[&str], timeout: Interval| NotificationRequest {
        tx_status_request: Some(TxIDsBatch {
            tx_ids: ids.iter().map(ToString::to_string).collect(),
        }),
        timeout: timeout.0.try_into().ok(),
        first_block: 0,
    };
    let longest = Interval::default();
    let requests =
        stream::iter([request(&["a", "b", "c"], longest), request(&["past", "future"], longest)]);
    let mut replies = NotifierClient::new(setup.dial())
        .open_notification_stream(requests)
        .await
        .unwrap()
        .into_inner();
    let committed = |block, id| NotificationResponse {
        tx_status_events: vec![Status::COMMITTED.of(Height::new(block, 0).tx_ref(id))],
        ..NotificationResponse::default()
    };
    assert_eq!(next(&mut replies).await.rejected_tx_ids.unwrap().tx_ids, ["a", "b", "c"]);
    assert_eq!(next(&mut replies).await, committed(BlockNumber(1), "past"));
    setup.chain.add(vec![setup.chain.creation("future", "new"), message("future", "")]);
    setup.commit().await;
    assert_eq!(next(&mut replies).await, committed(BlockNumber(2), "future"));
    assert_eq!(replies.message().await.unwrap(), None);

    let (requests, mut client) = (
        stream::iter([request(&["never"], Interval::millis(1))]),
        SidecarServiceClient::new(setup.dial()),
    );
    let mut replies = client.open_notification_stream(requests).await.unwrap().into_inner();
    assert_eq!(next(&mut replies).await.timeout_tx_ids, ["never"]);

    // A request that names its first block is answered whether or not the sidecar has that block.
    let from = |first_block, id| NotificationRequest { first_block, ..request(&[id], longest) };
    let requests = stream::iter([from(3, "later"), from(2, "future")]);
    let mut replies = client.open_notification_stream(requests).await.unwrap().into_inner();
    assert_eq!(next(&mut replies).await, committed(BlockNumber(2), "future"));
    setup.chain.add(vec![setup.chain.creation("later", "newer")]);
    setup.commit().await;
    assert_eq!(next(&mut replies).await, committed(BlockNumber(3), "later"));
}

#[tokio::test]
async fn events_are_filtered_and_a_rejected_entry_has_empty_lists() {
    let mut setup =
        Setup::new(|config| config.notification.stream_write_timeout = Interval::default()).await;
    setup.commit().await;
    let everything = StreamAllRequest {
        include_read_write_sets: true,
        include_endorsements: true,
        include_metadata: true,
        ..StreamAllRequest::default()
    };
    let conflicts = StreamAllRequest {
        filter_namespaces: vec!["_meta".into()],
        filter_status: vec![Status::MVCC_CONFLICT.0, Status::EMPTY_NAMESPACES.0],
        ..StreamAllRequest::default()
    };
    let mut all = NotifierClient::new(setup.dial())
        .stream_all_transactions(everything)
        .await
        .unwrap()
        .into_inner();
    let mut some = SidecarServiceClient::new(setup.dial())
        .stream_blocks(conflicts)
        .await
        .unwrap()
        .into_inner();

    let good = setup.chain.creation("good", "a");
    setup.chain.add(vec![
        good.clone(),
        good,
        message("malformed", ""),
        Bytes::from_static(b"\xff"),
    ]);
    setup.chain.add(vec![setup.chain.creation("late", "a")]);
    let blocks = setup.commit().await;

    let shape = |event: &TxEvent| {
        let lists = [event.namespaces.len(), event.endorsements.len(), event.metadata.len()];
        format!("{} {} {lists:?}", event.r#ref.as_ref().unwrap().tx_id, event.status)
    };
    let first = next(&mut all).await;
    let shapes: Vec<_> = first.events.iter().map(shape).collect();
    assert_eq!(first.block_number, 1);
    assert_eq!(
        shapes,
        ["good 1 [1, 1, 1]", "good 100 [0, 0, 0]", "malformed 106 [0, 0, 0]", " 101 [0, 0, 0]"]
    );
    let matched = next(&mut some).await;
    assert_eq!(matched.header, blocks[2].header);
    assert_eq!(matched.events.iter().map(shape).collect::<Vec<_>>(), ["late 3 [0, 0, 0]"]);
}

#[tokio::test]
async fn client_that_never_reads_holds_up_no_commit_and_no_stop() {
    let mut setup = Setup::new(|_| ()).await;
    let mut stalled = Request::new("", 0..=u64::MAX).ask_committer(setup.dial());
    setup.orderer.publish(&setup.chain.blocks);
    stalled.next().await.unwrap().unwrap();

    // Send more than the connection's flow-control windows and buffers hold.
    let filler = Bytes::from(vec![0xff; 1 << 20]);
    (0..24).for_each(|_| setup.chain.add(vec![filler.clone()]));
    setup.chain.create("last");
    assert_eq!(statuses(&setup.commit().await)[25], [1]);

    within("the sidecar to stop", setup.sidecar.stop()).await.unwrap();
    assert!(stalled.try_collect::<Vec<_>>().await.is_err(), "the stream must not look complete");
}

#[tokio::test]
async fn reader_of_events_that_stalls_is_cut_off_and_told_where_to_catch_up() {
    let no_time = Interval(std::time::Duration::from_nanos(1));
    let setup = Setup::new(|config| config.notification.stream_write_timeout = no_time).await;
    setup.commit().await;
    let events = NotifierClient::new(setup.dial())
        .stream_all_transactions(StreamAllRequest::default())
        .await;
    let ended = within("the end", events.unwrap().into_inner().message()).await.unwrap_err();
    assert_eq!(ended.code(), Code::DeadlineExceeded);
    assert!(ended.message().ends_with("from block 1"), "{ended}");
}

#[tokio::test]
async fn streams_past_the_limit_are_refused_also_on_one_connection() {
    let setup = Setup::new(|_| ()).await;
    let client = SidecarServiceClient::new(setup.dial());
    let open = async || client.clone().stream_blocks(StreamAllRequest::default()).await;
    let mut streams = Vec::new();
    // One client gets three quarters of the 256 streams.
    for _ in 0..192 {
        streams.push(within("a stream", open()).await.unwrap());
    }

    assert_eq!(within("the refusal", open()).await.unwrap_err().code(), Code::ResourceExhausted);
    within("a unary call", client.clone().get_blockchain_info(())).await.unwrap();
    streams.pop();
    eventually("room for a stream", async || open().await.ok()).await;
}

#[tokio::test]
async fn request_may_be_as_large_as_the_largest_subscription() {
    let ids = vec!["x".repeat(selvage_ledger::TX_ID_BYTES_MAX); 2000];
    let request = NotificationRequest {
        tx_status_request: Some(TxIDsBatch { tx_ids: ids }),
        timeout: Interval::millis(1).0.try_into().ok(),
        first_block: 0,
    };
    for (ids_max, expected) in [(1000, Err(Code::OutOfRange)), (2000, Ok(1))] {
        let setup = Setup::new(|config| config.notification.max_tx_ids_per_request = ids_max).await;
        let mut client = NotifierClient::new(setup.dial());
        let replies = client.open_notification_stream(stream::iter([request.clone()])).await;
        let reply = within("a reply", replies.unwrap().into_inner().message()).await;
        let timeouts = reply.map(|reply| reply.unwrap().timeout_tx_ids.len());
        assert_eq!(timeouts.map_err(|status| status.code()), expected);
    }
}
