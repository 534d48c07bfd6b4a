//! Putting a replica in [quarantine](super::quarantine), and the protocol that ends it.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use openraft::async_runtime::WatchReceiver;

use super::{
    Replica,
    quarantine::{ONLY_VOTER, Quarantine},
    survey::{LowerBound, Survey},
};
use crate::{
    Error,
    raft::{LogId, wire::Wire},
};

const ABANDONED: &str = "an administrator has let the chain go on without this replica, whose \
    journal may hold events that the chain lacks; keep a copy of its volume, and then empty it";

impl Replica {
    /// Quarantines a replica that has just opened if it may have lost entries. Otherwise lets it
    /// stand for election.
    pub(super) async fn begin_quarantine(&self) {
        let voters =
            self.raft.with_raft_state(|it| it.membership_state.effective().voter_ids().count());
        // Such a journal may be a copy from before the others joined, even if nothing else about
        // the volume is suspect.
        let is_only_voter = self.ledger.setup.peers().len() > 1 && voters.await == Ok(1);
        let suspicion = self.volume.suspicion().or(is_only_voter.then(|| ONLY_VOTER.into()));
        // An empty replica has nothing to lose.
        let suspicion = suspicion.filter(|_| self.peers.founder() != 0);
        self.raft.runtime_config().elect(suspicion.is_none());
        self.quarantine.lock().suspicion = suspicion;
    }

    /// Returns the reason for the status, if the replica is quarantined or has been abandoned.
    pub(super) fn quarantine_reason(&self) -> Option<String> {
        if self.volume.has_abandoned(self.id) {
            return Some(ABANDONED.into());
        }
        let quarantine = self.quarantine.lock();
        let catching_up =
            |suspicion| format!("{suspicion}. It waits for a leader to bring it up to date");
        quarantine.waiting().or_else(|| quarantine.suspicion.as_ref().map(catching_up))
    }

    /// Makes one attempt to end the quarantine: surveys the members, updates the lower bound and
    /// tries to catch up with a leader.
    pub(super) async fn try_to_end_quarantine(&self) {
        let Ok(mut survey) = self.survey().await else { return };
        if self.volume.suspicion().is_none() {
            survey.ignore_unsynced_entries(self.id);
        }
        let setup = &self.ledger.setup;
        let (found, mut waiting) = (survey.lower_bound(), survey.unanswered.clone());
        waiting.extend(survey.absent().into_values());
        if found.is_some() && survey.is_alone() && self.volume.is_cut_short() {
            let segment = self.journal.log().read().newest_segment();
            return drop(self.ledger.halt.raise(Error::JournalCutShort(segment)));
        }
        let lower_bound = {
            let mut quarantine = self.quarantine.lock();
            quarantine.absent = if found.is_some() { Vec::new() } else { waiting };
            // The lowest bound ever found is kept, because it already covers every entry that this
            // replica may have lost. On a busy chain, the latest bound would always be ahead of
            // this replica.
            let lowest = |new: LowerBound| {
                quarantine.lower_bound.map_or(new.last, |old| old.last.min(new.last))
            };
            quarantine.lower_bound =
                found.map(|new| LowerBound { last: lowest(new), ..new }).or(quarantine.lower_bound);
            quarantine.lower_bound
        };
        let Some(lower_bound) = lower_bound else { return };
        let own_last = survey.answers.get(&self.id).and_then(|own| own.last);
        self.raft.runtime_config().elect(Option::<LogId>::from_wire(own_last) >= lower_bound.last);
        let is_up_to_date = self.catch_up(setup.config.cluster.election_timeout.0).await.is_ok()
            && self.raft.metrics().borrow_watched().last_applied >= lower_bound.last;
        if is_up_to_date && self.volume.trust().await.is_ok() {
            *self.quarantine.lock() = Quarantine::default();
            self.raft.runtime_config().elect(true);
            tracing::info!(chain = setup.name, "this replica is up to date, and votes again");
        }
    }

    /// Sends a handshake to every member, including those that only the responses name, and
    /// collects the responses.
    pub(super) async fn survey(&self) -> tonic::Result<Survey> {
        let (handshake, mut asked) = (self.handshake(), BTreeMap::new());
        let answers = BTreeMap::from([(self.id, self.handshake_response().await?)]);
        let mut survey =
            Survey { answers, abandoned: handshake.abandoned.clone(), unanswered: Vec::new() };
        if survey.is_alone() {
            survey.unanswered = self.look_for_members().await;
        }
        loop {
            let mut unasked = self.other_members();
            unasked
                .retain(|id, address| asked.insert(*id, address.clone()).as_ref() != Some(address));
            if unasked.is_empty() {
                // A response from any other member lists the members, so the unanswered addresses
                // no longer matter.
                if !survey.is_alone() || survey.answers.len() > 1 {
                    survey.unanswered.clear();
                }
                return Ok(survey);
            }
            survey.answers.extend(self.send_handshakes(unasked, &handshake).await);
            let membership = survey.membership();
            let members = membership.nodes().map(|(id, address)| (*id, address.clone()));
            self.quarantine.lock().reported_members = members.collect();
        }
    }

    /// Probes every address that should have a replica, because a journal with one voter may date
    /// from before the others joined. Returns the addresses that may belong to members, or none if
    /// a majority are known to be empty or of another founding.
    async fn look_for_members(&self) -> Vec<String> {
        let (setup, declared) = (&self.ledger.setup, self.quarantine.lock().declared.clone());
        // The operator names volumes and also changes the number of replicas, so only its next
        // declaration is reliable.
        if declared.is_none()
            && setup.config.cluster.managed
            && setup.config.volume_name_path.is_some()
        {
            return vec!["the operator's list of replicas".into()];
        }
        let mut addresses = declared.unwrap_or_else(|| setup.peers());
        if addresses.is_empty() {
            addresses.clone_from(&self.ledger.state().declaration.members);
        }
        // A single address must be this replica's own, so there is nobody to ask.
        if addresses.len() == 1 {
            return Vec::new();
        }
        let answers = join_all(addresses.iter().map(|address| self.peers.probe(address))).await;
        let (count, mut unanswered, mut has_member) = (addresses.len(), Vec::new(), false);
        for (address, answer) in addresses.into_iter().zip(answers) {
            match answer {
                Ok(it) if it.replica_id == self.id => {}
                Ok(it) if it.replica_id != 0 && it.founder_id != self.peers.founder() => {}
                Ok(it) if it.replica_id != 0 => {
                    self.quarantine.lock().reported_members.insert(it.replica_id, address.clone());
                    unanswered.push(address);
                    has_member = true;
                }
                _ => unanswered.push(address),
            }
        }
        if !has_member && 2 * unanswered.len() < count {
            unanswered.clear();
        }
        unanswered
    }

    /// Records the members that the admin service declares. This works even while there is no
    /// leader.
    pub(crate) fn record_declaration(&self, members: &[String]) {
        self.quarantine.lock().declared = Some(members.into());
    }
}
