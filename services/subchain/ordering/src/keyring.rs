//! The keys that a replica uses. They follow the chain's config as the replica applies it, and the
//! identity's directory as its files change.

use std::{
    convert::Infallible,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use parking_lot::{Mutex, RwLock};
use selvage_identity::{ActiveKeys, ChainIdentity, file};
use selvage_policy::ChannelConfig;
use selvage_proto::common::Block;
use selvage_task::blocking;
use selvage_telemetry::Causes;
use tokio::time::sleep;

use crate::Error;

/// How often the identity's directory is read again.
pub(crate) const RELOAD_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct Keyring {
    active: RwLock<Arc<ActiveKeys>>,
    /// The newest config that the replica had stored when it started. It applies its journal again
    /// only once it hears from a leader, and must refuse retired cluster keys before that.
    stored: Mutex<Option<ChannelConfig>>,
    /// The identity's directory. A simulated replica has none.
    directory: Option<PathBuf>,
    /// Held from reading the directory until its keys are in use, so that an older reading cannot
    /// replace a newer one.
    reading: Mutex<()>,
}

impl Keyring {
    /// Starts with the config in block 0.
    pub(crate) fn new(identity: &ChainIdentity, directory: Option<PathBuf>) -> Arc<Self> {
        let active = ActiveKeys::new(identity.clone().into(), identity.genesis());
        let active = RwLock::new(active.expect("an identity has a usable block 0").into());
        Arc::new(Self { active, stored: Mutex::default(), directory, reading: Mutex::default() })
    }

    /// Returns the config in force, and the held keys that it names.
    pub(crate) fn active(&self) -> Arc<ActiveKeys> {
        Arc::clone(&self.active.read())
    }

    pub(crate) fn directory(&self) -> Option<&Path> {
        self.directory.as_deref()
    }

    /// Goes back to the config in block 0. `stored` is the newest config that the replica has.
    pub(crate) fn restart(&self, stored: Option<ChannelConfig>) {
        *self.stored.lock() = stored;
        self.follow(None).expect("an identity has a usable block 0");
    }

    /// Puts the config in `block` in force, or that of block 0 if there is none.
    pub(crate) fn follow(&self, block: Option<&Block>) -> Result<(), Error> {
        let mut active = self.active.write();
        let identity = Arc::clone(active.identity());
        let keys = ActiveKeys::new(Arc::clone(&identity), block.unwrap_or(identity.genesis()));
        let keys = keys.or(Err(Error::Inconsistent("a config block cannot be used")))?;
        *active = self.without_retired(keys);
        Ok(())
    }

    fn without_retired(&self, keys: ActiveKeys) -> Arc<ActiveKeys> {
        Arc::new(match &*self.stored.lock() {
            Some(stored) => keys.without_cluster_keys_retired_by(stored),
            None => keys,
        })
    }

    /// Changes the identity, in its directory and in memory. Performs blocking I/O.
    pub(crate) fn update(
        &self,
        change: impl FnOnce(&ChainIdentity) -> Result<ChainIdentity, selvage_identity::Error>,
    ) -> Result<Arc<ChainIdentity>, selvage_identity::Error> {
        let _reading = self.reading.lock();
        let identity = Arc::new(match &self.directory {
            Some(directory) => ChainIdentity::update(directory, change)?,
            None => change(self.active().identity())?,
        });
        self.replace(Arc::clone(&identity));
        Ok(identity)
    }

    fn replace(&self, identity: Arc<ChainIdentity>) {
        let mut active = self.active.write();
        *active = self.without_retired(active.with_identity(identity));
    }

    /// Rereads the directory for as long as it is polled. If the files cannot be used, as happens
    /// while they are being copied, the keys in memory stay.
    pub(crate) async fn keep_reloading(self: Arc<Self>, chain: String) -> Infallible {
        let (mut previous, mut warned) = (None, None);
        loop {
            sleep(RELOAD_INTERVAL).await;
            let keyring = Arc::clone(&self);
            let problem = blocking(move || keyring.reload()).await.err();
            let problem = problem.map(|error| Causes(&error).to_string());
            let has_lasted = std::mem::replace(&mut previous, problem.clone()) == problem;
            if has_lasted
                && std::mem::replace(&mut warned, problem.clone()) != problem
                && let Some(problem) = problem
            {
                tracing::warn!(chain, "the replica keeps the keys that it has: {problem}");
            }
        }
    }

    fn reload(&self) -> Result<(), Error> {
        let Some(directory) = &self.directory else { return Ok(()) };
        let (_reading, active) = (self.reading.lock(), self.active());
        let read = active.identity().read_if_changed(directory);
        match read.map_err(|error| Error::Identity(directory.clone(), error.into()))? {
            Some(new) if new.genesis() != active.identity().genesis() => {
                return Err(Error::OtherChain(directory.clone()));
            }
            Some(new) => self.replace(new.into()),
            None => {}
        }
        Ok(())
    }

    /// Returns the warning for a replica's status if it lacks a key that is in force.
    pub(crate) fn warning(&self) -> Option<String> {
        let files = Vec::from_iter(self.active().missing().into_iter().map(file::of));
        (!files.is_empty()).then(|| {
            let files = files.join(" and ");
            format!(
                "the replica lacks a key that the chain's config names; give it the newest {files}"
            )
        })
    }
}
