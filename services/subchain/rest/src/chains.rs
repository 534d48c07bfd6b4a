//! Listing, creating and controlling chains.

use std::sync::Arc;

use axum::{Extension, Json, extract::State, http::StatusCode};
use selvage_api::{ChainStatus, ChainSummary, Done, Stats};
use selvage_ordering::{Chain, Phase, is_chain_name};
use selvage_serve::api::{Caller, Error, Path, Query};
use selvage_telemetry::Causes;

use crate::{Api, Create, MAIN_CHAIN, lag, unavailable};

/// Each chain has its own threads and files.
const CHAINS_MAX: usize = 64;

pub(crate) async fn list(State(api): State<Api>) -> Json<Vec<ChainSummary>> {
    let mut chains = api.0.host.chains();
    chains.sort_by_key(|chain| chain.name() != MAIN_CHAIN);
    let summary = |chain: &Chain| {
        let figures = chain.figures();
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

pub(crate) async fn stats(
    State(api): State<Api>,
    Path(name): Path<String>,
) -> Result<Json<ChainStatus>, Error> {
    let chain = api.chain(&name)?;
    let committer = api.lag(&chain, lag::FULL_READING).await;
    let (figures, replica, is_main) = (chain.figures(), chain.status(), name == MAIN_CHAIN);
    let stats = Stats {
        chain_name: name,
        total_blocks: figures.height,
        total_events: figures.entries,
        proof_count: Some(figures.anchors).filter(|count| is_main || *count > 0),
        registered_sub_chains: is_main.then(|| api.0.host.chains().len() as u64 - 1),
        state: state(&chain).into(),
    };
    // A replica whose files are closed has no id, and does not know the level.
    let format_level = (replica.replica_id != 0).then(|| replica.format_level.max(1));
    let reason = Some(replica.reason).filter(|reason| !reason.is_empty());
    Ok(Json(ChainStatus::new(stats, reason, format_level, committer)))
}

pub(crate) async fn create(
    State(api): State<Api>,
    Extension(create): Extension<Option<Create>>,
    Path(name): Path<String>,
    query: Query,
) -> Result<(StatusCode, Json<Done>), Error> {
    check_name(&name)?;
    // HieraChain's default, and the only type of chain here.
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
        // In a task of its own, so that a client that hangs up leaves no chain half made.
        Some(create) => (tokio::spawn(create(name.clone())).await)
            .unwrap_or_else(|stopped| Err(stopped.into()))
            .map_err(|error| {
                let message = format!("Cannot create '{name}': {}", Causes(&*error));
                Error::new(StatusCode::SERVICE_UNAVAILABLE, message)
            })?,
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
) -> Result<Json<Done>, Error> {
    api.chain(&name)?.set_lockdown(true).await.map_err(unavailable)?;
    Ok(done(&name, "is locked down"))
}

pub(crate) async fn resume(
    State(api): State<Api>,
    Path(name): Path<String>,
) -> Result<Json<Done>, Error> {
    if api.chain(&name)?.set_lockdown(false).await.map_err(unavailable)? {
        let message =
            format!("Sub-chain '{name}' stays locked down until its spec.lockdown is false");
        return Err(Error::new(StatusCode::CONFLICT, message));
    }
    Ok(done(&name, "has resumed"))
}

pub(crate) async fn accept_loss(
    State(api): State<Api>,
    Path(name): Path<String>,
    caller: Option<Extension<Arc<Caller>>>,
) -> Result<Json<Done>, Error> {
    let administrator = caller.as_ref().map_or("", |caller| &caller.name);
    let absent = api.chain(&name)?.accept_loss(administrator).await.map_err(unavailable)?;
    if absent.is_empty() {
        let message = format!("No replica of '{name}' waits for another, so nothing was changed");
        return Err(Error::new(StatusCode::CONFLICT, message));
    }
    Ok(done(&name, &format!("goes on without {}", absent.join(" and "))))
}

pub(crate) fn check_name(name: &str) -> Result<(), Error> {
    if is_chain_name(name) {
        return Ok(());
    }
    let message =
        format!("Invalid chain identifier '{name:.100}'. Use 1 to 64 letters, digits, '_' and '-'");
    Err(Error::new(StatusCode::BAD_REQUEST, message))
}

pub(crate) fn state(chain: &Chain) -> &'static str {
    match chain.phase() {
        Phase::Maintenance => "maintenance",
        Phase::Active => "active",
        Phase::Lockdown => "lockdown",
        Phase::Shutdown => "shutdown",
        Phase::Error => "error",
    }
}

pub(crate) fn done(name: &str, what: &str) -> Json<Done> {
    Json(Done {
        success: true,
        message: format!("Sub-chain '{name}' {what}"),
        chain_name: name.into(),
    })
}
