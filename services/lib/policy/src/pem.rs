//! PEM as Go reads it: text around a block is ignored, and a damaged block is passed over.

use base64::{
    Engine, alphabet,
    engine::{GeneralPurpose, GeneralPurposeConfig},
};

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true),
);

/// The label and content of the first sound block.
pub(crate) fn first(text: &[u8]) -> Option<(&[u8], Vec<u8>)> {
    let mut open = None;
    let mut base64 = Vec::new();
    let mut in_headers = false;
    for line in text.split(|byte| *byte == b'\n').map(trim_end) {
        if let Some(rest) = line.strip_prefix(b"-----BEGIN ") {
            open = rest.strip_suffix(b"-----");
            base64.clear();
            in_headers = true;
        } else if let Some(rest) = line.strip_prefix(b"-----END ") {
            if let Some(label) = open.take()
                && rest.strip_suffix(b"-----") == Some(label)
                && let Ok(content) = BASE64.decode(&base64)
            {
                return Some((label, content));
            }
        } else if !(in_headers && line.contains(&b':')) {
            in_headers = false;
            base64.extend(line.iter().filter(|byte| !matches!(byte, b' ' | b'\t' | b'\r')));
        }
    }
    None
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
