//! Tests that run the `selvage` binary.

#![cfg(test)]

mod bench;
mod daily;
mod dev;
mod fabric_x;
mod ordering;
mod proofs;
mod replay;
mod start;
