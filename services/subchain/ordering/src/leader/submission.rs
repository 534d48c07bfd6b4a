//! Taking a request's submissions to the proposer, after a precheck if they need one.
//!
//! Most envelopes go straight into the journal, and the sealer judges them. The precheck judges the
//! others first: all of them if a rule is slow, corrections because they read their entity's
//! history, and cross-chain events because their verdict is a vote.
//!
//! A verdict that depends on an entity must hold at the envelope's place in the order. So the
//! precheck claims the entity, waits until its earlier events are sealed, and keeps the claim until
//! the envelope is accepted. Only requests for that entity wait meanwhile.

use std::{collections::BTreeSet, sync::Arc};

use prost::Message;
use selvage_core::{
    Party, Unsealed,
    cross::{is_undecided, roll_back},
    level,
    values::bytes_with_values,
};
use selvage_proto::selvage::v1::raft::Admitted;
use selvage_task::blocking;
use selvage_telemetry::trace::Spans;
use tokio::{
    sync::oneshot,
    time::{Instant, sleep, timeout, timeout_at},
};
use tokio_util::sync::CancellationToken;

use super::{
    Leader, RETRY_PAUSE,
    admission::{AdmissionCheck, Answer, Request, Reserved, refuse_new},
    claims::{Claim, Others},
    dependencies::{entities, has_correction, needed},
    deposed,
    members::awaits_first_majority,
    proposer::{Proposal, Submit},
    trial::{Judgement, Mode, TIMEOUT, Trial, decode},
};
use crate::{
    Admission,
    backpressure::{Load, Reservation},
    clock::monotonic_now,
    hooks::Rejected,
    rules_in_force::RulesInForce,
    spans,
};

/// Once the journaled verdicts of a request have this size, its other submissions are left for the next.
const VERDICT_BYTES_MAX: usize = 2 << 20;

/// What the precheck has found for the first submissions of a request.
#[derive(Default)]
struct Findings {
    modes: Vec<Mode>,
    judgements: Vec<Option<Judgement>>,
    claim: Option<Arc<Claim>>,
}

impl Findings {
    /// Gives each submission that was judged in order its verdict, for the journal. It drops the
    /// findings beyond [`VERDICT_BYTES_MAX`].
    fn copy_verdicts_to(&mut self, submissions: &mut [Admitted]) {
        let (mut count, mut bytes) = (0, 0);
        for ((submission, mode), it) in
            submissions.iter_mut().zip(&self.modes).zip(&self.judgements)
        {
            if bytes >= VERDICT_BYTES_MAX {
                break;
            }
            // A cross-chain event needs no verdict, but may need the view after it.
            let is_needed =
                |it: &&Judgement| submission.half.is_none() || it.effect.has_corrected_view();
            let judgement = it.as_ref().filter(|_| *mode == Mode::InOrder).filter(is_needed);
            let verdict = judgement.map(|it| it.effect.to_journal(it.rules_block));
            (count, bytes) = (count + 1, bytes + verdict.as_ref().map_or(0, Message::encoded_len));
            submission.prechecked = verdict.map(Box::new);
        }
        self.modes.truncate(count);
        self.judgements.truncate(count);
    }
}

