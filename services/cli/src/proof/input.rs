//! Reads the JSON files that the `selvage proof` commands check.

use std::{
    fs::File,
    io::{self, BufReader, Read, Take},
    path::Path,
};

use anyhow::{Context, bail, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use selvage_proof::{ConfigBlocks, ConfigPath, Genesis, Hex, Receipt};
use serde::Deserialize;
use serde_json::value::RawValue;

/// Opens a file, or standard input if `path` is `-`.
pub(super) fn open(path: &Path) -> anyhow::Result<Box<dyn Read>> {
    Ok(match path.to_str() {
        Some("-") => Box::new(io::stdin()),
        _ => Box::new(File::open(path).with_context(|| format!("cannot read {}", path.display()))?),
    })
}

/// Reads and verifies the later configs in the output of `selvage proof configs`, or in a receipt.
pub(crate) fn read_configs(path: &Path, genesis: &Genesis) -> anyhow::Result<ConfigPath> {
    #[derive(Deserialize)]
    #[serde(expecting = "a JSON object")]
    struct Holder {
        genesis_hash: Hex,
        configs: ConfigBlocks,
    }
    let read = || {
        let mut objects = Objects::open(path)?;
        let text = objects.next()?.context("it is empty")?;
        let Holder { genesis_hash, configs } = serde_json::from_str(text.get())?;
        // Otherwise newer configs that were appended to the file would silently be ignored.
        ensure!(matches!(objects.next(), Ok(None)), "it has more text after them");
        ensure!(genesis_hash == genesis.hash(), "they are those of another chain");
        Ok(ConfigPath::verify(genesis, &configs)?)
    };
    read().with_context(|| format!("cannot use the configs in {}", path.display()))
}

/// Reads a file of JSON objects one at a time, so that its size does not matter.
pub(super) struct Objects {
    text: Take<BufReader<Box<dyn Read>>>,
    is_first: bool,
}

impl Objects {
    /// Opens a file in UTF-8, or in UTF-16 with a byte order mark.
    pub(super) fn open(path: &Path) -> anyhow::Result<Self> {
        let text =
            DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(open(path)?);
        Ok(Self { text: BufReader::new(Box::new(text) as Box<dyn Read>).take(0), is_first: true })
    }

    /// Returns the text of the next object, or `None` at the end of the file.
    pub(super) fn next(&mut self) -> anyhow::Result<Option<Box<RawValue>>> {
        self.text.set_limit(Receipt::BYTES_MAX as u64 + 1);
        // The parser reads nothing past an object's closing brace.
        let next: Option<serde_json::Result<Box<RawValue>>> =
            serde_json::Deserializer::from_reader(&mut self.text).into_iter().next();
        if self.text.limit() == 0 {
            bail!("it has an object of over {} MiB", Receipt::BYTES_MAX >> 20);
        }
        let is_first = std::mem::take(&mut self.is_first);
        match next.transpose() {
            Ok(Some(text)) if !text.get().starts_with('{') => {
                bail!("expected a JSON object, and not an array or a plain value")
            }
            // The parser counts lines from the end of the last object, which would mislead.
            Err(error) if !is_first && !error.is_io() => bail!("it is not complete, valid JSON"),
            next => Ok(next?),
        }
    }
}
