//! Receipts: the proof that an event was ordered.

use axum::{Json, extract::State, http::StatusCode};
use selvage_ordering::Verdict;
use selvage_proof::{Genesis, Receipt};
use selvage_runtime::api::{Error, Path, Query};

use crate::{Api, off_reactor, outcome, unavailable};

/// An event that is pending is waited for, since its block is a moment away.
pub(crate) async fn get(
    State(api): State<Api>,
    Path((name, id)): Path<(String, String)>,
    query: Query,
) -> Result<Json<Receipt>, Error> {
    let (chain, patience) = (api.chain(&name)?, outcome::patience(&query)?);
    let found = chain.wait(&id, patience).await.map_err(unavailable)?;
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
    let block = chain.block(height.block).await.map_err(unavailable)?;
    let receipt = off_reactor(move || {
        let genesis = Genesis::new(chain.identity().genesis()).ok()?;
        Receipt::issue(&genesis, chain.identity().namespace(), &block?, height.index)
    });
    let other = || refusal(StatusCode::CONFLICT, "is a transaction, and only events have receipts");
    receipt.await?.map(Json).ok_or_else(other)
}
