//! Keeping a chain's replica running.
//!
//! After a failed write nobody knows what the disk holds, so the replica stops, and recovery is the
//! same as after a crash: open the files again. Damage cannot be mended that way. It leaves the
//! chain in maintenance with its files as they were found, until it can [rejoin](crate::rejoining).

use std::{
    future::pending,
    io::ErrorKind,
    sync::{Arc, atomic::Ordering::SeqCst},
    time::Duration,
};

use selvage_storage as storage;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{Error, Phase, rejoining, replica::Replica, setup::Setup};

/// How long a stopped replica's files may stay open. A disk or a rule that hangs is left behind.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub(crate) enum Run {
    Up(Arc<Replica>),
    Down(Phase, String),
}

pub(crate) struct Supervisor {
    setup: Arc<Setup>,
    run: watch::Sender<Run>,
    stop: CancellationToken,
    open_files: TaskTracker,
}

impl Supervisor {
    /// Starts the replica. Fails for what its owner must put right, but not for damage, which
    /// should not keep other chains from serving. The receiver closes when all has stopped.
    pub(crate) async fn start(
        setup: Arc<Setup>,
        stop: CancellationToken,
    ) -> Result<watch::Receiver<Run>, Error> {
        let open_files = TaskTracker::new();
        open_files.close();
        let first = match Replica::open(&setup, &open_files, false).await {
            Err(error) if !error.is_damage() && !is_passing(&error) => return Err(error),
            first => first.map(Arc::new),
        };
        let (run, runs) =
            watch::channel(first.as_ref().map_or_else(down, |it| Run::Up(Arc::clone(it))));
        tokio::spawn(Self { setup, run, stop, open_files }.supervise(first));
        Ok(runs)
    }

    async fn supervise(self, mut opened: Result<Arc<Replica>, Error>) {
        let (chain, mut last_complaint) = (&self.setup.name, String::new());
        while let Err(error) = async { self.serve(opened?).await }.await {
            self.run.send_replace(down(&error));
            let complaint = error.explained();
            if complaint != last_complaint {
                tracing::error!(chain, "the replica has stopped: {complaint}");
                last_complaint = complaint;
            }
            if matches!(error, Error::SlowElections) {
                self.setup.election_doublings.fetch_add(1, SeqCst);
            }
            let reopen = async {
                tokio::join!(sleep(self.setup.tick()), self.open_files.wait());
                if error.is_mendable() {
                    rejoining::begin(&self.setup, &self.open_files, &error).await;
                } else if error.is_damage() {
                    pending::<()>().await;
                }
                Replica::open(&self.setup, &self.open_files, matches!(error, Error::Index(_))).await
            };
            let Some(reopened) = self.stop.run_until_cancelled(reopen).await else { break };
            opened = reopened.map(Arc::new);
        }
        self.run.send_replace(Run::Down(Phase::Shutdown, "the replica has shut down".into()));
        if timeout(CLOSE_TIMEOUT, self.open_files.wait()).await.is_err() {
            tracing::warn!(chain, "giving up on work in progress; the next start will recover it");
        }
    }

    async fn serve(&self, replica: Arc<Replica>) -> Result<(), Error> {
        self.run.send_replace(Run::Up(Arc::clone(&replica)));
        replica.run(&self.stop).await
    }
}

/// Whether the next try may do better with no help but, at most, more space.
fn is_passing(error: &Error) -> bool {
    match error {
        Error::Storage(storage::Error::Io { source, .. }) => {
            matches!(source.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
        }
        other => matches!(other, Error::Index(_)),
    }
}

fn down(error: &Error) -> Run {
    let phase = if error.is_damage() { Phase::Maintenance } else { Phase::Error };
    Run::Down(phase, error.explained())
}
