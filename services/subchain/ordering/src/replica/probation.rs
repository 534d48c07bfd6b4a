//! How a replica that may have lost entries gets its vote back.
//!
//! A replica whose [`Volume`](crate::volume::Volume) is in doubt takes none of Raft's calls at first,
//! and greets the other members until their answers show a [`Floor`]. From then on it follows only a
//! current leader, and votes only for a journal that has every committed entry. Once it has caught up
//! with a leader, it is trusted again.

use std::{collections::BTreeMap, time::Duration};

use futures_util::future::join_all;
use openraft::async_runtime::WatchReceiver;
use selvage_proto::selvage::v1::raft::request::Call;
use tokio::time::Instant;

use super::{
    Replica,
    survey::{Floor, Survey},
};
use crate::{
    Error,
    raft::{LogId, wire::Wire},
};

/// How long another replica's word that it waits is repeated in this one's status.
const OTHERS_WAIT_SHOWN: Duration = Duration::from_secs(10);
const ABANDONED: &str = "an administrator has let the chain go on without this replica, whose \
    journal may hold events that the chain lacks; keep a copy of its volume, and then empty it";

const ONLY_VOTER: &str = "it has peers, and its journal names no other voter";

/// Where a replica stands with its doubt, and with that of others.
#[derive(Default)]
pub(super) struct Probation {
    /// Why it may have lost entries. `None` while it is trusted.
    pub(super) doubt: Option<String>,
    floor: Option<Floor>,
    /// The addresses of the members without whose answers it cannot go on.
    absent: Vec<String>,
    /// The members that others have told it of, which its own journal may be too old to know.
    pub(super) heard_of: BTreeMap<u64, String>,
    /// The addresses that the admin service has declared since the start, if it has.
    declared: Option<Vec<String>>,
    /// What another replica last said that it waits for.
    pub(super) others_wait: Option<(Instant, String)>,
}

impl Probation {
    /// Whether the replica may take one of Raft's calls.
    pub(super) fn admits(&self, call: &Call) -> bool {
        self.doubt.is_none() || self.floor.is_some_and(|floor| floor.admits(call))
    }

    /// What another replica waits for, if one has lately said so.
    pub(super) fn others_wait(&self) -> Option<String> {
        self.others_wait
            .clone()
            .filter(|(at, _)| at.elapsed() < OTHERS_WAIT_SHOWN)
            .map(|(_, text)| text)
    }

    pub(super) fn waiting(&self) -> Option<String> {
        let doubt = self.doubt.as_ref().filter(|_| !self.absent.is_empty())?;
        let advice = match doubt.as_str() {
            ONLY_VOTER => "Start the other replicas",
            _ => {
                "Start what is down, and upgrade what is older. If a replica is gone for good, \
                  `selvage chain accept-loss` gives up the events that only it holds"
            }
        };
        Some(format!("{doubt}. It waits for {}. {advice}", self.absent.join(" and ")))
    }
}

impl Replica {
    /// Puts a replica that has just opened on probation, or else lets it stand for election.
    pub(super) async fn begin_probation(&self) {
        let voters =
            self.raft.with_raft_state(|it| it.membership_state.effective().voter_ids().count());
        // Such a journal may be a copy from before the others joined, whatever its volume looks like.
        let is_only_voter = self.ledger.setup.peers().len() > 1 && voters.await == Ok(1);
        let doubt = self.volume.doubt().or(is_only_voter.then(|| ONLY_VOTER.into()));
        // An empty replica has nothing to lose.
        let doubt = doubt.filter(|_| self.peers.founder() != 0);
        self.raft.runtime_config().elect(doubt.is_none());
        self.probation.lock().doubt = doubt;
    }

    /// Why its volume keeps it out of service, if it does.
    pub(super) fn probation_impediment(&self) -> Option<String> {
        if self.volume.has_abandoned(self.id) {
            return Some(ABANDONED.into());
        }
        let probation = self.probation.lock();
        let catching_up = |doubt| format!("{doubt}. It waits for a leader to bring it up to date");
        probation.waiting().or_else(|| probation.doubt.as_ref().map(catching_up))
    }

    pub(super) async fn seek_trust(&self) {
        let Ok(survey) = self.survey().await else { return };
        let setup = &self.ledger.setup;
        let (found, mut waiting) = (survey.floor(), survey.unanswered.clone());
        waiting.extend(survey.absent().into_values());
        if found.is_some() && survey.is_alone() && self.volume.is_cut_short() {
            let segment = self.journal.log().read().newest_segment();
            return drop(self.ledger.halt.raise(Error::JournalCutShort(segment)));
        }
        let floor = {
            let mut probation = self.probation.lock();
            probation.absent = if found.is_some() { Vec::new() } else { waiting };
            // The end of a journal that once had every entry which this replica may have lost stays
            // enough. On a busy chain a newer one would always be ahead of this replica.
            let lowest =
                |new: Floor| probation.floor.map_or(new.last, |old| old.last.min(new.last));
            probation.floor =
                found.map(|new| Floor { last: lowest(new), ..new }).or(probation.floor);
            probation.floor
        };
        let Some(floor) = floor else { return };
        let own_last = survey.answers.get(&self.id).and_then(|own| own.last);
        self.raft.runtime_config().elect(Option::<LogId>::from_wire(own_last) >= floor.last);
        let is_up_to_date = self.catch_up(setup.config.cluster.election_timeout.0).await.is_ok()
            && self.raft.metrics().borrow_watched().last_applied >= floor.last;
        if is_up_to_date && self.volume.trust().await.is_ok() {
            *self.probation.lock() = Probation::default();
            self.raft.runtime_config().elect(true);
            tracing::info!(chain = setup.name, "this replica is up to date, and votes again");
        }
    }

    /// Greets every member, also those that it hears of only from the answers.
    pub(super) async fn survey(&self) -> tonic::Result<Survey> {
        let (greeting, mut asked) = (self.greeting(), BTreeMap::new());
        let answers = BTreeMap::from([(self.id, self.own_answer().await?)]);
        let mut survey =
            Survey { answers, abandoned: greeting.abandoned.clone(), unanswered: Vec::new() };
        if survey.is_alone() {
            survey.unanswered = self.look_for_members().await;
        }
        loop {
            let mut unasked = self.other_members();
            unasked
                .retain(|id, address| asked.insert(*id, address.clone()).as_ref() != Some(address));
            if unasked.is_empty() {
                // One answer of another member tells who the members are.
                if !survey.is_alone() || survey.answers.len() > 1 {
                    survey.unanswered.clear();
                }
                return Ok(survey);
            }
            survey.answers.extend(self.greet(unasked, &greeting).await);
            let membership = survey.membership();
            let members = membership.nodes().map(|(id, address)| (*id, address.clone()));
            self.probation.lock().heard_of = members.collect();
        }
    }

    /// A journal may be from before the others joined. So this asks who is at each address that should
    /// have a replica. Unless most are empty or of another chain, it returns those that may be
    /// members.
    async fn look_for_members(&self) -> Vec<String> {
        let (setup, declared) = (&self.ledger.setup, self.probation.lock().declared.clone());
        // A platform that names volumes also changes the number of replicas.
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
        // The only address is this replica's own.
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
                    self.probation.lock().heard_of.insert(it.replica_id, address.clone());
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

    /// Takes note of the members that the admin service declares, also while there is no leader.
    pub(crate) fn hear_declared(&self, members: &[String]) {
        self.probation.lock().declared = Some(members.into());
    }
}
