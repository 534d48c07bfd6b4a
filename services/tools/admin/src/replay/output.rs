//! A replay's output files. Each is created atomically, and never replaces data that would be lost.

use std::{
    fs::{self, File, Permissions},
    io::{self, BufRead, BufReader, BufWriter, ErrorKind, Read, Seek, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail, ensure};
use selvage_sidecar::Error;
use tempfile::NamedTempFile;

use super::file_kind::FileKind;

/// How much of an existing file is read to recognise its kind. This covers the longest key in hex
/// and the fields around it.
const START_BYTES: u64 = 16 << 10;

pub(super) struct Output {
    /// The path as the user gave it.
    path: PathBuf,
    /// The file that holds the output until it is complete. This is `None` for a pipe or a device.
    pending: Option<PendingFile>,
    writer: BufWriter<Box<dyn Write + Send>>,
}

/// A temporary file that holds an output until it is complete.
struct PendingFile {
    /// The file has no name, so a replay that is killed leaves nothing behind.
    file: File,
    /// The final path, with symbolic links resolved.
    target: PathBuf,
    kind: FileKind,
}

/// Returns whether `path` stands for standard output.
pub(super) fn is_standard(path: &Path) -> bool {
    path == "-" || path == "/dev/stdout"
}

impl Output {
    /// Opens an output. Fails at once if `path` is an existing file that is not of this `kind`. A
    /// pipe or a device is written to directly.
    pub(super) fn create(path: &Path, kind: FileKind) -> anyhow::Result<Self> {
        let is_stream = path.starts_with("/dev/fd")
            || path == "/dev/stderr"
            || fs::metadata(path).is_ok_and(|it| !it.is_file());
        let open = || -> anyhow::Result<(Box<dyn Write + Send>, _)> {
            Ok(if is_standard(path) {
                (Box::new(io::stdout()), None)
            } else if is_stream {
                (Box::new(File::options().append(true).open(path)?), None)
            } else {
                let pending = PendingFile::create(path, kind)?;
                (Box::new(pending.file.try_clone()?), Some(pending))
            })
        };
        let (writer, pending) = open().with_context(|| cannot_write(path))?;
        Ok(Self { path: path.into(), pending, writer: BufWriter::new(writer) })
    }

    pub(super) fn write(
        &mut self,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> Result<(), Error> {
        write(&mut self.writer).map_err(|error| Error::Write(self.path.clone(), error))
    }
}

/// Moves all outputs to their final paths. If any of them would overwrite unrelated results, no
/// file is replaced. The outputs are then kept under new names, because a replay can take hours.
pub(super) fn publish(outputs: impl Iterator<Item = Output>) -> anyhow::Result<()> {
    let (mut complete, mut obstacle) = (Vec::new(), None);
    for mut output in outputs {
        output.write(|writer| writer.flush())?;
        let Output { path, pending: Some(mut pending), .. } = output else { continue };
        if !pending.can_replace_target().with_context(|| cannot_write(&path))? {
            obstacle.get_or_insert(path.clone());
        }
        complete.push((pending.named_copy().with_context(|| cannot_write(&path))?, pending.target));
    }
    if let Some(path) = obstacle {
        let keep = |(file, _): (NamedTempFile, _)| Ok(file.keep()?.1.display().to_string());
        let kept = complete.into_iter().map(keep).collect::<io::Result<Vec<_>>>()?;
        bail!(
            "{} holds other results, which this replay does not continue, so no file was replaced; \
             the new results are in {}",
            path.display(),
            kept.join(" and ")
        );
    }
    for (file, target) in complete {
        file.persist(&target).with_context(|| cannot_write(&target))?;
    }
    Ok(())
}

impl PendingFile {
    fn create(path: &Path, kind: FileKind) -> anyhow::Result<Self> {
        // `resolved` does not follow a symbolic link whose target does not exist yet.
        let link = fs::read_link(path).map(|to| path.with_file_name("").join(to));
        let (target, mut start) = (resolved(link.as_deref().unwrap_or(path)), Vec::new());
        if let Some(old) = existing(&target)? {
            old.take(START_BYTES).read_to_end(&mut start)?;
        }
        ensure!(
            kind.may_start_with(&String::from_utf8_lossy(&start)),
            "it exists, and is not this kind of replay output; name another file"
        );
        Ok(Self { file: tempfile::tempfile_in(target.with_file_name(""))?, target, kind })
    }

    /// Returns whether the target can be replaced: it does not exist, or this output continues it.
    fn can_replace_target(&mut self) -> io::Result<bool> {
        let Some(old) = existing(&self.target)? else { return Ok(true) };
        self.file.rewind()?;
        self.kind.continues(BufReader::new(old).lines(), BufReader::new(&self.file).lines())
    }

    /// Makes a synced copy next to the target, with the target's permissions.
    fn named_copy(&mut self) -> io::Result<NamedTempFile> {
        let prefix = self.target.with_added_extension("new-");
        let old = fs::metadata(&self.target).map(|it| it.permissions());
        let mut copy = tempfile::Builder::new()
            .prefix(prefix.file_name().unwrap_or_default())
            .permissions(old.unwrap_or(Permissions::from_mode(0o666)))
            .tempfile_in(self.target.with_file_name(""))?;
        self.file.rewind()?;
        io::copy(&mut self.file, copy.as_file_mut())?;
        copy.as_file().sync_all()?;
        Ok(copy)
    }
}

fn existing(path: &Path) -> io::Result<Option<File>> {
    match File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        opened => opened.map(Some),
    }
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

/// Makes `path` absolute, and resolves symbolic links in the part of it that exists.
pub(super) fn resolved(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
    let known = |part: &Path| Some(part.canonicalize().ok()?.join(path.strip_prefix(part).ok()?));
    // Joining an empty path adds a trailing slash. Collecting the components removes it again.
    path.ancestors().find_map(known).unwrap_or(path).components().collect()
}
