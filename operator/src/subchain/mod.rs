//! A pass over a SubChain.

mod admin;
mod backup;
pub(crate) mod build;
pub(crate) mod identity;
mod links;
mod membership;
pub(crate) mod restore;

use std::{collections::BTreeMap, time::Duration};

use selvage_proto::selvage::v1::Declaration;

use self::{
    admin::Survey,
    identity::{Identity, PODS_MAX},
    membership::{Founding, Replica},
};
use crate::{
    api::{SubChainSpec, SubChainStatus},
    certificates::{self, Leaf},
    cluster::Kind,
    error::{Error, Problem},
    health::{Component, UPDATING},
    manifest::{Builder, Port},
    pass::{Pass, spec_of, status_of},
    report::Findings,
    rollout, volumes,
};

/// The one component, and the suffix of its StatefulSet and its Service for clients.
pub(crate) const ORDERING: &str = "ordering";
pub(crate) const GRPC: Port = Port::grpc(7050);
/// The suffix of the Secret with generated API keys.
pub(crate) const API_KEYS: &str = "api-keys";

pub(crate) async fn reconcile(pass: &mut Pass<'_>) -> Result<Duration, Error> {
    let spec = match spec_of(pass.resource).and_then(validate) {
        Ok(spec) => spec,
        Err(problem) => return pass.refuse(problem).await,
    };
    let owner = pass.owner.clone();
    let builder = Builder { owner: &owner, spec: spec.common(), operator: pass.settings };
    let wanted = Declaration {
        members: (0..spec.replicas)
            .map(|n| build::member(&owner, &admin::pod_name(pass, n)).to_string())
            .collect(),
        lockdown: spec.lockdown || restore::lacks_consent(&spec).is_some(),
    };

    // Running pods, and calls on them, need these even while the rest of the spec cannot be applied.
    let claim_uids = match pass.is_paused() {
        true => Ok(BTreeMap::new()),
        false => publish_claims(pass).await,
    };
    let leaves = [Leaf { secret: owner.certificate(ORDERING), names: build::dns_names(builder) }];
    let (certified, mut identity) = match pass.is_paused() {
        true => (Ok(()), Ok(None)),
        false => (
            certificates::keep(pass, &spec.tls, &leaves).await,
            Identity::resolve(pass, &spec).await.map(Some),
        ),
    };
    let applied = match (certified.and(claim_uids), &mut identity) {
        (Ok(uids), Ok(Some(identity))) => apply(pass, builder, &spec, identity, uids).await,
        (prepared, _) => prepared.map(drop),
    };
    let ordering = pass.component(Kind::StatefulSet, ORDERING);
    let count =
        ordering.workload.as_ref().map_or(spec.replicas, |set| set.wanted.clamp(1, PODS_MAX));
    let mut survey = Survey::take(pass, &spec.tls, count).await;
    let outcome = match (identity, &applied) {
        // The CronJob comes last, so without it all that the pods need is in place.
        (
            Ok(Some(identity)),
            Ok(()) | Err(Error::Request { verb: "write", kind: Kind::CronJob, .. }),
        ) => steer(pass, identity, &mut survey, &wanted).await.and(applied),
        // A lockdown cannot wait for the rest of a spec to be mended. Its end can.
        (Ok(Some(identity)), Err(_)) if spec.lockdown => {
            survey.lock_down(&identity).await;
            applied
        }
        (identity, _) => identity.and(applied),
    };

    let (leader, replicas) = (membership::leader(&survey.replicas), &survey.replicas);
    let mut findings =
        Findings { dns_names: build::dns_names(builder), ..findings(&ordering, replicas, &wanted) };
    let backups = backup::observe(pass, &spec);
    let unconsented = restore::lacks_consent(&spec).filter(|_| findings.unavailable.is_none());
    findings.unready = findings.unready.or(unconsented).or(backups.stale);
    let previous: SubChainStatus = status_of(pass.resource);
    pass.finish(outcome, findings, |summary| SubChainStatus {
        summary,
        ready: Some(format!("{}/{}", ordering.ready(), spec.replicas)),
        replicas: ordering.pods.len() as u32,
        ready_replicas: ordering.ready(),
        selector: Some(owner.selector_text(ORDERING)),
        leader: leader.map(|(replica, _)| replica.pod.clone()),
        height: membership::answers(replicas).map(|status| status.height).max().or(previous.height),
        last_backup_time: backups.last,
        restored: spec.restore.as_ref().map(|_| restore::is_done(pass)),
        endpoint: Some(builder.rest_url(ORDERING)),
        grpc_endpoint: Some(builder.address(ORDERING, GRPC).to_string()),
    })
    .await
}

/// What must hold even of a resource that was stored under a looser schema.
fn validate(spec: SubChainSpec) -> Result<SubChainSpec, Problem> {
    if !(1..=PODS_MAX).contains(&spec.replicas) {
        return Err(Problem::new("InvalidSpec", "set spec.replicas to 1, 3, 5, 7 or 9"));
    }
    Ok(spec)
}

