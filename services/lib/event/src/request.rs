//! What a client sends: parsed once, checked against every limit, and verified if it is signed.

use std::borrow::Cow;

use serde_json::value::RawValue;

use crate::{
    Expected, Invalid, Object, Problem, SYSTEM_ENTITY, SYSTEM_ID_PREFIX, Scheme, Signer,
    json::{self, Json, Member},
    known::{self, PROBLEMS_MAX},
    limits::*,
    signature::{self, Covered, Signed},
    time,
};

/// The fields of a request, of which a form may take fewer.
const FIELDS: [&str; 14] = [
    "entity_id",
    "event_type",
    "details",
    "event_id",
    "expected_version",
    "occurred_at",
    "details_cid",
    "details_nonce",
    "details_metadata",
    "sender",
    "signature",
    "nonce",
    "timestamp",
    "chain_id",
];

/// Which of HieraChain's two request forms to expect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// A signature is optional.
    Plain,
    /// A signature is required, names are shorter, and there is no off-chain data.
    Signed,
}

/// A request that is well formed, and whose signature, if it has one, is good.
#[derive(Debug)]
pub struct Request<'a> {
    pub(crate) fields: Fields<'a>,
    pub(crate) signed: Option<Signed<'a>>,
}

/// A request's known fields, in the order sent.
#[derive(Clone, Debug)]
pub(crate) struct Fields<'a>(pub Vec<Member<'a>>);

/// What a field may hold, beside null.
#[derive(Clone, Copy)]
enum Kind {
    Text { chars_max: usize },
    Object,
    Hex { digits: (usize, usize) },
    Version,
    Seconds,
    Time,
}

impl<'a> Request<'a> {
    /// Reads one event for `chain`. One that may be signed with a JWS goes through
    /// [`Sent`](crate::Sent).
    pub fn parse(text: &'a str, form: Form, chain: &str) -> Result<Self, Invalid> {
        Self::read(text, None, form, chain)?.if_fit_as_new()
    }

    pub(crate) fn read(
        text: &'a str,
        jws: Option<&'a str>,
        form: Form,
        chain: &str,
    ) -> Result<Self, Invalid> {
        let fields = Fields::check(members(text)?, form, jws.is_some())?;
        if fields.text("entity_id") == Some(SYSTEM_ENTITY) {
            let message = format!("{SYSTEM_ENTITY} is reserved for the chain's own events");
            return Err(Problem::new("value_error", message).within("entity_id").into());
        }
        if let Some(id) = fields.text("event_id") {
            Self::check_id(id).map_err(|problem| problem.within("event_id"))?;
        }
        if fields.text("chain_id").is_some_and(|named| named != chain) {
            let message = format!("Input should be '{chain}', the chain that it was sent to");
            return Err(Problem::new("value_error", message).within("chain_id").into());
        }
        let signed = match jws {
            Some(jws) => Some(signature::verify_jws(&fields, text, jws)?),
            None => signature::verify(&fields, form)?,
        };
        Ok(Self { fields, signed })
    }

    /// Why it may not become a new event, although a chain may hold it from release 0.1.0. A retry
    /// of such an event is still a duplicate.
    pub fn objection(&self) -> Option<Problem> {
        let time = self.fields.given("occurred_at").map(time::check_occurred_at);
        let time = time.and_then(Result::err).map(|problem| problem.within("occurred_at"));
        time.or_else(|| self.signed.as_ref()?.unsigned_digits())
    }

    pub(crate) fn if_fit_as_new(self) -> Result<Self, Invalid> {
        self.objection().map_or(Ok(self), |problem| Err(problem.into()))
    }

    /// How it is signed, if it is.
    pub fn scheme(&self) -> Option<Scheme> {
        self.signed.as_ref().map(|signed| match signed.covered {
            Covered::Text { .. } => Scheme::Jws,
            Covered::Content(_) => Scheme::HieraChain,
            Covered::Payload => Scheme::Payload,
        })
    }

    /// Makes its event name its scheme, if it is signed. That needs format level 2.
    pub fn name_scheme(&mut self) {
        self.signed.iter_mut().for_each(|signed| signed.names_scheme = true);
    }

    /// The id that the client chose.
    pub fn id(&self) -> Option<&str> {
        self.fields.text("event_id")
    }

    /// Checks an id that came beside a request, as `event_id` is checked.
    pub fn check_id(id: &str) -> Result<(), Problem> {
        if id.starts_with(SYSTEM_ID_PREFIX) {
            let message = format!("Ids that start with {SYSTEM_ID_PREFIX} are the chain's own");
            return Err(Problem::new("value_error", message));
        }
        Kind::Text { chars_max: NAME_CHARS_MAX }.check(&id.into())
    }

    /// Who signed it, or its `details.payload`.
    pub fn signer(&self) -> Option<&Signer> {
        self.signed.as_ref().map(|signed| &signed.signer)
    }

    pub(crate) fn expected(&self) -> Expected {
        match self.fields.sent("expected_version") {
            None => Expected::Anything,
            Some(value) => version(value).map_or(Expected::Absent, Expected::Version),
        }
    }
}

