//! A file that appears whole or not at all.

use std::{
    fs::{self, File},
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
};

use selvage_sidecar::Error;

pub(super) struct Output {
    path: PathBuf,
    /// Where the bytes go until they are complete. Its name is fixed, so that a later run replaces
    /// what a killed one left.
    draft: Option<PathBuf>,
    writer: BufWriter<Box<dyn Write + Send>>,
}

/// Whether `path` stands for standard output.
pub(super) fn is_standard(path: &Path) -> bool {
    path == "-" || path == "/dev/stdout"
}

impl Output {
    /// A pipe, a device or a link is written as it is, since renaming would replace it.
    pub(super) fn create(path: &Path) -> Result<Self, Error> {
        let is_plain =
            !is_standard(path) && fs::symlink_metadata(path).map_or(true, |it| it.is_file());
        let draft = is_plain.then(|| path.with_added_extension("partial"));
        let writer: Box<dyn Write + Send> = if is_standard(path) {
            Box::new(io::stdout())
        } else {
            let file = File::create(draft.as_deref().unwrap_or(path));
            Box::new(file.map_err(|error| Error::Write(path.into(), error))?)
        };
        Ok(Self { path: path.into(), draft, writer: BufWriter::new(writer) })
    }

    pub(super) fn write(
        &mut self,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> Result<(), Error> {
        write(&mut self.writer).map_err(|error| Error::Write(self.path.clone(), error))
    }

    pub(super) fn finish(mut self) -> Result<(), Error> {
        self.write(|writer| writer.flush())?;
        let renamed = self.draft.as_ref().map_or(Ok(()), |draft| fs::rename(draft, &self.path));
        renamed.map_err(|error| Error::Write(self.path.clone(), error))
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        if let Some(draft) = &self.draft {
            // A finished output has no draft any more.
            let _ = fs::remove_file(draft);
        }
    }
}
