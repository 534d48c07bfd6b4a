//! The table of routes. A test holds it and `openapi.yaml` to each other.

use std::sync::Arc;

use axum::{
    Extension,
    extract::State,
    middleware::from_fn,
    routing::{MethodRouter, get, post},
};
use selvage_serve::api::{Input, Path, Scope, budget};

use crate::{
    Api, Create, anchor, backup, blocks, chains, cross, feed, head, outcome, receipt, server,
    settle, submit, trace,
};

/// A path, the scopes of which a key needs one (none: no key), what it takes, and its handlers.
pub(crate) type Route = (String, &'static [Scope], Input, MethodRouter<Api>);

const SUBMISSION: Input = Input::body(&["wait", "timeout", "dry_run"]);
const OUTCOME: Input = Input::query(&["id", "wait", "timeout"]);
const NONE: Input = Input::NONE;

pub(crate) fn all(create: Option<Create>, with_state: bool) -> Vec<Route> {
    let chain = [submissions(), reads(), controls(create)].into_iter().flatten();
    let chain = chain.map(|(path, scopes, input, handlers)| {
        (format!("/api/ledger/chains/{{chain}}/{path}"), scopes, input, handlers)
    });
    let others = others(with_state).into_iter();
    others
        .map(|(path, scopes, input, handlers)| (path.into(), scopes, input, handlers))
        .chain(chain)
        .collect()
}

type Rows = Vec<(&'static str, &'static [Scope], Input, MethodRouter<Api>)>;

/// The routes that are not under a chain's path.
fn others(with_state: bool) -> Rows {
    use Scope::Chains;
    let trace = Input::query(&["id", "chain_name", "limit", "cursor", "resolve_cid"]);
    vec![
        ("/health", &[], NONE, get(server::health)),
        ("/openapi.json", &[], NONE, get(server::openapi(with_state))),
        ("/api/admin/status", &[], NONE, get(server::status)),
        ("/api/admin/chains/{chain}/secure-events", &[Chains], SUBMISSION, post(submit::signed)),
        ("/api/ledger/health", &[], NONE, get(server::health)),
        ("/api/ledger/ready", &[], Input::query(&["committers"]), get(server::ready)),
        ("/api/ledger/chains", &[Chains], NONE, get(chains::list)),
        ("/api/ledger/entities/{entity_id}/trace", &[Chains], trace, get(trace::get)),
    ]
}

/// Submitting to a chain, and learning what became of it.
fn submissions() -> Rows {
    use Scope::{Chains, Events, Proofs};
    let outcome_of_bulk = async |api: State<Api>, Path(chain): Path<String>, query, extensions| {
        outcome::get(api, Path((chain, "bulk".into())), query, extensions).await
    };
    let receipt = Input::query(&["id", "timeout"]);
    vec![
        ("events", &[Events], SUBMISSION, post(submit::one)),
        ("events/bulk", &[Events], SUBMISSION, post(submit::bulk)),
        // `bulk` is also an id that a client may choose.
        ("events/bulk", &[Events, Chains], OUTCOME, get(outcome_of_bulk)),
        ("events/{event_id}", &[Events, Chains], OUTCOME, get(outcome::get)),
        ("events/{event_id}/receipt", &[Events, Chains], receipt, get(receipt::get)),
        ("outcomes", &[Events, Chains], Input::body(&["wait", "timeout"]), post(outcome::many)),
        ("cross-chain", &[Events], SUBMISSION, post(cross::post)),
        ("cross-chain/{transaction_id}", &[Events, Chains], OUTCOME, get(cross::get)),
        ("submit-proof", &[Proofs], NONE, post(anchor::submit_proof)),
        ("anchors", &[Proofs], Input::body(&[]), post(anchor::post).layer(from_fn(head::check))),
    ]
}

/// Reading a whole chain.
fn reads() -> Rows {
    use Scope::{Admin, Chains};
    let feeds = Extension(Arc::new(budget::Turns::new(feed::FEEDS_MAX)));
    let block = Input::query(&["raw", "resolve_cid"]);
    let blocks = Input::query(&["limit", "offset", "raw", "resolve_cid"]);
    let records = Input::query(&["blocks", "rejections"]);
    vec![
        ("stats", &[Chains], NONE, get(chains::stats)),
        ("feed", &[Chains], feed::INPUT, get(feed::get).layer(feeds)),
        ("genesis", &[Chains], NONE, get(blocks::genesis)),
        ("blocks", &[Chains], blocks, paged(get(blocks::page))),
        ("blocks/{block}", &[Chains], block, paged(get(blocks::one))),
        ("backup/state", &[Admin], NONE, paged(get(backup::state))),
        ("backup/records", &[Admin], records, paged(get(backup::records))),
    ]
}

/// Creating and controlling a chain.
fn controls(create: Option<Create>) -> Rows {
    use Scope::{Admin, Chains};
    let create = post(chains::create).layer(Extension(create));
    vec![
        ("create", &[Chains], Input::query(&["chain_type"]), create),
        ("flush", &[Admin], NONE, post(chains::flush)),
        ("lockdown", &[Admin], NONE, post(chains::lockdown)),
        ("resume", &[Admin], NONE, post(chains::resume)),
        ("accept-loss", &[Admin], NONE, post(chains::accept_loss)),
        ("cross-chain", &[Admin], NONE, paged(get(settle::list))),
        (
            "cross-chain/{transaction_id}/settle",
            &[Admin],
            Input::query(&["id", "action"]),
            post(settle::post),
        ),
    ]
}

fn paged(handlers: MethodRouter<Api>) -> MethodRouter<Api> {
    handlers.layer(from_fn(budget::page))
}
