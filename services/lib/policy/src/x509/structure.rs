//! Checks a certificate's DER structure as strictly as Go does. x509-parser alone accepts many
//! wrong tags.

use selvage_encoding::der::{BIT_STRING, INTEGER, OCTET_STRING, OID, SEQUENCE, read};

const BOOLEAN: u8 = 0x01;
const SET: u8 = 0x31;
const VERSION: u8 = 0xa0;
const UNIQUE_IDS: [u8; 2] = [0x81, 0x82];
const EXTENSIONS: u8 = 0xa3;

/// Returns `None` if the certificate's structure is invalid.
pub(super) fn check(mut der: &[u8]) -> Option<()> {
    let certificate = &mut read(SEQUENCE, &mut der).filter(|_| der.is_empty())?;
    let content = &mut read(SEQUENCE, certificate)?;
    let algorithm = read(SEQUENCE, certificate)?;
    read(OID, &mut &*algorithm)?;
    read(BIT_STRING, certificate)?;

    optional(VERSION, content);
    read(INTEGER, content).filter(|serial| matches!(serial, [0..0x80, ..]))?;
    read(SEQUENCE, content).filter(|inner| *inner == algorithm)?;
    name(read(SEQUENCE, content)?)?;
    let _validity = read(SEQUENCE, content)?;
    name(read(SEQUENCE, content)?)?;
    let _key = read(SEQUENCE, content)?;
    for tag in UNIQUE_IDS {
        optional(tag, content);
    }
    match optional(EXTENSIONS, content) {
        Some(mut extensions) => each(SEQUENCE, read(SEQUENCE, &mut extensions)?, extension),
        None => content.is_empty().then_some(()),
    }
}

fn name(parts: &[u8]) -> Option<()> {
    each(SET, parts, |attributes| each(SEQUENCE, attributes, attribute))
}

fn attribute(mut fields: &[u8]) -> Option<()> {
    read(OID, &mut fields)?;
    let tag = *fields.first()?;
    let text = read(tag, &mut fields)?;
    let is_printable = |c: &u8| c.is_ascii_alphanumeric() || b" '()+,-./:=?*&".contains(c);
    // The tags are UTF8String, NumericString, PrintableString, T61String, IA5String and BMPString.
    let is_valid = match tag {
        0x0c => str::from_utf8(text).is_ok(),
        0x12 => text.iter().all(|c| c.is_ascii_digit() || *c == b' '),
        0x13 => text.iter().all(is_printable),
        0x14 => true,
        0x16 => text.is_ascii(),
        0x1e => text.len() % 2 == 0,
        _ => false,
    };
    is_valid.then_some(())
}

fn extension(mut fields: &[u8]) -> Option<()> {
    read(OID, &mut fields)?;
    let critical = optional(BOOLEAN, &mut fields);
    read(OCTET_STRING, &mut fields)?;
    matches!(critical, None | Some([0 | 0xff])).then_some(())
}

fn optional<'a>(tag: u8, input: &mut &'a [u8]) -> Option<&'a [u8]> {
    input.first().filter(|first| **first == tag).and_then(|_| read(tag, input))
}

fn each(tag: u8, mut list: &[u8], check: impl Fn(&[u8]) -> Option<()>) -> Option<()> {
    while !list.is_empty() {
        check(read(tag, &mut list)?)?;
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use selvage_identity::{Authority, Validity};

    use super::*;
    use selvage_encoding::pem;

    #[test]
    fn wrong_tag_or_text_in_a_name_is_refused() {
        let authority = Authority::new("root", Validity::unlimited());
        let (_, der) = pem::first(authority.certificate_pem().as_bytes()).unwrap();
        check(&der).unwrap();

        // Damage the text, and then the tags of the text, the OID, the attribute and the set.
        let text = der.windows(4).position(|bytes| bytes == b"root").unwrap();
        for at in [text, text - 2, text - 7, text - 9, text - 11] {
            let mut damaged = der.clone();
            damaged[at] ^= 0x80;
            assert_eq!(check(&damaged), None, "byte {at}");
        }
    }
}
