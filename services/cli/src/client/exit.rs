//! The exit codes of the client commands, and the code that each error gets.

use std::io;

use selvage_client::rest;
use selvage_telemetry::Causes;

use crate::client::print;

/// The exit code of a client command. Code 2 is missing because clap uses it for bad arguments.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Exit {
    Success = 0,
    Failure = 1,
    NotFound = 3,
    Denied = 4,
    Retry = 5,
}

impl Exit {
    pub(super) fn report(error: &anyhow::Error) -> Self {
        use selvage_import::Error as Transfer;
        let transfer = error.downcast_ref::<Transfer>();
        let (server, output) = match transfer {
            Some(Transfer::Server(error)) => (Some(error), None),
            Some(Transfer::Write(error)) => (None, Some(error)),
            _ => (error.downcast_ref::<rest::Error>(), error.downcast_ref::<io::Error>()),
        };
        // A closed pipe, as after `| head`, only means that the reader has seen enough.
        if output.is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
            return Self::Success;
        }
        let (exit, advice) = match (server.and_then(rest::Error::status), server) {
            (Some(401), _) => (
                Self::Denied,
                "; give a key with --api-key or SELVAGE_API_KEY, or a token with --token-file",
            ),
            (Some(403), _) => (Self::Denied, ""),
            (Some(404), _) => (Self::NotFound, ""),
            (None, Some(rest::Error::Transport(error))) if error.is_connect() => {
                (Self::Retry, "; --url or SELVAGE_URL names the server")
            }
            (_, Some(error)) if error.is_transient() => (Self::Retry, ""),
            _ if matches!(transfer, Some(Transfer::Unfinished(_))) => (Self::Retry, ""),
            _ => (Self::Failure, ""),
        };
        eprintln!("error: {}{advice}", print::escape_controls(&Causes(error.as_ref()).to_string()));
        exit
    }
}
