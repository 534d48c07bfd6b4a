//! Gauges that describe each resource. They are computed from the caches at every scrape, so a
//! resource's series disappear when it is deleted.

use selvage_telemetry::metrics::Readings;

use crate::{
    api::{SubChainSpec, SubChainStatus},
    committer,
    context::{Context, Shared, spec_of, status_of},
    kind::Kind,
    names::ORDERING,
    subchain::{
        backup::{self, BACKUP},
        checks::{self, ARCHIVE_CHECK, BACKUP_CHECK},
    },
};

const DESIRED: (&str, &str) =
    ("selvage_operator_desired_pods", "Pods that a component should have");
const READY: (&str, &str) = ("selvage_operator_ready_pods", "Pods of a component that are ready");
const BACKUP_DUE: (&str, &str) = (
    "selvage_operator_backup_due_timestamp_seconds",
    "When a chain's backup becomes stale, unless a new backup succeeds first",
);
const CHECK_FAILED: (&str, &str) = (
    "selvage_operator_check_failed",
    "1 while the last check of a whole backup or archive has failed",
);
const WEBHOOK_LAG: (&str, &str) = (
    "selvage_operator_webhook_lag_seconds",
    "How long ago the event that a webhook is delivering was recorded",
);
const WEBHOOK_FAILING: (&str, &str) =
    ("selvage_operator_webhook_failing", "1 while a webhook's status has a lastError");

/// Adds the gauges of every resource to a metrics page.
pub(crate) fn read(shared: &Shared, page: &mut Readings) {
    for kind in Kind::RESOURCES {
        let store = shared.cluster.store(kind);
        for resource in store.state_filter(|it| it.metadata.deletion_timestamp.is_none()) {
            read_resource(&Context::new(shared, kind, &resource), page);
        }
    }
}

fn read_resource(ctx: &Context, page: &mut Readings) {
    let components = match ctx.owner.kind {
        Kind::SubChain => vec![ctx.component(Kind::StatefulSet, ORDERING)],
        _ => committer::components(ctx),
    };
    for component in components {
        // Prometheus gives `namespace`, `resource` and `component` the values of the operator's
        // own pod, so these labels need other names.
        let labels = [
            ("resource_namespace", &*ctx.owner.namespace),
            ("resource_name", &ctx.owner.name),
            ("resource_component", &component.name),
        ];
        // Every spec needs at least one pod, even if the workload is missing or was scaled to zero.
        page.add(DESIRED, &labels, component.desired().max(1));
        page.add(READY, &labels, component.ready());
    }
    for webhook in status_of::<SubChainStatus>(ctx.resource).webhooks {
        let name = format!("{}/{}/{}", ctx.owner.namespace, ctx.owner.name, webhook.name);
        page.add(WEBHOOK_FAILING, &[("webhook", &name)], webhook.last_error.is_some());
        if let Some(lag) = webhook.lag_seconds {
            page.add(WEBHOOK_LAG, &[("webhook", &name)], lag);
        }
    }
    let chain = spec_of(ctx.resource).ok().filter(|_| ctx.owner.kind == Kind::SubChain);
    let Some(chain): Option<SubChainSpec> = chain else { return };
    let copies = [(BACKUP_CHECK, chain.backup.is_some()), (ARCHIVE_CHECK, chain.archive.is_some())];
    for (check, _) in copies.into_iter().filter(|(_, exists)| *exists) {
        let cron_job = format!("{}/{}", ctx.owner.namespace, ctx.owner.child(check));
        let has_failed = checks::observe(ctx, check).failed.is_some();
        page.add(CHECK_FAILED, &[("cronjob", &cron_job)], has_failed);
    }
    if let Some(due) = backup::observe(ctx, &chain).due {
        let cron_job = format!("{}/{}", ctx.owner.namespace, ctx.owner.child(BACKUP));
        page.add(BACKUP_DUE, &[("cronjob", &cron_job)], due.as_second());
    }
}
