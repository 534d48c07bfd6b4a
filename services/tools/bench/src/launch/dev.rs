//! Starts `selvage dev` as a child process.

use std::{env, path::Path, process::Stdio, time::Duration};

use anyhow::{Context, bail};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
    time::timeout,
};

const START_TIMEOUT: Duration = Duration::from_secs(60);

/// Starts a ledger in the directory `data` with default settings, apart from `arguments`. Returns
/// the process, which is killed when it is dropped, and its URL.
pub(crate) async fn start(data: &Path, arguments: &[String]) -> anyhow::Result<(Child, String)> {
    let mut command = Command::new(env::current_exe()?);
    command.args(["dev", "--listen=127.0.0.1:0", "--data"]).arg(data).args(arguments);
    command.stdin(Stdio::null()).stdout(Stdio::piped()).kill_on_drop(true);
    let mut child = command.spawn().context("cannot start selvage dev")?;

    // Once `selvage dev` is ready, it prints a line that ends with its URL.
    let mut lines = BufReader::new(child.stdout.take().expect("its output is piped")).lines();
    let banner = timeout(START_TIMEOUT, lines.next_line()).await;
    let banner =
        banner.with_context(|| format!("selvage dev is not ready after {START_TIMEOUT:?}"));
    let Some(banner) = banner?? else { bail!("selvage dev ended with {}", child.wait().await?) };
    Ok((child, banner.rsplit(' ').next().unwrap_or_default().into()))
}
