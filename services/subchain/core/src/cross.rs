//! The replicated state of cross-chain transactions, which use two-phase commit.
//!
//! The source chain is the coordinator, and the destination chain is the only other participant.
//! Each chain's event in a transaction is called its *half*. A half is *held*, and kept out of the
//! backlog, until the transaction is decided.

mod half;
mod limits;
mod table;

pub use self::{
    half::{decision, is_undecided, refusal, roll_back},
    limits::Footprint,
    table::{CrossChainTransaction, TransactionState, TransactionTable},
};
