//! Decoded reads from one snapshot of the trees.

use std::collections::BTreeMap;

use fjall::{Readable, Slice, Snapshot};
use selvage_ledger::{Height, Status, Version, namespace};

use super::{
    codec::{row_key, split_value},
    trees::Trees,
};
use crate::{Error, Outcome, metadata::Metadata};

/// One snapshot of the trees. Its methods perform blocking I/O.
pub(super) struct View<'a> {
    pub(super) store: &'a Trees,
    pub(super) snapshot: Snapshot,
}

impl View<'_> {
    /// Fails if the namespace `id` does not exist.
    pub(super) fn require(&self, id: &str) -> Result<(), Error> {
        let exists = namespace::SYSTEM.contains(&id)
            || self.version(&row_key(namespace::META, id.as_bytes()))?.is_some();
        if exists { Ok(()) } else { Err(Error::UnknownNamespace(id.into())) }
    }

    pub(super) fn version(&self, key: &[u8]) -> Result<Option<Version>, Error> {
        let stored = self.snapshot.get(&self.store.state, key)?;
        stored.map(|stored| Ok(split_value(&stored)?.0)).transpose()
    }

    pub(super) fn outcome(&self, id: &[u8]) -> Result<Option<Outcome>, Error> {
        let decode = |stored: Slice| {
            let (status, height) = stored.split_first_chunk()?;
            let status = Status(i32::from_be_bytes(*status));
            Some(Outcome { height: Height::decode(height)?, status })
        };
        let stored = self.snapshot.get(&self.store.statuses, id)?;
        stored.map(|stored| decode(stored).ok_or(Error::Damaged("a status"))).transpose()
    }

    pub(super) fn metadata(&self) -> Result<Metadata, Error> {
        // Look up each key. Iterating would visit every old version of the checksum that is still
        // in memory.
        let mut rows = BTreeMap::new();
        for key in Metadata::KEYS {
            let value = self.snapshot.get(&self.store.metadata, key)?;
            rows.extend(value.map(|value| (key.to_vec(), value.to_vec())));
        }
        Ok(Metadata { incarnation: self.store.incarnation.clone(), rows })
    }
}
