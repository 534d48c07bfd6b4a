//! Tests the traces and metrics of real processes, in a real Jaeger and a real Prometheus.
//!
//! `make telemetry` puts those two programs on the PATH, and runs these tests.

#![allow(clippy::unwrap_used, reason = "a failure is the test's result")]

mod collector;
mod jaeger;
mod metrics;
mod system;
mod traces;

use std::{
    env,
    path::{Path, PathBuf},
    time::Duration,
};

use selvage_testkit::{PATIENCE, free_port};
use serde_json::Value;
use tokio::{
    process::Command,
    time::{Instant, sleep},
};

/// Calls `probe` until it returns a value. After a timeout, the test fails with its last error.
async fn until<T>(what: &str, mut probe: impl AsyncFnMut() -> Result<T, String>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match probe().await {
            Ok(value) => return value,
            Err(error) => assert!(Instant::now() < deadline, "no {what}: {error}"),
        }
        sleep(Duration::from_millis(100)).await;
    }
}

fn tool(name: &str) -> Command {
    let path = env::var_os("PATH").unwrap_or_default();
    let found = env::split_paths(&path).map(|it| it.join(name)).find(|it| it.is_file());
    Command::new(found.unwrap_or_else(|| panic!("{name} is not on the PATH: run `make telemetry`")))
}

fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

/// Returns the path of one of the chart's monitoring files.
fn monitoring(name: &str) -> PathBuf {
    repository("charts/selvage/monitoring").join(name)
}

fn address() -> String {
    format!("127.0.0.1:{}", free_port())
}

fn http() -> reqwest::Client {
    reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap()
}

async fn get(url: &str, query: &[(&str, &str)]) -> Result<String, String> {
    let text = async { http().get(url).query(query).send().await?.text().await };
    text.await.map_err(|error| error.to_string())
}

async fn get_json(url: &str, query: &[(&str, &str)]) -> Result<Value, String> {
    let text = get(url, query).await?;
    serde_json::from_str(&text).map_err(|_| text)
}
