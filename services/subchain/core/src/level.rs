//! Format levels, which keep replicas of different releases from diverging.
//!
//! Each stored or replicated format belongs to a level, and the chain's level is part of its
//! [`ChainConfig`](crate::ChainConfig). The leader raises the level once every member has reported
//! that it supports the new one, and no new format is used before that. The journal's segments
//! carry the level as their version, so an older release refuses the volume before writing to it.
//!
//! Level 1 is release 0.1.0. The constants below name the features of later levels.

/// The highest format level that this release supports.
pub const FORMAT_LEVEL: u32 = 2;

/// The level from which a rejection omits the event's text, and reserves its id for one party only.
pub const REDACTED_REJECTIONS: u32 = 2;
/// The level from which a replica can ask the leader to cut a block early for a waiting client.
pub const EARLY_CUTS: u32 = 2;
/// The level from which a block may set the chain's time back, with an event that records this.
pub const CLOCK_CORRECTIONS: u32 = 2;
/// The level from which an administrator can settle a cross-chain transaction.
pub const SETTLEMENTS: u32 = 2;
/// The level from which both events of a cross-chain transaction name its sender.
pub const CROSS_CHAIN_SENDERS: u32 = 2;
/// The level from which lockdowns and resumptions are recorded as events.
pub const RECORDED_LOCKDOWNS: u32 = 2;
/// The level from which a leader may answer for only the first envelopes of a submission.
pub const PARTIAL_ANSWERS: u32 = 2;
/// The level from which an entry may hold several events that commit together.
pub const ATOMIC_GROUPS: u32 = 2;
/// The level from which an event may have the fields `corrects`, `void` and `inputs`.
pub const LINKS: u32 = 2;
/// The level from which a replica keeps a transparency log, and signs checkpoints.
pub const TRANSPARENCY_LOG: u32 = 2;
/// The level from which a chain may have config blocks after block 0.
pub const CONFIG_CHANGES: u32 = 2;
/// The level from which the certification rules are replicated, and each change is an event.
pub const RECORDED_RULES: u32 = 2;
/// The level from which an event may have erasable values.
pub const ERASABLE_VALUES: u32 = 2;

/// Returns the level that a protobuf field stands for. Release 0.1.0 does not set such fields, so
/// 0 means level 1.
pub fn from_field(field: u32) -> u32 {
    field.max(1)
}
