//! Tests that run the `selvage` binary.

#![cfg(test)]

mod bench;
mod dev;
mod ordering;
mod proofs;
mod replay;
mod start;
