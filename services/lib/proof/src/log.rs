//! A chain's transparency log, a Merkle tree with one leaf for each block.
//!
//! The chain signs the tree's size and root as a *checkpoint*. A witness cosigns a checkpoint only
//! if it extends the last one that the witness saw. So those who demand the same witnesses'
//! cosignatures see the same history, whoever holds the chain's keys.

mod demands;
mod entry;
mod error;
mod evidence;
mod inclusion;
mod keys;
mod observation;
mod origin;

pub use demands::{Checked, Demands};
pub use entry::LogEntry;
pub use error::CheckpointError;
pub use evidence::{Breach, Evidence, EvidenceError, Prefix, Proven};
pub use inclusion::Inclusion;
pub use keys::{LogKeys, SignedCheckpoint};
pub use observation::{KeySource, Observation, ObservationError};
pub use origin::Origin;
