//! The fields that a request may have, and the validation of each one's type and length.

use std::borrow::Cow;

use serde_json::value::RawValue;

use crate::{
    Invalid, Problem,
    json::{Json, Member},
    limits::*,
    object::{self, PROBLEMS_MAX},
    signer, time,
};

/// Every field that a request may have. [`Form::Signed`] accepts only some of them.
const FIELDS: [&str; 18] = [
    "entity_id",
    "event_type",
    "details",
    "event_id",
    "expected_version",
    "occurred_at",
    "corrects",
    "void",
    "inputs",
    "erasable",
    "details_cid",
    "details_nonce",
    "details_metadata",
    "sender",
    "signature",
    "nonce",
    "timestamp",
    "chain_id",
];

/// Selects one of HieraChain's two request forms.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// The form of the route `events`, in which a signature is optional.
    Plain,
    /// The form of the route `secure-events`. It requires a signature, has shorter limits on names,
    /// and has no fields for off-chain data.
    Signed,
}

/// A request's validated fields, in the order in which they were sent.
#[derive(Clone, Debug)]
pub(crate) struct Fields<'a>(pub Vec<Member<'a>>);

/// The type of value that a field accepts. Every field also accepts null.
#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Text { chars_max: usize },
    Object,
    Hex { digits: (usize, usize) },
    Version,
    Seconds,
    Time,
    Flag,
    Entities,
    Names,
}

impl<'a> Fields<'a> {
    /// Parses and validates each member, and reports all the problems together.
    pub(crate) fn check(
        members: Vec<(Cow<'a, str>, &'a RawValue)>,
        form: Form,
        has_jws: bool,
    ) -> Result<Self, Invalid> {
        let given = |name| members.iter().any(|(key, raw)| key == name && raw.get() != "null");
        let signed = has_jws || form == Form::Signed || given("signature") || given("sender");
        let required: &[&str] = match (has_jws, signed) {
            (true, _) => &["entity_id", "event_type", "sender", "chain_id", "event_id"],
            (false, true) => &["entity_id", "event_type", "sender", "signature"],
            (false, false) => &["entity_id", "event_type"],
        };
        let mut problems: Vec<_> = required
            .iter()
            .filter(|name| !given(name))
            .map(|name| Problem::missing(name))
            .collect();

        let mut fields = Vec::with_capacity(members.len().min(16));
        for (name, raw) in members {
            let misplaced = match &*name {
                _ if raw.get() == "null" => None,
                "signature" if has_jws => Some("The text that a JWS signs has no signature in it"),
                "timestamp" if !signed => {
                    Some("Only a signed event has this field; business time goes in 'occurred_at'")
                }
                "nonce" if !signed => {
                    Some("Only a signed event has this field; 'event_id' makes a retry safe")
                }
                "chain_id" if !signed => Some("Only a signed event has this field"),
                _ => None,
            };
            let checked = match (misplaced, Kind::of(&name, form)) {
                (Some(why), _) => Err(Problem::new("extra_forbidden", why)),
                (None, Some(kind)) => Json::from_raw(raw, DEPTH_MAX)
                    .and_then(|value| kind.check(&value).map(|()| value)),
                (None, None) => Err(unknown(&name, form)),
            };
            match checked {
                Ok(value) => fields.push((name, value)),
                Err(problem) if problems.len() < PROBLEMS_MAX => {
                    problems.push(problem.within(name))
                }
                Err(_) => break,
            }
        }
        if problems.is_empty() { Ok(Self(fields)) } else { Err(Invalid(problems)) }
    }

    /// Returns a field's value, even if it is null.
    pub(crate) fn sent(&self, name: &str) -> Option<&Json<'a>> {
        self.0.iter().find_map(|(key, value)| (key == name).then_some(value))
    }

    /// Returns a field's value, unless it means the same as omitting the field.
    pub(crate) fn given(&self, name: &str) -> Option<&Json<'a>> {
        self.sent(name).filter(|value| is_significant(name, value))
    }

    /// Returns a field's value if it is a string.
    pub(crate) fn text(&self, name: &str) -> Option<&str> {
        self.sent(name)?.as_str()
    }
}

/// Returns whether `value` means something other than omitting the field. Null does not, except
/// that an `expected_version` of null means "create only". Nor do `"void": false` and an empty
/// list of `inputs` or `erasable`.
pub(crate) fn is_significant(name: &str, value: &Json) -> bool {
    match value {
        Json::Null => name == "expected_version",
        Json::Bool(false) => name != "void",
        Json::Array(items) => !(items.is_empty() && matches!(name, "inputs" | "erasable")),
        _ => true,
    }
}

/// Returns the problem for a field that `form` does not have.
fn unknown(field: &str, form: Form) -> Problem {
    // Other APIs' names for two of the fields are spelt too differently to be suggested
    // automatically.
    let meant = match field.to_ascii_lowercase().replace(['_', '-'], "").as_str() {
        "id" | "idempotencykey" => "event_id",
        "type" | "event" => "event_type",
        _ => field,
    };
    let known: Vec<_> = FIELDS.into_iter().filter(|it| Kind::of(it, form).is_some()).collect();
    let mut problem = object::unknown(meant, &known);
    problem.message += ", and an event's own data goes in 'details'";
    problem
}

