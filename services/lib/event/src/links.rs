//! The fields that link an event to other events and entities: `corrects`, `void` and `inputs`.

use unicode_normalization::is_nfc;

use crate::{Correction, Event, Problem, Request, SYSTEM_ENTITY, Scheme, json::Json};

/// The names of those fields. An event that has any of them needs format level 2.
const FIELDS: [&str; 3] = ["corrects", "void", "inputs"];

impl Request<'_> {
    /// Returns the id of the event that this one replaces or withdraws.
    pub fn corrects(&self) -> Option<&str> {
        self.fields.text("corrects")
    }

    /// Lists the entities that this event's entity was made from.
    pub fn inputs(&self) -> impl Iterator<Item = &str> {
        texts(self.fields.given("inputs"))
    }

    /// Returns whether the request has `corrects`, `void` or `inputs`.
    pub fn has_links(&self) -> bool {
        self.first_link().is_some()
    }

    /// Returns the name of the first of those fields that the request has.
    pub(crate) fn first_link(&self) -> Option<&'static str> {
        FIELDS.into_iter().find(|field| self.fields.given(field).is_some())
    }

    pub(crate) fn correction(&self) -> Option<Correction> {
        let is_void = self.fields.given("void").is_some();
        self.corrects().map(|id| Correction { corrects: id.into(), is_void })
    }

    /// Checks that the three fields fit together, and that a signature fixes their exact values.
    pub(crate) fn check_links(&self) -> Result<(), Problem> {
        let Some(first) = self.first_link() else { return Ok(()) };
        let refuse = |field: &str, message: &str| -> Result<(), Problem> {
            Err(Problem::new("value_error", message).within(field))
        };
        let has = |field: &str| self.fields.given(field).is_some();
        if has("void") && !has("corrects") {
            return refuse(
                "void",
                "A void needs 'corrects', the id of the event that it withdraws",
            );
        }
        if has("void") && has("inputs") {
            return refuse(
                "inputs",
                "A void withdraws an event with its inputs, and has none itself",
            );
        }
        if self.inputs().any(|id| id == SYSTEM_ENTITY) {
            return refuse("inputs", "SYSTEM is reserved for the chain's own events");
        }
        // HieraChain's scheme signs strings in NFC. Another spelling would have the same signature,
        // and name another event or entity.
        let respelt = "HieraChain's scheme signs only ids in Unicode NFC; sign this one with a JWS";
        match self.scheme() {
            Some(Scheme::Payload) => refuse(
                first,
                "A signature over details.payload does not cover this field; sign the whole event",
            ),
            Some(Scheme::HieraChain) if !self.corrects().is_none_or(is_nfc) => {
                refuse("corrects", respelt)
            }
            Some(Scheme::HieraChain) if !self.inputs().all(is_nfc) => refuse("inputs", respelt),
            _ => Ok(()),
        }
    }
}

impl Event {
    /// Returns the entities that this event's entity was made from. This parses the event's JSON.
    pub fn inputs(&self) -> Vec<String> {
        self.parse().map(|json| inputs_of(&json).map(Into::into).collect()).unwrap_or_default()
    }
}

/// Lists the `inputs` of a stored event. An id may appear twice, and may be the event's own entity.
pub fn inputs_of<'a>(event: &'a Json) -> impl Iterator<Item = &'a str> {
    texts(event.get("inputs"))
}

fn texts<'a>(list: Option<&'a Json<'a>>) -> impl Iterator<Item = &'a str> {
    let items: &[Json] = if let Some(Json::Array(items)) = list { items } else { &[] };
    items.iter().filter_map(Json::as_str)
}
