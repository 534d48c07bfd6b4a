//! Tests of the service's guarantees. Except in the gRPC tests, replicas use in-memory disks and an
//! in-memory network, and a paused clock that advances only when every task is waiting.

mod admission;
mod archive;
mod batches;
mod blocks;
mod clocks;
mod cluster;
mod corrections;
mod cross;
mod damage;
mod entities;
mod entity_model;
mod entity_rig;
mod eras;
mod erasure;
mod faults;
mod groups;
mod grpc;
mod large_views;
mod levels;
mod lockdown;
mod pruned_views;
mod rejections;
mod rig;
mod rotation;
mod rule_changes;
mod shares;
mod simulation;
mod slow_rules;
mod volumes;
mod waiting;
