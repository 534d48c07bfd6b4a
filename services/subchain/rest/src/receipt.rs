//! The routes for receipts, which prove that an event was ordered and what became of it.

mod proofs;

use axum::{
    Json,
    extract::State,
    http::{Extensions, HeaderValue, StatusCode},
    response::{IntoResponse, Response},
};
use selvage_api::ORDERING_ONLY_HEADER;
use selvage_event::{Content, erasable::has_digests};
use selvage_ledger::TxId;
use selvage_ordering::Verdict;
use selvage_proof::Receipt;
use selvage_serve::api::{Access, Error, Path, Query, budget};
use serde_json::json;
use tokio::time::Instant;

use self::proofs::Statuses;
use crate::{
    Api, bounds,
    error::{retry_later, unavailable},
    offload::offload,
    tracker,
};

const OTHER_SIGNATURE: &str = "The Committer's signature does not fit the block: the outcome key has \
    just been replaced, or the Committer follows another history of the chain";

/// Handles `GET events/{event_id}/receipt`. It waits for a pending event's block, and then for the
/// Committer.
pub(crate) async fn get(
    State(api): State<Api>,
    Path((name, id)): Path<(String, String)>,
    query: Query,
    extensions: Extensions,
) -> Result<Response, Error> {
    let id = query.text("id").map_or(id, Into::into);
    let (chain, timeout) = (api.chain_for(&name, &extensions)?, tracker::timeout(&query)?);
    let (wait, is_witnessed) = (tracker::wait(&query)?, query.flag("witnessed")? == Some(true));
    let deadline = Instant::now() + timeout;
    let found = tracker::in_time(Some(deadline), chain.wait(TxId(&id), timeout)).await?;
    if let Some(found) = &found {
        bounds::check_whole_entry(&Access::of(&extensions), &chain, &found.envelope)?;
    }
    let refusal = |status, why: &str| Error::new(status, format!("Event '{id:.300}' {why}"));
    let envelope = found.as_ref().map(|found| found.envelope.clone()).unwrap_or_default();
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
    // Waiting comes first, so that it takes none of the server's budget for pages.
    let checkpoint = proofs::checkpoint(&chain, height.block, is_witnessed, deadline).await?;
    let statuses = proofs::statuses(&api, &chain, height, wait, deadline).await?;
    let event_id = id.clone();
    budget::make_page(async {
        let block = chain.block(height.block).await.map_err(unavailable)?;
        let block = block.ok_or_else(|| retry_later("This replica does not have the block yet"))?;
        // The configs are read last, so that they cover the block and the checkpoint.
        let configs = chain.config_path().await.map_err(unavailable)?;
        let mut events = Content::read(&envelope, chain.identity().namespace()).into_events();
        let disclosures =
            match events.find(|event| event.id == event_id).filter(|it| has_digests(&it.json)) {
                Some(event) => chain
                    .reveal(move |it| it.disclosures(&event.json))
                    .await
                    .map_err(unavailable)?,
                None => Vec::new(),
            };
        let issue = move || {
            let namespace = chain.identity().namespace();
            let mut receipt = Receipt::issue(&configs, namespace, &block, height.index, &event_id)?;
            if !disclosures.is_empty() {
                receipt = receipt.with_disclosures(namespace, &disclosures);
            }
            if let Some(checkpoint) = checkpoint {
                receipt = receipt.with_checkpoint(checkpoint);
            }
            Some(match statuses {
                Statuses::Signed(signed) => receipt
                    .with_outcome(&configs, &block, &signed.statuses, &signed.signature)
                    .map(|receipt| Json(receipt).into_response())
                    .ok_or_else(|| retry_later(OTHER_SIGNATURE)),
                Statuses::Absent(why) => Ok(ordering_only(receipt, &why)),
            })
        };
        offload(issue).await.ok_or_else(other)?
    })
    .await
}

/// Handles `GET config/blocks`, which returns the configs as a receipt carries them.
pub(crate) async fn configs(
    State(api): State<Api>,
    Path(name): Path<String>,
) -> Result<Response, Error> {
    let chain = api.chain(&name)?;
    budget::make_page(async {
        // Asking for the height makes this replica catch up with the leader.
        chain.height().await.map_err(unavailable)?;
        let path = chain.config_path().await.map_err(unavailable)?;
        let body = move || json!({"genesis_hash": path.genesis().hash(), "configs": path.blocks()});
        Ok(Json(offload(body).await).into_response())
    })
    .await
}

/// Returns `receipt` with the header that says `why` it proves ordering only.
fn ordering_only(receipt: Receipt, why: &str) -> Response {
    // Part of the reason may come from the Committer.
    let why = format!("{why:.300}").replace(|c: char| !c.is_ascii_graphic(), " ");
    let why = HeaderValue::try_from(why).expect("printable ASCII is a valid header");
    ([(ORDERING_ONLY_HEADER, why)], Json(receipt)).into_response()
}
