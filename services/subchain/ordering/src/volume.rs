//! Detecting that a replica's volume is an older copy.
//!
//! Raft relies on a replica to remember every entry that it has acknowledged. An old copy lacks
//! some, yet looks intact. Three things reveal a copy: the platform gives the volume another name,
//! its files have other inodes, or a peer has seen a start of the replica that the volume does not
//! record. A truncated journal is just as suspect. In each case the replica is quarantined until it
//! has caught up.

use std::{fs, sync::Arc};

use parking_lot::Mutex;
use selvage_proto::selvage::v1::raft::{self as pb, Inode, Starts};
use selvage_storage::{Directory, Format};
use selvage_task::blocking;
use tonic::Status;

use crate::{Error, error::Halt, founding, raft::Journal, setup::Setup};

const FORMAT: Format = Format { name: "volume note", magic: *b"SLVGVOLM", version: 1 };
const FILE: &str = "volume";
const MARKER: Format = Format { name: "marker", magic: *b"SLVGMARK", version: 1 };
const STARTS_KEPT: usize = 32;

const OTHER_NAME: &str = "its volume is a copy: it has another name than before";
const OTHER_INODE: &str =
    "its volume may be a copy: its files have been replaced, or given another owner or mode";
const LATER_START: &str = "its volume is a copy: another replica has seen a later start of it";
const CUT_SHORT: &str = "its journal has lost entries that it had synced";

/// The replica's durable record of its volume's identity, its own starts and those of its peers.
/// The code calls this record the note.
pub(crate) struct Volume {
    setup: Arc<Setup>,
    directory: Directory,
    journal: Journal,
    halt: Halt,
    record: Mutex<pb::Volume>,
    /// Serialises changes to the note. It is a separate lock so that readers never wait for the
    /// disk.
    saving: Mutex<()>,
}

impl Volume {
    /// Loads the note, and compares it with the actual volume. It writes nothing. Performs blocking
    /// I/O.
    pub(crate) fn open(setup: &Arc<Setup>, journal: &Journal, halt: &Halt) -> Result<Self, Error> {
        let directory = Journal::directory(setup);
        let mut record: pb::Volume = directory.load(FILE, FORMAT)?.unwrap_or_default();
        if is_copy(setup, &directory, journal, &record)? {
            record.suspicion = OTHER_INODE.into();
        }
        // If the name's file is configured but missing, that counts as a change of name.
        let name = given_name(setup).or(setup.config.volume_name_path.as_ref().map(|_| "".into()));
        record_name(&mut record, name);
        let (setup, journal, halt) = (Arc::clone(setup), journal.clone(), halt.clone());
        Ok(Self {
            setup,
            directory,
            journal,
            halt,
            record: record.into(),
            saving: Mutex::default(),
        })
    }

    /// Returns whether a stopped replica's files say that an administrator has abandoned it.
    /// Performs blocking I/O.
    pub(crate) fn is_abandoned(setup: &Setup) -> bool {
        let record = Journal::directory(setup).load::<pb::Volume>(FILE, FORMAT).ok().flatten();
        let replica = founding::stored(&setup.directory).ok().flatten();
        // If the replica's id cannot be read, any abandoned replica may be this one.
        let is_own = |id: &u64| replica.is_none_or(|replica| replica.id == *id);
        record.is_some_and(|record| record.abandoned.iter().any(is_own))
    }

    /// Returns the reason to suspect that the replica has lost journal entries, if there is one.
    pub(crate) fn suspicion(&self) -> Option<String> {
        let copied =
            Some(self.record.lock().suspicion.clone()).filter(|suspicion| !suspicion.is_empty());
        copied.or_else(|| self.is_cut_short().then(|| CUT_SHORT.into()))
    }

    pub(crate) fn is_cut_short(&self) -> bool {
        self.journal.log().read().has_lost_records()
    }

    /// Returns a copy of the note.
    pub(crate) fn record(&self) -> pb::Volume {
        self.record.lock().clone()
    }

