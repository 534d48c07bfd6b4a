//! The routes from which `selvage chain backup` copies a chain.

use std::ops::Range;

use prost::Message;
use reqwest::{Method, RequestBuilder};
use selvage_proto::selvage::v1::{
    ValueBatch,
    raft::{Backfill, Extent, Snapshot},
};

use super::{Chain, Error, client::send};

impl Chain {
    /// Returns the chain's current numbers of blocks and rejections, and the accepted events that
    /// are still pending.
    pub async fn backup_state(&self) -> Result<Snapshot, Error> {
        protobuf(self.request(Method::GET, &["backup", "state"])).await
    }

    /// Returns the next few MiB of blocks and rejections for a backup that already `has` this many
    /// of each.
    pub async fn backup_records(&self, has: Extent) -> Result<Backfill, Error> {
        let query = [("blocks", has.blocks), ("rejections", has.rejections)];
        protobuf(self.request(Method::GET, &["backup", "records"]).query(&query)).await
    }

    /// Returns the erasable values and the deletions of the first few of `blocks`.
    pub async fn backup_values(&self, blocks: Range<u64>) -> Result<ValueBatch, Error> {
        let query = [("start", blocks.start), ("end", blocks.end)];
        protobuf(self.request(Method::GET, &["backup", "values"]).query(&query)).await
    }

    /// Tells the chain that a backup of it has just succeeded. [`Chain::replicas`] reports its age.
    pub async fn record_backup(&self) -> Result<(), Error> {
        send(self.request(Method::POST, &["backup", "completed"])).await.map(drop)
    }
}

async fn protobuf<M: Message + Default>(request: RequestBuilder) -> Result<M, Error> {
    M::decode(send(request).await?.bytes().await?).map_err(|_| Error::Garbled("a part of a backup"))
}
