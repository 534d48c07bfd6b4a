//! Signed notes: a text, an empty line, and one line for each signature.

use std::{fmt, str::FromStr};

use base64::{Engine, prelude::BASE64_STANDARD};

use crate::{VerifierKey, text::is_name};

/// How every signature line starts.
const DASH: &str = "— ";
/// The most signatures in a note. Verifiers must accept at least 16.
const SIGNATURES_MAX: usize = 100;

/// A text with signatures. Trust the text only once [`Note::verify`] has found a trusted key's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Note {
    text: String,
    signatures: Vec<Signature>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Signature {
    name: String,
    id: [u8; 4],
    bytes: Vec<u8>,
}

/// Why a note cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NoteError {
    /// The text is not a signed note, for this reason.
    #[error("it is not a signed note: {0}")]
    Malformed(&'static str),
    /// The note's text is not a checkpoint.
    #[error("its text is not a checkpoint: an origin, a size and a root hash, each on a line")]
    NotACheckpoint,
    /// The note has a signature in the name of this known key, which the key did not make.
    #[error("the signature of {0} is not valid")]
    Signature(String),
}

impl Note {
    /// The size limit of a note. It has room for 16 post-quantum signatures.
    pub const BYTES_MAX: usize = 128 << 10;

    /// Returns a note without signatures. `text` must end with a newline.
    pub fn new(text: String) -> Self {
        debug_assert!(text.ends_with('\n'));
        Self { text, signatures: Vec::new() }
    }

    /// Returns the text that the signatures cover.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Adds a signature by `key`, in place of any that the note has.
    pub fn add(&mut self, key: &VerifierKey, signature: &[u8]) {
        let (name, id) = (key.name().to_owned(), key.id());
        self.signatures.retain(|it| it.name != name || it.id != id);
        self.signatures.push(Signature { name, id, bytes: signature.into() });
    }

    /// Returns the note's signature by `key` without verifying it, if there is one.
    pub fn signature(&self, key: &VerifierKey) -> Option<&[u8]> {
        self.signatures_of(key).next()
    }

    /// Verifies the signature by `key`, and returns `None` if the note has none. Otherwise it
    /// returns the Unix time of a witness's cosignature, or 0 for a log's signature.
    pub fn verify(&self, key: &VerifierKey) -> Result<Option<u64>, NoteError> {
        self.signatures_of(key).try_fold(None, |newest, signature| {
            let time = key.verify(&self.text, signature);
            Ok(newest.max(Some(time.ok_or_else(|| NoteError::Signature(key.name().into()))?)))
        })
    }

    fn signatures_of(&self, key: &VerifierKey) -> impl Iterator<Item = &[u8]> + use<'_> {
        let (name, id) = (key.name().to_owned(), key.id());
        let own = self.signatures.iter().filter(move |it| it.name == name && it.id == id);
        own.map(|it| &it.bytes[..])
    }
}

impl FromStr for Note {
    type Err = NoteError;

    fn from_str(note: &str) -> Result<Self, NoteError> {
        use NoteError::Malformed;
        if note.len() > Self::BYTES_MAX {
            return Err(Malformed("it is over 128 KiB"));
        }
        if note.contains(|c| c < ' ' && c != '\n') {
            return Err(Malformed("it contains a control character"));
        }
        let (text, lines) = note.rsplit_once("\n\n").ok_or(Malformed("it has no empty line"))?;
        let lines =
            lines.strip_suffix('\n').ok_or(Malformed("it does not end with a signature line"))?;
        let signatures: Option<Vec<_>> = lines.split('\n').map(Signature::parse).collect();
        match signatures {
            None => Err(Malformed("a line after its text is not a signature")),
            Some(all) if all.len() > SIGNATURES_MAX => Err(Malformed("it has over 100 signatures")),
            Some(signatures) => Ok(Self { text: format!("{text}\n"), signatures }),
        }
    }
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.text)?;
        self.signatures.iter().try_for_each(|Signature { name, id, bytes }| {
            writeln!(f, "{DASH}{name} {}", BASE64_STANDARD.encode([&id[..], bytes].concat()))
        })
    }
}

impl Signature {
    fn parse(line: &str) -> Option<Self> {
        let (name, encoded) = line.strip_prefix(DASH)?.split_once(' ')?;
        let decoded = BASE64_STANDARD.decode(encoded).ok()?;
        let (&id, bytes) = decoded.split_first_chunk()?;
        (is_name(name) && !bytes.is_empty()).then(|| Self {
            name: name.into(),
            id,
            bytes: bytes.into(),
        })
    }
}
