//! Acquiring the [`Ownership`] of the archive, and defending it against other chains' claims.

use std::{convert::Infallible, sync::Arc, time::Duration};

use selvage_archive::{self as archive, Archive, Ownership};
use selvage_task::blocking;
use tokio::time::{Instant, sleep};

use super::Replica;
use crate::Error;

/// Every replica looks for another chain's claim to the archive at least this often.
const DEFENCE_INTERVAL: Duration = Duration::from_secs(5);
/// A claim must stay open for this many of the owner's looks, and for [`DEFENCE_INTERVAL`] more.
const DEFENCE_LOOKS: u32 = 5;
/// The owners are listed again after this many looks, because an administrator may have deleted them.
const LOOKS_PER_LISTING: usize = 60;

impl Replica {
    /// Refuses other chains' claims to the archive. It does not wait for a round, or for a leader.
    pub(super) async fn refuse_claims(&self, archive: &Arc<Archive>) -> Infallible {
        let (mut known, mut looks) = (None::<Ownership>, 0_usize);
        loop {
            let (archive, founder) = (Arc::clone(archive), self.peers.founder());
            looks += 1;
            let earlier =
                known.filter(|it| it.is_with(founder) && !looks.is_multiple_of(LOOKS_PER_LISTING));
            // The rounds report a bucket that fails.
            known = blocking(move || {
                let ownership = match earlier {
                    Some(mut it) => it.refresh().map(|()| it).ok()?,
                    None => archive.ownership().ok()?,
                };
                ownership.defend(founder).ok().map(|()| ownership)
            })
            .await;
            sleep(self.defence_interval()).await;
        }
    }

    fn defence_interval(&self) -> Duration {
        self.ledger.setup.config.archive.interval.0.min(DEFENCE_INTERVAL)
    }

    /// Returns whether the chain owns the archive, which must be a prefix of it. If another chain does,
    /// it claims the archive, and takes it over once that chain has stayed silent for long enough.
    pub(super) async fn acquire_archive(&self, archive: &Arc<Archive>) -> Result<bool, Error> {
        let (archive, founder) = (Arc::clone(archive), self.peers.founder());
        let patience = DEFENCE_INTERVAL + DEFENCE_LOOKS * self.defence_interval();
        let (known, now) = (self.archive_findings.lock().claim, Instant::now());
        let (is_owner, open) = blocking(move || {
            let mut open = None;
            let waited = |number| {
                let since = known.filter(|it| it.0 == number).map(|it| it.1);
                open = Some((number, since));
                since.map_or(Duration::ZERO, |since| now - since)
            };
            let is_owner = archive.ownership()?.acquire(founder, patience, waited)?;
            Ok::<_, archive::Error>((is_owner, open))
        })
        .await?;
        self.archive_findings.lock().claim =
            open.map(|(number, since)| (number, since.unwrap_or_else(Instant::now)));
        Ok(is_owner)
    }

    /// Returns whether the chain owns the archive. It makes no claim.
    pub(super) async fn owns_archive(&self, archive: &Arc<Archive>) -> Result<bool, Error> {
        let (archive, founder) = (Arc::clone(archive), self.peers.founder());
        Ok(blocking(move || archive.ownership()).await?.is_with(founder))
    }
}
