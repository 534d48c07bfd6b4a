//! World state and statuses, in PostgreSQL or an embedded store.
//!
//! A [`Store`] decides nothing. It reads, and it applies a set of [`Changes`] either whole or not
//! at all, provided that everything the set assumes still holds. Both kinds of store behave the
//! same, and one test suite covers both.
//!
//! Internal to Selvage: the stored formats are stable, this crate's Rust API is not.

mod audience;
mod changes;
mod embedded;
mod error;
mod history;
mod outage;
mod postgres;
mod reader;
mod store;

pub use changes::{Changes, Check, Insert, NamespaceChanges, Outcome, Overwrite, Update};
pub use error::Error;
pub use history::Progress;
pub use outage::Outage;
pub use reader::{Page, Reader};
pub use selvage_proto::committerpb::Row;
pub use store::{Found, Store};

/// The version of the stored formats that this release reads and writes.
const FORMAT: u32 = 1;

/// Refuses a store whose recorded format, in decimal, is not one that this release knows.
fn check_format(recorded: &[u8]) -> Result<(), Error> {
    match String::from_utf8_lossy(recorded).trim().parse() {
        Ok(..=FORMAT) => Ok(()),
        Ok(newer) => Err(Error::NewerFormat(newer)),
        Err(_) => Err(Error::Damaged("the format version")),
    }
}