impl Leader {
    /// Admits submissions, and returns their outcomes once they are journaled. Returns `None` if
    /// the replica began to shut down while they were waiting. If some need a precheck, it may
    /// admit and answer only the first few.
    pub(super) async fn submit(
        &self,
        mut submissions: Vec<Admitted>,
        closing: &CancellationToken,
    ) -> tonic::Result<Option<Vec<Admission>>> {
        let (setup, deadline) = (&self.ledger.setup, Instant::now() + TIMEOUT);
        // Set once the admission check has found that the first submission cannot go straight in.
        let mut was_stopped = false;
        loop {
            if self.ledger.state().is_locked_down() {
                return Ok(Some(refuse_new(&self.ledger, submissions, Admission::Lockdown).await));
            }
            let is_vote = submissions.first().is_some_and(is_undecided);
            if is_vote && self.is_changing_rules() {
                // A new leader needs one round trip to learn which rules the other voters have.
                let _ = timeout(setup.tick(), self.rules_vote.counted()).await;
            }
            let is_unavailable = awaits_first_majority(&self.raft, &self.ledger)
                || setup.clock.is_uncertain()
                || (is_vote && self.is_changing_rules());
            let rules = setup.rules.in_force(&self.ledger.state());
            let Some(rules) = rules.ok().filter(|_| !is_unavailable) else {
                return Ok(Some(vec![Admission::Unavailable; submissions.len()]));
            };
            let admitting = spans::begin(&submissions, "ordering.admit");
            let mut prechecked = Findings::default();
            let needs_archive = self.needs_pruned_values(&submissions, &rules).await;
            if was_stopped
                || needs_archive
                || submissions.first().is_some_and(|it| self.mode(it, &rules) != Mode::LeftToSealer)
            {
                // Under rules that name the entity, a verdict includes the corrected views. Those can be
                // large, so they are journaled only if the history may be out of reach later.
                let (rules_block, prunes) = (rules.block, setup.archive.is_some());
                let is_journaled = (prunes || !rules.certifier.names_entity())
                    && rules_block != RulesInForce::LOCAL;
                let mode =
                    if needs_archive { Mode::InOrder } else { self.mode(&submissions[0], &rules) };
                // Boxed, so that requests that need no precheck do not carry the size of its future.
                let running =
                    Box::pin(self.precheck(&submissions, rules, mode, was_stopped, deadline));
                let Some(found) = closing.run_until_cancelled(running).await else {
                    return Ok(None);
                };
                let Some(found) = found else {
                    // A correction reads its entity's old events. The status then gives the cause.
                    if setup.archive.as_ref().is_some_and(|archive| archive.outage().is_some()) {
                        let refusing =
                            refuse_new(&self.ledger, submissions, Admission::Unavailable);
                        return Ok(Some(refusing.await));
                    }
                    tracing::warn!(chain = setup.name, "the rules gave no verdict in time");
                    admitting.fail("the rules gave no verdict in time");
                    return Ok(Some(
                        refuse_new(&self.ledger, submissions, Admission::Backpressure).await,
                    ));
                };
                // After a change of the rules, the sealer would have to read the history again.
                if prunes && found.modes.contains(&Mode::InOrder) && !self.keeps_rules(rules_block)
                {
                    drop(found);
                    while self.is_changing_rules() && Instant::now() < deadline {
                        sleep(RETRY_PAUSE).await;
                    }
                    continue;
                }
                prechecked = found;
                if is_journaled {
                    prechecked.copy_verdicts_to(&mut submissions);
                }
                submissions.truncate(prechecked.modes.len());
                self.vote(&mut submissions[0], &mut prechecked.judgements[0]);
            }

            let (load, party) = self.load_of(&submissions);
            let reserving = self.ledger.admission_queue.reserve(load, party);
            let max_wait = setup.config.batching.enqueue_timeout.0;
            let reservation = match closing.run_until_cancelled(timeout(max_wait, reserving)).await
            {
                Some(Ok(reservation)) => reservation,
                Some(Err(_)) => {
                    admitting.fail("the queue stayed full");
                    return Ok(Some(
                        refuse_new(&self.ledger, submissions, Admission::Backpressure).await,
                    ));
                }
                None => return Ok(None),
            };
            let Answer { admissions, rest } =
                self.propose(submissions, prechecked, reservation, admitting).await?;
            if !admissions.is_empty() || rest.is_empty() {
                return Ok(Some(admissions));
            }
            (submissions, was_stopped) = (rest, true);
            submissions.iter_mut().for_each(|submission| submission.prechecked = None);
        }
    }

    /// Returns whether the rules of `rules_block` are in force, and are not about to change.
    fn keeps_rules(&self, rules_block: u64) -> bool {
        let in_force = || self.ledger.setup.rules.in_force(&self.ledger.state());
        !self.is_changing_rules() && in_force().is_ok_and(|rules| rules.block == rules_block)
    }

