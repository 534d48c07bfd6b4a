//! Prints results, as tables for people or as JSON for scripts, and shows progress.

use std::{
    fmt::Display,
    io::{self, Write},
};

use clap::Args;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use selvage_client::rest::RawJson;
use selvage_import::{Notice, export};
use serde::{Deserialize, Serialize};
use tabwriter::TabWriter;

/// The most characters of an event's details that a table shows.
const DETAILS_CHARS_MAX: usize = 100;

#[derive(Args, Clone, Copy)]
pub(super) struct OutputArgs {
    /// Print JSON, one value per line
    #[arg(long, help_heading = None::<&str>)]
    pub(super) json: bool,
}

/// The fields of an event that tables show.
#[derive(Deserialize)]
pub(super) struct Event {
    pub(super) event_id: String,
    pub(super) entity_id: String,
    pub(super) event_type: String,
    timestamp: RawJson,
    occurred_at: Option<RawJson>,
    details: RawJson,
    pub(super) atomic_group: Option<serde_json::Value>,
    pub(super) block: Option<u64>,
    pub(super) status: Option<String>,
    corrects: Option<String>,
    #[serde(default)]
    void: bool,
    corrected_by: Option<String>,
    entity_details: Option<RawJson>,
}

impl OutputArgs {
    /// Prints `value` as JSON, or else `rows` as a table. A closed pipe is not an error here,
    /// because the exit code must still report the command's result.
    pub(super) fn show<const N: usize>(
        self,
        value: &impl Serialize,
        rows: impl IntoIterator<Item = [String; N]>,
    ) -> anyhow::Result<()> {
        let shown = if self.json { json(value) } else { table(None, rows) };
        shown.or_else(|error| match error.downcast_ref().map(io::Error::kind) {
            Some(io::ErrorKind::BrokenPipe) => Ok(()),
            _ => Err(error),
        })
    }
}

impl Event {
    pub(super) fn parse(event: &RawJson) -> serde_json::Result<Self> {
        serde_json::from_str(event.get())
    }

    pub(super) fn time(&self) -> String {
        export::time(self.timestamp.get())
    }

    /// Returns the event's `occurred_at`, or the time of recording if it has none.
    pub(super) fn occurred(&self) -> String {
        let time = self.occurred_at.as_ref().unwrap_or(&self.timestamp).get();
        serde_json::from_str(time).unwrap_or_else(|_| export::time(time))
    }

    /// Returns the entity's details if a search for those has found the event, and else its own.
    pub(super) fn details(&self) -> String {
        truncate(self.entity_details.as_ref().unwrap_or(&self.details).get())
    }

    /// Returns the event's id, with the event that it corrects and the one that has corrected it.
    pub(super) fn id_with_corrections(&self) -> String {
        let verb = if self.void { "voids" } else { "corrects" };
        let notes = [(verb, &self.corrects), ("corrected by", &self.corrected_by)];
        let notes =
            notes.iter().filter_map(|(words, id)| Some(format!("{words} {}", id.as_ref()?)));
        match Vec::from_iter(notes).join(", ") {
            notes if notes.is_empty() => self.event_id.clone(),
            notes => format!("{} ({notes})", self.event_id),
        }
    }
}

/// Returns an entity's details for a table. The server leaves out those that are over its limit.
pub(super) fn entity_details(details: Option<&RawJson>) -> String {
    details.map_or_else(
        || "(over the limit of 1 MiB or 1,000 details)".into(),
        |json| truncate(json.get()),
    )
}

pub(super) fn truncate(text: &str) -> String {
    let cut = text.char_indices().nth(DETAILS_CHARS_MAX);
    cut.map_or_else(|| text.into(), |(end, _)| format!("{}…", &text[..end]))
}

pub(super) fn line(text: impl Display) -> anyhow::Result<()> {
    Ok(writeln!(io::stdout(), "{text}")?)
}

pub(super) fn json(value: &impl Serialize) -> anyhow::Result<()> {
    line(serde_json::to_string(value)?)
}

/// Makes a row for a two-column table of names and values.
pub(super) fn property(name: &str, value: impl Display) -> [String; 2] {
    [name.into(), value.to_string()]
}

pub(super) fn table<const N: usize>(
    header: Option<[&str; N]>,
    rows: impl IntoIterator<Item = [String; N]>,
) -> anyhow::Result<()> {
    let mut table = TabWriter::new(io::stdout().lock());
    for row in header.map(|header| header.map(String::from)).into_iter().chain(rows) {
        writeln!(table, "{}", row.map(|cell| escape_controls(&cell)).join("\t"))?;
    }
    Ok(table.flush()?)
}

/// Escapes the characters in untrusted text that could control a terminal, break a line or reverse
/// the text's direction.
pub(super) fn escape_controls(text: &str) -> String {
    let is_control = |it: char| {
        it.is_control() || matches!(it, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    let shown = |it: char| if is_control(it) { it.escape_default().to_string() } else { it.into() };
    text.chars().map(shown).collect()
}

/// Prints notices to standard error. Progress is a bar on a terminal, and otherwise an occasional
/// line.
pub(super) struct Notices {
    bar: ProgressBar,
}

impl Notices {
    /// The time between progress lines when standard error is not a terminal.
    const LINE_SECONDS: u64 = 10;

    pub(super) fn new() -> Self {
        let style = ProgressStyle::with_template("{msg} {wide_bar} {human_pos}/{human_len}");
        let bar = ProgressBar::no_length().with_style(style.expect("the template is valid"));
        Self { bar: bar.with_finish(ProgressFinish::AndClear) }
    }

    pub(super) fn notify(&self, notice: Notice) {
        let line = match notice {
            Notice::Note(note) => format!("note: {note}"),
            Notice::BadRow { line, cause } => format!("line {line}: {cause}"),
            Notice::Progress { stage, done, total } => {
                self.bar.set_message(stage);
                self.bar.update(|bar| {
                    bar.set_len(total.unwrap_or(done));
                    bar.set_pos(done);
                });
                if !self.bar.is_hidden() || self.bar.elapsed().as_secs() < Self::LINE_SECONDS {
                    return;
                }
                self.bar.reset_elapsed();
                format!(
                    "{stage}: {done}{}",
                    total.map(|it| format!(" of {it}")).unwrap_or_default()
                )
            }
        };
        // Ignore a write error, so that the work continues even if standard error is closed.
        let _ = self.bar.suspend(|| writeln!(io::stderr(), "{}", escape_controls(&line)));
    }
}
