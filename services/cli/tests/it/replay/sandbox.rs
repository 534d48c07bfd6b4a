//! A temporary directory in which to run replays, and the ledgers to put there.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use prost::Message;
use selvage_ledger::{BlockNumber, block::STATUSES_SLOT};
use selvage_proto::common::Block;
use selvage_sidecar::{Blocks, LedgerReader};
use selvage_testkit::{Postgres, fixture, within};
use tempfile::TempDir;
use tokio::process::Command;

pub(super) const BLOCK_FILES: &str = "ledger/chains/fabric-x-committer";

pub(super) struct Sandbox(TempDir);

#[derive(Debug)]
pub(super) struct Outcome {
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl Sandbox {
    pub(super) fn new() -> Self {
        let sandbox = Self(TempDir::new().unwrap());
        fs::create_dir(sandbox.path("tmp")).unwrap();
        sandbox
    }

    pub(super) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(super) fn write(&self, name: &str, bytes: &[u8]) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
    }

    pub(super) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// Writes `blocks` as numbered files in `blocks/`.
    pub(super) fn write_blocks(&self, blocks: &[Block]) {
        for (number, block) in blocks.iter().enumerate() {
            self.write(&format!("blocks/{number:06}.block"), &block.encode_to_vec());
        }
    }

    pub(super) fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(crate::service::program());
        command.arg("replay").args(arguments).kill_on_drop(true);
        command.current_dir(self.0.path()).env("TMPDIR", self.path("tmp"));
        command
    }

    /// Builds the command for a replay that writes both output files.
    pub(super) fn replay_command(&self, ledger: &str, more: &[&str]) -> Command {
        self.command(
            &[&[ledger, "--statuses", "statuses.tsv", "--state", "state.tsv"], more].concat(),
        )
    }

    pub(super) async fn replay(&self, ledger: &str, more: &[&str]) -> Outcome {
        Outcome::of(self.replay_command(ledger, more)).await
    }

    /// Compares both output files with a fixture's, and removes them.
    #[track_caller]
    pub(super) fn assert_results_of(&self, name: &str) {
        for file in ["statuses.tsv", "state.tsv"] {
            let (found, wanted) = (self.read(file), expected(name, file));
            let first = found.lines().zip(wanted.lines()).find(|(found, wanted)| found != wanted);
            assert!(found == wanted, "{name}/{file} differs, first at {first:?}");
            fs::remove_file(self.path(file)).unwrap();
        }
    }
}

impl Outcome {
    pub(super) async fn of(mut command: Command) -> Self {
        let output = within("the replay", command.output()).await.unwrap();
        let [out, err] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
        Self { code: output.status.code().unwrap(), out, err }
    }

    /// Checks the exit status, and that either stream has `text`.
    #[track_caller]
    pub(super) fn assert(&self, code: i32, text: &str) {
        let has_text = self.out.contains(text) || self.err.contains(text);
        assert!(self.code == code && has_text, "expected {code} and {text:?}, got {self:#?}");
    }
}

/// Returns a `--database` value for a new database of each kind.
pub(super) async fn databases() -> [String; 2] {
    ["embedded".into(), Postgres::shared().database().await]
}

pub(super) fn ledger(name: &str) -> String {
    fixture(&format!("ledgers/{name}/ledger")).to_str().unwrap().into()
}

pub(super) fn expected(name: &str, file: &str) -> String {
    fs::read_to_string(fixture(&format!("ledgers/{name}/{file}"))).unwrap()
}

/// Returns a fixture's blocks, with their statuses.
pub(super) fn blocks(name: &str) -> Vec<Block> {
    let ledger = LedgerReader::open(ledger(name).as_ref()).unwrap().unwrap();
    (0..ledger.height()).map(|number| ledger.read(BlockNumber(number)).unwrap()).collect()
}

/// Returns the records of a fixture's block file, each with its length prefix.
pub(super) fn records(name: &str) -> Vec<Vec<u8>> {
    let file =
        fs::read(fixture(&format!("ledgers/{name}/{BLOCK_FILES}/blockfile_000000"))).unwrap();
    let mut rest = &file[..];
    std::iter::from_fn(|| {
        let length = prost::decode_length_delimiter(rest).ok()?;
        Some(rest.split_off(..prost::length_delimiter_len(length) + length)?.to_vec())
    })
    .collect()
}

pub(super) fn record_statuses(block: &mut Block, statuses: &[u8]) {
    block.metadata.as_mut().unwrap().metadata[STATUSES_SLOT] = statuses.to_vec().into();
}

/// Returns every file below `directory`, with its content.
pub(super) fn contents(directory: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    let below = |path: PathBuf| match fs::read(&path) {
        Ok(bytes) => [(path, bytes)].into(),
        Err(_) => {
            contents(&path).into_iter().chain([(path, Vec::new())]).collect::<BTreeMap<_, _>>()
        }
    };
    paths.flat_map(below).collect()
}
