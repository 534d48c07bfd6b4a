//! The Deliver stream, and the unary queries for blocks and envelopes.

use std::{ops::RangeInclusive, time::Duration};

use bytes::Bytes;
use futures_util::{Stream, stream};
use selvage_ledger::{
    BlockNumber, Height, block,
    seek::{Refusal, Seek},
};
use selvage_proto::{
    common::{self, Block, BlockchainInfo, Envelope},
    protos::{DeliverResponse, deliver_response::Type},
};
use selvage_telemetry::Causes;
use tokio::{
    sync::SemaphorePermit,
    time::{sleep, timeout},
};
use tonic::{Status, Streaming};

use super::Api;
use crate::{cursor::Cursor, ledger::outline::Stored};

/// The time limit of a lookup by transaction id, which may have to wait for the database and then
/// for the ledger.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(10);
const CATCH_UP_PAUSE: Duration = Duration::from_millis(250);

impl Api {
    /// Answers each Deliver request in turn with its blocks, followed by a status.
    pub(super) fn deliveries(
        self,
        requests: Streaming<Envelope>,
    ) -> impl Stream<Item = tonic::Result<DeliverResponse>> {
        let start = (Cursor::new(&self.fetcher), self, requests, None);
        stream::try_unfold(start, |(mut cursor, api, mut requests, mut remaining)| async {
            let reply = api.next_delivery(&mut requests, &mut remaining, &mut cursor).await?;
            let reply = reply.map(|reply| DeliverResponse { r#type: Some(reply) });
            Ok(reply.map(|reply| (reply, (cursor, api, requests, remaining))))
        })
    }

    async fn next_delivery(
        &self,
        requests: &mut Streaming<Envelope>,
        remaining: &mut Option<RangeInclusive<u64>>,
        cursor: &mut Cursor,
    ) -> tonic::Result<Option<Type>> {
        if remaining.is_none() {
            let Some(request) = requests.message().await? else { return Ok(None) };
            match Seek::parse(&request).and_then(|seek| seek.blocks(self.store.announced_height()))
            {
                Ok(blocks) => *remaining = Some(blocks),
                Err(Refusal::NotFound) => {
                    return Ok(Some(Type::Status(common::Status::NotFound.into())));
                }
                Err(Refusal::Invalid(why)) => return Err(Status::invalid_argument(why)),
            }
        }
        let Some(number) = remaining.as_mut().and_then(Iterator::next).map(BlockNumber) else {
            *remaining = None;
            return Ok(Some(Type::Status(common::Status::Success.into())));
        };
        let block = cursor.read(number).await.map_err(|why| Self::unread(number, &why))?;
        Ok(Some(Type::Block(block)))
    }

    /// Reads block `number` for a unary call, under the limit on concurrent reads. Streams must not
    /// use this, because a stream whose client has stalled is not polled and would keep its permit.
    pub(super) async fn queried_block(&self, number: BlockNumber) -> tonic::Result<Block> {
        self.block_and_permit(number).await.map(|(block, _)| block)
    }

    /// Does what [`Self::queried_block`] does, for a caller that goes on to work on the block.
    pub(super) async fn block_and_permit(
        &self,
        number: BlockNumber,
    ) -> tonic::Result<(Block, Option<SemaphorePermit<'_>>)> {
        self.store.wait_for(number).await;
        let permit = self.read_permits.acquire().await.ok();
        let unread = |why| Self::unread(number, &why);
        if let Stored::Whole(block) = self.store.stored(number).await.map_err(unread)? {
            return Ok((block, permit));
        }
        // An orderer that is down must not delay the calls for blocks that are on the disk.
        drop(permit);
        let block = Cursor::new(&self.fetcher).fetch(number).await.map_err(unread)?;
        Ok((block, self.read_permits.acquire().await.ok()))
    }

    pub(super) async fn info(&self) -> tonic::Result<BlockchainInfo> {
        let Some(last) = BlockNumber::last_of(self.store.committed_height()) else {
            return Ok(BlockchainInfo::default());
        };
        let header = self.queried_block(last).await?.header.expect("a stored block has a header");
        Ok(BlockchainInfo {
            height: last.blocks_through(),
            current_block_hash: Bytes::copy_from_slice(&block::hash(&header)),
            previous_block_hash: header.previous_hash,
        })
    }

    pub(super) async fn existing_block(&self, number: BlockNumber) -> tonic::Result<Block> {
        match self.store.height() {
            height if number.is_within(height) => self.queried_block(number).await,
            _ if number.is_within(self.store.announced_height()) => Err(Self::repairing(number)),
            // A SubChain takes `NOT_FOUND` to mean that the block's events have no final status.
            _ if self.store.may_have_reported(number) => Err(Status::unavailable(format!(
                "the sidecar is starting or catching up, and does not have block {number} yet"
            ))),
            height => Err(Status::not_found(format!(
                "there is no block {number}: the height is {height}"
            ))),
        }
    }

    /// Returns the block that holds the first use of `tx_id`, and the entry's index in it. The
    /// sidecar needs no index for this, because the database stores that height with the status.
    pub(super) async fn find(&self, tx_id: String) -> tonic::Result<(Block, u32)> {
        if tx_id.is_empty() {
            return Err(Status::invalid_argument("the transaction id is empty"));
        }
        let find = async {
            let unreachable = |status: Status| {
                Status::unavailable(format!("cannot ask the coordinator: {}", Causes(&status)))
            };
            let ids = [tx_id];
            let mut is_complete = false;
            // While the database is catching up, an id that it lacks may still be in the ledger.
            // Report an id as unknown only if it is still missing after the database has caught up.
            let height = loop {
                let stored = self.coordinator.statuses(&ids).await.map_err(unreachable)?;
                match stored.first().and_then(|status| status.r#ref.as_ref()) {
                    Some(found) => break Height::from(found),
                    None if is_complete => {
                        return Err(Status::not_found("no transaction has this id"));
                    }
                    None => {}
                }
                let database = self.coordinator.next_block().await.map_err(unreachable)?;
                is_complete = self.store.is_held_by(&database.incarnation);
                if !is_complete {
                    sleep(CATCH_UP_PAUSE).await;
                }
            };
            self.store.wait_for(height.block).await;
            Ok(height)
        };
        let late = |_| Status::unavailable("the database or the ledger is behind; try again");
        let height = timeout(LOOKUP_TIMEOUT, find).await.map_err(late)??;
        Ok((self.queried_block(height.block).await?, height.index))
    }

    pub(super) async fn envelope(&self, tx_id: String) -> tonic::Result<Envelope> {
        let (block, index) = self.find(tx_id).await?;
        let entry = block::entries(&block).get(index as usize).cloned();
        entry.and_then(|entry| selvage_proto::decode(entry).ok()).ok_or_else(|| {
            Status::failed_precondition("this entry is not a valid envelope; request its block")
        })
    }
}
