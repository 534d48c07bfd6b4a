//! Builds an event from a row's named values, in the same way for every file format.

use selvage_event::{
    Form, Request, erasable,
    json::{Json, Style},
    limits::DEPTH_MAX,
};

use super::{
    error::RowError,
    json_text::{object, text},
    options::Options,
    role::Role,
    row::Row,
    row_id::{Release, RowContent},
};

/// An event under construction. Its values are JSON text.
#[derive(Default)]
pub(crate) struct Draft {
    fields: Vec<(&'static str, String)>,
    details: Vec<(String, String)>,
    /// The names in the event's field `erasable`.
    erasable: Vec<String>,
}

impl Draft {
    /// Adds the `value` of the column `name`.
    pub(crate) fn add(&mut self, role: Role, name: &str, value: &Json) -> Result<(), RowError> {
        let value = match (role, value) {
            (Role::ChainAdded, _) => return Ok(()),
            (Role::Erasable, Json::Array(names)) => {
                let name =
                    |it: &Json| it.as_str().map_or_else(|| text(it, Style::AsSent), Into::into);
                self.erasable.extend(names.iter().map(name));
                return Ok(());
            }
            (Role::Details, Json::Object(members)) => {
                return members.iter().try_for_each(|(name, it)| self.add(Role::Detail, name, it));
            }
            (Role::Details, value) if *value != Json::Null => {
                return self.add(Role::Detail, name, value);
            }
            (Role::Version, Json::String(word)) if word.eq_ignore_ascii_case("new") => &Json::Null,
            // An export shows a mark for an erased value, which no chain accepts.
            (Role::Detail, mark) if erasable::is_mark(mark) => &Json::Null,
            (Role::Version | Role::Detail, value) => value,
            (_, Json::Null) | (Role::Void, Json::Bool(false)) => return Ok(()),
            (Role::Inputs, Json::Array(ids)) if ids.is_empty() => return Ok(()),
            (_, Json::Integer(it) | Json::Float(it)) if role.is_name() => &Json::from(*it),
            (_, value) => value,
        };
        let text = text(value, Style::AsSent);
        match role.field() {
            Some(field) if self.has(field) => return Err(RowError::DuplicateField(field)),
            Some(field) => self.fields.push((field, text)),
            None => self.details.push((name.into(), text)),
        }
        Ok(())
    }

    fn has(&self, field: &str) -> bool {
        self.fields.iter().any(|(name, _)| *name == field)
    }

    /// Returns the event's JSON, which has not been validated yet.
    pub(crate) fn request(&self) -> Result<String, RowError> {
        let mut names: Vec<&str> = self.details.iter().map(|(name, _)| &**name).collect();
        names.sort_unstable();
        if let Some(pair) = names.windows(2).find(|pair| pair[0] == pair[1]) {
            return Err(RowError::DuplicateDetail(pair[0].into()));
        }
        let details = object(self.details.iter().map(|(name, value)| (&**name, &**value)));
        let fields = self.fields.iter().map(|(name, value)| (*name, &**value));
        let erasable = (!self.erasable.is_empty())
            .then(|| serde_json::Value::from(&self.erasable[..]).to_string());
        Ok(object(
            fields
                .chain([("details", &*details)])
                .chain(erasable.as_deref().map(|it| (erasable::FIELD, it))),
        ))
    }

    /// Validates the event as a server would, and returns it as a row. `legacy` receives the
    /// finished event, and returns the content for each of [`Row::legacy_digests`]. The second is
    /// `None` if it equals the first.
    pub(super) fn finish(
        mut self,
        options: &Options,
        chain: &str,
        legacy: impl FnOnce(&Json) -> (RowContent, Option<RowContent>),
    ) -> Result<Row, RowError> {
        if let Some(kind) = options.event_type.as_deref().filter(|_| !self.has("event_type")) {
            self.add(Role::Type, "", &kind.into())?;
        }
        for (role, _, given) in options.renamed() {
            let field = role.field().expect("only the columns of fields can be renamed");
            let is_required =
                matches!((role, given), (Role::Entity | Role::Type, _) | (Role::Id, Some(_)));
            if is_required && !self.has(field) {
                let (field, values) = (given.unwrap_or(field).into(), self.values());
                return Err(RowError::MissingValue { field, values });
            }
        }
        self.list_erasable(options);
        let request = self.request()?;
        Request::parse(&request, Form::Plain, chain)
            .map_err(|invalid| RowError::Refused { invalid, fields: self.fields.clone() })?;
        let event = Json::parse(&request, DEPTH_MAX + 1).map_err(RowError::Json)?;
        let mut content = RowContent::of(&event, Release::Current);
        let whole = content.digest();
        let (mut plain, flagged) = legacy(&event);
        plain.0.sort_unstable();
        let first = if plain.0 == content.0 { whole } else { plain.digest() };
        let mut legacy_digests = [first, flagged.map_or(first, |mut it| it.digest())];
        // An id stays on the chain, and would confirm a guess at an erased value. The row is still looked
        // for under the id that it got if it was imported before its values were made erasable.
        let digest = match self.erasable.is_empty() {
            true => whole,
            false => RowContent::digest_without(&event, &self.erasable),
        };
        if digest != whole && legacy_digests[0] == legacy_digests[1] {
            legacy_digests[1] = whole;
        }
        Ok(Row {
            group: None,
            id: event.get("event_id").and_then(Json::as_str).map(Into::into),
            digest,
            legacy_digests,
            legacy_values: if legacy_digests[0] == whole { Vec::new() } else { plain.0 },
            is_conditional: self.has("expected_version"),
            is_correction: self.has("corrects"),
            is_signed: false,
            erasable: self.erasable,
            request,
        })
    }

    /// Lists each erasable detail by its name, whatever makes it erasable. A name that is no detail's
    /// stays in the list, so that the event is refused.
    fn list_erasable(&mut self, options: &Options) {
        let mut listed = std::mem::take(&mut self.erasable);
        let has_all = listed.iter().any(|name| name == erasable::ALL);
        for (name, _) in &self.details {
            if has_all || listed.contains(name) || options.is_erasable(name) {
                self.erasable.push(name.clone());
            }
        }
        listed.retain(|name| name != erasable::ALL && !self.erasable.contains(name));
        self.erasable.append(&mut listed);
    }

    /// Lists the row's values, so that the user can find the row from a message.
    fn values(&self) -> String {
        let values = self.fields.iter().map(|it| &it.1).chain(self.details.iter().map(|it| &it.1));
        values.map(|value| value.trim_matches('"')).collect::<Vec<_>>().join(", ")
    }
}
