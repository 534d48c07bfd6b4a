//! The two layouts in which a backup is written: a directory's, and an archive's.

use std::path::Path;

use anyhow::{bail, ensure};
use prost::Message;
use selvage_archive::{self as archive, Access, Archive, Bucket, Contents, Kind};
use selvage_ordering::{
    REDACTED_REJECTIONS,
    backup::{self, Extent, Reader, Rejection, Snapshot},
};
use selvage_proto::common::Block;

/// A backup that has been opened, and not changed yet.
pub(super) enum Opened {
    Directory(Box<backup::Writer>),
    Archive(Contents),
}

/// A backup to which records are being added.
pub(super) enum Target {
    Directory(Box<backup::Writer>),
    /// The writer, and the namespace of the chain's events.
    Archive(Box<archive::Writer>, String),
}

impl Opened {
    /// Opens the backup of the chain `name` under `url`. It must not be a chain's own archive, which
    /// may hold the only copy of pruned records, and which only its owner may write.
    pub(super) fn archive(url: &str, name: &str) -> anyhow::Result<Self> {
        let bucket = Bucket::open(url, &Access::from_environment())?;
        let archive = Archive::new(bucket.join(name));
        ensure!(
            !archive.ownership()?.has_owner(),
            "{} is a chain's archive, which only that chain writes; back up to another URL",
            archive.url()
        );
        Ok(Self::Archive(archive.contents()?))
    }

    /// Opens or creates the backup in the directory `path`.
    pub(super) fn directory(path: &Path) -> anyhow::Result<Self> {
        let is_foreign = |name: &str| {
            !["blocks", "rejections", backup::VALUES_DIRECTORY, "lost+found"].contains(&name)
                && !name.starts_with("state")
                && !name.starts_with('.')
        };
        let mut names = path.read_dir().into_iter().flatten().flatten().map(|it| it.file_name());
        if let Some(name) = names.find(|name| is_foreign(&name.to_string_lossy())) {
            bail!("{} is not a backup: it holds {name:?}; name a new directory", path.display());
        }
        Ok(Self::Directory(Box::new(backup::Writer::open(path)?)))
    }

    pub(super) fn reader(&self) -> anyhow::Result<Reader> {
        Ok(match self {
            Self::Directory(writer) => writer.reader()?,
            Self::Archive(contents) => Reader::of_archive(contents.clone()),
        })
    }

    /// Prepares to bring the backup up to `state`, of the chain whose block 0 has this hash.
    pub(super) fn begin(self, genesis_hash: &[u8], state: &Snapshot) -> anyhow::Result<Target> {
        Ok(match self {
            Self::Directory(mut writer) => {
                let redacts = |it: &Snapshot| it.format_level >= REDACTED_REJECTIONS;
                if redacts(state) && !writer.reader()?.state.as_ref().is_some_and(redacts) {
                    writer.redact_rejections(&state.namespace)?;
                }
                Target::Directory(writer)
            }
            Self::Archive(contents) => {
                let writer =
                    archive::Writer::new(contents, genesis_hash, archive::Writer::PACK_BYTES)?;
                Target::Archive(Box::new(writer), state.namespace.clone())
            }
        })
    }
}

impl Target {
    pub(super) fn extent(&self) -> Extent {
        match self {
            Self::Directory(writer) => writer.extent(),
            Self::Archive(it, _) => {
                Extent { blocks: it.count(Kind::Blocks), rejections: it.count(Kind::Rejections) }
            }
        }
    }

    pub(super) fn add_block(&mut self, block: &Block) -> anyhow::Result<()> {
        match self {
            Self::Directory(writer) => writer.add_block(block)?,
            Self::Archive(writer, _) => writer.push(Kind::Blocks, block.encode_to_vec().into())?,
        }
        Ok(())
    }

    pub(super) fn add_rejection(&mut self, rejection: &Rejection) -> anyhow::Result<()> {
        match self {
            Self::Directory(writer) => writer.add_rejection(rejection)?,
            // A pack is never rewritten, so it must not get the text that an older chain still has.
            Self::Archive(writer, namespace) => {
                writer.push(Kind::Rejections, backup::redacted(rejection, namespace))?;
            }
        }
        Ok(())
    }

    /// Saves `state`, which completes the backup. Returns a reader that has nothing cached.
    pub(super) fn finish(self, state: Snapshot) -> anyhow::Result<Reader> {
        match self {
            Self::Directory(writer) => Ok(writer.finish(&state).and_then(|()| writer.reader())?),
            Self::Archive(writer, _) => {
                let written = writer.commit(state)?;
                written.archive().forget();
                Ok(Reader::of_archive(written.archive().contents()?))
            }
        }
    }
}
