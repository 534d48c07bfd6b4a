//! Receipts: the proof that an event was ordered.

use axum::{
    Json,
    extract::State,
    http::{Extensions, StatusCode},
    response::{IntoResponse, Response},
};
use selvage_ledger::TxId;
use selvage_ordering::Verdict;
use selvage_proof::{Genesis, Receipt};
use selvage_serve::api::{Error, Path, Query, budget};

use crate::{Api, off_reactor, outcome, unavailable};

/// An event that is pending is waited for, since its block is a moment away.
pub(crate) async fn get(
    State(api): State<Api>,
    Path((name, id)): Path<(String, String)>,
    query: Query,
    extensions: Extensions,
) -> Result<Response, Error> {
    let id = query.text("id").map_or(id, Into::into);
    let (chain, patience) = (api.chain_for(&name, &extensions)?, outcome::patience(&query)?);
    let found = chain.wait(TxId(&id), patience).await.map_err(unavailable)?;
    let refusal = |status, why: &str| Error::new(status, format!("Event '{id:.300}' {why}"));
    let height = match found.map(|found| found.verdict) {
        Some(Verdict::Ordered(height)) => height,
        Some(Verdict::Pending) => {
            let later = refusal(StatusCode::SERVICE_UNAVAILABLE, "is not in a block yet");
            return Err(later.with_header("retry-after", 1.into()));
        }
        Some(Verdict::Rejected(why)) => {
            return Err(refusal(StatusCode::CONFLICT, &format!("was rejected: {why}")));
        }
        None => {
            return Err(refusal(StatusCode::NOT_FOUND, &format!("not found in chain '{name}'")));
        }
    };
    let other = || refusal(StatusCode::CONFLICT, "is a transaction, and only events have receipts");
    budget::make_page(async {
        let block = chain.block(height.block).await.map_err(unavailable)?;
        let receipt = off_reactor(move || {
            let genesis = Genesis::new(chain.identity().genesis()).ok()?;
            let namespace = chain.identity().namespace();
            Some(Json(Receipt::issue(&genesis, namespace, &block?, height.index)?).into_response())
        });
        receipt.await?.ok_or_else(other)
    })
    .await
}
