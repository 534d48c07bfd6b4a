//! The reasons for which a journal entry or a snapshot cannot be applied.

/// An entry or a snapshot that cannot be applied. The replica must stop, since skipping it would
/// make its state differ from that of the other replicas.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The chain is at a format level that a later release introduced.
    #[error(
        "the chain is at format level {0}, which this release does not know; use a newer release"
    )]
    UnknownLevel(u32),
    /// A Seal entry describes other blocks or rejections than this replica's backlog yields.
    #[error(
        "the leader sealed other entries than this replica has; empty this replica's volume if \
         others are healthy, or else restore a backup"
    )]
    Diverged,
    /// A snapshot lacks the chain's height or the hash of its newest block.
    #[error(
        "the snapshot does not identify the chain's newest block; empty this replica's volume if \
         others are healthy, or else restore a backup"
    )]
    MalformedSnapshot,
}
