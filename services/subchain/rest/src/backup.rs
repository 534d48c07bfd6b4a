//! The routes from which `selvage chain backup` copies a chain. They respond with the protobuf
//! messages that a replica's own files use. A last route records that the backup has succeeded.

use axum::{
    Json,
    extract::State,
    http::header::CONTENT_TYPE,
    response::{IntoResponse, Response},
};
use prost::Message;
use selvage_api::Done;
use selvage_ordering::backup::Extent;
use selvage_serve::api::{Error, Path, Query};

use crate::{Api, chains::done, error::unavailable, offload::offload};

/// Handles `GET backup/state`, which returns the chain's size and its pending events.
pub(crate) async fn state(
    State(api): State<Api>,
    Path(name): Path<String>,
) -> Result<Response, Error> {
    Ok(encoded(api.chain(&name)?.backup_state().await.map_err(unavailable)?).await)
}

/// Handles `GET backup/records`, which returns the next blocks and rejections that a backup lacks.
pub(crate) async fn records(
    State(api): State<Api>,
    Path(name): Path<String>,
    query: Query,
) -> Result<Response, Error> {
    let count = |name| query.number(name, 0..=u64::MAX).map(Option::unwrap_or_default);
    let has = Extent { blocks: count("blocks")?, rejections: count("rejections")? };
    Ok(encoded(api.chain(&name)?.backup_records(has).await.map_err(unavailable)?).await)
}

/// Handles `GET backup/values`, which returns the erasable values of the first few of some blocks.
pub(crate) async fn values(
    State(api): State<Api>,
    Path(name): Path<String>,
    query: Query,
) -> Result<Response, Error> {
    let number = |name| query.number(name, 0..=u64::MAX);
    let blocks = number("start")?.unwrap_or_default()..number("end")?.unwrap_or(u64::MAX);
    Ok(encoded(api.chain(&name)?.backup_values(blocks).await.map_err(unavailable)?).await)
}

/// Handles `POST backup/completed`.
pub(crate) async fn completed(
    State(api): State<Api>,
    Path(name): Path<String>,
) -> Result<Json<Done>, Error> {
    api.chain(&name)?.record_backup().await.map_err(unavailable)?;
    Ok(done(&name, "has recorded the time of its backup"))
}

async fn encoded(message: impl Message + 'static) -> Response {
    let bytes = offload(move || message.encode_to_vec()).await;
    ([(CONTENT_TYPE, "application/octet-stream")], bytes).into_response()
}
