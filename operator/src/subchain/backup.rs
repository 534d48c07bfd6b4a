//! Builds the CronJob that backs a SubChain up, and checks whether the backup is stale.

use std::time::{Duration, SystemTime};

use k8s_openapi::{api::batch::v1::CronJobStatus, jiff::Timestamp};
use kube::api::DynamicObject;
use selvage_config::Interval;
use selvage_identity::file::GENESIS;

use super::checks::BACKUP_CHECK;
use crate::{
    api::{Backup, SubChainSpec},
    context::Context,
    error::{Problem, Result},
    k8s::k8s,
    kind::Kind,
    manifest::{Builder, Mount, PodConfig, claim_path, path, secret_variable},
    names::PUBLIC_KEYS,
    object::{Manifest, typed_status},
    secret_data::{CA, SecretKey},
};

/// The name of the component, which is also the suffix of its CronJob.
pub(crate) const BACKUP: &str = "backup";
const KEY: &str = "key";
/// The shortest deadline for a backup run, however short `staleAfter` is.
const DEADLINE_MIN: Duration = Duration::from_secs(3600);

/// The state of a chain's backups.
#[derive(Default)]
pub(crate) struct BackupState {
    /// When the last successful backup ended.
    pub(super) last: Option<Timestamp>,
    /// When the backup becomes stale, unless another succeeds first.
    pub(crate) due: Option<Timestamp>,
    pub(super) stale: Option<Problem>,
}

/// Checks the Secrets that the backup refers to. Without this check, its pods would wait for a
/// missing Secret and the chain's status would not say why.
pub(super) async fn check_secrets(ctx: &Context<'_>, spec: &SubChainSpec) -> Result<()> {
    let Some(backup) = &spec.backup else { return Ok(()) };
    ctx.check_key("backup.apiKeySecretRef", &backup.api_key_secret_ref, KEY).await?;
    ctx.check_key("backup.caSecretRef", &backup.ca_secret_ref, CA).await
}

/// Returns the backup's CronJob. Its pod mounts the chain's genesis block, but none of its private
/// keys.
pub(super) fn cron_job(
    builder: Builder,
    spec: &SubChainSpec,
    backup: &Backup,
    generated_key: &SecretKey,
) -> Manifest {
    let claim = &backup.claim_ref.name;
    let genesis = SecretKey::new(builder.owner.child(PUBLIC_KEYS), GENESIS);
    let mount = Mount::new(BACKUP).key(GENESIS, &genesis);
    let (flags, mount) = builder.rest_client(mount, &backup.url, &backup.ca_secret_ref);
    let mut arguments = vec![
        "chain".into(),
        "backup".into(),
        directory(builder, backup),
        format!("--genesis={}", path(BACKUP, GENESIS).display()),
        "--patience=2m".into(),
    ];
    arguments.extend(flags);
    let generated = || generated_key.clone();
    let key =
        backup.api_key_secret_ref.as_ref().map_or_else(generated, |own| SecretKey::of(own, KEY));
    let mut pod = k8s!(PodConfig { component: BACKUP, resources: &spec.resources });
    pod.mounts.push(mount);
    pod.add_variable(secret_variable("SELVAGE_API_KEY", &key));
    let mut job = builder.job(pod, arguments, &[(claim.clone(), false)]);
    // Runs never overlap. Without a deadline, a run that cannot start, for example because of a bad
    // image, would block all later runs.
    let allowed = backup.stale_after.parse::<Interval>().map_or(DEADLINE_MIN, |it| it.0);
    job.active_deadline_seconds = Some(allowed.max(DEADLINE_MIN).as_secs().cast_signed());
    builder.prefer_node_of(&mut job, BACKUP_CHECK);
    builder.cron_job(BACKUP, &backup.schedule, job)
}

/// Returns the backup's directory in a Job that mounts its claim.
pub(super) fn directory(builder: Builder, backup: &Backup) -> String {
    format!("{}/{}", claim_path(&backup.claim_ref.name), builder.owner.name)
}

/// Reads the state of the backups from the cached CronJob.
pub(crate) fn observe(ctx: &Context<'_>, spec: &SubChainSpec) -> BackupState {
    let cron_job = ctx.objects.cached(Kind::CronJob, &ctx.owner.child(BACKUP));
    let Some((backup, cron_job)) = spec.backup.as_ref().zip(cron_job) else {
        return BackupState::default();
    };
    let (last, due) = times(&cron_job, backup);
    let stale = due.filter(|due| SystemTime::from(*due) < ctx.now).map(|_| {
        let fault = ctx.pods(BACKUP).into_iter().rev().find_map(|pod| pod.fault);
        let hint = || format!("see `kubectl describe cronjob {}`", ctx.owner.child(BACKUP));
        let why = fault.map_or_else(hint, |problem| problem.message);
        let message = format!("no backup has succeeded for {}; {why}", backup.stale_after);
        Problem::new("BackupStale", message)
    });
    BackupState { last, due, stale }
}

/// Returns when the last successful backup ended, and when the next one is due. Before the first
/// success, the time counts from the creation of the CronJob.
fn times(cron_job: &DynamicObject, backup: &Backup) -> (Option<Timestamp>, Option<Timestamp>) {
    let last = typed_status::<CronJobStatus>(cron_job).last_successful_time.map(|time| time.0);
    let since = last.or(cron_job.metadata.creation_timestamp.as_ref().map(|time| time.0));
    let allowed = backup.stale_after.parse::<Interval>().ok();
    (last, since.zip(allowed).and_then(|(since, allowed)| since.checked_add(allowed.0).ok()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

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
