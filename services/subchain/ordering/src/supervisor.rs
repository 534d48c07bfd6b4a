//! The supervisor, which restarts a chain's replica when it fails.
//!
//! After a failed write the disk's contents are unknown, so the replica stops and recovers as it
//! would after a crash, by opening its files again. That cannot fix damaged files. With those, the
//! replica stays in maintenance and leaves them untouched until it can [rejoin](crate::rejoining).

use std::{
    future::pending,
    sync::{Arc, atomic::Ordering::SeqCst},
    time::Duration,
};

use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{Error, Phase, rejoining, replica::Replica, setup::Setup};

/// How long a shutdown waits for the replica's files to close. A disk or a rule that hangs for
/// longer is left running.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(3);

/// The running replica, or its phase and the reason why it is not running.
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
    /// Starts the replica. It fails for errors that the owner must fix, such as a wrong identity.
    /// It does not fail for damage or a full disk, which must not keep the process's other chains
    /// from serving. The returned channel closes once the replica has shut down.
    pub(crate) async fn start(
        setup: Arc<Setup>,
        stop: CancellationToken,
    ) -> Result<watch::Receiver<Run>, Error> {
        let open_files = TaskTracker::new();
        open_files.close();
        let first = match Replica::open(&setup, &open_files, false).await {
            Err(error) if !error.is_damage() && !is_transient(&error) => return Err(error),
            first => first.map(Arc::new),
        };
        let (run, runs) =
            watch::channel(first.as_ref().map_or_else(down, |it| Run::Up(Arc::clone(it))));
        tokio::spawn(Self { setup, run, stop, open_files }.supervise(first));
        Ok(runs)
    }

    async fn supervise(self, mut opened: Result<Arc<Replica>, Error>) {
        let (chain, mut last_warning) = (&self.setup.name, String::new());
        while let Err(error) = async { self.serve(opened?).await }.await {
            self.run.send_replace(down(&error));
            let warning = error.explained();
            if warning != last_warning {
                tracing::error!(chain, "the replica has stopped: {warning}");
                last_warning = warning;
            }
            if matches!(error, Error::SlowElections) {
                self.setup.election_doublings.fetch_add(1, SeqCst);
            }
            let reopen = async {
                tokio::join!(sleep(self.setup.tick()), self.open_files.wait());
                if error.is_repairable() {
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
            tracing::warn!(
                chain,
                "shutting down with work still in progress; the next start will recover it"
            );
        }
    }

    async fn serve(&self, replica: Arc<Replica>) -> Result<(), Error> {
        self.run.send_replace(Run::Up(Arc::clone(&replica)));
        replica.run(&self.stop).await
    }
}

/// Returns whether opening the files again may succeed without any change but more free space.
fn is_transient(error: &Error) -> bool {
    error.is_disk_full() || matches!(error, Error::Index(_))
}

fn down(error: &Error) -> Run {
    let phase = if error.is_damage() { Phase::Maintenance } else { Phase::Error };
    Run::Down(phase, error.explained())
}
