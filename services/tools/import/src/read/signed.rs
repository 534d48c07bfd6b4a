//! Handles JSON events that already have a signature. They are sent unchanged, because any change
//! would invalidate it.

use selvage_event::{
    Form, RawEvent,
    json::{Json, Style},
    jws::SIGNED_TEXT,
    limits::{DEPTH_MAX, HEX_DIGITS},
};

use crate::read::{
    error::RowError,
    json_text::{self, with_member},
    object::stored_row,
    row::Row,
};

/// Returns whether the object has a signature, and not merely details named `sender` and
/// `signature`.
pub(super) fn is_signed(object: &Json) -> bool {
    let is_key = |name| {
        let text = object.get(name).and_then(Json::as_str).unwrap_or_default();
        let digits = text.strip_prefix("0x").unwrap_or(text);
        HEX_DIGITS.contains(&digits.len()) && digits.bytes().all(|byte| byte.is_ascii_hexdigit())
    };
    (is_key("sender") && is_key("signature"))
        || (object.get(SIGNED_TEXT).is_some() && object.get("signature").is_some())
}

pub(super) fn row(object: &Json, chain: &str) -> Result<Row, RowError> {
    let request = json_text::text(object, Style::AsSent);
    let sent = RawEvent::parse(&request)?;
    let parsed = sent.request_or_retry(Form::Plain, chain)?;
    let id = parsed.id().ok_or(RowError::SignedWithoutId)?;
    let text = object.get(SIGNED_TEXT).and_then(Json::as_str).unwrap_or(&request);
    let is_conditional =
        Json::parse(text, DEPTH_MAX + 1).is_ok_and(|it| it.get("expected_version").is_some());
    let is_correction = parsed.corrects().is_some();
    let (id, (digest, legacy_digests, legacy_values)) = (Some(id.into()), Default::default());
    Ok(Row {
        request,
        id,
        digest,
        legacy_digests,
        legacy_values,
        is_conditional,
        is_correction,
        is_signed: true,
        erasable: Vec::new(),
        group: None,
    })
}

/// Rebuilds the signed request of an `exported` event, if its signature is valid on `chain`. The
/// signature must cover the event's id and must name no other chain and no time, and the row must
/// not have been edited.
pub(super) fn original(exported: &Json, unsigned: &Row, chain: &str) -> Option<String> {
    let signature = exported.get("signature")?.as_str()?;
    let (event, envelope) = match exported.get(SIGNED_TEXT) {
        Some(text) => {
            let envelope = Json::Object(vec![(SIGNED_TEXT.into(), text.clone())]);
            (text.as_str()?.to_owned(), json_text::text(&envelope, Style::AsSent))
        }
        None => {
            let content = json_text::text(exported.get("signature_content")?, Style::AsSent);
            let content = Some(content).filter(|it| it.starts_with("{\""))?;
            let event = with_member(&content, "sender", exported.get("sender")?.as_str()?);
            (event.clone(), event)
        }
    };
    let request = with_member(&envelope, "signature", signature);
    RawEvent::parse(&request).ok()?.request(Form::Plain, chain).ok()?;
    let parse = |text| Json::parse(text, DEPTH_MAX + 1).ok();
    let has_time = parse(&event)?.get("timestamp").is_some_and(|time| *time != Json::Null);
    let signed = stored_row(&event, chain)?.request;
    let is_same = parse(&signed)?.to_vec(Style::Canonical)
        == parse(&unsigned.request)?.to_vec(Style::Canonical);
    (is_same && !has_time).then_some(request)
}
