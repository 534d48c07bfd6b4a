//! What the console's downloads share.
//!
//! A download that takes many requests to the API makes the first before it responds, so that a
//! refusal is shown as a page. If a later one fails, the response is broken off. The browser then
//! reports a failed download, and no partial file looks complete.

use std::{io, time::Duration};

use axum::{
    body::{Body, Bytes},
    http::header::{CONTENT_DISPOSITION, CONTENT_TYPE},
    response::{IntoResponse, Response},
};
use selvage_serve::api::Error;
use tokio::time::sleep;

/// How often a later request is made, a second apart, while the API is busy.
const TRIES_MAX: u32 = 10;

/// Returns a response that the browser saves as the file `name`.
pub(crate) fn attachment(name: &str, media_type: &'static str, body: Body) -> Response {
    let disposition = format!("attachment; filename=\"{name}\"");
    ([(CONTENT_TYPE, media_type)], [(CONTENT_DISPOSITION, disposition)], body).into_response()
}

/// Makes one of a download's later requests, and repeats it while the API is busy.
pub(crate) async fn with_retries<T, F>(request: impl Fn() -> F) -> Result<T, Error>
where
    F: Future<Output = Result<T, Error>>,
{
    for _ in 1..TRIES_MAX {
        match request().await {
            Err(error) if matches!(error.status().as_u16(), 429 | 503) => {}
            other => return other,
        }
        sleep(Duration::from_secs(1)).await;
    }
    request().await
}

/// Converts an error of the API into one that breaks off a response.
pub(crate) fn broken_off(error: Error) -> io::Error {
    io::Error::other(error.body().to_string())
}

/// Returns a part of a download that was made from the API's response `source`. That response counts
/// against the API's memory budget until the part has been sent.
pub(crate) fn part(text: String, source: Bytes) -> Bytes {
    struct Part {
        text: String,
        _source: Bytes,
    }
    impl AsRef<[u8]> for Part {
        fn as_ref(&self) -> &[u8] {
            self.text.as_bytes()
        }
    }
    Bytes::from_owner(Part { text, _source: source })
}
