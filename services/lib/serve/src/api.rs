//! Code that the JSON APIs share: API keys and tokens, request parsing, memory limits, and errors
//! in HieraChain's format.

pub mod budget;
mod caller;
mod error;
mod extract;
mod grants;
mod input;
mod keys;
pub mod openid;
mod scope;
#[cfg(test)]
mod tests;

use axum::{Json, Router, response::IntoResponse};
pub use caller::{Access, Caller};
pub use error::{Error, Violation};
pub use extract::{Path, Query, header};
pub use grants::{Bound, Denial, Grants, GrantsError, Limits};
use http::{Method, StatusCode};
pub use input::{BODY_TIMEOUT, DISCARDED_BYTES_MAX, Input};
pub use keys::{Keys, KeysError, Validity, file as key_file};
pub use scope::{PARTIES, READERS, Scope};

/// Makes unknown paths and unsupported methods return JSON errors. Call it last, on the whole
/// router.
pub fn with_json_fallbacks(router: Router) -> Router {
    let unknown_path = async || {
        (StatusCode::NOT_FOUND, Json(serde_json::json!({"detail": "Not Found"}))).into_response()
    };
    let wrong_method = async |method: Method| {
        Error::new(StatusCode::METHOD_NOT_ALLOWED, format!("This path does not take {method}"))
    };
    router.fallback(unknown_path).method_not_allowed_fallback(wrong_method)
}
