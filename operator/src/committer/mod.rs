//! Reconciles a Committer.

pub(crate) mod build;
pub(crate) mod database;
mod identities;
pub(crate) mod ledger;
mod serving;
pub(crate) mod source;

use std::time::Duration;

use selvage_proto::committerpb::block_query_service_client::BlockQueryServiceClient;

use crate::{
    api::{CommitterSpec, CommitterStatus, ComponentStatus, SubChainStatus},
    certificates,
    context::{Context, spec_of, status_of},
    dial::{Dialer, call},
    error::{Problem, Result},
    health::Component,
    kind::Kind,
    manifest::Builder,
    names::{
        COORDINATOR, HISTORY, POSTGRES, QUERY, QUERY_PORT, SIDECAR, SIDECAR_PORT, VC, VERIFIER,
    },
    rollout,
    status::Observations,
};

/// The components in dependency order. Each depends only on earlier ones, so the first unhealthy
/// component is the most likely cause of a fault.
const COMPONENTS: [(Kind, &str); 7] = [
    (Kind::StatefulSet, POSTGRES),
    (Kind::Deployment, VC),
    (Kind::Deployment, VERIFIER),
    (Kind::Deployment, COORDINATOR),
    (Kind::StatefulSet, SIDECAR),
    (Kind::Deployment, QUERY),
    (Kind::Deployment, HISTORY),
];

/// Reconciles a Committer, and returns the delay until it should be reconciled again.
pub(crate) async fn reconcile(ctx: &mut Context<'_>) -> Result<Duration> {
    let spec: CommitterSpec = match spec_of(ctx.resource) {
        Ok(spec) => spec,
        Err(problem) => return ctx.finish_invalid(problem).await,
    };
    let owner = ctx.owner.clone();
    let builder = Builder { owner: &owner, spec: &spec.common, operator: ctx.settings };
    let outcome = if ctx.is_paused() { Ok(()) } else { apply(ctx, builder, &spec).await };

    let components = components(ctx);
    let observed =
        Observations { dns_names: identities::dns_names(builder, &spec), ..observe(&components) };
    let previous: CommitterStatus = status_of(ctx.resource);
    let committed_height = committed_height(ctx, builder).await.or(previous.committed_height);
    let chain = spec.source.sub_chain_ref.as_ref();
    let chain = chain.and_then(|chain| ctx.objects.cached(Kind::SubChain, &chain.name));
    let chain_height = chain.and_then(|chain| status_of::<SubChainStatus>(&chain).height);
    let total = |count: fn(&Component) -> u32| components.iter().map(count).sum::<u32>();
    let counts = |component: &Component| ComponentStatus {
        name: component.name.clone(),
        replicas: component.desired(),
        ready_replicas: component.ready(),
    };
    ctx.finish(outcome, observed, |summary| CommitterStatus {
        summary,
        ready: Some(format!("{}/{}", total(Component::ready), total(Component::desired))),
        components: components.iter().map(counts).collect(),
        committed_height,
        lag: chain_height.map(|height| height.saturating_sub(committed_height.unwrap_or(0))),
        endpoint: Some(builder.rest_url(QUERY)),
        query_endpoint: Some(builder.address(QUERY, QUERY_PORT).to_string()),
        sidecar_endpoint: Some(builder.address(SIDECAR, SIDECAR_PORT).to_string()),
    })
    .await
}

/// Returns the workload and the pods of each component that the Committer runs.
pub(crate) fn components(ctx: &Context) -> Vec<Component> {
    let has_trial_database = ctx.resource.data["spec"]["database"]["secretRef"].is_null();
    let has_history = spec_of(ctx.resource).is_ok_and(|spec: CommitterSpec| {
        let builder = Builder { owner: &ctx.owner, spec: &spec.common, operator: ctx.settings };
        serving::searches_for(builder, &spec).is_some()
    });
    let running = COMPONENTS.into_iter().filter(|(_, name)| match *name {
        POSTGRES => has_trial_database,
        HISTORY => has_history,
        _ => true,
    });
    running.map(|(kind, name)| ctx.component(kind, name)).collect()
}

/// Looks up what the spec refers to, applies the children, and advances any rollout.
async fn apply(ctx: &mut Context<'_>, builder: Builder<'_>, spec: &CommitterSpec) -> Result<()> {
    // Certificates come first, because running pods need them renewed even while a Secret or the
    // source is missing.
    certificates::ensure(ctx, &spec.common.tls, &identities::leaves(ctx, builder, spec)).await?;
    ctx.check_common_secrets(builder.spec).await?;
    let source = source::resolve(ctx, builder, spec).await?;
    let database = database::resolve(ctx, &spec.database).await?;
    let retention = spec.sidecar.storage.when_deleted;
    let api_keys = match &source.api_keys {
        Some(chains) if builder.spec.rest.api_keys_secret_ref.is_none() => chains.clone(),
        _ => ctx.api_keys(builder.spec, ("query-keys", QUERY), retention).await?,
    };
    let ledger = ledger::settings(builder, &spec.sidecar, source.keep_bytes)?;
    let resolved = build::Resolved { source, ledger, database, api_keys };
    ctx.apply(build::manifests(builder, spec, &resolved)).await?;
    if spec.database.secret_ref.is_none() {
        rollout::advance(ctx, POSTGRES, None).await?;
    }
    rollout::advance(ctx, SIDECAR, None).await
}

/// Asks the sidecar for its number of blocks. That is the committed height, because the sidecar
/// stores a block only after all its transactions have their final status.
async fn committed_height(ctx: &Context<'_>, builder: Builder<'_>) -> Option<u64> {
    let pod = ctx.pods(SIDECAR).into_iter().find(|pod| pod.ready)?;
    let dialer = Dialer::new(ctx, &builder.spec.tls).await.ok()?;
    let channel = dialer.channel(&pod, builder.address(SIDECAR, SIDECAR_PORT))?;
    let info = call(BlockQueryServiceClient::new(channel).get_blockchain_info(())).await;
    let info =
        info.inspect_err(|why| tracing::debug!("cannot get the height of {}: {why}", pod.name));
    Some(info.ok()?.height)
}

fn observe(components: &[Component]) -> Observations {
    let fault = components.iter().find_map(Component::fault).map(classify);
    // Without its history pod, a Committer still commits blocks and serves their state.
    let down = components.iter().find(|it| it.ready() == 0 && it.name != HISTORY);
    let why_down = |component: &Component| {
        let none = || {
            Problem::new("ScaledToZero", format!("{} has no pods; scale it up", component.object))
        };
        component.fault().map(classify).or_else(|| component.pending()).unwrap_or_else(none)
    };
    Observations {
        unavailable: down.map(why_down),
        unready: fault.or_else(|| components.iter().find_map(Component::pending)),
        has_pods: components.iter().any(|component| !component.pods.is_empty()),
        ..Observations::default()
    }
}

/// Gives a specific reason to the two crashes that a restart cannot fix. It recognises them by the
/// pod's last line of output.
fn classify(problem: Problem) -> Problem {
    if problem.message.contains("ahead of its chain") {
        return Problem::new("AheadOfChain", problem.message);
    }
    if !problem.message.contains("another chain") {
        return problem;
    }
    let fix = "use an empty database and sidecar volume, or follow the chain that they belong to";
    Problem::new("AnotherChain", format!("{}; {fix}", problem.message))
}
