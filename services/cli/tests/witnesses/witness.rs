//! A real witness on loopback. The `soak` test uses this file too.

use std::process::Stdio;

use selvage_testkit::within;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

pub(crate) const RUN_WITNESS: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/run-witness");

/// A running witness, which stops when this is dropped.
pub(crate) struct Witness {
    pub(crate) script: Child,
    pub(crate) url: String,
    pub(crate) key: String,
}

impl Witness {
    pub(crate) async fn start(kind: &str, log_key: &str) -> Self {
        let mut script = Command::new(RUN_WITNESS);
        script.arg(kind).env("LOG_KEY", log_key).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut script = script.spawn().unwrap();
        let mut lines = BufReader::new(script.stdout.take().unwrap()).lines();
        let line = within("a witness", lines.next_line()).await.unwrap().unwrap();
        let (url, key) = line.split_once(' ').unwrap();
        Self { script, url: url.into(), key: key.into() }
    }
}
