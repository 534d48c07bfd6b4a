//! [`Ownership`], which decides which of several chains with the same history may write an archive.
//!
//! A restored chain continues the archive of the chain that it replaces, but it cannot know whether that
//! one has ended. So it records a claim, and waits. An owner that is running refuses the claim, for
//! good. Each step creates the next object in `owners/`, so a refusal and a takeover cannot both happen.
//!
//! A chain is identified by the id of its founder, which a restore changes and which is never 0.

use std::{sync::Arc, time::Duration};

use prost::Message;

use crate::{Archive, Error, Result, object};

#[derive(Clone, PartialEq, Message)]
struct Record {
    #[prost(fixed64, tag = 1)]
    owner: u64,
    /// How long the owner may take to refuse a claim.
    #[prost(uint32, tag = 2)]
    patience_millis: u32,
    /// The chain whose claim is open, or 0.
    #[prost(fixed64, tag = 3)]
    claimant: u64,
    /// The chains whose claims have been refused.
    #[prost(fixed64, repeated, tag = 4)]
    refused: Vec<u64>,
}

/// Who owned an archive when it was read.
pub struct Ownership {
    archive: Arc<Archive>,
    /// The number of the next object.
    next: u64,
    record: Record,
}

impl Archive {
    /// Reads who owns the archive.
    pub fn ownership(self: &Arc<Self>) -> Result<Ownership> {
        let next = object::numbers(&self.owners(), None)?.pop().unwrap_or_default();
        let mut found = Ownership { archive: Arc::clone(self), next, record: Record::default() };
        found.refresh().map(|()| found)
    }
}

impl Ownership {
    /// Reads any later changes. That takes one request, and no listing, if there are none.
    pub fn refresh(&mut self) -> Result<()> {
        while let Some(record) = object::read(&self.archive.owners(), self.next, Some)? {
            let damaged = || Error::Damaged(self.archive.owners().url().into(), "it has no end");
            (self.next, self.record) = (self.next.checked_add(1).ok_or_else(damaged)?, record);
        }
        Ok(())
    }

    /// Returns whether any chain owns the archive. None owns a backup.
    pub fn has_owner(&self) -> bool {
        self.record.owner != 0
    }

    /// Returns whether `chain` is the owner.
    pub fn is_with(&self, chain: u64) -> bool {
        self.record.owner == chain
    }

    /// Refuses an open claim, if `chain` is the owner.
    pub fn defend(&self, chain: u64) -> Result<()> {
        match self.is_with(chain) {
            true => self.replace(self.without_claim()),
            false => Ok(()),
        }
    }

    /// Takes the next step towards owning the archive, and returns whether `chain` does. It fails if
    /// the owner has refused the chain. As the owner, the chain must answer claims within `patience`.
    /// `waited` returns for how long the caller has known of the claim with the given number.
    pub fn acquire(
        &self,
        chain: u64,
        patience: Duration,
        waited: impl FnOnce(u64) -> Duration,
    ) -> Result<bool> {
        let Record { owner, patience_millis, claimant, ref refused } = self.record;
        let kept = if owner == chain {
            self.without_claim()
        } else if refused.contains(&chain) {
            return Err(Error::Owned(self.archive.url().into()));
        } else if self.has_owner() && claimant == 0 {
            return self.replace(Record { claimant: chain, ..self.record.clone() }).map(|()| false);
        } else if self.has_owner() && waited(self.next).as_millis() < u128::from(patience_millis) {
            return Ok(false);
        } else {
            Record { claimant: 0, ..self.record.clone() }
        };
        let patience_millis = patience.as_millis().try_into().unwrap_or(u32::MAX);
        self.replace(Record { owner: chain, patience_millis, ..kept }).map(|()| true)
    }

    /// Returns the record after the owner's refusal of any open claim.
    fn without_claim(&self) -> Record {
        let mut record = Record { claimant: 0, ..self.record.clone() };
        record.refused.extend(Some(self.record.claimant).filter(|claimant| *claimant != 0));
        record
    }

    fn replace(&self, record: Record) -> Result<()> {
        if record == self.record {
            return Ok(());
        }
        self.archive.require_conditional_writes()?;
        object::create(&self.archive.owners(), self.next, &record)
    }
}