    /// Admits the first few of `submissions` that can go straight into the journal, and returns their
    /// outcomes. The others are sent again one by one, so [`Self::submit`] handles every special case.
    pub(super) async fn submit_batch(
        &self,
        submissions: Vec<Admitted>,
    ) -> tonic::Result<Vec<Admission>> {
        let setup = &self.ledger.setup;
        let rules = setup.rules.in_force(&self.ledger.state()).ok();
        let Some(rules) = rules else { return Ok(Vec::new()) };
        let is_plain =
            |it: &Admitted| !is_undecided(it) && self.mode(it, &rules) == Mode::LeftToSealer;
        if !submissions.iter().all(is_plain)
            || self.needs_pruned_values(&submissions, &rules).await
            || awaits_first_majority(&self.raft, &self.ledger)
            || setup.clock.is_uncertain()
        {
            return Ok(Vec::new());
        }
        let (load, party) = self.load_of(&submissions);
        let Some(reservation) = self.ledger.admission_queue.reserve_within_limits(load, party)
        else {
            return Ok(Vec::new());
        };
        let admitting = spans::begin(&submissions, "ordering.admit");
        let answer = self.propose(submissions, Findings::default(), reservation, admitting).await?;
        Ok(answer.admissions)
    }

    /// Returns what `submissions` take of the admission queue, and the party that is charged for it.
    fn load_of(&self, submissions: &[Admitted]) -> (Load, Option<Party>) {
        let bytes = submissions.iter().map(bytes_with_values).sum();
        let party = submissions.first().and_then(|it| self.ledger.setup.party_of(&it.envelope));
        (Load { envelopes: submissions.len(), bytes }, party)
    }

    /// Passes `submissions` to the proposer, and waits for its answer.
    async fn propose(
        &self,
        submissions: Vec<Admitted>,
        Findings { modes, judgements, claim }: Findings,
        reservation: Reservation,
        admitting: Spans,
    ) -> tonic::Result<Answer> {
        let bytes = submissions.iter().map(bytes_with_values).sum();
        let (reply, answer) = oneshot::channel();
        let request = Request { submissions, modes, claim: claim.clone() };
        let submit = Submit { request, judgements, _claim: claim, reply, reservation, admitting };
        self.proposals.send(Proposal::Submit(submit), bytes).await.map_err(|_| deposed())?;
        answer.await.map_err(|_| deposed())
    }

    /// Returns how the precheck treats a submission, unless a correction needs it judged in order.
    fn mode(&self, submission: &Admitted, rules: &RulesInForce) -> Mode {
        let is_needed = match &submission.half {
            Some(_) if !is_undecided(submission) => false,
            // The replica that received the event has judged it, if its rules allowed that.
            Some(_) => {
                let was_judged_by_them = submission.rules_block == rules.block;
                let are_replicated = rules.block != RulesInForce::LOCAL;
                rules.certifier.names_entity() || (are_replicated && !was_judged_by_them)
            }
            None => {
                let hooks = &self.ledger.setup.hooks;
                !(rules.certifier.is_quick() && hooks.rules.iter().all(|rule| rule.is_quick()))
                    && self.ledger.state().config.allows(level::PARTIAL_ANSWERS)
            }
        };
        match (is_needed, rules.certifier.names_entity()) {
            (false, _) => Mode::LeftToSealer,
            (true, false) => Mode::Alone,
            (true, true) => Mode::InOrder,
        }
    }

