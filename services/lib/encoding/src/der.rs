//! Reads and writes the subset of DER that keys, signatures and Fabric-X's signed messages need.
//!
//! The readers leave it to the caller to decide which bytes may follow an element, because Go's
//! parsers differ on that. The writers stream their output into any sink. An element's length
//! precedes its content, so there are also functions that compute sizes in advance.

/// An INTEGER's tag.
pub const INTEGER: u8 = 0x02;
/// A BIT STRING's tag.
pub const BIT_STRING: u8 = 0x03;
/// An OCTET STRING's tag.
pub const OCTET_STRING: u8 = 0x04;
/// An OBJECT IDENTIFIER's tag.
pub const OID: u8 = 0x06;
/// A UTF8String's tag.
pub const UTF8_STRING: u8 = 0x0c;
/// A SEQUENCE's tag.
pub const SEQUENCE: u8 = 0x30;

/// Removes one element from the front of `input`, and returns its content. Returns `None` if the
/// element has another tag, or is not valid DER.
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

/// Removes a positive, minimally encoded INTEGER from the front of `input`, and returns its
/// big-endian bytes without a leading zero.
pub fn read_positive<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    match read(INTEGER, input)? {
        digits @ [0x01..0x80, ..] => Some(digits),
        digits @ [0, 0x80..=0xff, ..] => Some(&digits[1..]),
        _ => None,
    }
}

/// Returns the encoded size of an element whose content has `content` bytes.
#[inline]
pub fn size(content: usize) -> usize {
    2 + content + if content < 0x80 { 0 } else { significant_bytes(content) }
}

/// Writes the tag and length of an element whose content has `content` bytes.
pub fn header(out: &mut impl FnMut(&[u8]), tag: u8, content: usize) {
    if content < 0x80 {
        out(&[tag, content as u8]);
    } else {
        let count = significant_bytes(content);
        out(&[tag, 0x80 | count as u8]);
        out(&content.to_be_bytes()[size_of::<usize>() - count..]);
    }
}

/// Writes a whole element.
pub fn element(out: &mut impl FnMut(&[u8]), tag: u8, content: &[u8]) {
    header(out, tag, content.len());
    out(content);
}

/// Returns the size of the INTEGER element for `value`.
#[inline]
pub fn integer_size(value: i128) -> usize {
    let magnitude_bits = i128::BITS - (value ^ (value >> 127)).leading_zeros();
    size(magnitude_bits as usize / 8 + 1)
}

/// Writes `value` as an INTEGER element, in minimal two's complement.
pub fn integer(out: &mut impl FnMut(&[u8]), value: i128) {
    let content = integer_size(value) - 2;
    element(out, INTEGER, &value.to_be_bytes()[size_of::<i128>() - content..]);
}

/// Returns the element whose content is the concatenation of `parts`.
pub fn write(tag: u8, parts: &[&[u8]]) -> Vec<u8> {
    let mut bytes = Vec::new();
    element(&mut |part| bytes.extend_from_slice(part), tag, &parts.concat());
    bytes
}

/// Returns the INTEGER element for the unsigned big-endian number `digits`.
pub fn write_unsigned(digits: &[u8]) -> Vec<u8> {
    match &digits[digits.iter().take_while(|digit| **digit == 0).count()..] {
        digits @ [0..0x80, ..] => write(INTEGER, &[digits]),
        digits => write(INTEGER, &[&[0], digits]),
    }
}

#[inline]
fn significant_bytes(value: usize) -> usize {
    (usize::BITS - value.leading_zeros()).div_ceil(8) as usize
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn integers_are_minimal_twos_complement() {
        for (value, expected) in [
            (0, "020100"),
            (127, "02017f"),
            (128, "02020080"),
            (-1, "0201ff"),
            (-128, "020180"),
            (-129, "0202ff7f"),
            (u64::MAX.into(), "020900ffffffffffffffff"),
        ] {
            let mut bytes = Vec::new();
            integer(&mut |part| bytes.extend_from_slice(part), value);
            assert_eq!(hex::encode(&bytes), expected);
            assert_eq!(integer_size(value), bytes.len());
        }
    }

    #[test]
    fn lengths_take_the_long_form_from_128() {
        for (content, expected) in [(127, "307f"), (128, "308180"), (256, "30820100")] {
            let mut bytes = Vec::new();
            header(&mut |part| bytes.extend_from_slice(part), SEQUENCE, content);
            assert_eq!(hex::encode(&bytes), expected);
            assert_eq!(size(content), bytes.len() + content);
        }
    }
}
