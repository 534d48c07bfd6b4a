//! Checks a request's field `erasable`, and takes the erasable values out of an event.

use std::{borrow::Cow, collections::HashSet};

use sha2::{Digest, Sha256};

use super::{
    ALL, ErasableValue, FIELD, PROOF, SIGNATURE_FIELDS, digest_in, digest_of, disclosure::salted,
    placeholder, retry::comparable,
};
use crate::{
    Event, Problem, Request,
    json::{Json, Member, RawMember, raw_members, raw_object},
    limits::ERASABLE_MAX,
};

impl Request<'_> {
    /// Returns whether the request lists any detail in `erasable`.
    pub fn has_erasable(&self) -> bool {
        self.fields.given(FIELD).is_some()
    }

    /// Checks that `erasable` names only details of this event. A misspelt name would otherwise put
    /// its value on the chain for ever.
    pub(crate) fn check_erasable(&self) -> Result<(), Problem> {
        let Some(Json::Array(names)) = self.fields.given(FIELD) else { return Ok(()) };
        let known: HashSet<&str> = self.details().iter().map(|it| &*it.0).chain([ALL]).collect();
        match names.iter().filter_map(Json::as_str).find(|name| !known.contains(name)) {
            Some(name) => {
                let message = format!("'{name:.100}' is not one of this event's top-level details");
                Err(Problem::new("value_error", message).within(FIELD))
            }
            None => Ok(()),
        }
    }

    /// Refuses a detail that looks like a placeholder. Readers would be shown the value behind its
    /// digest, which may belong to an event that the sender may not read.
    pub(crate) fn imitated_digest(&self) -> Option<Problem> {
        let (name, _) = self.details().iter().find(|(_, value)| digest_of(value).is_some())?;
        let message = "An object with only a digest under '_sd' stands for an erasable value; send \
                       the value itself";
        Some(Problem::new("value_error", message).within(name).within("details"))
    }

    fn details(&self) -> &[Member<'_>] {
        if let Some(Json::Object(details)) = self.fields.sent("details") { details } else { &[] }
    }
}

impl Event {
    /// Replaces the erasable values of a newly admitted event by their digests, and returns them.
    /// They are the details that the event lists in `erasable`, and those in the chain's list
    /// `always`. A null hides nothing, and stays.
    pub fn conceal(&mut self, always: &[String]) -> Result<Vec<ErasableValue>, Problem> {
        let json = self.json.clone();
        let mut members = raw_members(str::from_utf8(&json).expect("an admitted event is UTF-8"));
        let sent = members.iter().position(|it| it.0 == FIELD).map(|at| members.remove(at).1);
        let sent: Vec<String> =
            sent.and_then(|it| serde_json::from_str(&it).ok()).unwrap_or_default();
        let listed = Listed::new(sent.iter().chain(always));
        let place = members.iter().position(|it| it.0 == "details").expect("an event has details");
        let text = members[place].1.clone();
        let mut details = raw_members(&text);
        let count = details.iter().filter(|it| listed.covers(it)).count();
        if count > ERASABLE_MAX {
            let message = format!(
                "An event should have at most {ERASABLE_MAX} erasable details, not {count}"
            );
            return Err(Problem::new("too_long", message).within("details"));
        }
        let mut values = Vec::new();
        if count > 0 {
            let is_erasable =
                |it: &RawMember| listed.covers(it) || (it.0 == PROOF && it.1 != "null");
            values
                .extend(details.iter_mut().filter(|it| is_erasable(it)).map(|it| take(it, false)));
            let names = Vec::from_iter(values.iter().map(|it| it.name.clone()));
            let blanks = names.iter().map(String::as_str).collect();
            self.fingerprint = Sha256::digest(comparable(self, &self.json, &blanks)?).into();
            members[place].1 = raw_object(&details).into();
            let signature = members.iter_mut().filter(|it| SIGNATURE_FIELDS.contains(&&*it.0));
            values.extend(signature.filter(|it| it.1 != "null").map(|it| take(it, true)));
            members.push((FIELD.into(), serde_json::Value::from(names).to_string().into()));
        }
        self.json = raw_object(&members).into();
        Ok(values)
    }

    /// Returns the name of a detail that the chain's list `always` covers and that is not concealed.
    pub fn unconcealed(&self, always: &[String]) -> Option<String> {
        let members = raw_members(str::from_utf8(&self.json).ok()?);
        let (listed, details) = (Listed::new(always), members.iter().find(|it| it.0 == "details")?);
        let mut details = raw_members(&details.1).into_iter();
        details.find(|it| listed.covers(it) && digest_in(&it.1).is_none()).map(|it| it.0.into())
    }
}

/// A list of erasable details.
struct Listed<'a>(HashSet<&'a str>);

impl<'a> Listed<'a> {
    fn new(names: impl IntoIterator<Item = &'a String>) -> Self {
        Self(names.into_iter().map(String::as_str).collect())
    }

    fn covers(&self, (name, value): &RawMember) -> bool {
        value != "null" && (self.0.contains(ALL) || self.0.contains(&**name))
    }
}

/// Returns a member's value, and leaves its placeholder.
fn take((name, json): &mut RawMember, is_signature: bool) -> ErasableValue {
    let value = salted(name, json, is_signature);
    *json = Cow::Owned(placeholder(&value.digest));
    value
}
