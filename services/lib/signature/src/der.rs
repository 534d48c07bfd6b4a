//! The little of DER that keys and signatures need. Which bytes may follow an element is the
//! caller's decision, because Go's parsers differ on it.

/// An INTEGER's tag.
pub const INTEGER: u8 = 0x02;
/// A BIT STRING's tag.
pub const BIT_STRING: u8 = 0x03;
/// An OBJECT IDENTIFIER's tag.
pub const OID: u8 = 0x06;
/// A SEQUENCE's tag.
pub const SEQUENCE: u8 = 0x30;

/// Takes one element off the front of `input`, and gives its content.
pub fn read<'a>(tag: u8, input: &mut &'a [u8]) -> Option<&'a [u8]> {
    input.split_off_first().filter(|first| **first == tag)?;
    let length = match *input.split_off_first()? {
        short @ ..=0x7f => short.into(),
        long @ 0x81..=0x84 => {
            let digits = input.split_off(..usize::from(long & 0x7f))?;
            let length = digits.iter().fold(0, |n, digit| n << 8 | usize::from(*digit));
            (digits[0] != 0 && length >= 0x80).then_some(length)?
        }
        _ => return None,
    };
    input.split_off(..length)
}

/// Takes a minimal, positive INTEGER off the front of `input`, and gives its significant digits.
pub(crate) fn read_positive<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    match read(INTEGER, input)? {
        digits @ [0x01..0x80, ..] => Some(digits),
        digits @ [0, 0x80..=0xff, ..] => Some(&digits[1..]),
        _ => None,
    }
}

/// An element whose content is `parts`.
pub fn write(tag: u8, parts: &[&[u8]]) -> Vec<u8> {
    let content = parts.concat();
    let length = content.len().to_be_bytes();
    let digits = significant(&length);
    match content.len() {
        short @ ..0x80 => [&[tag, short as u8], &content[..]].concat(),
        _ => [&[tag, 0x80 | digits.len() as u8], digits, &content].concat(),
    }
}

/// The INTEGER with these big-endian digits.
pub(crate) fn write_unsigned(digits: &[u8]) -> Vec<u8> {
    match significant(digits) {
        digits @ [0..0x80, ..] => write(INTEGER, &[digits]),
        digits => write(INTEGER, &[&[0], digits]),
    }
}

fn significant(digits: &[u8]) -> &[u8] {
    &digits[digits.iter().take_while(|digit| **digit == 0).count()..]
}
