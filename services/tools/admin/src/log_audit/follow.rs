//! Follows a chain from outside: each checkpoint must continue the one that was seen before.
//!
//! This reads checkpoints and a few tiles, and no blocks. It finds a history that has been replaced,
//! and leaves it to a whole audit to find blocks that were never sound.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Context;
use selvage_client::rest::Chain;
use selvage_proof::{
    Breach, Checked, Demands, Evidence, EvidenceError, Hex, KeySource, Origin, SignedCheckpoint,
};

use super::{
    KeptReceipt, LogFinding,
    files::{self, State},
    remote::{RemoteLog, Sighting},
};

/// Watches one chain, and keeps what it has seen in a file.
pub struct Follower {
    log: RemoteLog,
    demands: Demands,
    receipts: Vec<KeptReceipt>,
    /// The origin under which the receipts were found. Only a restore can remove them again.
    receipts_found_in: Option<Origin>,
    path: PathBuf,
    last: Option<Sighting>,
    former_origins: Vec<String>,
}

/// A checkpoint that has passed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Progress {
    /// The history that the chain is on.
    pub origin: Origin,
    /// The number of its blocks.
    pub size: u64,
    /// The root hash of their tree.
    pub root: Hex,
    /// The witnessed checkpoint that covers them, if witnesses are demanded.
    pub witnessed: Option<Checked>,
}

/// A reason to stop following.
#[derive(Clone, Debug)]
pub struct Alarm {
    /// What is wrong.
    pub finding: LogFinding,
    /// The file that proves it, if two checkpoints do.
    pub evidence: Option<PathBuf>,
}

impl Follower {
    /// Continues from the state in `path`, if that file exists.
    pub fn open(
        chain: Chain,
        keys: KeySource,
        mut demands: Demands,
        receipts: Vec<KeptReceipt>,
        path: &Path,
    ) -> anyhow::Result<Self> {
        let read = || {
            let Some(State { checkpoint, former_origins }) = files::read_state(path)? else {
                return anyhow::Ok((None, Vec::new()));
            };
            let last = Sighting { checkpoint: keys.open(&checkpoint)?, observation: checkpoint };
            Ok((Some(last), former_origins))
        };
        let (last, former_origins) =
            read().with_context(|| format!("cannot use the state in {}", path.display()))?;
        // The state names a restore only if the auditor has accepted it.
        demands.accepted_restores.extend(last.as_ref().and_then(|it| it.checkpoint.origin.restore));
        let (log, path) = (RemoteLog { chain, keys }, path.into());
        Ok(Self { log, demands, receipts, receipts_found_in: None, path, last, former_origins })
    }

    /// Checks the chain's newest checkpoint, and gives the witnesses `max_wait` to cosign it. An
    /// error means that the chain could not be checked.
    pub async fn check(&mut self, max_wait: Duration) -> anyhow::Result<Result<Progress, Alarm>> {
        let latest = self.log.latest(self.last.as_ref()).await?;
        let SignedCheckpoint { origin, head, .. } = latest.checkpoint;
        let alarm = |finding| Ok(Err(Alarm { finding, evidence: None }));
        let unaccepted = origin.restore.filter(|it| !self.demands.accepted_restores.contains(it));
        let is_accepted_restore = origin.restore.is_some()
            && unaccepted.is_none()
            && !self.former_origins.contains(&origin.to_string());
        if let Some(last) = &self.last
            && !(is_accepted_restore && last.checkpoint.origin != origin)
            && let Some(Alarm { finding, evidence }) = self.compare(last, &latest).await?
        {
            let finding = unaccepted.map_or(finding, LogFinding::Restored);
            return Ok(Err(Alarm { finding, evidence }));
        }
        if let Some(hash) = unaccepted {
            return alarm(LogFinding::Restored(hash));
        }
        self.remember(&latest)?;

        if self.receipts_found_in != Some(origin) {
            for receipt in &self.receipts {
                if !self.log.includes(&head, receipt).await? {
                    return alarm(receipt.gone());
                }
            }
            self.receipts_found_in = Some(origin);
        }
        let mut progress =
            Progress { origin, size: head.size, root: Hex(head.root), witnessed: None };
        if self.demands.witnesses.is_some() {
            let (witnessed, checked) =
                match self.log.witnessed(head.size, &self.demands, max_wait).await? {
                    Ok(witnessed) => witnessed,
                    Err(finding) => return alarm(finding),
                };
            if let Some(alarm) = self.compare(&latest, &witnessed).await? {
                return Ok(Err(alarm));
            }
            progress.witnessed = Some(checked);
        }
        Ok(Ok(progress))
    }

    /// Returns an alarm, and saves its evidence, unless `later` continues `earlier`.
    async fn compare(&self, earlier: &Sighting, later: &Sighting) -> anyhow::Result<Option<Alarm>> {
        let (old, new) = (&earlier.checkpoint, &later.checkpoint);
        let prefix = match old.origin == new.origin && old.head.size < new.head.size {
            true => Some(self.log.prefix(&new.head, old.head.size).await?),
            false => None,
        };
        let breach = match Breach::between(old, new, prefix.as_ref()) {
            Err(EvidenceError::Consistent) => {
                let known = &earlier.observation.configs;
                let opened = self.log.keys.open_after(&later.observation, known);
                opened
                    .context("the server no longer shows a config block that it showed before")?;
                return Ok(None);
            }
            breach => breach?,
        };
        let path = self.path.with_extension(format!("{}-{}.json", breach.kind(), old.head.size));
        let (earlier, later) = (earlier.observation.clone(), later.observation.clone());
        files::write_evidence(&path, &Evidence { earlier, later, prefix })
            .with_context(|| format!("{breach}, but the evidence cannot be saved"))?;
        Ok(Some(Alarm { finding: LogFinding::Breach(breach), evidence: Some(path) }))
    }

    /// Saves `latest` as the checkpoint that the next must continue, unless nothing has changed.
    fn remember(&mut self, latest: &Sighting) -> anyhow::Result<()> {
        let (old, new) = (self.last.as_ref().map(|last| &last.checkpoint), &latest.checkpoint);
        if old.is_some_and(|old| (old.origin, old.head) == (new.origin, new.head)) {
            return Ok(());
        }
        let left = old.filter(|old| old.origin != new.origin).map(|old| old.origin.to_string());
        let former_origins = self.former_origins.iter().cloned().chain(left).collect();
        let state = State { checkpoint: latest.observation.clone(), former_origins };
        files::write_state(&self.path, &state)?;
        (self.last, self.former_origins) = (Some(latest.clone()), state.former_origins);
        Ok(())
    }
}
