//! The arguments that select events, which `selvage event search` and `selvage event summary` share.

use clap::{Args, builder::NonEmptyStringValueParser};
use selvage_client::rest::Conditions;

use crate::{arguments::ArgumentError, client::times::TimeArgs};

/// Each operator of a condition on a detail, and the suffix that it gives the detail's path. An
/// operator comes before any other that it starts with.
const OPERATORS: [(&str, &str); 6] =
    [(">=", ".gte"), ("<=", ".lte"), (">", ".gt"), ("<", ".lt"), ("==", ""), ("=", "")];
/// Names that a user may mistake for details, and the way to search by each.
const FIELDS: [(&[&str], &str); 10] = [
    (&["event_id", "id"], "`selvage event status ID`"),
    (&["entity_id", "entity", "entity_prefix"], "--entity or --entity-prefix"),
    (&["event_type", "type"], "--type"),
    (&["occurred_at", "occurred", "from", "to"], "--from and --to"),
    (
        &["timestamp", "recorded_at", "recorded_from", "recorded_to"],
        "--recorded-from and --recorded-to",
    ),
    (&["submitted_by"], "--submitted-by"),
    (&["organisation"], "--organisation"),
    (&["status"], "--status"),
    (&["latest", "current", "standing"], "--latest, --current or --standing"),
    (&["limit", "order"], "--limit and --order"),
];

#[derive(Args)]
#[command(next_help_heading = "Conditions (all must hold, and a repeated one means \"or\")")]
pub(super) struct ConditionArgs {
    /// A detail's value, as in lot=007. Dots separate nested keys, and arrays need no index, as in
    /// items.sku=A1. Write a dot within a key or a column's name as ~. as in ship~.to=Lyon. To
    /// compare, write 'kg>400' or 'kg<=400' in quotes, or kg.gt=400 or kg.lte=400. Comparisons match
    /// only JSON numbers, and never text such as "412" or a date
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
    /// The event is its entity's last one, with corrections applied
    #[arg(long)]
    latest: bool,
    /// The same as --latest, but NAME=VALUE must hold for the entity's details, whichever of its
    /// events set them
    #[arg(long)]
    current: bool,
    /// The event is no void, and has not been corrected
    #[arg(long)]
    standing: bool,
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
            current: self.current,
            standing: self.standing,
        }
    }
}

/// Parses a condition on a detail. The name may start with `details.`, as it does in the REST API.
fn detail(text: &str) -> Result<(String, String), ArgumentError> {
    let (written, rest) = text.split_at(text.find(['=', '<', '>']).unwrap_or(text.len()));
    let operator =
        OPERATORS.iter().find_map(|(sign, suffix)| Some((suffix, rest.strip_prefix(sign)?)));
    let ((suffix, value), name) = (operator.ok_or(ArgumentError::Condition)?, written.trim());
    // `lot!=007` would otherwise look for a detail named `lot!`, and find nothing.
    if name.is_empty() || name.ends_with('!') {
        return Err(ArgumentError::Condition);
    }
    let reversed = rest.strip_prefix("=>").or(rest.strip_prefix("=<"));
    if reversed.is_some_and(|it| it.trim().parse::<f64>().is_ok()) {
        return Err(ArgumentError::ReversedComparison);
    }
    // Spaces belong to a text, unless there is also one before the operator, as in `lot = 007`.
    let value = if suffix.is_empty() && !written.ends_with(' ') { value } else { value.trim() };
    Ok((format!("{}{suffix}", name.strip_prefix("details.").unwrap_or(name)), value.into()))
}

/// Says on standard error that no event matches, and how a condition may have been misread. These
/// are notes and not errors, because a detail may have any name and any value.
pub(super) fn report_no_match(conditions: &Conditions) {
    eprintln!("note: no event matches");
    for (name, value) in &conditions.details {
        let mut suffixes = OPERATORS.iter().map(|it| it.1).filter(|it| !it.is_empty());
        let compared = suffixes.find_map(|suffix| name.strip_suffix(suffix));
        let path = compared.unwrap_or(name);
        if let Some((_, remedy)) = FIELDS.iter().find(|(names, _)| names.contains(&path)) {
            eprintln!("note: {path} was looked for only in the details; otherwise use {remedy}");
        } else if compared.is_some() {
            eprintln!("note: a comparison matches {path} only where it is a JSON number, not text");
        }
        if path.contains('[') || path.split('.').skip(1).any(|key| key.parse::<u64>().is_ok()) {
            eprintln!("note: arrays take no index; items.sku=A1 looks at every element of items");
        }
        if path.contains('.') && !path.contains('~') {
            let escaped = path.replace('.', "~.");
            eprintln!("note: dots separate nested keys; for one key named {path}, write {escaped}");
        }
        if value.trim() != value || value.contains(['"', '\'', '*', ',']) {
            eprintln!(
                "note: the value {value:?} must match exactly, with its spaces and punctuation"
            );
        }
    }
}
