//! Telling a replica's volume from an older copy of it.
//!
//! Raft counts on a replica to remember every entry that it has acknowledged. A copy does not, and
//! looks sound. Three things give it away: the platform has another name for it, its files are in
//! other inodes, or a peer has seen a start of the replica that the copy knows nothing of. A journal
//! that has lost its end raises the same doubt. What a replica in doubt may do is in
//! [`probation`](crate::replica::probation).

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

/// What a replica notes about its volume and about its peers' starts.
pub(crate) struct Volume {
    setup: Arc<Setup>,
    directory: Directory,
    journal: Journal,
    halt: Halt,
    note: Mutex<pb::Volume>,
    /// Held while the note is changed and saved, so that its readers never wait for the disk.
    saving: Mutex<()>,
}

impl Volume {
    /// Reads the note and compares it with the volume. It writes nothing. It blocks on the disk.
    pub(crate) fn open(setup: &Arc<Setup>, journal: &Journal, halt: &Halt) -> Result<Self, Error> {
        let directory = Journal::directory(setup);
        let mut note: pb::Volume = directory.load(FILE, FORMAT)?.unwrap_or_default();
        if is_copy(setup, &directory, journal, &note)? {
            note.doubt = OTHER_INODE.into();
        }
        // A platform that no longer names the volume cannot vouch for it.
        let name = given_name(setup).or(setup.config.volume_name_path.as_ref().map(|_| "".into()));
        note_name(&mut note, name);
        let (setup, journal, halt) = (Arc::clone(setup), journal.clone(), halt.clone());
        Ok(Self { setup, directory, journal, halt, note: note.into(), saving: Mutex::default() })
    }

    /// Whether the files of a stopped replica say that the chain has gone on without it. It blocks on
    /// the disk.
    pub(crate) fn is_abandoned(setup: &Setup) -> bool {
        let note = Journal::directory(setup).load::<pb::Volume>(FILE, FORMAT).ok().flatten();
        let record = founding::stored(&setup.directory).ok().flatten();
        // Without its id, any replica that the note names may be this one.
        let is_own = |id: &u64| record.is_none_or(|record| record.id == *id);
        note.is_some_and(|note| note.abandoned.iter().any(is_own))
    }

    /// Why the replica may have lost entries that it once had, if it may.
    pub(crate) fn doubt(&self) -> Option<String> {
        let copied = Some(self.note.lock().doubt.clone()).filter(|doubt| !doubt.is_empty());
        copied.or_else(|| self.is_cut_short().then(|| CUT_SHORT.into()))
    }

    pub(crate) fn is_cut_short(&self) -> bool {
        self.journal.log().read().has_lost_records()
    }

    /// A copy of the note.
    pub(crate) fn note(&self) -> pb::Volume {
        self.note.lock().clone()
    }

    /// The latest start that this replica has seen of replica `id`, or 0.
    pub(crate) fn seen_start(&self, id: u64) -> u64 {
        self.note.lock().seen.get(&id).copied().unwrap_or_default()
    }

    pub(crate) fn has_abandoned(&self, id: u64) -> bool {
        self.note.lock().abandoned.contains(&id)
    }

    /// Notes that the replica starts. One that `is_empty` has nothing to be in doubt about.
    pub(crate) async fn start(self: &Arc<Self>, is_empty: bool) -> tonic::Result<()> {
        self.save(move |volume, note| {
            if is_empty {
                note.doubt.clear();
            }
            add_start(&volume.setup, note.starts.get_or_insert_default());
            volume.marker(note)
        })
        .await
    }

    /// Notes that the replica stops, so that a copy from while it ran shows even if it is written over
    /// the same files.
    pub(crate) async fn stop(self: &Arc<Self>) -> tonic::Result<()> {
        self.save(Self::marker).await
    }

    /// Notes that the replica is up to date again.
    pub(crate) async fn trust(self: &Arc<Self>) -> tonic::Result<()> {
        self.save(|volume, note| {
            note.doubt.clear();
            // The starts that the copy did not know must not count against it again.
            let starts = note.starts.get_or_insert_default();
            starts.horizon = starts.horizon.max(volume.setup.now_micros());
            add_start(&volume.setup, starts);
            Ok(volume.journal.log().write().forget_loss()?)
        })
        .await
    }

    /// Takes up a name that the platform has given the volume only after the start, and makes the
    /// journal's watermark durable.
    pub(crate) async fn refresh(self: &Arc<Self>) -> tonic::Result<()> {
        self.save_or_restart(|volume, note| {
            note_name(note, given_name(&volume.setup));
            Ok(volume.journal.log().read().sync_watermark()?)
        })
        .await
    }

