//! The route that gives the Committer's status for a transaction or an event.
//!
//! The Committer knows an event of an atomic group only by the group's id. The chain's own index
//! translates the one to the other, so the answer does not depend on the history service.

use axum::{
    Json,
    body::to_bytes,
    extract::State,
    http::{Extensions, HeaderMap, StatusCode, Uri},
    response::{IntoResponse, Response},
};
use selvage_ledger::TxId;
use selvage_ordering::Verdict;
use selvage_serve::api::{Access, Error, Path, Query};
use serde_json::{Map, Value};

use crate::{
    Api,
    error::{retry_later, unavailable},
};

/// The size limit of a status, which is far larger than any real one.
const STATUS_BYTES_MAX: usize = 64 << 10;

/// Handles `GET /api/state/transactions/{tx_id}`.
pub(crate) async fn transaction(
    State(api): State<Api>,
    Path(id): Path<String>,
    query: Query,
    extensions: Extensions,
    uri: Uri,
    headers: HeaderMap,
) -> Result<Response, Error> {
    let (access, id) = (Access::of(&extensions), query.text("id").map_or(id, Into::into));
    let chain = api.state_chain(&query, &access)?;
    // The Committer does not know a transaction's entities, so the chain applies that limit.
    if access.grants().entity_prefixes().is_some() {
        let shown = chain.clone().for_viewer(api.viewer(&extensions));
        let found = shown.find(TxId(&id)).await.map_err(unavailable)?;
        if !found.is_some_and(|found| matches!(found.verdict, Verdict::Ordered(_))) {
            let (id, name) = (format!("{id:.300}"), chain.name());
            let message = format!("transaction {id:?} has no status in the chain '{name}'");
            return Err(Error::new(StatusCode::NOT_FOUND, message));
        }
    }
    // The caller's limits have been applied above, so the query service is given none.
    let checked = Access::default();
    let direct = api.ask_query_service(&chain, &checked, super::target(&uri), &headers).await?;
    if direct.status() != StatusCode::NOT_FOUND {
        return Ok(direct);
    }
    let Some(group_id) = chain.ordered_group_of(&id).await.map_err(unavailable)? else {
        return Ok(direct);
    };
    let Ok(target) = format!("/api/state/transactions/{group_id}").parse() else {
        return Ok(direct);
    };
    let of_group = api.ask_query_service(&chain, &checked, target, &headers).await?;
    if of_group.status() != StatusCode::OK {
        return Ok(of_group);
    }
    let body = to_bytes(of_group.into_body(), STATUS_BYTES_MAX).await.ok();
    let status = body.and_then(|body| serde_json::from_slice::<Map<String, Value>>(&body).ok());
    let mut status =
        status.ok_or_else(|| retry_later("The query service's answer is malformed"))?;
    status.extend([("tx_id".into(), id.into()), ("group_id".into(), group_id.into())]);
    Ok(Json(status).into_response())
}
