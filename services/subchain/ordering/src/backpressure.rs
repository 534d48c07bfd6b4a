//! The admission queue, which limits the envelopes that are accepted, or about to be, and are not
//! yet sealed.
//!
//! A party may add to the queue only while it holds less of it than is still free. One party alone
//! can therefore take half of the queue, and capacity is left for the next. Submissions without an
//! API key belong to no party, and are subject only to the overall limit.

use std::{
    collections::{HashMap, VecDeque, hash_map::Entry},
    mem,
    ops::{Add, Sub},
};

use selvage_core::Party;
use tokio::sync::watch;

/// The limit in bytes. It also keeps a snapshot small enough for one gRPC message.
const BYTES_MAX: usize = 32 << 20;

/// A number of envelopes, and their total size.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Load {
    pub(crate) envelopes: usize,
    pub(crate) bytes: usize,
}

impl Add for Load {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { envelopes: self.envelopes + other.envelopes, bytes: self.bytes + other.bytes }
    }
}

impl Sub for Load {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self { envelopes: self.envelopes - other.envelopes, bytes: self.bytes - other.bytes }
    }
}

#[derive(Default)]
struct Usage {
    backlog: Load,
    /// The submissions that are on their way into the journal.
    reserved: Load,
    /// Each party's part of the two loads above. It omits the envelopes that another leader accepted.
    parties: HashMap<Party, Load>,
    /// How many of the envelopes that the chain has ever accepted have left the backlog.
    sealed: u64,
    /// The parties' requests in the backlog, oldest first. Each has the value that `sealed` will
    /// reach when the request has left the backlog.
    requests: VecDeque<(u64, Party, Load)>,
}

impl Usage {
    /// Stops charging `party` for `load`.
    fn release(&mut self, party: Party, load: Load) {
        if let Entry::Occupied(mut charged) = self.parties.entry(party) {
            charged.insert(*charged.get() - load);
            if charged.get().envelopes == 0 {
                charged.remove();
            }
        }
    }
}

pub(crate) struct AdmissionQueue {
    capacity: usize,
    usage: watch::Sender<Usage>,
}

/// Capacity for one request. Drop it once the request's envelopes are in the backlog or refused.
pub(crate) struct Reservation {
    usage: watch::Sender<Usage>,
    load: Load,
    party: Option<Party>,
    charged_until: u64,
}

impl AdmissionQueue {
    pub(crate) fn new(capacity: usize) -> Self {
        Self { capacity, usage: watch::Sender::default() }
    }

    /// Waits until `party` has any capacity left, and reserves all of `load`. A request of any size
    /// is thus admitted eventually, and a limit is exceeded by at most one request. Safe to cancel.
    pub(crate) async fn reserve(&self, load: Load, party: Option<Party>) -> Reservation {
        let mut changes = self.usage.subscribe();
        while !self.try_reserve(load, party.as_ref(), Load::default()) {
            let _ = changes.changed().await;
        }
        Reservation { usage: self.usage.clone(), load, party, charged_until: 0 }
    }

    /// Reserves `load` if capacity is still left afterwards, and never waits. It suits the load of
    /// several requests, which together must not exceed a limit.
    pub(crate) fn reserve_within_limits(
        &self,
        load: Load,
        party: Option<Party>,
    ) -> Option<Reservation> {
        // A party's load counts twice: as part of the queue, and as the party's own.
        let needed = if party.is_some() { load + load } else { load };
        self.try_reserve(load, party.as_ref(), needed).then(|| Reservation {
            usage: self.usage.clone(),
            load,
            party,
            charged_until: 0,
        })
    }

    /// Reserves `load` if `party` has more capacity left than `needed`.
    fn try_reserve(&self, load: Load, party: Option<&Party>, needed: Load) -> bool {
        let mut granted = false;
        self.usage.send_if_modified(|usage| {
            let own = party.and_then(|party| usage.parties.get(party).copied()).unwrap_or_default();
            let counted = usage.backlog + usage.reserved + own + needed;
            granted = counted.envelopes < self.capacity && counted.bytes < BYTES_MAX;
            if granted {
                usage.reserved = usage.reserved + load;
                usage.parties.extend(party.map(|party| (party.clone(), own + load)));
            }
            // Waiters are not woken, because less free capacity cannot help them.
            false
        });
        granted
    }

    /// Records the backlog's new size, and returns the previous one. `accepted` is how many
    /// envelopes the chain has ever accepted.
    pub(crate) fn set_backlog(&self, mut load: Load, accepted: u64) -> Load {
        let sealed = accepted.saturating_sub(load.envelopes as u64);
        self.usage.send_modify(|usage| {
            mem::swap(&mut usage.backlog, &mut load);
            usage.sealed = sealed;
            while let Some((_, party, load)) = usage.requests.pop_front_if(|it| it.0 <= sealed) {
                usage.release(party, load);
            }
        });
        load
    }

    /// Waits until no submission is on its way into the journal.
    pub(crate) async fn drained(&self) {
        let _ = self.usage.subscribe().wait_for(|usage| usage.reserved.envelopes == 0).await;
    }
}

impl Reservation {
    /// Keeps charging the party after this is dropped, until the first `accepted` envelopes that the
    /// chain has ever accepted are sealed.
    pub(crate) fn charge_party_until_sealed(&mut self, accepted: u64) {
        self.charged_until = accepted;
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.usage.send_modify(|usage| {
            usage.reserved = usage.reserved - self.load;
            match self.party.take() {
                Some(party) if self.charged_until > usage.sealed => {
                    usage.requests.push_back((self.charged_until, party, self.load));
                }
                Some(party) => usage.release(party, self.load),
                None => {}
            }
        });
    }
}
