//! Replays a stored ledger through the sidecar's pipeline and a Committer in this process.
//!
//! Every run reads and verifies the ledger from block 0. For blocks that the database has already
//! committed, the statuses are read back from it, so a resumed run gives the same report as an
//! uninterrupted one.

mod file_kind;
mod locate;
mod output;
mod report;

use std::{
    path::{Path, PathBuf},
    pin::pin,
    sync::Arc,
};

use anyhow::{Context, bail, ensure};
use futures_util::TryStreamExt;
use selvage_config::{Client, ConfigWithoutId, Database, Interval, Retry, Sidecar, Verifier};
use selvage_net::Backoff;
use selvage_serve::Readiness;
use selvage_sidecar::{Blocks, ChainVerifier, Error, Position, Session, read_verified};
use selvage_start::committer::{Committer, Plan};
use selvage_state::Store;
use selvage_telemetry::Causes;
use tokio_util::sync::CancellationToken;

use self::{
    file_kind::FileKind,
    output::{Output, resolved},
    report::Report,
};

pub use self::report::{Event, Summary};

/// The most transactions in flight. This keeps every stage busy, and bounds memory whatever the
/// size of the ledger.
pub(crate) const WAITING_TXS_MAX: usize = 20_000;
/// How long to keep retrying while sessions fail without committing another block.
const RETRY_TIMEOUT: Interval = Interval::seconds(60);

/// The inputs and outputs of a replay.
#[derive(Clone, Debug)]
pub struct Replay {
    /// The ledger's directory, or a path inside it or a few levels above it. It may also be an archive's
    /// directory or URL.
    pub ledger: PathBuf,
    /// The chain to read, if `ledger` is an archive of several.
    pub chain: String,
    /// The database to commit to. `None` uses a temporary embedded store.
    pub database: Option<Database>,
    /// Where to write every status. `-` is standard output.
    pub statuses: Option<PathBuf>,
    /// Where to write the final state. `-` is standard output.
    pub state: Option<PathBuf>,
    /// How to treat a config update without a transaction id, in blocks that record no statuses.
    pub config_without_id: ConfigWithoutId,
    /// Whether endorsements cover a transaction's metadata.
    pub metadata_signed: bool,
}

impl Replay {
    /// Replays the whole ledger, and returns `None` if `stop` is cancelled first. The output files
    /// are created only when the replay is complete.
    pub async fn run(
        &self,
        on_event: impl Fn(Event) + Send + Sync + 'static,
        stop: &CancellationToken,
    ) -> anyhow::Result<Option<Summary>> {
        let (directory, blocks) = locate::ledger(&self.ledger, &self.chain)?;
        self.check_targets(&directory)?;
        let create = |path: &Option<PathBuf>, kind| {
            path.as_deref().map(|path| Output::create(path, kind)).transpose()
        };
        let statuses = create(&self.statuses, FileKind::Statuses)?;
        let mut state = create(&self.state, FileKind::State)?;

        let (database, _scratch) = match &self.database {
            Some(database) => (database.clone(), None),
            None => {
                let scratch = tempfile::Builder::new().prefix("selvage-replay-").tempdir();
                let scratch = scratch.context("cannot create a temporary store; set TMPDIR")?;
                (Database::embedded(scratch.path()), Some(scratch))
            }
        };
        let opening = async {
            let store = Store::open(&database).await?;
            store.check().await?;
            anyhow::Ok((store.progress().await?.next_block.blocks_before(), store))
        };
        let Some((resumed_at, store)) = stop.run_until_cancelled(opening).await.transpose()? else {
            return Ok(None);
        };
        on_event(Event::Began { ledger: &directory, height: blocks.height(), resumed_at });

        let report = Arc::new(Report::new(resumed_at, statuses, Box::new(on_event)));
        self.commit(&store, &blocks, &report, stop).await?;
        let finishing = async {
            if let Some(state) = &mut state {
                write_state(&store, state).await?;
            }
            let (summary, statuses) = report.finish();
            output::publish(statuses.into_iter().chain(state))?;
            self.check_effect(&summary)?;
            Ok(summary)
        };
        stop.run_until_cancelled(finishing).await.transpose()
    }

