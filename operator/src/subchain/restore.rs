//! Filling a SubChain's first volume from copies of the chain, before it has any pod.
//!
//! A Job runs `selvage chain restore`, which leaves a replica that has founded the chain anew. From
//! there on the chain is like any other, but that it stays locked down until the spec consents.

use kube::ResourceExt;
use serde_json::json;

use super::ORDERING;
use crate::{
    api::{Restore, SubChainSpec, SubChainStatus},
    cluster::Kind,
    error::{Error, Problem},
    health::STARTING,
    manifest::{
        Builder, Manifest,
        job::{Task, claim_path},
        pod::Mount,
        workload::claim_spec,
    },
    pass::{Pass, status_of},
    secrets::digest,
};

const RESTORE: &str = "restore";

/// Whether the first volume has been filled. Only the status remembers that for good: the
/// StatefulSet is gone for a moment whenever volumes grow.
pub(super) fn is_done(pass: &Pass<'_>) -> bool {
    status_of::<SubChainStatus>(pass.resource).restored == Some(true)
        || !pass.objects.find(Kind::StatefulSet, |set| pass.owns(set)).is_empty()
}

/// Takes the restore a step further, and fails for as long as the chain's pods must wait. It gives
/// the finished Job, which must stay until the watches show the StatefulSet.
pub(super) async fn advance(
    pass: &mut Pass<'_>,
    builder: Builder<'_>,
    spec: &SubChainSpec,
    identity: &str,
) -> Result<Option<Manifest>, Error> {
    let Some(restore) = spec.restore.as_ref().filter(|_| !is_done(pass)) else { return Ok(None) };
    let waiting = |message: String| Err(Problem::new(STARTING, message).into());
    if let Some(pod) = pass.pods(ORDERING).first() {
        return waiting(format!("the restore waits for pod {} of the old chain to go", pod.name));
    }
    let (first, claims) = (first_claim(builder), pass.claims(ORDERING));
    if let Some(claim) = claims.iter().find(|it| it.object.metadata.deletion_timestamp.is_some()) {
        return waiting(format!("the restore waits for claim {} to go", claim.object.name_any()));
    }
    let own: Vec<_> = claims.iter().map(|claim| claim.object.name_any()).collect();
    if !own.contains(&first) {
        let body = json!({"metadata": {"labels": pass.owner.labels(ORDERING)}, "spec": claim_spec(&spec.storage)});
        pass.objects.create(Manifest::new(Kind::Claim, &first, body)).await?;
    }

    let job = job(builder, spec, restore, identity, &own);
    let name = job.name.clone();
    let status = pass
        .objects
        .cached(Kind::Job, &name)
        .map(|job| job.data["status"].clone())
        .unwrap_or_default();
    if status["succeeded"].as_u64() > Some(0) {
        return Ok(Some(job));
    }
    pass.apply(vec![job]).await?;
    let trouble = pass
        .pods(RESTORE)
        .into_iter()
        .filter(|pod| pod.name.starts_with(&name))
        .find_map(|pod| pod.trouble);
    if status["failed"].as_u64() > Some(0) {
        let why = trouble.map_or_else(|| format!("see `kubectl logs job/{name}`"), |it| it.message);
        let message = format!("{why}; change spec.restore, or delete Job {name} to try again");
        return Err(Problem::new("RestoreFailed", message).into());
    }
    trouble.map_or_else(
        || waiting(format!("Job {name} restores the chain; if that lasts, see `kubectl describe pod -l job-name={name}`")),
        |problem| Err(problem.into()),
    )
}

/// Why a restored chain is locked down, if that is for want of consent.
pub(super) fn lacks_consent(spec: &SubChainSpec) -> Option<Problem> {
    spec.restore.as_ref().filter(|restore| !restore.allow_fork).map(|_| {
        let message = "the chain is restored and locked down, as its next block forks it if it ever \
                       had more than status.height; to go on, set spec.restore.allowFork";
        Problem::new("AwaitingConsent", message)
    })
}

fn first_claim(builder: Builder) -> String {
    format!("data-{}-0", builder.owner.child(ORDERING))
}

/// A Job cannot change, so its name follows its spec. `own` are the chain's claims: their old
/// replicas count as copies, and are then set aside so that they can join the new chain.
pub(crate) fn job(
    builder: Builder,
    spec: &SubChainSpec,
    restore: &Restore,
    identity: &str,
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
        format!("--identity={}", Mount::directory("identity").display()),
        format!("--data={}", claim_path(&first)),
    ]);
    arguments.extend(claims.iter().map(|(name, _)| format!("--from={}", claim_path(name))));
    arguments.extend(restore.allow_fork.then(|| "--allow-fork".into()));
    let mount = Mount::new("identity").secret(identity);
    let resources = &spec.resources;
    let spec = builder.job(Task {
        component: RESTORE,
        resources,
        arguments,
        environment: None,
        mount,
        claims,
    });
    // With the uid, a SubChain that is applied anew never takes its predecessor's Job for its own.
    let suffix = format!("{RESTORE}-{:.6}", digest(format!("{}{spec}", builder.owner.uid)));
    builder.owner.manifest(Kind::Job, &suffix, RESTORE, json!({ "spec": spec }))
}
