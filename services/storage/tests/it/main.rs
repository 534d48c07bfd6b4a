//! Storage on disks that lose power, fail and fill up.

#![allow(clippy::unwrap_used, reason = "tests")]

mod blocks;
mod index;
mod log;

use selvage_storage::{Directory, MemoryDisk};

fn directory(disk: &MemoryDisk) -> Directory {
    Directory::new(disk.clone(), "/store")
}
