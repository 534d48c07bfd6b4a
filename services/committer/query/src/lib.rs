//! The query service: reads committed state and statuses, over gRPC and as JSON over HTTP.
//!
//! Internal to Selvage: this crate's Rust API may change in any release.

mod groups;
mod grpc;
mod health;
mod json;
mod listing;
mod metrics;
mod source;
mod views;

use std::{
    convert::Infallible,
    sync::{Arc, LazyLock},
    time::Duration,
};

use selvage_config::{Query, TlsMode};
use selvage_net::tls::Roots;
use selvage_policy::ChannelConfig;
use selvage_proto::{committerpb::query_service_server::QueryServiceServer, sized};
use selvage_serve::{
    ListenError, Listener,
    api::{self, Bound, Keys, KeysError, READERS, openid},
};
use selvage_state::Store;
use selvage_telemetry::Causes;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;

pub use crate::json::ROUTES;
use crate::{groups::Groups, source::Caller};

/// The shortest pause between reads of the channel config. It is also the pause until a config has
/// been committed.
const CONFIG_PAUSE_MIN: Duration = Duration::from_millis(250);

/// Why the service could not run.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The database can never be used.
    #[error(transparent)]
    Store(#[from] selvage_state::Error),
    /// A JSON listener could not be bound.
    #[error(transparent)]
    Listen(#[from] ListenError),
    /// The API keys could not be read.
    #[error(transparent)]
    Keys(#[from] KeysError),
    /// The settings for tokens are invalid.
    #[error(transparent)]
    Openid(#[from] openid::SettingsError),
    /// The JSON listener would show the state to anybody who can reach it.
    #[error(
        "rest.endpoint is not a loopback address, so it needs api-keys-path, openid.issuers or mutual TLS"
    )]
    Unprotected,
    /// The SubChain's listener, which asks for no API key, would admit other clients too.
    #[error(
        "subchain.endpoint is not a loopback address, and whoever can connect to it can read the \
         state: set subchain.tls.mode to mtls and list the SubChain in subchain.clients.names, or \
         on a network that you trust set subchain.clients.unauthenticated to true"
    )]
    UnprotectedSubChain,
}

/// Runs a query service until `stop`. It is ready while the database answers and has its tables.
pub async fn serve(
    config: Query,
    store: Store,
    listener: Listener,
    stop: CancellationToken,
) -> Result<(), Error> {
    LazyLock::force(&metrics::METRICS);
    let rest = bind_rest(&config).await?;
    let subchain = bind_subchain(&config).await?;
    let groups = Groups::open(&config.database)?;
    let health = health::router(listener.readiness());
    let serve_rest = async {
        if let Some((listener, keys)) = rest {
            let router = json::router(store.clone(), &config.namespace, Caller::Client, groups);
            let router = keys.protect(READERS, Bound::Handler, router).merge(health);
            listener.serve_api(api::with_json_fallbacks(router), &keys, stop.clone()).await;
        }
    };
    let serve_relayed = async {
        if let Some(listener) = subchain {
            serve_subchain(store.clone(), &config.namespace, listener, stop.clone()).await;
        }
    };
    let service = Arc::new(grpc::Service::new(&config, store.clone()));
    let routes = Routes::new(sized!(QueryServiceServer::from_arc(service)));
    let listener = listener.for_readers();
    let (readiness, roots) = (listener.readiness(), listener.client_roots());
    let checks_clients = config.server.tls.mode == TlsMode::Mtls;
    let serve_grpc = listener.serve_grpc(routes, stop.clone());
    tokio::select! {
        _ = async { tokio::join!(serve_grpc, serve_rest, serve_relayed) } => Ok(()),
        Err(error) = store.monitor(|up| readiness.set(up && !stop.is_cancelled())) => {
            Err(error.into())
        }
        never = trust_organizations(&store, roots, config.tls_refresh_interval.0), if checks_clients => {
            match never {}
        }
    }
}

/// Answers the requests for state that a SubChain passes on to `listener`, until `stop`. It checks
/// no API key, so only the SubChain may be able to reach that listener. The chain's events
/// are in `namespace`.
pub async fn serve_subchain(
    store: Store,
    namespace: &str,
    listener: Listener,
    stop: CancellationToken,
) {
    listener.serve_subchain(json::router(store, namespace, Caller::SubChain, None), stop).await;
}

async fn bind_subchain(config: &Query) -> Result<Option<Listener>, Error> {
    let Some(server) = &config.subchain else { return Ok(None) };
    let listener = Listener::bind(server).await?;
    server
        .is_private(listener.address())
        .then_some(Some(listener))
        .ok_or(Error::UnprotectedSubChain)
}

async fn bind_rest(config: &Query) -> Result<Option<(Listener, Keys)>, Error> {
    let Some(server) = &config.rest else { return Ok(None) };
    let keys = Keys::open(config.api_keys_path.as_deref())?.with_issuers(&config.openid)?;
    let listener = Listener::bind(server).await?;
    let protected = !keys.is_disabled() || server.tls.mode == TlsMode::Mtls;
    if !protected && !listener.address().ip().is_loopback() {
        return Err(Error::Unprotected);
    }
    Ok(Some((listener, keys)))
}

/// Keeps `roots` equal to the TLS roots of the application organisations in the channel config.
async fn trust_organizations(store: &Store, roots: Roots, interval: Duration) -> Infallible {
    let mut known = None;
    loop {
        // An error is ignored here, because the store's monitor already logs it.
        if let Ok(latest) = store.latest().config().await
            && !latest.envelope.is_empty()
            && known.as_ref() != Some(&latest)
        {
            match ChannelConfig::load(latest.envelope.clone()) {
                Ok(config) => roots.set(config.application_tls_roots()),
                Err(error) => tracing::warn!("keeping the known TLS roots: {}", Causes(&error)),
            }
            known = Some(latest);
        }
        let pause = if known.is_some() { interval } else { Duration::ZERO };
        sleep(pause.max(CONFIG_PAUSE_MIN)).await;
    }
}
