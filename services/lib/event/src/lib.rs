//! REST events: their JSON, their signatures and the transactions that carry them. No I/O.
//!
//! An event's way in is [`Sent::parse`], [`Sent::request`], [`Request::admit`] and [`Event::wrap`].
//! Its way out of a journal or a block is [`Event::read`].
//!
//! Internal to Selvage: this crate's Rust API may change in any release.

mod cross;
mod envelope;
mod event;
mod invalid;
pub mod json;
pub mod jws;
mod known;
pub mod limits;
mod owner;
mod request;
mod restore;
mod scheme;
mod sent;
mod signature;
mod time;

pub use event::{
    ANCHOR_ID_PREFIX, Admission, Event, Expected, SYSTEM_ENTITY, SYSTEM_ID_PREFIX, Submitter,
};
pub use invalid::{Invalid, Problem};
pub use known::Object;
pub use owner::Owner;
pub use request::{Form, Request, split_bulk};
pub use restore::{RESTORE_ID_PREFIX, Restore};
pub use scheme::Scheme;
pub use sent::Sent;
pub use signature::{NotASigner, Signer, signed_bytes};
pub use time::check_occurred_at;
