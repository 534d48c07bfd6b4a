//! Events signed by their sender: who signed, what is covered, and HieraChain's scheme.

use std::{fmt, str::FromStr};

use aws_lc_rs::signature::{self as algorithms, ParsedPublicKey, VerificationAlgorithm};

use crate::{
    Form, Problem,
    json::{self, Json, Member, Style},
    jws,
    limits::DEPTH_MAX,
    request::{Fields, says_something},
};

/// A sender's public key: 32 bytes of Ed25519, or an ECDSA key in DER. Its text is hex.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Signer(pub(crate) Vec<u8>);

/// A signature that was found good.
#[derive(Debug)]
pub(crate) struct Signed<'a> {
    pub signer: Signer,
    pub covered: Covered<'a>,
    /// Whether its event is stored with the name of its scheme.
    pub names_scheme: bool,
}

/// What a signature covers.
#[derive(Debug)]
pub(crate) enum Covered<'a> {
    /// The exact text of the request.
    Text { text: &'a str, jws: &'a str },
    /// The canonical form of these fields and `sender`.
    Content(Json<'a>),
    /// `details.payload`, and nothing else.
    Payload,
}

impl Signed<'_> {
    /// The problem with a float whose value the signature does not fix, if there is one.
    pub(crate) fn unsigned_digits(&self) -> Option<Problem> {
        let Covered::Content(content) = &self.covered else { return None };
        unsigned_digits(content)
    }
}

/// The canonical form rounds each float, so many values share one signature. Only two of them count
/// as signed: the signed text itself, and the shortest spelling of the double nearest to it.
fn unsigned_digits(value: &Json) -> Option<Problem> {
    match value {
        Json::Float(sent) => {
            let signed = json::as_signed(value.as_f64()?);
            let shortest = format!("{:?}", signed.parse::<f64>().ok()?);
            let is_signed = json::same_number(sent, &signed) || json::same_number(sent, &shortest);
            (!is_signed).then(|| {
                let message = format!(
                    "The signature covers {shortest}, not {sent:.60}; send that number, put the \
                     digits in a string, or sign with a JWS"
                );
                Problem::new("value_error", message)
            })
        }
        Json::Array(items) => {
            items.iter().enumerate().find_map(|(at, it)| Some(unsigned_digits(it)?.within(at)))
        }
        Json::Object(members) => {
            members.iter().find_map(|(name, it)| Some(unsigned_digits(it)?.within(name)))
        }
        _ => None,
    }
}

/// Checks the `jws` over `text`, a request that has these `fields`.
pub(crate) fn verify_jws<'a>(
    fields: &Fields,
    text: &'a str,
    jws: &'a str,
) -> Result<Signed<'a>, Problem> {
    let signer = signer(fields.text("sender").unwrap_or_default())?;
    jws::verify(jws, text, &signer)
        .map_err(|why| Problem::new("value_error", why).within("signature"))?;
    Ok(Signed { signer, covered: Covered::Text { text, jws }, names_scheme: true })
}

fn signer(sender: &str) -> Result<Signer, Problem> {
    sender
        .parse()
        .map_err(|why: NotASigner| Problem::new("value_error", why.to_string()).within("sender"))
}

/// The bytes that a client signs for `request`, a JSON object that includes `sender`.
pub fn signed_bytes(request: &str) -> Result<Vec<u8>, Problem> {
    let mut request = Json::parse(request, DEPTH_MAX + 1)?;
    if let Json::Object(members) = &mut request {
        members.retain(|(name, _)| name != "signature");
    }
    Ok(request.to_vec(Style::Signed))
}

/// Checks HieraChain's signature of a request, if it has one.
pub(crate) fn verify<'a>(fields: &Fields<'a>, form: Form) -> Result<Option<Signed<'a>>, Problem> {
    let (Some(sender), Some(signature)) = (fields.text("sender"), fields.text("signature")) else {
        return Ok(None);
    };
    let signer = signer(sender)?;
    let (key, signature) = (signer.key(), unhex(signature).unwrap_or_default());
    let signs = |message: &[u8]| key.iter().any(|key| key.verify_sig(message, &signature).is_ok());

    for mut content in readings(fields) {
        let mut message = Vec::new();
        let members = content.iter().map(|(name, value)| (&**name, value));
        json::write_object(&mut message, members, Style::Signed);
        if signs(&message) {
            content.retain(|(name, _)| name != "sender");
            let covered = Covered::Content(Json::Object(content));
            return Ok(Some(Signed { signer, covered, names_scheme: false }));
        }
    }
    let payload = fields.sent("details").and_then(|details| details.get("payload")?.as_str());
    if form == Form::Plain && payload.is_some_and(|payload| signs(payload.as_bytes())) {
        return Ok(Some(Signed { signer, covered: Covered::Payload, names_scheme: false }));
    }
    let message = "Invalid signature: it is not the sender's, over the canonical JSON of this \
                   request without its signature";
    Err(Problem::new("value_error", message).within("signature"))
}

/// The fields that a signer may have signed. HieraChain's releases differ in what they do with
/// absent and null fields: keep them as sent, drop the nulls, or fill in the absent ones.
fn readings<'a>(fields: &Fields<'a>) -> impl Iterator<Item = Vec<Member<'a>>> {
    let sent = || fields.0.iter().filter(|(name, _)| name != "signature").cloned();
    let without_nulls =
        move || sent().filter(|(name, value)| says_something(name, value)).collect();
    let filled_in = move || {
        let defaults = [
            ("details", Json::Object(Vec::new())),
            ("nonce", Json::Null),
            ("timestamp", Json::Null),
            ("chain_id", Json::Null),
        ];
        let absent = defaults.into_iter().filter(|(name, _)| fields.sent(name).is_none());
        sent().chain(absent.map(|(name, value)| (name.into(), value))).collect()
    };
    std::iter::once(sent().collect())
        .chain(std::iter::once_with(without_nulls))
        .chain(std::iter::once_with(filled_in))
}

impl Signer {
    /// The key's bytes.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    fn key(&self) -> Option<ParsedPublicKey> {
        const DER_SEQUENCE: u8 = 0x30;
        let candidates: &[&'static dyn VerificationAlgorithm] = match self.0.as_slice() {
            raw if raw.len() == 32 => &[&algorithms::ED25519],
            [DER_SEQUENCE, ..] => &[
                &algorithms::ECDSA_P256_SHA256_ASN1,
                &algorithms::ECDSA_P256K1_SHA256_ASN1,
                &algorithms::ECDSA_P384_SHA256_ASN1,
                &algorithms::ECDSA_P521_SHA256_ASN1,
            ],
            _ => &[],
        };
        candidates.iter().find_map(|&algorithm| ParsedPublicKey::new(algorithm, &self.0).ok())
    }
}

/// The error for text that is not a [`Signer`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("Input should be a public key in hex: 32 bytes of Ed25519, or an ECDSA key in DER")]
pub struct NotASigner;

impl FromStr for Signer {
    type Err = NotASigner;

    fn from_str(text: &str) -> Result<Self, NotASigner> {
        unhex(text).map(Self).filter(|signer| signer.key().is_some()).ok_or(NotASigner)
    }
}

impl fmt::Display for Signer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "0x{}", hex::encode(&self.0))
    }
}

pub(crate) fn unhex(text: &str) -> Option<Vec<u8>> {
    hex::decode(text.strip_prefix("0x").unwrap_or(text)).ok()
}
