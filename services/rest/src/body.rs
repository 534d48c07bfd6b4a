//! Request bodies, within limits of size and time.

use std::time::Duration;

use axum::{
    body::{Body, HttpBody},
    http::{HeaderMap, StatusCode, header::EXPECT},
};
use futures_util::StreamExt;
use selvage_runtime::api::Error;
use tokio::time::timeout;

const TIMEOUT: Duration = Duration::from_secs(30);
/// A body that is too large is still read and dropped, up to this size. Most clients look for an
/// answer only once they have sent everything, and would see a broken pipe in place of the 413.
const DISCARDED_BYTES_MAX: usize = 32 << 20;

/// The whole body. Its content type is not examined, so that `curl -d` works.
pub(crate) async fn read(
    body: Body,
    headers: &HeaderMap,
    bytes_max: usize,
) -> Result<Vec<u8>, Error> {
    let too_large = || {
        let limit = format!("{bytes_max} bytes ({} MiB)", bytes_max >> 20);
        Error::new(StatusCode::PAYLOAD_TOO_LARGE, format!("The body is over the limit of {limit}"))
    };
    let declared = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
    if declared > DISCARDED_BYTES_MAX || (declared > bytes_max && headers.contains_key(EXPECT)) {
        return Err(too_large());
    }
    let read = async {
        let (mut chunks, mut bytes, mut size) = (body.into_data_stream(), Vec::new(), 0);
        while size <= DISCARDED_BYTES_MAX
            && let Some(chunk) = chunks.next().await
        {
            let chunk = chunk.map_err(|error| {
                Error::new(StatusCode::BAD_REQUEST, format!("The body was cut short: {error}"))
            })?;
            size += chunk.len();
            if size <= bytes_max {
                bytes.extend_from_slice(&chunk);
            }
        }
        if size <= bytes_max { Ok(bytes) } else { Err(too_large()) }
    };
    timeout(TIMEOUT, read).await.map_err(|_| {
        let message = format!("The body took over the limit of {} seconds", TIMEOUT.as_secs());
        Error::new(StatusCode::REQUEST_TIMEOUT, message)
    })?
}
