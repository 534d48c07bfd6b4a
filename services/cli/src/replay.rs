//! The `selvage replay` command: its arguments and its progress output.

use std::{
    fmt::Display,
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use clap::{
    ArgAction, Args,
    builder::{PossibleValuesParser, TypedValueParser},
};
use indicatif::{ProgressBar, ProgressStyle};
use selvage_admin::replay::{self, Event};
use selvage_config::{ConfigWithoutId, Database, Logging};
use selvage_serve::shutdown;
use selvage_telemetry::{Causes, logging};

const DIFFERENT: u8 = 1;
const FAILED: u8 = 2;
/// The exit code that shells use for a process ended by SIGINT.
const INTERRUPTED: u8 = 130;
/// The time between progress lines when standard error is not a terminal.
const LINE_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Args)]
#[command(after_help = "Examples:
  selvage replay /var/fabric-x/ledger
  selvage replay blocks/ --statuses statuses.tsv --state state.tsv
  selvage replay s3://ledgers/production --chain orders --state state.tsv
  selvage replay ledger --database postgres://selvage@localhost/replay

An existing output file is replaced only by a later result of the same chain.

Exit codes:
  0    every recorded status matches
  1    a status differs
  2    the ledger is damaged, the replay cannot run, or it neither checked nor wrote anything
  130  it was interrupted")]
pub(crate) struct Replay {
    /// A sidecar's ledger directory, Fabric-X's or Selvage's, a directory of *.block files, or an
    /// archive's URL or directory. It is never modified
    ledger: PathBuf,
    /// The chain to read from an archive
    #[arg(long, value_name = "NAME", default_value = "default")]
    chain: String,
    /// A postgres:// URL, or a directory for the embedded store. An interrupted replay resumes from
    /// it [default: a temporary embedded store]
    #[arg(long, value_name = "URL")]
    database: Option<String>,
    /// Write each entry's block, index and status to this file, or to standard output for -
    #[arg(long, value_name = "FILE")]
    statuses: Option<PathBuf>,
    /// Write each key's namespace, version and value to this file, or to standard output for -
    #[arg(long, value_name = "FILE")]
    state: Option<PathBuf>,
    /// Whether a config update without a transaction id is applied or rejected, in blocks that
    /// record no statuses
    #[arg(long, value_name = "RULE", default_value = "apply", value_parser = config_rules())]
    config_without_id: ConfigWithoutId,
    /// Whether endorsements cover a transaction's metadata, as they do from Fabric-X 1.0.3
    #[arg(long, value_name = "BOOL", default_value_t = true, action = ArgAction::Set)]
    metadata_signed: bool,
}

fn config_rules() -> impl TypedValueParser<Value = ConfigWithoutId> {
    PossibleValuesParser::new(["apply", "reject"]).map(|rule| match &*rule {
        "apply" => ConfigWithoutId::Apply,
        _ => ConfigWithoutId::Reject,
    })
}

/// Interprets `--database`. Anything that resembles a server address is treated as one, so that a
/// mistyped URL fails instead of creating a directory.
fn database(text: String) -> Database {
    let is_path =
        text.starts_with(['/', '.']) || !(text.is_empty() || text.contains([':', '@', '=']));
    if is_path { Database::embedded(text) } else { Database::postgres(text) }
}

impl Replay {
    pub(crate) async fn run(self) -> ExitCode {
        let Self { ledger, chain, statuses, state, config_without_id, metadata_signed, .. } = self;
        let database = self.database.map(database);
        let replay = replay::Replay {
            ledger,
            chain,
            database,
            statuses,
            state,
            config_without_id,
            metadata_signed,
        };
        let console = Arc::new(Console::new(replay.takes_standard_output()));

        let outcome = async {
            logging::init(&Logging { log_spec: "warn".into(), ..Logging::default() })?;
            let console = Arc::clone(&console);
            replay.run(move |event| console.show(event), &shutdown::on_signal()?).await
        };
        let outcome = outcome.await;
        console.bar.finish_and_clear();
        ExitCode::from(match outcome {
            Ok(Some(summary)) => {
                console.result(&summary);
                if summary.differences == 0 { 0 } else { DIFFERENT }
            }
            Ok(None) => {
                console.remark(match replay.database {
                    Some(_) => "Interrupted. Run the same command again to resume.",
                    None => "Interrupted. With --database, a replay can be resumed.",
                });
                INTERRUPTED
            }
            Err(error) => {
                console.remark(format_args!("error: {}", Causes(error.as_ref())));
                FAILED
            }
        })
    }
}

/// Prints results to standard output, and everything else to standard error. Write errors are
/// ignored, so a closed pipe changes neither the replay nor its exit code.
struct Console {
    bar: ProgressBar,
    last_line: Mutex<Instant>,
    /// Whether `--statuses` or `--state` uses standard output, so that results must go to standard
    /// error.
    output_taken: bool,
}

impl Console {
    fn new(output_taken: bool) -> Self {
        let style =
            ProgressStyle::with_template("{wide_bar} {pos} of {len} blocks{msg}, {eta} left");
        let bar = ProgressBar::no_length().with_style(style.expect("the template is well-formed"));
        Self { bar, last_line: Mutex::new(Instant::now()), output_taken }
    }

    fn show(&self, event: Event) {
        match event {
            Event::Began { ledger, height, resumed_at } => {
                self.bar.set_length(height);
                self.remark(format_args!(
                    "Replaying blocks 0 to {} of {}",
                    height - 1,
                    ledger.display()
                ));
                if (1..height).contains(&resumed_at) {
                    self.remark(format_args!(
                        "Resuming at block {resumed_at}, after checking those before it"
                    ));
                }
            }
            Event::Progress(so_far) => self.progress(so_far.blocks, so_far.transactions),
            Event::Difference(it, id) => self.result(format_args!(
                "{}{}: the ledger records {}, replay gives {}",
                it.height,
                id.map(|id| format!(", id {id:?}")).unwrap_or_default(),
                it.recorded,
                it.found,
            )),
        }
    }

    fn progress(&self, blocks: u64, transactions: u64) {
        let height = self.bar.length().expect("the replay has begun");
        let mut last_line = self.last_line.lock().unwrap_or_else(PoisonError::into_inner);
        if !self.bar.is_hidden() {
            self.bar.set_message(format!(", {transactions} transactions"));
            self.bar.set_position(blocks);
        } else if blocks == height || last_line.elapsed() >= LINE_INTERVAL {
            *last_line = Instant::now();
            self.remark(format_args!("{blocks} of {height} blocks, {transactions} transactions"));
        }
    }

    fn result(&self, line: impl Display) {
        if self.output_taken {
            return self.remark(line);
        }
        let _ = self.bar.suspend(|| writeln!(io::stdout(), "{line}"));
    }

    fn remark(&self, line: impl Display) {
        let _ = self.bar.suspend(|| writeln!(io::stderr(), "{line}"));
    }
}
