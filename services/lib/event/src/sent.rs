//! An event's text as it arrives, with the JWS that came with it, if any.

use std::borrow::Cow;

use crate::{Form, Invalid, Object, Problem, Request, json, jws::SIGNED_TEXT, request::missing};

/// The text of one event, and the JWS over it if there is one.
#[derive(Debug)]
pub struct Sent<'a> {
    text: Cow<'a, str>,
    jws: Option<Cow<'a, str>>,
}

impl<'a> Sent<'a> {
    /// Takes an event, or an object that holds one as `signed_text` beside its `signature`.
    pub fn parse(text: &'a str) -> Result<Self, Invalid> {
        // The search spares nearly every other event a second reading.
        let members = text.contains(SIGNED_TEXT).then(|| json::members(text).ok()).flatten();
        let Some(members) = members.filter(|all| all.iter().any(|(name, _)| name == SIGNED_TEXT))
        else {
            return Ok(Self { text: text.into(), jws: None });
        };
        let object = Object::of(members, &[SIGNED_TEXT, "signature"])?;
        let string = |field| {
            let value = object.get(field).ok_or_else(|| missing(field))?;
            json::read::<String>(value)
                .map_err(|_| Problem::new("string_type", "Input should be a string").within(field))
        };
        Ok(Self { text: string(SIGNED_TEXT)?.into(), jws: Some(string("signature")?.into()) })
    }

    /// Takes the bytes of an event, and the `jws` over them that came in a header.
    pub fn detached(body: &'a [u8], jws: &'a str) -> Result<Self, Problem> {
        let text = str::from_utf8(body).ok().filter(|text| !text.starts_with('\u{feff}'));
        let message = "A body that is signed with a JWS should be UTF-8 without a byte-order mark";
        let text = text.ok_or_else(|| Problem::new("json_invalid", message))?;
        Ok(Self { text: text.into(), jws: Some(jws.into()) })
    }

    /// Reads the event for `chain`, and checks its signature.
    pub fn request(&self, form: Form, chain: &str) -> Result<Request<'_>, Invalid> {
        Request::read(&self.text, self.jws.as_deref(), form, chain)?.if_fit_as_new()
    }

    /// As [`Self::request`], but leaves it to the caller to heed [`Request::objection`].
    pub fn request_or_retry(&self, form: Form, chain: &str) -> Result<Request<'_>, Invalid> {
        Request::read(&self.text, self.jws.as_deref(), form, chain)
    }
}
