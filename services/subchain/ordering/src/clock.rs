//! The time with which a replica stamps events and blocks.
//!
//! This is normally the machine's wall clock. If a majority of the voters agree on a different
//! time, the replica uses theirs, and advances it by the monotonic clock.
//!
//! When the wall clock jumps relative to the monotonic clock, either the old or the new time may be
//! the true one. The time is then *uncertain*, and nothing is stamped, until other voters confirm
//! the old time, the clock jumps back, or the jump has lasted a minute and a majority agree on a
//! time. Once a jump has been accepted, the old time is forgotten, because it may have been the
//! wrong one. A return to it is a jump like any other.

use std::{
    sync::Arc,
    time::{Duration, Instant, SystemTime, UNIX_EPOCH},
};

use crate::Unavailable;
use parking_lot::Mutex;
use rustix::time::{ClockId, clock_gettime};
use tokio::sync::watch;

/// Two times agree if they are at most this far apart.
const TOLERANCE_MICROS: u64 = 5_000_000;
/// How long a jump must last before it counts as a deliberate change of the clock.
const JUMP_HOLD_MICROS: i64 = 60_000_000;

/// Returns the current time of tokio's clock, which tests can pause, as the standard library's type.
pub(crate) fn monotonic_now() -> Instant {
    tokio::time::Instant::now().into_std()
}

/// A machine's two clocks at one moment, in microseconds.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Reading {
    /// The time since 1970.
    pub(crate) wall: i64,
    /// The time since an arbitrary fixed moment. It cannot be set.
    pub(crate) monotonic: i64,
}

impl Reading {
    pub(crate) fn of_this_machine() -> Self {
        // Both clocks keep running while the machine is suspended, so resuming is not a jump.
        #[cfg(target_os = "linux")]
        let monotonic = clock_gettime(ClockId::Boottime);
        #[cfg(not(target_os = "linux"))]
        let monotonic = clock_gettime(ClockId::Monotonic);
        let wall = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        Self {
            wall: wall.as_micros() as i64,
            monotonic: monotonic.tv_sec * 1_000_000 + monotonic.tv_nsec / 1000,
        }
    }
}

/// A time, stored as its difference from the monotonic clock so that it keeps advancing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Offset(i64);

impl Offset {
    fn agrees_with(self, other: Self) -> bool {
        self.0.abs_diff(other.0) <= TOLERANCE_MICROS
    }

    fn at(self, reading: Reading) -> u64 {
        reading.monotonic.saturating_add(self.0).max(0) as u64
    }
}

pub(crate) struct Clock {
    read: Arc<dyn Fn() -> Reading + Send + Sync>,
    state: Mutex<State>,
    /// Whether a majority of the voters have answered a comparison since the process started.
    is_compared: watch::Sender<bool>,
}

struct State {
    /// This machine's wall clock, ignoring a jump that is less than a minute old.
    own: Offset,
    /// A jump that is less than a minute old: the new time, and the monotonic time at which it was
    /// noticed.
    jump: Option<(Offset, i64)>,
    /// The time that a majority last agreed on, if it was not this replica's.
    majority: Option<Offset>,
    /// Whether a majority agreed on the time at the last comparison.
    is_confirmed: bool,
    /// Whether the clock has jumped, and no majority has confirmed a time since.
    is_uncertain: bool,
}

impl State {
    /// Updates the state from a new reading of the machine's clocks.
    fn follow(&mut self, reading: Reading) {
        let wall = Offset(reading.wall - reading.monotonic);
        if wall.agrees_with(self.own) {
            self.is_uncertain &= self.jump.is_none();
        } else {
            let Some((_, since)) = self.jump.filter(|(jump, _)| jump.agrees_with(wall)) else {
                self.jump = Some((wall, reading.monotonic));
                self.is_uncertain = !wall.agrees_with(self.chosen());
                return;
            };
            if reading.monotonic - since < JUMP_HOLD_MICROS {
                return;
            }
            // The old time remains the chosen one until a majority agree on the new one.
            self.majority.get_or_insert(self.own);
        }
        (self.own, self.jump) = (wall, None);
    }

    /// Returns the time for stamps.
    fn chosen(&self) -> Offset {
        self.majority.filter(|majority| !majority.agrees_with(self.own)).unwrap_or(self.own)
    }
}

impl Clock {
    pub(crate) fn new(read: impl Fn() -> Reading + Send + Sync + 'static) -> Self {
        let Reading { wall, monotonic } = read();
        let own = Offset(wall - monotonic);
        let state =
            State { own, jump: None, majority: None, is_confirmed: false, is_uncertain: false };
        Self { read: Arc::new(read), state: state.into(), is_compared: watch::Sender::new(false) }
    }

