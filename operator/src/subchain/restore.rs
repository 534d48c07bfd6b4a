//! Restores a SubChain from copies of its blocks, before it has any pod.
//!
//! A Job runs `selvage chain restore`, which writes a replica of a newly founded chain to the first
//! pod's volume. After that the chain is reconciled like any other, except that it stays locked
//! down until the spec sets `restore.allowFork`.

use k8s_openapi::api::batch::v1::JobStatus;
use kube::ResourceExt;
use serde_json::json;

use super::archive;
use crate::{
    api::{Restore, SubChainSpec},
    context::Context,
    error::{Problem, Result, STARTING},
    k8s::{batch::Job, k8s},
    kind::Kind,
    manifest::{Builder, Mount, PodConfig, claim_path, directory},
    names::{ORDERING, ORDERING_KEYS},
    object::{Manifest, typed_status},
    secret_data::digest,
};

const RESTORE: &str = "restore";

/// Returns whether the restore has finished. An existing StatefulSet shows that it has, but the
/// status must record it too, because the StatefulSet is briefly deleted when volumes are expanded.
pub(super) fn is_done(ctx: &Context<'_>) -> bool {
    // This reads the one field, so that no other unreadable field can cause a second restore.
    ctx.resource.data["status"]["restored"] == true
        || !ctx.objects.find(Kind::StatefulSet, |set| ctx.owns(set)).is_empty()
}

/// Advances the restore, and returns an error for as long as the chain's pods must not start. On
/// success it returns the finished Job, which must not be pruned until the StatefulSet is in the
/// cache.
pub(super) async fn advance(
    ctx: &mut Context<'_>,
    builder: Builder<'_>,
    spec: &SubChainSpec,
) -> Result<Option<Manifest>> {
    let Some(restore) = spec.restore.as_ref().filter(|_| !is_done(ctx)) else { return Ok(None) };
    let waiting = |message: String| Err(Problem::new(STARTING, message).into());
    if let Some(pod) = ctx.pods(ORDERING).first() {
        return waiting(format!("the restore is waiting for the old pod {} to stop", pod.name));
    }
    let (first, claims) = (first_claim(builder), ctx.claims(ORDERING));
    if let Some(claim) = claims.iter().find(|it| it.object.metadata.deletion_timestamp.is_some()) {
        let name = claim.object.name_any();
        return waiting(format!("the restore is waiting for claim {name} to be deleted"));
    }
    let own: Vec<_> = claims.iter().map(|claim| claim.object.name_any()).collect();
    if !own.contains(&first) {
        ctx.objects.create(Manifest::new(&first, builder.claim(ORDERING, &spec.storage))).await?;
    }

    let job = job(builder, spec, restore, &own);
    let name = job.name.clone();
    let cached = ctx.objects.cached(Kind::Job, &name);
    let status: JobStatus = cached.map(|job| typed_status(&job)).unwrap_or_default();
    if status.succeeded > Some(0) {
        return Ok(Some(job));
    }
    ctx.apply(vec![job]).await?;
    let pods = ctx.pods(RESTORE).into_iter();
    let fault = pods.filter(|pod| pod.name.starts_with(&name)).find_map(|pod| pod.fault);
    if status.failed > Some(0) {
        let why = fault.map_or_else(|| format!("see `kubectl logs job/{name}`"), |it| it.message);
        let message = format!("{why}; change spec.restore, or delete Job {name} to try again");
        return Err(Problem::new("RestoreFailed", message).into());
    }
    fault.map_or_else(
        || waiting(format!("Job {name} is restoring the chain; if it takes too long, see `kubectl describe pod -l job-name={name}`")),
        |problem| Err(problem.into()),
    )
}

/// Returns the problem to report while a restored chain waits for `restore.allowFork`.
pub(super) fn lacks_consent(spec: &SubChainSpec) -> Option<Problem> {
    spec.restore.as_ref().filter(|restore| !restore.allow_fork).map(|_| {
        let message = "the restored chain is locked down, because a new block forks it if it once had \
                       more blocks than status.height; to allow that, set spec.restore.allowFork";
        Problem::new("AwaitingConsent", message)
    })
}

fn first_claim(builder: Builder) -> String {
    format!("data-{}-0", builder.owner.child(ORDERING))
}

/// Returns the restore's Job. A Job's spec is immutable, so its name contains a hash of the spec.
///
/// `own` lists the chain's existing claims. The Job reads their old replicas as further copies, and
/// then moves that data aside so that their pods can join the restored chain.
pub(crate) fn job(
    builder: Builder,
    spec: &SubChainSpec,
    restore: &Restore,
    own: &[String],
) -> Manifest {
    let first = first_claim(builder);
    let mut claims: Vec<_> = own.iter().chain([&first]).map(|name| (name.clone(), false)).collect();
    claims.extend(restore.claim_refs.iter().map(|claim| (claim.name.clone(), true)));
    claims.sort();
    claims.dedup_by(|later, earlier| later.0 == earlier.0);
    let mut arguments = Vec::from(["chain", "restore", "--managed", "--replace"].map(String::from));
    arguments.extend([
        format!("--chain={}", builder.owner.name),
        format!("--identity={}", directory("identity")),
        format!("--data={}", claim_path(&first)),
    ]);
    arguments.extend(claims.iter().map(|(name, _)| format!("--from={}", claim_path(name))));
    arguments.extend(restore.allow_fork.then(|| "--allow-fork".into()));
    let mut pod = k8s!(PodConfig { component: RESTORE, resources: &spec.resources });
    if let Some(archive) = spec.archive.as_ref().filter(|_| restore.from_archive) {
        arguments.push(format!("--from={}", archive.url));
        arguments.push(format!("--keep-bytes={}", archive.keep_bytes));
        archive::connect(&mut pod, archive);
    }
    pod.mounts.push(Mount::new("identity").secret(&builder.owner.child(ORDERING_KEYS)));
    let spec = builder.job(pod, arguments, &claims);
    // The hash includes the UID, so that a recreated SubChain never mistakes its predecessor's Job
    // for its own.
    let suffix =
        format!("{RESTORE}-{:.6}", digest(format!("{}{}", builder.owner.uid, json!(spec))));
    builder.owner.manifest(&suffix, RESTORE, k8s!(Job { spec }))
}
