//! The adapter that makes the ledger Raft's state machine, and stores its snapshot.
//!
//! Applying an entry syncs nothing. Saving a snapshot first syncs the chain store and then writes
//! the state. Only after that may Raft purge the entries that the snapshot covers.

use std::{io, sync::Arc};

use futures_util::{Stream, TryStreamExt};
use openraft::{
    EntryPayload, OptionalSend, RaftSnapshotBuilder,
    storage::{EntryResponder, RaftStateMachine},
    type_config::alias,
};
use parking_lot::Mutex;
use selvage_proto::selvage::v1::raft::{Snapshot, entry::Kind};
use selvage_storage::{Directory, Format};
use selvage_task::blocking;

use super::{
    journal::{Journal, SNAPSHOT_FILE},
    types::{Command, LogId, Types},
    wire::{Wire, decode_membership, encode_membership},
};
use crate::{Error, ledger::ReplicaLedger};

const FORMAT: Format = Format { name: "snapshot", magic: *b"SLVGSNAP", version: 1 };

type Meta = alias::SnapshotMetaOf<Types>;
type StoredMembership = alias::StoredMembershipOf<Types>;
pub(crate) type RaftSnapshot = alias::SnapshotOf<Types, Snapshot>;
pub(crate) type Raft = openraft::Raft<Types, Machine>;

pub(crate) struct Machine {
    /// The last applied log id and membership, which are Raft's part of the applied state.
    meta: Meta,
    store: SnapshotStore,
}

/// Loads and saves the replica's only snapshot.
#[derive(Clone)]
struct SnapshotStore {
    ledger: Arc<ReplicaLedger>,
    journal: Journal,
    /// The last entry that the saved snapshot covers. The lock is held while a snapshot is saved.
    saved: Arc<Mutex<Option<LogId>>>,
}

impl Machine {
    /// Saves the snapshot from which a founder's new `journal` starts. Performs blocking I/O.
    pub(crate) fn begin(journal: &Directory, snapshot: &Snapshot) -> selvage_storage::Result<()> {
        journal.save(SNAPSHOT_FILE, FORMAT, snapshot)
    }

    /// Loads the snapshot in the `journal` directory, if there is one. Performs blocking I/O.
    pub(crate) fn saved(journal: &Directory) -> selvage_storage::Result<Option<Snapshot>> {
        journal.load(SNAPSHOT_FILE, FORMAT)
    }

    /// Reads the snapshot in `directory`, which holds `journal`, in order to find damage. Performs
    /// blocking I/O.
    pub(crate) fn check_snapshot(
        directory: &Directory,
        journal: &Journal,
    ) -> selvage_storage::Result<()> {
        let must_exist = journal.is_compacted();
        match Self::saved(directory)? {
            None if must_exist => {
                Err(selvage_storage::Error::Missing(directory.path().join(SNAPSHOT_FILE)))
            }
            _ => Ok(()),
        }
    }

    /// Creates a state machine that has applied nothing. Raft then installs the saved snapshot.
    pub(crate) fn new(ledger: Arc<ReplicaLedger>, journal: Journal) -> Self {
        Self {
            meta: Meta::default(),
            store: SnapshotStore { ledger, journal, saved: Arc::default() },
        }
    }
}

impl SnapshotStore {
    /// Runs `work` on a thread that may block. If it fails, the replica stops.
    async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> Result<T, Error> + Send + 'static,
    ) -> io::Result<T> {
        let store = self.clone();
        blocking(move || work(&store).map_err(|error| store.ledger.halt.raise(error))).await
    }

    fn load(&self) -> Result<Option<Snapshot>, Error> {
        let mut saved = self.saved.lock();
        let snapshot = Machine::saved(&Journal::directory(&self.ledger.setup))?;
        *saved = Wire::from_wire(snapshot.as_ref().and_then(|snapshot| snapshot.applied));
        Ok(snapshot)
    }

    /// Migrates the files to the chain's format level. The journal's version is raised last, so a
    /// migration that a crash interrupts is run again.
    fn migrate(&self) -> Result<(), Error> {
        let level = self.ledger.state().config.format_level;
        if level > self.journal.log().read().version() {
            let has_peers = self.ledger.state().declaration.members.len() > 1;
            self.ledger.chain_store.redact_rejections(has_peers)?;
            self.journal.log().write().upgrade(level)?;
        }
        Ok(())
    }

    /// Saves `snapshot`, unless a newer one was installed while it was being built. A snapshot of
    /// the same entry is saved again only if its file is damaged.
    fn save(&self, snapshot: &Snapshot) -> Result<(), Error> {
        let (mut saved, applied) = (self.saved.lock(), Wire::from_wire(snapshot.applied));
        let directory = Journal::directory(&self.ledger.setup);
        let is_damaged = || Machine::check_snapshot(&directory, &self.journal).is_err();
        if applied > *saved || (applied == *saved && is_damaged()) {
            self.ledger.chain_store.sync()?;
            directory.save(SNAPSHOT_FILE, FORMAT, snapshot)?;
            *saved = applied;
        }
        Ok(())
    }
}

