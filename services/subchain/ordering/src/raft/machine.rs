//! The ledger as Raft's state machine.
//!
//! Applying syncs nothing. A snapshot syncs the archive and then saves the state, and only after
//! that may Raft drop the journal behind it.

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

use super::{Command, Journal, LogId, Types, wire::Wire};
use crate::{Error, ledger::ReplicaLedger};

const FORMAT: Format = Format { name: "snapshot", magic: *b"SLVGSNAP", version: 1 };
pub(super) const SNAPSHOT_FILE: &str = "snapshot";

type Meta = alias::SnapshotMetaOf<Types>;
type StoredMembership = alias::StoredMembershipOf<Types>;
pub(super) type RaftSnapshot = alias::SnapshotOf<Types, Snapshot>;

pub(crate) struct Machine {
    /// Raft's part of the applied state.
    meta: Meta,
    shelf: Shelf,
}

/// Where the one snapshot is kept.
#[derive(Clone)]
struct Shelf {
    ledger: Arc<ReplicaLedger>,
    journal: Journal,
    /// The last entry in the saved snapshot. Held while another is saved.
    saved: Arc<Mutex<Option<LogId>>>,
}

impl Machine {
    /// Gives the new `journal` of a chain's founder the snapshot that it starts from. It blocks on
    /// the disk.
    pub(crate) fn begin(journal: &Directory, snapshot: &Snapshot) -> selvage_storage::Result<()> {
        journal.save(SNAPSHOT_FILE, FORMAT, snapshot)
    }

    /// The snapshot that is saved in `journal`, if there is one. It blocks on the disk.
    pub(crate) fn saved(journal: &Directory) -> selvage_storage::Result<Option<Snapshot>> {
        journal.load(SNAPSHOT_FILE, FORMAT)
    }

    /// A machine at the start of the journal. Raft installs the saved snapshot.
    pub(crate) fn new(ledger: Arc<ReplicaLedger>, journal: Journal) -> Self {
        Self { meta: Meta::default(), shelf: Shelf { ledger, journal, saved: Arc::default() } }
    }
}

impl Shelf {
    /// Runs `work` off the async threads. Its failure stops the replica.
    async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> Result<T, Error> + Send + 'static,
    ) -> io::Result<T> {
        let shelf = self.clone();
        blocking(move || work(&shelf).map_err(|error| shelf.ledger.halt.raise(error))).await
    }

    fn load(&self) -> Result<Option<Snapshot>, Error> {
        let mut saved = self.saved.lock();
        let snapshot = Machine::saved(&Journal::directory(&self.ledger.setup))?;
        *saved = Wire::from_wire(snapshot.as_ref().and_then(|snapshot| snapshot.applied));
        Ok(snapshot)
    }

    /// Brings the files to the state's format level. The journal's version says that this is done,
    /// so after a crash it is done again.
    fn migrate(&self) -> Result<(), Error> {
        let level = self.ledger.state().format_level;
        if level > self.journal.log().read().version() {
            let has_peers = self.ledger.state().declaration.members.len() > 1;
            self.ledger.archive.redact_rejections(has_peers)?;
            self.journal.log().write().upgrade(level)?;
        }
        Ok(())
    }

    /// Saves `snapshot`, unless a newer one was installed while it was being built.
    fn save(&self, snapshot: &Snapshot) -> Result<(), Error> {
        let (mut saved, applied) = (self.saved.lock(), Wire::from_wire(snapshot.applied));
        if applied > *saved {
            self.ledger.archive.sync()?;
            Journal::directory(&self.ledger.setup).save(SNAPSHOT_FILE, FORMAT, snapshot)?;
            *saved = applied;
        }
        Ok(())
    }
}

pub(super) fn with_meta(snapshot: Snapshot) -> RaftSnapshot {
    let membership = Wire::from_wire(snapshot.membership.clone().unwrap_or_default());
    let meta = Meta {
        last_log_id: Wire::from_wire(snapshot.applied),
        last_membership: StoredMembership::new(Wire::from_wire(snapshot.membership_id), membership),
    };
    RaftSnapshot { meta, snapshot }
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
        let apply = move |shelf @ Shelf { ledger, .. }: &Shelf| {
            let raises = commands.iter().any(|it| matches!(it, Some(Kind::FormatLevel(_))));
            let bytes = commands.iter().flatten().map(|kind| kind.encoded_len() as u64).sum();
            let apply = |command: Option<_>| command.map_or(Ok(true), |kind| ledger.apply(kind));
            let effects = commands.into_iter().map(apply).collect::<Result<Vec<_>, _>>()?;
            if raises {
                shelf.migrate()?;
            }
            ledger.publish(index, bytes);
            Ok(effects)
        };
        for (responder, effect) in responders.into_iter().zip(self.shelf.run(apply).await?) {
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
            membership: Some(membership.membership().to_wire()),
            ..self.shelf.ledger.state().snapshot()
        };
        Builder { shelf: self.shelf.clone(), snapshot }
    }

    async fn install_snapshot(&mut self, meta: &Meta, snapshot: Snapshot) -> io::Result<()> {
        self.meta = meta.clone();
        let install = move |shelf: &Shelf| {
            shelf.ledger.restore(snapshot.clone())?;
            shelf.migrate()?;
            shelf.save(&snapshot)?;
            shelf.ledger.publish(snapshot.applied.map_or(0, |id| id.index), 0);
            Ok(())
        };
        self.shelf.run(install).await
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<RaftSnapshot>> {
        Ok(self.shelf.run(Shelf::load).await?.map(with_meta))
    }
}

/// The state at one moment, to be saved while entries go on being applied.
pub(crate) struct Builder {
    shelf: Shelf,
    snapshot: Snapshot,
}

impl RaftSnapshotBuilder<Types> for Builder {
    type SnapshotData = Snapshot;

    async fn build_snapshot(&mut self) -> io::Result<RaftSnapshot> {
        let snapshot = self.snapshot.clone();
        self.shelf.run(move |shelf| shelf.save(&snapshot).map(|()| with_meta(snapshot))).await
    }
}
