//! Reading an event on which to try rules: an example that somebody wrote, or a line of an export.

use std::time::Duration;

use selvage_event::{
    Admission, Correction, Event, Expected, Form, Invalid, Problem, RawEvent, Submitter,
    json::{Json, Member, Style},
    limits::STORED_DEPTH_MAX,
};

/// An event, with what its file says about it.
#[derive(Debug)]
pub struct Example {
    /// The event as a chain would store it.
    pub event: Event,
    /// The verdict that the event should get.
    pub expectation: Expectation,
    /// Consecutive events with the same name here form an atomic group.
    pub group: Option<String>,
    pub(super) chain: String,
    /// Whether the event has committed, if an export says so.
    pub(super) has_committed: Option<bool>,
}

/// The verdict that an example should get.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Expectation {
    /// It passes the rules.
    Accepted,
    /// It is rejected, with a message that contains this text.
    Rejected(String),
}

/// Why a JSON value is not an example.
#[derive(Debug, thiserror::Error)]
pub enum ExampleError {
    /// It is not a valid event.
    #[error(transparent)]
    Invalid(#[from] Invalid),
    /// This field should have the value that is described.
    #[error("{0}: Input should be {1}")]
    Field(&'static str, &'static str),
}

impl From<Problem> for ExampleError {
    fn from(problem: Problem) -> Self {
        Self::Invalid(problem.into())
    }
}

impl Example {
    /// Reads the JSON `text` of an event for `chain`. An example that has no id or time of its own
    /// gets `id` and `now`.
    pub fn parse(text: &str, chain: &str, id: &str, now: Duration) -> Result<Self, ExampleError> {
        let Json::Object(mut members) = Json::parse(text, STORED_DEPTH_MAX)? else {
            return Err(ExampleError::Field("the event", "a JSON object"));
        };
        let expect = take(&mut members, "expect")?.map(|it| it.to_lowercase());
        let expectation = match (expect.as_deref(), take(&mut members, "message")?) {
            (None | Some("accepted"), None) => Expectation::Accepted,
            (Some("rejected"), text) | (None, text) => {
                Expectation::Rejected(text.unwrap_or_default())
            }
            (Some("accepted"), Some(_)) => {
                return Err(ExampleError::Field(
                    "message",
                    "left out of an event that is accepted",
                ));
            }
            _ => return Err(ExampleError::Field("expect", "'accepted' or 'rejected'")),
        };
        // Only a stored event has both of these fields.
        if ["event", "timestamp"].iter().all(|field| members.iter().any(|(name, _)| name == field))
        {
            return Self::exported(members, chain, expectation);
        }
        let group = take(&mut members, "group")?;
        let (name, organisation) =
            (take(&mut members, "submitted_by")?, take(&mut members, "organisation")?);
        let time = take(&mut members, "now")?.map_or(Some(now), |text| {
            text.parse::<jiff::Timestamp>().ok()?.as_duration().try_into().ok()
        });
        let time =
            time.ok_or(ExampleError::Field("now", "a time such as \"2026-03-01T08:30:00Z\""))?;
        let text =
            String::from_utf8(Json::Object(members).to_vec(Style::AsSent)).expect("JSON is text");
        let sent = RawEvent::parse(&text)?;
        let request = sent.request(Form::Plain, chain)?;
        let submitter = Submitter { name: name.as_deref(), organisation: organisation.as_deref() };
        let event = request.admit(Admission { id: request.id().unwrap_or(id), time, submitter });
        Ok(Self { event, expectation, group, chain: chain.into(), has_committed: None })
    }

    fn exported(
        mut members: Vec<Member>,
        chain: &str,
        expectation: Expectation,
    ) -> Result<Self, ExampleError> {
        let chain = take(&mut members, "chain")?.unwrap_or_else(|| chain.into());
        let status = take(&mut members, "status")?.filter(|status| status != "ordered");
        members.retain(|(name, _)| Event::FIELDS.contains(&&**name));
        let stored = Json::Object(members);
        let text = |field| stored.get(field).and_then(Json::as_str).map(String::from);
        let required = |field| text(field).ok_or(ExampleError::Field(field, "a string"));
        let is_void = stored.get("void") == Some(&Json::Bool(true));
        let event = Event {
            id: required("event_id")?,
            entity: required("entity_id")?,
            json: stored.to_vec(Style::AsSent).into(),
            expected: stored.get("expected_version").map_or(Expected::Anything, |version| {
                version.as_f64().map_or(Expected::Absent, |it| Expected::Version(it as u64))
            }),
            fingerprint: Default::default(),
            nonce: None,
            signed_at: None,
            group_id: None,
            correction: text("corrects").map(|corrects| Correction { corrects, is_void }),
        };
        let group =
            stored.get(Event::GROUP_FIELD).and_then(|it| it.get("id")?.as_str()).map(Into::into);
        Ok(Self {
            event,
            expectation,
            group,
            chain,
            has_committed: status.map(|it| it == "committed"),
        })
    }
}

/// Removes the member `field`, and returns its text.
fn take(members: &mut Vec<Member>, field: &'static str) -> Result<Option<String>, ExampleError> {
    let Some(place) = members.iter().position(|(name, _)| name == field) else { return Ok(None) };
    match members.remove(place).1 {
        Json::Null => Ok(None),
        Json::String(text) => Ok(Some(text.into())),
        _ => Err(ExampleError::Field(field, "a string")),
    }
}
