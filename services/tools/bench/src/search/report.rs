//! The results of the `search` workload. The field names appear in the output of
//! `selvage bench --json`.

use std::fmt;

use serde::Serialize;

/// The results of a run.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    /// Where the state and the index were: `embedded` or `postgres`.
    pub store: &'static str,
    /// The reads on the small ledger.
    pub small: Reads,
    /// The same reads on the full ledger.
    pub full: Reads,
    /// The longest time from the last commit of a load until a search covered that commit.
    pub index_delay_seconds: f64,
    /// Whether that was soon enough for a search to be answered at its first attempt.
    pub index_kept_up: bool,
    /// Committed events per second while the history service ran.
    pub events_per_second_with_history: f64,
    /// Committed events per second while it did not.
    pub events_per_second_without_history: f64,
}

/// How long reads took over REST. All but the export are medians.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Reads {
    /// The number of events in the ledger.
    pub events: u64,
    /// A search for the events of one lot.
    pub rare_lot_ms: f64,
    /// The first page of one day's events.
    pub day_page_ms: f64,
    /// A read of an entity as of an earlier time.
    pub as_of_ms: f64,
    /// An unfiltered summary by day.
    pub summary_ms: f64,
    /// A read of all events from the feed, as an export does.
    pub export_ms: f64,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { store, small, full, .. } = self;
        writeln!(f, "workload     search, on the {store} store")?;
        writeln!(
            f,
            "events       {:>13} {:>13}   growth   export / read",
            small.events, full.events
        )?;
        for (name, before, after) in [
            ("rare lot", small.rare_lot_ms, full.rare_lot_ms),
            ("day's page", small.day_page_ms, full.day_page_ms),
            ("as of", small.as_of_ms, full.as_of_ms),
            ("summary", small.summary_ms, full.summary_ms),
            ("export", small.export_ms, full.export_ms),
        ] {
            let (growth, gain) = (after / before, full.export_ms / after);
            writeln!(
                f,
                "{name:12} {before:>10.2} ms {after:>10.2} ms {growth:>7.2}x {gain:>14.0}x"
            )?;
        }
        let verdict = if self.index_kept_up { "kept up" } else { "fell behind" };
        let delay = self.index_delay_seconds;
        writeln!(f, "indexing     {verdict}: complete {delay:.2} s after the last commit")?;
        let (with, without) =
            (self.events_per_second_with_history, self.events_per_second_without_history);
        write!(
            f,
            "commit rate  {with:.0} events/s with the history service, and {without:.0} without: \
             a cost of {:.0}%",
            100.0 * (1.0 - with / without)
        )
    }
}
