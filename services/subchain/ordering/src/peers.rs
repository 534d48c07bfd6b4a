//! The client for calls to the chain's other replicas.
//!
//! Each call names the replica and the founding that it is meant for, and each response is checked
//! for signs that this replica's volume is an old copy.

mod raft_client;

use std::{
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use selvage_proto::selvage::v1::{
    ReplicaStatus,
    raft::{Replica, Request, Response, request::Call},
};
use tonic::Status;

use crate::{ledger::ReplicaLedger, setup::Setup, transport::PROBE_TIMEOUT, volume::Volume};

/// The client for calls to the chain's other replicas. Cheap to clone.
#[derive(Clone)]
pub(crate) struct Peers {
    setup: Arc<Setup>,
    /// Weak, so that a call in flight cannot keep a stopped replica's files open.
    ledger: Weak<ReplicaLedger>,
    volume: Weak<Volume>,
    /// This replica's id.
    id: u64,
    /// The id of the chain's founder, or 0 if this replica is empty. It distinguishes the chain
    /// from another that was founded with the same keys.
    founder: Arc<AtomicU64>,
}

impl Peers {
    pub(crate) fn new(ledger: &Arc<ReplicaLedger>, volume: &Arc<Volume>, replica: Replica) -> Self {
        Self {
            setup: Arc::clone(&ledger.setup),
            ledger: Arc::downgrade(ledger),
            volume: Arc::downgrade(volume),
            id: replica.id,
            founder: Arc::new(replica.founder.into()),
        }
    }

    pub(crate) fn founder(&self) -> u64 {
        self.founder.load(Ordering::SeqCst)
    }

    pub(crate) fn set_founder(&self, founder: u64) {
        self.founder.store(founder, Ordering::SeqCst);
    }

    /// Returns the status of whichever replica is at `address`.
    pub(crate) async fn probe(&self, address: &str) -> tonic::Result<ReplicaStatus> {
        let response = self.call(0, address, Call::Probe(()), PROBE_TIMEOUT).await?;
        response.status.ok_or_else(|| Status::internal("the response to a probe has no status"))
    }

    /// Calls replica `id` at `address`. Fails at once if an administrator has abandoned that
    /// replica.
    pub(crate) async fn call(
        &self,
        id: u64,
        address: &str,
        call: Call,
        timeout: Duration,
    ) -> tonic::Result<Response> {
        let volume =
            || self.volume.upgrade().ok_or_else(|| Status::unavailable("this replica has stopped"));
        if volume()?.has_abandoned(id) {
            return Err(Status::failed_precondition("the chain has gone on without that replica"));
        }
        let ledger = matches!(call, Call::Probe(())).then(|| self.ledger.upgrade()).flatten();
        let members = ledger.map(|ledger| ledger.state().declaration.members.clone());
        let request = Request {
            target: Some(Replica { id, founder: self.founder() }),
            caller: self.id,
            seen_start: volume()?.seen_start(id),
            call: Some(call),
            members: members.unwrap_or_default(),
            ..Request::default()
        };
        let response = self.setup.call_replica(address, request, timeout).await?;
        volume()?.check_own_start(response.seen_start).await?;
        Ok(response)
    }
}
