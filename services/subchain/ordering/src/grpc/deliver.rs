//! The Deliver call: for each request it streams the requested blocks, and then a status.
//!
//! A replica that is not ready sends the blocks that it has, but does not wait for more. The client
//! should then ask another replica.

use std::time::{Duration, SystemTime};

use futures_util::StreamExt;
use prost::Message;
use selvage_ledger::{
    BlockNumber,
    seek::{self, Refusal, Seek},
};
use selvage_proto::{
    common::{Envelope, Status},
    orderer::{DeliverResponse, deliver_response::Type},
};
use selvage_serve::Peer;
use selvage_task::queue::{self, Limits};
use selvage_telemetry::trace::{Context, Spans};
use tokio::time::timeout;
use tonic::Streaming;

use super::{
    access::{self, Denial, Permit},
    service::{Responses, Service},
};
use crate::Unavailable;

/// How far a stream reads ahead of its client.
const AHEAD: Limits = Limits { items: 64, bytes: 256 << 10 };
/// How long a request for the newest block waits for the replica to catch up with the leader. After
/// that the replica answers from its own blocks, so that it still serves them without a quorum. A
/// sidecar waits twice this long for the answer.
const SYNC_TIMEOUT: Duration = Duration::from_secs(1);

type Outbox = queue::Sender<tonic::Result<DeliverResponse>>;

pub(super) fn responses(
    service: Service,
    peer: Peer,
    mut requests: Streaming<Envelope>,
) -> Responses<DeliverResponse> {
    let (outbox, responses) = queue::bounded("ordering.deliver", AHEAD);
    tokio::spawn(async move {
        let serve = async {
            while let Some(request) = requests.message().await? {
                let status = service
                    .deliver_blocks(peer, &request, &outbox)
                    .await
                    .err()
                    .unwrap_or(Status::Success);
                let response = DeliverResponse {
                    r#type: Some(Type::Status(status.into())),
                    ..DeliverResponse::default()
                };
                if outbox.send(Ok(response), 0).await.is_err() || status != Status::Success {
                    break;
                }
            }
            Ok(())
        };
        let ended = tokio::select! {
            ended = serve => ended,
            () = outbox.closed() => Ok(()),
            () = service.stop.cancelled() => Err(tonic::Status::unavailable("the replica is stopping")),
        };
        if let Err(status) = ended {
            outbox.push(Err(status), 0);
        }
    });
    responses.into_stream().boxed()
}

impl Service {
    async fn deliver_blocks(
        &self,
        peer: Peer,
        request: &Envelope,
        outbox: &Outbox,
    ) -> Result<(), Status> {
        let seek = Seek::parse(request).map_err(|_| Status::BadRequest)?;
        let chain = self.host.on_channel(&seek.channel_id).ok_or(Status::NotFound)?;
        let denied = |why: Denial| why.report(&chain, "Deliver");
        let mut permit = match access::must_sign(peer) {
            true => Some(Permit::new(&chain, peer, request).await.map_err(denied)?),
            false => None,
        };
        let unavailable = |_: Unavailable| Status::ServiceUnavailable;
        let height =
            || chain.replica().map(|it| it.ledger.chain_store.extent().blocks).map_err(unavailable);
        let own_height = height()?;
        if seek.blocks(own_height) == Err(Refusal::NotFound) {
            // The client may have switched from a replica that is slightly ahead of this one.
            chain.synced_replica().await.map_err(unavailable)?;
        } else if seek.blocks(own_height) != seek.blocks(own_height + 1) {
            // The request is relative to the newest block, which this replica may not have yet.
            let _ = timeout(SYNC_TIMEOUT, chain.synced_replica()).await;
        }
        let mut numbers = seek.blocks(height()?).map_err(|refusal| match refusal {
            Refusal::Invalid(_) => Status::BadRequest,
            Refusal::NotFound => Status::NotFound,
        })?;

        while !numbers.is_empty() {
            if *numbers.start() >= height()? {
                if !seek.waits {
                    return Err(Status::NotFound);
                }
                chain.wait_for_block(BlockNumber(*numbers.start())).await.map_err(unavailable)?;
            }
            let (wanted, began) = (numbers.clone(), SystemTime::now());
            let ledger = chain.replica().map_err(unavailable)?.ledger.clone();
            let blocks = ledger.read(|ledger| {
                let blocks = ledger.chain_store.blocks(wanted.clone())?.into_iter().zip(wanted);
                Ok(blocks
                    .map(|(block, number)| (block, ledger.traces.lock().of(BlockNumber(number))))
                    .collect::<Vec<_>>())
            });
            let blocks = blocks.await.map_err(unavailable)?;
            // A slow client must not keep the files of a stopped replica open.
            drop(ledger);
            if let Some(permit) = &mut permit {
                permit.renew(&chain).await.map_err(denied)?;
            }
            for ((block, (traces, block_trace)), _) in blocks.into_iter().zip(numbers.by_ref()) {
                let sampled = Context::parse_all(&traces).filter(|_| !seek.headers_only);
                let _spans: Spans =
                    sampled.map(|it| it.child("ordering.deliver").since(began)).collect();
                let block = if seek.headers_only { seek::without_entries(block) } else { block };
                let bytes = block.encoded_len();
                let response =
                    DeliverResponse { r#type: Some(Type::Block(block)), traces, block_trace };
                outbox.send(Ok(response), bytes).await.map_err(|_| Status::ServiceUnavailable)?;
            }
        }
        Ok(())
    }
}
