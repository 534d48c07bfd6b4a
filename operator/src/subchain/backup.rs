//! A SubChain's scheduled backup, and how old that is.

use std::time::{Duration, SystemTime};

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use kube::api::DynamicObject;
use selvage_config::Interval;
use selvage_identity::file::GENESIS;
use serde_json::json;

use super::{API_KEYS, ORDERING};
use crate::{
    api::{Backup, SubChainSpec},
    cluster::Kind,
    error::{Error, Problem},
    manifest::{
        Builder, Manifest,
        job::{Task, claim_path},
        pod::Mount,
        settings::path,
    },
    metrics,
    pass::Pass,
    secrets::{AUTHORITIES, Item},
};

/// The component, and the suffix of its CronJob.
const BACKUP: &str = "backup";
const KEY: &str = "key";
/// A run may always take this long, however soon a backup is stale.
const DEADLINE_MIN: Duration = Duration::from_secs(3600);

/// How a chain's backups are doing.
#[derive(Default)]
pub(super) struct Freshness {
    /// When the last good one ended.
    pub(super) last: Option<Time>,
    pub(super) stale: Option<Problem>,
}

/// Checks the Secrets that the backup needs. Its pods would wait for them in silence.
pub(super) async fn require(pass: &Pass<'_>, spec: &SubChainSpec) -> Result<(), Error> {
    let Some(backup) = &spec.backup else { return Ok(()) };
    if let Some(own) = &backup.api_key_secret_ref {
        pass.require_item("backup.apiKeySecretRef", &Item::named(own, KEY)).await?;
    }
    if let Some(own) = &backup.ca_secret_ref {
        pass.require_item("backup.caSecretRef", &Item::named(own, AUTHORITIES)).await?;
    }
    Ok(())
}

/// The pod gets the chain's block 0, and none of its keys.
pub(super) fn cron_job(
    builder: Builder,
    spec: &SubChainSpec,
    backup: &Backup,
    identity: &str,
) -> Manifest {
    let (chain, claim) = (&builder.owner.name, &backup.claim_ref.name);
    let url = backup.url.clone().unwrap_or_else(|| builder.rest_url(ORDERING));
    let mut mount = Mount::new(BACKUP).item(GENESIS, &Item::new(identity, GENESIS));
    let mut arguments = vec![
        "chain".into(),
        "backup".into(),
        format!("{}/{chain}", claim_path(claim)),
        format!("--chain={chain}"),
        format!("--url={url}"),
        format!("--genesis={}", path(BACKUP, GENESIS).display()),
        "--patience=2m".into(),
    ];
    let with_authority = match &backup.ca_secret_ref {
        Some(own) => Some(mount.clone().item(AUTHORITIES, &Item::named(own, AUTHORITIES))),
        None => builder.with_rest_authority(&mount).filter(|_| backup.url.is_none()),
    };
    if let Some(with_authority) = with_authority {
        mount = with_authority;
        arguments.push(format!("--ca-cert={}", path(BACKUP, AUTHORITIES).display()));
    }
    let generated = || Item::new(builder.owner.child(API_KEYS), KEY);
    let key =
        backup.api_key_secret_ref.as_ref().map_or_else(generated, |own| Item::named(own, KEY));
    let source = json!({"secretKeyRef": {"name": key.secret, "key": key.key}});
    let mut job = builder.job(Task {
        component: BACKUP,
        resources: &spec.resources,
        arguments,
        environment: Some(json!([{"name": "SELVAGE_API_KEY", "valueFrom": source}])),
        mount,
        claims: vec![(claim.clone(), false)],
    });
    // Runs never overlap, so one that could not start, as with a bad image, would be the last.
    let allowed = backup.stale_after.parse::<Interval>().unwrap_or_default();
    job["activeDeadlineSeconds"] = json!(allowed.0.max(DEADLINE_MIN).as_secs());
    let spec = json!({
        "schedule": backup.schedule,
        "concurrencyPolicy": "Forbid",
        "successfulJobsHistoryLimit": 1,
        "jobTemplate": {"spec": job},
    });
    builder.owner.manifest(Kind::CronJob, BACKUP, BACKUP, json!({ "spec": spec }))
}

/// Looks at the CronJob, and tells the metrics when its backup falls due.
pub(super) fn observe(pass: &Pass<'_>, spec: &SubChainSpec) -> Freshness {
    let cron_job = pass.objects.cached(Kind::CronJob, &pass.owner.child(BACKUP));
    let Some((backup, cron_job)) = spec.backup.as_ref().zip(cron_job) else {
        return Freshness::default();
    };
    let (last, due) = times(&cron_job, backup);
    metrics::backup_due(&cron_job, due);
    let stale = due.filter(|due| SystemTime::from(*due) < pass.now).map(|_| {
        let trouble = pass.pods(BACKUP).into_iter().rev().find_map(|pod| pod.trouble);
        let look = || format!("see `kubectl describe cronjob {}`", pass.owner.child(BACKUP));
        let why = trouble.map_or_else(look, |problem| problem.message);
        Problem::new(
            "BackupStale",
            format!("no backup has succeeded for {}; {why}", backup.stale_after),
        )
    });
    Freshness { last: last.map(Time), stale }
}

/// When the last good backup ended, and by when the next must. The first counts from the schedule's
/// own start.
fn times(cron_job: &DynamicObject, backup: &Backup) -> (Option<Timestamp>, Option<Timestamp>) {
    let last =
        cron_job.data["status"]["lastSuccessfulTime"].as_str().and_then(|it| it.parse().ok());
    let since = last.or(cron_job.metadata.creation_timestamp.as_ref().map(|time| time.0));
    let allowed = backup.stale_after.parse::<Interval>().ok();
    (last, since.zip(allowed).and_then(|(since, allowed)| since.checked_add(allowed.0).ok()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_backup_that_has_never_run_falls_due_too() {
        let backup = serde_json::from_value(json!({"claimRef": {"name": "b"}})).unwrap();
        let at = |hour: u32| format!("2026-03-01T{hour:02}:00:00Z");
        for (last, due) in [(None, 4), (Some(at(5)), 8)] {
            let object = json!({"metadata": {"creationTimestamp": at(1)}, "status": {"lastSuccessfulTime": last}});
            let expected = (last.map(|time| time.parse().unwrap()), at(due).parse().ok());
            assert_eq!(times(&serde_json::from_value(object).unwrap(), &backup), expected);
        }
    }
}
