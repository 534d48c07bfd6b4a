//! Audits of a chain against what lies outside it: its witnesses, the receipts that it has issued,
//! and the checkpoints that it has signed before.

pub mod files;
mod finding;
mod follow;
mod receipts;
mod remote;
mod whole;

pub use finding::LogFinding;
pub use follow::{Alarm, Follower, Progress};
pub use receipts::{KeptReceipt, Receipts};
pub use whole::{LogAudit, Witnessing};
