//! From a row's named values to an event, the same way for every kind of file.

use selvage_event::{
    Form, Request,
    json::{Json, Style},
};
use sha2::{Digest, Sha256};

use super::{Options, Reading, Row, cell::gist, shown};

/// What an export has in every row, and no other file is likely to.
const EXPORT_MARKS: [&str; 5] = ["block", "index", "status", "event_id", "submitted_by"];
/// What a chain added to an event, or what vouches for it on that chain alone.
const EXPORT_ADDITIONS: [&str; 14] = [
    "chain",
    "block",
    "index",
    "status",
    "timestamp",
    "event",
    "submitted_by",
    "organisation",
    "sender",
    "signature",
    "signature_content",
    "nonce",
    "chain_id",
    "cross_chain",
];
pub(super) const EXPORT_NOTE: &str = "the file is an export; what its chain added (places, \
    outcomes, times, submitters) and its signatures are left out";

/// What a column is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Entity,
    Type,
    Id,
    Time,
    Version,
    /// One of the fields that refer to off-chain data.
    Reference(&'static str),
    /// An object of details.
    Details,
    /// One detail.
    Detail,
    /// Left out of an export.
    Addition,
}

impl Role {
    /// The event's field that it fills.
    pub(super) fn field(self) -> Option<&'static str> {
        Some(match self {
            Self::Entity => "entity_id",
            Self::Type => "event_type",
            Self::Id => "event_id",
            Self::Time => "occurred_at",
            Self::Version => "expected_version",
            Self::Reference(field) => field,
            Self::Details => "details",
            Self::Detail | Self::Addition => return None,
        })
    }
}

/// Whether two names differ only in case, spaces and punctuation.
pub(super) fn alike(one: &str, other: &str) -> bool {
    fn letters(name: &str) -> impl Iterator<Item = char> {
        name.chars().filter(|it| it.is_alphanumeric()).flat_map(char::to_lowercase)
    }
    one == other || (letters(one).next().is_some() && letters(one).eq(letters(other)))
}

/// A heading as the name of a detail: `Gross Weight` is `gross_weight`.
pub(super) fn key(heading: &str) -> String {
    heading.split_whitespace().collect::<Vec<_>>().join("_").to_lowercase()
}

pub(super) fn is_export<'a>(names: impl Iterator<Item = &'a str> + Clone) -> bool {
    EXPORT_MARKS.iter().all(|mark| names.clone().any(|name| name == *mark))
}

impl Options {
    /// The columns that a flag can rename: each one's role, flag, and the name given to that.
    pub(super) fn renamed(&self) -> [(Role, &'static str, Option<&str>); 4] {
        [
            (Role::Entity, "--entity-column", self.entity_column.as_deref()),
            (Role::Type, "--type-column", self.type_column.as_deref()),
            (Role::Id, "--id-column", self.id_column.as_deref()),
            (Role::Time, "--time-column", self.time_column.as_deref()),
        ]
    }

    pub(super) fn role(&self, name: &str, in_export: bool) -> Role {
        let renamed = self.renamed();
        let given = |role| renamed.iter().find(|it| it.0 == role).and_then(|it| it.2);
        let references = ["details_cid", "details_nonce", "details_metadata"].map(Role::Reference);
        let mut usual = (renamed.iter().map(|it| it.0))
            .chain([Role::Version, Role::Details])
            .chain(references)
            .filter(|role| given(*role).is_none());
        let chosen = renamed.iter().find(|it| it.2.is_some_and(|given| alike(given, name)));
        match chosen {
            Some((role, ..)) => *role,
            None if self.detail_columns.iter().any(|column| alike(column, name)) => Role::Detail,
            None if in_export && EXPORT_ADDITIONS.contains(&name) => Role::Addition,
            None => (usual.find(|role| role.field().is_some_and(|field| alike(field, name))))
                .unwrap_or(Role::Detail),
        }
    }

    pub(super) fn is_text(&self, name: &str) -> bool {
        self.text_columns.iter().any(|column| alike(column, name))
    }
}

/// An event under construction. Values are JSON text.
#[derive(Default)]
pub(crate) struct Draft {
    fields: Vec<(&'static str, String)>,
    details: Vec<(String, String)>,
    /// Each name and value, as far as saving the file again leaves them alone.
    gist: Vec<(String, String)>,
    id: Option<String>,
}

impl Draft {
    /// Adds the `value` of the column `name`. If it comes from a cell, that was `written` so.
    pub(crate) fn add(
        &mut self,
        role: Role,
        name: &str,
        value: &Json,
        written: Option<&str>,
    ) -> Result<(), String> {
        let is_name = matches!(role, Role::Entity | Role::Type | Role::Id);
        let value = match (role, value) {
            (Role::Addition, _) => return Ok(()),
            (Role::Details, Json::Object(members)) => {
                let mut members = members.iter();
                return members.try_for_each(|(name, it)| self.add(Role::Detail, name, it, None));
            }
            (Role::Details, value) if *value != Json::Null => {
                return self.add(Role::Detail, name, value, written);
            }
            (Role::Version, Json::String(word)) if word.eq_ignore_ascii_case("new") => &Json::Null,
            (Role::Version | Role::Detail, value) => value,
            (_, Json::Null) => return Ok(()),
            (_, Json::Integer(digits) | Json::Float(digits)) if is_name => &Json::from(*digits),
            (_, value) => value,
        };
        let text = text(value, Style::AsSent);
        match role.field() {
            Some(field) if self.has(field) => return Err(format!("it has {field} twice")),
            Some(field) => self.fields.push((field, text)),
            None => self.details.push((name.into(), text)),
        }
        let gist = match (written, value) {
            (_, Json::String(name)) if is_name => name.to_string(),
            (_, Json::Null) if role == Role::Version => "new".into(),
            (_, Json::Null) => String::new(),
            (_, Json::Integer(number) | Json::Float(number)) => gist(number).into(),
            (Some(cell), _) => gist(cell).into(),
            (None, Json::String(text)) => gist(text).into(),
            (None, other) => self::text(other, Style::Canonical),
        };
        if role == Role::Id {
            self.id = Some(gist);
        } else if !gist.is_empty() {
            self.gist.push((role.field().map_or_else(|| key(name), Into::into), gist));
        }
        Ok(())
    }

