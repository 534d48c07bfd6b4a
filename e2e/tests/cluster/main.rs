//! Tests on real pods, in the cluster that KUBECONFIG names.
//!
//! The cluster needs the chart as `e2e/run load` installs it, and must be disposable: the tests in
//! `operator`, `secrecy` and `traces` change that release, so nothing else may run beside them.

#![allow(clippy::unwrap_used, reason = "a failure is the test's result")]

mod admission;
mod day_two;
mod first_run;
mod harness;
mod links;
mod mistakes;
mod operator;
mod own_parts;
mod reconciling;
mod restore;
mod secrecy;
mod traces;
