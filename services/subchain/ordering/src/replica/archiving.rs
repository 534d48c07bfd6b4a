//! The task that copies the chain to its archive, and prunes the replica's blocks.
//!
//! It works in rounds. Every replica reads what the archive holds, and checks that this is a prefix of
//! its chain. If the chain [owns](selvage_archive::Ownership) the archive, the leader then adds what is
//! new. Every replica finally reads back the segments that it need not keep, and deletes them. Nothing
//! else waits for a round, so a failed one only sets the status.

use std::{convert::Infallible, future::pending, mem, sync::Arc, time::Duration};

use selvage_archive::{self as archive, Archive, Contents, Kind, ValueObjects};
use selvage_core::{Head, id_of, level};
use selvage_event::RESTORE_ID_PREFIX;
use selvage_proto::selvage::v1::{ArchiveStatus, raft::Snapshot};
use selvage_task::blocking;
use selvage_telemetry::Causes;
use tokio::time::{Instant, sleep, timeout};

use super::{Replica, archive_copy::copy, value_pruning::ValuePruning};
use crate::{Error, ledger::ReplicaLedger};

/// The longest pause after a round that has failed, or has found no leader.
const RETRY_PAUSE: Duration = Duration::from_secs(3);
/// The longest pause while the archive has not carried out an erasure.
const ERASURE_PAUSE: Duration = Duration::from_secs(1);
/// A round prunes at most this many segments, so that a long backlog does not delay the next copy.
const SEGMENTS_MAX: usize = 8;
/// The leader checks a random pack of each kind this often, to find damage before a reader does.
const SCRUB_INTERVAL: Duration = Duration::from_secs(600);
/// After a start, a replica checks this many, because the archive may have been moved incompletely.
const FIRST_SCRUB_PACKS: usize = 16;

/// What the rounds have found.
#[derive(Default)]
pub(super) struct Findings {
    archived_blocks: u64,
    /// The erasures in this many blocks have been carried out in the archive.
    pub(super) purged_height: u64,
    local_bytes: u64,
    /// A height that the archive has not reached, and since when the replica has had it.
    awaited: Option<(u64, Instant)>,
    /// The number of the open claim to the archive, and since when the replica has known of it.
    pub(super) claim: Option<(u64, Instant)>,
    /// Why the last round failed.
    problem: Option<String>,
}

/// When the next round is due.
enum Next {
    Now,
    Soon,
    AfterInterval,
}

impl Replica {
    pub(super) async fn keep_archive(&self) -> Infallible {
        let Some(archive) = &self.ledger.setup.archive else { return pending().await };
        tokio::select! {
            never = self.run_rounds(archive) => never,
            never = self.refuse_claims(archive) => never,
        }
    }

    async fn run_rounds(&self, archive: &Arc<Archive>) -> Infallible {
        let setup = &self.ledger.setup;
        let (mut leader, mut scrubbed) = (self.known_leader.subscribe(), Instant::now());
        let (mut logged, mut scrubs) = (String::new(), FIRST_SCRUB_PACKS);
        let mut pruning = ValuePruning::default();
        loop {
            if scrubbed.elapsed() >= SCRUB_INTERVAL {
                (scrubbed, scrubs) = (Instant::now(), scrubs.max(self.raft.is_leader().into()));
                archive.forget();
            }
            leader.mark_unchanged();
            let earlier = self.archive_findings.lock().problem.clone();
            let (next, problem) = match self.archive_round(archive, &mut scrubs, &mut pruning).await
            {
                // The round has been cut short, so it does not show that a problem is over.
                Ok(Next::Soon) | Err(Error::Archive(archive::Error::Raced(_))) => {
                    (Next::Soon, earlier)
                }
                Ok(next) => (next, None),
                Err(error) => {
                    // The owner may not have reached the bucket either, so a claim waits anew.
                    self.archive_findings.lock().claim = None;
                    (Next::Soon, Some(Causes(&error).to_string()))
                }
            };
            self.note_round(problem).await;
            let problem = self.archive_status().unwrap_or_default().problem;
            match mem::replace(&mut logged, problem) {
                before if before == logged => {}
                _ if logged.is_empty() => {
                    tracing::info!(chain = setup.name, "the archive works again")
                }
                _ => tracing::warn!(chain = setup.name, "the archive is failing: {logged}"),
            }
            let pause = match next {
                Next::Now => Duration::ZERO,
                Next::Soon => setup.config.archive.interval.0.min(RETRY_PAUSE),
                Next::AfterInterval => setup.config.archive.interval.0,
            };
            // A new leader does not wait, because the old one's round may have been due.
            tokio::select! {
                _ = timeout(pause, leader.changed()) => {}
                () = self.erasure_for_archive() => {}
            }
        }
    }

