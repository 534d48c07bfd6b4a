use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, ErrorKind},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use tempfile::TempDir;

/// Mounts the file system, says so, and keeps it until the test process has gone.
const HOLDER: &str = r#"mount -t tmpfs -o "size=$1m" none "$0" && echo && read -r _"#;

/// A real file system that a test can fill: a tmpfs in a mount namespace of its own. Other
/// processes reach it through `/proc`, so the machine's mounts never change.
pub struct SmallDisk {
    path: PathBuf,
    holder: Child,
    _mount_point: TempDir,
}

impl SmallDisk {
    /// An empty disk of so many MiB.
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

    /// Its root. It cannot be a working directory, and must not be canonicalized.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Takes all the room that is left.
    pub fn fill(&self) {
        let mut filler = File::create(self.path.join("filler")).unwrap();
        let error = io::copy(&mut io::repeat(1), &mut filler).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::StorageFull);
    }

    /// Gives so many bytes of that room back.
    pub fn free_some(&self, bytes: u64) {
        let filler = File::options().write(true).open(self.path.join("filler")).unwrap();
        filler.set_len(filler.metadata().unwrap().len() - bytes).unwrap();
    }

    /// Gives all of that room back.
    pub fn free(&self) {
        fs::remove_file(self.path.join("filler")).unwrap();
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        // Waiting closes the holder's input first.
        let _ = self.holder.wait();
    }
}
