//! Zero-copy views of `TxWithRef` and `VcTx`, the two messages that carry transactions through a
//! committer.
//!
//! The coordinator and the VC look at each key only once, and decoding the whole message for that
//! would take several times the time and memory. A view accepts the same bytes as
//! [`selvage_proto::decode`], and reads the same values from them.

use prost::{
    Message,
    encoding::{self, WireType},
};
use selvage_proto::committerpb::TxRef;

use crate::{
    BlockNumber, Height, Status, TxId, Version,
    wire::{
        Shape,
        Value::{Bytes, Number},
        fields, parts,
    },
};

pub use crate::wire::DecodeError;

const TX_WITH_REF: Shape = Shape::Message(&[REF, Shape::Message(&[NAMESPACE, ENDORSEMENTS])]);
const VC_TX: Shape = Shape::Message(&[REF, NAMESPACE]);
const REF: Shape = Shape::Message(&[Shape::Anything, Shape::Anything, Shape::Text]);
const NAMESPACE: Shape = Shape::Message(&[Shape::Text, Shape::Anything, ROW, ROW, ROW]);
const ROW: Shape = Shape::Message(&[]);
const ENDORSEMENTS: Shape = Shape::Message(&[Shape::Message(&[Shape::Anything, IDENTITY])]);
const IDENTITY: Shape = Shape::Message(&[Shape::Text, Shape::Anything, Shape::Text]);

/// A view of an encoded `TxWithRef`, the message that a verifier receives.
#[derive(Clone, Copy, Debug)]
pub struct VerifierTxView<'a>(&'a [u8]);

/// A view of an encoded `VcTx`, the message that a VC receives.
#[derive(Clone, Copy, Debug)]
pub struct VcTxView<'a>(&'a [u8]);

/// A view of a `TxRef`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ref<'a> {
    /// The transaction's position in the chain.
    pub height: Height,
    /// The transaction's id.
    pub id: TxId<'a>,
}

/// A view of a `TxNamespace`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Namespace<'a> {
    /// The namespace's id.
    pub id: &'a str,
    /// The version of the namespace's policy that the client saw.
    pub version: Version,
    encoded: &'a [u8],
}

/// A view of a `Read`, a `ReadWrite` or a `Write`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Row<'a> {
    /// The key.
    pub key: &'a [u8],
    /// The version read, if any.
    pub version: Option<Version>,
    /// The value written, if any.
    pub value: &'a [u8],
}

impl<'a> VerifierTxView<'a> {
    /// Validates all of `encoded`, so that a verifier is certain to be able to decode it.
    pub fn new(encoded: &'a [u8]) -> Result<Self, DecodeError> {
        TX_WITH_REF.check(encoded).map(|()| Self(encoded))
    }

    /// Skips validation, for bytes that [`VerifierTxView::new`] has already accepted.
    pub fn again(encoded: &'a [u8]) -> Self {
        Self(encoded)
    }

    /// Returns the whole encoded message.
    pub fn encoded(self) -> &'a [u8] {
        self.0
    }

    /// Returns the `ref` field, decoded strictly. Fabric-X's services echo it unchanged in their
    /// responses, where a field of the wrong wire type would fail to decode.
    pub fn tx(self) -> Result<Option<TxRef>, DecodeError> {
        let mut found = None;
        for part in parts(self.0, 1) {
            let tx = found.get_or_insert_with(TxRef::default);
            tx.merge(part).map_err(|_| DecodeError::Encoding)?;
        }
        Ok(found)
    }

    /// Returns the transaction's namespaces.
    pub fn namespaces(self) -> impl Iterator<Item = Namespace<'a>> {
        self.encoded_namespaces().map(Namespace::new)
    }

    /// Returns an encoded `VcTx` with the same `ref` and namespaces.
    pub fn for_vc(self) -> Vec<u8> {
        let refs = || parts(self.0, 1).map(|part| (1, part));
        let all = || refs().chain(self.encoded_namespaces().map(|part| (2, part)));
        let size =
            |(_, part): (u32, &[u8])| 1 + prost::length_delimiter_len(part.len()) + part.len();
        let mut encoded = Vec::with_capacity(all().map(size).sum());
        all().for_each(|(number, part)| {
            encoding::encode_key(number, WireType::LengthDelimited, &mut encoded);
            encoding::encode_varint(part.len() as u64, &mut encoded);
            encoded.extend_from_slice(part);
        });
        encoded
    }

    fn encoded_namespaces(self) -> impl Iterator<Item = &'a [u8]> {
        parts(self.0, 2).flat_map(|content| parts(content, 1))
    }
}

