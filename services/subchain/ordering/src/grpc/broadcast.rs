//! The Broadcast call: it receives a stream of Fabric-X transactions, and answers each in order.
//!
//! Configs and writes to the events' namespace are refused. A Committer would trust a config
//! because the orderer signed its block, and readers would mistake any write to that namespace for
//! an event. Envelopes are read with the Committer's own scanner, so that both see the same fields.

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, stream};
use prost::Message;
use selvage_core::id_of;
use selvage_event::SYSTEM_ID_PREFIX;
use selvage_ledger::{
    envelope,
    form::{self, Rules},
    namespace,
};
use selvage_proto::{
    applicationpb::TxNamespace,
    common::{Envelope, HeaderType, Status},
    orderer::BroadcastResponse,
};
use selvage_serve::{Peer, RequestBudget};
use selvage_telemetry::trace::{self, TX_ID};
use tokio::task::yield_now;
use tonic::Streaming;

use super::{
    access,
    service::{Responses, Service},
};
use crate::{Admission, Chain, ENVELOPE_BYTES_MAX, Submission};

/// The most envelopes, and roughly the most bytes, that a stream submits as one batch.
const BATCH_ENVELOPES: usize = 1000;
const BATCH_BYTES: usize = 2 << 20;

pub(super) fn responses(
    service: Service,
    peer: Peer,
    budget: RequestBudget,
    envelopes: Streaming<Envelope>,
) -> Responses<BroadcastResponse> {
    let stopped = service.stop.clone().cancelled_owned();
    let envelopes = Box::pin(envelopes.take_until(stopped).fuse());
    let start = (service, budget, envelopes);
    let batches = stream::unfold(start, move |(service, budget, mut envelopes)| async move {
        // The next batch is whatever arrived while the previous one was being synced.
        let (mut batch, mut bytes, mut broken) = (Vec::new(), 0, None);
        let mut next = Some(envelopes.next().await?);
        while let Some(received) = next.take() {
            match received {
                Ok(envelope) => {
                    bytes += envelope.encoded_len();
                    batch.push(envelope);
                }
                Err(status) => broken = Some(status),
            }
            if broken.is_none() && batch.len() < BATCH_ENVELOPES && bytes < BATCH_BYTES {
                next = envelopes.next().now_or_never().flatten();
            }
        }
        // The listener has already charged the stream for its largest envelope.
        let largest = batch.iter().map(Message::encoded_len).max().unwrap_or(0);
        let responses = match budget.reserve(bytes - largest) {
            Ok(_permit) => service.submit(peer, batch).await,
            Err(_) => vec![answer(Admission::Backpressure); batch.len()],
        };
        let responses = responses.into_iter().map(Ok).chain(broken.map(Err));
        Some((stream::iter(responses), (service, budget, envelopes)))
    });
    batches.flatten().boxed()
}

impl Service {
    /// Submits a batch, with one call for each run of envelopes for the same chain.
    async fn submit(&self, peer: Peer, batch: Vec<Envelope>) -> Vec<BroadcastResponse> {
        let mut responses = Vec::with_capacity(batch.len());
        let mut checked = Vec::with_capacity(batch.len());
        for envelope in batch {
            checked.push(self.check(peer, &envelope).await);
        }
        let mut checked = checked.into_iter().peekable();
        while let Some(first) = checked.next() {
            match first {
                Err(refusal) => responses.push(refusal),
                Ok((chain, submission)) => {
                    let same_chain = |next: &Result<(Chain, _), _>| {
                        next.as_ref().is_ok_and(|(other, _)| other.name() == chain.name())
                    };
                    let mut submissions = vec![submission];
                    while let Some(Ok((_, submission))) = checked.next_if(same_chain) {
                        submissions.push(submission);
                    }
                    responses
                        .extend(submit_traced(&chain, submissions).await.into_iter().map(answer));
                }
            }
        }
        responses
    }

