//! Code that the JSON APIs share: API keys, request parsing, memory limits, and errors in
//! HieraChain's format.

pub mod budget;
mod error;
mod extract;
mod input;
mod keys;

use axum::{Json, Router, response::IntoResponse};
pub use error::{Error, Violation};
pub use extract::{Path, Query, header};
use http::{Method, StatusCode};
pub use input::{BODY_TIMEOUT, DISCARDED_BYTES_MAX, Input};
pub use keys::{Caller, Keys, KeysError, Scope};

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
