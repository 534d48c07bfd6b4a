//! The adapters that connect openraft to the journal and the ledger. Its outgoing calls are in
//! [`peers`](crate::peers).

mod config;
mod journal;
mod machine;
mod server;
mod types;
pub(crate) mod wire;

pub(crate) use self::{
    config::config,
    journal::Journal,
    machine::{Machine, Raft, RaftSnapshot},
    server::{answer, covers},
    types::{Command, LogId, Membership, Types, Vote},
};
