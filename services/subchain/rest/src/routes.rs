//! The table of routes. A test checks that it matches `openapi.yaml`.

use std::sync::Arc;

use axum::{
    Extension, Router,
    extract::State,
    middleware::from_fn,
    routing::{MethodRouter, get, post},
};
use selvage_serve::api::{self, Bound, Input, Keys, PARTIES, Path, READERS, Scope, budget};

use crate::{
    Api, Create, anchor, backup, blocks, chains, config, cross, entity_history, erasure, feed, log,
    outcome, receipt, rejections, relay, replicas, server, settle, submit,
};

/// A route's path, the scopes of which a key needs at least one, how it keeps within a key's
/// limits, the parameters and body that it accepts, and its handlers. A route without scopes needs
/// no key.
pub(crate) type Route = (String, &'static [Scope], Bound, Input, MethodRouter<Api>);

const SUBMISSION: Input = Input::body(&["wait", "timeout", "dry_run"]);
const OUTCOME: Input = Input::query(&["id", "wait", "timeout"]);
const NONE: Input = Input::NONE;
const RELAYED: Input = Input::RELAYED;

impl Api {
    /// Builds the router for all routes, with `keys` guarding those that need a scope. Only a
    /// process that can run more chains, such as `selvage dev`, passes `create`.
    pub fn router(&self, keys: &Keys, create: Option<Create>) -> Router {
        let mut router = Router::new();
        for (path, scopes, bound, input, handlers) in all(create) {
            let route = Router::new().route(&path, input.guard(handlers));
            router = router.merge(if scopes.is_empty() {
                route
            } else {
                keys.protect(scopes, bound, route)
            });
        }
        api::with_json_fallbacks(router.with_state(self.clone()))
    }
}

/// Lists every route.
pub(crate) fn all(create: Option<Create>) -> Vec<Route> {
    let chain = [
        submissions(),
        reads(),
        transparency_log(),
        searches(),
        controls(create),
        erasures(),
        configuration(),
    ]
    .into_iter()
    .flatten();
    let chain = chain.map(|(path, scopes, bound, input, handlers)| {
        (format!("/api/ledger/chains/{{chain}}/{path}"), scopes, bound, input, handlers)
    });
    let others = others().into_iter().chain(state());
    others
        .map(|(path, scopes, bound, input, handlers)| (path.into(), scopes, bound, input, handlers))
        .chain(chain)
        .collect()
}

type Rows = Vec<(&'static str, &'static [Scope], Bound, Input, MethodRouter<Api>)>;

/// Lists the routes that are not under a chain's path.
fn others() -> Rows {
    use Scope::Chains;
    let trace = Input::query(&["id", "chain_name", "limit", "cursor", "wait", "resolve_cid"]);
    vec![
        ("/health", &[], Bound::Metadata, NONE, get(server::health)),
        ("/openapi.json", &[], Bound::Metadata, NONE, get(server::openapi())),
        ("/api/admin/status", &[], Bound::Metadata, NONE, get(server::status)),
        (
            "/api/admin/chains/{chain}/secure-events",
            &[Chains],
            Bound::Entities,
            SUBMISSION,
            post(submit::signed),
        ),
        ("/api/ledger/health", &[], Bound::Metadata, NONE, get(server::health)),
        (
            "/api/ledger/ready",
            &[],
            Bound::Metadata,
            Input::query(&["committers"]),
            get(server::ready),
        ),
        ("/api/ledger/chains", READERS, Bound::Handler, NONE, get(chains::list)),
        (
            "/api/ledger/entities/{entity_id}/trace",
            READERS,
            Bound::Handler,
            trace,
            get(entity_history::get),
        ),
    ]
}

/// Lists the routes that submit to a chain, and that report the outcome of a submission.
fn submissions() -> Rows {
    use Scope::{Events, Proofs};
    let outcome_of_bulk = async |api: State<Api>, Path(chain): Path<String>, query, extensions| {
        outcome::get(api, Path((chain, "bulk".into())), query, extensions).await
    };
    let receipt = Input::query(&["id", "wait", "timeout", "witnessed"]);
    let bulk = Input::body(&["wait", "timeout", "dry_run", "atomic"]);
    vec![
        ("events", &[Events], Bound::Entities, SUBMISSION, post(submit::one)),
        ("events/bulk", &[Events], Bound::Entities, bulk, post(submit::bulk)),
        // A client may also choose `bulk` as an event's id, so GET on this path looks that id up.
        ("events/bulk", PARTIES, Bound::Entities, OUTCOME, get(outcome_of_bulk)),
        ("events/{event_id}", PARTIES, Bound::Entities, OUTCOME, get(outcome::get)),
        ("events/{event_id}/receipt", PARTIES, Bound::Entities, receipt, get(receipt::get)),
        (
            "outcomes",
            PARTIES,
            Bound::Entities,
            Input::body(&["wait", "timeout"]),
            post(outcome::many),
        ),
        ("id-prefix", PARTIES, Bound::Metadata, NONE, get(submit::id_prefix)),
        ("cross-chain", &[Events], Bound::Entities, SUBMISSION, post(cross::post)),
        ("cross-chain/{transaction_id}", PARTIES, Bound::Entities, OUTCOME, get(cross::get)),
        ("submit-proof", &[Proofs], Bound::Chain, NONE, post(anchor::submit_proof)),
        ("anchors", &[Proofs], Bound::Chain, Input::body(&[]), post(anchor::post)),
    ]
}

/// Lists the routes that read a whole chain.
fn reads() -> Rows {
    use Scope::{Admin, Backup};
    let feeds = Extension(Arc::new(budget::FairSemaphore::new(feed::FEEDS_MAX)));
    let block = Input::query(&["raw", "resolve_cid"]);
    let blocks = Input::query(&["limit", "offset", "raw", "resolve_cid"]);
    let records = Input::query(&["blocks", "rejections"]);
    let values = Input::query(&["start", "end"]);
    vec![
        ("stats", READERS, Bound::Chain, NONE, get(chains::stats)),
        ("replicas", READERS, Bound::Chain, NONE, get(replicas::get)),
        ("feed", READERS, Bound::Entities, feed::INPUT, get(feed::get).layer(feeds)),
        (
            "rejections",
            PARTIES,
            Bound::Entities,
            Input::query(&["limit", "cursor"]),
            paged(get(rejections::list)),
        ),
        ("genesis", READERS, Bound::Metadata, NONE, get(blocks::genesis)),
        ("blocks", READERS, Bound::Chain, blocks, paged(get(blocks::page))),
        ("blocks/{block}", READERS, Bound::Chain, block, paged(get(blocks::one))),
        ("backup/state", &[Admin, Backup], Bound::Chain, NONE, paged(get(backup::state))),
        ("backup/records", &[Admin, Backup], Bound::Chain, records, paged(get(backup::records))),
        ("backup/values", &[Admin, Backup], Bound::Chain, values, paged(get(backup::values))),
        ("backup/completed", &[Admin, Backup], Bound::Chain, NONE, post(backup::completed)),
    ]
}

/// Lists the routes of a chain's transparency log, which hold only hashes.
fn transparency_log() -> Rows {
    vec![
        ("log/checkpoint", &[], Bound::Metadata, NONE, get(log::checkpoint)),
        ("log/latest", &[], Bound::Metadata, Input::query(&["after"]), get(log::latest)),
        ("log/tile/{*tile}", &[], Bound::Metadata, NONE, get(log::tile)),
    ]
}

/// Lists the routes that the chain's history service answers.
fn searches() -> Rows {
    vec![
        ("events", PARTIES, Bound::Entities, RELAYED, get(relay::search)),
        ("summary", PARTIES, Bound::Entities, RELAYED, get(relay::search)),
        ("entities/{entity_id}", READERS, Bound::Entities, RELAYED, get(relay::search)),
        ("entities/{entity_id}/lineage", READERS, Bound::Entities, RELAYED, get(relay::search)),
    ]
}

/// Lists the routes that a chain's query service answers.
fn state() -> Rows {
    vec![
        ("/api/state/namespaces", READERS, Bound::Handler, RELAYED, get(relay::state)),
        (
            "/api/state/namespaces/{namespace}/keys",
            READERS,
            Bound::Handler,
            RELAYED,
            get(relay::state),
        ),
        (
            "/api/state/namespaces/{namespace}/keys/{*key}",
            READERS,
            Bound::Handler,
            RELAYED,
            get(relay::state),
        ),
        (
            "/api/state/transactions/{*tx_id}",
            READERS,
            Bound::Handler,
            RELAYED,
            get(relay::transaction),
        ),
    ]
}

/// Lists the routes that create and control a chain.
fn controls(create: Option<Create>) -> Rows {
    use Scope::{Admin, Chains, Read};
    let create = post(chains::create).layer(Extension(create));
    vec![
        ("create", &[Chains], Bound::Chain, Input::query(&["chain_type"]), create),
        ("flush", &[Admin], Bound::Chain, NONE, post(chains::flush)),
        ("lockdown", &[Admin], Bound::Chain, NONE, post(chains::lockdown)),
        ("resume", &[Admin], Bound::Chain, NONE, post(chains::resume)),
        ("accept-loss", &[Admin], Bound::Chain, NONE, post(chains::accept_loss)),
        ("cross-chain", &[Admin, Read], Bound::Chain, NONE, paged(get(settle::list))),
        (
            "cross-chain/{transaction_id}/settle",
            &[Admin],
            Bound::Chain,
            Input::query(&["id", "action"]),
            post(settle::post),
        ),
    ]
}

/// Lists the routes that erase values.
fn erasures() -> Rows {
    use Scope::{Chains, Erase, Read};
    vec![
        (
            "erasures",
            &[Erase],
            Bound::Chain,
            Input::body(&["dry_run", "timeout"]),
            post(erasure::post),
        ),
        (
            "erasures/{erasure_id}",
            &[Erase, Chains, Read],
            Bound::Chain,
            Input::query(&["timeout"]),
            get(erasure::get),
        ),
    ]
}

/// Lists the routes that show and change a chain's config.
fn configuration() -> Rows {
    use Scope::{Admin, Chains, Read};
    let (body, rotation) = (Input::body(&[]), Input::query(&["key", "finish", "force"]));
    let (name, remove) = (Input::query(&["name"]), post(config::remove_organisation));
    vec![
        ("config", &[Chains, Read, Admin], Bound::Metadata, NONE, paged(get(config::get))),
        ("config", &[Admin], Bound::Chain, body, post(config::post)),
        ("config/blocks", READERS, Bound::Metadata, NONE, get(receipt::configs)),
        ("config/rotate", &[Admin], Bound::Chain, rotation, post(config::rotate)),
        ("config/name-keys", &[Admin], Bound::Chain, NONE, post(config::name_keys)),
        ("config/organisations", &[Admin], Bound::Chain, body, post(config::set_organisation)),
        ("config/organisations/remove", &[Admin], Bound::Chain, name, remove),
    ]
}

/// Makes a route whose response can be large count against the server's budget for pages.
fn paged(handlers: MethodRouter<Api>) -> MethodRouter<Api> {
    handlers.layer(from_fn(budget::page))
}