    /// Reads the note's file, in order to find damage. Performs blocking I/O.
    pub(crate) fn check_file(&self) -> selvage_storage::Result<()> {
        let missing = || selvage_storage::Error::Missing(self.directory.path().join(FILE));
        self.directory.load::<pb::Volume>(FILE, FORMAT)?.map(drop).ok_or_else(missing)
    }

    /// Rewrites the note's file from memory. Performs blocking I/O.
    pub(crate) fn rewrite_file(&self) -> Result<(), Error> {
        let _alone = self.saving.lock();
        Ok(self.directory.save(FILE, FORMAT, &self.record())?)
    }

    /// Returns the time of the latest start of replica `id` that this replica has seen, or 0.
    pub(crate) fn seen_start(&self, id: u64) -> u64 {
        self.record.lock().seen.get(&id).copied().unwrap_or_default()
    }

    pub(crate) fn has_abandoned(&self, id: u64) -> bool {
        self.record.lock().abandoned.contains(&id)
    }

    /// Records that the replica has started. An empty replica has nothing to lose, so any suspicion
    /// is cleared.
    pub(crate) async fn start(self: &Arc<Self>, is_empty: bool) -> tonic::Result<()> {
        self.save(move |volume, record| {
            if is_empty {
                record.suspicion.clear();
            }
            add_start(&volume.setup, record.starts.get_or_insert_default());
            volume.marker(record)
        })
        .await
    }

    /// Records a clean stop by replacing the marker. A copy taken while the replica ran is then
    /// detected even if it is written over the same files.
    pub(crate) async fn stop(self: &Arc<Self>) -> tonic::Result<()> {
        self.save(Self::marker).await
    }

    /// Records that the replica has caught up, which clears the suspicion.
    pub(crate) async fn trust(self: &Arc<Self>) -> tonic::Result<()> {
        self.save(|volume, record| {
            record.suspicion.clear();
            // The starts that the copy does not know of must not trigger another quarantine.
            let starts = record.starts.get_or_insert_default();
            starts.horizon = starts.horizon.max(volume.setup.now_micros());
            add_start(&volume.setup, starts);
            Ok(volume.journal.log().write().accept_loss()?)
        })
        .await
    }

    /// Reads the volume's name again, because the platform may provide it only after the start.
    /// Also syncs the journal's watermark.
    pub(crate) async fn refresh(self: &Arc<Self>) -> tonic::Result<()> {
        self.save_or_restart(|volume, record| {
            record_name(record, given_name(&volume.setup));
            Ok(volume.journal.log().read().sync_watermark()?)
        })
        .await
    }

    /// Checks a start of this replica that a peer has `seen`. If the volume does not record it,
    /// this fails and restarts the replica in quarantine.
    pub(crate) async fn check_own_start(self: Arc<Self>, seen: u64) -> tonic::Result<()> {
        if includes_start(self.record.lock().starts.as_ref(), seen) {
            return Ok(());
        }
        self.save_or_restart(move |_, record| {
            record.suspicion = LATER_START.into();
            let starts = record.starts.get_or_insert_default();
            starts.horizon = starts.horizon.max(seen);
            Ok(())
        })
        .await
    }

    /// Records the latest of a peer's `starts`. If the peer does not know the start that is already
    /// recorded, that one is kept, so that the peer learns that its volume is a copy.
    pub(crate) fn record_peer_start(record: &mut pb::Volume, peer: u64, starts: &Starts) {
        let seen = record.seen.entry(peer).or_default();
        if includes_start(Some(starts), *seen) {
            *seen = starts.times.last().map_or(*seen, |latest| *latest.max(seen));
        }
    }

    /// Changes the note durably.
    pub(crate) async fn update(
        self: &Arc<Self>,
        change: impl FnOnce(&mut pb::Volume) + Send + 'static,
    ) -> tonic::Result<()> {
        self.save(|_, record| {
            change(record);
            Ok(())
        })
        .await
    }

