//! Who a replica is, and which chain it belongs to.
//!
//! A replica's id is random and lives beside its journal, so that the two are lost together. The
//! founder's id names the chain: two foundings with the same keys have the same block 0 but are
//! different histories, and their replicas must never mix.

use std::{collections::BTreeMap, convert::Infallible, future::pending, sync::Arc};

use futures_util::future::try_join_all;
use selvage_proto::selvage::v1::{ReplicaStatus, raft as pb};
use selvage_runtime::Causes;
use selvage_storage::{Directory, Format};
use tokio::time::sleep;
use tonic::Status;

use super::Replica;
use crate::{Error, blocking, raft::Journal, setup::Setup};

const FORMAT: Format = Format { name: "replica", magic: *b"SLVGRPLC", version: 1 };
const FILE: &str = "replica";

/// The replica's record, which a new volume gets now. Blocks.
pub(super) fn record(setup: &Setup) -> Result<pb::Replica, Error> {
    match Journal::directory(setup).load(FILE, FORMAT)? {
        Some(record) => Ok(record),
        None => save(setup, pb::Replica { id: setup.fresh_id, founder: 0 }),
    }
}

/// Gives the new `journal` of a restored chain its record. Blocks.
pub(crate) fn begin(journal: &Directory, record: &pb::Replica) -> selvage_storage::Result<()> {
    journal.save(FILE, FORMAT, record)
}

fn save(setup: &Setup, record: pb::Replica) -> Result<pb::Replica, Error> {
    Journal::directory(setup).save(FILE, FORMAT, &record)?;
    Ok(record)
}

fn is_empty(status: &ReplicaStatus) -> bool {
    status.replica_id != 0 && status.founder_id == 0 && status.height <= 1
}

impl Replica {
    /// Founds the chain, if this is replica `id` and it is empty. Others will call it at `address`.
    pub(crate) async fn found(&self, id: u64, address: &str) -> tonic::Result<()> {
        let _deciding = self.founding.lock().await;
        if id != self.id {
            return Err(Status::failed_precondition("this replica has another id"));
        }
        if self.peers.founder() == self.id {
            return Ok(());
        }
        if !self.has_journal().await? {
            if !is_empty(&self.status()) {
                return Err(Status::failed_precondition("this replica already holds a chain"));
            }
            let members = BTreeMap::from([(self.id, address.to_owned())]);
            self.raft
                .initialize(members)
                .await
                .map_err(|error| Status::unavailable(error.to_string()))?;
        } else if self.peers.founder() != 0 {
            return Err(Status::failed_precondition("another replica founded this chain"));
        }
        self.record_founder(self.id).await
    }

    /// Checks a caller's founder. An empty replica takes that of the first leader to call it.
    pub(super) async fn belong_to(&self, founder: u64) -> tonic::Result<()> {
        if self.peers.founder() == 0 && founder != 0 {
            let _deciding = self.founding.lock().await;
            if self.peers.founder() == 0 && !self.has_journal().await? {
                self.record_founder(founder).await?;
            }
        }
        if founder == 0 || founder != self.peers.founder() {
            return Err(Status::failed_precondition("another replica founded this chain"));
        }
        Ok(())
    }

    /// Founds the chain if that is not left to the admin service, this replica is the first of its
    /// peers, and every one of them says that it is empty.
    pub(super) async fn found_if_first(&self) -> Infallible {
        let setup = &self.ledger.setup;
        let (peers, mut last_complaint) = (setup.peers(), String::new());
        while self.peers.founder() == 0 {
            let outcome = async {
                // Others record their founder before they take an entry, so a journal without a
                // record is a founding that was cut short.
                if self.has_journal().await? {
                    return self.found(self.id, "").await;
                }
                let all = try_join_all(peers.iter().map(|address| async move {
                    let unanswered =
                        |status| Status::unavailable(format!("{address}: {}", Causes(&status)));
                    self.peers.probe(address).await.map_err(unanswered)
                }));
                match &all.await?[..] {
                    _ if setup.config.cluster.managed => Ok(()),
                    [] => self.found(self.id, &setup.config.server.endpoint.to_string()).await,
                    all if all[0].replica_id == self.id && all.iter().all(is_empty) => {
                        self.found(self.id, &peers[0]).await
                    }
                    _ => Ok(()),
                }
            };
            if let Err(status) = outcome.await
                && status.message() != last_complaint
            {
                last_complaint = status.message().into();
                tracing::warn!(
                    chain = setup.name,
                    "the chain is not founded yet: {last_complaint}"
                );
            }
            sleep(setup.tick()).await;
        }
        pending().await
    }

    async fn has_journal(&self) -> tonic::Result<bool> {
        self.raft.is_initialized().await.map_err(|fatal| Status::unavailable(fatal.to_string()))
    }

    async fn record_founder(&self, founder: u64) -> tonic::Result<()> {
        let (ledger, peers, id) = (Arc::clone(&self.ledger), self.peers.clone(), self.id);
        // All of it on the blocking thread, so that a caller who hangs up cannot leave half.
        let record = move || match save(&ledger.setup, pb::Replica { id, founder }) {
            Ok(_) => {
                peers.set_founder(founder);
                Ok(())
            }
            Err(error) => Err(Status::unavailable(ledger.halt.raise(error).to_string())),
        };
        blocking(record).await
    }
}
