//! The `selvage-operator` program.

use std::{fs, path::PathBuf, process::ExitCode};

use anyhow::Context;
use clap::Parser;
use selvage_operator::{Settings, api};

/// Runs SubChain and Committer resources on Kubernetes
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Reconcile resources in the cluster that KUBECONFIG or the pod's account names
    Run(Box<Settings>),
    /// Write the CustomResourceDefinitions
    Crds {
        /// Where to put them
        directory: PathBuf,
    },
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Run(settings) => run(*settings),
        Command::Crds { directory } => {
            api::definitions().into_iter().try_for_each(|(name, yaml)| {
                let path = directory.join(name);
                fs::write(&path, yaml).with_context(|| format!("cannot write {}", path.display()))
            })
        }
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// Passes mostly wait on the network, so one thread serves, however many cores the node has.
#[tokio::main(flavor = "current_thread")]
async fn run(settings: Settings) -> anyhow::Result<()> {
    selvage_operator::run(settings).await
}