    /// Returns shortly after the replica has applied an erasure that the archive lacks.
    async fn erasure_for_archive(&self) {
        let purged = self.archive_findings.lock().purged_height;
        let _ = self.ledger.progress().wait_for(|it| it.purge_height > purged).await;
        sleep(ERASURE_PAUSE).await;
    }

    /// Returns the archive's URL, and the height up to which it has carried out every erasure.
    pub(crate) fn archive_purged_height(&self) -> Option<(String, u64)> {
        let archive = self.ledger.setup.archive.as_ref()?;
        Some((archive.url().into(), self.archive_findings.lock().purged_height))
    }

    /// Runs one round, which also checks `scrubs` random packs of each kind if it gets that far.
    async fn archive_round(
        &self,
        archive: &Arc<Archive>,
        scrubs: &mut usize,
        pruning: &mut ValuePruning,
    ) -> Result<Next, Error> {
        let (listed, outlined) = (Arc::clone(archive), self.ledger.chain_store.outlined());
        let (values, is_leader) = (archive.values(), self.raft.is_leader());
        let contents = blocking(move || listed.contents()).await?;
        let values =
            blocking(move || is_leader.then(|| ValueObjects::list(values)).transpose()).await?;
        // After this, the replica has everything that any leader can have put in `contents`.
        if self.catch_up(self.ledger.setup.config.cluster.election_timeout.0).await.is_err() {
            return Ok(Next::Soon);
        }
        // Before this level, rejections hold their events' text, and replicas may not know outlines.
        if !self.ledger.state().config.allows(level::REDACTED_REJECTIONS) {
            return Err(Error::Setting("archiving starts once every replica runs this release"));
        }
        let state =
            values.filter(|_| self.raft.is_leader()).map(|it| (self.ledger.backup_state(), it));
        // A restored chain takes the archive over only once its administrator has resumed it.
        let state = state.filter(|(state, _)| !awaits_restore(state));
        self.note_height(contents.count(Kind::Blocks));
        let mut contents = self
            .use_archive(move |it| {
                check(it, &contents, outlined.unwrap_or_default()).map(|()| contents)
            })
            .await?;
        if let Some((state, values)) = state {
            if !self.acquire_archive(archive).await? {
                return Ok(Next::Soon);
            }
            contents = self.use_archive(move |it| copy(it, contents, values, state)).await?;
        }
        self.note_height(contents.count(Kind::Blocks));
        self.archive_findings.lock().purged_height = contents.purged_height();
        // A chain that does not own the archive prunes nothing, because it would need all its blocks
        // to start an archive of its own. The leader asks again too, since a copy can take long.
        if !self.owns_archive(archive).await? {
            return Ok(Next::AfterInterval);
        }

        let (own, scrubs) = (contents.clone(), mem::take(scrubs));
        self.use_archive(move |ledger| {
            for kind in [Kind::Blocks, Kind::Rejections] {
                for _ in 0..own.packed(kind).min(scrubs as u64) {
                    // The read itself records any fault.
                    let number = rand::random_range(0..own.packed(kind));
                    let _ = ledger.chain_store.checked_pack(kind, number);
                }
            }
            ledger.chain_store.mend_archive(&own)
        })
        .await?;
        let next = self.prune(contents.clone()).await?;
        Ok(if self.prune_values(&contents, scrubs, pruning).await? { Next::Now } else { next })
    }

