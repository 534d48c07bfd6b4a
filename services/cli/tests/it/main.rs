//! Tests that run the `selvage` binary.

#![cfg(test)]

mod access;
mod bench;
mod chaos;
mod client;
mod dev;
mod fabric_x;
mod formats;
mod forward;
mod healing;
mod log;
mod one_address;
mod ordering;
mod overload;
mod proofs;
mod replay;
mod replicas;
mod rotation;
mod service;
mod start;