impl Kind {
    /// Returns the type of `field`, or `None` if `form` has no such field.
    fn of(field: &str, form: Form) -> Option<Self> {
        let text = |chars_max| Self::Text { chars_max };
        Some(match (field, form) {
            ("entity_id", Form::Plain) => text(ENTITY_CHARS_MAX),
            ("entity_id", Form::Signed) => text(SIGNED_ENTITY_CHARS_MAX),
            ("event_type", Form::Signed) => text(SIGNED_TYPE_CHARS_MAX),
            ("event_type" | "event_id", _) | ("details_cid", Form::Plain) => text(NAME_CHARS_MAX),
            ("details", _) | ("details_metadata", Form::Plain) => Self::Object,
            ("details_nonce", Form::Plain) => Self::Hex { digits: (24, 24) },
            ("expected_version", _) => Self::Version,
            ("occurred_at", _) => Self::Time,
            ("corrects", _) => text(NAME_CHARS_MAX),
            ("void", _) => Self::Flag,
            ("inputs", _) => Self::Entities,
            ("erasable", _) => Self::Names,
            ("sender" | "signature", _) => Self::Hex { digits: HEX_DIGITS.into_inner() },
            ("nonce" | "chain_id", _) => text(NAME_CHARS_MAX),
            ("timestamp", _) => Self::Seconds,
            _ => return None,
        })
    }

    pub(crate) fn check(self, value: &Json) -> Result<(), Problem> {
        let seconds = || value.as_f64().filter(|seconds| seconds.is_finite());
        let (kind, wanted) = match (self, value) {
            (_, Json::Null) | (Self::Object, Json::Object(_)) => return Ok(()),
            (Self::Object, _) => ("dict_type", "a JSON object".into()),
            (Self::Text { chars_max }, Json::String(text)) => match text.chars().count() {
                _ if text.trim().is_empty() => {
                    ("string_too_short", "a string that is not blank".into())
                }
                count if count <= chars_max => return Ok(()),
                count => {
                    ("string_too_long", format!("at most {chars_max} characters, not {count}"))
                }
            },
            (Self::Text { .. }, _) => ("string_type", "a string".into()),
            (Self::Hex { digits: (min, max) }, _) => match value.as_str().and_then(signer::unhex) {
                Some(bytes) if (min..=max).contains(&(2 * bytes.len())) => return Ok(()),
                _ if min == max => ("value_error", format!("a string of {min} hex digits")),
                _ => ("value_error", format!("a string of {min} to {max} hex digits, in pairs")),
            },
            (Self::Version, _) if version(value).is_some() => return Ok(()),
            (Self::Version, _) => {
                ("int_type", format!("an integer from 0 to {}, or null to create only", i64::MAX))
            }
            (Self::Seconds, _) if seconds().is_some_and(|seconds| seconds > 0.0) => return Ok(()),
            (Self::Seconds, _) => ("float_type", "a number of Unix seconds above 0".into()),
            // `Request::problem_if_new` applies the stricter check for new events.
            (Self::Time, _) if time::was_accepted_by_0_1_0(value) => return Ok(()),
            (Self::Time, _) => return time::check_occurred_at(value),
            (Self::Flag, Json::Bool(_)) => return Ok(()),
            (Self::Flag, _) => ("bool_type", "true or false".into()),
            (Self::Entities, Json::Array(ids)) => match ids.len() {
                ..=INPUTS_MAX => return check_entities(ids),
                count => ("too_long", format!("at most {INPUTS_MAX} entity ids, not {count}")),
            },
            (Self::Entities, _) => ("list_type", "an array of entity ids".into()),
            (Self::Names, Json::Array(names)) if names.iter().all(|it| it.as_str().is_some()) => {
                match names.len() {
                    ..=ERASABLE_MAX => return Ok(()),
                    count => ("too_long", format!("at most {ERASABLE_MAX} names, not {count}")),
                }
            }
            (Self::Names, _) => ("list_type", "an array of the names of details".into()),
        };
        Err(Problem::new(kind, format!("Input should be {wanted}")))
    }
}

fn check_entities(ids: &[Json]) -> Result<(), Problem> {
    let check = |id: &Json| match id {
        Json::Null => Err(Problem::new("string_type", "Input should be a string")),
        _ => Kind::Text { chars_max: ENTITY_CHARS_MAX }.check(id),
    };
    ids.iter().enumerate().try_for_each(|(at, id)| check(id).map_err(|it| it.within(at)))
}

/// Parses an `expected_version`. A version of 2^63 or more can never match, so it is refused.
pub(crate) fn version(value: &Json) -> Option<u64> {
    let text = match value {
        Json::Integer(text) => *text,
        // Data tools often export a column of integers that has gaps as floats, such as `3.0`.
        Json::Float(text) => text.trim_end_matches('0').strip_suffix('.')?,
        _ => return None,
    };
    text.parse::<i64>().ok()?.try_into().ok()
}
