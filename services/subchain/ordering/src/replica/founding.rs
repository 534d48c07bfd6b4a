//! How a running, empty replica comes to belong to a chain: either the admin service tells it to
//! found one, or a chain's leader calls it.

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
    /// Founds the chain, provided that this is replica `id` and it is empty. Other replicas will
    /// call it at `address`.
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

    /// Checks that a caller belongs to the same founding of the chain. An empty replica adopts the
    /// founder of the first leader that calls it.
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
        // Both steps run on the blocking thread, so that a cancelled call cannot leave only one of
        // them done.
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
