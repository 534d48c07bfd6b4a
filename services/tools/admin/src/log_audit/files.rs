//! The two JSON files that following a chain writes: its state, and evidence. Every function here
//! performs blocking I/O.

use std::{
    fs::File,
    io::{self, Read, Write},
    path::Path,
};

use anyhow::{Context, bail, ensure};
use selvage_event::json;
use selvage_proof::{Evidence, Observation};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Map, Value};
use tempfile::Builder;

const STATE: &str = "selvage-audit-state";
const EVIDENCE: &str = "selvage-evidence";
const VERSION: u64 = 1;
/// Config blocks make up most of a file. This is room for about a thousand.
const BYTES_MAX: u64 = 64 << 20;

/// What a follower remembers.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct State {
    /// The last checkpoint that passed.
    pub(super) checkpoint: Observation,
    /// The origins that the chain has left through restores, and to which it may not return.
    pub(super) former_origins: Vec<String>,
}

/// Reads a follower's state, or returns `None` if there is no such file.
pub(super) fn read_state(path: &Path) -> anyhow::Result<Option<State>> {
    match read(path, STATE) {
        Err(error)
            if error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::NotFound) =>
        {
            Ok(None)
        }
        state => state.map(Some),
    }
}

pub(super) fn write_state(path: &Path, state: &State) -> anyhow::Result<()> {
    write(path, STATE, state)
}

/// Reads a file of evidence, which has yet to be checked.
pub fn read_evidence(path: &Path) -> anyhow::Result<Evidence> {
    read(path, EVIDENCE)
}

pub(super) fn write_evidence(path: &Path, evidence: &Evidence) -> anyhow::Result<()> {
    write(path, EVIDENCE, evidence)
}

fn read<T: DeserializeOwned>(path: &Path, format: &str) -> anyhow::Result<T> {
    let mut bytes = Vec::new();
    File::open(path)?.take(BYTES_MAX + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= BYTES_MAX, "it is over {} MiB", BYTES_MAX >> 20);
    let text = json::decode(&bytes).ok().context("it is not text in UTF-8")?;
    ensure!(!text.trim().is_empty(), "it is empty");
    let mut fields: Map<String, Value> =
        serde_json::from_str(&text).context("it is not a JSON object")?;
    ensure!(fields.remove("format") == Some(format.into()), "its `format` is not {format:?}");
    match fields.remove("version").and_then(|version| version.as_u64()) {
        Some(VERSION) => Ok(serde_json::from_value(fields.into())?),
        Some(other) => bail!("it has version {other}, and this release reads only {VERSION}"),
        None => bail!("its `version` is not a number"),
    }
}

/// Replaces a file atomically and durably.
fn write(path: &Path, format: &str, content: &impl Serialize) -> anyhow::Result<()> {
    #[derive(Serialize)]
    struct Labelled<'a, T> {
        format: &'a str,
        version: u64,
        #[serde(flatten)]
        content: T,
    }
    let text = serde_json::to_string_pretty(&Labelled { format, version: VERSION, content })?;
    let directory = path.parent().filter(|it| *it != Path::new("")).unwrap_or(Path::new("."));
    let replace = || {
        let mut draft = Builder::new().make_in(directory, |path| File::create_new(path))?;
        writeln!(draft, "{text}")?;
        draft.as_file().sync_all()?;
        draft.persist(path)?;
        File::open(directory)?.sync_all()
    };
    replace().with_context(|| format!("cannot write {}", path.display()))
}
