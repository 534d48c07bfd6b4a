//! Tests that run the `selvage` binary.

#![cfg(test)]

mod bench;
mod replay;
mod start;
