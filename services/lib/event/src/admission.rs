//! Turns a validated request into the event that a chain stores.

use std::time::Duration;

use selvage_ledger::Hash;
use sha2::{Digest, Sha256};

use crate::{
    Event, Problem, Request, SYSTEM_ENTITY, Scheme,
    fields::{Fields, is_significant},
    json::{self, Json, Style},
    jws::SIGNED_TEXT,
    limits::DEPTH_MAX,
    signature::Covered,
};

/// The values that the server adds to a request when it admits it as an event.
#[derive(Clone, Copy, Debug)]
pub struct Admission<'a> {
    /// The event's id.
    pub id: &'a str,
    /// The server's time, since the Unix epoch.
    pub time: Duration,
    /// The holder of the request's API key.
    pub submitter: Submitter<'a>,
}

/// The holder of an API key. Both fields are `None` on a server without API keys.
#[derive(Clone, Copy, Debug, Default)]
pub struct Submitter<'a> {
    /// The key's name, which is stored as `submitted_by`.
    pub name: Option<&'a str>,
    /// The key's organisation, which is stored as `organisation`.
    pub organisation: Option<&'a str>,
}

impl Request<'_> {
    /// Builds the event to store, from this request and the values that the server adds.
    pub fn admit(&self, Admission { id, time, submitter }: Admission) -> Event {
        let fields = &self.fields;
        let (content, text, jws) = match self.signed.as_ref().map(|signed| &signed.covered) {
            Some(Covered::Content(content)) => (Some(content), None, None),
            Some(&Covered::Text { text, jws }) => (None, Some(text.into()), Some(jws.into())),
            Some(Covered::Payload) | None => (None, None, None),
        };
        let names_scheme = self.signed.as_ref().is_some_and(|signed| signed.names_scheme);
        let scheme = self.scheme().filter(|_| names_scheme).map(|scheme| scheme.name().into());
        let now = format!("{}.{:06}", time.as_secs(), time.subsec_micros());
        let [name, organisation] = [submitter.name, submitter.organisation]
            .map(|text| text.map_or(Json::Null, Json::from));
        let (event_id, now, no_details) = (id.into(), Json::Float(&now), Json::Object(Vec::new()));
        let or_null = |field| fields.sent(field).unwrap_or(&Json::Null);

        let always = [
            ("event_id", &event_id),
            ("entity_id", or_null("entity_id")),
            ("event", or_null("event_type")),
            ("event_type", or_null("event_type")),
            ("timestamp", fields.given("timestamp").unwrap_or(&now)),
            ("details", fields.given("details").unwrap_or(&no_details)),
            ("submitted_by", &name),
            ("organisation", &organisation),
            ("sender", or_null("sender")),
            ("signature", jws.as_ref().unwrap_or(or_null("signature"))),
        ];
        let if_sent = Event::FIELDS[always.len()..].iter();
        let if_sent = if_sent.filter_map(|&name| Some((name, fields.given(name)?)));
        let members = always.into_iter().chain(if_sent);
        let proof = [
            (Scheme::FIELD, scheme.as_ref()),
            ("signature_content", content),
            (SIGNED_TEXT, text.as_ref()),
        ];
        let members = members.chain(proof.into_iter().filter_map(|(name, it)| Some((name, it?))));
        let mut json = Vec::with_capacity(512);
        json::write_object(&mut json, members, Style::AsSent);

        Event {
            id: id.into(),
            entity: fields.text("entity_id").expect("validation requires an entity_id").into(),
            json: json.into(),
            expected: self.expected(),
            fingerprint: fingerprint(fields),
            nonce: self.signer().zip(fields.text("nonce")).map(|(signer, nonce)| {
                let signer = Sha256::digest(signer.as_bytes());
                Sha256::new().chain_update(signer).chain_update(nonce).finalize().into()
            }),
            signed_at: fields.sent("timestamp").and_then(Json::as_f64),
            group_id: None,
            correction: self.correction(),
        }
    }
}

impl Event {
    /// Builds a system event of the type `kind`, at `time` since the Unix epoch. `details` must be
    /// a JSON object.
    pub fn system(id: &str, kind: &str, details: &str, time: Duration) -> Result<Self, Problem> {
        let fields = Fields(vec![
            ("entity_id".into(), SYSTEM_ENTITY.into()),
            ("event_type".into(), kind.into()),
            ("details".into(), Json::parse(details, DEPTH_MAX)?),
        ]);
        let admission = Admission { id, time, submitter: Submitter::default() };
        Ok(Request { fields, signed: None }.admit(admission))
    }
}

/// Hashes the fields that must be equal in a retry. The signature is left out, because ECDSA gives
/// a different one each time that a client signs.
fn fingerprint(fields: &Fields) -> Hash {
    let compared = fields.0.iter().filter(|(name, value)| match (&**name, value) {
        ("event_id" | "signature" | "erasable", _) => false,
        ("details", Json::Object(members)) => !members.is_empty(),
        _ => is_significant(name, value),
    });
    let mut text = Vec::with_capacity(256);
    json::write_object(&mut text, compared.map(|(name, value)| (&**name, value)), Style::Canonical);
    Sha256::digest(text).into()
}
