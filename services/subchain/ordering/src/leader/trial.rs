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

use futures_util::future::OptionFuture;
use parking_lot::Mutex;
use selvage_core::{Party, Unsealed};
use selvage_proto::selvage::v1::raft::Admitted;
use selvage_task::blocking;
use tokio::time::{Instant, timeout_at};

use super::certification::Judge;
use crate::{
    Error,
    chain_store::{Effect, Overlay},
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

/// How a trial treats an envelope.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mode {
    /// It is not judged now. The sealer judges it once it is accepted.
    LeftToSealer,
    /// It is not judged at all, because it is a retry or is not going to be accepted.
    Skipped,
    /// It is judged without the state of its entities.
    Alone,
    /// It is judged after the chain's events, and after the earlier envelopes of this mode.
    InOrder,
}

/// A verdict that was reached in advance.
pub(super) struct Judgement {
    /// The [`RulesInForce::block`] of the rules that gave the verdict.
    pub(super) rules_block: u64,
    pub(super) effect: Effect,
}

pub(super) struct Trial {
    setup: Arc<Setup>,
    /// It is weak, so that a rule that hangs does not keep the files of a stopped replica open.
    ledger: Weak<ReplicaLedger>,
    rules: RulesInForce,
    /// The party against whose limits the work counts.
    party: Option<Party>,
    height: u64,
    pub(super) overlay: Overlay,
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
    Some(judgements.pop()??.effect.rejection.map_or(Ok(()), Err))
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
    pub(super) async fn run(self, deadline: Instant) -> (Vec<Option<Judgement>>, Option<Self>) {
        let results = Arc::new(Mutex::new(Vec::new()));
        let mut found = Arc::clone(&results);
        let run = async move {
            let mut trial = self;
            loop {
                let permit = trial.setup.rule_threads.acquire(trial.party.clone()).await;
                let lacks_views;
                (lacks_views, trial, found) = blocking(move || {
                    // The permit moves into the thread, so a rule that hangs still counts against the limits.
                    let _permit = permit;
                    (trial.work(&found), trial, found)
                })
                .await;
                if !lacks_views || !found.lock().is_empty() {
                    return trial;
                }
                // The views are built in the background, and the wait takes no thread.
                let built = trial.ledger.upgrade().map(|it| it.chain_store.views.demand_met());
                OptionFuture::from(built).await;
            }
        };
        let trial = timeout_at(deadline, run).await.ok();
        (mem::take(&mut *results.lock()), trial)
    }

    /// Judges envelopes for one slice of time. Returns whether it stopped for lack of views.
    fn work(&mut self, found: &Arc<Mutex<Vec<Option<Judgement>>>>) -> bool {
        // Once the caller has dropped its handle to the results, nobody reads them.
        let is_awaited = || Arc::strong_count(found) > 1;
        let (setup, rules) = (Arc::clone(&self.setup), self.rules.clone());
        let judge = Judge { setup: &setup, rules: &rules.certifier, is_awaited: &is_awaited };
        let end = Instant::now() + SLICE;
        while let Some((unsealed, mode)) = self.queue.front().cloned().filter(|_| is_awaited()) {
            let effect = match mode {
                Mode::LeftToSealer | Mode::Skipped => None,
                Mode::Alone => Some(Effect::from(judge.alone(&unsealed))),
                Mode::InOrder => {
                    let Some(ledger) = self.ledger.upgrade() else { break };
                    match self.in_order(&ledger, &judge, &unsealed) {
                        Ok(effect) => Some(effect),
                        Err(Error::ViewsBehind) => return true,
                        Err(error) => {
                            ledger.report(error);
                            break;
                        }
                    }
                }
            };
            found.lock().push(effect.map(|effect| Judgement { rules_block: rules.block, effect }));
            self.queue.pop_front();
            // The results can hold views too, so a full overlay also ends the slice.
            if self.overlay.is_full() {
                self.overlay.evict();
                break;
            }
            if Instant::now() >= end {
                break;
            }
        }
        false
    }

    fn in_order(
        &mut self,
        ledger: &ReplicaLedger,
        judge: &Judge,
        unsealed: &Arc<Unsealed>,
    ) -> Result<Effect, Error> {
        while judge.rules.names_entity() && !ledger.chain_store.follow_views(self.height)? {
            if !(judge.is_awaited)() {
                return Err(Error::Cancelled);
            }
        }
        let effect = judge.in_order(&ledger.chain_store, &mut self.overlay, unsealed)?;
        if effect.rejection.is_none() {
            self.overlay.apply(unsealed, effect.clone());
        }
        Ok(effect)
    }
}