/// The members of an event that is within the limit of size.
fn members(text: &str) -> Result<Vec<(Cow<'_, str>, &RawValue)>, Problem> {
    let too_long = || {
        Problem::new("too_long", format!("An event should have at most {EVENT_BYTES_MAX} bytes"))
    };
    if text.len() > EVENT_BYTES_MAX + UNCOUNTED_BYTES_MAX {
        return Err(too_long());
    }
    if !text.trim_start().starts_with('{') {
        json::read::<&RawValue>(text)?;
        return Err(Problem::new("dict_type", "An event should be a JSON object"));
    }
    let members = json::members(text)?;
    let uncounted = |(name, value): &(Cow<str>, &RawValue)| match (&**name, value.get()) {
        ("event_id" | "sender" | "signature" | "chain_id", value) | ("details", value @ "{}") => {
            name.len() + value.len() + r#""":,"#.len()
        }
        _ => 0,
    };
    match text.len() > EVENT_BYTES_MAX + members.iter().map(uncounted).sum::<usize>() {
        true => Err(too_long()),
        false => Ok(members),
    }
}

/// The events of a bulk request, each unread: `{"events": [...]}`, or the array alone.
pub fn split_bulk(text: &str) -> Result<Vec<&str>, Invalid> {
    let list = match text.trim_start().starts_with('{') {
        true => Object::parse(text, &["events"])?.get("events").ok_or_else(|| missing("events"))?,
        false => json::read::<&RawValue>(text)?.get(),
    };
    let problem = |kind, message: String| Err(Problem::new(kind, message).within("events").into());
    if !list.starts_with('[') {
        return problem("list_type", "Input should be an array of events".into());
    }
    let events: Vec<&RawValue> = json::read(list)?;
    match events.len() {
        0 => problem("too_short", "List should have at least 1 event".into()),
        1..=BULK_EVENTS_MAX => Ok(events.into_iter().map(RawValue::get).collect()),
        count => problem(
            "too_long",
            format!("List should have at most {BULK_EVENTS_MAX} events, not {count}"),
        ),
    }
}

impl<'a> Fields<'a> {
    fn check(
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
        let mut problems: Vec<_> =
            required.iter().filter(|name| !given(name)).map(|name| missing(name)).collect();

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

    /// A field's value, even if that is null.
    pub(crate) fn sent(&self, name: &str) -> Option<&Json<'a>> {
        self.0.iter().find_map(|(key, value)| (key == name).then_some(value))
    }

    /// A field's value, unless it says as much as its absence would.
    pub(crate) fn given(&self, name: &str) -> Option<&Json<'a>> {
        self.sent(name).filter(|value| says_something(name, value))
    }

    pub(crate) fn text(&self, name: &str) -> Option<&str> {
        self.sent(name)?.as_str()
    }
}

/// Null is the same as absence, except that an `expected_version` of null means "create only".
pub(crate) fn says_something(name: &str, value: &Json) -> bool {
    *value != Json::Null || name == "expected_version"
}

/// The problem with a field that `form` does not have.
fn unknown(field: &str, form: Form) -> Problem {
    // Other APIs' names for two of the fields are nowhere near them in spelling.
    let meant = match field.to_ascii_lowercase().replace(['_', '-'], "").as_str() {
        "id" | "idempotencykey" => "event_id",
        "type" | "event" => "event_type",
        _ => field,
    };
    let known: Vec<_> = FIELDS.into_iter().filter(|it| Kind::of(it, form).is_some()).collect();
    let mut problem = known::unknown(meant, &known);
    problem.message += ", and an event's own data goes in 'details'";
    problem
}

impl Kind {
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
            ("sender" | "signature", _) => Self::Hex { digits: HEX_DIGITS.into_inner() },
            ("nonce" | "chain_id", _) => text(NAME_CHARS_MAX),
            ("timestamp", _) => Self::Seconds,
            _ => return None,
        })
    }

    fn check(self, value: &Json) -> Result<(), Problem> {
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
            (Self::Hex { digits: (min, max) }, _) => {
                match value.as_str().and_then(signature::unhex) {
                    Some(bytes) if (min..=max).contains(&(2 * bytes.len())) => return Ok(()),
                    _ if min == max => ("value_error", format!("a string of {min} hex digits")),
                    _ => {
                        ("value_error", format!("a string of {min} to {max} hex digits, in pairs"))
                    }
                }
            }
            (Self::Version, _) if version(value).is_some() => return Ok(()),
            (Self::Version, _) => {
                ("int_type", format!("an integer from 0 to {}, or null to create only", i64::MAX))
            }
            (Self::Seconds, _) if seconds().is_some_and(|seconds| seconds > 0.0) => return Ok(()),
            (Self::Seconds, _) => ("float_type", "a number of Unix seconds above 0".into()),
            // The rest of its check is among the objections.
            (Self::Time, _) if time::may_be_on_record(value) => return Ok(()),
            (Self::Time, _) => return time::check_occurred_at(value),
        };
        Err(Problem::new(kind, format!("Input should be {wanted}")))
    }
}

/// Versions from 2^63 up can never match, so they are refused here.
fn version(value: &Json) -> Option<u64> {
    let text = match value {
        Json::Integer(text) => *text,
        // A table with gaps in a column of integers is often exported with `3.0`.
        Json::Float(text) => text.trim_end_matches('0').strip_suffix('.')?,
        _ => return None,
    };
    text.parse::<i64>().ok()?.try_into().ok()
}

pub(crate) fn missing(field: &str) -> Problem {
    Problem::new("missing", "Field required").within(field)
}
