//! Reads request bodies within limits on their size and on the time that they take to arrive.

use axum::{
    body::{Body, HttpBody},
    http::{HeaderMap, StatusCode, header::EXPECT},
};
use futures_util::StreamExt;
use selvage_serve::api::{
    BODY_TIMEOUT, DISCARDED_BYTES_MAX, Error,
    budget::{REQUESTS, Reservation},
};
use tokio::time::timeout;

/// Reads a whole body, and returns it with its share of the memory budget. Keep the share for as
/// long as any data derived from the body. The content type is ignored, so that `curl -d` works.
pub(crate) async fn read(
    body: Body,
    headers: &HeaderMap,
    bytes_max: usize,
) -> Result<(Vec<u8>, Reservation<'static>), Error> {
    let too_large = || {
        let limit = format!("{bytes_max} bytes ({} MiB)", bytes_max >> 20);
        Error::new(StatusCode::PAYLOAD_TOO_LARGE, format!("The body is over the limit of {limit}"))
    };
    let declared = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
    if declared > DISCARDED_BYTES_MAX || (declared > bytes_max && headers.contains_key(EXPECT)) {
        return Err(too_large());
    }
    let read = async {
        let (mut chunks, mut size) = (body.into_data_stream(), 0);
        // The share grows as bytes arrive, so a client reserves only as much memory as it has sent.
        let mut kept = Ok((Vec::new(), REQUESTS.share()));
        while size <= DISCARDED_BYTES_MAX
            && let Some(chunk) = chunks.next().await
        {
            let chunk = chunk.map_err(|error| {
                Error::new(StatusCode::BAD_REQUEST, format!("The body was cut short: {error}"))
            })?;
            size += chunk.len();
            if size.max(declared) > bytes_max {
                kept = Err(too_large());
            }
            kept = kept.and_then(|(mut bytes, mut share)| {
                share.grow_to(size)?;
                bytes.extend_from_slice(&chunk);
                Ok((bytes, share))
            });
        }
        kept.map(|(mut bytes, share)| {
            // The share does not cover spare capacity.
            bytes.shrink_to_fit();
            (bytes, share)
        })
    };
    timeout(BODY_TIMEOUT, read).await.map_err(|_| {
        let message = format!("The body took over the limit of {} seconds", BODY_TIMEOUT.as_secs());
        Error::new(StatusCode::REQUEST_TIMEOUT, message)
    })?
}
