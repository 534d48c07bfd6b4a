//! The `selvage key` commands.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::Context;
use clap::{Subcommand, ValueEnum};
use selvage_import::{Algorithm, SigningKey};

use crate::client::{exit::Exit, print::OutputArgs};

/// The most bytes to read from a key file. Any real key is far smaller.
const FILE_BYTES_MAX: u64 = 64 << 10;

#[derive(Subcommand)]
pub(super) enum Command {
    /// Write a new private key to a file, and print its public key
    #[command(after_help = "Examples:
  selvage key generate erp.key
  selvage event send PALLET-1 packed --key erp.key

To make a chain trust the key, list the public key among the chain's trusted signers.")]
    Generate {
        /// The file to create. An existing file is never replaced
        file: PathBuf,
        /// The signature algorithm
        #[arg(long = "type", value_name = "TYPE", default_value = "ed25519")]
        kind: Kind,
        #[command(flatten)]
        style: OutputArgs,
    },
    /// Print the public key of a private key
    #[command(after_help = "Example:\n  selvage key show erp.key")]
    Show {
        /// The file that holds the private key
        file: PathBuf,
        #[command(flatten)]
        style: OutputArgs,
    },
}

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum Kind {
    Ed25519,
    P256,
}

impl Command {
    pub(super) fn run(self) -> anyhow::Result<Exit> {
        let (key, style) = match self {
            Self::Generate { file, kind, style } => (generate(&file, kind)?, style),
            Self::Show { file, style } => (read(&file)?, style),
        };
        style.show(&serde_json::json!({"sender": key.sender()}), [[key.sender()]])?;
        Ok(Exit::Success)
    }
}

fn generate(path: &Path, kind: Kind) -> anyhow::Result<SigningKey> {
    let key = SigningKey::generate(match kind {
        Kind::Ed25519 => Algorithm::Ed25519,
        Kind::P256 => Algorithm::P256,
    });
    crate::new_file::write(path, key.to_pem().as_bytes(), 0o600)
        .with_context(|| format!("cannot create {}", path.display()))?;
    Ok(key)
}

pub(super) fn read(path: &Path) -> anyhow::Result<SigningKey> {
    let read = || {
        let mut pem = Vec::new();
        File::open(path)?.take(FILE_BYTES_MAX).read_to_end(&mut pem)?;
        anyhow::Ok(SigningKey::from_pem(&pem)?)
    };
    read().with_context(|| format!("cannot sign with {}", path.display()))
}
