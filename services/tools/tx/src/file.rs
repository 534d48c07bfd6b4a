//! Reads the text files that the user names.

use std::{fs::File, io::Read, path::Path};

use anyhow::{Context, ensure};

/// The size limit for a key file or a read-write set file.
const FILE_BYTES_MAX: u64 = 16 << 20;

/// Reads a text file, or standard input if `path` is `-`. A byte-order mark selects the encoding.
pub(crate) fn read_text(path: &Path) -> anyhow::Result<String> {
    let read = || {
        let source: Box<dyn Read> = match path.to_str() {
            Some("-") => Box::new(std::io::stdin()),
            _ => Box::new(File::open(path)?),
        };
        let mut bytes = Vec::new();
        source.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= FILE_BYTES_MAX, "it is over {} MiB", FILE_BYTES_MAX >> 20);
        let (text, _, is_damaged) = encoding_rs::UTF_8.decode(&bytes);
        ensure!(!is_damaged, "it is not text in UTF-8");
        Ok(text.into_owned())
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}
