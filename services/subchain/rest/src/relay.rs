//! The routes that a Committer answers: state, from its query service, and searches, from its history
//! service.
//!
//! Those services trust the SubChain, which has checked the client's API key. Each request to them
//! is therefore built anew. Of the client's request it has only the path, the query string and the
//! trace context, so a client can send them neither its key nor a header that lifts its limits.

mod transaction;
mod upstream;
mod value_search;

use std::{collections::HashMap, sync::Arc};

use axum::{
    body::Bytes,
    extract::State,
    http::{HeaderMap, StatusCode, Uri, uri::PathAndQuery},
    response::Response,
};
use selvage_api::{CHAIN_HEADER, SearchAccess, SearchContext};
use selvage_config::Client;
use selvage_ordering::Chain;
use selvage_serve::api::{Access, Error, Path, Query};
use serde::Deserialize;

pub(crate) use self::transaction::transaction;
use self::upstream::Upstream;
use crate::{
    Api,
    error::{no_committer, retry_later, unavailable},
    reveal,
};

/// How many requests for state are passed on at a time, for each chain.
const STATE_REQUESTS_MAX: usize = 64;
/// How many searches are passed on at a time, for each chain. A history service runs this many at
/// once and does not know their API keys, so only this limit keeps one key from taking them all.
const SEARCHES_MAX: usize = 8;

/// The clients of the services that answer reads for one chain.
#[derive(Default)]
pub(crate) struct Readers {
    query: Option<Arc<Upstream>>,
    history: Option<Arc<Upstream>>,
}

/// The path parameter that all search routes have.
#[derive(Deserialize)]
pub(crate) struct ChainPath {
    chain: String,
}

impl Api {
    /// Sets the query service and the history service to which a chain's reads are passed on. Either
    /// may name no service, and neither need be running yet.
    pub fn set_readers(&self, chain: &str, query: &Client, history: &Client) {
        let query = Upstream::dial("query", query, STATE_REQUESTS_MAX).map(Arc::new);
        let history = Upstream::dial("history", history, SEARCHES_MAX).map(Arc::new);
        self.0.readers.write().insert(chain.into(), Readers { query, history });
    }

    /// Returns the chain whose state a request asks for: the one in `chain_name`, or else the
    /// server's first chain.
    pub(crate) fn state_chain(&self, query: &Query, access: &Access) -> Result<Chain, Error> {
        let name = query.text("chain_name").unwrap_or(&self.0.host.config().chain);
        access.check_chain(name)?;
        self.0.host.chain(name).ok_or_else(|| {
            Error::new(StatusCode::NOT_FOUND, format!("Sub-chain '{name:.100}' not found"))
        })
    }

    /// Gets `target`, which is a path under `/api/state` with its query string, from the chain's
    /// query service. This needs no leader, so it also works on a replica without a quorum.
    ///
    /// The service keeps its answer within the entities of `access`.
    pub(crate) async fn ask_query_service(
        &self,
        chain: &Chain,
        access: &Access,
        target: PathAndQuery,
        client_headers: &HeaderMap,
    ) -> Result<Response, Error> {
        let service = self.reader(chain, "query", |readers| &readers.query)?;
        let names = format!("{} {}", chain.name(), chain.identity().channel_id());
        let context =
            Vec::from_iter([(CHAIN_HEADER, names)].into_iter().chain(access.to_relay_header()));
        service.get(target, &context, client_headers, Bytes::new()).await
    }

    /// Returns the client of the service that `pick` selects and that the section `setting` names.
    fn reader(
        &self,
        chain: &Chain,
        setting: &str,
        pick: fn(&Readers) -> &Option<Arc<Upstream>>,
    ) -> Result<Arc<Upstream>, Error> {
        let service = self.0.readers.read().get(chain.name()).and_then(|it| pick(it).clone());
        match service {
            Some(service) if !self.is_committer_absent() => Ok(service),
            None if self.committer(chain).is_some() => {
                let remedy = match setting {
                    "history" => {
                        "If this is `selvage dev`, restart it without --no-history. Otherwise start"
                    }
                    _ => "Start",
                };
                let message = format!(
                    "The chain '{}' has no {setting} service to answer this. {remedy} the service, \
                     and name it in the ordering service's setting {setting}.endpoint",
                    chain.name()
                );
                Err(Error::new(StatusCode::NOT_IMPLEMENTED, message))
            }
            _ => Err(no_committer(chain, "it has no state and cannot be searched")),
        }
    }
}

/// Handles the routes under `/api/state`.
pub(crate) async fn state(
    State(api): State<Api>,
    query: Query,
    access: Access,
    uri: Uri,
    headers: HeaderMap,
    Path(path): Path<HashMap<String, String>>,
) -> Result<Response, Error> {
    let chain = api.state_chain(&query, &access)?;
    let ask = |target| api.ask_query_service(&chain, &access, target, &headers);
    // Any other namespace can hold an imitation of an event, with the digest of somebody else's value.
    match path.get("namespace").is_some_and(|name| name == chain.identity().namespace()) {
        true => reveal::answer(&chain, target(&uri), ask).await,
        false => ask(target(&uri)).await,
    }
}

/// Handles `GET events`, `GET summary`, and `GET entities/{entity_id}` with its `lineage`.
///
/// A replica without a quorum refuses them. Other replicas may have reported later events as
/// committed, and an answer without those would look complete.
pub(crate) async fn search(
    State(api): State<Api>,
    Path(ChainPath { chain }): Path<ChainPath>,
    access: Access,
    uri: Uri,
    headers: HeaderMap,
) -> Result<Response, Error> {
    let chain = api.chain(&chain)?;
    reveal::answer(&chain, target(&uri), |target| {
        api.ask_history(&chain, &access, target, &headers)
    })
    .await
}

impl Api {
    /// Gets `target` from the chain's history service. The answer has digests for erasable values.
    pub(crate) async fn ask_history(
        &self,
        chain: &Chain,
        access: &Access,
        target: PathAndQuery,
        headers: &HeaderMap,
    ) -> Result<Response, Error> {
        let service = self.reader(chain, "history", |readers| &readers.history)?;
        // `height` catches up with the leader. `stats` then gives a height together with its hash.
        let (reached, head) = (chain.height().await.map_err(unavailable)?, chain.stats());
        if head.height < reached.max(1) {
            return Err(retry_later("The replica is starting or stopping"));
        }
        let entity_prefixes = access.grants().entity_prefixes().map(Into::into);
        let access = match access.caller() {
            Some(caller) if !caller.grants.reads_all_parties() => SearchAccess::Party {
                name: caller.name.clone(),
                organisation: caller.organisation.clone(),
            },
            _ => SearchAccess::All,
        };
        let context = SearchContext {
            height: head.height,
            head_hash: hex::encode(head.head_hash),
            access,
            entity_prefixes,
            window: None,
        };
        let (service, target, context) = (&service, &target, &context);
        let find = |search| {
            service.in_turn(async move { chain.matching_values(search).await.map_err(unavailable) })
        };
        let ask = |window, matches| async move {
            let context = SearchContext { window, ..context.clone() }.to_header();
            service.get(target.clone(), &[(SearchContext::HEADER, context)], headers, matches).await
        };
        value_search::answer(target, head.height, find, ask).await
    }
}

fn target(uri: &Uri) -> PathAndQuery {
    uri.path_and_query().expect("a request that matched a route has a path").clone()
}
