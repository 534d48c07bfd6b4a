//! How an empty replica comes to belong to a chain while it runs: the admin service has it found one,
//! or a leader calls it.

use std::{collections::BTreeMap, sync::Arc};

use selvage_proto::selvage::v1::{ReplicaStatus, raft as pb};
use selvage_task::blocking;
use tonic::Status;

use super::Replica;
use crate::founding::save;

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
