//! The operator's own metrics.

use std::{sync::LazyLock, time::Duration};

use selvage_runtime::metrics::{self, Counter, Family, Gauge, Histogram, register};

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
