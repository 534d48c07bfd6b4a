//! Reconciles a SubChain.

mod access;
mod admin;
pub(crate) mod archive;
pub(crate) mod backup;
pub(crate) mod build;
mod changes;
pub(crate) mod checks;
mod client_keys;
pub(crate) mod identity;
mod links;
mod membership;
mod organisations;
mod reconfiguration;
pub(crate) mod restore;
pub(crate) mod webhooks;
mod witnesses;

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use selvage_proto::selvage::v1::Declaration;

use self::{
    admin::AdminClients,
    build::Surroundings,
    identity::{Identity, PODS_MAX},
    membership::{FoundingStep, Replica},
    reconfiguration::Report,
};
use crate::{
    api::{ArchiveStatus, SubChainSpec, SubChainStatus},
    certificates::{self, Leaf},
    context::{Context, source_of, spec_of, status_of},
    error::{Error, Problem, Result, UPDATING},
    health::Component,
    kind::Kind,
    manifest::Builder,
    names::{API_KEYS_SECRET, ORDERING, ORDERING_PORT},
    rollout,
    status::Observations,
    volumes,
};

/// Reconciles a SubChain, and returns the delay until it should be reconciled again.
pub(crate) async fn reconcile(ctx: &mut Context<'_>) -> Result<Duration> {
    let spec = match spec_of(ctx.resource).and_then(validate) {
        Ok(spec) => spec,
        Err(problem) => return ctx.finish_invalid(problem).await,
    };
    let owner = ctx.owner.clone();
    let builder = Builder { owner: &owner, spec: &spec.common, operator: ctx.settings };
    let desired = Declaration {
        members: (0..spec.replicas)
            .map(|n| build::member(&owner, &admin::pod_name(ctx, n)).to_string())
            .collect(),
        lockdown: spec.lockdown || restore::lacks_consent(&spec).is_some(),
    };

    // The surroundings, the certificates and the identity come first. Running pods and the
    // operator's calls to them need these even if the rest of the spec cannot be applied.
    let leaves = [Leaf { secret: owner.certificate(ORDERING), names: build::dns_names(builder) }];
    let (mut published, mut certified, mut identity) =
        (Ok(Surroundings::default()), Ok(()), Ok(None));
    if !ctx.is_paused() {
        published = publish_surroundings(ctx).await;
        certified = certificates::ensure(ctx, &spec.common.tls, &leaves).await;
        identity = Identity::resolve(ctx, &spec).await.map(Some);
    }
    let committers = published.as_ref().map_or(1, |surroundings| surroundings.committers);
    let mut webhook_versions = webhooks::Versions::new();
    let applied = match (certified.and(published), &mut identity) {
        (Ok(surroundings), Ok(Some(identity))) => {
            apply(ctx, builder, &spec, identity, surroundings, &mut webhook_versions).await
        }
        (prepared, _) => prepared.map(drop),
    };
    let ordering = ctx.component(Kind::StatefulSet, ORDERING);
    let count =
        ordering.workload.as_ref().map_or(spec.replicas, |set| set.desired.clamp(1, PODS_MAX));
    let mut clients = AdminClients::connect(ctx, &spec.common.tls, count).await;
    // The StatefulSet of the ordering pods is applied after everything that they need, and before
    // the webhooks and the backup, whose faults must not hold the chain up.
    let has_pods_applied = ctx.applied.contains_key(&(Kind::StatefulSet, ordering.object.clone()));
    let mut outcome = match (&mut identity, &applied) {
        (Ok(Some(identity)), _) if has_pods_applied => {
            advance_membership(ctx, identity, &mut clients, &desired).await.and(applied)
        }
        // A lockdown starts even if the rest of the spec cannot be applied. It ends only when the
        // whole spec can be.
        (Ok(Some(identity)), Err(_)) if spec.lockdown => {
            clients.lock_down(identity).await;
            applied
        }
        _ => applied,
    };
    let previous: SubChainStatus = status_of(ctx.resource);
    let mut report = Report::of(&previous);
    match identity {
        // Like a lockdown, the rotation of a leaked key must not wait for the rest of the spec.
        Ok(Some(mut identity)) if !matches!(outcome, Err(Error::Stale)) => {
            let wanted = (&spec, committers);
            let changed =
                reconfiguration::advance(ctx, wanted, &mut identity, &clients, &mut report);
            outcome = outcome.and(changed.await);
        }
        identity => outcome = identity.and(outcome),
    }

    let (leader, replicas) = (membership::leader(&clients.replicas), &clients.replicas);
    let mut observed = observe(&ordering, replicas, &desired);
    observed.dns_names = build::dns_names(builder);
    let backups = backup::observe(ctx, &spec);
    let awaiting_consent = restore::lacks_consent(&spec).filter(|_| observed.unavailable.is_none());
    let [backup_check, archive_check] =
        [checks::BACKUP_CHECK, checks::ARCHIVE_CHECK].map(|name| checks::observe(ctx, name));
    let reported = archive::status(replicas);
    let problems = [
        awaiting_consent,
        report.unready,
        reported.as_ref().and_then(archive::problem),
        backups.stale,
    ];
    let problems = problems.into_iter().chain([archive_check.failed, backup_check.failed]);
    observed.unready = observed.unready.or(problems.flatten().next());
    let archive = spec.archive.as_ref().and(reported.or(previous.archive));
    let webhooks = webhooks::observe(ctx, &spec, &webhook_versions).await;
    let witnessing = match leader {
        Some((_, status)) => status.witnessing.as_ref().map(witnesses::status),
        None => previous.witnessing,
    };
    ctx.finish(outcome, observed, |summary| SubChainStatus {
        summary,
        ready: Some(format!("{}/{}", ordering.ready(), spec.replicas)),
        replicas: ordering.pods.len() as u32,
        ready_replicas: ordering.ready(),
        selector: Some(owner.selector_text(ORDERING)),
        leader: leader.map(|(replica, _)| replica.pod.clone()),
        height: membership::answers(replicas).map(|status| status.height).max().or(previous.height),
        // Release 0.1.0 reports no level.
        format_level: leader
            .map(|(_, status)| status.format_level.max(1))
            .or(previous.format_level),
        config: report.config,
        pending_changes: report.pending,
        keys_added_time: report.keys_added,
        witnessing,
        audience: (!spec.access.service_accounts.is_empty()).then(|| access::audience(&owner)),
        last_backup_time: backups.last.map(Time),
        last_backup_check_time: backup_check.last,
        archive: archive.map(|it| ArchiveStatus { last_check_time: archive_check.last, ..it }),
        restored: spec.restore.as_ref().map(|_| restore::is_done(ctx)),
        webhooks,
        endpoint: Some(builder.rest_url(ORDERING)),
        grpc_endpoint: Some(builder.address(ORDERING, ORDERING_PORT).to_string()),
    })
    .await
}

