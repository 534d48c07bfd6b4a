//! Sends blocks to a coordinator and receives their statuses, as a sidecar would.

use std::{
    collections::BTreeMap,
    thread,
    time::{Duration, Instant},
};

use bytes::BufMut;
use futures_util::{
    StreamExt, TryFutureExt,
    stream::{self, BoxStream},
};
use parking_lot::Mutex;
use prost::Message;
use selvage_client::grpc::Channel;
use selvage_ledger::{BlockNumber, Height};
use selvage_proto::{committerpb::TxStatusBatch, servicepb::CoordinatorBatch, sized};
use selvage_telemetry::trace::{self, BLOCK, Span};
use tokio::{
    sync::{Semaphore, mpsc},
    task::spawn_blocking,
    time::timeout,
};
use tonic::{
    Request,
    client::Grpc,
    codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder},
    codegen::http::uri::PathAndQuery,
};

use crate::{
    block_file::{Block, BlockFile},
    error::Error,
    tracker::StatusTracker,
};

const BLOCK_PROCESSING: &str = "/servicepb.Coordinator/BlockProcessing";
/// How long to wait for the next status while some are outstanding.
const STATUS_TIMEOUT: Duration = Duration::from_secs(120);

/// One `BlockProcessing` stream to a coordinator.
pub(super) struct Driver {
    blocks: mpsc::Sender<Vec<u8>>,
    statuses: BoxStream<'static, tonic::Result<TxStatusBatch>>,
}

/// How fast blocks are sent.
#[derive(Clone, Copy)]
pub(super) struct Pace {
    /// The most entries that may be waiting for their status. No block may have more entries than
    /// this.
    pub(super) in_flight_max: usize,
    /// The time between blocks. If it is `None`, each block is sent as soon as the in-flight limit
    /// allows.
    pub(super) period: Option<Duration>,
}

impl Driver {
    /// Prepares the stream. The call starts only with the first block, because Fabric-X's
    /// coordinator sends no response headers until it has a status to return.
    pub(super) fn new(coordinator: Channel) -> Self {
        let (blocks, mut queued) = mpsc::channel(1);
        let request = Request::new(stream::poll_fn(move |context| queued.poll_recv(context)));
        let call = async move {
            let mut client = sized!(Grpc::new(coordinator));
            client.ready().await.map_err(|error| tonic::Status::from_error(error.into()))?;
            let path = PathAndQuery::from_static(BLOCK_PROCESSING);
            Ok(client.streaming(request, path, PreEncoded).await?.into_inner())
        };
        Self { blocks, statuses: call.try_flatten_stream().boxed() }
    }

    /// Sends all blocks of `file` and checks every status. If this is cancelled, `tracker` holds
    /// the statuses received so far, and the driver cannot be used again.
    pub(super) async fn send_all(
        &mut self,
        file: &BlockFile,
        pace: Pace,
        tracker: &mut StatusTracker,
    ) -> Result<(), Error> {
        let tracker = Mutex::new(tracker);
        let sampled = Sampled::default();
        let in_flight = Semaphore::new(pace.in_flight_max);
        let start = Instant::now();

        let send = async {
            for (position, block) in (0..).zip(file.blocks()) {
                let mut encoded = file.read(block).map_err(Error::BlockFile)?;
                if let Ok(permits) = in_flight.acquire_many(block.entries as u32).await {
                    permits.forget();
                }
                // Measure latency from when the block was due, even if it is sent late. Otherwise a
                // stall would hide the latency that it causes (coordinated omission).
                let due = pace.period.map_or_else(Instant::now, |period| start + period * position);
                sleep_until(due).await;
                tracker.lock().sent(block.number, block.valid, block.entries, due);
                // Protobuf decodes two concatenated messages as one merged message.
                encoded.extend(sampled.begin(block).encode_to_vec());
                if self.blocks.send(encoded).await.is_err() {
                    // The stream has failed, and `receive` reports the error.
                    break;
                }
            }
            Ok(())
        };
        let receive = async {
            let mut outstanding: usize = file.blocks().iter().map(|block| block.entries).sum();
            while outstanding > 0 {
                let limit = STATUS_TIMEOUT + pace.period.unwrap_or_default();
                let next = timeout(limit, self.statuses.next()).await;
                let batch = next.map_err(|_| Error::Silent(limit))?.ok_or(Error::Ended)??;
                let (now, mut tracker) = (Instant::now(), tracker.lock());
                batch.status.iter().try_for_each(|status| tracker.received(status, now))?;
                sampled.end(&batch);
                in_flight.add_permits(batch.status.len());
                outstanding -= batch.status.len();
            }
            Ok(())
        };
        tokio::try_join!(send, receive).map(drop)
    }
}

/// The trace spans of the sampled entries that are waiting for their status.
#[derive(Default)]
struct Sampled(Mutex<BTreeMap<Height, Span>>);

impl Sampled {
    /// Samples entries as a sidecar does when its orderer sends no traces. Returns a batch that
    /// holds only their trace contexts.
    fn begin(&self, block: &Block) -> CoordinatorBatch {
        let begin = |index| {
            let span = trace::root("bench.transaction")?;
            let context = span.number(BLOCK, block.number).trace_context();
            self.0.lock().insert(Height::new(BlockNumber(block.number), index as u32), span);
            Some(context.of_entry(block.number, index as u32))
        };
        let traces = trace::sample(block.entries).filter_map(begin).collect();
        CoordinatorBatch { traces, ..CoordinatorBatch::default() }
    }

    fn end(&self, answers: &TxStatusBatch) {
        let mut spans = self.0.lock();
        for tx in answers.status.iter().filter_map(|status| status.r#ref.as_ref()) {
            spans.remove(&Height::from(tx));
        }
    }
}

/// Sleeps on a blocking thread, because Tokio's timer can be a millisecond late, which would show
/// in the latencies.
async fn sleep_until(moment: Instant) {
    let left = move || moment.saturating_duration_since(Instant::now());
    if !left().is_zero() {
        let _ = spawn_blocking(move || thread::sleep(left())).await;
    }
}

/// A gRPC codec that sends already encoded batches, and decodes statuses.
struct PreEncoded;

impl Codec for PreEncoded {
    type Encode = Vec<u8>;
    type Decode = TxStatusBatch;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for PreEncoded {
    type Item = Vec<u8>;
    type Error = tonic::Status;

    fn encode(&mut self, batch: Vec<u8>, out: &mut EncodeBuf<'_>) -> tonic::Result<()> {
        out.put_slice(&batch);
        Ok(())
    }
}

impl Decoder for PreEncoded {
    type Item = TxStatusBatch;
    type Error = tonic::Status;

    fn decode(&mut self, message: &mut DecodeBuf<'_>) -> tonic::Result<Option<TxStatusBatch>> {
        let batch = TxStatusBatch::decode(message);
        batch.map(Some).map_err(|error| tonic::Status::from_error(error.into()))
    }
}
