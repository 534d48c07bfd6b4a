//! Builds the CronJobs that read all of a chain's backup and archive, and reads their results.

use k8s_openapi::{api::batch::v1::CronJobStatus, apimachinery::pkg::apis::meta::v1::Time};
use selvage_config::Interval;
use selvage_identity::file::GENESIS;

use super::{archive, backup};
use crate::{
    api::{Archive, Backup, Check, SubChainSpec},
    context::Context,
    error::Problem,
    k8s::{batch, k8s},
    kind::Kind,
    manifest::{Builder, Mount, PodConfig, path},
    names::PUBLIC_KEYS,
    object::{Manifest, typed_status},
    secret_data::SecretKey,
};

/// The names of the two components, which are also the suffixes of their CronJobs. They are short
/// because a CronJob's name has at most 52 characters.
pub(crate) const BACKUP_CHECK: &str = "check-claim";
pub(crate) const ARCHIVE_CHECK: &str = "check-s3";
const MOUNT: &str = "check";

/// The result of a check's latest runs.
#[derive(Default)]
pub(crate) struct CheckState {
    /// When the last successful run ended.
    pub(super) last: Option<Time>,
    /// Why the last scheduled run failed, unless a run has succeeded since.
    pub(crate) failed: Option<Problem>,
}

/// Returns the CronJobs of the checks that are turned on.
pub(super) fn cron_jobs(builder: Builder, spec: &SubChainSpec) -> Vec<Manifest> {
    let of_backup = spec.backup.as_ref().and_then(|it| of_backup(builder, spec, it));
    let of_archive = spec.archive.as_ref().and_then(|it| of_archive(builder, spec, it));
    of_backup.into_iter().chain(of_archive).collect()
}

fn of_backup(builder: Builder, spec: &SubChainSpec, backup: &Backup) -> Option<Manifest> {
    // Release 0.1.0 lacks the command, and checks the whole backup in each of its runs.
    let is_able = builder.operator.is_newer_than_first_release(builder.spec);
    backup.check.enabled.unwrap_or(is_able).then(|| {
        let pod = k8s!(PodConfig { component: BACKUP_CHECK, resources: &spec.resources });
        let claims = [(backup.claim_ref.name.clone(), true)];
        let mut job = job(builder, pod, backup::directory(builder, backup), &claims);
        builder.prefer_node_of(&mut job, backup::BACKUP);
        cron_job(builder, BACKUP_CHECK, &backup.check, job)
    })
}

fn of_archive(builder: Builder, spec: &SubChainSpec, archive: &Archive) -> Option<Manifest> {
    archive.check.enabled.unwrap_or(true).then(|| {
        let mut pod = k8s!(PodConfig { component: ARCHIVE_CHECK, resources: &spec.resources });
        archive::connect(&mut pod, archive);
        let job = job(builder, pod, archive.url.clone(), &[]);
        cron_job(builder, ARCHIVE_CHECK, &archive.check, job)
    })
}

/// Returns the Job that checks the copy at `location`. Its pod mounts the chain's genesis block, but
/// none of its private keys.
fn job(
    builder: Builder,
    mut pod: PodConfig,
    location: String,
    claims: &[(String, bool)],
) -> batch::JobSpec {
    let genesis = SecretKey::new(builder.owner.child(PUBLIC_KEYS), GENESIS);
    pod.mounts.push(Mount::new(MOUNT).key(GENESIS, &genesis));
    let arguments = vec![
        "chain".into(),
        "verify-backup".into(),
        location,
        format!("--chain={}", builder.owner.name),
        format!("--genesis={}", path(MOUNT, GENESIS).display()),
    ];
    builder.job(pod, arguments, claims)
}

fn cron_job(builder: Builder, name: &str, check: &Check, mut job: batch::JobSpec) -> Manifest {
    let timeout = check.timeout.parse::<Interval>().ok();
    job.active_deadline_seconds = timeout.map(|it| it.0.as_secs().cast_signed());
    builder.cron_job(name, &check.schedule, job)
}

/// Reads the state of the check `name` from its cached CronJob.
pub(crate) fn observe(ctx: &Context<'_>, name: &str) -> CheckState {
    let object = ctx.owner.child(name);
    let cached = ctx.objects.cached(Kind::CronJob, &object).filter(|it| ctx.owns(it));
    let status: CronJobStatus = cached.map(|it| typed_status(&it)).unwrap_or_default();
    let failed = has_failed(&status).then(|| {
        let fault = ctx.pods(name).into_iter().rev().find_map(|pod| pod.fault);
        let hint = || format!("see `kubectl describe cronjob {object}`");
        let why = fault.map_or_else(hint, |problem| problem.message);
        let copy = if name == BACKUP_CHECK { "backup" } else { "archive" };
        let message = format!(
            "the check of the {copy} has failed: {why}; to repeat it, run `kubectl create job NAME \
             --from=cronjob/{object}`"
        );
        Problem::new("CheckFailed", message)
    });
    CheckState { last: status.last_successful_time, failed }
}

/// Returns whether a scheduled run has ended without a success since it began.
fn has_failed(status: &CronJobStatus) -> bool {
    let is_running = status.active.as_ref().is_some_and(|jobs| !jobs.is_empty());
    !is_running && status.last_schedule_time > status.last_successful_time
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_check_has_failed_once_its_run_has_ended_without_a_success() {
        let at = |hour: Option<u32>| hour.map(|hour| format!("2026-03-01T{hour:02}:00:00Z"));
        for (scheduled, succeeded, active, expected) in [
            (None, None, 0, false),
            (Some(3), None, 1, false),
            (Some(3), None, 0, true),
            (Some(3), Some(2), 0, true),
            (Some(3), Some(4), 0, false),
        ] {
            let active = vec![json!({"name": "job"}); active];
            let status = json!({"lastScheduleTime": at(scheduled), "lastSuccessfulTime": at(succeeded), "active": active});
            assert_eq!(
                has_failed(&serde_json::from_value(status.clone()).unwrap()),
                expected,
                "{status}"
            );
        }
    }
}
