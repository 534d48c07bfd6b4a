//! Builds the manifests that SubChains and Committers have in common. Nothing here does I/O.

mod builder;
mod environment;
mod job;
mod mount;
mod network;
mod pod;
mod rest_client;
mod settings;
mod workload;

pub(crate) use self::{builder::*, environment::*, job::*, mount::*, network::*, pod::*};
pub(crate) use self::{settings::*, workload::*};
