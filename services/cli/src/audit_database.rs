//! The `--database` part of `selvage audit`: its arguments and its report.

use std::io::{self, Write};

use anyhow::Context;
use clap::Args;
use indicatif::{ProgressBar, ProgressFinish};
use selvage_admin::{
    audit::Subject,
    database_audit::{DatabaseAudit, Difference, Summary},
};
use selvage_config::Database;
use selvage_serve::shutdown;
use serde_json::{Value, json};

#[derive(Args)]
#[command(next_help_heading = "The Committer's database")]
pub(crate) struct DatabaseArgs {
    /// Also replay the chain, and name each row, status and history entry that differs in this
    /// PostgreSQL database. The Committer may keep running, and the role needs only SELECT
    #[arg(long, value_name = "URL", env = "SELVAGE_AUDIT_DATABASE", hide_env_values = true)]
    database: Option<String>,
    /// The namespace that holds the chain's events, which the history service indexes
    #[arg(long, value_name = "NAME", default_value = "events")]
    pub(crate) namespace: String,
}

/// The result of an audit of a database.
pub(crate) struct DatabaseReport {
    pub(crate) summary: Summary,
    pub(crate) differences: u64,
}

impl DatabaseArgs {
    pub(crate) fn is_named(&self) -> bool {
        self.database.is_some()
    }

    /// Audits the database, if one was named, against a `chain` that has been found sound. Prints
    /// the line that `format` gives for each difference as soon as it is found.
    pub(crate) async fn audit(
        &self,
        chain: Subject<'_>,
        channel_id: &str,
        audited: &selvage_proof::Summary,
        format: impl Fn(&Difference) -> String,
    ) -> anyhow::Result<Option<DatabaseReport>> {
        let Some(url) = &self.database else { return Ok(None) };
        let (database, namespace) = (&Database::postgres(url), &*self.namespace);
        let audit = DatabaseAudit { chain, channel_id, audited, database, namespace };
        let (bar, mut differences) = (ProgressBar::no_length(), 0);
        let bar = bar.with_finish(ProgressFinish::AndClear);
        let report = |difference| {
            differences += 1;
            // Ignore a write error, because the exit code also carries the result.
            let _ = bar.suspend(|| writeln!(io::stdout(), "{}", format(&difference)));
        };
        let progress = |done, all| {
            bar.set_length(all);
            bar.set_position(done);
        };
        // Catching the signal lets the audit delete its temporary files.
        let stop = shutdown::on_signal()?;
        let summary = stop.run_until_cancelled(Box::pin(audit.run(report, progress))).await;
        let summary = summary.context("the audit of the database was interrupted")??;
        Ok(Some(DatabaseReport { summary, differences }))
    }
}

impl DatabaseReport {
    /// Returns the field `database` of the audit's JSON.
    pub(crate) fn json(&self) -> Value {
        let Summary { committed_blocks, uncommitted, statuses, rows, history, .. } = self.summary;
        let history = history.map(|(blocks, events)| json!({"blocks": blocks, "events": events}));
        json!({
            "differences": self.differences, "committed_blocks": committed_blocks,
            "uncommitted": uncommitted, "statuses": statuses, "rows": rows, "history": history,
        })
    }

    /// Returns the lines that end the audit's output.
    pub(crate) fn text(&self) -> String {
        let Summary { blocks, committed_blocks, uncommitted, statuses, rows, history } =
            self.summary;
        let verdict = match self.differences {
            0 => "the database matches the chain".into(),
            1 => "the database does NOT match the chain: 1 difference".into(),
            many => format!("the database does NOT match the chain: {many} differences"),
        };
        if blocks == 0 {
            return format!("{verdict}\n");
        }
        let behind = match uncommitted {
            0 => String::new(),
            _ => format!(
                "  behind   {uncommitted} transactions from block {committed_blocks} on are not \
                 committed yet\n"
            ),
        };
        let history = history
            .map_or("not checked: the database has no usable index".into(), |it| {
                format!("{} events, in {} of {blocks} blocks", it.1, it.0)
            });
        format!(
            "{verdict}\n  state    {statuses} statuses and {rows} rows\n{behind}  history  {history}\n"
        )
    }
}
