//! The fields of a chain's head, as the anchors route takes it.

use axum::{extract::Request, middleware::Next, response::Response};
use selvage_event::{Object, json, limits::EVENT_BYTES_MAX};
use selvage_serve::api::Error;

use crate::{
    body,
    intake::{invalid, invalid_within},
};

const FIELDS: [&str; 3] = ["sub_chain_name", "genesis", "block"];
const BLOCK_FIELDS: [&str; 10] = [
    "number",
    "hash",
    "previous_hash",
    "data_hash",
    "time_micros",
    "entries",
    "merkle_root",
    "previous_stamp_hash",
    "signature_header",
    "signature",
];

/// Refuses a head that has an unknown or a repeated field.
pub(crate) async fn check(request: Request, next: Next) -> Result<Response, Error> {
    let (parts, body) = request.into_parts();
    let (body, share) = body::read(body, &parts.headers, EVENT_BYTES_MAX).await?;
    let text = json::decode(&body).map_err(invalid)?;
    if let Some(block) = Object::parse(&text, &FIELDS).map_err(invalid)?.get("block") {
        Object::parse(block, &BLOCK_FIELDS).map_err(|it| invalid_within("block", it))?;
    }
    // The handler takes a share of its own for the same bytes.
    drop(share);
    Ok(next.run(Request::from_parts(parts, body.into())).await)
}
