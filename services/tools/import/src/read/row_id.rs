//! Derives event ids from the content of rows. The content is normalized so that saving the file
//! again does not change it: `412.50` and `412,5` are the same. Chains keep these ids for ever, so
//! the results of this module must never change.
//!
//! Release 0.1.0 read some cells differently, and so gave their rows different ("legacy") ids. A
//! row is new only if the chain has none of those either.

use std::borrow::Cow;

use selvage_event::{
    json::{Json, Style},
    limits::DEPTH_MAX,
};
use sha2::{Digest, Sha256};

use super::{
    cell::{infer_value, is_plain},
    json_text,
    number::{Decimal, are_digits},
    role::{Role, key},
};

/// The release whose normalization rules apply.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Release {
    /// Release 0.1.0, which treated the texts `26.10` and `26.1` as the same number.
    First,
    /// The current release.
    Current,
}

/// The names and normalized values of a row, without its `event_id`.
#[derive(Clone, Default)]
pub(crate) struct RowContent(pub(crate) Vec<(String, String)>);

impl RowContent {
    /// Extracts the content of an event as it is submitted.
    pub(crate) fn of(event: &Json, release: Release) -> Self {
        let mut content = Self::default();
        let Json::Object(fields) = event else { return content };
        for (field, value) in fields {
            match (&**field, value) {
                ("event_id" | "erasable", _) => {}
                ("entity_id" | "event_type", Json::String(name)) => {
                    content.add(field, name.clone())
                }
                ("expected_version", Json::Null) => content.add(field, "new".into()),
                ("corrects" | "void" | "inputs", _) => {
                    content.add(&link_name(field), json_text::text(value, Style::Canonical).into())
                }
                ("details", _) => content.add_details(value, release),
                _ => content.add(field, of_value(value)),
            }
        }
        content
    }

    /// Returns the digest of an event without the details `names`.
    pub(crate) fn digest_without(event: &Json, names: &[String]) -> [u8; 32] {
        let mut event = event.clone();
        if let Json::Object(fields) = &mut event
            && let Some((_, Json::Object(details))) = fields.iter_mut().find(|it| it.0 == "details")
        {
            details.retain(|(name, _)| !names.iter().any(|it| it == name));
        }
        Self::of(&event, Release::Current).digest()
    }

    fn add(&mut self, name: &str, value: Cow<str>) {
        if !value.is_empty() {
            self.0.push((name.into(), value.into()));
        }
    }

    fn add_details(&mut self, details: &Json, release: Release) {
        let Json::Object(members) = details else { return };
        for (name, value) in members {
            let value = match value.as_str().map(str::trim) {
                Some(text) if release == Release::Current && read_either(text).is_some() => {
                    format!("\"{text}\"").into()
                }
                _ => of_value(value),
            };
            self.add(&key(name), value);
        }
    }

    /// Replaces the value of `field`.
    pub(super) fn replace(&mut self, field: &str, value: &Json) {
        if let Some(place) = self.0.iter().position(|(name, _)| name == field) {
            self.0.remove(place);
        }
        self.add(field, of_value(value));
    }

    /// Adds a table's cell as release 0.1.0 read it. That release read a cell as a number with the
    /// mark `decimal` if it could.
    pub(super) fn add_legacy(&mut self, role: Role, name: &str, cell: &str, decimal: Decimal) {
        let trimmed = cell.trim();
        match role {
            Role::Id | Role::ChainAdded | Role::Erasable => {}
            Role::Entity | Role::Type => self.add(role.field().unwrap_or(name), cell.into()),
            // Release 0.1.0 had no links, so a row with one must not match any of its rows.
            Role::Corrects | Role::Void | Role::Inputs => self.add(&link_name(name), cell.into()),
            Role::Version if trimmed.eq_ignore_ascii_case("new") => {
                self.add("expected_version", "new".into());
            }
            Role::Details if trimmed.starts_with('{') => {
                let details = Json::parse(trimmed, DEPTH_MAX).unwrap_or(Json::Null);
                self.add_details(&details, Release::First);
            }
            Role::Details | Role::Detail => {
                let number = may_be_number(trimmed).then(|| read(decimal, trimmed)).flatten();
                self.add(name, of_text(number.as_deref().unwrap_or(trimmed)));
            }
            // Release 0.1.0 refused such times, so they were imported as details or not at all.
            Role::Time if !is_plain(trimmed) && trimmed.parse::<jiff::Timestamp>().is_err() => {
                self.add(name, of_text(trimmed));
            }
            _ => self.add(role.field().unwrap_or(name), of_text(trimmed)),
        }
    }

