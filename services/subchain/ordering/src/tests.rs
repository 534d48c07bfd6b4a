//! The service's guarantees. Except over gRPC, replicas run on disks and a network in memory, and
//! on a paused clock that moves only when all of them wait.

mod admission;
mod blocks;
mod clocks;
mod cluster;
mod cross;
mod damage;
mod faults;
mod grpc;
mod levels;
mod lockdown;
mod rejections;
mod rig;
mod simulation;
mod slow_rules;
mod volumes;
mod waiting;
