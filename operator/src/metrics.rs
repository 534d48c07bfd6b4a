//! Metrics about the operator's own activity.

use std::{sync::LazyLock, time::Duration};

use selvage_telemetry::metrics::{self, Counter, Family, Gauge, Histogram, register};

fn counters(name: &str, help: &str) -> Family<Counter> {
    register(name, help, Family::new_with_constructor(Counter::default))
}

static RECONCILES: LazyLock<Family<Counter>> =
    LazyLock::new(|| counters("selvage_operator_reconciles", "Reconciliations, by result"));
static WRITES: LazyLock<Family<Counter>> =
    LazyLock::new(|| counters("selvage_operator_writes", "API writes, except to the Lease"));
static DURATION: LazyLock<Histogram> = LazyLock::new(|| {
    register(
        "selvage_operator_reconcile_seconds",
        "Duration of a reconciliation",
        metrics::seconds(),
    )
});
static LEADER: LazyLock<Gauge> = LazyLock::new(|| {
    register("selvage_operator_leader", "1 while this instance is the leader", Gauge::default())
});

pub(crate) fn count_reconcile(result: &'static str, duration: Duration) {
    RECONCILES.get_or_create(&[("result", result)]).inc();
    DURATION.observe(duration.as_secs_f64());
}

pub(crate) fn count_write(verb: &'static str) {
    WRITES.get_or_create(&[("verb", verb)]).inc();
}

pub(crate) fn set_leader(leading: bool) {
    LEADER.set(leading.into());
}
