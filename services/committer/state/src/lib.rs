//! World state and statuses, in PostgreSQL or an embedded store.
//!
//! A [`Store`] does not validate transactions. It reads, and it applies a set of [`Changes`]
//! atomically if all of their preconditions hold. Both kinds of store behave the same, and one test
//! suite covers both.
//!
//! Internal to Selvage: the stored formats are stable, this crate's Rust API is not.

pub mod audit;
mod changes;
mod embedded;
mod error;
mod format;
mod metadata;
mod page;
mod postgres;
mod read_mode;
mod reader;
mod store;

pub use changes::{
    Changes, Check, Insert, LookupResult, NamespaceChanges, Outcome, Overwrite, Update,
};
pub use embedded::{inspect_fjall, tree_options};
pub use error::{Error, Outage};
pub use metadata::Progress;
pub use page::Page;
pub use postgres::schema::NEWEST_GROUP;
pub use reader::Reader;
pub use selvage_proto::committerpb::Row;
pub use store::{Store, postgres_pool};
