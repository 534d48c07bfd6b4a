//! The client commands, which call a server's REST API.

mod api_key;
mod backup;
mod block;
pub(crate) mod bundle;
mod chain;
mod conditions;
mod confirm;
mod correct;
mod entity;
mod erase;
mod event;
mod exit;
mod export;
mod forward;
mod import;
mod init;
mod key;
mod lineage;
mod patience;
mod print;
mod read_options;
mod rejections;
mod rules;
mod search;
mod state;
mod status;
mod submission;
mod summary;
mod times;

use std::process::ExitCode;

use clap::Subcommand;

use crate::client::exit::Exit;

const EXIT_CODES: &str = "Exit codes:
  0  success
  1  an event was refused, rejected or in conflict, a row was bad, or the chain is not active
  2  the arguments are wrong
  3  there is no such chain, event, entity or block
  4  the API key or token is missing or invalid, or does not allow the request
  5  the server is unreachable or locked down, or the time ran out; it is safe to try again";

#[derive(Subcommand)]
#[expect(private_interfaces, reason = "outside this module, only clap looks inside")]
pub(crate) enum Command {
    /// Show, create, lock down, back up or restore a chain
    #[command(subcommand, after_help = EXIT_CODES)]
    Chain(chain::Command),
    /// Send or correct an event, show its outcome, or search, import and export events
    #[command(subcommand, after_help = EXIT_CODES)]
    Event(Box<event::Command>),
    /// Read an entity's state at any moment, its history, or its lineage
    #[command(subcommand, after_help = EXIT_CODES)]
    Entity(entity::Command),
    /// Read committed state
    #[command(subcommand, after_help = EXIT_CODES)]
    State(state::Command),
    /// Read blocks
    #[command(subcommand, after_help = EXIT_CODES)]
    Block(block::Command),
    /// Try certification rules without a server
    #[command(subcommand)]
    Rules(rules::Command),
    /// Generate or show a key for signing events
    #[command(subcommand)]
    Key(key::Command),
    /// Create, list or revoke the API keys in a server's key file
    #[command(subcommand)]
    ApiKey(api_key::Command),
}

impl Command {
    pub(crate) async fn run(self) -> ExitCode {
        let ran = match self {
            Self::Chain(command) => command.run().await,
            Self::Event(command) => command.run().await,
            Self::Entity(command) => command.run().await,
            Self::State(command) => command.run().await,
            Self::Block(command) => command.run().await,
            Self::Rules(command) => command.run(),
            Self::Key(command) => command.run(),
            Self::ApiKey(command) => command.run(),
        };
        ExitCode::from(ran.unwrap_or_else(|error| Exit::report(&error)) as u8)
    }
}
