//! The state that all the routes share.

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock, atomic::AtomicBool},
    time::{Duration, Instant},
};

use axum::http::{Extensions, StatusCode};
use parking_lot::RwLock;
use selvage_event::Owner;
use selvage_ordering::{Chain, Host, Viewer};
use selvage_serve::api::{Caller, Error, budget::FairSemaphore};

use crate::{
    Parent,
    batcher::Batcher,
    committer::{Committer, Lag},
    error::check_name,
    relay::Readers,
};

/// How many bulk requests are prepared and submitted at a time. This bounds their memory and threads.
const BULKS_MAX: usize = 16;

/// The REST API for the chains of one [`Host`]. Clones share all their state.
#[derive(Clone)]
pub struct Api(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub host: Host,
    committers: RwLock<HashMap<String, Committer>>,
    pub is_committer_absent: AtomicBool,
    pub readers: RwLock<HashMap<String, Readers>>,
    pub parent: OnceLock<Parent>,
    pub bulk_permits: FairSemaphore,
    pub batcher: Batcher,
    pub started: Instant,
}

impl Api {
    /// Creates the API for `host`.
    pub fn new(host: Host) -> Self {
        Self(Arc::new(Shared {
            host,
            committers: RwLock::default(),
            is_committer_absent: AtomicBool::new(false),
            readers: RwLock::default(),
            parent: OnceLock::new(),
            bulk_permits: FairSemaphore::new(BULKS_MAX),
            batcher: Batcher::default(),
            started: Instant::now(),
        }))
    }

    /// Sets the Committer that gives the final statuses of a chain's events, if `sidecar` names one.
    /// The Committer need not be running yet.
    pub fn set_committer(&self, chain: &str, sidecar: &selvage_config::Client) {
        self.0.committers.write().extend(Committer::dial(sidecar).map(|to| (chain.into(), to)));
    }

    /// Sets the chain on which the other chains are anchored. Only the first call has an effect.
    pub fn set_parent(&self, parent: Parent) {
        self.0.parent.get_or_init(|| parent);
    }

    /// Returns the named chain, or a 400 or 404.
    pub(crate) fn chain(&self, name: &str) -> Result<Chain, Error> {
        check_name(name)?;
        let missing = || Error::new(StatusCode::NOT_FOUND, format!("Sub-chain '{name}' not found"));
        self.0.host.chain(name).ok_or_else(missing)
    }

    /// Returns the named chain, restricted to the events that the request's API key may see. Every
    /// route that looks up an event's id must use this.
    pub(crate) fn chain_for(&self, name: &str, request: &Extensions) -> Result<Chain, Error> {
        Ok(self.chain(name)?.for_viewer(self.viewer(request)))
    }

    /// Like [`Self::chain_for`], for a submission. The key has been found fit to write each event
    /// that is then looked up, so a retry gets its outcome whichever key of the party sent it first.
    pub(crate) fn chain_for_sender(
        &self,
        name: &str,
        request: &Extensions,
    ) -> Result<Chain, Error> {
        Ok(self.chain(name)?.for_viewer(Viewer { entity_prefixes: None, ..self.viewer(request) }))
    }

    /// Describes the holder of the request's API key to a chain.
    pub(crate) fn viewer(&self, request: &Extensions) -> Viewer {
        let Some(caller) = request.get::<Arc<Caller>>() else { return Viewer::default() };
        let owner =
            Owner { name: Some(caller.name.clone()), organisation: caller.organisation.clone() };
        Viewer {
            owner,
            sees_only_own: !caller.grants.reads_all_parties(),
            entity_prefixes: caller.grants.entity_prefixes().map(Into::into),
            event_types: caller.grants.limits().event_types.clone(),
            event_id_prefixes: caller.grants.limits().event_id_prefixes.clone(),
        }
    }

    /// Measures the lag of the chain's Committer, if it has one, within `timeout`.
    pub(crate) async fn lag(&self, chain: &Chain, timeout: Duration) -> Option<Lag> {
        Some(self.committer(chain)?.lag(chain, timeout).await)
    }

    /// Returns the client of the chain's Committer, if it has one.
    pub(crate) fn committer(&self, chain: &Chain) -> Option<Committer> {
        self.configured_committer(chain.name()).filter(|_| !self.is_committer_absent())
    }

    /// Returns the client of the Committer in the named chain's settings, which may not exist.
    pub(crate) fn configured_committer(&self, chain: &str) -> Option<Committer> {
        self.0.committers.read().get(chain).cloned()
    }
}