    /// Returns the envelope's chain and its submission, or the response that refuses it.
    async fn check(
        &self,
        peer: Peer,
        envelope: &Envelope,
    ) -> Result<(Chain, Submission), BroadcastResponse> {
        let malformed = || answer(Admission::Malformed);
        let header = access::channel_header(envelope);
        let chain = self.host.on_channel(&header.ok_or_else(malformed)?.channel_id);
        let chain =
            chain.ok_or_else(|| response(Status::NotFound, "no chain has this channel id"))?;
        if access::must_sign(peer) {
            // A whole batch of signatures would hold up the thread's other tasks.
            yield_now().await;
            let denied = access::check_writer(&chain, envelope).await;
            denied.map_err(|why| response(why.report(&chain, "Broadcast"), why.to_string()))?;
        }

        let entry = Bytes::from(envelope.encode_to_vec());
        let scanned = envelope::scan(&entry).map_err(|_| malformed())?;
        if scanned.kind != HeaderType::Message as i32 {
            return Err(response(
                Status::Forbidden,
                "Broadcast accepts only transactions, and no configs",
            ));
        }
        if scanned.tx_id.starts_with(SYSTEM_ID_PREFIX) {
            let info = format!(
                "ids that start with {SYSTEM_ID_PREFIX} are reserved for the chain's own events"
            );
            return Err(response(Status::Forbidden, info));
        }
        let tx =
            form::transaction(entry.slice_ref(scanned.data), Rules::LENIENT).map_err(|status| {
                response(Status::BadRequest, format!("the transaction is malformed: {status}"))
            })?;
        let events = chain.identity().namespace();
        if tx.namespaces.iter().any(|namespace| touches(namespace, events)) {
            let info = format!("the namespace {events} and its policy are for REST events alone");
            return Err(response(Status::Forbidden, info));
        }
        Ok((chain, entry.into()))
    }
}

/// Submits envelopes, and starts a trace for a sample of them. An envelope has no field that could
/// carry a client's trace context.
async fn submit_traced(chain: &Chain, mut submissions: Vec<Submission>) -> Vec<Admission> {
    let begin = |index: usize| Some((index, trace::root("ordering.broadcast")?));
    let mut spans: Vec<_> = trace::sample(submissions.len()).filter_map(begin).collect();
    for (index, span) in &mut spans {
        let Submission { envelope, traceparent, .. } = &mut submissions[*index];
        *traceparent = Some(span.text(TX_ID, id_of(envelope)).trace_context().to_string());
    }
    let admissions = chain.submit_all(submissions).await;
    for (index, span) in spans {
        if !matches!(admissions[index], Admission::Accepted | Admission::Duplicate) {
            span.fail(answer(admissions[index]).info);
        }
    }
    admissions
}

/// Returns whether `part` of a transaction uses the namespace `id`, or that namespace's policy.
fn touches(part: &TxNamespace, id: &str) -> bool {
    let mut keys = (part.reads_only.iter().map(|read| &read.key))
        .chain(part.read_writes.iter().map(|write| &write.key))
        .chain(part.blind_writes.iter().map(|write| &write.key));
    part.ns_id == id || (part.ns_id == namespace::META && keys.any(|key| key == id))
}

fn answer(admission: Admission) -> BroadcastResponse {
    let (bad, busy) = (Status::BadRequest, Status::ServiceUnavailable);
    match admission {
        Admission::Accepted | Admission::Duplicate => response(Status::Success, ""),
        Admission::IdConflict => response(bad, "another transaction has this id"),
        Admission::NonceReused | Admission::Stale => {
            response(bad, "the envelope replays an old event")
        }
        Admission::Malformed => {
            response(bad, "the message is not an envelope with a transaction id")
        }
        Admission::TooLarge => response(
            Status::RequestEntityTooLarge,
            format!("the envelope is over the limit of {ENVELOPE_BYTES_MAX} bytes"),
        ),
        Admission::Backpressure => {
            response(busy, "the chain's queue is full; send the transaction again")
        }
        Admission::Lockdown => response(busy, "the chain is locked down"),
        Admission::Unavailable | Admission::Reserved => {
            response(busy, "the chain is unavailable now; send the transaction again")
        }
        Admission::Unknown => {
            response(busy, "the transaction may have been accepted; sending it again is safe")
        }
    }
}

fn response(status: Status, info: impl Into<String>) -> BroadcastResponse {
    BroadcastResponse { status: status.into(), info: info.into() }
}
