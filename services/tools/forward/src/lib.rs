//! Delivers a chain's events to a webhook, as CloudEvents signed by the Standard Webhooks scheme.
//!
//! `forwarder` reads the feed and decides what to send next, `message` builds each request,
//! `receiver` sends it, and `cursor` stores the position. `docs/reference/webhooks.md` is the
//! contract.
//!
//! Internal to Selvage: this crate's Rust API may change in any release.

mod cursor;
mod error;
mod event;
mod forwarder;
mod message;
mod progress;
mod receiver;
mod signature;

pub use crate::{
    error::Error,
    event::{Filter, Statuses},
    forwarder::{Options, run},
    receiver::{Receiver, UrlError},
    signature::{SecretError, Secrets},
};