/// Checks `replicas` again, because the resource may have been stored under a looser schema.
fn validate(spec: SubChainSpec) -> Result<SubChainSpec, Problem> {
    if !(1..=PODS_MAX).contains(&spec.replicas) {
        return Err(Problem::invalid_spec("set spec.replicas to 1, 3, 5, 7 or 9"));
    }
    Ok(spec)
}

/// Updates the ConfigMap with the replicas' surroundings, and returns them. An outdated UID would
/// hide from a replica that its volume was restored from a snapshot, so this step does not depend on
/// the rest of the spec.
async fn publish_surroundings(ctx: &Context<'_>) -> Result<Surroundings> {
    let committers = ctx.objects.find(Kind::Committer, |committer| {
        source_of(committer) == Some(&ctx.owner.name)
            && committer.metadata.deletion_timestamp.is_none()
    });
    let claim_uids = volumes::claim_uids(ctx, ORDERING).await?;
    let surroundings = Surroundings { claim_uids, committers: committers.len() };
    let manifest = build::claims(&ctx.owner, &surroundings);
    let current = ctx.objects.cached(Kind::ConfigMap, &manifest.name);
    if current.is_some_and(|it| ctx.owns(&it)) && ctx.objects.up_to_date(&manifest).is_none() {
        ctx.objects.apply(&manifest).await?;
    }
    Ok(surroundings)
}

