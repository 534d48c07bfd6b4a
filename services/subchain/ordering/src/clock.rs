//! The time with which a replica stamps events and blocks.
//!
//! It is the wall clock, with two exceptions. A jump of the wall clock against the monotonic clock is
//! ignored until it has lasted for a minute. And where most voters agree on another time than this
//! replica's, theirs counts. In both cases the time goes on by the monotonic clock.

use std::{
    sync::Arc,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use parking_lot::Mutex;
use rustix::time::{ClockId, clock_gettime};
use tokio::sync::watch;

/// Two times agree if they are at most this far apart.
const TOLERANCE_MICROS: u64 = 5_000_000;
/// How long a jump must last before it counts as a deliberate setting of the clock.
const JUMP_HOLD_MICROS: i64 = 60_000_000;

/// A machine's two clocks at one moment, in microseconds.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Reading {
    /// Since 1970.
    pub(crate) wall: i64,
    /// Since any fixed moment. Nobody can set it.
    pub(crate) monotonic: i64,
}

impl Reading {
    pub(crate) fn of_this_machine() -> Self {
        // Both go on while the machine is suspended, so that waking up is not a jump.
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

/// A time, kept as its distance from the monotonic clock so that it does not go out of date.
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
    /// Whether most voters have answered a comparison since the process started.
    is_compared: watch::Sender<bool>,
}

struct State {
    /// The wall clock, without a jump that has not lasted yet.
    own: Offset,
    /// What `own` was before the last jump that lasted. A return to it is followed at once.
    former: Option<Offset>,
    /// Where the wall clock has jumped to, and when by the monotonic clock.
    jump: Option<(Offset, i64)>,
    /// What most voters last agreed on, if this replica was not among them.
    majority: Option<Offset>,
    /// Whether most voters agreed at the last comparison.
    is_confirmed: bool,
}

impl State {
    fn follow(&mut self, reading: Reading) {
        let wall = Offset(reading.wall - reading.monotonic);
        if !wall.agrees_with(self.own) {
            let same_jump = self.jump.filter(|(jump, _)| jump.agrees_with(wall));
            let (_, since) = *self.jump.insert(same_jump.unwrap_or((wall, reading.monotonic)));
            let has_returned = self.former.take_if(|former| former.agrees_with(wall)).is_some();
            if !has_returned && reading.monotonic - since < JUMP_HOLD_MICROS {
                return;
            }
            if !has_returned {
                // The old time stays in use until most voters agree on the new one.
                (self.former, self.majority) = (Some(self.own), self.majority.or(Some(self.own)));
            }
        }
        (self.own, self.jump) = (wall, None);
    }

    fn chosen(&self) -> Offset {
        self.majority.filter(|majority| !majority.agrees_with(self.own)).unwrap_or(self.own)
    }
}

impl Clock {
    pub(crate) fn new(read: impl Fn() -> Reading + Send + Sync + 'static) -> Self {
        let Reading { wall, monotonic } = read();
        let own = Offset(wall - monotonic);
        let state = State { own, former: None, jump: None, majority: None, is_confirmed: false };
        Self { read: Arc::new(read), state: state.into(), is_compared: watch::Sender::new(false) }
    }

    fn look<T>(&self, look: impl FnOnce(&mut State, Reading) -> T) -> T {
        let (mut state, reading) = (self.state.lock(), (self.read)());
        state.follow(reading);
        look(&mut state, reading)
    }

    /// The time for stamps, in microseconds since 1970.
    pub(crate) fn now_micros(&self) -> u64 {
        self.look(|state, reading| state.chosen().at(reading))
    }

    /// What this replica tells the others. It owes nothing to them, so no wrong time can echo.
    pub(crate) fn own_micros(&self) -> u64 {
        self.look(|state, reading| state.own.at(reading))
    }

    /// How far the wall clock is from the time for stamps.
    pub(crate) fn error(&self) -> Duration {
        let micros = self.look(|state, it| state.chosen().at(it).abs_diff(it.wall.max(0) as u64));
        Duration::from_micros(micros)
    }

    /// For people: what is wrong with the wall clock, if anything.
    pub(crate) fn complaint(&self) -> Option<String> {
        let seconds = self.error().as_secs();
        (seconds > 0).then(|| {
            format!(
                "its machine's clock has jumped or differs from most replicas' by {seconds} s, and \
                 is not used for stamps; check the machine's time service"
            )
        })
    }

    /// The offset of a time that another replica has just reported.
    pub(crate) fn offset_of(&self, micros: u64) -> Offset {
        Offset((micros as i64).saturating_sub((self.read)().monotonic))
    }

    /// Compares the clocks of the voters that have answered, and returns whether `needed` of them
    /// agree. This replica's own is among `times` if it votes. Without agreement nothing changes.
    pub(crate) fn compare(&self, times: &[Offset], needed: usize) -> bool {
        self.look(|state, _| {
            let is_shared =
                |time: &Offset| times.iter().filter(|it| it.agrees_with(*time)).count() >= needed;
            let agreed = [state.own].iter().chain(times).copied().find(is_shared);
            if let Some(agreed) = agreed {
                state.majority = Some(agreed).filter(|agreed| *agreed != state.own);
            }
            agreed.is_some()
        })
    }

    /// Ends a comparison that most voters have answered.
    pub(crate) fn conclude(&self, is_confirmed: bool) {
        self.state.lock().is_confirmed = is_confirmed;
        self.is_compared.send_replace(true);
    }

    /// Whether most voters agreed on the time at the last comparison.
    pub(crate) fn is_confirmed(&self) -> bool {
        self.state.lock().is_confirmed
    }

    /// Waits for the first comparison. A clock that was wrong from the start shows only then.
    pub(crate) async fn compared(&self) {
        let _ = self.is_compared.subscribe().wait_for(|is_compared| *is_compared).await;
    }
}
