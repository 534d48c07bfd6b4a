//! Verifies the signature of a request, and records which part of the request it covers.

use crate::{
    Form, Problem, Signer,
    fields::{Fields, is_significant},
    json::{self, Json, Member, Style},
    jws,
    signer::{NotASigner, unhex},
};

/// A signature that has been verified.
#[derive(Debug)]
pub(crate) struct Signed<'a> {
    pub signer: Signer,
    pub covered: Covered<'a>,
    /// Whether the stored event gets the field `signature_scheme`.
    pub names_scheme: bool,
}

/// The part of a request that a signature covers.
#[derive(Debug)]
pub(crate) enum Covered<'a> {
    /// The exact text of the request.
    Text { text: &'a str, jws: &'a str },
    /// The canonical form of these fields together with `sender`.
    Content(Json<'a>),
    /// Only `details.payload`.
    Payload,
}

impl Signed<'_> {
    /// Returns a problem if the request has a float with digits that the signature does not cover.
    pub(crate) fn unsigned_digits(&self) -> Option<Problem> {
        let Covered::Content(content) = &self.covered else { return None };
        unsigned_digits(content)
    }
}

/// Finds a float whose exact value is not signed. The canonical form rounds each float, so many
/// values share one signature. Only two of them count as signed: the rounded text itself, and the
/// shortest spelling of the double nearest to that text.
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

/// Verifies the `jws` over `text`, which is a request that has these `fields`.
pub(crate) fn verify_jws<'a>(
    fields: &Fields,
    text: &'a str,
    jws: &'a str,
) -> Result<Signed<'a>, Problem> {
    let signer = signer(fields.text("sender").expect("validation requires a sender with a JWS"))?;
    jws::verify(jws, text, &signer)
        .map_err(|why| Problem::new("value_error", why.to_string()).within("signature"))?;
    Ok(Signed { signer, covered: Covered::Text { text, jws }, names_scheme: true })
}

fn signer(sender: &str) -> Result<Signer, Problem> {
    sender
        .parse()
        .map_err(|why: NotASigner| Problem::new("value_error", why.to_string()).within("sender"))
}

/// Verifies a request's signature in HieraChain's scheme, if it has one.
pub(crate) fn verify<'a>(fields: &Fields<'a>, form: Form) -> Result<Option<Signed<'a>>, Problem> {
    let (Some(sender), Some(signature)) = (fields.text("sender"), fields.text("signature")) else {
        return Ok(None);
    };
    let signer = signer(sender)?;
    let key = signer.key().expect("parsing a signer checks its key");
    let signature = unhex(signature).expect("validation requires a signature in hex");
    let signs = |message: &[u8]| key.verify_sig(message, &signature).is_ok();

    for mut content in signed_variants(fields) {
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
    let message = "Invalid signature: the sender did not sign the canonical JSON of this request \
                   without its signature";
    Err(Problem::new("value_error", message).within("signature"))
}

/// Returns each set of fields that the sender may have signed. HieraChain's releases treat absent
/// and null fields differently: they keep them as sent, drop the null ones, or fill in the absent
/// ones.
fn signed_variants<'a>(fields: &Fields<'a>) -> impl Iterator<Item = Vec<Member<'a>>> {
    let sent = || fields.0.iter().filter(|(name, _)| name != "signature").cloned();
    let without_nulls =
        move || sent().filter(|(name, value)| is_significant(name, value)).collect();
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
