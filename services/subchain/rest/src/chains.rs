//! The routes that list, create and control chains.

use std::sync::Arc;

use axum::{
    BoxError, Extension, Json,
    extract::State,
    http::{Extensions, StatusCode},
};
use futures_util::future::BoxFuture;
use selvage_api::{ArchiveStatus, ChainStatus, ChainSummary, Done, Stats};
use selvage_ordering::{Chain, Phase};
use selvage_serve::api::{Access, Error, Path, Query};
use selvage_telemetry::Causes;

use crate::{
    Api, MAIN_CHAIN,
    committer::LAG_TIMEOUT,
    error::{check_name, retry_later, unavailable},
};

/// Starts the named chain and its Committer, waits until they are ready, and returns whether the
/// chain is new.
pub type Create = Arc<dyn Fn(String) -> BoxFuture<'static, Result<bool, BoxError>> + Send + Sync>;

/// The most chains that one process runs. Each needs its own threads and files.
const CHAINS_MAX: usize = 64;

/// Handles `GET chains`, which lists the chains that the caller may use, with the main chain first.
pub(crate) async fn list(State(api): State<Api>, access: Access) -> Json<Vec<ChainSummary>> {
    let mut chains = api.0.host.chains();
    chains.retain(|chain| access.grants().may_use_chain(chain.name()));
    chains.sort_by_key(|chain| chain.name() != MAIN_CHAIN);
    let summary = |chain: &Chain| {
        let figures = chain.stats();
        ChainSummary {
            name: chain.name().into(),
            kind: if chain.name() == MAIN_CHAIN { "main" } else { "sub" }.into(),
            block_count: figures.height,
            latest_block_hash: (figures.height > 0).then(|| hex::encode(figures.head_hash)),
            state: state(chain).into(),
        }
    };
    Json(chains.iter().map(summary).collect())
}

/// Handles `GET stats`, which reports a chain's counters, its health and its Committer's lag.
pub(crate) async fn stats(
    State(api): State<Api>,
    Path(name): Path<String>,
    access: Access,
) -> Result<Json<ChainStatus>, Error> {
    let chain = api.chain(&name)?;
    let lag = api.lag(&chain, LAG_TIMEOUT).await;
    let (figures, replica, is_main) = (chain.stats(), chain.status(), name == MAIN_CHAIN);
    let is_counted =
        |it: &Chain| it.name() != MAIN_CHAIN && access.grants().may_use_chain(it.name());
    let stats = Stats {
        chain_name: name,
        total_blocks: figures.height,
        total_events: figures.entries,
        proof_count: Some(figures.anchors).filter(|count| is_main || *count > 0),
        registered_sub_chains: is_main
            .then(|| api.0.host.chains().into_iter().filter(is_counted).count() as u64),
        state: state(&chain).into(),
    };
    // A replica whose files are closed reports the id 0, and does not know the format level.
    let format_level = (replica.replica_id != 0).then(|| replica.format_level.max(1));
    let reason = Some(replica.reason).filter(|reason| !reason.is_empty());
    let reason = reason.or_else(|| lag?.reason.map(Into::into));
    let mut status = ChainStatus::new(stats, reason, format_level, lag.map(|lag| lag.status));
    status.rejected_events = Some(figures.rejected_events);
    status.log = Some(chain.log_status());
    status.archive = replica.archive.map(|seen| {
        let mut archive = ArchiveStatus::default();
        (archive.blocks, archive.first_local_block) =
            (seen.archived_blocks, seen.first_local_block);
        archive.behind_seconds = seen.behind_seconds;
        archive.problem = Some(seen.problem).filter(|problem| !problem.is_empty());
        archive
    });
    Ok(Json(status))
}

/// Handles `POST create`. Only a process that supplies [`Create`] can add a chain.
pub(crate) async fn create(
    State(api): State<Api>,
    Extension(create): Extension<Option<Create>>,
    Path(name): Path<String>,
    query: Query,
) -> Result<(StatusCode, Json<Done>), Error> {
    check_name(&name)?;
    // `generic` is HieraChain's default, and the only type of chain that Selvage has.
    query.choice("chain_type", &[("generic", ())])?;
    let exists = api.0.host.chain(&name).is_some();
    let created = match create {
        None if exists => false,
        None => {
            let message = format!(
                "This server runs one chain. To create '{name}', apply a resource of kind SubChain \
                 (apiVersion selvage.dev/v1alpha1) with kubectl, or start another ordering service"
            );
            return Err(Error::new(StatusCode::CONFLICT, message));
        }
        Some(_) if !exists && api.0.host.chains().len() >= CHAINS_MAX => {
            let message = format!("This server is at its limit of {CHAINS_MAX} chains");
            return Err(Error::new(StatusCode::CONFLICT, message));
        }
        // A separate task finishes creating the chain even if the client disconnects.
        Some(create) => (tokio::spawn(create(name.clone())).await)
            .unwrap_or_else(|stopped| Err(stopped.into()))
            .map_err(|error| retry_later(format!("Cannot create '{name}': {}", Causes(&*error))))?,
    };
    Ok(match created {
        true => (StatusCode::CREATED, done(&name, "created successfully")),
        false => (StatusCode::OK, done(&name, "already exists")),
    })
}

pub(crate) async fn flush(
    State(api): State<Api>,
    Path(name): Path<String>,
) -> Result<Json<Done>, Error> {
    api.chain(&name)?.flush().await.map_err(unavailable)?;
    Ok(done(&name, "was asked to cut a block"))
}

pub(crate) async fn lockdown(
    State(api): State<Api>,
    Path(name): Path<String>,
    request: Extensions,
) -> Result<Json<Done>, Error> {
    api.chain_for(&name, &request)?.set_lockdown(true).await.map_err(unavailable)?;
    Ok(done(&name, "is locked down"))
}

pub(crate) async fn resume(
    State(api): State<Api>,
    Path(name): Path<String>,
    request: Extensions,
) -> Result<Json<Done>, Error> {
    if api.chain_for(&name, &request)?.set_lockdown(false).await.map_err(unavailable)? {
        let message =
            format!("Sub-chain '{name}' stays locked down until its spec.lockdown is false");
        return Err(Error::new(StatusCode::CONFLICT, message));
    }
    Ok(done(&name, "has resumed"))
}

pub(crate) async fn accept_loss(
    State(api): State<Api>,
    Path(name): Path<String>,
    access: Access,
) -> Result<Json<Done>, Error> {
    let absent = api.chain(&name)?.accept_loss(access.name()).await.map_err(unavailable)?;
    if absent.is_empty() {
        let message = format!("No replica of '{name}' waits for another, so nothing was changed");
        return Err(Error::new(StatusCode::CONFLICT, message));
    }
    Ok(done(&name, &format!("goes on without {}", absent.join(" and "))))
}

/// Returns the API's name for the chain's current phase.
pub(crate) fn state(chain: &Chain) -> &'static str {
    phase_name(chain.phase())
}

pub(crate) fn phase_name(phase: Phase) -> &'static str {
    match phase {
        Phase::Maintenance => "maintenance",
        Phase::Active => "active",
        Phase::Lockdown => "lockdown",
        Phase::Shutdown => "shutdown",
        Phase::Error => "error",
    }
}

/// Builds the response to a successful action. `what` completes the sentence "Sub-chain 'name' …".
pub(crate) fn done(name: &str, what: &str) -> Json<Done> {
    Json(Done {
        success: true,
        message: format!("Sub-chain '{name}' {what}"),
        chain_name: name.into(),
    })
}
