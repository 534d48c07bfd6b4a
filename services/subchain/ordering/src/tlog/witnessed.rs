//! The last checkpoint that enough witnesses have cosigned, and the file that keeps it.

use std::path::Path;

use selvage_proof::Origin;
use selvage_proto::selvage::v1::Witnessing;
use selvage_storage::{Directory, Format, Result};
use selvage_telemetry::Causes;
use selvage_tlog::{Checkpoint, Note, Policy, tree::Head};

use super::tree::Tree;

/// The directory of the transparency log, in the chain's directory.
pub(super) const DIRECTORY: &str = "log";
const FILE: &str = "witnessed";
const FORMAT: Format = Format { name: "witnessed checkpoint", magic: *b"SLVGWITN", version: 1 };

/// A checkpoint whose cosignatures meet the chain's policy.
pub(super) struct Witnessed {
    pub(super) note: Note,
    pub(super) origin: Origin,
    pub(super) head: Head,
    /// When the leader collected the cosignatures. The witnesses' own clocks may be wrong.
    pub(super) time_micros: u64,
}

impl Witnessed {
    /// Reads a stored or received checkpoint. Returns `None` unless it meets `policy`, which may
    /// have changed since.
    pub(super) fn decode(record: &Witnessing, policy: &Policy) -> Option<Self> {
        let note: Note = record.note.parse().ok()?;
        policy.check(&note).ok()?;
        let Checkpoint { origin, size, root, .. } = note.text().parse().ok()?;
        let (origin, head) = (Origin::parse(&origin)?, Head { size, root });
        (size > 0).then_some(Self { note, origin, head, time_micros: record.time_micros })
    }

    pub(super) fn encode(&self) -> Witnessing {
        let (note, size) = (self.note.to_string(), self.head.size);
        Witnessing { note, size, time_micros: self.time_micros, witnesses: Vec::new() }
    }

    /// Returns whether this is a checkpoint of `tree`, and no restore has come after it. Performs
    /// blocking I/O.
    pub(super) fn belongs_to(&self, tree: &Tree) -> Result<bool> {
        Ok(self.head.size <= tree.size
            && self.origin == tree.origin
            && tree.checkpoint(self.head.size)? == (self.origin, self.head))
    }

    /// Loads the stored checkpoint. A damaged one counts as none, because the witnesses and the
    /// other replicas supply the next. Performs blocking I/O.
    pub(super) fn load(directory: &Directory, policy: &Policy) -> Result<Option<Self>> {
        match directory.load::<Witnessing>(FILE, FORMAT) {
            Err(error) if error.damaged_path().is_some() => {
                tracing::warn!("{}; the next witnessed checkpoint replaces it", Causes(&error));
                Ok(None)
            }
            loaded => Ok(loaded?.and_then(|record| Self::decode(&record, policy))),
        }
    }

    /// Replaces the stored checkpoint. Performs blocking I/O.
    pub(super) fn save(&self, directory: &Directory) -> Result<()> {
        directory.save(FILE, FORMAT, &self.encode())
    }
}

/// Returns the last witnessed checkpoint in a replica's chain directory, as a signed note that has
/// not been verified. Performs blocking I/O.
pub fn stored_checkpoint(chain_directory: &Path) -> Result<Option<String>> {
    let record = Directory::real(chain_directory).join(DIRECTORY).load::<Witnessing>(FILE, FORMAT);
    Ok(record?.map(|record| record.note))
}
