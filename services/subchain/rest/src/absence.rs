//! Finds out whether the chain has no Committer, although its settings name one.
//!
//! The operator's settings always name a Committer, so that adding one restarts no replica. It
//! writes the real number of Committers to a file, which can be a minute out of date. A count of 0
//! is therefore believed only if no sidecar answers either.

use std::{path::PathBuf, sync::atomic::Ordering::Relaxed, time::Duration};

use selvage_ordering::Chain;
use selvage_serve::api::Error;
use tokio::time::{Instant, sleep, timeout};

use crate::{Api, committer::Committer, error::no_committer, offload::offload};

const CHECK_INTERVAL: Duration = Duration::from_millis(500);
const PROBE_TIMEOUT: Duration = Duration::from_secs(1);
/// How long a count of 0 is ignored after a sidecar has answered in spite of it. A new Committer
/// that restarts must not count as absent, because its final statuses would go back to `ordered`.
const DISTRUST_TIME: Duration = Duration::from_secs(300);

/// Keeps the API's knowledge of whether its chain has a Committer up to date.
pub struct CountWatcher {
    api: Api,
    path: PathBuf,
    sidecar: Option<Committer>,
    /// The time from which a count of 0 is believed.
    trusted_from: Instant,
}

impl CountWatcher {
    /// Keeps checking the count. It never returns.
    pub async fn run(mut self) {
        loop {
            sleep(CHECK_INTERVAL).await;
            self.check().await;
        }
    }

    async fn check(&mut self) {
        let path = self.path.clone();
        let count = offload(move || std::fs::read_to_string(path)).await;
        let says_none = count.is_ok_and(|count| count.trim() == "0");
        if says_none
            && let Some(sidecar) = &self.sidecar
            && timeout(PROBE_TIMEOUT, sidecar.answers()).await == Ok(true)
        {
            self.trusted_from = Instant::now() + DISTRUST_TIME;
        }
        let is_absent = says_none && self.trusted_from <= Instant::now();
        self.api.0.is_committer_absent.store(is_absent, Relaxed);
    }
}

impl Api {
    /// Reads the file at `path`, which holds the number of Committers of the chain `name`, and
    /// returns a watcher that follows its changes.
    pub async fn watch_committer_count(&self, name: &str, path: PathBuf) -> CountWatcher {
        let (sidecar, trusted_from) = (self.configured_committer(name), Instant::now());
        let mut watcher = CountWatcher { api: self.clone(), path, sidecar, trusted_from };
        watcher.check().await;
        watcher
    }

    /// Returns whether the platform says that the Committer in the settings does not exist.
    pub(crate) fn is_committer_absent(&self) -> bool {
        self.0.is_committer_absent.load(Relaxed)
    }

    /// Refuses a request that would wait for a Committer which does not exist.
    pub(crate) fn check_can_commit(&self, chain: &Chain) -> Result<(), Error> {
        let consequence = "its events are never committed. Add one, or wait only for 'ordered'";
        if self.is_committer_absent() { Err(no_committer(chain, consequence)) } else { Ok(()) }
    }
}
