//! Tests on real pods, in the cluster that KUBECONFIG names.
//!
//! The cluster needs the chart as `e2e/run load` installs it, and must be disposable: the tests in
//! `operator`, `secrecy`, `traces` and `upgrade` change that release, and `nodes` takes nodes away, so nothing else may run beside them.

#![allow(clippy::unwrap_used, reason = "a failure is the test's result")]

mod admission;
mod application;
mod day_two;
mod failover;
mod first_run;
mod harness;
mod image;
mod links;
mod mistakes;
mod nodes;
mod operator;
mod own_parts;
mod reconciling;
mod restore;
mod secrecy;
mod traces;
mod upgrade;
