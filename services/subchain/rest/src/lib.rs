//! The REST API of the ordering service: HieraChain's routes in HieraChain's shapes, and more.
//!
//! `openapi.yaml` is the contract. The tests check every answer that they get against it.
//!
//! Internal to Selvage: the routes are stable, this crate's Rust API is not.

mod anchor;
mod backup;
mod blocks;
mod body;
mod chains;
mod committer;
mod cross;
mod dry_run;
mod feed;
mod head;
mod intake;
mod lag;
mod outcome;
mod receipt;
mod routes;
mod server;
mod settle;
mod spans;
mod submit;
#[cfg(test)]
mod tests;
mod trace;

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock, OnceLock},
    time::{Duration, Instant},
};

use axum::{
    BoxError, Router,
    http::{Extensions, StatusCode},
};
use futures_util::future::BoxFuture;
use parking_lot::RwLock;
use selvage_api::CommitterStatus;
use selvage_event::Owner;
use selvage_ordering::{Asker, Chain, Host, Unavailable};
use selvage_rules::Certifier;
use selvage_serve::api::{self, Caller, Error, Keys, Scope, budget::Turns};
use tokio::{runtime::Handle, sync::Semaphore};

use crate::{committer::Committer, lag::Gauge};

pub use anchor::{Parent, ParentError};

/// The chain to which others are anchored, in a process that has several.
pub const MAIN_CHAIN: &str = "main_chain";

/// The API of the chains of one [`Host`]. Clones share everything.
#[derive(Clone)]
pub struct Api(Arc<Shared>);

struct Shared {
    host: Host,
    certifier: Arc<Certifier>,
    committers: RwLock<HashMap<String, Committer>>,
    gauges: RwLock<HashMap<String, Gauge>>,
    parent: OnceLock<Parent>,
    bulk_turns: Turns,
    started: Instant,
}

/// What a process that runs the Committers too adds to the API.
pub struct DevRoutes {
    /// What the create route calls.
    pub create: Create,
    /// The query routes, under `/api/state`.
    pub state: Router,
}

/// Makes the chain of this name ready, with its Committer, and says whether it is new.
pub type Create = Arc<dyn Fn(String) -> BoxFuture<'static, Result<bool, BoxError>> + Send + Sync>;

impl Api {
    /// The API of `host`, which should have been started with `certifier` among its rules.
    pub fn new(host: Host, certifier: Arc<Certifier>) -> Self {
        Self(Arc::new(Shared {
            host,
            certifier,
            committers: RwLock::default(),
            gauges: RwLock::default(),
            parent: OnceLock::new(),
            bulk_turns: Turns::new(submit::BULKS_MAX),
            started: Instant::now(),
        }))
    }

    /// Takes the outcomes of a chain's events from the Committer with this `sidecar`, if it names
    /// one. It need not be running yet.
    pub fn set_committer(&self, chain: &str, sidecar: &selvage_config::Client) {
        self.0.committers.write().extend(Committer::dial(sidecar).map(|to| (chain.into(), to)));
        self.0.gauges.write().extend(Gauge::dial(sidecar).map(|to| (chain.into(), to)));
    }

    /// Makes `parent` the chain that the others are anchored on. Only once.
    pub fn set_parent(&self, parent: Parent) {
        self.0.parent.get_or_init(|| parent);
    }

    /// Every route, under `keys`.
    pub fn router(&self, keys: &Keys, dev: Option<DevRoutes>) -> Router {
        let (create, state) = dev.map(|dev| (dev.create, dev.state)).unzip();
        let mut router = Router::new();
        for (path, scopes, input, handlers) in routes::all(create, state.is_some()) {
            let route = Router::new().route(&path, input.guard(handlers));
            router =
                router.merge(if scopes.is_empty() { route } else { keys.protect(scopes, route) });
        }
        let state = state.map(|state| keys.protect(&[Scope::Chains], state));
        api::with_json_fallbacks(router.with_state(self.clone()).merge(state.unwrap_or_default()))
    }

    fn chain(&self, name: &str) -> Result<Chain, Error> {
        chains::check_name(name)?;
        let missing = || Error::new(StatusCode::NOT_FOUND, format!("Sub-chain '{name}' not found"));
        self.0.host.chain(name).ok_or_else(missing)
    }

    /// The chain as the request's key may see it. Each route that takes an event's id uses this.
    fn chain_for(&self, name: &str, request: &Extensions) -> Result<Chain, Error> {
        let chain = self.chain(name)?;
        let Some(caller) = request.get::<Arc<Caller>>() else { return Ok(chain) };
        let owner =
            Owner { name: Some(caller.name.clone()), organisation: caller.organisation.clone() };
        Ok(chain.for_asker(Asker { owner, sees_only_own: !caller.reads_all }))
    }

    /// The status of the chain's Committer, if it has one.
    async fn lag(&self, chain: &Chain, patience: Duration) -> Option<CommitterStatus> {
        let gauge = self.0.gauges.read().get(chain.name()).cloned()?;
        Some(gauge.read(chain, patience).await)
    }

    fn committer(&self, chain: &Chain) -> Option<Committer> {
        self.0.committers.read().get(chain.name()).cloned()
    }
}

/// A page ends with the item that takes it past this many stored bytes.
const PAGE_BYTES_MAX: usize = 16 << 20;

fn unavailable(cause: Unavailable) -> Error {
    Error::new(StatusCode::SERVICE_UNAVAILABLE, cause.to_string())
        .with_header("retry-after", 1.into())
}

/// Runs work whose cost grows with its input where it holds up no other request. It can take many
/// times its input in memory, so no more of it runs at a time than there are threads for requests.
async fn off_reactor<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Error> {
    static THREADS: LazyLock<Semaphore> =
        LazyLock::new(|| Semaphore::new(Handle::current().metrics().num_workers().max(2)));
    let thread = THREADS.acquire().await;
    Ok(selvage_task::blocking(move || (work(), thread).0).await)
}
