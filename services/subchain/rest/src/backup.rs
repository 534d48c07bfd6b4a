//! What `selvage chain backup` copies, as protobuf in the formats of a replica's own files.

use axum::{
    extract::State,
    http::header::CONTENT_TYPE,
    response::{IntoResponse, Response},
};
use prost::Message;
use selvage_ordering::backup::Extent;
use selvage_serve::api::{Error, Path, Query};

use crate::{Api, off_reactor, unavailable};

pub(crate) async fn state(
    State(api): State<Api>,
    Path(name): Path<String>,
) -> Result<Response, Error> {
    encoded(api.chain(&name)?.backup_state().await.map_err(unavailable)?).await
}

pub(crate) async fn records(
    State(api): State<Api>,
    Path(name): Path<String>,
    query: Query,
) -> Result<Response, Error> {
    let count = |name| query.number(name, 0..=u64::MAX).map(Option::unwrap_or_default);
    let has = Extent { blocks: count("blocks")?, rejections: count("rejections")? };
    encoded(api.chain(&name)?.backup_records(has).await.map_err(unavailable)?).await
}

async fn encoded(message: impl Message + 'static) -> Result<Response, Error> {
    let bytes = off_reactor(move || message.encode_to_vec()).await?;
    Ok(([(CONTENT_TYPE, "application/octet-stream")], bytes).into_response())
}