    /// Prechecks the first few of `submissions`. Returns `None` if not even one is done in time.
    async fn precheck(
        &self,
        submissions: &[Admitted],
        rules: RulesInForce,
        mode: Mode,
        was_stopped: bool,
        deadline: Instant,
    ) -> Option<Findings> {
        let setup = &self.ledger.setup;
        let mut all = Vec::from_iter(submissions.iter().map(|it| decode(setup, it.clone())));
        let in_order = needed(&all, |at| mode == Mode::InOrder || has_correction(&all[at].content));
        let mut modes =
            Vec::from_iter(in_order.into_iter().map(|it| if it { Mode::InOrder } else { mode }));
        let (mut claim, mut height) = (None, 0);
        if Instant::now() >= deadline {
            return None;
        } else if was_stopped && modes[0] != Mode::InOrder {
            // Another request has claimed an entity of the first envelope, which only needs its turn.
            modes.truncate(modes.iter().position(|it| *it == Mode::InOrder).unwrap_or(usize::MAX));
            all.truncate(modes.len());
            let waiting = self.claims.claim(entities_of(&all[..1]), Others::Pass);
            claim = Some(timeout_at(deadline, waiting).await.ok()?);
        } else if modes.contains(&Mode::InOrder) {
            let judged = all.iter().zip(&modes).filter(|(_, mode)| **mode == Mode::InOrder);
            let others = if is_undecided(&submissions[0]) { Others::Refused } else { Others::Wait };
            let stilling = self.keep_still(entities_of(judged.map(|(it, _)| it)), others);
            let (granted, blocks, reserved) = timeout_at(deadline, stilling).await.ok()??;
            (claim, height) = (Some(granted), blocks);
            // A retry or a refused event must not count as an event that later ones see.
            let (ledger, tried) = (Arc::clone(&self.ledger), all.clone());
            let admissions =
                blocking(move || AdmissionCheck::predict(&ledger, reserved, &tried)).await;
            let refused = modes.iter_mut().zip(admissions).filter(|it| it.1 != Admission::Accepted);
            refused.for_each(|(mode, _)| *mode = Mode::Skipped);
        }
        let party = setup.party_of(&submissions[0].envelope);
        let mut trial = Trial::new(setup, Arc::downgrade(&self.ledger), rules, party, height);
        trial.queue.extend(all.into_iter().zip(modes.iter().copied()));
        let (judgements, _) = trial.run(deadline).await;
        modes.truncate(judgements.len());
        (!modes.is_empty()).then(|| Findings { modes, judgements, claim: claim.map(Arc::new) })
    }

    /// Claims entities, and waits until all their accepted events are sealed. Also returns the
    /// chain's height and its reserved entities at that moment.
    async fn keep_still(
        &self,
        wanted: BTreeSet<String>,
        others: Others,
    ) -> Option<(Claim, u64, Reserved)> {
        let claim = self.claims.claim(wanted, others).await;
        // The proposer may be writing events that it checked before the claim existed.
        let (reply, written) = oneshot::channel();
        self.proposals.push(Proposal::Barrier(reply), 0);
        written.await.ok()?;
        let mut progress = self.ledger.progress();
        loop {
            progress.mark_unchanged();
            let newest = {
                let state = self.ledger.state();
                let is_claimed = |it: &&Arc<Unsealed>| {
                    entities(&it.content).any(|it| claim.entities.contains(it))
                };
                match state.backlog.iter().filter(is_claimed).last() {
                    Some(unsealed) => unsealed.since,
                    None => {
                        return Some((
                            claim,
                            state.head.height,
                            Reserved::of(&self.ledger.setup, &state),
                        ));
                    }
                }
            };
            self.cut_requests.send_if_modified(|requests| {
                let is_new = requests.flushed < newest;
                if is_new {
                    requests.flushed = monotonic_now();
                }
                is_new
            });
            progress.changed().await.ok()?;
        }
    }

    /// If `submission` is a cross-chain event, turns a rejection into the decision to roll back. The
    /// sealer needs no verdict on such an event, because it follows the decision.
    fn vote(&self, submission: &mut Admitted, judgement: &mut Option<Judgement>) {
        let judgement = judgement.take_if(|_| submission.half.is_some());
        if let Some(Rejected(reason)) = judgement.and_then(|it| it.effect.rejection) {
            roll_back(submission, &self.ledger.setup.name, reason);
        }
    }
}

fn entities_of<'a>(all: impl IntoIterator<Item = &'a Arc<Unsealed>>) -> BTreeSet<String> {
    all.into_iter().flat_map(|unsealed| entities(&unsealed.content)).map(Into::into).collect()
}
