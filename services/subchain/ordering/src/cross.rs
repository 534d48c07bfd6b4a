//! Cross-chain transactions, which use two-phase commit to put an event on both of two chains or on
//! neither.
//!
//! ```text
//! source                              destination
//! certify, hold its event  ─ prepare ─►  certify, hold its event
//!                          ◄─ prepared ─
//! decide, release it       ─ decision ─► decide, release it
//! forget                   ◄─ recorded ─
//! ```
//!
//! Each line on either side is a journal entry, and no message is sent before its entry is applied.
//! Both events have the transaction's id. A released event is put in a block or rejected like any
//! other, and its id then stays taken permanently. That record is the tombstone that refuses a late
//! prepare, and it gives the transaction's outcome once the table has forgotten it.
//!
//! The replicated table is in [`selvage_core::cross`], and the coordinator is one of the
//! [leader's](crate::leader) tasks.

mod half;
mod participant;
mod retry;
mod settlement;
pub(crate) mod signing;
mod source;
mod status;
pub(crate) mod transport;

pub use self::{
    settlement::{SettleError, Settlement},
    source::TransactionRequest,
};
