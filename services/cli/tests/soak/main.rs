//! Runs a whole system under a steady load and repeated faults, to find what grows with time.
//!
//! `make soak` runs this test. The run has twelve periods. Each begins with faults, and ends with a
//! calm part in which memory, open files and latency are measured.
#![cfg(test)]
#![allow(dead_code, reason = "the shared files also have helpers for the other tests")]

mod faults;
mod load;
mod measure;
#[path = "../archive/s3.rs"]
mod s3;
mod system;
#[path = "../witnesses/witness.rs"]
mod witness;

use std::{env, process::Stdio, time::Duration};

use rand::{SeedableRng, rngs::StdRng};
use selvage_testkit::{eventually, seeds, within};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    time::{Instant, sleep_until},
};

use self::{faults::Faults, load::Load, measure::Period, system::System};

const PERIODS: u32 = 12;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn nothing_is_lost_and_nothing_grows_under_a_steady_load_with_faults() {
    let minutes = env::var("SELVAGE_MINUTES").map_or(60, |it| it.parse().expect("a number"));
    let length = Duration::from_mins(minutes) / PERIODS;
    let mut faults = Faults::new(StdRng::seed_from_u64(seeds(0..1).start));
    let mut system = System::start().await;
    let load = Load::new(system.chains());

    let mut periods = Vec::new();
    let scenario = async {
        let begun = Instant::now();
        for number in 0..PERIODS {
            let start = begun + length * number;
            while Instant::now() < start + length / 2 {
                faults.inject_next(&mut system).await;
            }
            within("the system to recover", load.commit()).await;
            sleep_until(start + length * 2 / 3).await;
            let period = Period::measure(&system, &load, length / 3).await;
            println!("period {:>2}: {period}", number + 1);
            periods.push(period);
        }
    };
    load.during(scenario).await;
    println!("{faults}");
    measure::print_comparison(&periods);

    check_record(&system, &load).await;
    system.assert_healthy();
    measure::assert_no_growth(&periods);
}

/// Checks that each event has committed exactly once, and that the chain, its archive and its
/// witnesses agree.
async fn check_record(system: &System, load: &Load) {
    load.commit().await;
    let mut export = system.command("event export").stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(export.stdout.take().unwrap()).lines();
    let mut counts = vec![0_u32; load.sent()];
    while let Some(line) = lines.next_line().await.unwrap() {
        if let Some(number) = load::number_in(&line) {
            assert!(line.contains(r#""status":"committed""#), "{line}");
            counts[number] += 1;
        }
    }
    assert!(export.wait().await.unwrap().success());
    assert_eq!(counts.iter().position(|count| *count != 1), None, "an event is lost or doubled");
    println!("each of {} events has committed once", counts.len());

    for chain in system.chains() {
        eventually("the witnesses to see every block", async || {
            let log = chain.status().await.ok()?.log?;
            (log.witnessed_size == Some(log.size)).then_some(())
        })
        .await;
    }
    let witnesses = system.witnesses.iter().map(|it| format!(" --witness {}", it.key));
    print!("{}", system.run(&format!("audit{}", String::from_iter(witnesses))).await);
    print!("{}", system.run(&format!("chain verify-backup {}", s3::URL)).await);
}
