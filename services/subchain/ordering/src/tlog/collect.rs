//! Collecting cosignatures, which the leader does in rounds.
//!
//! Cosignatures add up only on the same checkpoint, so a round sends one checkpoint to all the
//! witnesses at once. An idle chain has a round every minute too. Its cosignatures then stay recent,
//! which tells an auditor that no newer blocks are being withheld.

use std::time::Duration;

use futures_util::{StreamExt, stream::FuturesUnordered};
use selvage_proto::selvage::v1::WitnessReport;
use selvage_telemetry::Causes;
use selvage_tlog::Note;
use tokio::time::{Instant, timeout_at};

use super::{
    session::{Failure, Session},
    settings::Witnesses,
    signing::Latest,
    state::ChainLog,
    witnessed::Witnessed,
};
use crate::replica::Replica;

/// The longest time that a round waits for the witnesses.
const ROUND_TIMEOUT: Duration = Duration::from_secs(10);
/// Once enough witnesses have cosigned, how much longer a round waits for the others.
const GRACE: Duration = Duration::from_secs(2);
/// How many checkpoints a round tries, if somebody else keeps sending a witness newer ones.
const ATTEMPTS_MAX: usize = 4;
/// How often an idle chain asks for new cosignatures.
const REFRESH: Duration = Duration::from_secs(60);
/// After this many intervals, an idle chain tries again with witnesses that failed or lack a key.
const RETRY_INTERVALS: u32 = 10;

/// The leader's state from one round to the next.
pub(super) struct Collector<'a> {
    log: &'a ChainLog,
    witnesses: &'a Witnesses,
    sessions: Vec<Session<'a>>,
    /// The size of the last round's checkpoint.
    size: u64,
    /// When the next round is due, even if the chain has not grown.
    due: Instant,
}

impl<'a> Collector<'a> {
    pub(super) fn new(log: &'a ChainLog, witnesses: &'a Witnesses) -> Self {
        let both = witnesses.endpoints.iter().zip(witnesses.policy.keys());
        let sessions = both.map(|(endpoint, key)| Session::new(endpoint, key)).collect();
        Self { log, witnesses, sessions, size: 0, due: Instant::now() }
    }

    /// Runs a round, if one is due and the replica may sign.
    pub(super) async fn step(&mut self, replica: &Replica) {
        let height = replica.ledger.state().head.height;
        if height == self.size && Instant::now() < self.due {
            return;
        }
        let mut attempts = 0;
        let (latest, signed, outcomes) = loop {
            // The chain's status says why a replica cannot sign.
            let Ok(latest) = Latest::of(self.log, replica).await else { return };
            let signed = latest.sign(Vec::new());
            let outcomes = self.ask_all(&latest, &signed).await;
            let height = replica.ledger.state().head.height;
            let outcomes = Vec::from_iter(
                outcomes.into_iter().map(|it| it.map_err(|why| why.at_height(height))),
            );
            attempts += 1;
            let is_overtaken = outcomes.iter().any(|it| matches!(it, Err(Failure::Overtaken)));
            if !is_overtaken || attempts == ATTEMPTS_MAX {
                break (latest, signed, outcomes);
            }
        };

        // A witness that fails to renew its cosignature keeps the one that it gave before.
        let previous = self.log.witnessed().filter(|it| it.note.text() == signed.text());
        let mut note = previous.map_or(signed, |it| it.note.clone());
        for (session, cosignature) in self.sessions.iter().zip(&outcomes) {
            cosignature.iter().for_each(|cosignature| note.add(session.key, cosignature));
        }
        let setup = &replica.ledger.setup;
        if outcomes.iter().flatten().count() >= self.witnesses.policy.threshold() {
            let Latest { origin, head, .. } = latest;
            self.log.adopt(Witnessed { note, origin, head, time_micros: setup.now_micros() }).await;
        }

        let is_settled = outcomes.iter().all(Result::is_ok)
            && self.sessions.iter().all(|session| session.accepted_key.is_some());
        let retry = REFRESH.min(RETRY_INTERVALS * self.witnesses.interval);
        self.due = Instant::now() + if is_settled { REFRESH } else { retry };
        self.size = latest.head.size;
        self.report(&setup.name, &outcomes);
    }

    /// Returns each witness's cosignature, or why it gave none.
    async fn ask_all(&mut self, latest: &Latest, signed: &Note) -> Vec<Result<Vec<u8>, Failure>> {
        let mut outcomes = Vec::from_iter(self.sessions.iter().map(|_| Err(Failure::Timeout)));
        let (mut asking, mut deadline) = (FuturesUnordered::new(), Instant::now() + ROUND_TIMEOUT);
        for (index, session) in self.sessions.iter_mut().enumerate() {
            asking.push(async move { (index, session.cosign(latest, signed).await) });
        }
        while let Ok(Some((index, outcome))) = timeout_at(deadline, asking.next()).await {
            outcomes[index] = outcome;
            if outcomes.iter().flatten().count() >= self.witnesses.policy.threshold() {
                deadline = deadline.min(Instant::now() + GRACE);
            }
        }
        outcomes
    }

    /// Publishes the outcomes for the status, and logs each change.
    fn report(&self, chain: &str, outcomes: &[Result<Vec<u8>, Failure>]) {
        let report =
            |(session, outcome): (&Session<'_>, &Result<Vec<u8>, Failure>)| WitnessReport {
                name: session.key.name().into(),
                problem: outcome
                    .as_ref()
                    .err()
                    .map(|it| Causes(it).to_string())
                    .unwrap_or_default(),
                accepted_key: session.accepted_key.iter().map(ToString::to_string).collect(),
            };
        let reports = Vec::from_iter(self.sessions.iter().zip(outcomes).map(report));
        let before = self.log.view.borrow().reports.clone();
        for WitnessReport { name, problem, .. } in &reports {
            let old = before.iter().find(|it| it.name == *name).map_or("", |it| &it.problem);
            match problem.as_str() {
                same if same == old => {}
                "" => tracing::info!(chain, "the witness {name} cosigns again"),
                _ => tracing::warn!(chain, "the witness {name} does not cosign: {problem}"),
            }
        }
        self.log.view.send_modify(|view| view.reports = reports);
    }
}
