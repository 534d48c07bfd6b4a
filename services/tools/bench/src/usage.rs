//! Reads CPU time and memory use from Linux's `/proc`. On other systems they are unknown.

use std::{fs, process, time::Duration};

use crate::report::Cpu;

/// CPU time used so far, user and system together.
pub(super) struct CpuTimes {
    pipeline: Option<Duration>,
    driver: Option<Duration>,
    machine: Option<Duration>,
}

impl CpuTimes {
    /// Reads the CPU time of the `pipeline`'s processes, of this process and of the whole machine.
    pub(super) fn now(pipeline: &[u32]) -> Self {
        let driver = process::id();
        Self {
            pipeline: total(pipeline, process_time),
            driver: process_time(driver).filter(|_| !pipeline.contains(&driver)),
            machine: fs::read_to_string("/proc/stat").ok().and_then(|stat| machine_time(&stat)),
        }
    }

    /// Returns the CPU time used since `earlier`, in microseconds per transaction.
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

/// Returns the sum of the peak resident memory of the processes.
pub(super) fn peak_memory_bytes(processes: &[u32]) -> Option<u64> {
    total(processes, |id| {
        let status = fs::read_to_string(format!("/proc/{id}/status")).ok()?;
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
        Some(peak.trim_end_matches("kB").trim().parse::<u64>().ok()? << 10)
    })
}

/// Returns whether the process's usage can be read.
pub(super) fn is_visible(process: u32) -> bool {
    process_time(process).is_some()
}

/// Sums a value over the processes. Returns `None` if there are none or one is missing, because a
/// partial sum would look like a real measurement.
fn total<T: std::iter::Sum>(processes: &[u32], of: impl Fn(u32) -> Option<T>) -> Option<T> {
    processes.iter().map(|id| of(*id)).sum::<Option<T>>().filter(|_| !processes.is_empty())
}

fn process_time(id: u32) -> Option<Duration> {
    let stat = fs::read_to_string(format!("/proc/{id}/stat")).ok()?;
    // Skip past the program's name, which may itself contain spaces and parentheses.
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
