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
    Checked, Demands, Evidence, EvidenceError, Hex, KeySource, Origin, SignedCheckpoint,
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

    /// Checks the chain's newest checkpoint, and gives the witnesses `max_wait` to cosign it. The
    /// state changes only if everything passes. An error means that the chain could not be checked.
    pub async fn check(&mut self, max_wait: Duration) -> anyhow::Result<Result<Progress, Alarm>> {
        let mut newest = self.log.latest(self.last.as_ref()).await?;
        let SignedCheckpoint { origin, head, .. } = newest.checkpoint;
        if let Some(alarm) = self.check_against_last(&newest).await? {
            return Ok(Err(alarm));
        }
        let alarm = |finding| Ok(Err(Alarm { finding, evidence: None }));
        let restores = self.restores_to_find(origin);
        let missing = match origin.restore {
            Some(_) => self.log.missing_restore(&head, restores.clone()).await?,
            None => restores.first().copied(),
        };
        if let Some(hash) = missing {
            return alarm(LogFinding::NoRestore(hash));
        }
        if self.receipts_found_in != Some(origin) {
            for receipt in &self.receipts {
                if !self.log.includes(&head, receipt.block.0, &receipt.entry).await? {
                    return alarm(receipt.gone());
                }
            }
        }

        let mut cosigned = None;
        if self.demands.witnesses.is_some() {
            let (witnessed, checked) =
                match self.log.witnessed(head.size, &self.demands, max_wait).await? {
                    Ok(witnessed) => witnessed,
                    Err(finding) => return alarm(finding),
                };
            if let Some(alarm) = self.compare(&newest, &witnessed).await? {
                return Ok(Err(alarm));
            }
            // The chain has grown meanwhile, or else it was hiding blocks. Asking again tells which.
            if checked.size > head.size {
                let again = self.log.latest(Some(&witnessed)).await?;
                if let Some(alarm) = self.compare(&witnessed, &again).await? {
                    return Ok(Err(alarm));
                }
            }
            (newest, cosigned) = (witnessed, Some(checked));
        }
        self.remember(&newest, &restores)?;
        self.receipts_found_in = Some(origin);
        let head = newest.checkpoint.head;
        Ok(Ok(Progress { origin, size: head.size, root: Hex(head.root), witnessed: cosigned }))
    }

    /// Returns an alarm unless `new` may follow the last checkpoint. The origin may change only to
    /// that of an accepted restore, which the chain has not already left.
    async fn check_against_last(&self, new: &Sighting) -> anyhow::Result<Option<Alarm>> {
        let origin = new.checkpoint.origin;
        if let Some(hash) = origin.restore.filter(|it| !self.demands.accepted_restores.contains(it))
        {
            // The restore is reported even if there is no evidence of it.
            let compared = match &self.last {
                Some(last) => self.compare(last, new).await.ok().flatten(),
                None => None,
            };
            let evidence = compared.and_then(|alarm| alarm.evidence);
            return Ok(Some(Alarm { finding: LogFinding::Restored(hash), evidence }));
        }
        let Some(last) = &self.last else { return Ok(None) };
        let has_left = self.former_origins.contains(&origin.to_string());
        if origin == last.checkpoint.origin || origin.restore.is_none() || has_left {
            return self.compare(last, new).await;
        }
        self.log.keys.open_after(&new.observation, &last.observation.configs).context(
            "the restored chain lacks a config block that it had before; if the restore really lost \
             that, start a new state file",
        )?;
        Ok(None)
    }

    /// Returns the accepted restores that this follower has not yet found in the chain's tree.
    fn restores_to_find(&self, origin: Origin) -> Vec<Hex> {
        let current = self.last.as_ref().and_then(|last| last.checkpoint.origin.restore);
        let is_new = |hash: &Hex| {
            let name = Origin { restore: Some(*hash), ..origin }.to_string();
            Some(*hash) != current && !self.former_origins.contains(&name)
        };
        self.demands.accepted_restores.iter().copied().filter(is_new).collect()
    }

    /// Returns an alarm, and saves its evidence, unless `later` continues `earlier`.
    async fn compare(&self, earlier: &Sighting, later: &Sighting) -> anyhow::Result<Option<Alarm>> {
        let (old, new) = (&earlier.checkpoint, &later.checkpoint);
        let prefix = match old.origin == new.origin && old.head.size < new.head.size {
            true => Some(self.log.prefix(&new.head, old.head.size).await?),
            false => None,
        };
        let (earlier, later) = (earlier.observation.clone(), later.observation.clone());
        let evidence = Evidence { earlier, later, prefix };
        let hidden = "the server no longer shows a config block that it showed before";
        let proven = match evidence.check(&self.log.keys, None) {
            Err(EvidenceError::Consistent) => {
                let known = &evidence.earlier.configs;
                self.log.keys.open_after(&evidence.later, known).context(hidden)?;
                return Ok(None);
            }
            // Each checkpoint has passed with its own configs, so only the other's can refuse it.
            Err(error @ EvidenceError::Untrusted(..)) => return Err(error).context(hidden),
            proven => proven?,
        };
        let name = format!("{}-{}.json", proven.breach.kind(), old.head.size);
        let path = self.path.with_extension(name);
        files::write_evidence(&path, &evidence)
            .with_context(|| format!("{proven}, but the evidence cannot be saved"))?;
        Ok(Some(Alarm { finding: LogFinding::Breach(proven), evidence: Some(path) }))
    }

    /// Saves `newest` as the checkpoint that the next must continue, unless nothing has changed.
    /// `restores` have just been found in its tree.
    fn remember(&mut self, newest: &Sighting, restores: &[Hex]) -> anyhow::Result<()> {
        let (old, new) = (self.last.as_ref().map(|last| &last.checkpoint), &newest.checkpoint);
        let is_same = old.is_some_and(|old| (old.origin, old.head) == (new.origin, new.head));
        if is_same && restores.is_empty() {
            return Ok(());
        }
        let found = restores.iter().map(|hash| Origin { restore: Some(*hash), ..new.origin });
        let left =
            old.map(|old| old.origin).into_iter().chain(found).filter(|it| *it != new.origin);
        let left = left.map(|origin| origin.to_string());
        let former_origins = self.former_origins.iter().cloned().chain(left).collect();
        let state = State { checkpoint: newest.observation.clone(), former_origins };
        files::write_state(&self.path, &state)?;
        (self.last, self.former_origins) = (Some(newest.clone()), state.former_origins);
        Ok(())
    }
}
