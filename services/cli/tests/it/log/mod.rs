//! Tests a chain's transparency log, by running the binary. `make witnesses` adds real witnesses.

mod dishonest;
mod following;
mod mock;
mod rig;
mod serving;
mod witnessing;
