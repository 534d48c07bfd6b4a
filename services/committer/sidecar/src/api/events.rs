//! The event stream, which has one message for each new block with a transaction that matches the
//! client's filter.

use std::{collections::HashSet, sync::Arc};

use futures_util::{Stream, stream};
use selvage_ledger::{BlockNumber, Height, Status, block};
use selvage_proto::{
    applicationpb::Tx,
    committerpb::{BlockEvent, StreamAllRequest, TxEvent},
    common::Block,
};
use selvage_task::blocking;
use tokio::time::Instant;

use super::Api;
use crate::{cursor::Cursor, entry::ScannedEntry};

impl Api {
    /// Returns the events that match `request`, starting from the next block to be committed.
    pub(super) fn events(
        self,
        request: StreamAllRequest,
    ) -> impl Stream<Item = tonic::Result<BlockEvent>> {
        let (filter, first) =
            (Arc::new(Filter::from(request)), BlockNumber::after(self.store.announced_height()));
        let start = (first, Cursor::new(&self.fetcher), Instant::now());
        stream::try_unfold(start, move |(mut next, mut cursor, handed_over)| {
            let (api, filter) = (self.clone(), Arc::clone(&filter));
            async move {
                if !api.stall_max.is_zero() && handed_over.elapsed() > api.stall_max {
                    let advice =
                        format!("the reader stalled; catch up by Deliver from block {next}");
                    return Err(tonic::Status::deadline_exceeded(advice));
                }
                loop {
                    let block = cursor.read(next).await.map_err(|why| Self::unread(next, &why))?;
                    let filter = Arc::clone(&filter);
                    let matches = blocking(move || filter.apply(block)).await;
                    next = next.next();
                    if !matches.events.is_empty() {
                        return Ok(Some((matches, (next, cursor, Instant::now()))));
                    }
                }
            }
        })
    }
}

/// Selects the transactions and fields that a client asked for. An empty set matches everything.
struct Filter {
    namespaces: HashSet<String>,
    statuses: HashSet<i32>,
    read_write_sets: bool,
    endorsements: bool,
    metadata: bool,
}

impl From<StreamAllRequest> for Filter {
    fn from(request: StreamAllRequest) -> Self {
        Self {
            namespaces: request.filter_namespaces.into_iter().collect(),
            statuses: request.filter_status.into_iter().collect(),
            read_write_sets: request.include_read_write_sets,
            endorsements: request.include_endorsements,
            metadata: request.include_metadata,
        }
    }
}

impl Filter {
    fn apply(&self, block: Block) -> BlockEvent {
        let entries = (0..).zip(block::entries(&block)).zip(block::statuses(&block));
        let events = entries.filter_map(|((index, bytes), status)| {
            let height = Height::new(block::number(&block), index);
            self.event(height, ScannedEntry::scan(bytes).ok(), Status((*status).into()))
        });
        BlockEvent { events: events.collect(), header: block.header }
    }

    fn event(
        &self,
        height: Height,
        entry: Option<ScannedEntry>,
        status: Status,
    ) -> Option<TxEvent> {
        if !self.statuses.is_empty() && !self.statuses.contains(&status.0) {
            return None;
        }
        // A duplicate or malformed entry has no valid content, so its event has empty lists.
        let needed = self.read_write_sets
            || self.endorsements
            || self.metadata
            || !self.namespaces.is_empty();
        let readable = entry.as_ref().filter(|_| needed && status < Status::DUPLICATE_TX_ID);
        let Tx { mut namespaces, endorsements, metadata } =
            readable.map(ScannedEntry::contents).unwrap_or_default();
        if !self.namespaces.is_empty() {
            namespaces.retain(|namespace| self.namespaces.contains(&namespace.ns_id));
            namespaces.first()?;
        }
        Some(TxEvent {
            r#ref: Some(height.tx_ref(entry.map(|entry| entry.id).unwrap_or_default())),
            status: status.0,
            namespaces: if self.read_write_sets { namespaces } else { Vec::new() },
            endorsements: if self.endorsements { endorsements } else { Vec::new() },
            metadata: if self.metadata { metadata } else { Vec::new() },
        })
    }
}
