//! A pass over a Committer.

pub(crate) mod build;
pub(crate) mod database;
mod identities;
pub(crate) mod source;

use std::time::Duration;

use selvage_proto::committerpb::block_query_service_client::BlockQueryServiceClient;

use crate::{
    api::{CommitterSpec, CommitterStatus, ComponentStatus, SubChainStatus},
    certificates,
    cluster::Kind,
    dial::{Dialer, answer},
    error::{Error, Problem},
    health::Component,
    manifest::{Builder, Port},
    pass::{Pass, spec_of, status_of},
    report::Findings,
    rollout,
};

const SIDECAR: &str = "sidecar";
const COORDINATOR: &str = "coordinator";
const VERIFIER: &str = "verifier";
const VC: &str = "vc";
const QUERY: &str = "query";
const POSTGRES: &str = "postgres";

pub(crate) const SIDECAR_PORT: Port = Port::grpc(4001);
const QUERY_PORT: Port = Port::grpc(7001);

/// Each depends only on those before it, so the first that is unwell is the likeliest cause.
const COMPONENTS: [(Kind, &str); 6] = [
    (Kind::StatefulSet, POSTGRES),
    (Kind::Deployment, VC),
    (Kind::Deployment, VERIFIER),
    (Kind::Deployment, COORDINATOR),
    (Kind::StatefulSet, SIDECAR),
    (Kind::Deployment, QUERY),
];

pub(crate) async fn reconcile(pass: &mut Pass<'_>) -> Result<Duration, Error> {
    let spec: CommitterSpec = match spec_of(pass.resource) {
        Ok(spec) => spec,
        Err(problem) => return pass.refuse(problem).await,
    };
    let owner = pass.owner.clone();
    let builder = Builder { owner: &owner, spec: spec.common(), operator: pass.settings };
    let outcome = if pass.is_paused() { Ok(()) } else { apply(pass, builder, &spec).await };

    let components: Vec<_> = (COMPONENTS.into_iter())
        .filter(|(_, name)| *name != POSTGRES || spec.database.secret_ref.is_none())
        .map(|(kind, name)| pass.component(kind, name))
        .collect();
    let findings =
        Findings { dns_names: identities::dns_names(builder, &spec), ..findings(&components) };
    let previous: CommitterStatus = status_of(pass.resource);
    let committed_height = committed_height(pass, builder).await.or(previous.committed_height);
    let chain = spec
        .source
        .sub_chain_ref
        .as_ref()
        .and_then(|chain| pass.objects.cached(Kind::SubChain, &chain.name));
    let chain_height = chain.and_then(|chain| status_of::<SubChainStatus>(&chain).height);
    let total = |count: fn(&Component) -> u32| components.iter().map(count).sum::<u32>();
    let counts = |component: &Component| ComponentStatus {
        name: component.name.into(),
        replicas: component.wanted(),
        ready_replicas: component.ready(),
    };
    pass.finish(outcome, findings, |summary| CommitterStatus {
        summary,
        ready: Some(format!("{}/{}", total(Component::ready), total(Component::wanted))),
        components: components.iter().map(counts).collect(),
        committed_height,
        lag: chain_height.map(|height| height.saturating_sub(committed_height.unwrap_or(0))),
        endpoint: Some(builder.rest_url(QUERY)),
        query_endpoint: Some(builder.address(QUERY, QUERY_PORT).to_string()),
        sidecar_endpoint: Some(builder.address(SIDECAR, SIDECAR_PORT).to_string()),
    })
    .await
}

async fn apply(
    pass: &mut Pass<'_>,
    builder: Builder<'_>,
    spec: &CommitterSpec,
) -> Result<(), Error> {
    // Pods that run on while something is missing still need their certificates renewed.
    certificates::keep(pass, &spec.tls, &identities::leaves(pass, builder, spec)).await?;
    pass.require_common(builder.spec).await?;
    let source = source::resolve(pass, builder, spec).await?;
    let (database, reader) = database::resolve(pass, &spec.database).await?;
    let api_keys = match source.api_keys.clone().filter(|_| spec.rest.api_keys_secret_ref.is_none())
    {
        Some(chains) => chains,
        None => {
            pass.api_keys(builder.spec, ("query-keys", QUERY), spec.sidecar.storage.when_deleted)
                .await?
        }
    };
    pass.apply(build::manifests(
        builder,
        spec,
        &build::Resolved { source, database, reader, api_keys },
    ))
    .await?;
    if spec.database.secret_ref.is_none() {
        rollout::advance(pass, POSTGRES, None).await?;
    }
    rollout::advance(pass, SIDECAR, None).await
}

/// The sidecar stores a block once all of its transactions have their status.
async fn committed_height(pass: &Pass<'_>, builder: Builder<'_>) -> Option<u64> {
    let pod = pass.pods(SIDECAR).into_iter().find(|pod| pod.ready)?;
    let dialer = Dialer::new(pass, builder.spec.tls).await.ok()?;
    let channel = dialer.channel(&pod, builder.address(SIDECAR, SIDECAR_PORT))?;
    let info = answer(BlockQueryServiceClient::new(channel).get_blockchain_info(())).await;
    Some(
        info.inspect_err(|why| tracing::debug!("cannot ask {} its height: {why}", pod.name))
            .ok()?
            .height,
    )
}

fn findings(components: &[Component]) -> Findings {
    let trouble = components.iter().find_map(Component::trouble).map(recognise);
    let down = components.iter().find(|component| component.ready() == 0);
    let why_down = |component: &Component| {
        let none = || {
            Problem::new("ScaledToZero", format!("{} has no pods; scale it up", component.object))
        };
        component.trouble().map(recognise).or_else(|| component.shortfall()).unwrap_or_else(none)
    };
    Findings {
        unavailable: down.map(why_down),
        unready: trouble.or_else(|| components.iter().find_map(Component::shortfall)),
        has_pods: components.iter().any(|component| !component.pods.is_empty()),
        ..Findings::default()
    }
}

/// Gives a reason of its own to a stop that no restart will mend.
fn recognise(problem: Problem) -> Problem {
    if problem.message.contains("ahead of its chain") {
        return Problem::new("AheadOfChain", problem.message);
    }
    if !problem.message.contains("another chain") {
        return problem;
    }
    let fix = "use an empty database and sidecar volume, or the chain that they belong to";
    Problem::new("AnotherChain", format!("{}; {fix}", problem.message))
}
