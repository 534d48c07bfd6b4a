//! Asking the voters which rules they have, and finding a leader that can record those of the
//! majority.

use std::convert::Infallible;

use futures_util::{StreamExt, stream::FuturesUnordered};
use openraft::async_runtime::WatchReceiver;
use selvage_proto::selvage::v1::ReplicaStatus;
use tokio::time::sleep;

use super::{
    Leader,
    rules_change::{Majority, RulesChange},
};

impl Leader {
    /// Returns whether the leader seals no events for now, because rules may have to come into force
    /// first.
    pub(crate) fn is_changing_rules(&self) -> bool {
        self.rules_change() != RulesChange::None
    }

    /// Returns why the leader seals no events, if that is because the voters' rules differ. Only
    /// another voter's return, or a change of settings, can end that.
    pub(crate) fn rules_disagreement(&self) -> Option<String> {
        (self.rules_vote.majority() == Majority::Split && self.is_changing_rules()).then(|| {
            "the chain seals no events until most of its replicas are running with the same \
             certification settings"
                .into()
        })
    }

    /// Counts the voters' rules again, given new `answers` to probes.
    pub(super) fn count_rules(&self, answers: &[ReplicaStatus]) {
        let metrics = self.raft.server_metrics().borrow_watched().clone();
        let membership = metrics.membership_config.membership();
        if self.rules_vote.count(&self.ledger.setup.rules, membership, metrics.id, answers) {
            // This wakes the sealer.
            self.cut_requests.send_modify(|_| ());
        }
    }

    /// Probes the voters whenever the sealer waits for their rules, for as long as it is polled.
    pub(super) async fn survey_rules(&self) -> Infallible {
        loop {
            if self.rules_change() == RulesChange::Undecided {
                self.probe_voters().await;
            }
            sleep(self.ledger.setup.tick()).await;
        }
    }

    /// Counts each answer as it arrives, so that a voter that is down delays nothing. If a majority
    /// have other rules than this replica, transfers the leadership to one of them.
    async fn probe_voters(&self) {
        let metrics = self.raft.server_metrics().borrow_watched().clone();
        let others =
            Vec::from_iter(metrics.membership_config.voter_ids().filter(|id| *id != metrics.id));
        let mut probes = FuturesUnordered::new();
        for id in others {
            let address = metrics.membership_config.get_node(&id).cloned().unwrap_or_default();
            probes.push(async move {
                self.peers.probe(&address).await.ok().filter(|it| it.replica_id == id)
            });
        }
        while let Some(answer) = probes.next().await {
            let Some(answer) = answer else { continue };
            self.count_rules(std::slice::from_ref(&answer));
            if self.rules_change() != RulesChange::Undecided {
                return;
            }
            if self.rules_vote.majority() == Majority::Other(answer.rules_digest) {
                let _ = self.raft.trigger().transfer_leader(answer.replica_id).await;
                return;
            }
        }
    }

    fn rules_change(&self) -> RulesChange {
        self.rules_vote.change(&self.ledger.setup.rules, &self.ledger.state())
    }
}
