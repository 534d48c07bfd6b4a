//! The limit on how many threads run a chain's rules at once, in all and for one party.
//!
//! These threads come from the same pool as the journal's writer, which must never wait for one.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use selvage_core::Party;
use tokio::sync::Semaphore;

/// How many threads run rules at a time. One party gets at most half of them.
pub(crate) const THREADS_MAX: usize = 64;

pub(crate) struct RuleThreads {
    all: Arc<Semaphore>,
    /// Each party's share of the threads.
    shares: Mutex<HashMap<Option<Party>, Arc<Semaphore>>>,
}

impl RuleThreads {
    pub(crate) fn new() -> Self {
        Self { all: Arc::new(Semaphore::new(THREADS_MAX)), shares: Mutex::default() }
    }

    /// Waits until `party` may use a thread, and returns a permit that the thread must hold.
    pub(crate) async fn acquire(&self, party: Option<Party>) -> impl Send + use<> {
        let share = {
            let mut shares = self.shares.lock();
            shares.retain(|_, share| Arc::strong_count(share) > 1);
            let share = shares.entry(party);
            Arc::clone(share.or_insert_with(|| Arc::new(Semaphore::new(THREADS_MAX / 2))))
        };
        (share.acquire_owned().await, Arc::clone(&self.all).acquire_owned().await)
    }
}
