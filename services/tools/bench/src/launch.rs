//! Starts the services that a benchmark measures, unless it is given running ones.

pub mod committer;
pub mod ordering;
pub mod wait;
