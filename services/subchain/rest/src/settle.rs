//! The routes with which an administrator lists and settles the cross-chain transactions that are
//! waiting for the other chain.

use axum::{Json, extract::State, http::StatusCode};
use selvage_api::{Done, Transaction};
use selvage_ordering::{SettleError, Settlement};
use selvage_serve::api::{Access, Error, Path, Query, Violation};

use crate::{Api, chains::done, cross::describe, error::unavailable};

const ACTIONS: [(&str, Settlement); 3] = [
    ("commit", Settlement::Commit),
    ("rollback", Settlement::Rollback),
    ("forget", Settlement::Forget),
];

/// Handles `GET cross-chain`, which lists the unfinished transactions.
pub(crate) async fn list(
    State(api): State<Api>,
    Path(name): Path<String>,
) -> Result<Json<Vec<Transaction>>, Error> {
    let unfinished = api.chain(&name)?.unfinished().await.map_err(unavailable)?;
    Ok(Json(unfinished.into_iter().map(|(id, crossing)| describe(id, crossing, None)).collect()))
}

/// Handles `POST cross-chain/{transaction_id}/settle`.
pub(crate) async fn post(
    State(api): State<Api>,
    Path((name, id)): Path<(String, String)>,
    query: Query,
    access: Access,
) -> Result<Json<Done>, Error> {
    let (chain, id) = (api.chain(&name)?, query.text("id").map_or(id, Into::into));
    let settlement = query.choice("action", &ACTIONS)?.ok_or_else(|| {
        Violation::new("missing", ["query", "action"], "Give commit, rollback or forget")
    })?;
    let (status, why) = match chain.settle(&id, settlement, access.name()).await {
        Ok(()) => return Ok(done(&name, &format!("has settled the transaction '{id}'"))),
        Err(SettleError::Unavailable(cause)) => return Err(unavailable(cause)),
        Err(why @ SettleError::NotUnfinished) => (StatusCode::NOT_FOUND, why),
        Err(why @ SettleError::NotApplicable(_)) => (StatusCode::CONFLICT, why),
    };
    Err(Error::new(status, format!("Cannot settle '{id:.300}': {why}")))
}
