//! The ordering service: it makes envelopes durable, and orders them into signed blocks.
//!
//! ```text
//! submit ─► admit ─► Accept ─► acknowledge
//!                      └─► certify ─► cut ─► finalize ─► sign ─► Seal ─► block store ─► Deliver
//! ```
//!
//! Accept and Seal are entries in the journal, which is a Raft log even if the chain has only one
//! replica. Only the leader runs rules and stamps blocks. Every replica applies the entries to the
//! state machine of [`selvage_core`], and so stores the same bytes.
//!
//! [`Rule`] and [`Finalizer`] are meant for other programs. The rest is internal to Selvage, and may
//! change in any release.

mod backpressure;
pub mod backup;
mod caller;
mod chain;
mod chain_store;
mod clock;
mod config_path;
mod cross;
mod dialer;
mod erasable;
mod erasure;
mod error;
mod founding;
mod gauges;
mod grpc;
mod hooks;
mod host;
mod keyring;
mod leader;
mod ledger;
mod lookup;
mod metrics;
mod peers;
mod raft;
mod reads;
mod reconfiguration;
mod rejections;
mod rejoining;
mod replica;
mod replicas;
mod rule_threads;
mod rules_in_force;
mod settings;
mod setup;
mod spans;
mod submit;
mod supervisor;
#[cfg(test)]
mod tests;
mod tlog;
mod transport;
mod values;
mod verdict;
mod volume;

pub use caller::Viewer;
pub use chain::{Chain, ChainStats};
pub use cross::{SettleError, Settlement, TransactionRequest};
pub use erasure::{Confirmation, ErasurePlan, Target};
pub use error::{Error, Unavailable};
pub use hooks::{Candidate, Draft, Finalizer, Hooks, Rule};
pub use host::{Founded, Host, init};
pub use leader::DryRun;
pub use reconfiguration::ReconfigureError;
pub use rejections::{RejectedEvent, RejectionCursor};
pub use replicas::Replicas;
pub use selvage_core::{
    Party, config_event_id,
    cross::{CrossChainTransaction, TransactionState},
    level::{ATOMIC_GROUPS, ERASABLE_VALUES, FORMAT_LEVEL, LINKS, REDACTED_REJECTIONS},
};
pub use selvage_ledger::stamp::read as stamp;
pub use selvage_proto::selvage::v1::{Admission, Phase};
pub use settings::{ENVELOPE_BYTES_MAX, is_name as is_chain_name};
pub use submit::Submission;
pub use tlog::{
    settings::WitnessSettingsError, signing::NoCheckpoint, witnessed::stored_checkpoint,
};
pub use values::{Revealer, SearchLimit, ValueMatches, ValueSearch};
pub use verdict::{EventVerdict, Lookup, Verdict};
