//! The `--follow` part of `selvage audit`: its arguments, its loop and its output.

use std::{
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, ensure};
use clap::Args;
use selvage_admin::log_audit::{Alarm, Follower, Progress, Receipts};
use selvage_client::rest::{self, Chain};
use selvage_config::Interval;
use selvage_proof::{Demands, Genesis};
use selvage_serve::shutdown;
use selvage_telemetry::Causes;
use selvage_tlog::VerifierKey;
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::{audit_witnessed, log_keys::key_source};

#[derive(Args)]
#[command(next_help_heading = "Following a chain")]
pub(crate) struct FollowArgs {
    /// Read no blocks, but keep checking that each checkpoint continues the last one
    #[arg(long, requires = "state", conflicts_with_all = ["data", "parent"])]
    pub(crate) follow: bool,
    /// The file that remembers the last checkpoint. Evidence is written beside it
    #[arg(long, value_name = "FILE", requires = "follow")]
    state: Option<PathBuf>,
    /// The chain's verifier key, instead of --genesis. No API key is needed then. May be repeated
    #[arg(long, value_name = "KEY", requires = "follow", conflicts_with = "genesis")]
    log_key: Vec<VerifierKey>,
    /// The time between two checks [default: 10s]
    #[arg(long, value_name = "TIME", requires = "follow")]
    interval: Option<Interval>,
    /// Check once and exit, as from cron
    #[arg(long, requires = "follow", conflicts_with = "interval")]
    once: bool,
}

/// The chain to follow, and what the audit's other flags demand of it.
pub(crate) struct Followed<'a> {
    pub(crate) name: &'a str,
    pub(crate) chain: Chain,
    pub(crate) genesis: Option<Genesis>,
    pub(crate) demands: Demands,
    pub(crate) receipts: Receipts,
    pub(crate) timeout: Duration,
    pub(crate) json: bool,
}

impl FollowArgs {
    /// Returns whether the command runs until something stops it.
    pub(crate) fn is_endless(&self) -> bool {
        self.follow && !self.once
    }

    /// Follows the chain until it is unsound or a signal arrives.
    pub(crate) async fn run(&self, followed: Followed<'_>) -> anyhow::Result<ExitCode> {
        const INTERVAL_DEFAULT: Duration = Duration::from_secs(10);
        let Followed { name, chain, genesis, demands, receipts, timeout, json } = followed;
        let interval = self.interval.map_or(INTERVAL_DEFAULT, |interval| interval.0);
        ensure!(interval >= Duration::from_millis(100), "--interval must be at least 100ms");
        ensure!(genesis.is_some() || receipts.files.is_empty(), "--receipt needs --genesis");
        let kept = genesis.as_ref().map(|it| receipts.verify(it));
        let (kept, keys) =
            (kept.transpose()?.unwrap_or_default(), key_source(genesis, &self.log_key)?);
        let state = self.state.as_deref().expect("--follow requires --state");
        let mut follower = Follower::open(chain, keys, demands, kept, state)?;

        let following = async {
            let (mut shown, mut failing_since) = (None, None::<Instant>);
            loop {
                match follower.check(timeout).await {
                    Ok(Ok(progress)) => {
                        let is_new = shown.replace((progress.origin, progress.size))
                            != Some((progress.origin, progress.size));
                        if failing_since.take().is_some() || is_new {
                            print(describe_progress(name, &progress, json));
                        }
                    }
                    Ok(Err(alarm)) => {
                        print(describe_alarm(name, &alarm, json));
                        return Ok(ExitCode::FAILURE);
                    }
                    // A mistake in the flags shows in the first check, and waiting cannot help.
                    Err(error) if self.once || (shown.is_none() && !is_transient(&error)) => {
                        return Err(error);
                    }
                    Err(error) => {
                        if failing_since.is_none() {
                            eprintln!("warning: {}; trying again", Causes(error.as_ref()));
                        }
                        if failing_since.get_or_insert_with(Instant::now).elapsed() >= timeout {
                            let silence = Interval(timeout);
                            return Err(
                                error.context(format!("no check has succeeded for {silence}"))
                            );
                        }
                    }
                }
                if self.once {
                    return Ok(ExitCode::SUCCESS);
                }
                sleep(interval).await;
            }
        };
        let ended = shutdown::on_signal()?.run_until_cancelled(following).await;
        match self.once {
            true => ended.context("the check was interrupted")?,
            false => ended.unwrap_or(Ok(ExitCode::SUCCESS)),
        }
    }
}

fn is_transient(error: &anyhow::Error) -> bool {
    error.downcast_ref::<rest::Error>().is_some_and(rest::Error::is_transient)
}

/// Ignores a write error, because the exit code also carries the result.
fn print(text: String) {
    let _ = writeln!(io::stdout(), "{text}");
}

fn describe_progress(name: &str, progress: &Progress, json: bool) -> String {
    let Progress { origin, size, root, witnessed } = progress;
    if json {
        let (origin, witnessed) =
            (origin.to_string(), witnessed.as_ref().map(audit_witnessed::json));
        let report = json!({
            "chain": name, "sound": true, "origin": origin, "blocks": size, "root": root,
            "witnessed": witnessed,
        });
        return report.to_string();
    }
    let seen = witnessed.iter().map(|it| format!(", seen by {}", audit_witnessed::text(it)));
    format!("{name} is consistent: {size} blocks, root {root}{}", String::from_iter(seen))
}

fn describe_alarm(name: &str, Alarm { finding, evidence }: &Alarm, json: bool) -> String {
    let evidence = evidence.as_ref().map(|path| path.display().to_string());
    if json {
        let fault = json!({"kind": finding.kind(), "message": finding.to_string()});
        return json!({"chain": name, "sound": false, "fault": fault, "evidence": evidence})
            .to_string();
    }
    let evidence =
        evidence.map(|path| format!("\n  evidence {path} (`selvage proof evidence` checks it)"));
    format!("{name} is NOT sound: {finding}{}", evidence.unwrap_or_default())
}
