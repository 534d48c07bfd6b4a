//! A small real file system that a test can fill.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, ErrorKind},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use tempfile::TempDir;

/// A shell script that mounts the file system, prints a line, and keeps the mount until the test
/// process closes its input.
const HOLDER: &str = r#"mount -t tmpfs -o "size=$1m" none "$0" && echo && read -r _"#;

/// A tmpfs in a mount namespace of its own. Other processes reach it through `/proc`, so the
/// machine's mounts never change.
pub struct SmallDisk {
    path: PathBuf,
    holder: Child,
    _mount_point: TempDir,
}

impl SmallDisk {
    /// Creates an empty disk with a size of `mebibytes`.
    pub fn new(mebibytes: u32) -> Self {
        let mount_point = tempfile::tempdir().unwrap();
        let namespaces = if rustix::process::geteuid().is_root() { "-m" } else { "-rm" };
        let mut holder = Command::new("unshare")
            .args([namespaces, "sh", "-c", HOLDER])
            .arg(mount_point.path())
            .arg(mebibytes.to_string())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .expect("a small disk needs util-linux's unshare");
        let said = BufReader::new(holder.stdout.take().unwrap()).lines().next();
        assert!(said.is_some(), "a small disk needs the right to make a mount namespace");
        let path = format!("/proc/{}/root{}", holder.id(), mount_point.path().display()).into();
        Self { path, holder, _mount_point: mount_point }
    }

    /// Returns the disk's root directory. It cannot be a working directory, and must not be
    /// canonicalized.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Fills all remaining space with a filler file.
    pub fn fill(&self) {
        let mut filler = File::create(self.path.join("filler")).unwrap();
        let error = io::copy(&mut io::repeat(1), &mut filler).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::StorageFull);
    }

    /// Frees `bytes` of the space that [`Self::fill`] took.
    pub fn free_some(&self, bytes: u64) {
        let filler = File::options().write(true).open(self.path.join("filler")).unwrap();
        filler.set_len(filler.metadata().unwrap().len() - bytes).unwrap();
    }

    /// Frees all of the space that [`Self::fill`] took.
    pub fn free(&self) {
        fs::remove_file(self.path.join("filler")).unwrap();
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        // `wait` first closes the script's input, which makes it exit.
        let _ = self.holder.wait();
    }
}
