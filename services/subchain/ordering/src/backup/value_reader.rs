//! Reading the erasable values of a copy of a chain. Every function performs blocking I/O.

use std::{collections::HashMap, path::Path};

use bytes::Bytes;
use selvage_archive::{self as archive, Bucket, ValueObject, ValueObjects};
use selvage_proto::selvage::v1::{ErasableValue, ValueBatch, Values};
use selvage_storage::{Directory, LogReader};

use crate::{Error, values};

/// Reads the values of a backup, an archive or a replica's volume. It is fastest in block order.
pub struct ValueReader {
    source: Source,
    /// The number of blocks in the copy. Later records may be of blocks that the chain never kept.
    height: u64,
    /// The last object that was found damaged, so that it is not downloaded for each of its blocks.
    damaged: Option<(ValueObject, archive::Error)>,
}

enum Source {
    /// The objects, and the one that was read last.
    Objects(ValueObjects, ValueBatch),
    Log(LogReader),
}

impl ValueReader {
    pub(super) fn of_objects(bucket: Bucket, height: u64) -> Result<Self, Error> {
        Ok(Self {
            source: Source::Objects(ValueObjects::list(bucket)?, ValueBatch::default()),
            height,
            damaged: None,
        })
    }

    /// Opens the value log in a replica's chain directory, if it has one.
    pub(super) fn of_replica(path: &Path, height: u64) -> Result<Option<Self>, Error> {
        match LogReader::salvage(&Directory::real(path.join(values::DIRECTORY)), values::FORMAT) {
            Err(error) if error.is_not_found() => Ok(None),
            opened => Ok(Some(Self { source: Source::Log(opened?.0), height, damaged: None })),
        }
    }

    /// Returns whether the copy has an unpruned record of `block`. A value that such a record lacks is
    /// one that the chain itself had lost.
    pub fn covers(&self, block: u64) -> bool {
        match &self.source {
            Source::Objects(objects, _) => objects.position(block).is_some(),
            Source::Log(log) => log
                .decode(block)
                .is_ok_and(|it: Option<Values>| it.is_some_and(|it| it.outlines.is_none())),
        }
    }

    /// Returns the values that the copy has for `block`, by digest.
    pub fn values(&mut self, block: u64) -> Result<HashMap<Bytes, ErasableValue>, Error> {
        let record = if block < self.height { self.record(block)? } else { None };
        Ok(record.into_iter().flat_map(|it| it.values).map(|it| (it.digest.clone(), it)).collect())
    }

    fn record(&mut self, block: u64) -> Result<Option<Values>, Error> {
        let (objects, batch) = match &mut self.source {
            Source::Log(log) => return Ok(log.decode(block)?),
            Source::Objects(objects, batch) => (objects, batch),
        };
        if !(batch.start..batch.end).contains(&block) {
            *batch = match read(objects, block, &mut self.damaged) {
                // A writer may have replaced the object since it was listed.
                Err(archive::Error::Missing(_)) => {
                    *objects = ValueObjects::list(objects.bucket().clone())?;
                    read(objects, block, &mut self.damaged)?
                }
                batch => batch?,
            };
        }
        let at = batch.records.binary_search_by_key(&block, |record| record.block);
        Ok(at.ok().map(|at| batch.records[at].clone()))
    }
}

/// Reads the object that covers `block`. The batch is empty if there is none.
fn read(
    objects: &ValueObjects,
    block: u64,
    damaged: &mut Option<(ValueObject, archive::Error)>,
) -> archive::Result<ValueBatch> {
    let Some(name) = objects.covering(block) else { return Ok(ValueBatch::default()) };
    if let Some((_, error)) = damaged.as_ref().filter(|it| it.0 == name) {
        return Err(error.clone());
    }
    objects.read(name).inspect_err(|error| {
        if matches!(error, archive::Error::Damaged(..)) {
            *damaged = Some((name, error.clone()));
        }
    })
}

#[cfg(test)]
mod tests {
    use selvage_testkit::MemoryBucket;

    use super::*;

    #[test]
    fn each_object_is_downloaded_once_even_if_it_is_damaged() {
        let memory = MemoryBucket::default();
        let bucket = memory.bucket().join("values");
        let objects = ValueObjects::list(bucket.clone()).unwrap();
        objects.write(&ValueBatch { start: 0, end: 10, records: Vec::new() }, 20).unwrap();
        memory.objects().values_mut().for_each(|bytes| *bytes = Bytes::from_static(b"damaged"));
        objects.write(&ValueBatch { start: 10, end: 20, records: Vec::new() }, 20).unwrap();

        let mut reader = ValueReader::of_objects(bucket, 20).unwrap();
        for block in 0..20 {
            assert_eq!(reader.values(block).is_err(), block < 10, "{block}");
        }
        assert_eq!(memory.reads(), 2);
    }
}
