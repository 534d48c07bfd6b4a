//! The client commands, which call a server's REST API.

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
    /// Show, create, lock down, back up or restore a chain
    #[command(subcommand, after_help = EXIT_CODES)]
    Chain(chain::Command),
    /// Send an event, show its outcome, or import and export events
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
    /// Generate or show a key for signing events
    #[command(subcommand)]
    Key(key::Command),
    /// Print a shell completion script
    #[command(after_help = "Examples:
  source <(selvage completions bash)
  selvage completions fish > ~/.config/fish/completions/selvage.fish")]
    Completions { shell: clap_complete::Shell },
}

/// The exit code of a client command. Code 2 is missing because clap uses it for bad arguments.
#[derive(Clone, Copy, PartialEq)]
enum Exit {
    Done = 0,
    No = 1,
    NotFound = 3,
    Denied = 4,
    Later = 5,
}

/// The flags that select a chain on a server.
#[derive(Args)]
#[command(next_help_heading = "Server")]
struct Target {
    /// The name of the chain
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
        // A closed pipe, as after `| head`, only means that the reader has seen enough.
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
