//! What the JSON APIs share: API keys, query parameters, and errors in HieraChain's shapes.

pub mod budget;
mod error;
mod input;
mod keys;

use std::ops::RangeInclusive;

use axum::{
    Json, Router,
    extract::{self, FromRequestParts},
    response::IntoResponse,
};
pub use error::{Error, Violation};
use http::{HeaderMap, Method, StatusCode, Uri, request::Parts};
pub use input::{BODY_TIMEOUT, DISCARDED_BYTES_MAX, Input};
pub use keys::{Caller, Keys, KeysError, Scope};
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
    /// A parameter's value. An empty one counts as absent.
    pub fn text(&self, name: &str) -> Option<&str> {
        self.all(name).next().filter(|value| !value.is_empty())
    }

    /// A whole number within `range`.
    pub fn number(&self, name: &str, range: RangeInclusive<u64>) -> Result<Option<u64>, Error> {
        let wanted = || match (range.start(), range.end()) {
            (min, &u64::MAX) => format!("an integer of {min} or more"),
            (min, max) => format!("an integer from {min} to {max}"),
        };
        self.parse(name, wanted, |text| text.parse().ok().filter(|number| range.contains(number)))
    }

    /// One of `choices`, by its name. An empty value is refused, since `?dry_run` must not pass for
    /// its absence.
    pub fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<Option<T>, Error> {
        let Some(text) = self.all(name).next() else { return Ok(None) };
        let chosen = choices.iter().find(|(choice, _)| *choice == text);
        chosen.map(|(_, value)| Some(*value)).ok_or_else(|| {
            let names: Vec<_> = choices.iter().map(|(choice, _)| format!("'{choice}'")).collect();
            unwanted(name, text, &names.join(" or "))
        })
    }

    /// A parameter that is `true` or `false`.
    pub fn flag(&self, name: &str) -> Result<Option<bool>, Error> {
        self.choice(name, &[("true", true), ("false", false)])
    }

    /// As [`Self::all`], but an empty value is refused.
    pub fn list(&self, name: &str) -> Result<Vec<String>, Error> {
        match self.all(name).any(str::is_empty) {
            true => Err(unwanted(name, "", "a text that is not empty")),
            false => Ok(self.all(name).map(Into::into).collect()),
        }
    }

    /// Each value of a parameter that may be repeated, even an empty one.
    pub fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    /// What `parse` makes of a parameter. `wanted` completes "Input should be".
    pub fn parse<T>(
        &self,
        name: &str,
        wanted: impl FnOnce() -> String,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>, Error> {
        let Some(text) = self.text(name) else { return Ok(None) };
        parse(text).map(Some).ok_or_else(|| unwanted(name, text, &wanted()))
    }

    fn of(uri: &Uri) -> Result<Self, Error> {
        match extract::Query::try_from_uri(uri) {
            Ok(extract::Query(pairs)) => Ok(Self(pairs)),
            Err(rejection) => Err(Error::new(rejection.status(), rejection.body_text())),
        }
    }
}

fn unwanted(name: &str, text: &str, wanted: &str) -> Error {
    let message = format!("Input should be {wanted}");
    Violation { input: text.into(), ..Violation::new("value_error", ["query", name], message) }
        .into()
}

/// The text of a header that has one value. A second, different value is refused.
pub fn header<'a>(headers: &'a HeaderMap, name: &str) -> Result<Option<&'a str>, Error> {
    let mut values = headers.get_all(name).iter();
    let Some(first) = values.next() else { return Ok(None) };
    let message = match str::from_utf8(first.as_bytes()) {
        Ok(text) if values.all(|other| other == first) => return Ok(Some(text)),
        Ok(_) => "This header appears twice, with different values",
        Err(_) => "Input should be UTF-8",
    };
    Err(Violation::new("value_error", ["header", name], message).into())
}

impl<S: Sync> FromRequestParts<S> for Query {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Error> {
        Self::of(&parts.uri)
    }
}