    pub(crate) fn digest(&mut self) -> [u8; 32] {
        self.0.sort_unstable();
        let mut bytes = Vec::with_capacity(512);
        for part in self.0.iter().flat_map(|(name, value)| [name, value]) {
            bytes.extend_from_slice(&(part.len() as u64).to_be_bytes());
            bytes.extend_from_slice(part.as_bytes());
        }
        Sha256::digest(bytes).into()
    }
}

/// Returns the name under which a link is hashed. It has a space, which no detail's name has here.
fn link_name(field: &str) -> String {
    format!("link {field}")
}

/// Returns the id of a row that follows `earlier` rows with the same digest.
pub(crate) fn event_id(digest: &str, earlier: u64, batch: &str) -> String {
    let hash = Sha256::new_with_prefix(digest).chain_update(earlier.to_be_bytes());
    format!("{ID_PREFIX}{}", hex::encode(&hash.chain_update(batch).finalize()[..16]))
}

/// The prefix of the ids that an import generates.
const ID_PREFIX: &str = "import-";

/// Returns the result of [`event_id`] with which `id` ends, or `None` if no import generated `id`.
pub(crate) fn without_key_prefix(id: &str) -> Option<&str> {
    let end = id.get(id.len().checked_sub(ID_PREFIX.len() + 32)?..)?;
    end.strip_prefix(ID_PREFIX)?.bytes().all(|byte| byte.is_ascii_hexdigit()).then_some(end)
}

/// Returns the decimal mark that release 0.1.0 tried first for `cell`, if no flag chose one.
pub(super) fn legacy_decimal(cell: &str, separator: Option<char>) -> Decimal {
    match separator {
        Some(';' | '\t' | '|') if !is_plain(cell.trim()) => Decimal::Comma,
        _ => Decimal::Point,
    }
}

fn of_value<'a>(value: &'a Json) -> Cow<'a, str> {
    match value {
        Json::Null => "".into(),
        Json::Integer(number) | Json::Float(number) => of_text(number),
        Json::String(text) => of_text(text),
        other => json_text::text(other, Style::Canonical).into(),
    }
}

fn of_text(value: &str) -> Cow<'_, str> {
    let trim = |number: &str| match number.contains('.') && !number.contains(['e', 'E']) {
        true => number.trim_end_matches('0').trim_end_matches('.').to_owned(),
        false => number.to_owned(),
    };
    let value = value.trim();
    match infer_value(value) {
        Json::Bool(boolean) => boolean.to_string().into(),
        Json::Float(number) => trim(number).into(),
        Json::String(_) => read_either(value).map_or(value.into(), |number| trim(&number).into()),
        _ => value.into(),
    }
}

fn may_be_number(text: &str) -> bool {
    text.ends_with(|last: char| last.is_ascii_digit())
        && text.contains([',', '.', '\u{a0}', '\u{202f}'])
}

fn read_either(text: &str) -> Option<String> {
    may_be_number(text)
        .then(|| read(Decimal::Point, text).or_else(|| read(Decimal::Comma, text)))?
}

/// Normalizes a number's spelling for an id. This resembles [`Decimal::read`], but unlike that it
/// must never change.
fn read(decimal: Decimal, text: &str) -> Option<String> {
    let (mark, thousands) = decimal.marks();
    let (sign, unsigned) = text.split_at(usize::from(text.starts_with('-')));
    let (whole, fraction) =
        unsigned.split_once(mark).map_or((unsigned, None), |(it, rest)| (it, Some(rest)));
    let space = if fraction.is_some() { ' ' } else { thousands };
    let groups: Vec<_> = whole.split([thousands, space, '\u{a0}', '\u{202f}']).collect();
    let is_grouped = groups[1..].iter().all(|group| group.len() == 3)
        && (groups.len() == 1 || (1..=3).contains(&groups[0].len()))
        && (groups.len() < 4 || fraction.is_some());
    let point = if fraction.is_some() { "." } else { "" };
    let number = format!("{sign}{}{point}{}", groups.concat(), fraction.unwrap_or_default());
    let is_digits = groups.iter().copied().chain(fraction).all(are_digits);
    (is_grouped && is_digits && is_plain(&number)).then_some(number)
}