    /// Reads the machine's clocks, updates the state, and calls `look` with both.
    fn with_reading<T>(&self, look: impl FnOnce(&mut State, Reading) -> T) -> T {
        let (mut state, reading) = (self.state.lock(), (self.read)());
        state.follow(reading);
        look(&mut state, reading)
    }

    /// Returns the time for stamps, in microseconds since 1970.
    pub(crate) fn now_micros(&self) -> u64 {
        self.with_reading(|state, reading| state.chosen().at(reading))
    }

    /// Returns this machine's own time, ignoring a recent jump. It never depends on the other
    /// replicas, so they cannot reinforce each other's errors.
    pub(crate) fn own_micros(&self) -> u64 {
        self.with_reading(|state, reading| state.own.at(reading))
    }

    /// Returns the time to report to other replicas: [`Self::own_micros`], or 0 after a recent jump,
    /// when this clock must not confirm anyone else's.
    pub(crate) fn reported_micros(&self) -> u64 {
        self.with_reading(
            |state, reading| if state.jump.is_some() { 0 } else { state.own.at(reading) },
        )
    }

    /// Returns whether a jump has left the time uncertain. Nothing may be stamped while it is.
    pub(crate) fn is_uncertain(&self) -> bool {
        self.with_reading(|state, _| state.is_uncertain)
    }

    /// Returns the time for a stamp, or an error with the cause if the time is uncertain.
    pub(crate) fn certain_time(&self) -> Result<Duration, Unavailable> {
        match self.warning().filter(|_| self.is_uncertain()) {
            Some(warning) => Err(Unavailable(warning)),
            None => Ok(Duration::from_micros(self.now_micros())),
        }
    }

    /// Returns how far the wall clock is from the time for stamps.
    pub(crate) fn error(&self) -> Duration {
        let micros =
            self.with_reading(|state, it| state.chosen().at(it).abs_diff(it.wall.max(0) as u64));
        Duration::from_micros(micros)
    }

    /// Describes what is wrong with the wall clock, if anything, for the status and the log.
    pub(crate) fn warning(&self) -> Option<String> {
        let problem = match (self.is_uncertain(), self.error().as_secs()) {
            (false, 0) => return None,
            (false, seconds) => {
                format!("differs from most replicas' by {seconds} s, and is not used for stamps")
            }
            (true, 0) => "has jumped, and the new time is about to be accepted".into(),
            (true, seconds) => format!(
                "has jumped by {seconds} s, so the replica stamps no events or blocks until other \
                 replicas confirm the time, the clock jumps back, or the jump has lasted 60 s"
            ),
        };
        Some(format!("the machine's clock {problem}; check the machine's time service"))
    }

    /// Converts a time that another replica has just reported to an offset.
    pub(crate) fn offset_of(&self, micros: u64) -> Offset {
        Offset((micros as i64).saturating_sub((self.read)().monotonic))
    }

    /// Returns whether at least `needed` of the voters' `times` agree, and if so adopts that time.
    /// `times` includes this replica's own if it is a voter.
    pub(crate) fn compare(&self, times: &[Offset], needed: usize) -> bool {
        self.with_reading(|state, _| {
            // A lone voter cannot confirm its own time after a jump.
            if needed == 1 && state.jump.is_some() {
                return false;
            }
            let is_shared =
                |time: &Offset| times.iter().filter(|it| it.agrees_with(*time)).count() >= needed;
            let agreed = [state.own].iter().chain(times).copied().find(is_shared);
            if let Some(agreed) = agreed {
                let before = state.chosen();
                state.majority = Some(agreed).filter(|agreed| *agreed != state.own);
                // If the time has just changed, it stays uncertain until the next comparison, so
                // that requests which were stamped with the old time are still refused.
                state.is_uncertain &= !state.chosen().agrees_with(before);
            }
            agreed.is_some()
        })
    }

    /// Records the result of a comparison that a majority of the voters have answered.
    pub(crate) fn conclude(&self, is_confirmed: bool) {
        self.with_reading(|state, _| {
            state.is_confirmed = is_confirmed;
            state.is_uncertain |= !is_confirmed && state.jump.is_some();
        });
        self.is_compared.send_replace(true);
    }

    /// Returns whether a majority agreed on the time at the last comparison.
    pub(crate) fn is_confirmed(&self) -> bool {
        self.state.lock().is_confirmed
    }

    /// Returns whether [`Self::compared`] would return at once.
    pub(crate) fn has_been_compared(&self) -> bool {
        *self.is_compared.borrow()
    }

    /// Waits for the first comparison. Until then, a clock that was wrong from the start goes
    /// unnoticed.
    pub(crate) async fn compared(&self) {
        let _ = self.is_compared.subscribe().wait_for(|is_compared| *is_compared).await;
    }
}
