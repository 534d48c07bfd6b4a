//! Starts the services that a benchmark measures, unless the user names running ones.

pub mod committer;
pub(crate) mod dev;
pub mod import;
pub mod ordering;
pub mod wait;
pub mod witnesses;
