//! The route that returns a receipt, which proves that an event was ordered.

use axum::{
    Json,
    extract::State,
    http::{Extensions, StatusCode},
    response::{IntoResponse, Response},
};
use selvage_ledger::TxId;
use selvage_ordering::Verdict;
use selvage_proof::{Genesis, Receipt};
use selvage_serve::api::{Access, Error, Path, Query, budget};
use tokio::time::Instant;

use crate::{
    Api, bounds,
    error::{retry_later, unavailable},
    offload::offload,
    tracker,
};

/// Handles `GET events/{event_id}/receipt`. It waits for a pending event, because its block will be
/// cut soon.
pub(crate) async fn get(
    State(api): State<Api>,
    Path((name, id)): Path<(String, String)>,
    query: Query,
    extensions: Extensions,
) -> Result<Response, Error> {
    let id = query.text("id").map_or(id, Into::into);
    let (chain, timeout) = (api.chain_for(&name, &extensions)?, tracker::timeout(&query)?);
    let deadline = Some(Instant::now() + timeout);
    let found = tracker::in_time(deadline, chain.wait(TxId(&id), timeout)).await?;
    if let Some(found) = &found {
        bounds::check_whole_entry(&Access::of(&extensions), &chain, &found.envelope)?;
    }
    let refusal = |status, why: &str| Error::new(status, format!("Event '{id:.300}' {why}"));
    let height = match found.map(|found| found.verdict) {
        Some(Verdict::Ordered(height)) => height,
        Some(Verdict::Pending) => {
            return Err(retry_later(format!("Event '{id:.300}' is not in a block yet")));
        }
        Some(Verdict::Rejected(why)) => {
            return Err(refusal(StatusCode::CONFLICT, &format!("was rejected: {why}")));
        }
        None => {
            return Err(refusal(StatusCode::NOT_FOUND, &format!("not found in chain '{name}'")));
        }
    };
    let other = || refusal(StatusCode::CONFLICT, "is a transaction, and only events have receipts");
    let event_id = id.clone();
    budget::make_page(async {
        let block = chain.block(height.block).await.map_err(unavailable)?;
        let block = block.ok_or_else(|| retry_later("This replica does not have the block yet"))?;
        let issue = move || {
            let genesis = Genesis::new(chain.identity().genesis()).map_err(|why| {
                let message = format!("The chain's block 0 is invalid: {why}");
                Error::new(StatusCode::INTERNAL_SERVER_ERROR, message)
            })?;
            let receipt = Receipt::issue(
                &genesis,
                chain.identity().namespace(),
                &block,
                height.index,
                &event_id,
            );
            Ok::<_, Error>(receipt.map(|receipt| Json(receipt).into_response()))
        };
        offload(issue).await?.ok_or_else(other)
    })
    .await
}
