//! What the JSON APIs share: API keys, query parameters, and errors in HieraChain's shapes.

pub mod budget;
mod error;
mod keys;

use std::ops::RangeInclusive;

use axum::{
    Json, Router,
    extract::{self, FromRequestParts},
    response::IntoResponse,
};
pub use error::{Error, Violation};
use http::{Method, StatusCode, request::Parts};
pub use keys::{Caller, KEY_HEADER, Keys, KeysError, Scope};
use serde::de::DeserializeOwned;

/// Makes unknown paths and wrong methods answer in JSON. Call it last, on the whole router.
pub fn with_json_fallbacks(router: Router) -> Router {
    let unknown_path = async || {
        (StatusCode::NOT_FOUND, Json(serde_json::json!({"detail": "Not Found"}))).into_response()
    };
    let wrong_method = async |method: Method| {
        Error::new(StatusCode::METHOD_NOT_ALLOWED, format!("This path does not take {method}"))
    };
    router.fallback(unknown_path).method_not_allowed_fallback(wrong_method)
}

/// A path's parameters. As axum's extractor, but it fails in JSON.
#[derive(Debug)]
pub struct Path<T>(pub T);

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for Path<T> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Error> {
        match extract::Path::from_request_parts(parts, state).await {
            Ok(extract::Path(parameters)) => Ok(Self(parameters)),
            Err(rejection) => Err(Error::new(rejection.status(), rejection.body_text())),
        }
    }
}

/// A query string. Each way to read it fails with a 422 that names the parameter.
#[derive(Debug)]
pub struct Query(Vec<(String, String)>);

impl Query {
    /// A parameter's last value. An empty one counts as absent.
    pub fn text(&self, name: &str) -> Option<&str> {
        let (_, value) = self.0.iter().rfind(|(key, _)| key == name)?;
        Some(value.as_str()).filter(|value| !value.is_empty())
    }

    /// A whole number within `range`.
    pub fn number(&self, name: &str, range: RangeInclusive<u64>) -> Result<Option<u64>, Error> {
        let wanted = || match (range.start(), range.end()) {
            (min, &u64::MAX) => format!("an integer of {min} or more"),
            (min, max) => format!("an integer from {min} to {max}"),
        };
        self.parse(name, wanted, |text| text.parse().ok().filter(|number| range.contains(number)))
    }

    /// What `parse` makes of a parameter. `wanted` completes "Input should be".
    pub fn parse<T>(
        &self,
        name: &str,
        wanted: impl FnOnce() -> String,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>, Error> {
        let Some(text) = self.text(name) else { return Ok(None) };
        parse(text).map(Some).ok_or_else(|| {
            let message = format!("Input should be {}", wanted());
            Violation {
                input: text.into(),
                ..Violation::new("value_error", ["query", name], message)
            }
            .into()
        })
    }
}

impl<S: Sync> FromRequestParts<S> for Query {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Error> {
        match extract::Query::try_from_uri(&parts.uri) {
            Ok(extract::Query(pairs)) => Ok(Self(pairs)),
            Err(rejection) => Err(Error::new(rejection.status(), rejection.body_text())),
        }
    }
}
