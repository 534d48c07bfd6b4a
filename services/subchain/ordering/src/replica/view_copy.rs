//! Getting the entities' views from another replica, when building them would need the archive.

use std::{convert::Infallible, time::Duration};

use bytes::Bytes;
use futures_util::future::select_ok;
use selvage_proto::selvage::v1::raft::{FetchViews, Response, ViewPiece, request::Call};
use tokio::time::{sleep, timeout};

use super::Replica;
use crate::{Unavailable, transport::CALL_TIMEOUT};

/// A replica keeps a snapshot for at least this long after another has last read it.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
/// How often one piece is asked for before the copy is given up.
const ATTEMPTS_MAX: usize = 3;

impl Replica {
    pub(super) async fn share_views(
        &self,
        caller: u64,
        fetch: FetchViews,
    ) -> Result<Response, Unavailable> {
        let views = self.ledger.read(move |it| it.chain_store.share_views(caller, fetch)).await?;
        Ok(Response { views, ..Response::default() })
    }

    pub(super) async fn drop_idle_snapshots(&self) -> Infallible {
        loop {
            sleep(IDLE_TIMEOUT).await;
            self.ledger.chain_store.views.copying.drop_idle_snapshots();
        }
    }

    /// Copies the views of a member that has followed more blocks, and at least all pruned ones.
    /// Returns whether this replica's views have advanced.
    pub(super) async fn copy_views(&self) -> bool {
        let views = &self.ledger.chain_store.views;
        let before = views.height();
        let _turn = views.copying.turn.lock().await;
        if views.height() == before {
            self.receive_views((before + 1).max(self.ledger.chain_store.first_local_block())).await;
            views.copying.stop_receiving();
        }
        views.height() > before
    }

    /// Receives a snapshot that has at least the height `height_min`. Returns `None` if it fails.
    async fn receive_views(&self, height_min: u64) -> Option<()> {
        let members = Some(self.other_members()).filter(|members| !members.is_empty())?;
        let ask = async |(id, address): (&u64, &String)| {
            let fetch = FetchViews { start: 0, height: height_min, cursor: Bytes::new() };
            let first = self.fetch_views(*id, address, fetch).await;
            first.map(|first| (*id, address.clone(), first)).ok_or(())
        };
        // All members are asked at once, so that one that is down causes no delay.
        let asked: Vec<_> = members.iter().map(ask).map(Box::pin).collect();
        let (id, address, first) = select_ok(asked).await.ok()?.0;
        let (height, mut cursor) = (first.height, first.cursor.clone());
        let mut progress = self.ledger.progress();
        let applied = progress.wait_for(|progress| progress.extent.blocks >= height);
        timeout(CALL_TIMEOUT, applied).await.ok()?.map(drop).ok()?;
        let start = self.ledger.read(move |it| it.chain_store.start_receiving_views(&first));
        let start = start.await.ok()??;
        while !cursor.is_empty() {
            let (fetch, mut piece) = (FetchViews { start, height, cursor }, None);
            for _ in 0..ATTEMPTS_MAX {
                piece = self.fetch_views(id, &address, fetch.clone()).await;
                if piece.is_some() {
                    break;
                }
            }
            let piece = piece?;
            cursor = piece.cursor.clone();
            self.write_files(move |ledger| ledger.chain_store.receive_views(piece)).await?;
        }
        let chain = &self.ledger.setup.name;
        tracing::info!(chain, "copied the entity views of {height} blocks from {address}");
        Some(())
    }

    async fn fetch_views(&self, id: u64, address: &str, fetch: FetchViews) -> Option<ViewPiece> {
        self.peers.call(id, address, Call::FetchViews(fetch), CALL_TIMEOUT).await.ok()?.views
    }
}
