//! Tests that run the `selvage` binary.

#![cfg(test)]

mod bench;
mod dev;
mod proofs;
mod ordering;
mod replay;
mod start;