/// Pairs a snapshot with the metadata that Raft needs about it.
pub(super) fn with_meta(snapshot: Snapshot) -> Result<RaftSnapshot, Error> {
    let membership =
        snapshot.membership.clone().ok_or(Error::Inconsistent("the snapshot lists no members"));
    let membership = decode_membership(membership?)?;
    let meta = Meta {
        last_log_id: Wire::from_wire(snapshot.applied),
        last_membership: StoredMembership::new(Wire::from_wire(snapshot.membership_id), membership),
    };
    Ok(RaftSnapshot { meta, snapshot })
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = Snapshot;
    type SnapshotBuilder = Builder;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembership)> {
        Ok((self.meta.last_log_id, self.meta.last_membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + OptionalSend,
    {
        let (mut commands, mut responders) = (Vec::new(), Vec::new());
        while let Some((entry, responder)) = entries.try_next().await? {
            self.meta.last_log_id = Some(entry.log_id);
            responders.push(responder);
            commands.push(match entry.payload {
                EntryPayload::Normal(Command(kind)) => Some(kind),
                EntryPayload::Membership(membership) => {
                    self.meta.last_membership =
                        StoredMembership::new(Some(entry.log_id), membership);
                    None
                }
                EntryPayload::Blank => None,
            });
        }
        let index = self.meta.last_log_id.map_or(0, |id| id.index);
        let apply = move |store @ SnapshotStore { ledger, .. }: &SnapshotStore| {
            let raises = commands.iter().any(|it| matches!(it, Some(Kind::FormatLevel(_))));
            let bytes = commands.iter().flatten().map(|kind| kind.encoded_len() as u64).sum();
            let apply = |command: Option<_>| command.map_or(Ok(true), |kind| ledger.apply(kind));
            let effects = commands.into_iter().map(apply).collect::<Result<Vec<_>, _>>()?;
            if raises {
                store.migrate()?;
            }
            ledger.publish(index, bytes);
            Ok(effects)
        };
        for (responder, effect) in responders.into_iter().zip(self.store.run(apply).await?) {
            if let Some(responder) = responder {
                responder.send(effect);
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Builder {
        let membership = &self.meta.last_membership;
        let snapshot = Snapshot {
            applied: self.meta.last_log_id.to_wire(),
            membership_id: membership.log_id().to_wire(),
            membership: Some(encode_membership(membership.membership())),
            ..self.store.ledger.state().snapshot()
        };
        Builder { store: self.store.clone(), snapshot }
    }

    async fn install_snapshot(&mut self, meta: &Meta, snapshot: Snapshot) -> io::Result<()> {
        self.meta = meta.clone();
        let install = move |store: &SnapshotStore| {
            store.ledger.restore(snapshot.clone())?;
            store.migrate()?;
            store.save(&snapshot)?;
            store.ledger.publish(snapshot.applied.map_or(0, |id| id.index), 0);
            Ok(())
        };
        self.store.run(install).await
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<RaftSnapshot>> {
        self.store.run(|store| store.load()?.map(with_meta).transpose()).await
    }
}

/// A copy of the state at one moment, which is saved while later entries are being applied.
pub(crate) struct Builder {
    store: SnapshotStore,
    snapshot: Snapshot,
}

impl RaftSnapshotBuilder<Types> for Builder {
    type SnapshotData = Snapshot;

    async fn build_snapshot(&mut self) -> io::Result<RaftSnapshot> {
        let snapshot = self.snapshot.clone();
        self.store.run(move |store| store.save(&snapshot).and_then(|()| with_meta(snapshot))).await
    }
}
