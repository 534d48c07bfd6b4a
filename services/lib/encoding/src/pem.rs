//! PEM, read by the rules of Go's `encoding/pem`, because verdicts on transactions depend on them.
//!
//! Pass a file that a person supplies through [`normalize`] first. Never normalize PEM that comes
//! from a block, or a verdict could differ from Fabric-X's.

use base64::{
    Engine, alphabet,
    engine::{GeneralPurpose, GeneralPurposeConfig},
};

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true),
);

/// The width of a line of base64 that [`encode`] writes.
const LINE_CHARS: usize = 64;

/// A block's label, such as `CERTIFICATE`, and its decoded content.
pub type Block<'a> = (&'a [u8], Vec<u8>);

/// A block that begins but cannot be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Damaged {
    /// The END line is missing, or has another label.
    #[error("a PEM block has no END line that matches its BEGIN line")]
    Unterminated,
    /// The content does not decode.
    #[error("the content of a PEM block is not base64")]
    Base64,
}

/// Returns the first intact block. As in Go, damaged blocks before it are skipped.
pub fn first(text: &[u8]) -> Option<Block<'_>> {
    blocks(text).find_map(Result::ok)
}

/// Returns each block in order. Text outside the blocks is ignored.
pub fn blocks(text: &[u8]) -> impl Iterator<Item = Result<Block<'_>, Damaged>> {
    const BEGIN: &[u8] = b"-----BEGIN ";
    let mut lines = text.split(|byte| *byte == b'\n').map(trim_end).peekable();
    std::iter::from_fn(move || {
        let label = lines.find_map(|line| line.strip_prefix(BEGIN)?.strip_suffix(b"-----"))?;
        let (mut base64, mut in_headers) = (Vec::new(), true);
        while let Some(line) = lines.next_if(|line| !line.starts_with(BEGIN)) {
            if let Some(rest) = line.strip_prefix(b"-----END ") {
                if rest.strip_suffix(b"-----") != Some(label) {
                    break;
                }
                let content = BASE64.decode(&base64).or(Err(Damaged::Base64));
                return Some(content.map(|content| (label, content)));
            }
            in_headers &= line.contains(&b':');
            if !in_headers {
                base64.extend(line.iter().filter(|byte| !matches!(byte, b' ' | b'\t' | b'\r')));
            }
        }
        Some(Err(Damaged::Unterminated))
    })
}

/// Undoes what editors and `cat` do to PEM files: byte order marks, indentation, other line endings,
/// and files that were joined without a line break.
pub fn normalize(text: &str) -> Vec<u8> {
    let text = text.replace("\r\n", "\n").replace("----------BEGIN ", "-----\n-----BEGIN ");
    let lines = text.split(['\n', '\r', '\u{feff}']).map(str::trim);
    lines.collect::<Vec<_>>().join("\n").into()
}

/// Returns one block in the form that Go and OpenSSL write.
pub fn encode(label: &str, content: &[u8]) -> String {
    let lines = content.chunks(LINE_CHARS / 4 * 3).map(|chunk| BASE64.encode(chunk) + "\n");
    format!("-----BEGIN {label}-----\n{}-----END {label}-----\n", lines.collect::<String>())
}

fn trim_end(line: &[u8]) -> &[u8] {
    let mut line = line.strip_suffix(b"\r").unwrap_or(line);
    while let [rest @ .., b' ' | b'\t'] = line {
        line = rest;
    }
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn first_sound_block_is_read_whatever_surrounds_it() {
        for text in [
            "-----BEGIN A-----\naGk=\n-----END A-----",
            "note\n-----BEGIN A----- \r\nKey: value\r\n\r\na G\r\nk=\r\n-----END A-----\r\nnote",
            "-----BEGIN B-----\n*\n-----END B-----\n-----BEGIN A-----\naGl=\n-----END A-----\n",
        ] {
            assert_eq!(first(text.as_bytes()), Some((&b"A"[..], b"hi".to_vec())), "{text}");
        }
    }

    #[test]
    fn damaged_blocks_are_reported_and_hide_no_later_block() {
        let good = encode("A", &[7; 100]);
        let text = format!("-----BEGIN A-----\n*\n-----END A-----\n-----BEGIN B-----\n{good}");
        let expected =
            [Err(Damaged::Base64), Err(Damaged::Unterminated), Ok((&b"A"[..], vec![7; 100]))];
        assert_eq!(blocks(text.as_bytes()).collect::<Vec<_>>(), expected);
        assert_eq!(good.lines().nth(1).unwrap().len(), LINE_CHARS);
    }

    #[test]
    fn edited_and_joined_files_lose_no_block() {
        let one = encode("A", b"hi");
        let edits = [
            one.replace('\n', "\r"),
            one.trim().into(),
            one.replace('\n', "\r\n  "),
            format!("\u{feff}{one}"),
        ];
        let text = normalize(&edits.concat());
        assert_eq!(blocks(&text).collect::<Vec<_>>(), vec![Ok((&b"A"[..], b"hi".to_vec())); 4]);
    }

    #[test]
    fn damaged_block_is_not_read() {
        for text in [
            " -----BEGIN A-----\naGk=\n-----END A-----",
            "-----BEGIN A-----\naGk=\n-----END B-----",
            "-----BEGIN A-----\naGk\n-----END A-----",
            "-----BEGIN A-----\naGk=\n-----END A-----x",
        ] {
            assert_eq!(first(text.as_bytes()), None, "{text}");
        }
    }
}
