//! The commands that ask a server's REST API.

mod backup;
mod block;
mod chain;
mod entity;
mod event;
mod files;
mod init;
mod key;
mod print;
mod state;
mod status;

use std::{io, process::ExitCode};

use clap::{Args, CommandFactory, Subcommand};
use selvage_client::rest::{self, Chain};
use selvage_telemetry::Causes;

use crate::server::Server;

const EXIT_CODES: &str = "Exit codes:
  0  done
  1  no: an event was refused, rejected or in conflict, a row was bad, or the chain is not active
  2  the arguments are wrong
  3  there is no such chain, event, entity or block
  4  the API key is missing, unknown, or lacks the scope
  5  the server is out of reach, or the time ran out; it is safe to try again";

#[derive(Subcommand)]
#[expect(private_interfaces, reason = "outside this module, only clap looks inside")]
pub(crate) enum Command {
    /// See how a chain is, lock it down, or back it up
    #[command(subcommand, after_help = EXIT_CODES)]
    Chain(chain::Command),
    /// Send an event, ask what became of one, or import and export many
    #[command(subcommand, after_help = EXIT_CODES)]
    Event(event::Command),
    /// Read an entity's history
    #[command(subcommand, after_help = EXIT_CODES)]
    Entity(entity::Command),
    /// Read committed state
    #[command(subcommand, after_help = EXIT_CODES)]
    State(state::Command),
    /// Read blocks
    #[command(subcommand, after_help = EXIT_CODES)]
    Block(block::Command),
    /// Make a key that signs events
    #[command(subcommand)]
    Key(key::Command),
    /// Print a script that completes this command in a shell
    #[command(after_help = "Examples:
  source <(selvage completions bash)
  selvage completions fish > ~/.config/fish/completions/selvage.fish")]
    Completions { shell: clap_complete::Shell },
}

/// How a command ended.
#[derive(Clone, Copy, PartialEq)]
enum Exit {
    Done = 0,
    No = 1,
    NotFound = 3,
    Denied = 4,
    Later = 5,
}

/// A chain on a server.
#[derive(Args)]
#[command(next_help_heading = "Server")]
struct Target {
    /// The chain
    #[arg(long, value_name = "NAME", env = "SELVAGE_CHAIN", default_value = "default")]
    chain: String,
    #[command(flatten)]
    server: Server,
}

impl Command {
    pub(crate) async fn run(self) -> ExitCode {
        let ran = match self {
            Self::Chain(command) => command.run().await,
            Self::Event(command) => command.run().await,
            Self::Entity(command) => command.run().await,
            Self::State(command) => command.run().await,
            Self::Block(command) => command.run().await,
            Self::Key(command) => command.run(),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(
                    shell,
                    &mut crate::Command::command(),
                    "selvage",
                    &mut script,
                );
                print::line(String::from_utf8_lossy(&script)).map(|()| Exit::Done)
            }
        };
        ExitCode::from(ran.unwrap_or_else(|error| Exit::report(&error)) as u8)
    }
}

impl Exit {
    fn report(error: &anyhow::Error) -> Self {
        use selvage_import::Error as Transfer;
        let transfer = error.downcast_ref::<Transfer>();
        let (server, output) = match transfer {
            Some(Transfer::Server(error)) => (Some(error), None),
            Some(Transfer::Write(error)) => (None, Some(error)),
            _ => (error.downcast_ref::<rest::Error>(), error.downcast_ref::<io::Error>()),
        };
        // As after `| head`: the reader has all that it wants.
        if output.is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
            return Self::Done;
        }
        let (exit, advice) = match (server.and_then(rest::Error::status), server) {
            (Some(401), _) => (Self::Denied, "; give a key with --api-key or SELVAGE_API_KEY"),
            (Some(403), _) => (Self::Denied, ""),
            (Some(404), _) => (Self::NotFound, ""),
            (None, Some(rest::Error::Transport(error))) if error.is_connect() => {
                (Self::Later, "; --url or SELVAGE_URL names the server")
            }
            (_, Some(error)) if error.is_transient() => (Self::Later, ""),
            _ if matches!(transfer, Some(Transfer::Unfinished(_))) => (Self::Later, ""),
            _ => (Self::No, ""),
        };
        eprintln!("error: {}{advice}", print::harmless(&Causes(error.as_ref()).to_string()));
        exit
    }
}

impl Target {
    fn chain(&self) -> anyhow::Result<Chain> {
        Ok(self.server.client()?.chain(&self.chain))
    }
}
