//! Separates a submitted event's text from the JWS over it, if there is one.

use std::borrow::Cow;

use crate::{Form, Invalid, Object, Problem, Request, json, jws::SIGNED_TEXT};

/// The unparsed text of one submitted event, and the JWS over it if there is one.
#[derive(Debug)]
pub struct RawEvent<'a> {
    text: Cow<'a, str>,
    jws: Option<Cow<'a, str>>,
}

impl<'a> RawEvent<'a> {
    /// Accepts either an event, or an object that holds an event in `signed_text` and its JWS in
    /// `signature`.
    pub fn parse(text: &'a str) -> Result<Self, Invalid> {
        // The substring search saves parsing the text twice for nearly every event without a JWS.
        let members = text.contains(SIGNED_TEXT).then(|| json::members(text).ok()).flatten();
        let Some(members) = members.filter(|all| all.iter().any(|(name, _)| name == SIGNED_TEXT))
        else {
            return Ok(Self { text: text.into(), jws: None });
        };
        let object = Object::of(members, &[SIGNED_TEXT, "signature"])?;
        let string = |field| {
            let value = object.get(field).ok_or_else(|| Problem::missing(field))?;
            json::read::<String>(value)
                .map_err(|_| Problem::new("string_type", "Input should be a string").within(field))
        };
        Ok(Self { text: string(SIGNED_TEXT)?.into(), jws: Some(string("signature")?.into()) })
    }

    /// Accepts an event's `body`, with the `jws` over it that was sent in a header.
    pub fn detached(body: &'a [u8], jws: &'a str) -> Result<Self, Problem> {
        let text = str::from_utf8(body).ok().filter(|text| !text.starts_with('\u{feff}'));
        let message = "A body that is signed with a JWS should be UTF-8 without a byte-order mark";
        let text = text.ok_or_else(|| Problem::new("json_invalid", message))?;
        Ok(Self { text: text.into(), jws: Some(jws.into()) })
    }

    /// Parses and validates the event for `chain`, and verifies its signature.
    pub fn request(&self, form: Form, chain: &str) -> Result<Request<'_>, Invalid> {
        Request::read(&self.text, self.jws.as_deref(), form, chain)?.require_valid_as_new()
    }

    /// Does the same as [`Self::request`], but also accepts a request that is valid only as a
    /// retry. The caller must check [`Request::problem_if_new`].
    pub fn request_or_retry(&self, form: Form, chain: &str) -> Result<Request<'_>, Invalid> {
        Request::read(&self.text, self.jws.as_deref(), form, chain)
    }
}
