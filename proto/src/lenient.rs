//! Decodes protobuf as leniently as Go's library does.
//!
//! A transaction's status depends on whether its bytes decode, so every committer must agree on
//! that. Go skips a known field that has the wrong wire type, whereas prost rejects the whole
//! message.

use bytes::{Buf, Bytes};
use prost::{
    DecodeError, Message, Name,
    encoding::{self, DecodeContext, WireType},
};
use prost_types::{
    FieldDescriptorProto,
    field_descriptor_proto::{Label, Type},
};

/// prost's own limit on nested messages.
const DEPTH_MAX: usize = 100;

/// Decodes bytes that come from a ledger. Use this wherever the outcome can decide a status.
pub fn decode<M: Message + Name + Default>(bytes: Bytes) -> Result<M, DecodeError> {
    M::decode(bytes.clone()).or_else(|refusal| {
        let kept = known_fields(&format!(".{}", M::full_name()), &bytes, 0).ok_or(refusal)?;
        M::decode(Bytes::from(kept))
    })
}

/// Copies the fields of `message` that have their declared wire type. Returns `None` if `bytes` are
/// malformed.
fn known_fields(message: &str, mut bytes: &[u8], depth: usize) -> Option<Vec<u8>> {
    let fields = crate::schema::fields(message).filter(|_| depth <= DEPTH_MAX)?;
    let mut kept = Vec::with_capacity(bytes.len());
    while bytes.has_remaining() {
        let (number, wire_type) = encoding::decode_key(&mut bytes).ok()?;
        let rest = bytes;
        encoding::skip_field(wire_type, number, &mut bytes, DecodeContext::default()).ok()?;
        let mut value = &rest[..rest.len() - bytes.len()];

        let Some(field) = fields.iter().find(|f| fits(f, number, wire_type)) else {
            continue;
        };
        encoding::encode_key(number, wire_type, &mut kept);
        if field.r#type() == Type::Message {
            encoding::decode_varint(&mut value).ok()?;
            let inner = known_fields(field.type_name(), value, depth + 1)?;
            encoding::encode_varint(inner.len() as u64, &mut kept);
            kept.extend(inner);
        } else {
            kept.extend(value);
        }
    }
    Some(kept)
}

fn fits(field: &FieldDescriptorProto, number: u32, wire_type: WireType) -> bool {
    let declared = match field.r#type() {
        Type::Bytes | Type::String | Type::Message => WireType::LengthDelimited,
        Type::Double | Type::Fixed64 | Type::Sfixed64 => WireType::SixtyFourBit,
        Type::Float | Type::Fixed32 | Type::Sfixed32 => WireType::ThirtyTwoBit,
        _ => WireType::Varint,
    };
    let packed = field.label() == Label::Repeated && wire_type == WireType::LengthDelimited;
    field.number() as u32 == number && (wire_type == declared || packed)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::applicationpb::Tx;

    #[test]
    fn field_of_the_wrong_wire_type_is_skipped_at_any_depth() {
        // First `namespaces` as a varint. Then a namespace with `ns_version` as bytes, and `ns_id`
        // "a".
        let bytes = Bytes::from_static(b"\x08\x01\x0a\x06\x12\x01\x07\x0a\x01a");
        assert!(Tx::decode(bytes.clone()).is_err());

        let tx: Tx = decode(bytes).unwrap();
        assert_eq!(tx.namespaces.len(), 1);
        assert_eq!(tx.namespaces[0].ns_id, "a");
        assert_eq!(tx.namespaces[0].ns_version, 0);
    }

    #[test]
    fn broken_bytes_and_bad_text_are_still_refused() {
        for bytes in [&b"\x08\x01\x0a\x05\x0a"[..], b"\x08\x01\x0a\x03\x0a\x01\xff"] {
            assert!(decode::<Tx>(Bytes::from_static(bytes)).is_err());
        }
    }
}
