//! Parses JSON objects whose fields the API defines. An unknown field is refused, because its value
//! would otherwise be lost silently.

use std::borrow::Cow;

use selvage_encoding::spelling::nearest_name;
use serde_json::value::RawValue;

use crate::{Invalid, Problem, json};

/// The most problems that one error reports. Without a limit, the error could be as long as the
/// request.
pub(crate) const PROBLEMS_MAX: usize = 20;

/// A JSON object in which every field is known and appears once. The values are left unparsed.
#[derive(Debug)]
pub struct Object<'a>(Vec<(Cow<'a, str>, &'a RawValue)>);

impl<'a> Object<'a> {
    /// Parses an object that may have only the `known` fields.
    pub fn parse(text: &'a str, known: &[&str]) -> Result<Self, Invalid> {
        Self::of(json::members(text)?, known)
    }

    /// Checks that `members` has only the `known` fields.
    pub(crate) fn of(
        members: Vec<(Cow<'a, str>, &'a RawValue)>,
        known: &[&str],
    ) -> Result<Self, Invalid> {
        let unknown_names =
            members.iter().map(|(name, _)| &**name).filter(|it| !known.contains(it));
        let problems =
            unknown_names.take(PROBLEMS_MAX).map(|name| unknown(name, known).within(name));
        let problems: Vec<_> = problems.collect();
        if problems.is_empty() { Ok(Self(members)) } else { Err(Invalid(problems)) }
    }

    /// Returns the JSON text of a field, if it was sent.
    pub fn get(&self, field: &str) -> Option<&'a str> {
        self.0.iter().find_map(|(name, value)| (name == field).then_some(value.get()))
    }
}

/// Returns the problem for an unknown `field`, which suggests the `known` field with the closest
/// spelling.
pub(crate) fn unknown(field: &str, known: &[&str]) -> Problem {
    let nearest = nearest_name(field, known).expect("every object has a known field");
    let message = format!("Unknown field; the nearest known one is '{nearest}'");
    Problem::new("extra_forbidden", message)
}
