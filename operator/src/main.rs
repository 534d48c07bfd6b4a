//! The command line of `selvage-operator`.

use std::{
    fs::{self, Permissions},
    io::{ErrorKind, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, ensure};
use clap::Parser;
use selvage_operator::{Settings, api};
use tempfile::Builder;

/// Runs SubChain and Committer resources on Kubernetes
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Reconcile resources in the cluster that KUBECONFIG or the pod's ServiceAccount gives access
    /// to
    Run(Box<Settings>),
    /// Write the CustomResourceDefinitions
    Crds {
        /// The directory to write them to. A file that this command did not generate is never
        /// replaced
        directory: PathBuf,
    },
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Run(settings) => run(*settings),
        Command::Crds { directory } => write_definitions(&directory),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// Writes the CRDs to `directory`, each file atomically. It replaces only generated files, because
/// a user's own manifests may well have the same names.
fn write_definitions(directory: &Path) -> anyhow::Result<()> {
    let mut drafts = Vec::new();
    for (name, yaml) in api::definitions() {
        let path = directory.join(name);
        let draft = || {
            let old = match fs::read_to_string(&path) {
                Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
                old => old?,
            };
            // The first line says that the file is generated.
            ensure!(
                old.is_empty() || old.lines().next() == yaml.lines().next(),
                "it exists, and is not a generated definition; name another directory"
            );
            let mut draft =
                Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(directory)?;
            draft.write_all(yaml.as_bytes())?;
            Ok(draft)
        };
        drafts.push((draft().with_context(|| format!("cannot write {}", path.display()))?, path));
    }
    for (draft, path) in drafts {
        draft.persist(&path).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

/// Runs the operator on one thread. Reconciliations mostly wait for the network, so more threads
/// would not help.
#[tokio::main(flavor = "current_thread")]
async fn run(settings: Settings) -> anyhow::Result<()> {
    selvage_operator::run(settings).await
}
