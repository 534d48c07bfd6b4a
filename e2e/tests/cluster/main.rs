//! End-to-end tests on real pods, in the cluster that KUBECONFIG names.
//!
//! The cluster needs the chart as `e2e/run load` installs it, and must be disposable. The tests in
//! `operator`, `secrecy`, `traces` and `upgrade` change the Helm release, and those in `nodes` stop
//! nodes, so no other test may run at the same time as them.

#![allow(clippy::unwrap_used, reason = "a failure is the test's result")]

mod admission;
mod application;
mod archive;
mod day_two;
mod failover;
mod first_run;
mod harness;
mod image;
mod keys;
mod links;
mod mistakes;
mod nodes;
mod operator;
mod own_parts;
mod policies;
mod reconciling;
mod restore;
mod search;
mod secrecy;
mod sharing;
mod traces;
mod upgrade;
mod webhooks;