    /// Works like [`Self::save`], but restarts the replica in quarantine if `change` raises a new
    /// suspicion.
    async fn save_or_restart(
        self: &Arc<Self>,
        change: impl FnOnce(&Self, &mut pb::Volume) -> Result<(), Error> + Send + 'static,
    ) -> tonic::Result<()> {
        self.save(|volume, record| {
            let before = record.suspicion.clone();
            change(volume, record)?;
            if record.suspicion == before {
                return Ok(());
            }
            volume.directory.save(FILE, FORMAT, record)?;
            Err(Error::Copied(record.suspicion.clone()))
        })
        .await
    }

    /// Runs `change` on a thread that may block, and saves the note if it has changed. A failure
    /// stops the replica.
    async fn save(
        self: &Arc<Self>,
        change: impl FnOnce(&Self, &mut pb::Volume) -> Result<(), Error> + Send + 'static,
    ) -> tonic::Result<()> {
        let volume = Arc::clone(self);
        blocking(move || {
            let _alone = volume.saving.lock();
            let (before, mut record) = (volume.record(), volume.record());
            let saved = change(&volume, &mut record).and_then(|()| match record == before {
                true => Ok(()),
                false => Ok(volume.directory.save(FILE, FORMAT, &record)?),
            });
            saved.map_err(|error| Status::unavailable(volume.halt.raise(error).to_string()))?;
            *volume.record.lock() = record;
            Ok(())
        })
        .await
    }

    /// Writes a new marker, which is a small file whose inode identifies the volume. Two names
    /// alternate, so a crash leaves intact the marker that the saved note refers to.
    fn marker(&self, record: &mut pb::Volume) -> Result<(), Error> {
        record.markers += 1;
        self.directory.save(&marker_name(record.markers), MARKER, &record.markers)?;
        record.inode = marker_inode(&self.directory, record.markers)?;
        Ok(())
    }
}

/// Returns whether `starts` includes the start at `time`, or no longer reaches back that far.
fn includes_start(starts: Option<&Starts>, time: u64) -> bool {
    time == 0 || starts.is_some_and(|it| time <= it.horizon || it.times.contains(&time))
}

fn add_start(setup: &Setup, starts: &mut Starts) {
    let latest = starts.times.last().map_or(0, |time| *time).max(starts.horizon);
    // If the clock is behind, a copied volume and its original would record the same next start
    // time. The random offset makes them differ, so that peers can detect the copy.
    starts.times.push(setup.now_micros().max(latest) + rand::random_range(1..1_000_000));
    if starts.times.len() > STARTS_KEPT {
        starts.horizon = starts.times.remove(0).max(starts.horizon);
    }
}

fn marker_name(number: u64) -> String {
    format!("marker-{}", number % 2)
}

fn marker_inode(directory: &Directory, number: u64) -> Result<Option<Inode>, Error> {
    Ok(directory.inode(&marker_name(number))?.map(|inode| Inode {
        number: inode.number,
        created_nanos: inode.created_nanos,
        changed_nanos: inode.changed_nanos,
    }))
}

/// Returns whether the files differ from the ones that the replica left, judging by their inodes.
fn is_copy(
    setup: &Setup,
    directory: &Directory,
    journal: &Journal,
    record: &pb::Volume,
) -> Result<bool, Error> {
    let Some(noted) = record.inode else { return Ok(false) };
    let Some(found) = marker_inode(directory, record.markers)? else { return Ok(true) };
    if setup.config.volume_name_path.is_some() {
        // A platform may change the files' owners or labels at any mount, which updates their
        // change times. So those are not compared.
        return Ok((found.number, found.created_nanos) != (noted.number, noted.created_nanos));
    }
    // The change times reveal a copy that was written over the same files.
    Ok(found != noted || journal.log().read().was_overwritten()?)
}

/// Reads the platform's name for the volume, if it has provided one. Performs blocking I/O.
fn given_name(setup: &Setup) -> Option<String> {
    fs::read_to_string(setup.config.volume_name_path.as_ref()?).ok()
}

fn record_name(record: &mut pb::Volume, name: Option<String>) {
    let Some(name) = name else { return };
    if !record.name.is_empty() && record.name != name {
        record.suspicion = OTHER_NAME.into();
    }
    record.name = name;
}
