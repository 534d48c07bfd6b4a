//! `selvage dev --demo`: fills an empty chain with sample events, through the REST API's router.

mod story;

use std::sync::Arc;

use anyhow::{Context, ensure};
use axum::{
    Router,
    body::{Body, to_bytes},
    http::{Request, StatusCode},
};
use selvage_ordering::Chain;
use selvage_rest::Api;
use selvage_serve::api::{Caller, Keys};
use serde_json::{Value, json};
use tower::ServiceExt;

/// The entries of blocks 0 and 1, which every chain has.
const FOUNDING_ENTRIES: u64 = 2;
/// A chain with more events of its own than this has been in use, and counts as not empty.
const SYSTEM_EVENTS_MAX: usize = 100;

/// Sends the sample events to `chain`, unless any event has ever been sent to it.
pub(crate) async fn fill(api: Api, chain: Chain) -> anyhow::Result<()> {
    let router = api.router(&Keys::default(), None);
    let events = format!("/api/ledger/chains/{}/events", chain.name());
    // This waits until the replica has replayed its journal, so that the counts include everything.
    chain.height().await?;
    let stats = chain.stats();
    // A chain that nobody has sent an event to can have events of its own, such as that of its rules.
    let own = chain.trace("SYSTEM", None, SYSTEM_EVENTS_MAX).await?;
    let own = own.iter().filter(|(at, _)| at.block.is_within(stats.height)).count() as u64;
    if stats.entries > FOUNDING_ENTRIES + own || stats.unsealed + stats.rejected > 0 {
        let first = Request::get(format!("{events}/{}?wait=ordered", story::event_id(0)));
        if call(&router, first.body(Body::empty())?).await?.0 == StatusCode::NOT_FOUND {
            eprintln!(
                "warning: the chain {} already holds events, so --demo added none. To explore the \
                 sample events, give --data a new directory",
                chain.name()
            );
        }
        return Ok(());
    }
    let mut rejected = 0;
    for batch in story::events(chain.now().as_secs() as i64).chunk_by(|a, b| a.0 == b.0) {
        let story::Sender { name, organisation } = batch[0].0;
        let caller = Caller::unlimited(name, Some(organisation));
        let body: Vec<_> = batch.iter().map(|(_, event)| event).collect();
        let request = Request::post(format!("{events}/bulk?wait=ordered"))
            .extension(Arc::new(caller))
            .body(json!(body).to_string().into())?;
        let (status, answer) = call(&router, request).await?;
        ensure!(status.is_success(), "the sample events were refused: {}", answer["message"]);
        let results = answer["results"].as_array().context("a bulk response has no results")?;
        let expected = results.iter().zip(batch).filter(|(_, sent)| !story::is_forbidden(sent));
        rejected += expected.filter(|(result, _)| result["success"] == false).count();
    }
    if rejected > 0 {
        eprintln!("warning: the chain's rules rejected {rejected} of the sample events");
    }
    Ok(())
}

async fn call(router: &Router, request: Request<Body>) -> anyhow::Result<(StatusCode, Value)> {
    let (head, body) = router.clone().oneshot(request).await?.into_parts();
    Ok((head.status, serde_json::from_slice(&to_bytes(body, usize::MAX).await?)?))
}