    /// Fails, and restarts the replica in doubt, if it does not know a start that a peer has `seen`.
    pub(crate) async fn check_own_start(self: Arc<Self>, seen: u64) -> tonic::Result<()> {
        if knows(self.note.lock().starts.as_ref(), seen) {
            return Ok(());
        }
        self.save_or_restart(move |_, note| {
            note.doubt = LATER_START.into();
            let starts = note.starts.get_or_insert_default();
            starts.horizon = starts.horizon.max(seen);
            Ok(())
        })
        .await
    }

    /// Notes the latest of a peer's `starts`. If the peer has forgotten the one that is noted, that
    /// stays, so that the peer comes to hear of it.
    pub(crate) fn see(note: &mut pb::Volume, peer: u64, starts: &Starts) {
        let seen = note.seen.entry(peer).or_default();
        if knows(Some(starts), *seen) {
            *seen = starts.times.last().map_or(*seen, |latest| *latest.max(seen));
        }
    }

    /// Changes the note durably.
    pub(crate) async fn update(
        self: &Arc<Self>,
        change: impl FnOnce(&mut pb::Volume) + Send + 'static,
    ) -> tonic::Result<()> {
        self.save(|_, note| {
            change(note);
            Ok(())
        })
        .await
    }

    /// As [`Self::save`], but a new doubt restarts the replica, which is then on probation.
    async fn save_or_restart(
        self: &Arc<Self>,
        change: impl FnOnce(&Self, &mut pb::Volume) -> Result<(), Error> + Send + 'static,
    ) -> tonic::Result<()> {
        self.save(|volume, note| {
            let before = note.doubt.clone();
            change(volume, note)?;
            if note.doubt == before {
                return Ok(());
            }
            volume.directory.save(FILE, FORMAT, note)?;
            Err(Error::Copied(note.doubt.clone()))
        })
        .await
    }

    /// Runs `change` off the async threads, and saves the note if it has changed. A failure stops the
    /// replica.
    async fn save(
        self: &Arc<Self>,
        change: impl FnOnce(&Self, &mut pb::Volume) -> Result<(), Error> + Send + 'static,
    ) -> tonic::Result<()> {
        let volume = Arc::clone(self);
        blocking(move || {
            let _alone = volume.saving.lock();
            let (before, mut note) = (volume.note(), volume.note());
            let saved = change(&volume, &mut note).and_then(|()| match note == before {
                true => Ok(()),
                false => Ok(volume.directory.save(FILE, FORMAT, &note)?),
            });
            saved.map_err(|error| Status::unavailable(volume.halt.raise(error).to_string()))?;
            *volume.note.lock() = note;
            Ok(())
        })
        .await
    }

    /// Makes a new marker. The one that the saved note names stays, in case of a crash.
    fn marker(&self, note: &mut pb::Volume) -> Result<(), Error> {
        note.markers += 1;
        self.directory.save(&marker_name(note.markers), MARKER, &note.markers)?;
        note.inode = marker_inode(&self.directory, note.markers)?;
        Ok(())
    }
}

/// Whether a replica with these `starts` knows of the one at `time`, or may have forgotten it.
fn knows(starts: Option<&Starts>, time: u64) -> bool {
    time == 0 || starts.is_some_and(|it| time <= it.horizon || it.times.contains(&time))
}

fn add_start(setup: &Setup, starts: &mut Starts) {
    let latest = starts.times.last().map_or(0, |time| *time).max(starts.horizon);
    // If the clock is behind, a copy and its original both count on from the same latest start. The
    // random part keeps their next starts apart.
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

/// Whether the files are not those that the replica left.
fn is_copy(
    setup: &Setup,
    directory: &Directory,
    journal: &Journal,
    note: &pb::Volume,
) -> Result<bool, Error> {
    let Some(noted) = note.inode else { return Ok(false) };
    let Some(found) = marker_inode(directory, note.markers)? else { return Ok(true) };
    if setup.config.volume_name_path.is_some() {
        // A platform may change the files' owners or labels at any mount, which moves their times.
        return Ok((found.number, found.created_nanos) != (noted.number, noted.created_nanos));
    }
    // The times show a copy that was written over the same files.
    Ok(found != noted || journal.log().read().was_overwritten()?)
}

/// The platform's name for the volume, if it has given one. It blocks on the disk.
fn given_name(setup: &Setup) -> Option<String> {
    fs::read_to_string(setup.config.volume_name_path.as_ref()?).ok()
}

fn note_name(note: &mut pb::Volume, name: Option<String>) {
    let Some(name) = name else { return };
    if !note.name.is_empty() && note.name != name {
        note.doubt = OTHER_NAME.into();
    }
    note.name = name;
}
