//! Tests the commands that work on any Fabric-X network: `compare`, `namespace` and `tx`.

mod compare;
mod transact;

use std::path::Path;

use selvage_testkit::{Process, eventually};
use tokio::process::Command;

/// Builds a `selvage` command from the words of `line`, to run in `directory`.
fn selvage(directory: &Path, line: &str) -> Command {
    let mut command = Command::new(crate::service::program());
    command.args(line.split_whitespace()).current_dir(directory);
    command
}

/// Runs `command` to its end, checks its exit status and that it printed `text`, and returns all
/// that it printed.
async fn expect(command: &mut Command, code: i32, text: &str) -> String {
    let mut process = Process::spawn(command);
    let (status, output) = (process.wait().await, process.output());
    assert!(
        status.code() == Some(code) && output.contains(text),
        "{status}, not {code} and {text:?}"
    );
    output
}

/// Waits until `process` has printed `label`, and returns the word that follows it.
async fn word_after(process: &Process, label: &str) -> String {
    eventually(label, async || {
        let output = process.output();
        let (word, _) = output.split_once(label)?.1.trim_start().split_once([' ', ',', '\n'])?;
        Some(word.into())
    })
    .await
}
