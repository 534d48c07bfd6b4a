use std::{
    fs::{self, File},
    io::Read,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    process::Command,
};

/// What can happen to a file. A place is a percentage of the bytes before any zeros at its end.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Damage {
    /// It is deleted.
    Delete,
    /// It is cut short at this place.
    Cut(usize),
    /// The bits of the byte at this place are flipped.
    Flip(usize),
}

impl Damage {
    /// Does it to the file at `path`. Returns `false` if an empty file leaves nothing to do.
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

/// The file's bytes without the zeros at its end, of which a journal has many MiB.
fn written(file: &mut File) -> Vec<u8> {
    const ZEROS: [u8; 4096] = [0; 4096];
    let mut bytes = Vec::new();
    while file.take(ZEROS.len() as u64).read_to_end(&mut bytes).unwrap() > 0
        && !bytes.ends_with(&ZEROS)
    {}
    bytes.truncate(bytes.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1));
    bytes
}

/// Every file under `root`, in order and relative to it.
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
