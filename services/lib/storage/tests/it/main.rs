//! Storage on disks that lose power, fail and fill up.

#![allow(clippy::unwrap_used, reason = "tests")]

mod blocks;
mod changes;
mod index;
mod log;
mod table;
mod watermark;

use rand::{RngExt, SeedableRng, rngs::StdRng};
use selvage_storage::{Directory, Result};
use selvage_testkit::MemoryDisk;

fn directory(disk: &MemoryDisk) -> Directory {
    Directory::new(disk.clone(), "/store")
}

/// Cuts the power at each disk operation of `change` in turn, and once more after the last. `check`
/// receives each resulting disk, on which none, all or some of the unsynced data has survived, and
/// whether `change` had succeeded.
fn at_each_step<T>(
    prepare: impl Fn(&MemoryDisk) -> T,
    change: impl Fn(&mut T) -> Result<()>,
    check: impl Fn(&MemoryDisk, bool),
) {
    for steps in 0.. {
        let mut is_done = false;
        for (seed, kept) in (0..).zip([0.0, 1.0, 0.5, 0.5, 0.5, 0.5]) {
            let (disk, mut random) = (MemoryDisk::default(), StdRng::seed_from_u64(seed));
            let mut store = prepare(&disk);
            disk.fail_after(steps);
            is_done = change(&mut store).is_ok();
            check(&disk.cut_power_keeping(|| random.random_bool(kept)), is_done);
        }
        if is_done {
            return assert!(steps > 0);
        }
    }
}
