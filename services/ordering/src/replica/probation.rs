//! How a replica that may have lost entries gets its vote back.
//!
//! Each replica greets the other members when it starts, which tells them of that start. One whose
//! [`Volume`] is in doubt takes none of Raft's calls at first, and goes on greeting until the answers
//! show a [`Floor`]. From then on it follows only a current leader, and votes only for a journal that
//! has every committed entry. Once it has caught up with a leader, it is trusted again.
//!
//! An administrator may go on without the members that do not answer. Their journals could later
//! overwrite what the chain has acknowledged since, so the others shut them out for good.

use std::{
    collections::{BTreeMap, HashMap},
    convert::Infallible,
    future::pending,
    time::Duration,
};

use futures_util::future::join_all;
use openraft::async_runtime::WatchReceiver;
use selvage_event::Event;
use selvage_proto::selvage::v1::raft::{
    Admitted, Greeting, Response, Submit, forward::Work, request::Call,
};
use serde_json::json;
use tokio::time::{Instant, sleep};
use tonic::Status;

use super::{
    Replica,
    survey::{Floor, Survey},
};
use crate::{
    Admission, Error, Unavailable,
    raft::{Journal, LogId, PROBE_TIMEOUT, wire::Wire},
    volume::Volume,
};

/// How long another replica's word that it waits is repeated in this one's status.
const HEARSAY_LIFE: Duration = Duration::from_secs(10);
const ABANDONED: &str = "an administrator has let the chain go on without this replica, whose \
    journal may hold events that the chain lacks; keep a copy of its volume, and then empty it";

/// Where a replica stands with its doubt, and with that of others.
#[derive(Default)]
pub(super) struct Probation {
    /// Why it may have lost entries. `None` while it is trusted.
    doubt: Option<String>,
    floor: Option<Floor>,
    /// The addresses of the members without whose answers it cannot go on.
    absent: Vec<String>,
    /// The members that others have told it of, which its own journal may be too old to know.
    heard_of: BTreeMap<u64, String>,
    /// The addresses that the admin service has declared since the start, if it has.
    declared: Option<Vec<String>>,
    /// What another replica last said that it waits for.
    hearsay: Option<(Instant, String)>,
}

impl Probation {
    pub(super) fn new(doubt: Option<String>) -> Self {
        Self { doubt, ..Self::default() }
    }

    /// Whether the replica may take one of Raft's calls.
    pub(super) fn admits(&self, call: &Call) -> bool {
        self.doubt.is_none() || self.floor.is_some_and(|floor| floor.admits(call))
    }

    /// What another replica waits for, if one has lately said so.
    pub(super) fn hearsay(&self) -> Option<String> {
        self.hearsay.clone().filter(|(at, _)| at.elapsed() < HEARSAY_LIFE).map(|(_, text)| text)
    }

    fn waiting(&self) -> Option<String> {
        let doubt = self.doubt.as_ref().filter(|_| !self.absent.is_empty())?;
        Some(format!(
            "{doubt}. It waits for {}, which may hold events that it has lost. If that is gone for \
             good, `selvage chain accept-loss` goes on without it",
            self.absent.join(" and ")
        ))
    }
}

impl Replica {
    /// Why its volume keeps it out of service, if it does.
    pub(super) fn probation_impediment(&self) -> Option<String> {
        if self.volume.has_abandoned(self.id) {
            return Some(ABANDONED.into());
        }
        let probation = self.probation.lock();
        let catching_up = |doubt| format!("{doubt}. It waits for a leader to bring it up to date");
        probation.waiting().or_else(|| probation.doubt.as_ref().map(catching_up))
    }