    /// Fails if the replay neither checked a status nor produced any output, so that nobody
    /// mistakes it for a successful check.
    fn check_effect(&self, summary: &Summary) -> anyhow::Result<()> {
        let has_new_blocks = summary.resumed_at < summary.blocks;
        let has_produced = self.statuses.is_some()
            || self.state.is_some()
            || (self.database.is_some() && has_new_blocks);
        if has_produced || summary.checked > 0 || summary.differences > 0 {
            return Ok(());
        }
        ensure!(
            has_new_blocks,
            "nothing was checked: the database already held every status, so none was decided \
             again; give an empty database"
        );
        bail!(
            "nothing was checked: the ledger records no statuses after block 0; replay a sidecar's \
             ledger, or keep the results with --statuses, --state or --database"
        )
    }

    /// Returns whether the statuses or the state are written to standard output.
    pub fn takes_standard_output(&self) -> bool {
        self.statuses.iter().chain(&self.state).any(|path| output::is_standard(path))
    }

    /// Fails if an output lies inside the ledger, or if two outputs have the same path.
    fn check_targets(&self, ledger: &Path) -> anyhow::Result<()> {
        let embedded = self.database.as_ref().filter(|it| it.url.is_none()).map(|it| &it.path);
        let files =
            self.statuses.iter().chain(&self.state).filter(|path| !output::is_standard(path));
        let (ledger, mut seen) = (resolved(ledger), Vec::new());
        for path in files.chain(embedded) {
            let (shown, path) = (path.display(), resolved(path));
            ensure!(
                !path.starts_with(&ledger),
                "{shown} is inside the ledger, which replay never writes to"
            );
            ensure!(!seen.contains(&path) || path.starts_with("/dev"), "{shown} is named twice");
            seen.push(path);
        }
        Ok(())
    }

    async fn commit(
        &self,
        store: &Store,
        blocks: &Arc<dyn Blocks>,
        report: &Arc<Report>,
        stop: &CancellationToken,
    ) -> anyhow::Result<()> {
        let verifier = Verifier { metadata_signed: self.metadata_signed, ..Verifier::default() };
        let plan = Plan { verifiers: vec![verifier], ..Plan::default() };
        let mut committer = Committer::start(store, plan).await?;
        let sidecar = Sidecar {
            committer: Client::to([committer.endpoint()]),
            waiting_txs_limit: WAITING_TXS_MAX,
            config_without_id: self.config_without_id,
            ..Sidecar::default()
        };
        let relayed = tokio::select! {
            biased;
            failure = committer.failure() => Err(failure),
            relayed = relay(&sidecar, blocks, report, stop) => relayed.map_err(Into::into),
        };
        relayed.and(committer.stop().await)
    }
}

/// Runs sidecar sessions until one reaches the end of the ledger. A session fails when, for
/// example, the database restarts.
async fn relay(
    sidecar: &Sidecar,
    blocks: &Arc<dyn Blocks>,
    report: &Arc<Report>,
    stop: &CancellationToken,
) -> Result<(), Error> {
    let mut backoff = Backoff::new(&Retry { max_elapsed_time: RETRY_TIMEOUT, ..Retry::default() });
    loop {
        let before = report.blocks();
        let session = async {
            match stop.run_until_cancelled(Session::begin(sidecar, Readiness::default())).await {
                None => Ok(()),
                Some(session) => {
                    let source = read_verified(Arc::clone(blocks), ChainVerifier::default());
                    session?.run(Position::default(), source, Arc::clone(report) as _, stop).await
                }
            }
        };
        let error = match session.await {
            Err(error @ Error::Coordinator(_)) => error,
            ended => return ended,
        };
        if report.blocks() > before {
            backoff.reset();
        }
        if !backoff.is_failing() {
            tracing::warn!("{}; trying again", Causes(&error));
        }
        if !backoff.pause().await {
            return Err(error);
        }
    }
}

async fn write_state(store: &Store, output: &mut Output) -> anyhow::Result<()> {
    let mut rows = pin!(store.scan());
    while let Some((namespace, row)) = rows.try_next().await? {
        let (key, value) = (hex::encode(&row.key), hex::encode(&row.value));
        output.write(|out| writeln!(out, "{namespace}\t{key}\t{}\t{value}", row.version))?;
    }
    Ok(())
}
