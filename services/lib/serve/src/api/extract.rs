//! Extracts path parameters, query parameters and headers from a request, and fails in JSON.

use std::ops::RangeInclusive;

use axum::extract::{self, FromRequestParts};
use http::{HeaderMap, Uri, request::Parts};
use serde::de::DeserializeOwned;

use super::error::{Error, Violation};

/// Extracts a route's path parameters like axum's `Path`, but fails with a JSON error.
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

/// A request's query string. Its methods report an invalid value as a 422 that names the parameter.
#[derive(Debug)]
pub struct Query(pub(super) Vec<(String, String)>);

impl Query {
    /// Returns a parameter's first value. An empty value counts as absent.
    pub fn text(&self, name: &str) -> Option<&str> {
        self.all(name).next().filter(|value| !value.is_empty())
    }

    /// Parses a parameter as an integer within `range`.
    pub fn number(&self, name: &str, range: RangeInclusive<u64>) -> Result<Option<u64>, Error> {
        let wanted = || match (range.start(), range.end()) {
            (min, &u64::MAX) => format!("an integer of {min} or more"),
            (min, max) => format!("an integer from {min} to {max}"),
        };
        self.parse(name, wanted, |text| text.parse().ok().filter(|number| range.contains(number)))
    }

    /// Parses a parameter as the name of one of `choices`. An empty value is refused, so that
    /// `?dry_run` is not mistaken for an absent parameter.
    pub fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<Option<T>, Error> {
        let Some(text) = self.all(name).next() else { return Ok(None) };
        let chosen = choices.iter().find(|(choice, _)| *choice == text);
        chosen.map(|(_, value)| Some(*value)).ok_or_else(|| {
            let names: Vec<_> = choices.iter().map(|(choice, _)| format!("'{choice}'")).collect();
            unwanted(name, text, &names.join(" or "))
        })
    }

    /// Parses a parameter as `true` or `false`.
    pub fn flag(&self, name: &str) -> Result<Option<bool>, Error> {
        self.choice(name, &[("true", true), ("false", false)])
    }

    /// Like [`Self::all`], but refuses an empty value.
    pub fn list(&self, name: &str) -> Result<Vec<String>, Error> {
        match self.all(name).any(str::is_empty) {
            true => Err(unwanted(name, "", "a text that is not empty")),
            false => Ok(self.all(name).map(Into::into).collect()),
        }
    }

    /// Returns every value of a repeatable parameter, including empty ones.
    pub fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    /// Parses a parameter with `parse`. If that fails, the error message is "Input should be"
    /// followed by the result of `wanted`.
    pub fn parse<T>(
        &self,
        name: &str,
        wanted: impl FnOnce() -> String,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>, Error> {
        let Some(text) = self.text(name) else { return Ok(None) };
        parse(text).map(Some).ok_or_else(|| unwanted(name, text, &wanted()))
    }

    pub(super) fn of(uri: &Uri) -> Result<Self, Error> {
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

/// Returns the text of a single-valued header. Fails if the header is repeated with another value.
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
