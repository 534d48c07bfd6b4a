//! Reads protobuf fields without copying. As in Go, a field with an unexpected wire type is treated
//! as an unknown field.

use prost::encoding::{self, DecodeContext, WireType};

use self::Value::{Bytes, Number};

const LENGTH_DELIMITED: u8 = WireType::LengthDelimited as u8;

/// Why bytes are not a valid protobuf message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    /// A field's key, varint or length is malformed.
    #[error("it is not valid protobuf")]
    Encoding,
    /// A string field is not UTF-8.
    #[error("a string in it is not UTF-8")]
    Text,
}

/// The schema against which the content of a length-delimited field is validated.
#[derive(Clone, Copy)]
pub(crate) enum Shape {
    Anything,
    Text,
    /// A nested message, with the shapes of its fields from number 1 up. Later fields are not
    /// checked.
    Message(&'static [Shape]),
}

impl Shape {
    pub(crate) fn check(self, mut content: &[u8]) -> Result<(), DecodeError> {
        match self {
            Self::Anything => {}
            Self::Text => _ = str::from_utf8(content).map_err(|_| DecodeError::Text)?,
            Self::Message(shapes) => {
                while !content.is_empty() {
                    if let (number, Bytes(part)) =
                        field(&mut content).ok_or(DecodeError::Encoding)?
                        && let Some(shape) = shapes.get(number as usize - 1)
                    {
                        shape.check(part)?;
                    }
                }
            }
        }
        Ok(())
    }
}

/// Calls `visit` with the content of each field that `path` leads to. `path` has the number of one
/// length-delimited field for each level of nesting. Malformed parts are skipped.
pub fn for_each_field<'a>(mut message: &'a [u8], path: &[u32], visit: &mut impl FnMut(&'a [u8])) {
    let Some((wanted, deeper)) = path.split_first() else { return visit(message) };
    while let Some((number, value)) = field(&mut message) {
        if let Bytes(part) = value
            && number == *wanted
        {
            for_each_field(part, deeper, visit);
        }
    }
}

pub(crate) enum Value<'a> {
    Number(u64),
    Bytes(&'a [u8]),
    Other,
}

/// Removes the next field from `rest`, and returns its number and value. Returns `None` at the end,
/// or if the field is malformed.
#[inline(always)]
pub(crate) fn field<'a>(rest: &mut &'a [u8]) -> Option<(u32, Value<'a>)> {
    let all: &'a [u8] = rest;
    match *all {
        [] => None,
        // Fast path: most fields have a one-byte key and a one-byte length.
        [key @ 8..0x80, length @ ..0x80, ref after @ ..] if key & 7 == LENGTH_DELIMITED => {
            let part;
            (part, *rest) = after.split_at_checked(length.into())?;
            Some(((key >> 3).into(), Bytes(part)))
        }
        _ => any_field(rest),
    }
}

fn any_field<'a>(rest: &mut &'a [u8]) -> Option<(u32, Value<'a>)> {
    let (number, wire_type) = encoding::decode_key(rest).ok()?;
    let value = match wire_type {
        WireType::Varint => Number(encoding::decode_varint(rest).ok()?),
        WireType::LengthDelimited => {
            let length = encoding::decode_varint(rest).ok()?.try_into().ok()?;
            Bytes(rest.split_off(..length)?)
        }
        _ => {
            encoding::skip_field(wire_type, number, rest, DecodeContext::default()).ok()?;
            Value::Other
        }
    };
    Some((number, value))
}

pub(crate) fn fields(mut message: &[u8]) -> impl Iterator<Item = (u32, Value<'_>)> {
    std::iter::from_fn(move || field(&mut message))
}

/// Returns the content of each length-delimited field numbered `wanted`.
pub(crate) fn parts(message: &[u8], wanted: u32) -> impl Iterator<Item = &[u8]> {
    fields(message).filter_map(move |field| match field {
        (number, Bytes(part)) if number == wanted => Some(part),
        _ => None,
    })
}