/// Looks up what the spec refers to, and applies the children. The result of looking up the
/// webhooks' Secrets is left in `webhook_versions`.
async fn apply(
    ctx: &mut Context<'_>,
    builder: Builder<'_>,
    spec: &SubChainSpec,
    identity: &mut Identity,
    surroundings: Surroundings,
    webhook_versions: &mut webhooks::Versions,
) -> Result<()> {
    links::validate(&ctx.owner, spec)?;
    ctx.check_common_secrets(builder.spec).await?;
    backup::check_secrets(ctx, spec).await?;
    witnesses::check_secrets(ctx, spec).await?;
    let archive_version = archive::resolve(ctx, spec).await?;
    let api_keys =
        ctx.api_keys(builder.spec, (API_KEYS_SECRET, ORDERING), spec.storage.when_deleted).await?;
    let backup_key = client_keys::resolve(ctx, spec).await?;
    *webhook_versions = webhooks::resolve(ctx, builder, spec).await?;

    let restore_job = restore::advance(ctx, builder, spec).await?;

    let pods = identity.pods().max(spec.replicas);
    identity.record_pods(ctx, pods).await?;
    let resolved = build::Resolved {
        identity_version: identity.version(),
        api_keys,
        backup_key,
        token_issuer: access::resolve(ctx, &spec.access).await?,
        zk_key_version: links::resolve(ctx, spec).await?,
        archive_version,
        pods,
        surroundings,
        webhooks: webhook_versions.clone(),
    };
    let mut manifests = build::manifests(builder, spec, &resolved)?;
    manifests.extend(restore_job);
    // Compiling the rules is expensive, so it is done only when a ConfigMap is about to change.
    let mut settings = manifests.iter().filter(|manifest| manifest.kind == Kind::ConfigMap);
    if settings.any(|manifest| ctx.objects.up_to_date(manifest).is_none()) {
        build::check_certification(&spec.certification)?;
    }
    ctx.apply(manifests).await?;
    webhooks::advance_rollouts(ctx, spec).await
}

/// Advances any rollout, founds the chain if it is new, and declares its members to the leader.
async fn advance_membership(
    ctx: &Context<'_>,
    identity: &mut Identity,
    clients: &mut AdminClients,
    desired: &Declaration,
) -> Result<()> {
    let leader = membership::leader(&clients.replicas).map(|(replica, _)| replica.pod.as_str());
    rollout::advance(ctx, ORDERING, leader).await?;

    match membership::founding(identity.founder(), &clients.replicas) {
        FoundingStep::Wait => return Ok(()),
        FoundingStep::Lost => {
            let message = format!(
                "this chain was founded before, and every volume is empty; restore it, or \
                 delete the SubChain, its claims and the Secret {:?} to start a new chain",
                identity.name()
            );
            return Err(Problem::new("VolumesLost", message).into());
        }
        FoundingStep::Found { index, founder } => {
            identity.record_founder(ctx, founder).await?;
            if clients.found(identity, index, founder).await {
                let note = format!("pod {} founded the chain", clients.replicas[index].pod);
                ctx.event("Founded", &note).await;
            }
        }
        FoundingStep::Done { founder } => {
            identity.record_founder(ctx, founder).await?;
            clients.declare_to_lone_replicas(identity, desired).await;
        }
    }

    // Pods are removed only on the basis of the reply to a declaration. A status read earlier could
    // miss a membership change that was still in progress.
    match clients.declare(identity, desired).await {
        Ok(status) => {
            let needed = membership::pods_needed(&status, &clients.replicas)
                .max(desired.members.len() as u32);
            identity.record_pods(ctx, needed).await?;
        }
        Err(why) => tracing::debug!("cannot declare the members of {}: {why}", ctx.owner.name),
    }
    Ok(())
}

fn observe(ordering: &Component, replicas: &[Replica], desired: &Declaration) -> Observations {
    let leader = membership::leader(replicas).map(|(_, status)| status);
    let fault = ordering.fault().or_else(|| membership::fault(replicas));
    let surplus = (ordering.desired() as usize > desired.members.len())
        .then(|| Problem::new(UPDATING, "pods are leaving the chain"));
    let running = ordering.pods.iter().filter(|pod| pod.address.is_some()).count();
    let missing = ordering.pending().filter(|_| running <= replicas.len() / 2);
    Observations {
        unavailable: leader
            .is_none()
            .then(|| fault.clone().or(missing).unwrap_or_else(|| membership::leaderless(replicas))),
        unready: fault
            .or_else(|| membership::pending(leader?, desired).or(surplus).or(ordering.pending())),
        locked_down: leader.is_some_and(|status| status.lockdown),
        has_pods: !ordering.pods.is_empty(),
        dns_names: Vec::new(),
    }
}
