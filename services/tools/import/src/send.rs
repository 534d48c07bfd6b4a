//! Sends one event that was given on the command line.

use std::time::Duration;

use selvage_client::rest::{Chain, Outcome, RawJson, Wait};
use selvage_event::{Form, Request, json::Json, limits::DEPTH_MAX};
use serde_json::value::RawValue;

use crate::{
    error::Error,
    key::SigningKey,
    read::{
        cell::infer_value, draft::Draft, error::RowError, json_text::with_member, role::Role, time,
    },
    retry::RetryPolicy,
};

/// An event's fields, as text from the command line.
#[derive(Clone, Debug, Default)]
pub struct EventInput {
    /// The id of the entity that the event is about.
    pub entity_id: String,
    /// The event's type.
    pub event_type: String,
    /// The event's details, as a JSON object.
    pub details: Option<String>,
    /// More details, as names and values. Each value's type is inferred from its text.
    pub pairs: Vec<(String, String)>,
    /// The event's id. If it is `None`, a random id is generated, so that retries are safe.
    pub event_id: Option<String>,
    /// The version that the entity must have: a number, or `new`.
    pub expected_version: Option<String>,
    /// When the event happened, in RFC 3339 or Unix seconds.
    pub occurred_at: Option<String>,
    /// The id of the event that this one replaces or withdraws.
    pub corrects: Option<String>,
    /// Whether that event is withdrawn.
    pub is_void: bool,
    /// The entities that this entity was made from.
    pub inputs: Vec<String>,
    /// The details whose values can be erased later.
    pub erasable: Vec<String>,
    /// The fields that refer to off-chain data, each with its value as JSON.
    pub references: Vec<(&'static str, String)>,
}

/// A validated event with an id, ready to send.
#[derive(Debug)]
pub struct PreparedEvent {
    /// The event's id.
    pub id: String,
    request: RawJson,
}

impl EventInput {
    /// Validates the event as a server would, and signs it if there is a `key`. For an event without
    /// an id, it asks the server which prefix a generated one needs.
    pub async fn prepare(
        &self,
        chain: &Chain,
        key: Option<&SigningKey>,
        policy: RetryPolicy<'_>,
    ) -> Result<PreparedEvent, Error> {
        let draft = self.draft()?;
        let id = match &self.event_id {
            Some(id) => id.clone(),
            None => {
                let prefix = policy.retry(async || chain.id_prefix().await).await?;
                format!("{prefix}{:032x}", rand::random::<u128>())
            }
        };
        let request = with_member(&draft, "event_id", &id);
        Request::parse(&request, Form::Plain, chain.name()).map_err(RowError::Invalid)?;
        Ok(PreparedEvent { id, request: sign_and_encode(request, chain, key)? })
    }

    fn draft(&self) -> Result<String, RowError> {
        let mut draft = Draft::default();
        draft.add(Role::Entity, "entity_id", &self.entity_id.as_str().into())?;
        draft.add(Role::Type, "event_type", &self.event_type.as_str().into())?;
        if let Some(text) = &self.details {
            let details = Json::parse(text, DEPTH_MAX)
                .map_err(|cause| RowError::Field { column: "--details".into(), cause })?;
            if !matches!(details, Json::Object(_)) {
                return Err(RowError::DetailsNotObject);
            }
            draft.add(Role::Details, "details", &details)?;
        }
        for (name, value) in &self.pairs {
            draft.add(Role::Detail, name, &infer_value(value))?;
        }
        if let Some(version) = &self.expected_version {
            draft.add(Role::Version, "", &infer_value(version))?;
        }
        if let Some(time) = self.occurred_at.as_deref().map(infer_value) {
            time::check("--occurred-at", &time)?;
            draft.add(Role::Time, "", &time)?;
        }
        draft.add(Role::Corrects, "", &self.corrects.as_deref().map_or(Json::Null, Json::from))?;
        draft.add(Role::Void, "", &Json::Bool(self.is_void))?;
        let inputs = self.inputs.iter().map(|id| id.as_str().into()).collect();
        draft.add(Role::Inputs, "", &Json::Array(inputs))?;
        let erasable = self.erasable.iter().map(|name| name.as_str().into()).collect();
        draft.add(Role::Erasable, "", &Json::Array(erasable))?;
        for (field, json) in &self.references {
            let value = Json::parse(json, DEPTH_MAX).map_err(RowError::Json)?;
            draft.add(Role::Reference(field), "", &value)?;
        }
        draft.request()
    }
}

impl PreparedEvent {
    /// Sends the event, and waits up to `timeout` for it to reach the stage `wait`.
    pub async fn send(
        &self,
        chain: &Chain,
        wait: Option<Wait>,
        timeout: Duration,
        policy: RetryPolicy<'_>,
    ) -> Result<Outcome, Error> {
        // The submission itself does not wait, so it would be recorded although nothing can commit it.
        if wait == Some(Wait::Committed)
            && let Err(error) = chain.outcomes(&[""; 0], wait.zip(Some(Duration::ZERO))).await
            && error.lacks_committer()
        {
            return Err(error.into());
        }
        let acknowledged = policy.retry(async || chain.submit(&self.request, None).await).await?;
        let Some(wait) = wait else { return Ok(acknowledged) };
        // If the request for the outcome fails, the acknowledgement is still valid, so return that.
        let mut asked = chain.outcomes(&[&self.id], Some((wait, timeout))).await;
        if asked.is_err() && wait == Wait::Committed {
            // The chain can say whether the event is in a block even while its Committer is down.
            asked = chain.outcomes(&[&self.id], Some((Wait::Ordered, Duration::ZERO))).await;
        }
        Ok(match asked.ok().and_then(|mut outcomes| outcomes.pop()?) {
            Some(outcome) => Outcome { duplicate: acknowledged.duplicate, ..outcome },
            None => acknowledged,
        })
    }
}

/// Signs a validated request if there is a `key`, and converts it to the form in which it is sent.
pub(crate) fn sign_and_encode(
    request: String,
    chain: &Chain,
    key: Option<&SigningKey>,
) -> Result<RawJson, Error> {
    let request = match key {
        Some(key) => key.sign(&request, chain.name()).map_err(RowError::Invalid)?,
        None => request,
    };
    Ok(RawValue::from_string(request).expect("a validated request is JSON"))
}
