//! What is measured in the calm part of each period, and how the periods are compared.

use std::{fmt, time::Duration};

use tokio::time::sleep;

use crate::{load::Load, system::System};

const SAMPLES: u32 = 20;
const MIB: usize = 1 << 20;
/// The first period that is compared with the last. Caches fill during the earlier ones.
const FIRST_WARM: usize = 2;

/// What one process holds, as medians.
struct Usage {
    name: String,
    memory: usize,
    open_files: usize,
}

pub(crate) struct Period {
    /// The usage of each process that no fault kills.
    usage: Vec<Usage>,
    /// The median and the 99th percentile of the time that the probe's events took to commit.
    latency: [Duration; 2],
}

impl Period {
    pub(crate) async fn measure(system: &System, load: &Load, time: Duration) -> Self {
        let lasting = system.services.iter().filter(|service| !service.is_mortal);
        let mut samples = Vec::from_iter(lasting.map(|it| (it, Vec::new(), Vec::new())));
        load.take_latencies();
        for _ in 0..SAMPLES {
            sleep(time / SAMPLES).await;
            for (service, memory, open_files) in &mut samples {
                memory.push(service.process.memory());
                open_files.push(service.process.open_files());
            }
        }
        let mut latencies = load.take_latencies();
        let usage = samples.into_iter().map(|(service, mut memory, mut open_files)| Usage {
            name: service.name.clone(),
            memory: percentile(&mut memory, 50),
            open_files: percentile(&mut open_files, 50),
        });
        Self { usage: usage.collect(), latency: [50, 99].map(|it| percentile(&mut latencies, it)) }
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "p50 {:.1?}, p99 {:.1?}; MiB/files:", self.latency[0], self.latency[1])?;
        let mut usage = self.usage.iter();
        usage.try_for_each(|it| write!(f, " {} {}/{}", it.name, it.memory / MIB, it.open_files))
    }
}

fn percentile<T: Copy + Ord>(values: &mut [T], percent: usize) -> T {
    *values.select_nth_unstable(values.len() * percent / 100).1
}

/// Prints the last period's figures as ratios of the first period's, and of the first warm one's.
/// The latency is not asserted, because it depends on what else the machine is doing.
pub(crate) fn print_comparison(periods: &[Period]) {
    let last = periods.last().unwrap();
    for number in [0, FIRST_WARM] {
        let earlier = &periods[number];
        let [p50, p99] = [0, 1].map(|it| last.latency[it].div_duration_f64(earlier.latency[it]));
        let total = |of: fn(&Usage) -> usize| {
            let [last, earlier] = [last, earlier].map(|it| it.usage.iter().map(of).sum::<usize>());
            last as f64 / earlier as f64
        };
        println!(
            "the last period against period {}: memory {:.2}, open files {:.2}, p50 {p50:.2}, p99 {p99:.2}",
            number + 1,
            total(|it| it.memory),
            total(|it| it.open_files),
        );
    }
}

/// Asserts that no process ends with clearly more memory or open files than it had once it was warm.
/// A replica is compared with the largest replica, since the leader holds more than the others.
pub(crate) fn assert_no_growth(periods: &[Period]) {
    for end in &periods.last().unwrap().usage {
        let kind = end.name.split('-').next().unwrap();
        let warm = || periods[FIRST_WARM].usage.iter().filter(|it| it.name.starts_with(kind));
        let memory = warm().map(|it| it.memory).max().unwrap();
        assert!(end.memory <= memory * 5 / 4 + 8 * MIB, "the memory of {} has grown", end.name);
        let open_files = warm().map(|it| it.open_files).max().unwrap();
        assert!(end.open_files <= open_files + 16, "the open files of {} have grown", end.name);
    }
}
