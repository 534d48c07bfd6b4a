//! Bounds on how many requests do something at a time.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};

use super::{Error, Holder, busy, holder};

/// How long a request waits for its turn.
const TIMEOUT: Duration = Duration::from_secs(5);

/// A number of turns, of which one [holder](super::on_behalf_of) gets half at most.
pub struct Turns {
    count: usize,
    all: Arc<Semaphore>,
    shares: Mutex<HashMap<Holder, Arc<Semaphore>>>,
}

/// One of some [`Turns`], which is given back when this is dropped.
pub struct Turn {
    _of_all: OwnedSemaphorePermit,
    _of_share: Option<OwnedSemaphorePermit>,
}

impl Turns {
    /// So many turns.
    pub fn new(count: usize) -> Self {
        Self { count, all: Arc::new(Semaphore::new(count)), shares: Mutex::default() }
    }

    /// Waits a few seconds for a turn.
    pub async fn take(&self) -> Result<Turn, Error> {
        let wait = async {
            // A holder that has used up its share waits there, and so not in front of others.
            let share = match self.share() {
                Some(share) => Some(share.acquire_owned().await.ok()?),
                None => None,
            };
            Some(Turn {
                _of_all: Arc::clone(&self.all).acquire_owned().await.ok()?,
                _of_share: share,
            })
        };
        timeout(TIMEOUT, wait).await.ok().flatten().ok_or_else(busy)
    }

    /// A turn, if one is free now.
    pub fn try_take(&self) -> Option<Turn> {
        let share = self.share().map(Semaphore::try_acquire_owned).transpose().ok()?;
        Some(Turn { _of_all: Arc::clone(&self.all).try_acquire_owned().ok()?, _of_share: share })
    }

    fn share(&self) -> Option<Arc<Semaphore>> {
        let (holder, mut shares) = (holder()?, self.shares.lock());
        shares.retain(|_, share| Arc::strong_count(share) > 1);
        let new = || Arc::new(Semaphore::new(self.count.div_ceil(2)));
        Some(Arc::clone(shares.entry(holder).or_insert_with(new)))
    }
}
