//! The leader's checks of a config change. A change that passes them is sealed by
//! [`config_seal`](super::config_seal).

use selvage_ledger::block;
use selvage_policy::ChangeError;
use selvage_proto::selvage::v1::raft::{Reconfigure, Refusal, Response, refusal::Reason};
use selvage_task::blocking;
use selvage_telemetry::Causes;
use tokio::sync::oneshot;

use super::{Leader, acts::Act, config_seal::CheckedChange, key_holders, proposer::Proposal};
use crate::clock::monotonic_now;

impl Leader {
    /// Checks and seals a config change. The chain must be at the format level for that. Repeating
    /// the call is safe.
    pub(super) async fn reconfigure(&self, request: Reconfigure) -> Response {
        let entry = request.entry.clone();
        let is_in_force = || {
            let latest = self.ledger.state().config.latest.clone();
            latest.is_some_and(|latest| block::entries(&latest).contains(&entry))
        };
        let mut refusal = None;
        if !is_in_force() {
            match self.check_change(request).await {
                Ok(change) => {
                    self.seal_backlog().await;
                    let (reply, performed) = oneshot::channel();
                    self.proposals.push(Proposal::Act(Act::Reconfigure(change.into()), reply), 0);
                    let _ = performed.await;
                    // A response without `ok` makes the caller try again, and so learn the reason.
                    if !is_in_force() {
                        return Response::default();
                    }
                }
                Err(refused) => refusal = Some(refused),
            }
        }
        Response { ok: true, refusal, ..Response::default() }
    }

    async fn check_change(&self, request: Reconfigure) -> Result<CheckedChange, Refusal> {
        let refuse = |reason: Reason, message| Refusal { reason: reason.into(), message };
        if self.ledger.state().is_locked_down() {
            return Err(refuse(Reason::LockedDown, String::new()));
        }
        let Reconfigure { entry, administrator } = request;
        let active = self.ledger.setup.keyring.active();
        let checked = blocking(move || -> Result<_, ChangeError> {
            let config = active.config().verify_change(&entry)?;
            active.config().check_successor(&config, active.identity().namespace())?;
            Ok(CheckedChange { entry, config, administrator })
        });
        let change = checked.await.map_err(|error| {
            let is_outdated = matches!(error, ChangeError::Sequence { .. });
            let reason = if is_outdated { Reason::Outdated } else { Reason::Invalid };
            refuse(reason, Causes(&error).to_string())
        })?;
        let (raft, ledger) = (&self.raft, &self.ledger);
        let obstacle = key_holders::find_obstacle(raft, ledger, &self.peers, &change.config).await;
        let (keyring, keys) = (&ledger.setup.keyring, change.config.named_keys());
        let active = keyring.active();
        let replaces_endorser =
            keys.endorser_version != active.config().named_keys().endorser_version;
        let can_seal = active.can_seal() || (replaces_endorser && active.orderer().is_some());
        match obstacle.or_else(|| keyring.warning().filter(|_| !can_seal)) {
            Some(obstacle) => Err(refuse(Reason::KeysMissing, obstacle)),
            None => Ok(change),
        }
    }

    /// Waits until everything that has been accepted so far is sealed, if this replica can seal it.
    /// Those transactions are then judged under the config that they were sent under.
    async fn seal_backlog(&self) {
        let (start, mut progress) = (monotonic_now(), self.ledger.progress());
        self.cut_requests.send_modify(|cut_requests| cut_requests.flushed = start);
        let is_done = || {
            let state = self.ledger.state();
            let is_sealed = state.backlog.iter().next().is_none_or(|oldest| oldest.since > start);
            is_sealed || state.is_locked_down() || !self.ledger.setup.keyring.active().can_seal()
        };
        while !is_done() && progress.changed().await.is_ok() {}
    }
}
