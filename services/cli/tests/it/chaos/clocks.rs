//! Makes the wall clocks of ordering replicas jump, and checks that nothing gets the false time.
//!
//! The chaos cluster's transactions have no timestamps, so it checks only blocks. The tests here send
//! REST events, which are stamped too.

use std::time::{Duration, UNIX_EPOCH};

use futures_util::future::join_all;
use selvage_event::Event;
use selvage_ledger::{block, stamp};
use selvage_proto::common::Block;
use selvage_testkit::{MovableClock, eventually};
use serde_json::Value;
use tokio::time::sleep;

use crate::{
    replicas::{Load, Replica},
    service::HTTP,
};

/// The most by which a true stamp can differ from the time of the check. A jump is a year.
const AGE_MAX_SECONDS: f64 = 7.0 * 86_400.0;
/// How long each jump lasts at least.
const JUMP_TIME: Duration = Duration::from_secs(3);

/// Shifts a replica's clock by `years` until `meanwhile` has ended. The replica's metrics, at the
/// address `monitoring`, must show both the jump and the return, so a jump cannot silently fail.
pub(super) async fn jump(
    clock: &MovableClock,
    monitoring: &str,
    years: i8,
    meanwhile: impl Future<Output = ()>,
) {
    let reports = async |is_wrong: bool| {
        let probe = async || {
            let page = HTTP.get(format!("http://{monitoring}/metrics")).send().await.ok()?;
            let page = page.text().await.ok()?;
            let line = page.lines().find(|it| it.starts_with("ordering_clock_error_seconds"))?;
            let error: f64 = line.rsplit(' ').next()?.parse().unwrap();
            ((error > AGE_MAX_SECONDS) == is_wrong).then_some(())
        };
        eventually(&format!("a clock error to be reported: {is_wrong}"), probe).await;
    };
    // The replica may have just been restarted, and must have read the true time first.
    reports(false).await;
    clock.shift(years);
    reports(true).await;
    meanwhile.await;
    clock.shift(0);
    reports(false).await;
}

/// Asserts that every block, and every event in it, is stamped with the true time. Block 0 has no
/// stamp, and must not be among `blocks`. Returns the number of events.
pub(super) fn assert_true_times(blocks: &[Block]) -> usize {
    let now = UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
    let is_true = |seconds: f64| (now - seconds).abs() < AGE_MAX_SECONDS;
    let mut count = 0;
    for block in blocks {
        let number = block.header.as_ref().unwrap().number;
        let sealed = stamp::read(block).unwrap().time_micros as f64 / 1e6;
        assert!(is_true(sealed), "block {number} has the time {sealed}");
        for event in block::entries(block).iter().filter_map(|it| Event::read(it, "events")) {
            let json: Value = serde_json::from_slice(&event.json).unwrap();
            assert!(is_true(json["timestamp"].as_f64().unwrap()), "block {number} has {json}");
            count += 1;
        }
    }
    count
}

async fn survives_jumps(count: usize) {
    let root = tempfile::tempdir().unwrap();
    let replicas = Replica::cluster(root.path(), count);
    let clocks: Vec<_> = replicas.iter().map(|it| MovableClock::create(&it.directory)).collect();
    let mut processes: Vec<_> = replicas.iter().map(Replica::start).collect();
    join_all(replicas.iter().map(Replica::ready)).await;

    let load = Load::default();
    let jumps = async {
        for years in [1, -1] {
            for (replica, clock) in replicas.iter().zip(&clocks) {
                // A lone replica may refuse events while it doubts its clock. Three must go on.
                let events = if count == 1 { 0 } else { 50 };
                let meanwhile = async { tokio::join!(sleep(JUMP_TIME), load.progress(events)).0 };
                jump(clock, replica.address("monitoring"), years, meanwhile).await;
                load.progress(50).await;
            }
        }
    };
    load.during(&replicas, jumps).await;
    let blocks = load.check(&replicas, &mut processes).await;
    assert!(assert_true_times(&blocks[1..]) >= 50);
}

#[tokio::test]
async fn one_replica_stamps_nothing_with_a_time_that_its_clock_jumps_to() {
    survives_jumps(1).await;
}

#[tokio::test]
async fn three_replicas_stamp_nothing_with_a_time_that_one_clock_jumps_to() {
    survives_jumps(3).await;
}
