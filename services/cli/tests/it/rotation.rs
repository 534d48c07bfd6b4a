//! Tests the commands that change a chain's config, by running the binary.

mod dev;
mod replicas;

use std::path::Path;

use selvage_testkit::within;
use tokio::process::Command;

use crate::service::program;

/// Runs commands in one working directory, against the server at one address.
#[derive(Clone, Copy)]
struct Shell<'a> {
    directory: &'a Path,
    address: &'a str,
}

impl Shell<'_> {
    fn command(self, line: &str) -> Command {
        let mut command = Command::new(program());
        command.args(line.split(' ')).current_dir(self.directory).kill_on_drop(true);
        command.env("SELVAGE_URL", format!("http://{}", self.address));
        command.env_remove("SELVAGE_CHAIN").env_remove("SELVAGE_API_KEY");
        command
    }

    /// Runs a command, and returns its exit code and everything that it printed.
    async fn try_run(self, line: &str) -> (i32, String) {
        let ran = within(line, self.command(line).output()).await.unwrap();
        (ran.status.code().unwrap(), String::from_utf8([ran.stdout, ran.stderr].concat()).unwrap())
    }

    /// Runs a command, and asserts that it exits with `code` and prints `words`.
    async fn run(self, line: &str, code: i32, words: &str) {
        let (found, output) = self.try_run(line).await;
        assert!(found == code && output.contains(words), "{line}: {found}\n{output}");
    }
}
