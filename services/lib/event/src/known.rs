//! Objects whose fields the API defines. Any other field is refused, since it would be lost.

use std::borrow::Cow;

use selvage_encoding::spelling::nearest_name;
use serde_json::value::RawValue;

use crate::{Invalid, Problem, json};

/// Unknown fields can be as many as the request is long; an error must not be.
pub(crate) const PROBLEMS_MAX: usize = 20;

/// A JSON object that has none but known fields, each once. Their values are unread.
#[derive(Debug)]
pub struct Object<'a>(Vec<(Cow<'a, str>, &'a RawValue)>);

impl<'a> Object<'a> {
    /// Reads an object that may have the `known` fields.
    pub fn parse(text: &'a str, known: &[&str]) -> Result<Self, Invalid> {
        Self::of(json::members(text)?, known)
    }

    pub(crate) fn of(
        members: Vec<(Cow<'a, str>, &'a RawValue)>,
        known: &[&str],
    ) -> Result<Self, Invalid> {
        let strangers = members.iter().map(|(name, _)| &**name).filter(|it| !known.contains(it));
        let problems = strangers.take(PROBLEMS_MAX).map(|name| unknown(name, known).within(name));
        let problems: Vec<_> = problems.collect();
        if problems.is_empty() { Ok(Self(members)) } else { Err(Invalid(problems)) }
    }

    /// The JSON text of a field, if it was sent.
    pub fn get(&self, field: &str) -> Option<&'a str> {
        self.0.iter().find_map(|(name, value)| (name == field).then_some(value.get()))
    }
}

/// The problem with a field that is not among the `known` ones. It names the nearest of those.
pub(crate) fn unknown(field: &str, known: &[&str]) -> Problem {
    let nearest = nearest_name(field, known).unwrap_or_default();
    let message = format!("Unknown field; the nearest known one is '{nearest}'");
    Problem::new("extra_forbidden", message)
}