    fn has(&self, field: &str) -> bool {
        self.fields.iter().any(|(name, _)| *name == field)
    }

    /// The event's JSON, not yet checked.
    pub(crate) fn request(&self) -> Result<String, String> {
        let mut names: Vec<&str> = self.details.iter().map(|(name, _)| &**name).collect();
        names.sort_unstable();
        if let Some(pair) = names.windows(2).find(|pair| pair[0] == pair[1]) {
            return Err(format!("it has the detail {} twice", shown(pair[0])));
        }
        let details = object(self.details.iter().map(|(name, value)| (&**name, &**value)));
        let fields = self.fields.iter().map(|(name, value)| (*name, &**value));
        Ok(object(fields.chain([("details", &*details)])))
    }

    /// The row, once it has passed the checks that a server makes.
    pub(super) fn finish(mut self, Reading { options, chain, .. }: Reading) -> Result<Row, String> {
        if let Some(kind) = options.event_type.as_deref().filter(|_| !self.has("event_type")) {
            self.add(Role::Type, "", &kind.into(), None)?;
        }
        for (role, _, given) in options.renamed() {
            let field = role.field().unwrap_or_default();
            let is_required =
                matches!((role, given), (Role::Entity | Role::Type, _) | (Role::Id, Some(_)));
            if is_required && !self.has(field) {
                return Err(format!("it has no {}", given.unwrap_or(field)));
            }
        }
        let request = self.request()?;
        Request::parse(&request, Form::Plain, chain).map_err(|invalid| {
            let advice = "; --detail COLUMN keeps a column among the details as it is";
            let mut fields = invalid.0.iter().filter_map(|problem| problem.path.first());
            let is_optional =
                |it: &String| !["entity_id", "event_type", "details"].contains(&&**it);
            format!("{invalid}{}", if fields.any(is_optional) { advice } else { "" })
        })?;
        self.gist.sort_unstable();
        let parts = self.gist.iter().flat_map(|(name, value)| [name, value]);
        let digest = parts.fold(Sha256::new(), |hash, part| {
            hash.chain_update((part.len() as u64).to_be_bytes()).chain_update(part)
        });
        Ok(Row {
            request,
            is_conditional: self.has("expected_version"),
            id: self.id,
            digest: digest.finalize().into(),
            is_signed: false,
        })
    }
}

pub(super) fn text(value: &Json, style: Style) -> String {
    String::from_utf8(value.to_vec(style)).expect("JSON is text")
}

fn object<'a>(members: impl Iterator<Item = (&'a str, &'a str)>) -> String {
    let member = |(name, value): (&str, &str)| text(&name.into(), Style::AsSent) + ":" + value;
    format!("{{{}}}", members.map(member).collect::<Vec<_>>().join(","))
}

/// A JSON object that is not empty, with one more string in front.
pub(crate) fn with_member(object: &str, name: &str, value: &str) -> String {
    format!("{{\"{name}\":{},{}", text(&value.into(), Style::AsSent), &object[1..])
}
