//! Limits how many requests perform an operation concurrently.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};

use super::holder::{Holder, holder};
use crate::api::Error;

/// How long a request waits for a turn.
const TIMEOUT: Duration = Duration::from_secs(5);

/// A semaphore whose permits are called turns. One API key can hold at most half of them.
pub struct FairSemaphore {
    count: usize,
    all: Arc<Semaphore>,
    shares: Mutex<HashMap<Holder, Arc<Semaphore>>>,
}

/// A permit from [`FairSemaphore`]. Dropping it releases the permit.
pub struct Permit {
    _of_all: OwnedSemaphorePermit,
    _of_share: Option<OwnedSemaphorePermit>,
}

impl FairSemaphore {
    /// Returns a semaphore with `count` turns.
    pub fn new(count: usize) -> Self {
        Self { count, all: Arc::new(Semaphore::new(count)), shares: Mutex::default() }
    }

    /// Waits for a turn, and fails with 503 after a few seconds.
    pub async fn take(&self) -> Result<Permit, Error> {
        let wait = async {
            // Acquire the key's own permit first. A key that has used up its half then waits there,
            // and not in the shared queue ahead of other keys.
            let share = match self.share() {
                Some(share) => Some(share.acquire_owned().await.ok()?),
                None => None,
            };
            Some(Permit {
                _of_all: Arc::clone(&self.all).acquire_owned().await.ok()?,
                _of_share: share,
            })
        };
        timeout(TIMEOUT, wait).await.ok().flatten().ok_or_else(Error::busy)
    }

    /// Takes a turn without waiting, if one is free.
    pub fn try_take(&self) -> Option<Permit> {
        let share = self.share().map(Semaphore::try_acquire_owned).transpose().ok()?;
        Some(Permit { _of_all: Arc::clone(&self.all).try_acquire_owned().ok()?, _of_share: share })
    }

    /// Returns the semaphore of the current request's API key, and forgets those that are unused.
    fn share(&self) -> Option<Arc<Semaphore>> {
        let (holder, mut shares) = (holder()?, self.shares.lock());
        shares.retain(|_, share| Arc::strong_count(share) > 1);
        let new = || Arc::new(Semaphore::new(self.count.div_ceil(2)));
        Some(Arc::clone(shares.entry(holder).or_insert_with(new)))
    }
}
