//! Structure-aware mutations. Changing a byte of nested data usually just breaks the outermost
//! length. So these functions take protobuf, PEM and DER apart, change one part, and encode the
//! whole again.

use base64::{Engine, prelude::BASE64_STANDARD};
use prost::encoding::{self, DecodeContext, WireType};
use rand::{RngExt, seq::IndexedRandom};
use selvage_encoding::der;

use super::Rng;

const NUMBERS: [u64; 10] =
    [0, 1, 2, 3, 0x7f, 0x80, i32::MAX as u64, u32::MAX as u64, 1 << 63, u64::MAX];
/// Fragments of JSON, names and length fields to insert, separated by `|`.
const WORDS: &[u8] = b"null|true|[]|{}|\"\"|[[[[[[|]]|{\"a\":|,|:|\"|\\|\\u0000|\\ud83d|\\ude00|\\u0301|\
    \xef\xbb\xbf|\xff\xfe|\xc3\xa9|-0|-|.0|e-7|e16|e308|E-400|99999999999999999999|_meta|_config|\
    /Channel/|NONE|BLS|EDDSA|\n|\r\n|=|\0|\x80|\x84\xff\xff\xff\xff|\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01";

/// Returns `input` with one mutation, which may copy bytes from `other`.
pub(super) fn any(input: &[u8], other: &[u8], rng: &mut Rng) -> Vec<u8> {
    let structured = rng.random_ratio(19, 20).then(|| {
        pem(input, other, rng)
            .or_else(|| asn1(input, other, rng))
            .or_else(|| protobuf(input, other, rng))
    });
    structured.flatten().unwrap_or_else(|| bytes(input, other, rng))
}

fn bytes(input: &[u8], other: &[u8], rng: &mut Rng) -> Vec<u8> {
    let mut piece = |of: &[u8]| {
        let (start, longest) = (rng.random_range(0..=of.len()), 1 << rng.random_range(0..8));
        start..of.len().min(start + rng.random_range(0..=longest))
    };
    let (range, borrowed, mut output) = (piece(input), piece(other), input.to_vec());
    let words: Vec<_> = WORDS.split(|byte| *byte == b'|').collect();
    let word = words.choose(rng).unwrap().to_vec();
    match (rng.random_range(0..10), output.get_mut(range.start)) {
        (0 | 1, Some(byte)) => *byte ^= 1 << rng.random_range(0..8),
        (2, Some(byte)) => *byte = rng.random(),
        (3, _) => output.truncate(range.start),
        (4, _) => output[range].fill(0),
        (5, _) => _ = output.drain(range),
        (6, _) => _ = output.splice(range.clone(), input[range].repeat(rng.random_range(2..20))),
        (7, _) => _ = output.splice(range, other[borrowed].to_vec()),
        (8, _) => _ = output.splice(range, word),
        _ => _ = output.splice(range.start..range.start, word),
    }
    output
}

/// Removes, repeats or moves one of `parts`, or replaces it with the result of `change`. Longer
/// parts are chosen more often.
fn edit(
    parts: &[&[u8]],
    rng: &mut Rng,
    change: impl FnOnce(&[u8], &mut Rng) -> Option<Vec<u8>>,
) -> Option<Vec<u8>> {
    let mut parts = parts.to_vec();
    let places = Vec::from_iter(0..parts.len());
    let at = *places.choose_weighted(rng, |at| parts[*at].len().isqrt()).ok()?;
    let (part, elsewhere, changed) = (parts[at], *places.choose(rng)?, change(parts[at], rng)?);
    match rng.random_range(0..30) {
        0 => _ = parts.remove(at),
        1 => parts.insert(elsewhere, part),
        2 => parts.insert(elsewhere, &changed),
        3 => parts.swap(at, elsewhere),
        _ => parts[at] = &changed,
    }
    Some(parts.concat())
}

/// Splits `input` into parts by calling `skip` repeatedly. Returns `None` if `skip` fails.
fn split(mut input: &[u8], skip: impl Fn(&mut &[u8]) -> Option<()>) -> Option<Vec<&[u8]>> {
    let mut parts = Vec::new();
    while !input.is_empty() {
        let rest = input;
        skip(&mut input)?;
        parts.push(&rest[..rest.len() - input.len()]);
    }
    Some(parts)
}

fn protobuf(input: &[u8], other: &[u8], rng: &mut Rng) -> Option<Vec<u8>> {
    let fields = split(input, |input| {
        let (number, kind) = encoding::decode_key(input).ok()?;
        encoding::skip_field(kind, number, input, DecodeContext::default()).ok()
    });
    edit(&fields?, rng, |mut field, rng| {
        let ((number, kind), mut output) = (encoding::decode_key(&mut field).ok()?, Vec::new());
        let number = if rng.random_ratio(1, 40) { rng.random_range(1..8) } else { number };
        if kind == WireType::LengthDelimited && rng.random_ratio(39, 40) {
            encoding::decode_varint(&mut field).ok()?;
            encoding::bytes::encode(number, &any(field, other, rng), &mut output);
        } else {
            encoding::uint64::encode(number, NUMBERS.choose(rng)?, &mut output);
        }
        Some(output)
    })
}

fn asn1(input: &[u8], other: &[u8], rng: &mut Rng) -> Option<Vec<u8>> {
    // Protobuf often parses as DER too, but seldom starts with these tags.
    input.first().filter(|tag| matches!(tag, 1..=6 | 0x30 | 0x31 | 0xa0..=0xa3))?;
    let elements = split(input, |input| der::read(*input.first()?, input).map(drop));
    edit(&elements?, rng, |mut element, rng| {
        let tag = if rng.random_ratio(1, 30) { rng.random_range(0..0x32) } else { element[0] };
        Some(der::write(tag, &[&any(der::read(element[0], &mut element)?, other, rng)]))
    })
}

fn pem(input: &[u8], other: &[u8], rng: &mut Rng) -> Option<Vec<u8>> {
    let text = str::from_utf8(input).ok().filter(|text| text.starts_with("-----BEGIN"))?;
    let (begin, rest) = text.split_once('\n')?;
    let (body, end) = rest.split_once("-----END")?;
    let content = any(&BASE64_STANDARD.decode(body.replace('\n', "")).ok()?, other, rng);
    Some(format!("{begin}\n{}\n-----END{end}", BASE64_STANDARD.encode(content)).into())
}
