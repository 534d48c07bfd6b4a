//! Comparing the archive with the chain store: before writing to it, before pruning, and in order to
//! find damage. Every method performs blocking I/O.

use bytes::Bytes;
use prost::Message;
use selvage_archive::{self as archive, Contents, Kind, Pack};
use selvage_proto::selvage::v1::raft::{Outline, Rejection};

use super::{ChainStore, StoreKind, outline};
use crate::{Error, backup::is_same_rejection};

impl ChainStore {
    /// Reads an encoded block or rejection, if it is on the disk.
    pub(crate) fn record(&self, kind: Kind, number: u64) -> Result<Option<Bytes>, Error> {
        let (store, log) = match kind {
            Kind::Blocks => (StoreKind::Blocks, self.blocks.log()),
            Kind::Rejections => (StoreKind::Rejections, &self.rejection_reader),
        };
        self.noting_damage(store, number, log.read(number))
    }

    /// Returns whether `record` is this chain's record `number`.
    fn has_record(&self, kind: Kind, number: u64, record: &Bytes) -> Result<bool, Error> {
        Ok(match kind {
            Kind::Blocks if self.is_outlined(number) => {
                self.outline(number)?.is_some_and(|it| outline::fits(&it, record))
            }
            Kind::Blocks => self.record(kind, number)?.as_ref() == Some(record),
            Kind::Rejections => (self.rejection(number)?.zip(Rejection::decode(&record[..]).ok()))
                .is_some_and(|(ours, theirs)| is_same_rejection(&ours, &theirs)),
        })
    }

    /// Fails unless the archive is a prefix of this chain. The replica must have caught up with the
    /// leader after `contents` were read.
    pub(crate) fn require_prefix(&self, contents: &Contents) -> Result<(), Error> {
        let mut is_prefix = match contents.state() {
            Some(it) => self.has_hash(it.extent.unwrap_or_default().blocks, &it.head_hash)?,
            None => true,
        };
        for kind in [Kind::Blocks, Kind::Rejections] {
            let last = match contents.last_records(kind) {
                // The head covers this pack, and its state has been compared above.
                Err(error) if error.is_damage() && contents.state().is_some() => Vec::new(),
                last => last?,
            };
            for (number, record) in last {
                is_prefix &= self.has_record(kind, number, &record)?;
            }
        }
        let what = "records that this chain lacks, as it does after a restore from an older copy";
        let foreign = || archive::Error::Foreign(contents.archive().url().into(), what).into();
        is_prefix.then_some(()).ok_or_else(foreign)
    }

    /// Downloads the pack that holds record `number`, and checks each record against the disk.
    pub(crate) fn checked_pack(&self, kind: Kind, number: u64) -> Result<Pack, Error> {
        let pruned = self.pruned()?;
        let pack = pruned.noting_fault(kind, number, pruned.archive.fetch(kind, number))?;
        for (own, record) in (pack.first..).zip(&pack.records) {
            if !self.has_record(kind, own, record)? {
                return pruned.noting_fault(kind, number, Err(pruned.archive.differs(kind, &pack)));
            }
        }
        Ok(pack)
    }

    /// Returns where each segment ends that is not among the newest `keep_bytes`, oldest first.
    pub(crate) fn excess_ends(&self, keep_bytes: u64) -> Result<Vec<u64>, Error> {
        Ok(self.blocks.log().excess(keep_bytes)?.iter().map(|it| it.numbers.end).collect())
    }

    /// Reads the blocks up to `end` back from the archive's packs, and returns the outlines that they
    /// need before they are pruned.
    pub(crate) fn read_back(&self, end: u64) -> Result<Vec<Outline>, Error> {
        let (mut outlines, mut next) = (Vec::new(), self.outlined().unwrap_or_default());
        while next < end {
            let pack = self.checked_pack(Kind::Blocks, next)?;
            for record in (next..end).map_while(|number| pack.get(number)) {
                let outline = outline::of(record, &self.namespace);
                outlines
                    .push(outline.ok_or(Error::Inconsistent("a stored block does not decode"))?);
            }
            next = pack.end();
        }
        Ok(outlines)
    }

    /// Returns the size of the blocks on the disk.
    pub(crate) fn local_bytes(&self) -> Result<u64, Error> {
        Ok(self.blocks.log().segments()?.iter().map(|segment| segment.bytes).sum())
    }

    /// Describes an object of the archive that is missing or damaged, if one is known. It performs no
    /// I/O.
    pub(crate) fn archive_fault(&self) -> Option<String> {
        self.pruned.as_ref()?.faults.lock().keys().next().cloned()
    }

    /// Reads each object that was missing or damaged again, and forgets the fault if it is gone. A
    /// missing pack is created again if its records are still on the disk.
    pub(crate) fn mend_archive(&self, contents: &Contents) -> Result<(), Error> {
        let pruned = self.pruned()?;
        let faults = pruned.faults.lock().clone();
        for (fault, (kind, number)) in faults {
            let read = |number| self.record(kind, number).ok().flatten();
            let checked = loop {
                match self.checked_pack(kind, number) {
                    Err(Error::Archive(archive::Error::Missing(_)))
                        if pruned.archive.recreate(
                            kind,
                            number,
                            contents.packed(kind),
                            read,
                        )? => {}
                    Err(Error::Archive(error)) if error.is_damage() => {
                        break Some(error.to_string());
                    }
                    other => break other.map(|_| None)?,
                }
            };
            if checked.as_ref() != Some(&fault) {
                pruned.faults.lock().remove(&fault);
            }
        }
        Ok(())
    }
}
