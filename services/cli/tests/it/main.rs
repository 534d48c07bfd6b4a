//! Tests that run the `selvage` binary.

#![cfg(test)]

mod access;
mod bench;
mod chaos;
mod daily;
mod dev;
mod fabric_x;
mod formats;
mod healing;
mod ordering;
mod overload;
mod proofs;
mod replay;
mod service;
mod start;
