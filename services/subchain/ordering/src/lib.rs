//! The ordering service: it makes envelopes durable, and orders them into signed blocks.
//!
//! ```text
//! submit ─► screen ─► Accept ─► acknowledge
//!                       └─► certify ─► cut ─► finalize ─► sign ─► Seal ─► block store ─► Deliver
//! ```
//!
//! Accept and Seal are entries of the journal, which is a Raft log whether the chain has one
//! replica or five. The leader alone runs rules and reads clocks; every replica applies its entries
//! and so stores the same bytes.
//!
//! [`Rule`] and [`Finalizer`] are meant for other programs. The rest is internal to Selvage, and may
//! change in any release.

mod archive;
pub mod backup;
mod chain;
mod clock;
mod cross;
mod error;
mod founding;
mod gauges;
mod grpc;
mod hooks;
mod host;
mod leader;
mod ledger;
mod level;
mod lookup;
mod meters;
mod raft;
mod reads;
mod rejection;
mod rejoining;
mod replica;
mod room;
mod setup;
mod spans;
mod state;
mod supervisor;
#[cfg(test)]
mod tests;
mod volume;

pub use chain::{Chain, Figures, Submission};
pub use cross::{Crossing, Offer, Settlement, Standing, Unsettled};
pub use error::{Error, Unavailable};
pub use hooks::{Candidate, Draft, Finalizer, Hooks, Rule};
pub use host::{Founded, Host, init, is_name as is_chain_name};
pub use leader::Trial;
pub use level::{FORMAT_LEVEL, REDACTED_REJECTIONS};
pub use lookup::{Asker, Found, Verdict};
pub use selvage_ledger::stamp::read as stamp;
pub use selvage_proto::selvage::v1::{Admission, Phase};

/// The largest envelope. A signed event holds its content twice, and must fit.
pub const ENVELOPE_BYTES_MAX: usize = 4 << 20;
