//! The operator's own metrics.

use std::{sync::LazyLock, time::Duration};

use k8s_openapi::jiff::Timestamp;
use kube::{ResourceExt, api::DynamicObject};
use prometheus_client::metrics::family;
use selvage_telemetry::metrics::{self, Counter, Family, Gauge, Histogram, register};

fn counters(name: &str, help: &str) -> Family<Counter> {
    register(name, help, Family::new_with_constructor(Counter::default))
}

static PASSES: LazyLock<Family<Counter>> =
    LazyLock::new(|| counters("selvage_operator_reconciles", "Passes over a resource, by result"));
static WRITES: LazyLock<Family<Counter>> =
    LazyLock::new(|| counters("selvage_operator_writes", "Writes to objects, its lease apart"));
static DURATION: LazyLock<Histogram> = LazyLock::new(|| {
    register("selvage_operator_reconcile_seconds", "How long a pass takes", metrics::seconds())
});
static LEADER: LazyLock<Gauge> = LazyLock::new(|| {
    register("selvage_operator_leader", "1 while this instance holds the lease", Gauge::default())
});

type ByCronJob = family::Family<[(&'static str, String); 1], Gauge>;
static BACKUPS: LazyLock<ByCronJob> = LazyLock::new(|| {
    let help = "When a chain's backup is stale, unless another has succeeded";
    register("selvage_operator_backup_due_timestamp_seconds", help, ByCronJob::default())
});

/// With no time, the CronJob has no series.
pub(crate) fn backup_due(cron_job: &DynamicObject, due: Option<Timestamp>) {
    let namespace = cron_job.namespace().unwrap_or_default();
    let labels = [("cronjob", format!("{namespace}/{}", cron_job.name_any()))];
    match due {
        Some(due) => drop(BACKUPS.get_or_create(&labels).set(due.as_second())),
        None => drop(BACKUPS.remove(&labels)),
    }
}

pub(crate) fn passed(result: &'static str, duration: Duration) {
    PASSES.get_or_create(&[("result", result)]).inc();
    DURATION.observe(duration.as_secs_f64());
}

pub(crate) fn wrote(verb: &'static str) {
    WRITES.get_or_create(&[("verb", verb)]).inc();
}

pub(crate) fn leading(leading: bool) {
    LEADER.set(leading.into());
}
