//! The little of DER that Fabric-X signs, written front to back into any sink.
//!
//! A length precedes its content, so each element has a function for its size too.

pub(crate) const INTEGER: u8 = 0x02;
pub(crate) const OCTET_STRING: u8 = 0x04;
pub(crate) const UTF8_STRING: u8 = 0x0c;
pub(crate) const SEQUENCE: u8 = 0x30;

/// The size of an element whose content has `content` bytes.
pub(crate) fn size(content: usize) -> usize {
    2 + content + if content < 0x80 { 0 } else { significant_bytes(content) }
}

pub(crate) fn header(out: &mut impl FnMut(&[u8]), tag: u8, content: usize) {
    if content < 0x80 {
        out(&[tag, content as u8]);
    } else {
        let count = significant_bytes(content);
        out(&[tag, 0x80 | count as u8]);
        out(&content.to_be_bytes()[size_of::<usize>() - count..]);
    }
}

pub(crate) fn element(out: &mut impl FnMut(&[u8]), tag: u8, content: &[u8]) {
    header(out, tag, content.len());
    out(content);
}

pub(crate) fn integer_size(value: i128) -> usize {
    let magnitude_bits = i128::BITS - (value ^ (value >> 127)).leading_zeros();
    size(magnitude_bits as usize / 8 + 1)
}

/// Writes `value` in minimal two's complement.
pub(crate) fn integer(out: &mut impl FnMut(&[u8]), value: i128) {
    let content = integer_size(value) - 2;
    element(out, INTEGER, &value.to_be_bytes()[size_of::<i128>() - content..]);
}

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
