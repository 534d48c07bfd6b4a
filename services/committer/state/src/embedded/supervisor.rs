//! Keeps the embedded store's trees open, and opens them again after a fault.
//!
//! A failed read or write closes the trees, and every call fails until [`Supervisor::reopen`] has
//! opened them again. Damaged trees are set aside and replaced with empty ones. Each opening starts
//! a new incarnation, so the Committer replays whatever the store then lacks.

use std::{
    mem,
    panic::{AssertUnwindSafe, catch_unwind},
    path::PathBuf,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use selvage_telemetry::Causes;

use super::{files::Files, trees::Trees};
use crate::{Error, Outage};

/// Owns the trees, and tracks whether they are open.
pub(super) struct Supervisor {
    state: Mutex<State>,
    /// The store's directory. The lock is held while the trees are being opened.
    files: Mutex<Files>,
}

enum State {
    Open(Arc<Trees>),
    Closed {
        outage: Outage,
        cause: String,
        /// The closed trees. They cannot be reopened while a read or a snapshot still holds them.
        old: Weak<Trees>,
    },
}

impl Supervisor {
    /// Opens or creates the store in `directory`. Performs blocking I/O.
    pub(super) fn open(directory: PathBuf) -> Result<Self, Error> {
        let files = Files::lock(directory)?;
        let trees = open_or_replace(&files).map_err(|error| match error {
            Error::Outage(_, Some(cause)) => Error::Directory(files.path.clone(), cause),
            error => error,
        })?;
        Ok(Self { state: State::Open(trees.into()).into(), files: files.into() })
    }

    /// Returns the trees, or the reason why they are closed.
    pub(super) fn trees(&self) -> Result<Arc<Trees>, Error> {
        match &*self.state.lock() {
            State::Open(trees) => Ok(Arc::clone(trees)),
            State::Closed { outage, cause, .. } => Err(outage.because(cause.clone())),
        }
    }

    /// Runs `work`, which uses `trees`, and closes the trees if it fails because of the disk or of
    /// damaged files.
    pub(super) fn watch<T>(
        &self,
        trees: &Arc<Trees>,
        work: impl FnOnce() -> Result<T, Error>,
    ) -> Result<T, Error> {
        if !Arc::ptr_eq(&self.trees()?, trees) {
            return Err(Outage::CatchingUp.into());
        }
        let (outage, cause) = match work() {
            Err(Error::Outage(outage, Some(cause))) => (outage, Causes(&*cause).to_string()),
            Err(error @ Error::Damaged(_)) => (Outage::Damaged, error.to_string()),
            result => return result,
        };
        let mut state = self.state.lock();
        if matches!(&*state, State::Open(open) if Arc::ptr_eq(open, trees)) {
            *state = State::Closed { outage, cause: cause.clone(), old: Arc::downgrade(trees) };
        }
        Err(outage.because(cause))
    }

    /// Opens the trees if they are closed. Performs blocking I/O.
    pub(super) fn reopen(&self) -> Result<(), Error> {
        let files = self.files.lock();
        let (outage, cause) = match &*self.state.lock() {
            State::Open(_) => return Ok(()),
            State::Closed { outage, cause, old } if old.strong_count() > 0 => {
                return Err(outage.because(cause.clone()));
            }
            State::Closed { outage, cause, .. } => (*outage, cause.clone()),
        };
        files.probe().map_err(|error| Outage::Disk.because(error))?;
        let trees = match outage {
            Outage::Damaged => replace(&files, &cause),
            _ => open_or_replace(&files),
        };
        // This can fail while the last holder of the old trees is still closing them. The next
        // check tries again.
        let trees = trees.map_err(|error| outage.because(Causes(&error).to_string()))?;
        drop(mem::replace(&mut *self.state.lock(), State::Open(trees.into())));
        Ok(())
    }
}

fn open_or_replace(files: &Files) -> Result<Trees, Error> {
    // In a debug build, fjall panics on some damaged files.
    match catch_unwind(AssertUnwindSafe(|| Trees::open(files))) {
        Ok(Err(Error::Outage(Outage::Damaged, Some(cause)))) => {
            replace(files, &Causes(&*cause).to_string())
        }
        Ok(Err(error @ Error::Damaged(_))) => replace(files, &error.to_string()),
        Err(_) => replace(files, "its files cannot be parsed"),
        Ok(opened) => opened,
    }
}

/// Sets the damaged trees aside, and opens empty ones.
fn replace(files: &Files, cause: &str) -> Result<Trees, Error> {
    let aside = files.set_aside()?;
    tracing::warn!(
        "the state in {} is damaged, and will be rebuilt from the ledger: {cause}. The damaged \
         files are now in {}, which can be deleted",
        files.path.display(),
        aside.display()
    );
    Trees::open(files)
}
