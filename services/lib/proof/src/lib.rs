//! What can be checked without trusting a server. No I/O.
//!
//! All trust starts from a chain's [`Genesis`], which says who may sign its blocks. A [`Receipt`]
//! shows that one event is in such a block, and an [`Audit`] that a whole chain is made of them. An
//! [`Anchor`] in another chain shows that even the holder of the key has not replaced them.
//!
//! Internal to Selvage: the formats are stable, this crate's Rust API is not.

mod anchor;
mod audit;
mod genesis;
mod receipt;
mod restore;
mod signed_block;
mod text;
pub mod zk;

pub use anchor::{Anchor, Checkpoint, Head, HeadError};
pub use audit::{Audit, Fault, Finding, Summary};
pub use genesis::{Genesis, GenesisError};
pub use receipt::{Proved, Receipt, ReceiptError};
pub use restore::Restored;
pub use text::{Hex, TextError};
