//! The `selvage` command. This crate parses arguments and prints results, and other crates do the
//! work.

mod arguments;
mod audit;
mod audit_database;
mod audit_follow;
mod audit_report;
mod audit_witnessed;
mod bench;
mod bench_ordering;
mod client;
mod compare;
mod dev;
mod grpc_tls;
mod log_keys;
mod new_file;
mod proof;
mod receipt_args;
mod replay;
mod server;
mod start;
mod transact;
mod witness_args;

use std::{
    io::{self, Write},
    process::ExitCode,
};

use clap::{CommandFactory, Parser};

/// jemalloc is fast, and reuses the large buffers of varying sizes in which batches arrive.
#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

/// A permissioned ledger: orders events into signed blocks, and commits them to PostgreSQL.
#[derive(Parser)]
#[command(name = "selvage", version)]
enum Command {
    /// Run a whole ledger in one process, with nothing else installed
    Dev(dev::Dev),
    #[command(flatten)]
    Client(client::Command),
    /// Run one service until it receives SIGTERM
    Start(start::Start),
    /// Check whether a running service is ready
    Healthcheck(start::Healthcheck),
    /// Create the database's tables, which a VC otherwise does when it first starts
    InitDb(start::InitDb),
    /// Get receipts for events, or verify them offline
    #[command(subcommand)]
    Proof(proof::Proof),
    /// Verify every block of a chain, on a server or in a directory
    Audit(Box<audit::Audit>),
    /// Commit a Fabric-X ledger again, and compare each transaction's status with the recorded one
    Replay(replay::Replay),
    /// Follow two sidecars of one chain, and report each transaction whose statuses differ
    Compare(compare::Compare),
    /// Create, update or list namespaces
    #[command(subcommand)]
    Namespace(transact::Namespace),
    /// Send a Fabric-X transaction
    #[command(subcommand)]
    Tx(transact::Tx),
    /// Measure a Committer, an ordering service or searches with a generated workload
    Bench(bench::Bench),
    /// Compare the P-256 code for this processor with the library, as the services do when they start
    SelfTest,
    /// Print a shell completion script
    #[command(after_help = "Examples:
  source <(selvage completions bash)
  selvage completions fish > ~/.config/fish/completions/selvage.fish")]
    Completions {
        /// The shell to print the script for
        shell: clap_complete::Shell,
    },
    /// Print the version
    Version,
}

impl Command {
    async fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Dev(command) => command.run().await?,
            Self::Client(command) => return Ok(command.run().await),
            Self::Start(command) => command.run().await?,
            Self::Healthcheck(command) => command.run().await?,
            Self::InitDb(command) => command.run().await?,
            Self::Proof(command) => command.run().await?,
            Self::Audit(command) => return Ok(command.run().await),
            Self::Replay(command) => return Ok(command.run().await),
            Self::Compare(command) => return Ok(command.run().await),
            Self::Namespace(command) => return Ok(command.run().await),
            Self::Tx(command) => return Ok(command.run().await),
            Self::Bench(command) => command.run().await?,
            Self::SelfTest => {
                println!(
                    "verifying P-256 signatures with {}",
                    selvage_signature::verifying_kernel()?
                );
                println!("signing batches of events with {}", selvage_signature::signing_kernel()?);
            }
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "selvage", &mut script);
                // A closed pipe, as after `| head`, only means that the reader has seen enough.
                match io::stdout().write_all(&script) {
                    Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                        return Err(error.into());
                    }
                    _ => {}
                }
            }
            Self::Version => println!("selvage {}", env!("CARGO_PKG_VERSION")),
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn main() -> ExitCode {
    // Transparent huge pages increase the services' memory use without making them faster.
    #[cfg(target_os = "linux")]
    let _ = rustix::thread::disable_transparent_huge_pages(true);
    let command = Command::parse();
    let run = || {
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        if let Command::Start(start) = &command
            && std::env::var_os("TOKIO_WORKER_THREADS").is_none()
        {
            runtime.worker_threads(start.threads());
        }
        let runtime = runtime.enable_all().build()?;
        let outcome = runtime.block_on(command.run());
        // All data is durable by now, so a stuck DNS lookup must not delay the exit.
        runtime.shutdown_timeout(std::time::Duration::from_secs(5));
        outcome
    };
    run().unwrap_or_else(|error: anyhow::Error| {
        eprintln!("error: {}", selvage_telemetry::Causes(error.as_ref()));
        ExitCode::FAILURE
    })
}
