//! Reads the small responses of servers that are not trusted.

use reqwest::Response;

use crate::rest::Error;

/// The size limit of a checkpoint, a tile or a witness's answer.
const BODY_BYTES_MAX: usize = 128 << 10;

/// Reads a whole body, unless it is over the limit.
pub(crate) async fn body(mut response: Response) -> Result<Vec<u8>, Error> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)? {
        body.extend_from_slice(&chunk);
        if body.len() > BODY_BYTES_MAX {
            return Err(Error::Garbled("a body of at most 128 KiB"));
        }
    }
    Ok(body)
}