/// Brings the pods' list of claims up to date, and returns it. A stale one would vouch for a volume
/// that was restored from a snapshot, so this waits for no other part of the spec.
async fn publish_claims(pass: &Pass<'_>) -> Result<BTreeMap<String, String>, Error> {
    let uids = volumes::claim_uids(pass, ORDERING).await?;
    let manifest = build::claims(&pass.owner, &uids);
    let current = pass.objects.cached(Kind::ConfigMap, &manifest.name);
    if current.is_some_and(|it| pass.owns(&it)) && pass.objects.up_to_date(&manifest).is_none() {
        pass.objects.apply(&manifest).await?;
    }
    Ok(uids)
}

async fn apply(
    pass: &mut Pass<'_>,
    builder: Builder<'_>,
    spec: &SubChainSpec,
    identity: &mut Identity,
    claim_uids: BTreeMap<String, String>,
) -> Result<(), Error> {
    links::validate(&pass.owner, spec)?;
    pass.require_common(builder.spec).await?;
    backup::require(pass, spec).await?;
    let api_keys =
        pass.api_keys(builder.spec, (API_KEYS, ORDERING), spec.storage.when_deleted).await?;

    let restore_job = restore::advance(pass, builder, spec, &identity.name()).await?;

    let pods = identity.pods().max(spec.replicas);
    identity.record_pods(pass, pods).await?;
    let resolved = build::Resolved {
        identity: identity.name(),
        identity_version: identity.version(),
        api_keys,
        zk_key_version: links::resolve(pass, spec).await?,
        pods,
        claim_uids,
    };
    let mut manifests = build::manifests(builder, spec, &resolved)?;
    manifests.extend(restore_job);
    // Compiling rules costs too much for every pass.
    let mut settings = manifests.iter().filter(|manifest| manifest.kind == Kind::ConfigMap);
    if settings.any(|manifest| pass.objects.up_to_date(manifest).is_none()) {
        build::check_certification(&spec.certification)?;
    }
    pass.apply(manifests).await
}

/// Takes the next step with the pods: replacing one, founding the chain, or stating its size.
async fn steer(
    pass: &Pass<'_>,
    mut identity: Identity,
    survey: &mut Survey,
    wanted: &Declaration,
) -> Result<(), Error> {
    let leader = membership::leader(&survey.replicas).map(|(replica, _)| replica.pod.as_str());
    rollout::advance(pass, ORDERING, leader).await?;

    match membership::founding(identity.founder(), &survey.replicas) {
        Founding::Wait => return Ok(()),
        Founding::Lost => {
            let message = format!(
                "this chain was founded before, and every volume is empty; restore it, or \
                 delete the SubChain, its claims and the Secret {:?} to start a new chain",
                identity.name()
            );
            return Err(Problem::new("VolumesLost", message).into());
        }
        Founding::Found { index, founder } => {
            identity.record_founder(pass, founder).await?;
            if survey.found(&identity, index, founder).await {
                pass.tell(
                    "Founded",
                    &format!("pod {} founded the chain", survey.replicas[index].pod),
                )
                .await;
            }
        }
        Founding::Done { founder } => {
            identity.record_founder(pass, founder).await?;
            survey.declare_to_lone_replicas(&identity, wanted).await;
        }
    }

    // Only the answer to a declaration is certain to be the leader's last word on the members.
    match survey.declare(&identity, wanted).await {
        Ok(status) => {
            let needed =
                membership::pods_needed(&status, &survey.replicas).max(wanted.members.len() as u32);
            identity.record_pods(pass, needed).await?;
        }
        Err(why) => tracing::debug!("cannot declare the members of {}: {why}", pass.owner.name),
    }
    Ok(())
}

fn findings(ordering: &Component, replicas: &[Replica], wanted: &Declaration) -> Findings {
    let leader = membership::leader(replicas).map(|(_, status)| status);
    let trouble = ordering.trouble().or_else(|| membership::fault(replicas));
    let surplus = (ordering.wanted() as usize > wanted.members.len())
        .then(|| Problem::new(UPDATING, "pods are leaving the chain"));
    let running = ordering.pods.iter().filter(|pod| pod.address.is_some()).count();
    let missing = ordering.shortfall().filter(|_| running <= replicas.len() / 2);
    Findings {
        unavailable: leader.is_none().then(|| {
            trouble.clone().or(missing).unwrap_or_else(|| membership::leaderless(replicas))
        }),
        unready: trouble
            .or_else(|| membership::pending(leader?, wanted).or(surplus).or(ordering.shortfall())),
        locked_down: leader.is_some_and(|status| status.lockdown),
        has_pods: !ordering.pods.is_empty(),
        dns_names: Vec::new(),
    }
}