impl<'a> VcTxView<'a> {
    /// Validates all of `encoded`.
    pub fn new(encoded: &'a [u8]) -> Result<Self, DecodeError> {
        VC_TX.check(encoded).map(|()| Self(encoded))
    }

    /// Returns the `ref` field.
    pub fn tx(self) -> Option<Ref<'a>> {
        Ref::of(self.0)
    }

    /// Returns the transaction's namespaces.
    pub fn namespaces(self) -> impl Iterator<Item = Namespace<'a>> {
        parts(self.0, 2).map(Namespace::new)
    }

    /// Returns `prelim_invalid_tx_status`, which is set if the transaction has already been
    /// rejected.
    pub fn preliminary_status(self) -> Option<Status> {
        fields(self.0).fold(None, |status, field| match field {
            (3, Number(number)) => Some(Status(number as i32)),
            _ => status,
        })
    }
}

impl<'a> Ref<'a> {
    /// Reads the `TxRef` in field 1 of `message`. If the field is repeated, its occurrences are
    /// merged.
    fn of(message: &'a [u8]) -> Option<Self> {
        let mut found = None;
        for part in parts(message, 1) {
            let tx = found.get_or_insert_with(Self::default);
            for field in fields(part) {
                match field {
                    (1, Number(block)) => tx.height.block = BlockNumber(block),
                    (2, Number(index)) => tx.height.index = index as u32,
                    (3, Bytes(id)) => tx.id = TxId(text(id)),
                    _ => {}
                }
            }
        }
        found
    }
}

impl From<Ref<'_>> for TxRef {
    fn from(tx: Ref<'_>) -> Self {
        tx.height.tx_ref(tx.id)
    }
}

impl<'a> Namespace<'a> {
    fn new(encoded: &'a [u8]) -> Self {
        let mut namespace = Self { encoded, ..Self::default() };
        for field in fields(encoded) {
            match field {
                (1, Bytes(id)) => namespace.id = text(id),
                (2, Number(version)) => namespace.version = Version(version),
                _ => {}
            }
        }
        namespace
    }

    /// Returns the keys that are only read.
    pub fn reads_only(self) -> impl Iterator<Item = Row<'a>> {
        parts(self.encoded, 3).map(|read| Row::new(read, Some(2), None))
    }

    /// Returns the keys that are both read and written.
    pub fn read_writes(self) -> impl Iterator<Item = Row<'a>> {
        parts(self.encoded, 4).map(|both| Row::new(both, Some(2), Some(3)))
    }

    /// Returns the keys that are written without being read.
    pub fn blind_writes(self) -> impl Iterator<Item = Row<'a>> {
        parts(self.encoded, 5).map(|write| Row::new(write, None, Some(2)))
    }
}

impl<'a> Row<'a> {
    /// Reads a row. `version_at` and `value_at` are the field numbers in its message type.
    #[inline]
    fn new(encoded: &'a [u8], version_at: Option<u32>, value_at: Option<u32>) -> Self {
        let mut row = Self::default();
        for field in fields(encoded) {
            match field {
                (1, Bytes(key)) => row.key = key,
                (at, Number(version)) if Some(at) == version_at => {
                    row.version = Some(Version(version))
                }
                (at, Bytes(value)) if Some(at) == value_at => row.value = value,
                _ => {}
            }
        }
        row
    }
}

fn text(checked: &[u8]) -> &str {
    str::from_utf8(checked).expect("the message's strings were validated with the view")
}
