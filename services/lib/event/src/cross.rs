//! Builds and recognises the two events of a cross-chain transaction.

use sha2::{Digest, Sha256};

use crate::{
    Admission, Event, Expected, Form, Invalid, Problem, RawEvent, Scheme,
    json::{Json, Style},
};

/// The stored field that names the transaction's source and destination.
pub(crate) const FIELD: &str = "cross_chain";

impl Event {
    /// Parses the event that the cross-chain transaction `admission.id` puts on `chain`.
    pub fn cross_chain_part(
        text: &str,
        chain: &str,
        admission: Admission,
    ) -> Result<Self, Invalid> {
        let sent = RawEvent::parse(text)?;
        let request = sent.request(Form::Plain, chain)?;
        let refuse =
            |field, message| Err(Problem::new("value_error", message).within(field).into());
        // A JWS needs format level 2, and the source cannot tell whether the destination has
        // reached it.
        if request.scheme() == Some(Scheme::Jws) {
            return refuse("signature", "A cross-chain event is signed with HieraChain's scheme");
        }
        if request.id().is_some_and(|id| id != admission.id) {
            return refuse("event_id", "Input should equal the transaction_id, or be left out");
        }
        if request.expected() != Expected::Anything {
            let message = "Input should be left out: it could make only one of the events commit";
            return refuse("expected_version", message);
        }
        if let Some(field) = request.first_link() {
            return refuse(field, "A cross-chain event cannot have this field; send it separately");
        }
        Ok(request.admit(admission))
    }

    /// Marks the event as part of the transaction between these chains that has this `fingerprint`.
    /// After that, only the same transaction counts as a retry of the event.
    #[must_use]
    pub fn with_route(self, source: &str, destination: &str, fingerprint: &[u8]) -> Self {
        let route = [("source".into(), source.into()), ("destination".into(), destination.into())];
        let member = Json::Object(vec![(FIELD.into(), Json::Object(route.into()))]);
        let member = member.to_vec(Style::AsSent);
        // No request may have the field `cross_chain`, so no ordinary event can get this
        // fingerprint.
        let fingerprint = Sha256::new_with_prefix(&member).chain_update(fingerprint).finalize();
        let json = [&self.json[..self.json.len() - 1], b",", &member[1..]].concat();
        Self { json: json.into(), fingerprint: fingerprint.into(), ..self }
    }

    /// Adds the transaction's sender to the field that [`Self::with_route`] has just added. The
    /// fingerprint stays the same, because another key of the sender's party may send a retry.
    #[must_use]
    pub fn with_route_sender(self, name: &str, organisation: Option<&str>) -> Self {
        let sender = Json::Object(vec![
            ("submitted_by".into(), name.into()),
            ("organisation".into(), organisation.map_or(Json::Null, Json::from)),
        ]);
        let members = sender.to_vec(Style::AsSent);
        let json = [&self.json[..self.json.len() - 2], b",", &members[1..], b"}"].concat();
        Self { json: json.into(), ..self }
    }

    /// Returns the source and the destination of the event's cross-chain transaction, if it has
    /// one.
    pub fn route(&self) -> Option<(String, String)> {
        let event = self.parse().ok()?;
        let chain = |role| Some(event.get(FIELD)?.get(role)?.as_str()?.to_owned());
        chain("source").zip(chain("destination"))
    }
}
