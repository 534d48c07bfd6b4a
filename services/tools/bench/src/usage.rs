//! CPU time and memory, as Linux reports them in `/proc`. Elsewhere they are unknown.

use std::{fs, process, time::Duration};

use super::Cpu;

/// CPU time used so far, user and system together.
pub(super) struct CpuTimes {
    pipeline: Option<Duration>,
    driver: Option<Duration>,
    machine: Option<Duration>,
}

impl CpuTimes {
    /// Reads the clocks of the `pipeline`'s processes, of this one and of the machine.
    pub(super) fn now(pipeline: &[u32]) -> Self {
        let driver = process::id();
        Self {
            pipeline: total(pipeline, process_time),
            driver: process_time(driver).filter(|_| !pipeline.contains(&driver)),
            machine: fs::read_to_string("/proc/stat").ok().and_then(|stat| machine_time(&stat)),
        }
    }

    /// The microseconds used since `earlier`, for each of that many transactions.
    pub(super) fn per_transaction(&self, earlier: &Self, transactions: u64) -> Cpu {
        let share = |now: Option<Duration>, then| {
            Some(now?.checked_sub(then?)?.as_secs_f64() * 1e6 / transactions as f64)
        };
        Cpu {
            pipeline: share(self.pipeline, earlier.pipeline),
            driver: share(self.driver, earlier.driver),
            machine: share(self.machine, earlier.machine),
        }
    }
}

/// The sum of the processes' peaks of resident memory.
pub(super) fn peak_memory_bytes(processes: &[u32]) -> Option<u64> {
    total(processes, |id| {
        let status = fs::read_to_string(format!("/proc/{id}/status")).ok()?;
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
        Some(peak.trim_end_matches("kB").trim().parse::<u64>().ok()? << 10)
    })
}

/// Whether the process's figures can be read.
pub(super) fn is_visible(process: u32) -> bool {
    process_time(process).is_some()
}

/// A sum over no processes, or with one missing, would pass for a measurement.
fn total<T: std::iter::Sum>(processes: &[u32], of: impl Fn(u32) -> Option<T>) -> Option<T> {
    processes.iter().map(|id| of(*id)).sum::<Option<T>>().filter(|_| !processes.is_empty())
}

fn process_time(id: u32) -> Option<Duration> {
    let stat = fs::read_to_string(format!("/proc/{id}/stat")).ok()?;
    // The program's name comes before, and may hold spaces and brackets.
    let (_, fields) = stat.rsplit_once(')')?;
    const USER_AND_SYSTEM: [usize; 2] = [11, 12];
    ticks(fields, &USER_AND_SYSTEM)
}

fn machine_time(stat: &str) -> Option<Duration> {
    const USER_NICE_SYSTEM_AND_INTERRUPTS: [usize; 5] = [0, 1, 2, 5, 6];
    ticks(stat.lines().next()?.strip_prefix("cpu")?, &USER_NICE_SYSTEM_AND_INTERRUPTS)
}

fn ticks(fields: &str, columns: &[usize]) -> Option<Duration> {
    let column = |index: &usize| fields.split_whitespace().nth(*index)?.parse::<u64>().ok();
    let ticks: u64 = columns.iter().map(column).sum::<Option<_>>()?;
    Some(Duration::from_secs(ticks) / rustix::param::clock_ticks_per_second() as u32)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn idle_waiting_and_stolen_time_is_not_busy_time() {
        let busy = machine_time("cpu  100 20 30 9000 700 40 10 500 0 0\ncpu0 1 2 3\n").unwrap();
        assert_eq!(busy * rustix::param::clock_ticks_per_second() as u32, Duration::from_secs(200));
    }

    #[test]
    fn a_sum_with_a_process_missing_is_unknown() {
        assert!(peak_memory_bytes(&[process::id()]).unwrap() > 1 << 20);
        assert_eq!(peak_memory_bytes(&[process::id(), u32::MAX]), None);
        assert_eq!(peak_memory_bytes(&[]), None);
    }
}