    async fn prune(&self, contents: Contents) -> Result<Next, Error> {
        let keep_bytes = self.ledger.setup.config.archive.keep_bytes.0;
        let ends = self.use_archive(move |it| it.chain_store.excess_ends(keep_bytes)).await?;
        let needs_views = self.ledger.setup.rules.need_views(&self.ledger.state());
        // Neither the views nor a restart should have to read these blocks from the archive.
        let followed = if needs_views { self.ledger.chain_store.views.height() } else { u64::MAX };
        let limit = contents.packed(Kind::Blocks).min(followed);
        let ends = Vec::from_iter(ends.into_iter().take_while(|end| *end <= limit));
        if needs_views && !ends.is_empty() {
            self.write_files(|it| it.chain_store.checkpoint_views())
                .await
                .ok_or(Error::Cancelled)?;
        }
        for &end in ends.iter().take(SEGMENTS_MAX) {
            let outlines = self.use_archive(move |it| it.chain_store.read_back(end)).await?;
            self.write_files(move |it| it.chain_store.prune(&outlines))
                .await
                .ok_or(Error::Cancelled)?;
        }
        Ok(if ends.len() > SEGMENTS_MAX { Next::Now } else { Next::AfterInterval })
    }

    /// Runs `work` on a thread that may block.
    async fn use_archive<T: Send + 'static>(
        &self,
        work: impl FnOnce(&ReplicaLedger) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let ledger = Arc::clone(&self.ledger);
        blocking(move || work(&ledger)).await
    }

    async fn note_round(&self, problem: Option<String>) {
        let local_bytes = self.use_archive(|ledger| ledger.chain_store.local_bytes()).await;
        let archived_blocks = {
            let found = &mut *self.archive_findings.lock();
            (found.local_bytes, found.problem) =
                (local_bytes.unwrap_or(found.local_bytes), problem);
            found.archived_blocks
        };
        self.note_height(archived_blocks);
    }

    /// Notes how many blocks the archive has, and since when the replica has had more.
    fn note_height(&self, archived_blocks: u64) {
        let (height, found) = (self.ledger.state().head.height, &mut *self.archive_findings.lock());
        let mut awaited = found.awaited.into_iter().chain([(height, Instant::now())]);
        found.awaited = awaited.find(|(height, _)| *height > archived_blocks);
        found.archived_blocks = archived_blocks;
    }

    /// Returns what the replica knows of its archive, if it has one.
    pub(crate) fn archive_status(&self) -> Option<ArchiveStatus> {
        let (archive, chain_store) =
            (self.ledger.setup.archive.as_ref()?, &self.ledger.chain_store);
        let found = self.archive_findings.lock();
        Some(ArchiveStatus {
            url: archive.url().into(),
            archived_blocks: found.archived_blocks,
            first_local_block: chain_store.first_local_block(),
            local_bytes: found.local_bytes,
            behind_seconds: found.awaited.map_or(0, |(_, since)| since.elapsed().as_secs()),
            problem: found
                .problem
                .clone()
                .or_else(|| archive.outage().map(|outage| outage.to_string()))
                .or_else(|| chain_store.archive_fault())
                .or_else(|| chain_store.values.archive_fault())
                .unwrap_or_default(),
        })
    }
}

/// Returns whether the event that records a restore is still waiting for its block.
fn awaits_restore(state: &Snapshot) -> bool {
    state.unsealed.iter().any(|it| id_of(&it.envelope).starts_with(RESTORE_ID_PREFIX))
}

/// Fails unless the archive is this chain's, and has the first `outlined` blocks, which the replica
/// had pruned before it read `contents`. Performs blocking I/O.
fn check(ledger: &ReplicaLedger, contents: &Contents, outlined: u64) -> Result<(), Error> {
    contents.require_chain(&Head::of(ledger.setup.identity.genesis()).hash)?;
    match contents.packed(Kind::Blocks) {
        packed if packed < outlined => Err(contents.archive().missing(Kind::Blocks, packed).into()),
        _ => ledger.chain_store.require_prefix(contents),
    }
}
