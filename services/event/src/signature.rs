//! Events signed by their sender, as HieraChain defines them.

use std::{fmt, str::FromStr};

use aws_lc_rs::signature::{self as algorithms, ParsedPublicKey, VerificationAlgorithm};

use crate::{
    Form, Problem,
    json::{self, Json, Member, Style},
    limits::DEPTH_MAX,
    request::{Fields, says_something},
};

/// A sender's public key: 32 bytes of Ed25519, or an ECDSA key in DER. Its text is hex.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Signer(Vec<u8>);

/// A signature that was found good.
#[derive(Debug)]
pub(crate) struct Signed<'a> {
    pub signer: Signer,
    /// What it covers beside `sender`. `None` if it covers `details.payload` and nothing else.
    pub content: Option<Json<'a>>,
}

/// The bytes that a client signs for `request`, a JSON object that includes `sender`.
pub fn signed_bytes(request: &str) -> Result<Vec<u8>, Problem> {
    let mut request = Json::parse(request, DEPTH_MAX + 1)?;
    if let Json::Object(members) = &mut request {
        members.retain(|(name, _)| name != "signature");
    }
    Ok(request.to_vec(Style::Signed))
}

/// Checks the signature of a request, if it has one.
pub(crate) fn verify<'a>(fields: &Fields<'a>, form: Form) -> Result<Option<Signed<'a>>, Problem> {
    let (Some(sender), Some(signature)) = (fields.text("sender"), fields.text("signature")) else {
        return Ok(None);
    };
    let signer: Signer =
        sender.parse().map_err(|why| Problem::new("value_error", why).within("sender"))?;
    let (key, signature) = (signer.key(), unhex(signature).unwrap_or_default());
    let signs = |message: &[u8]| key.iter().any(|key| key.verify_sig(message, &signature).is_ok());

    for mut content in readings(fields) {
        let mut message = Vec::new();
        let members = content.iter().map(|(name, value)| (&**name, value));
        json::write_object(&mut message, members, Style::Signed);
        if signs(&message) {
            content.retain(|(name, _)| name != "sender");
            return Ok(Some(Signed { signer, content: Some(Json::Object(content)) }));
        }
    }
    let payload = fields.sent("details").and_then(|details| details.get("payload")?.as_str());
    if form == Form::Plain && payload.is_some_and(|payload| signs(payload.as_bytes())) {
        return Ok(Some(Signed { signer, content: None }));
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

impl FromStr for Signer {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        unhex(text).map(Self).filter(|signer| signer.key().is_some()).ok_or(
            "Input should be a public key in hex: 32 bytes of Ed25519, or an ECDSA key in DER",
        )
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
