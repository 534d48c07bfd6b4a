//! Gives a chain's pods their archive, and reads what the replicas report of it.

use selvage_config::{self as config, ByteSize};

use super::membership::Replica;
use crate::{
    api::{Archive, ArchiveStatus, SubChainSpec},
    context::Context,
    error::{Problem, Result},
    manifest::{PodConfig, secret_variable, variable},
    secret_data::SecretKey,
};

/// The entries of the archive's Secret, which become variables with the same names.
const KEYS: [&str; 2] = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"];
/// A small bound gets segments of this fraction of it, because a volume may exceed it by two.
const SEGMENTS_PER_BOUND: u64 = 8;
const SEGMENT_BYTES_MIN: ByteSize = ByteSize(4 << 10);

/// Checks the archive's Secret. Returns the version of its keys, or `None` if there is no archive.
pub(super) async fn resolve(ctx: &Context<'_>, spec: &SubChainSpec) -> Result<Option<String>> {
    let Some(archive) = &spec.archive else { return Ok(None) };
    let secret = ctx.require("archive.secretRef", &archive.secret_ref.name, &KEYS).await?;
    Ok(Some(KEYS.map(|key| secret.version(key)).concat()))
}

/// Returns the archive's settings, after the checks that would otherwise stop a pod at its start.
pub(crate) fn settings(archive: &Archive) -> Result<config::Archive, Problem> {
    let invalid =
        |field, why: String| Problem::invalid_spec(format!("spec.archive.{field}: {why}"));
    if let Some(endpoint) = &archive.endpoint {
        reqwest::Url::parse(endpoint).map_err(|why| invalid("endpoint", why.to_string()))?;
        endpoint.parse::<http::Uri>().map_err(|why| invalid("endpoint", why.to_string()))?;
    }
    let keep_bytes = archive.keep_bytes.parse::<ByteSize>();
    let keep_bytes = keep_bytes.map_err(|why| invalid("keepBytes", why.to_string()))?;
    let interval = archive.interval.as_deref().map(str::parse::<config::Interval>).transpose();
    let interval = interval.map_err(|why| invalid("interval", why.to_string()))?;
    let defaults = config::Archive::default();
    Ok(config::Archive {
        url: Some(archive.url.clone()),
        keep_bytes,
        segment_bytes: segment_bytes(keep_bytes),
        interval: interval.unwrap_or(defaults.interval),
        ..defaults
    })
}

/// Returns the size of the segments for a store of blocks with this bound.
pub(crate) fn segment_bytes(keep_bytes: ByteSize) -> ByteSize {
    let largest = config::Archive::default().segment_bytes;
    ByteSize(keep_bytes.0 / SEGMENTS_PER_BOUND).clamp(SEGMENT_BYTES_MIN, largest)
}

/// Adds the variables with which a service or a command reaches the bucket.
pub(super) fn connect(pod: &mut PodConfig, archive: &Archive) {
    for key in KEYS {
        pod.add_variable(secret_variable(key, &SecretKey::new(&archive.secret_ref.name, key)));
    }
    for (name, value) in [("AWS_ENDPOINT_URL", &archive.endpoint), ("AWS_REGION", &archive.region)]
    {
        value.iter().for_each(|value| pod.add_variable(variable(name, value)));
    }
}

/// Combines the replicas' reports. Returns `None` if none has reported on an archive.
pub(super) fn status(replicas: &[Replica]) -> Option<ArchiveStatus> {
    let reports = replicas.iter().filter_map(|replica| {
        let report = replica.answer.as_ref().ok()?.archive.as_ref()?;
        let error = || format!("pod {}: {:.600}", replica.pod, report.problem);
        Some(ArchiveStatus {
            height: report.archived_blocks,
            behind_seconds: report.behind_seconds,
            pruned_blocks: report.first_local_block,
            local_bytes: report.local_bytes,
            last_error: (!report.problem.is_empty()).then(error),
            last_check_time: None,
        })
    });
    reports.reduce(|all, one| ArchiveStatus {
        height: all.height.max(one.height),
        behind_seconds: all.behind_seconds.max(one.behind_seconds),
        pruned_blocks: all.pruned_blocks.max(one.pruned_blocks),
        local_bytes: all.local_bytes.max(one.local_bytes),
        last_error: all.last_error.or(one.last_error),
        last_check_time: None,
    })
}

/// Returns the problem of a chain whose archive has this status, if it has one.
pub(super) fn problem(status: &ArchiveStatus) -> Option<Problem> {
    let why = status.last_error.as_ref()?;
    let message = format!("the archive is failing, so volumes may grow past keepBytes: {why}");
    Some(Problem::new("ArchiveFailing", message))
}

#[cfg(test)]
mod tests {
    use selvage_proto::selvage::v1::{self, ReplicaStatus};
    use serde_json::json;

    use super::*;
    use crate::{api::without_nulls, dial::CallError};

    #[test]
    fn the_status_shows_the_fullest_volume_and_any_pods_fault() {
        let replica = |pod: &str, archive: Option<_>| Replica {
            pod: pod.into(),
            address: pod.into(),
            answer: archive
                .map(|archive| ReplicaStatus { archive, ..Default::default() })
                .ok_or(CallError::TimedOut),
        };
        let report = |archived_blocks, first_local_block, local_bytes, problem: &str| {
            let (problem, rest) = (problem.into(), v1::ArchiveStatus::default());
            Some(v1::ArchiveStatus {
                archived_blocks,
                first_local_block,
                local_bytes,
                problem,
                ..rest
            })
        };
        let replicas = [
            replica("down", None),
            replica("old", Some(None)),
            replica("leader", Some(report(9, 6, 100, ""))),
            replica("cut-off", Some(report(7, 2, 500, "timed out"))),
        ];
        assert_eq!(status(&replicas[..2]), None);
        assert_eq!(problem(&status(&replicas[..3]).unwrap()), None);
        let all = status(&replicas).unwrap();
        assert_eq!(problem(&all).unwrap().reason, "ArchiveFailing");
        let expected = json!({"height": 9, "behindSeconds": 0, "prunedBlocks": 6, "localBytes": 500, "lastError": "pod cut-off: timed out"});
        assert_eq!(without_nulls(json!(all)), expected);
    }
}
