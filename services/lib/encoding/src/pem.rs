//! Reads and writes PEM. Reading follows the rules of Go's `encoding/pem`, because transaction
//! statuses depend on them.
//!
//! Pass a file that a user supplies through [`normalize`] first. Never normalize PEM that comes
//! from a block, or a status could differ from Fabric-X's.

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

/// A block that has a BEGIN line but cannot be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a PEM block labelled {label:?} {fault}")]
pub struct Damaged {
    /// The label in the block's BEGIN line.
    pub label: String,
    /// What is wrong with the block.
    pub fault: Fault,
}

/// The ways in which a block can be [`Damaged`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    /// The END line is missing, or has another label.
    #[error("has no matching END line")]
    Unterminated,
    /// The content cannot be decoded.
    #[error("is not valid base64")]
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
        let damaged = |fault| Damaged { label: String::from_utf8_lossy(label).into(), fault };
        let (mut base64, mut in_headers) = (Vec::new(), true);
        while let Some(line) = lines.next_if(|line| !line.starts_with(BEGIN)) {
            if let Some(rest) = line.strip_prefix(b"-----END ") {
                if rest.strip_suffix(b"-----") != Some(label) {
                    break;
                }
                let content = BASE64.decode(&base64).map_err(|_| damaged(Fault::Base64));
                return Some(content.map(|content| (label, content)));
            }
            in_headers &= line.contains(&b':');
            if !in_headers {
                base64.extend(line.iter().filter(|byte| !matches!(byte, b' ' | b'\t' | b'\r')));
            }
        }
        Some(Err(damaged(Fault::Unterminated)))
    })
}

/// Rewrites a user's PEM file into the strict form that [`blocks`] reads.
///
/// It tolerates byte order marks, any whitespace and line endings, missing base64 padding, and
/// BEGIN or END markers that share a line with other text. Lines that start with `#` are dropped.
pub fn normalize(text: &str) -> Vec<u8> {
    let (mut normal, mut digits) = (String::new(), 0_usize);
    let lines = text.split(['\n', '\r', '\u{feff}']).map(str::trim);
    for mut rest in lines.filter(|line| !line.starts_with('#')) {
        while !rest.is_empty() {
            let (content, marker, after) = split_at_marker(rest).unwrap_or((rest, "", ""));
            let content = content.replace(char::is_whitespace, "");
            // A line with a colon is a header, and not base64.
            digits += if content.contains(':') { 0 } else { content.len() };
            let is_end = marker.starts_with("-----END ");
            let padding = if is_end { digits.next_multiple_of(4) - digits } else { 0 };
            for line in [&content, &"=="[..padding.min(2)], marker] {
                if !line.is_empty() {
                    normal.extend([line, "\n"]);
                }
            }
            if !marker.is_empty() {
                digits = 0;
            }
            rest = after.trim_start();
        }
    }
    normal.into()
}

/// Splits a line around its first BEGIN or END marker.
///
/// Only a key may begin in the middle of a line. A certificate with text before its BEGIN marker
/// may be a CA that somebody has commented out, and must not become trusted.
fn split_at_marker(line: &str) -> Option<(&str, &str, &str)> {
    const DASHES: &str = "-----";
    let start = ["-----BEGIN ", "-----END "].into_iter().filter_map(|it| line.find(it)).min()?;
    let (words, after) = line[start + DASHES.len()..].split_once(DASHES)?;
    let is_marker = start == 0 || words.starts_with("END ") || words.ends_with(" KEY");
    is_marker.then(|| (&line[..start], &line[start..line.len() - after.len()], after))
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
        let damaged = |label: &str, fault| Err(Damaged { label: label.into(), fault });
        let expected = [
            damaged("A", Fault::Base64),
            damaged("B", Fault::Unterminated),
            Ok((&b"A"[..], vec![7; 100])),
        ];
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

    /// Release 0.1.0 accepted each of these in a key file or in a TLS file.
    #[test]
    fn loosely_written_key_is_read() {
        for text in [
            "-----BEGIN A KEY----- aG k= -----END A KEY-----",
            "-----BEGIN A KEY-----aGk=-----END A KEY-----",
            "key: \"-----BEGIN A KEY-----\naGk=\n-----END A KEY-----\"",
            "-----BEGIN A KEY-----\naGk=\n-----END A KEY----- # ours",
            "-----BEGIN A KEY-----\naG\u{a0}k=\n-----END A KEY-----\0",
            "-----BEGIN A KEY-----\naGk\n-----END A KEY-----",
            "-----BEGIN A KEY-----\r\nA: b\r\nC: d\r\n\r\naGk=\r\n-----END A KEY-----",
        ] {
            let read = normalize(text);
            assert_eq!(first(&read), Some((&b"A KEY"[..], b"hi".to_vec())), "{text}");
        }
    }

    #[test]
    fn commented_out_block_stays_out() {
        for (comment, label) in [("# ", "CERTIFICATE"), ("old ", "CERTIFICATE"), ("#", "A KEY")] {
            let text = normalize(&format!("{comment}{}", encode(label, b"hi")));
            assert_eq!(blocks(&text).count(), 0, "{comment}{label}");
        }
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
