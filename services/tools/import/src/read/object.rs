//! Converts one JSON object, from a file or from a chain, to a row.

use selvage_event::{
    erasable,
    json::{Json, Member},
    limits::STORED_DEPTH_MAX,
};

use super::{
    draft::Draft,
    error::RowError,
    links, name,
    options::{Choice, Context, Options},
    role::{Role, same_name},
    row::Row,
    row_id::{Release, RowContent},
    time,
};
use crate::quote::quote_list;

pub(super) fn parse(text: &str) -> Result<Json<'_>, RowError> {
    Json::parse(text, STORED_DEPTH_MAX).map_err(RowError::Json)
}

/// Converts an event that is stored on `chain` to the row that importing its export would give.
pub(crate) fn stored_row(event: &str, chain: &str) -> Option<Row> {
    let Json::Object(members) = parse(event).ok()? else { return None };
    unsigned(&members, true, Context { options: &Options::default(), chain, notify: &|_| () }).ok()
}

pub(super) fn unsigned(
    members: &[Member],
    is_export: bool,
    context: Context,
) -> Result<Row, RowError> {
    let options = context.options;
    let (mut draft, mut has_entity, mut written_time) = (Draft::default(), false, None);
    for (name, value) in members {
        let role = match (&**name, value) {
            // As a detail, this list would put the values that it names on the chain for ever.
            (erasable::FIELD, Json::Array(_))
                if !options.detail_columns.iter().any(|it| it == name) =>
            {
                Role::Erasable
            }
            _ => options.role(name, is_export),
        };
        has_entity |= role == Role::Entity;
        let value = match value {
            _ if role == Role::Inputs => &links::json_inputs(name, value, options.is_text(name))?,
            Json::String(text) if role == Role::Void => &links::void(name, text.trim())?,
            Json::Integer(digits) if role == Role::Void => &links::void(name, digits)?,
            Json::Integer(it) | Json::Float(it) if options.is_text(name) => &Json::from(*it),
            Json::Float(it) if role.is_name() => name::check_digits(name, it).map(|()| value)?,
            _ if role == Role::Time && *value != Json::Null => {
                written_time = Some(value);
                let order = Choice::among(&options.date_orders, |column| same_name(column, name));
                &match is_export {
                    true => time::from_export(value),
                    false => time::occurred_at(name, value, order, options.time_zone.as_ref())?,
                }
            }
            value => value,
        };
        draft.add(role, name, value)?;
    }
    let row = draft.finish(options, context.chain, |event| {
        let mut content = RowContent::of(event, Release::First);
        if let Some(time) = written_time {
            content.replace("occurred_at", time);
        }
        (content, None)
    });
    row.map_err(|cause| match has_entity {
        true => cause,
        false => RowError::MissingEntityKey {
            field: options.entity_column.as_deref().unwrap_or("entity_id").into(),
            keys: quote_list(members.iter().map(|(name, _)| &**name)),
        },
    })
}
