//! A client's request to record an event: parsed once, checked against every limit, and verified if
//! it is signed.

use std::borrow::Cow;

use serde_json::value::RawValue;

use crate::{
    Expected, Form, Invalid, Object, Problem, SYSTEM_ENTITY, SYSTEM_ID_PREFIX, Scheme, Signer,
    fields::{self, Fields},
    json,
    limits::*,
    signature::{self, Covered, Signed},
    time,
};

/// A request that is well formed, and whose signature, if it has one, is valid.
#[derive(Debug)]
pub struct Request<'a> {
    pub(crate) fields: Fields<'a>,
    pub(crate) signed: Option<Signed<'a>>,
}

impl<'a> Request<'a> {
    /// Parses one event for `chain`. If the event may be signed with a JWS, use
    /// [`RawEvent`](crate::RawEvent) instead.
    pub fn parse(text: &'a str, form: Form, chain: &str) -> Result<Self, Invalid> {
        Self::read(text, None, form, chain)?.require_valid_as_new()
    }

    /// Parses one event and verifies its signature, without the checks of [`Self::problem_if_new`].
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
        let request = Self { fields, signed };
        request.check_links()?;
        request.check_erasable()?;
        Ok(request)
    }

    /// Returns the reason why the request is not valid as a new event, if there is one. Release
    /// 0.1.0 accepted such requests, so a retry of one that the chain already holds must still
    /// count as a duplicate.
    pub fn problem_if_new(&self) -> Option<Problem> {
        let time = self.fields.given("occurred_at").map(time::check_occurred_at);
        let time = time.and_then(Result::err).map(|problem| problem.within("occurred_at"));
        time.or_else(|| self.signed.as_ref()?.unsigned_digits()).or_else(|| self.imitated_digest())
    }

    /// Returns the request, unless [`Self::problem_if_new`] finds a problem.
    pub(crate) fn require_valid_as_new(self) -> Result<Self, Invalid> {
        self.problem_if_new().map_or(Ok(self), |problem| Err(problem.into()))
    }

    /// Returns the scheme of the request's signature, or `None` if it is unsigned.
    pub fn scheme(&self) -> Option<Scheme> {
        self.signed.as_ref().map(|signed| match signed.covered {
            Covered::Text { .. } => Scheme::Jws,
            Covered::Content(_) => Scheme::HieraChain,
            Covered::Payload => Scheme::Payload,
        })
    }

    /// Makes the stored event name its signature scheme, if it is signed. That needs format level
    /// 2.
    pub fn name_scheme(&mut self) {
        self.signed.iter_mut().for_each(|signed| signed.names_scheme = true);
    }

    /// Returns the id that the client chose, if any.
    pub fn id(&self) -> Option<&str> {
        self.fields.text("event_id")
    }

    /// Applies the rules for `event_id` to an id that was sent outside the event, such as in a
    /// header.
    pub fn check_id(id: &str) -> Result<(), Problem> {
        if id.starts_with(SYSTEM_ID_PREFIX) {
            let message = format!("Ids that start with {SYSTEM_ID_PREFIX} are the chain's own");
            return Err(Problem::new("value_error", message));
        }
        fields::Kind::Text { chars_max: NAME_CHARS_MAX }.check(&id.into())
    }

    /// Returns the key that signed the request, or that signed only its `details.payload`.
    pub fn signer(&self) -> Option<&Signer> {
        self.signed.as_ref().map(|signed| &signed.signer)
    }

    /// Returns the condition that `expected_version` puts on the entity.
    pub(crate) fn expected(&self) -> Expected {
        match self.fields.sent("expected_version") {
            None => Expected::Anything,
            Some(value) => fields::version(value).map_or(Expected::Absent, Expected::Version),
        }
    }
}

/// Splits an event into its members, after checking that it is an object within the size limit.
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

/// Splits a bulk request into the unparsed text of each event. The request is `{"events": [...]}`
/// or just the array.
pub fn split_bulk(text: &str) -> Result<Vec<&str>, Invalid> {
    let list = match text.trim_start().starts_with('{') {
        true => Object::parse(text, &["events"])?
            .get("events")
            .ok_or_else(|| Problem::missing("events"))?,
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
