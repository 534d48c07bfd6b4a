//! Damages, lists and copies the files of a data directory.

use std::{
    fs::{self, File},
    io::Read,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    process::Command,
};

/// A kind of damage to a file. A position is a percentage of the file's length, not counting
/// trailing zeros.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Damage {
    /// The file is deleted.
    Delete,
    /// The file is truncated at this position.
    Cut(usize),
    /// All bits of the byte at this position are flipped.
    Flip(usize),
}

impl Damage {
    /// Damages the file at `path`. Returns `false` if the file is empty, so that there was nothing
    /// to damage.
    pub fn apply(self, path: &Path) -> bool {
        let (Self::Cut(percent) | Self::Flip(percent)) = self else {
            fs::remove_file(path).unwrap();
            return true;
        };
        let mut file = File::options().read(true).write(true).open(path).unwrap();
        let bytes = written(&mut file);
        let place = bytes.len().saturating_sub(1) * percent / 100;
        match (self, bytes.get(place)) {
            (_, None) => return false,
            (Self::Cut(_), _) => file.set_len(place as u64).unwrap(),
            (_, Some(byte)) => file.write_all_at(&[!byte], place as u64).unwrap(),
        }
        true
    }
}

/// Reads the file without its trailing zeros, of which a preallocated journal has many MiB.
fn written(file: &mut File) -> Vec<u8> {
    const ZEROS: [u8; 4096] = [0; 4096];
    let mut bytes = Vec::new();
    while file.take(ZEROS.len() as u64).read_to_end(&mut bytes).unwrap() > 0
        && !bytes.ends_with(&ZEROS)
    {}
    bytes.truncate(bytes.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1));
    bytes
}

/// Returns every file under `root`, sorted and relative to `root`.
pub fn files_under(root: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(root).unwrap().map(Result::unwrap) {
        let name = PathBuf::from(entry.file_name());
        match entry.path().is_dir() {
            true => files.extend(files_under(&entry.path()).iter().map(|file| name.join(file))),
            false => files.push(name),
        }
    }
    files.sort();
    files
}

/// Copies the directory `from` to the new directory `to`, keeping sparse files sparse.
pub fn copy_directory(from: &Path, to: &Path) {
    assert!(Command::new("cp").arg("-a").args([from, to]).status().unwrap().success());
}
