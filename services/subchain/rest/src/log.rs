//! The routes of a chain's transparency log, which together are a C2SP `tlog-tiles` log.
//!
//! They need no API key, because the tools that read such logs send none. They reveal the number of
//! blocks and two hashes of each, and nothing of any event.

use axum::{
    extract::State,
    http::{
        StatusCode,
        header::{CACHE_CONTROL, CONTENT_TYPE},
    },
    response::{IntoResponse, Response},
};
use selvage_ordering::NoCheckpoint;
use selvage_proof::Hex;
use selvage_serve::api::{Error, Path, Query, Violation};
use selvage_tlog::Tile;

use crate::{Api, error::unavailable};

/// Only a restore changes a tile. It keeps the log's URL, so a cache must not keep a tile for long.
const TILE_CACHING: &str = "public, max-age=60";

/// Handles `GET log/checkpoint`.
pub(crate) async fn checkpoint(
    State(api): State<Api>,
    Path(name): Path<String>,
) -> Result<Response, Error> {
    note(api.chain(&name)?.checkpoint().await)
}

/// Handles `GET log/latest`.
pub(crate) async fn latest(
    State(api): State<Api>,
    Path(name): Path<String>,
    query: Query,
) -> Result<Response, Error> {
    let after = query.text("after").map(|text| Hex::try_from(text.to_lowercase())).transpose();
    let after = after.map_err(|_| {
        Violation::new("value_error", ["query", "after"], "Input should be 64 hex digits")
    })?;
    note(api.chain(&name)?.latest_checkpoint(after).await)
}

/// Handles `GET log/tile/{tile}`.
pub(crate) async fn tile(
    State(api): State<Api>,
    Path((name, path)): Path<(String, String)>,
) -> Result<Response, Error> {
    let chain = api.chain(&name)?;
    let missing =
        || Error::new(StatusCode::NOT_FOUND, format!("The log has no tile '{path:.100}'"));
    let content = chain.tile(Tile::parse(&path).ok_or_else(missing)?).await;
    let content = content.map_err(unavailable)?.ok_or_else(missing)?;
    let headers = [(CONTENT_TYPE, "application/octet-stream"), (CACHE_CONTROL, TILE_CACHING)];
    Ok((headers, content).into_response())
}

fn note(note: Result<String, NoCheckpoint>) -> Result<Response, Error> {
    let note = note.map_err(|why| match why {
        NoCheckpoint::NoKey => Error::new(StatusCode::CONFLICT, why.to_string()),
        NoCheckpoint::Unavailable(cause) => unavailable(cause),
    })?;
    let headers = [(CONTENT_TYPE, "text/plain; charset=utf-8"), (CACHE_CONTROL, "no-store")];
    Ok((headers, note).into_response())
}
