//! An event as a chain keeps it.

use std::time::Duration;

use bytes::Bytes;
use selvage_ledger::Hash;
use sha2::{Digest, Sha256};

use crate::{
    Problem, Request, Scheme,
    json::{self, Json, Style},
    jws::SIGNED_TEXT,
    limits::DEPTH_MAX,
    request::{Fields, says_something},
    signature::Covered,
};

/// The entity of a chain's own events. No request may use it.
pub const SYSTEM_ENTITY: &str = "SYSTEM";
/// How their ids start. No client may take such an id, and so keep one of them out.
pub const SYSTEM_ID_PREFIX: &str = "SYSTEM:";
/// How the ids start of those that record another chain's head.
pub const ANCHOR_ID_PREFIX: &str = "SYSTEM:anchor:";

/// An event as a chain keeps it.
#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    /// Its id, which is its transaction's.
    pub id: String,
    /// What it is about, and the key that its transaction writes.
    pub entity: String,
    /// The whole event, a JSON object: the value that its transaction writes.
    pub json: Bytes,
    /// What the entity's version must be for the write to commit.
    pub expected: Expected,
    /// A hash of the fields that the client sent, except the id. A retry has the same one.
    pub fingerprint: Hash,
    /// A hash of a signed event's nonce and signer, so that signers cannot use up each other's.
    pub nonce: Option<Hash>,
    /// A signed event's own `timestamp`, in Unix seconds. Other events carry the server's time, so
    /// there is no clock to check.
    pub signed_at: Option<f64>,
}

/// What an entity's version must be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expected {
    /// The write is blind.
    Anything,
    /// The entity must have no event yet.
    Absent,
    /// An entity's first event gives it version 0, and each later one adds 1.
    Version(u64),
}

/// What the server adds to a request.
#[derive(Clone, Copy, Debug)]
pub struct Admission<'a> {
    /// The event's id.
    pub id: &'a str,
    /// The time since the Unix epoch.
    pub time: Duration,
    /// Whose API key came with it.
    pub submitter: Submitter<'a>,
}

/// The holder of an API key. Without keys, nobody.
#[derive(Clone, Copy, Debug, Default)]
pub struct Submitter<'a> {
    /// Stored as `submitted_by`.
    pub name: Option<&'a str>,
    /// Stored as `organisation`.
    pub organisation: Option<&'a str>,
}

impl Request<'_> {
    /// The event to store.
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
            entity: fields.text("entity_id").unwrap_or_default().into(),
            json: json.into(),
            expected: self.expected(),
            fingerprint: fingerprint(fields),
            nonce: self.signer().zip(fields.text("nonce")).map(|(signer, nonce)| {
                let signer = Sha256::digest(signer.as_bytes());
                Sha256::new().chain_update(signer).chain_update(nonce).finalize().into()
            }),
            signed_at: fields.sent("timestamp").and_then(Json::as_f64),
        }
    }
}

impl Event {
    /// Every field that an event's JSON may have. It always has the first ten.
    pub const FIELDS: [&str; 21] = [
        "event_id",
        "entity_id",
        "event",
        "event_type",
        "timestamp",
        "details",
        "submitted_by",
        "organisation",
        "sender",
        "signature",
        "occurred_at",
        "expected_version",
        "details_cid",
        "details_nonce",
        "details_metadata",
        "nonce",
        "chain_id",
        Scheme::FIELD,
        "signature_content",
        SIGNED_TEXT,
        "cross_chain",
    ];

    /// One of the chain's own events, at `time` since the Unix epoch. `details` is a JSON object.
    pub fn system(id: &str, kind: &str, details: &str, time: Duration) -> Result<Self, Problem> {
        let fields = Fields(vec![
            ("entity_id".into(), SYSTEM_ENTITY.into()),
            ("event_type".into(), kind.into()),
            ("details".into(), Json::parse(details, DEPTH_MAX)?),
        ]);
        let admission = Admission { id, time, submitter: Submitter::default() };
        Ok(Request { fields, signed: None }.admit(admission))
    }

    /// Its JSON as a tree.
    pub fn parse(&self) -> Result<Json<'_>, Problem> {
        let text = str::from_utf8(&self.json)
            .map_err(|_| Problem::new("json_invalid", "The event is not valid UTF-8"))?;
        // A signed event holds `details` once more, inside `signature_content`.
        Json::parse(text, DEPTH_MAX + 2)
    }
}

/// The signature is left out, since ECDSA gives a client that signs its retry a new one.
fn fingerprint(fields: &Fields) -> Hash {
    let compared = fields.0.iter().filter(|(name, value)| match (&**name, value) {
        ("event_id" | "signature", _) => false,
        ("details", Json::Object(members)) => !members.is_empty(),
        _ => says_something(name, value),
    });
    let mut text = Vec::with_capacity(256);
    json::write_object(&mut text, compared.map(|(name, value)| (&**name, value)), Style::Canonical);
    Sha256::digest(text).into()
}
