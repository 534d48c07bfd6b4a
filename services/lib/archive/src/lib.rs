//! A chain's compressed copy in a bucket, which is both its archive and its backup.
//!
//! ```text
//! blocks/<first number>       a pack of consecutive blocks
//! rejections/<first number>   a pack of consecutive rejections
//! heads/<generation>          the records after the last packs, and the chain's other state
//! owners/<number>             which chain may write here, and who else has claimed that right
//! values/<first block>-…      the erasable values of consecutive blocks, which an erasure replaces
//! ```
//!
//! Packs and heads are only ever created, and never replaced. Of two writers, one therefore fails
//! and changes nothing. A [`Writer`] deletes only the heads that its own head has superseded.
//!
//! All calls perform blocking I/O, and may be made on any thread.
//!
//! Internal to Selvage: this crate's Rust API may change in any release.

mod archive;
mod bucket;
mod cache;
mod codec;
mod connect;
mod contents;
mod error;
mod object;
mod ownership;
mod value_cache;
mod values;
mod writer;

pub use archive::Archive;
pub use bucket::{Bucket, Objects};
pub use codec::{Kind, Pack};
pub use connect::{Access, is_url};
pub use contents::Contents;
pub use error::{Error, Result};
pub use ownership::Ownership;
pub use value_cache::ValueCache;
pub use values::{ValueObject, ValueObjects};
pub use writer::Writer;
