//! Builds the correction or the void of an event that a chain has.

use std::time::Duration;

use selvage_client::rest::{self, Chain, Status, Wait};
use selvage_event::{
    erasable,
    json::{Json, Member, Style},
    limits::{DEPTH_MAX, STORED_DEPTH_MAX},
};

use crate::{
    error::Error,
    read::{cell::infer_value, error::RowError, json_text, time},
    send::EventInput,
};

/// How long to wait for the block of an original that has only just been sent.
const ORDER_TIMEOUT: Duration = Duration::from_secs(10);

/// How a correction differs from its original. The default changes nothing.
#[derive(Clone, Debug, Default)]
pub struct Changes {
    /// Whether the original is withdrawn. The void then has only the details that are given here.
    pub is_void: bool,
    /// Another event type.
    pub event_type: Option<String>,
    /// Details to add or replace, as a JSON object.
    pub details: Option<String>,
    /// More such details, as names and values. A detail that was text stays text, and the type of
    /// any other is inferred.
    pub pairs: Vec<(String, String)>,
    /// The names of details that the original should not have had.
    pub removed: Vec<String>,
    /// Another business time.
    pub occurred_at: Option<String>,
    /// Other inputs, in place of all of the original's.
    pub inputs: Option<Vec<String>>,
}

/// Fetches the stored JSON of the event `id`. Returns `None` if the chain has no such event.
pub async fn original(chain: &Chain, id: &str) -> Result<Option<String>, Error> {
    let asked = chain.outcomes(&[id], Some((Wait::Ordered, ORDER_TIMEOUT))).await?;
    let Some(outcome) = asked.into_iter().flatten().next() else { return Ok(None) };
    if outcome.status == Status::Rejected {
        let why = "was rejected, so it changed nothing; send the right event instead";
        return Err(Error::Input(format!("the event {id:?} {why}")));
    }
    Ok(Some(chain.event(id).await?.get().into()))
}

impl Changes {
    /// Returns the event that replaces or withdraws `original`, which is an event's stored JSON.
    pub fn apply(self, original: &str) -> Result<EventInput, Error> {
        let garbled = || rest::Error::Garbled("an event");
        let event = Json::parse(original, STORED_DEPTH_MAX).map_err(|_| garbled())?;
        let text = |field| event.get(field).and_then(Json::as_str).map(String::from);
        // A void leaves nothing to start from, and its own details only explain it.
        let starts_empty = self.is_void || event.get("void").is_some();
        let kept = |field| event.get(field).filter(|_| !starts_empty);
        let details = match kept("details") {
            Some(Json::Object(members)) => members.clone(),
            _ => Vec::new(),
        };
        let mut details = self.details(details)?;
        // An erased value appears as its digest, and is left out.
        details.retain(|(_, value)| erasable::digest_of(value).is_none());
        // What was erasable stays so, or else the correction would keep it for ever.
        let names = match event.get(erasable::FIELD) {
            Some(Json::Array(names)) => &names[..],
            _ => &[],
        };
        let erasable =
            details.iter().map(|it| &*it.0).filter(|name| names.contains(&Json::from(*name)));
        let erasable = erasable.map(String::from).collect();
        let details = json_text::text(&Json::Object(details), Style::AsSent);
        // Without a time of its own, the correction would count as having occurred now.
        let time = event.get("occurred_at").or(event.get("timestamp")).map(time::from_export);
        let time = time
            .map(|it| it.as_str().map_or_else(|| json_text::text(&it, Style::AsSent), Into::into));
        let inputs = selvage_event::inputs_of(&event).map(String::from).filter(|_| !starts_empty);
        let references = ["details_cid", "details_nonce", "details_metadata"].into_iter();
        Ok(EventInput {
            entity_id: text("entity_id").ok_or_else(garbled)?,
            event_type: self.event_type.or(text("event_type")).ok_or_else(garbled)?,
            details: Some(details),
            occurred_at: self.occurred_at.or(time),
            corrects: text("event_id"),
            is_void: self.is_void,
            erasable,
            inputs: self.inputs.unwrap_or_else(|| inputs.collect()),
            references: references
                .filter_map(|field| Some((field, json_text::text(kept(field)?, Style::AsSent))))
                .collect(),
            ..EventInput::default()
        })
    }

    /// Applies the changes to the original's `details`, which keep their order.
    fn details<'a>(&'a self, mut details: Vec<Member<'a>>) -> Result<Vec<Member<'a>>, Error> {
        for name in &self.removed {
            let at = details.iter().position(|(known, _)| known == name);
            let absent = || Error::Input(format!("the event has no detail {name:?} to remove"));
            details.remove(at.ok_or_else(absent)?);
        }
        let mut changed = match self.details.as_deref().map(|text| Json::parse(text, DEPTH_MAX)) {
            None => Vec::new(),
            Some(Ok(Json::Object(members))) => members,
            Some(Ok(_)) => return Err(RowError::DetailsNotObject.into()),
            Some(Err(cause)) => {
                return Err(RowError::Field { column: "--details".into(), cause }.into());
            }
        };
        for (name, value) in &self.pairs {
            if changed.iter().any(|(known, _)| known == name) {
                return Err(RowError::DuplicateDetail(name.clone()).into());
            }
            let was_text =
                details.iter().any(|(known, old)| known == name && old.as_str().is_some());
            changed.push((
                name.into(),
                if was_text { value.as_str().into() } else { infer_value(value) },
            ));
        }
        for (name, value) in changed {
            match details.iter_mut().find(|(known, _)| *known == name) {
                Some((_, old)) => *old = value,
                None => details.push((name, value)),
            }
        }
        Ok(details)
    }
}
