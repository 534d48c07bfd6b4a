//! Builds an event from a row's named values, in the same way for every file format.

use selvage_event::{
    Form, Invalid, Problem, Request,
    json::{Json, Style},
    limits::DEPTH_MAX,
};

use super::{
    Options, Reading, Row, exported,
    identity::{Gist, Release},
    shown,
};

/// The part of an event that a column supplies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Entity,
    Type,
    Id,
    Time,
    Version,
    /// One of the fields that refer to off-chain data.
    Reference(&'static str),
    /// A JSON object of details.
    Details,
    /// A single detail.
    Detail,
    /// A field that the chain added to an exported event. It is not imported.
    Addition,
}

impl Role {
    /// Returns whether the values are identifiers, which stay text whatever they look like.
    pub(super) fn is_name(self) -> bool {
        matches!(self, Self::Entity | Self::Type | Self::Id)
    }

    /// Returns the name of the event field that the column fills.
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

/// Returns whether two names differ only in case, spaces and punctuation.
pub(super) fn alike(one: &str, other: &str) -> bool {
    fn letters(name: &str) -> impl Iterator<Item = char> {
        name.chars().filter(|it| it.is_alphanumeric()).flat_map(char::to_lowercase)
    }
    one == other || (letters(one).next().is_some() && letters(one).eq(letters(other)))
}

/// Converts a heading to the name of a detail: `Gross Weight` becomes `gross_weight`.
pub(super) fn key(heading: &str) -> String {
    heading.split_whitespace().collect::<Vec<_>>().join("_").to_lowercase()
}

impl Options {
    /// Returns the roles whose column a flag can choose, each with that flag and the column name
    /// given to it.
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
        let usual = usual.find(|role| role.field().is_some_and(|field| alike(field, name)));
        let chosen = renamed.iter().find(|it| it.2.is_some_and(|given| alike(given, name)));
        match chosen {
            Some((role, ..)) => *role,
            None if self.detail_columns.iter().any(|column| alike(column, name)) => Role::Detail,
            None if in_export && exported::is_addition(name) => Role::Addition,
            None => usual.unwrap_or(Role::Detail),
        }
    }

    pub(super) fn is_text(&self, name: &str) -> bool {
        self.text_columns.iter().any(|column| alike(column, name))
    }
}

/// An event under construction. Its values are JSON text.
#[derive(Default)]
pub(crate) struct Draft {
    fields: Vec<(&'static str, String)>,
    details: Vec<(String, String)>,
}

impl Draft {
    /// Adds the `value` of the column `name`.
    pub(crate) fn add(&mut self, role: Role, name: &str, value: &Json) -> Result<(), String> {
        let value = match (role, value) {
            (Role::Addition, _) => return Ok(()),
            (Role::Details, Json::Object(members)) => {
                return members.iter().try_for_each(|(name, it)| self.add(Role::Detail, name, it));
            }
            (Role::Details, value) if *value != Json::Null => {
                return self.add(Role::Detail, name, value);
            }
            (Role::Version, Json::String(word)) if word.eq_ignore_ascii_case("new") => &Json::Null,
            (Role::Version | Role::Detail, value) => value,
            (_, Json::Null) => return Ok(()),
            (_, Json::Integer(it) | Json::Float(it)) if role.is_name() => &Json::from(*it),
            (_, value) => value,
        };
        let text = text(value, Style::AsSent);
        match role.field() {
            Some(field) if self.has(field) => return Err(format!("it has {field} twice")),
            Some(field) => self.fields.push((field, text)),
            None => self.details.push((name.into(), text)),
        }
        Ok(())
    }

    fn has(&self, field: &str) -> bool {
        self.fields.iter().any(|(name, _)| *name == field)
    }

    /// Returns the event's JSON, which has not been validated yet.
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

    /// Validates the event as a server would, and returns it as a row. `legacy` receives the
    /// finished event's content under the rules of release 0.1.0, and returns the content for each
    /// of [`Row::legacy_digests`].
    pub(super) fn finish(
        mut self,
        Reading { options, chain, .. }: Reading,
        former: impl FnOnce(Gist) -> [Gist; 2],
    ) -> Result<Row, String> {
        if let Some(kind) = options.event_type.as_deref().filter(|_| !self.has("event_type")) {
            self.add(Role::Type, "", &kind.into())?;
        }
        for (role, _, given) in options.renamed() {
            let field = role.field().unwrap_or_default();
            let is_required =
                matches!((role, given), (Role::Entity | Role::Type, _) | (Role::Id, Some(_)));
            if is_required && !self.has(field) {
                let (name, values) = (given.unwrap_or(field), self.values());
                return Err(format!("it has no {name}, only {}", shown(&values)));
            }
        }
        let request = self.request()?;
        Request::parse(&request, Form::Plain, chain).map_err(|it| self.explain(&it))?;
        let event = Json::parse(&request, DEPTH_MAX + 1).map_err(|it| it.to_string())?;
        let digest = Gist::of(&event, Release::Current).digest();
        let [mut plain, mut flagged] = former(Gist::of(&event, Release::First));
        let former_digests = [plain.digest(), flagged.digest()];
        Ok(Row {
            id: event.get("event_id").and_then(Json::as_str).map(Into::into),
            digest,
            former_digests,
            former_values: if former_digests[0] == digest { Vec::new() } else { plain.0 },
            is_conditional: self.has("expected_version"),
            is_signed: false,
            request,
        })
    }

    /// Lists the row's values, so that the user can find the row from a message.
    fn values(&self) -> String {
        let values = self.fields.iter().map(|it| &it.1).chain(self.details.iter().map(|it| &it.1));
        values.map(|value| value.trim_matches('"')).collect::<Vec<_>>().join(", ")
    }

    /// Formats the problems that a server would report, each with the value that it concerns.
    fn explain(&self, invalid: &Invalid) -> String {
        let explain = |problem: &Problem| {
            let field = self.fields.iter().find(|it| problem.path.iter().eq([it.0]));
            let Some((name, value)) = field else { return problem.to_string() };
            let advice = match *name {
                "entity_id" | "event_type" => "",
                _ => "; --detail COLUMN keeps a column among the details as it is",
            };
            format!("{name} is {}: {}{advice}", shown(value.trim_matches('"')), problem.message)
        };
        invalid.0.iter().map(explain).collect::<Vec<_>>().join("; ")
    }
}

pub(super) fn text(value: &Json, style: Style) -> String {
    String::from_utf8(value.to_vec(style)).expect("JSON is text")
}

fn object<'a>(members: impl Iterator<Item = (&'a str, &'a str)>) -> String {
    let member = |(name, value): (&str, &str)| text(&name.into(), Style::AsSent) + ":" + value;
    format!("{{{}}}", members.map(member).collect::<Vec<_>>().join(","))
}

/// Inserts a string member at the front of a JSON object, which must not be empty.
pub(crate) fn with_member(object: &str, name: &str, value: &str) -> String {
    format!("{{\"{name}\":{},{}", text(&value.into(), Style::AsSent), &object[1..])
}
