//! A client of the REST API.
//!
//! ```no_run
//! use selvage_client::rest::{Client, NewEvent, Status, Wait};
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let chain = Client::new("http://127.0.0.1:2661")?.chain("default");
//! let event = NewEvent::new("PALLET-1", "packed").id("erp-4711").if_new();
//! let outcome = chain.submit(&event, Some(Wait::Committed)).await?;
//! assert_eq!(outcome.status, Status::Committed);
//! # Ok(())
//! # }
//! ```
//!
//! The client never retries. After any error, a submission with an `event_id` is safe to repeat.

mod atomic;
mod backup;
mod client;
mod config;
mod credential;
mod dry_run;
mod erasure;
mod error;
mod feed;
mod lineage;
mod links;
mod log;
mod proofs;
mod reads;
mod rejections;
mod replicas;
mod search;

pub use client::{Chain, Client};
pub use config::config_block;
pub use dry_run::DryRun;
pub use error::Error;
pub use feed::{Feed, FeedEvent, FeedQuery};
pub use lineage::LineageQuery;
pub use proofs::{IssuedReceipt, ReceiptOptions};
pub use search::{BucketSize, Conditions, Moment, Paging};
pub use selvage_api::*;