    /// Keeps the other members greeted, and works towards the end of a doubt.
    pub(super) async fn keep_in_touch(&self) -> Infallible {
        let mut greeted = HashMap::new();
        while !self.volume.has_abandoned(self.id) {
            if self.probation.lock().doubt.is_some() {
                self.seek_trust().await;
            } else {
                // One that is out of service asks again, since the others may have abandoned it.
                let (greeting, is_out) = (self.greeting(), self.impediment.borrow().is_some());
                let mut others = self.other_members();
                others.retain(|id, _| is_out || greeted.get(id) != Some(&greeting));
                let answered = self.greet(others, &greeting).await.into_keys();
                greeted.extend(answered.map(|id| (id, greeting.clone())));
                self.record_choices().await;
            }
            sleep(self.ledger.setup.tick()).await;
        }
        self.raft.runtime_config().elect(false);
        pending().await
    }

    async fn seek_trust(&self) {
        let Ok(survey) = self.survey().await else { return };
        let setup = &self.ledger.setup;
        let (found, mut waiting) = (survey.floor(), survey.unanswered.clone());
        waiting.extend(survey.absent().into_values());
        if found.is_some() && survey.is_alone() && self.volume.is_cut_short() {
            let journal = Journal::directory(setup).path().into();
            return drop(self.ledger.halt.raise(Error::JournalCutShort(journal)));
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
    async fn survey(&self) -> tonic::Result<Survey> {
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
                if survey.answers.len() > 1 {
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
    /// have a replica, and returns those from which it has no sure answer.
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
        let mut unanswered = Vec::new();
        for (address, answer) in addresses.into_iter().zip(answers) {
            match answer {
                Ok(it) if it.replica_id == self.id => {}
                Ok(it) if it.replica_id != 0 && it.founder_id != self.peers.founder() => {}
                Ok(it) if it.replica_id != 0 => {
                    self.probation.lock().heard_of.insert(it.replica_id, address.clone());
                    unanswered.push(address);
                }
                _ => unanswered.push(address),
            }
        }
        unanswered
    }

    /// Takes note of the members that the admin service declares, also while there is no leader.
    pub(crate) fn hear_declared(&self, members: &[String]) {
        self.probation.lock().declared = Some(members.into());
    }

    fn other_members(&self) -> BTreeMap<u64, String> {
        let membership = self.raft.server_metrics().borrow_watched().membership_config.clone();
        let mut members: BTreeMap<_, _> =
            membership.nodes().map(|(id, address)| (*id, address.clone())).collect();
        members.extend(self.probation.lock().heard_of.clone());
        members.remove(&self.id);
        members
    }

    fn greeting(&self) -> Greeting {
        let (note, waiting) = (self.volume.note(), self.probation.lock().waiting());
        Greeting {
            starts: note.starts,
            abandoned: note.abandoned,
            waiting: waiting.unwrap_or_default(),
        }
    }

    /// The answers of those of `members` that give one.
    async fn greet(
        &self,
        members: BTreeMap<u64, String>,
        greeting: &Greeting,
    ) -> BTreeMap<u64, Response> {
        let answers = join_all(members.iter().map(async |(id, address)| {
            let call = Call::Greet(greeting.clone());
            Some((*id, self.peers.call(*id, address, call, PROBE_TIMEOUT).await.ok()?))
        }));
        let answers: BTreeMap<_, _> = answers.await.into_iter().flatten().collect();
        if answers.values().any(|answer| answer.abandoned) {
            let id = self.id;
            let _ = self.volume.update(move |note| note.abandoned = vec![id]).await;
            return BTreeMap::new();
        }
        answers
    }

    pub(super) async fn answer_greeting(
        &self,
        caller: u64,
        Greeting { starts, abandoned, waiting }: Greeting,
    ) -> tonic::Result<Response> {
        let metrics = self.raft.server_metrics().borrow_watched().clone();
        if !waiting.is_empty() {
            let address = metrics.membership_config.get_node(&caller).map_or("", String::as_str);
            let hearsay = format!("the replica at {address} does not vote, because {waiting}");
            self.probation.lock().hearsay = Some((Instant::now(), hearsay));
        }
        let noted = self.volume.update(move |note| {
            Volume::see(note, caller, &starts.unwrap_or_default());
            note.abandoned.extend(abandoned);
            note.abandoned.sort_unstable();
            note.abandoned.dedup();
        });
        noted.await?;
        self.own_answer().await
    }

    async fn own_answer(&self) -> tonic::Result<Response> {
        let in_doubt = self.probation.lock().doubt.is_some();
        let answer = self.raft.with_raft_state(move |state| Response {
            vote: state.vote_ref().to_wire(),
            last: state.log_ids.last().copied().to_wire(),
            membership: Some(state.membership_state.effective().membership().to_wire()),
            in_doubt,
            ..Response::default()
        });
        answer.await.map_err(|fatal| Status::unavailable(fatal.to_string()))
    }

    /// Has this replica and every other one [accept the loss](Self::accept_loss).
    pub(crate) async fn accept_loss_everywhere(
        &self,
        administrator: &str,
    ) -> Result<Vec<String>, Unavailable> {
        let others = self.other_members();
        let theirs = join_all(others.iter().map(|(id, address)| {
            self.peers.call(*id, address, Call::AcceptLoss(administrator.into()), 3 * PROBE_TIMEOUT)
        }));
        let (theirs, own) = tokio::join!(theirs, self.accept_loss(administrator));
        let mut absent = Vec::new();
        for answer in theirs.into_iter().chain([own]) {
            match answer {
                Ok(answer) => absent.extend(answer.absent),
                Err(status) if status.code() == tonic::Code::OutOfRange => {
                    return Err(Unavailable(status.message().into()));
                }
                Err(_) => {}
            }
        }
        absent.sort();
        absent.dedup();
        Ok(absent)
    }

    /// Abandons the members that this replica waits for, if it waits for any.
    pub(super) async fn accept_loss(&self, administrator: &str) -> tonic::Result<Response> {
        let Some(doubt) = self.probation.lock().doubt.clone() else {
            return Ok(Response::default());
        };
        let survey = self.survey().await?;
        if survey.floor().is_some() || self.volume.has_abandoned(self.id) {
            return Ok(Response::default());
        }
        let (ids, mut absent): (Vec<_>, Vec<_>) = survey.absent().into_iter().unzip();
        absent.extend_from_slice(&survey.unanswered);
        if ids.is_empty() || !survey.has_majority(|_| true) {
            return Err(Status::out_of_range(format!(
                "without {} too few replicas are left to elect a leader; start more of them, or make \
                 the chain anew from what is left with `selvage chain restore`",
                absent.join(" and ")
            )));
        }
        let setup = &self.ledger.setup;
        let details = json!({"administrator": administrator, "abandoned": absent, "cause": doubt});
        let id = format!("SYSTEM:loss:{:016x}:{:016x}", self.id, ids[0]);
        let time = Duration::from_micros(setup.now_micros());
        let event = Event::system(&id, "loss_accepted", &details.to_string(), time)
            .map_err(|problem| Status::invalid_argument(problem.to_string()))?;
        let envelope = crate::setup::wrap(&setup.identity, &event);
        let abandon = self.volume.update(move |note| {
            note.abandoned.extend(ids);
            note.unrecorded.push(envelope);
        });
        abandon.await?;
        tracing::warn!(chain = setup.name, "going on without {}", absent.join(" and "));
        Ok(Response { absent, ..Response::default() })
    }

    /// Submits the events that record an administrator's choices, until the chain has them.
    async fn record_choices(&self) {
        let setup = &self.ledger.setup;
        for envelope in self.volume.note().unrecorded {
            let received_micros = setup.now_micros();
            let event =
                Admitted { envelope: envelope.clone(), received_micros, ..Admitted::default() };
            let work = Work::Submit(Submit { submissions: vec![event] });
            let answer = self.forward(work, setup.config.cluster.election_timeout.0).await;
            let on_record = [Admission::Accepted, Admission::Duplicate, Admission::IdConflict];
            if answer.is_ok_and(|it| it.admissions().any(|it| on_record.contains(&it))) {
                let recorded =
                    self.volume.update(move |it| it.unrecorded.retain(|it| *it != envelope));
                let _ = recorded.await;
            }
        }
    }
}
