//! Finding out what has become of an id, on behalf of whoever asks.
//!
//! An id can have several records: one envelope that is pending or in a block, and one rejection for
//! each party whose event with that id was rejected before.

use std::{future::pending, sync::Arc, time::Duration};

use bytes::Bytes;
use selvage_event::Owner;
use selvage_ledger::{Height, TxId};
use selvage_proto::selvage::v1::raft::forward::Work;
use tokio::time::{Instant, timeout_at};

use crate::{
    Chain, Error, Unavailable, ledger::ReplicaLedger, level, rejection::Summary, replica::Replica,
};

/// An accepted envelope, and what has become of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Found {
    /// As it was first submitted. A rejected one has lost its text.
    pub envelope: Bytes,
    /// What has become of it.
    pub verdict: Verdict,
}

/// What has become of an accepted envelope. Any but the first is final.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It awaits the rules, or its block.
    Pending,
    /// A rule rejected it, with this message.
    Rejected(String),
    /// It is in a block.
    Ordered(Height),
}

/// Who asks about ids. The default is a caller without a key, who may see everything.
#[derive(Clone, Debug, Default)]
pub struct Asker {
    /// Where an id has several records, the answer is about that of this party.
    pub owner: Owner,
    /// Whether other parties' records count as missing.
    pub sees_only_own: bool,
}

impl Asker {
    pub(crate) fn may_see(&self, found: &Found, namespace: &str) -> bool {
        !self.sees_only_own || self.owns(found, namespace)
    }

    fn owns(&self, found: &Found, namespace: &str) -> bool {
        Summary::of(&found.envelope, namespace).owner().is_same_party(&self.owner)
    }

    /// The record of `id` that this asker is told about. It blocks on the disk.
    fn find(&self, ledger: &ReplicaLedger, id: &str) -> Result<Option<Found>, Error> {
        let (mut records, namespace) = (ledger.records(id)?, ledger.setup.identity.namespace());
        if records.len() > 1 {
            records.sort_by_cached_key(|found| !self.owns(found, namespace));
        }
        Ok(records.into_iter().next().filter(|found| self.may_see(found, namespace)))
    }

    /// As [`Self::find`] for each of `ids`. Those that were submitted together lie side by side, so
    /// their block is read once. It blocks on the disk.
    fn verdicts(
        &self,
        ledger: &ReplicaLedger,
        ids: &[String],
    ) -> Result<Vec<Option<Verdict>>, Error> {
        let mut verdicts = Vec::with_capacity(ids.len());
        let namespace = ledger.setup.identity.namespace();
        // Only an id that was once rejected can have a second record.
        let is_the_one = |id: &str, found: &Found| {
            !ledger.archive.may_have_rejected(id) && self.may_see(found, namespace)
        };
        while let [id, later @ ..] = &ids[verdicts.len()..] {
            verdicts.push(self.find(ledger, id)?.map(|found| found.verdict));
            if let Some(&Some(Verdict::Ordered(at))) = verdicts.last() {
                let following = ledger.archive.following(at, later, is_the_one)?;
                verdicts.extend(following.into_iter().map(Some));
            }
        }
        Ok(verdicts)
    }

    /// Whether no later entry of the journal can change what this asker is told.
    fn is_final(&self, found: &Found, namespace: &str) -> bool {
        match found.verdict {
            Verdict::Pending => false,
            Verdict::Rejected(_) => self.owns(found, namespace),
            Verdict::Ordered(_) => true,
        }
    }
}

impl Chain {
    /// The same chain, whose answers about ids and cross-chain transactions are for `asker`.
    #[must_use]
    pub fn for_asker(mut self, asker: Asker) -> Self {
        self.asker = Arc::new(asker);
        self
    }

    /// The envelope that was accepted under `id`, if any.
    pub async fn find(&self, id: TxId<'_>) -> Result<Option<Found>, Unavailable> {
        let (replica, namespace) = (self.replica()?, self.identity().namespace());
        let found = self.find_here(&replica, id).await?;
        if found.as_ref().is_some_and(|found| self.asker.is_final(found, namespace)) {
            return Ok(found);
        }
        match replica.catch_up(self.patience()).await {
            Ok(()) => self.find_here(&replica, id).await,
            Err(unavailable) => {
                found.filter(|it| it.verdict == Verdict::Pending).map(Some).ok_or(unavailable)
            }
        }
    }

    /// As [`Self::find`], but waits up to `patience` for a final verdict. Unless the chain is busy,
    /// the envelope's block is then cut at once.
    pub async fn wait(
        &self,
        id: TxId<'_>,
        patience: Duration,
    ) -> Result<Option<Found>, Unavailable> {
        let (replica, deadline) = (self.replica()?, Instant::now() + patience);
        let is_pending = |found: &Option<Found>| {
            found.as_ref().is_some_and(|found| found.verdict == Verdict::Pending)
        };
        if !is_pending(&self.find_here(&replica, id).await?) {
            let found = self.find(id).await?;
            if !is_pending(&found) {
                return Ok(found);
            }
        }
        sealed(&replica, &[id.into()], deadline).await;
        self.find_here(&replica, id).await
    }

    /// As [`Self::wait`] for each of `ids`, at the cost of one call to the leader for all.
    pub async fn verdicts(
        &self,
        ids: Vec<String>,
        patience: Duration,
    ) -> Result<Vec<Option<Verdict>>, Unavailable> {
        let (replica, deadline) = (self.replica()?, Instant::now() + patience);
        replica.catch_up(self.patience()).await?;
        sealed(&replica, &ids, deadline).await;
        let asker = Arc::clone(&self.asker);
        replica.ledger.read(move |ledger| asker.verdicts(ledger, &ids)).await
    }

    async fn find_here(
        &self,
        replica: &Replica,
        id: TxId<'_>,
    ) -> Result<Option<Found>, Unavailable> {
        let (asker, id) = (Arc::clone(&self.asker), String::from(id));
        replica.ledger.read(move |ledger| asker.find(ledger, &id)).await
    }
}

/// Waits until none of `ids` is pending, and tells the leader that somebody does.
async fn sealed(replica: &Replica, ids: &[String], deadline: Instant) {
    let (ledger, patience) = (&replica.ledger, deadline - Instant::now());
    if patience.is_zero() {
        return;
    }
    let mut progress = ledger.progress();
    let sealed = async {
        for id in ids {
            while ledger.state().unsealed(id).is_some() && progress.changed().await.is_ok() {}
        }
    };
    let newest = {
        let state = ledger.state();
        let unsealed = ids.iter().filter_map(|id| Some((state.unsealed(id)?.since, id)));
        unsealed.max().filter(|_| state.format_level >= level::HURRY).map(|(_, id)| id.clone())
    };
    let hurry = async {
        if let Some(id) = newest {
            let _ = replica.forward(Work::Hurry(id), patience).await;
        }
        pending().await
    };
    tokio::select! {
        _ = ledger.halt.token.run_until_cancelled(timeout_at(deadline, sealed)) => {}
        () = hurry => {}
    }
}
