//! The arguments that select events, which `selvage event search` and `selvage event summary` share.

use clap::{Args, builder::NonEmptyStringValueParser};
use selvage_client::rest::Conditions;

use crate::{arguments::ArgumentError, client::times::TimeArgs};

/// Each operator of a condition on a detail, and the suffix that it gives the detail's path. An
/// operator comes before any other that it starts with.
const OPERATORS: [(&str, &str); 5] =
    [(">=", ".gte"), ("<=", ".lte"), (">", ".gt"), ("<", ".lt"), ("=", "")];

#[derive(Args)]
#[command(next_help_heading = "Conditions (all must hold, and a repeated one means \"or\")")]
pub(super) struct ConditionArgs {
    /// A detail's value, as in lot=007 or items.sku=A1. To compare numbers, write 'kg>400' or
    /// 'kg<=400' in quotes, or kg.gt=400 or kg.lte=400
    #[arg(value_name = "NAME=VALUE", value_parser = detail)]
    details: Vec<(String, String)>,
    /// The id of the event's entity
    #[arg(long, visible_alias = "entity-id", value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    entity: Vec<String>,
    /// The start of that id
    #[arg(long, value_name = "TEXT")]
    entity_prefix: Vec<String>,
    /// The event's type
    #[arg(long = "type", visible_alias = "event-type", value_name = "TYPE", value_parser = NonEmptyStringValueParser::new())]
    event_type: Vec<String>,
    /// The user id of the API key that sent the event
    #[arg(long, value_name = "NAME")]
    submitted_by: Vec<String>,
    /// The organisation of that API key
    #[arg(long, value_name = "NAME")]
    organisation: Vec<String>,
    /// The event occurred at or after this date or time. For an event that does not say when it
    /// occurred, the time of recording counts
    #[arg(long, value_name = "TIME")]
    from: Option<String>,
    /// The event occurred before this date or time. A date means the start of that day, so the day
    /// itself is left out
    #[arg(long, value_name = "TIME")]
    to: Option<String>,
    /// The chain recorded the event at or after this date or time
    #[arg(long, value_name = "TIME")]
    recorded_from: Option<String>,
    /// The chain recorded the event before this date or time
    #[arg(long, value_name = "TIME")]
    recorded_to: Option<String>,
    /// The event's outcome [default: committed]
    #[arg(long, value_parser = ["committed", "conflict", "invalid", "any"])]
    status: Vec<String>,
    /// The event is still its entity's state
    #[arg(long)]
    latest: bool,
    #[command(flatten)]
    times: TimeArgs,
}

impl ConditionArgs {
    pub(super) fn into_conditions(self) -> Conditions {
        let times = self.times;
        Conditions {
            entity_ids: self.entity,
            entity_prefixes: self.entity_prefix,
            event_types: self.event_type,
            submitters: self.submitted_by,
            organisations: self.organisation,
            details: self.details,
            from: times.resolve("--from", self.from),
            to: times.resolve("--to", self.to),
            recorded_from: times.resolve("--recorded-from", self.recorded_from),
            recorded_to: times.resolve("--recorded-to", self.recorded_to),
            statuses: self.status,
            latest: self.latest,
        }
    }
}

/// Parses a condition on a detail. The name may start with `details.`, as it does in the REST API.
fn detail(text: &str) -> Result<(String, String), ArgumentError> {
    let parse = || {
        let (name, rest) = text.split_at(text.find(['=', '<', '>'])?);
        let (suffix, value) =
            OPERATORS.iter().find_map(|(sign, suffix)| Some((suffix, rest.strip_prefix(sign)?)))?;
        // `lot!=007` would otherwise look for a detail named `lot!`, and find nothing.
        let name = Some(name.trim()).filter(|name| !name.is_empty() && !name.ends_with('!'))?;
        let value = if suffix.is_empty() { value } else { value.trim() };
        Some((format!("{}{suffix}", name.strip_prefix("details.").unwrap_or(name)), value.into()))
    };
    parse().ok_or(ArgumentError::Condition)
}
