//! Trials, which judge envelopes before they are accepted, on threads of their own.
//!
//! The leader's precheck, dry runs and cross-chain transactions all use them, and so share their
//! limits.

use std::{
    collections::VecDeque,
    mem,
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use selvage_core::{Party, Unsealed};
use selvage_proto::selvage::v1::raft::Admitted;
use selvage_task::blocking;
use tokio::time::{Instant, timeout_at};

use super::certification::Judge;
use crate::{
    Error,
    archive::{Effect, Overlay},
    clock::monotonic_now,
    hooks::Rejected,
    ledger::ReplicaLedger,
    rules_in_force::RulesInForce,
    setup::Setup,
};

/// How long a request waits for its entities, a thread and its verdicts. The forwarding replica
/// waits longer than this.
pub(super) const TIMEOUT: Duration = Duration::from_secs(4);
/// After this long, a run starts on no further envelope. The rest is left for another run.
const SLICE: Duration = Duration::from_millis(500);
/// Judging pauses once the views that wait for their blocks take this much memory.
pub(super) const EFFECT_BYTES_MAX: usize = 32 << 20;

/// How a trial treats an envelope.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mode {
    /// It is left to the sealer.
    Later,
    /// It is left out, because it is not going to be accepted.
    Refused,
    /// It is judged without the state of its entities.
    Alone,
    /// It is judged after the chain's events, and after the earlier envelopes of this mode.
    InOrder,
}

/// A verdict that was reached in advance.
pub(super) struct Judgement {
    /// The [`RulesInForce::block`] of the rules that gave the verdict.
    pub(super) rules_block: u64,
    /// An envelope that passes has an effect if it was judged in order.
    pub(super) verdict: Result<Option<Effect>, Rejected>,
}

pub(super) struct Trial {
    setup: Arc<Setup>,
    /// It is weak, so that a rule that hangs does not keep the files of a stopped replica open.
    ledger: Weak<ReplicaLedger>,
    rules: RulesInForce,
    /// The party against whose limits the work counts.
    party: Option<Party>,
    height: u64,
    overlay: Overlay,
    pub(super) queue: VecDeque<(Arc<Unsealed>, Mode)>,
}

/// Decodes a submission, as the state machine will once it is accepted.
pub(super) fn decode(setup: &Setup, admitted: Admitted) -> Arc<Unsealed> {
    Arc::new(Unsealed::new(admitted, setup.identity.namespace(), monotonic_now()))
}

/// Judges one envelope without the state of its entities. Returns `None` if that takes too long.
pub(crate) async fn judge_alone(
    setup: &Arc<Setup>,
    rules: RulesInForce,
    admitted: Admitted,
) -> Option<Result<(), Rejected>> {
    let mut trial = Trial::new(setup, Weak::new(), rules, setup.party_of(&admitted.envelope), 0);
    trial.queue.push_back((decode(setup, admitted), Mode::Alone));
    let (mut judgements, _) = trial.run(Instant::now() + TIMEOUT).await;
    Some(judgements.pop()??.verdict.map(drop))
}

impl Trial {
    /// Creates a trial, with an empty queue, of what follows the first `height` blocks.
    pub(super) fn new(
        setup: &Arc<Setup>,
        ledger: Weak<ReplicaLedger>,
        rules: RulesInForce,
        party: Option<Party>,
        height: u64,
    ) -> Self {
        let overlay = match rules.certifier.names_entity() {
            true => Overlay::with_views(height),
            false => Overlay::without_views(height),
        };
        Self {
            setup: Arc::clone(setup),
            ledger,
            rules,
            party,
            height,
            overlay,
            queue: VecDeque::new(),
        }
    }

    /// Works through as much of the queue as there is time for, which may be nothing. Returns the
    /// result for each envelope, and the trial unless it is still running at `deadline`. The work
    /// stops after the current event if the call is cancelled.
    pub(super) async fn run(mut self, deadline: Instant) -> (Vec<Option<Judgement>>, Option<Self>) {
        let results = Arc::new(Mutex::new(Vec::new()));
        let found = Arc::clone(&results);
        let run = async {
            let permit = self.setup.rule_threads.acquire(self.party.clone()).await;
            blocking(move || {
                // The permit moves into the thread, so a rule that hangs still counts against the limits.
                let _permit = permit;
                self.work(&found);
                self
            })
            .await
        };
        let trial = timeout_at(deadline, run).await.ok();
        (mem::take(&mut *results.lock()), trial)
    }

    fn work(&mut self, found: &Arc<Mutex<Vec<Option<Judgement>>>>) {
        // Once the caller has dropped its handle to the results, nobody reads them.
        let is_awaited = || Arc::strong_count(found) > 1;
        let (setup, rules) = (Arc::clone(&self.setup), self.rules.clone());
        let judge = Judge { setup: &setup, rules: &rules.certifier, is_awaited: &is_awaited };
        let (end, mut bytes) = (Instant::now() + SLICE, 0);
        while let Some((unsealed, mode)) = self.queue.front().cloned().filter(|_| is_awaited()) {
            let verdict = match mode {
                Mode::Later | Mode::Refused => None,
                Mode::Alone => Some(judge.alone(&unsealed).map(|()| None)),
                Mode::InOrder => {
                    let Some(ledger) = self.ledger.upgrade() else { return };
                    match self.in_order(&ledger, &judge, &unsealed) {
                        Ok(None) => return,
                        Ok(Some(verdict)) => Some(verdict.map(Some)),
                        Err(error) => return drop(ledger.report(error)),
                    }
                }
            };
            bytes += verdict.iter().flatten().flatten().map(Effect::bytes).sum::<usize>();
            found
                .lock()
                .push(verdict.map(|verdict| Judgement { rules_block: rules.block, verdict }));
            self.queue.pop_front();
            if Instant::now() >= end || bytes > EFFECT_BYTES_MAX {
                return;
            }
        }
    }

    /// Returns `None` if the caller goes before the views are ready.
    fn in_order(
        &mut self,
        ledger: &ReplicaLedger,
        judge: &Judge,
        unsealed: &Arc<Unsealed>,
    ) -> Result<Option<Result<Effect, Rejected>>, Error> {
        while judge.rules.names_entity() && !ledger.archive.follow_views(self.height)? {
            if !(judge.is_awaited)() {
                return Ok(None);
            }
        }
        let verdict = judge.in_order(&ledger.archive, &self.overlay, unsealed)?;
        verdict.iter().for_each(|effect| self.overlay.apply(unsealed, effect));
        Ok(Some(verdict))
    }
}
