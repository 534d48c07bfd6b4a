//! REST events: their JSON, their signatures and the transactions that carry them. This crate
//! performs no I/O.
//!
//! A submitted event passes through [`RawEvent::parse`], [`RawEvent::request`], [`Request::admit`] and
//! [`Event::wrap`], in that order. Events that must commit together form a [`Group`], which is
//! wrapped instead. [`Content::read`] decodes either from a journal or a block. A [`View`] folds an
//! entity's events into what rules and readers see of it.
//!
//! Internal to Selvage: this crate's Rust API may change in any release.

mod admission;
pub mod condition;
mod content;
mod correction;
mod cross;
pub mod decimal;
mod envelope;
pub mod erasable;
mod error;
mod event;
mod fields;
mod group;
pub mod json;
pub mod jws;
pub mod limits;
mod links;
mod object;
mod original;
mod owner;
mod raw_event;
mod request;
mod restore;
mod scheme;
mod signature;
mod signer;
mod time;
mod view;

pub use admission::{Admission, Submitter};
pub use content::{Content, member_ids};
pub use correction::{CorrectedOrder, Correction, Uncorrectable};
pub use error::{Invalid, Problem};
pub use event::{ANCHOR_ID_PREFIX, Event, Expected, SYSTEM_ENTITY, SYSTEM_ID_PREFIX};
pub use fields::Form;
pub use group::{GROUP_ID_PREFIX, Group};
pub use links::inputs_of;
pub use object::Object;
pub use original::Original;
pub use owner::Owner;
pub use raw_event::RawEvent;
pub use request::{Request, split_bulk};
pub use restore::{RESTORE_ID_PREFIX, Restore};
pub use scheme::Scheme;
pub use signer::{NotASigner, Signer};
pub use time::check_occurred_at;
pub use view::View;
