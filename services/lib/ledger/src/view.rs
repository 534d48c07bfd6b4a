//! Transactions read in place, in the two messages that carry them through a committer.
//!
//! The coordinator and the VC look at each key once. Decoding for that would take several times the
//! time and the memory. A view accepts the same bytes as [`selvage_proto::decode`], and reads the
//! same values from them.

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

pub use crate::wire::Broken;

const TX_WITH_REF: Shape = Shape::Message(&[REF, Shape::Message(&[NAMESPACE, ENDORSEMENTS])]);
const VC_TX: Shape = Shape::Message(&[REF, NAMESPACE]);
const REF: Shape = Shape::Message(&[Shape::Anything, Shape::Anything, Shape::Text]);
const NAMESPACE: Shape = Shape::Message(&[Shape::Text, Shape::Anything, ROW, ROW, ROW]);
const ROW: Shape = Shape::Message(&[]);
const ENDORSEMENTS: Shape = Shape::Message(&[Shape::Message(&[Shape::Anything, IDENTITY])]);
const IDENTITY: Shape = Shape::Message(&[Shape::Text, Shape::Anything, Shape::Text]);

/// A `TxWithRef`.
#[derive(Clone, Copy, Debug)]
pub struct ForVerifier<'a>(&'a [u8]);

/// A `VcTx`.
#[derive(Clone, Copy, Debug)]
pub struct ForVc<'a>(&'a [u8]);

/// A `TxRef`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ref<'a> {
    /// Where the transaction is.
    pub height: Height,
    /// Its id.
    pub id: TxId<'a>,
}

/// A `TxNamespace`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Namespace<'a> {
    /// Its `ns_id`.
    pub id: &'a str,
    /// Its `ns_version`.
    pub version: Version,
    encoded: &'a [u8],
}

/// A `Read`, a `ReadWrite` or a `Write`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Row<'a> {
    /// The key.
    pub key: &'a [u8],
    /// The version read, if any.
    pub version: Option<Version>,
    /// The value written, if any.
    pub value: &'a [u8],
}

impl<'a> ForVerifier<'a> {
    /// Checks all of `encoded`, so that a verifier can decode it.
    pub fn new(encoded: &'a [u8]) -> Result<Self, Broken> {
        TX_WITH_REF.check(encoded).map(|()| Self(encoded))
    }

    /// For bytes that [`ForVerifier::new`] has accepted before.
    pub fn again(encoded: &'a [u8]) -> Self {
        Self(encoded)
    }

    /// All of it.
    pub fn encoded(self) -> &'a [u8] {
        self.0
    }

    /// Its `ref`. Fabric-X's services echo one as it came, so it must decode as their answers do,
    /// with no field of the wrong wire type.
    pub fn tx(self) -> Result<Option<TxRef>, Broken> {
        let mut found = None;
        for part in parts(self.0, 1) {
            found.get_or_insert_with(TxRef::default).merge(part).map_err(|_| Broken::Encoding)?;
        }
        Ok(found)
    }

    /// Its content's `namespaces`.
    pub fn namespaces(self) -> impl Iterator<Item = Namespace<'a>> {
        self.encoded_namespaces().map(Namespace::new)
    }

    /// The `VcTx` with the same ref and namespaces.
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

impl<'a> ForVc<'a> {
    /// Checks all of `encoded`.
    pub fn new(encoded: &'a [u8]) -> Result<Self, Broken> {
        VC_TX.check(encoded).map(|()| Self(encoded))
    }

    /// Its `ref`.
    pub fn tx(self) -> Option<Ref<'a>> {
        Ref::of(self.0)
    }

    /// Its `namespaces`.
    pub fn namespaces(self) -> impl Iterator<Item = Namespace<'a>> {
        parts(self.0, 2).map(Namespace::new)
    }

    /// Its `prelim_invalid_tx_status`.
    pub fn preliminary_status(self) -> Option<Status> {
        fields(self.0).fold(None, |status, field| match field {
            (3, Number(number)) => Some(Status(number as i32)),
            _ => status,
        })
    }
}

impl<'a> Ref<'a> {
    /// The first field of `message`. If that is repeated, its occurrences merge.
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

    /// Its `reads_only`.
    pub fn reads_only(self) -> impl Iterator<Item = Row<'a>> {
        parts(self.encoded, 3).map(|read| Row::new(read, Some(2), None))
    }

    /// Its `read_writes`.
    pub fn read_writes(self) -> impl Iterator<Item = Row<'a>> {
        parts(self.encoded, 4).map(|both| Row::new(both, Some(2), Some(3)))
    }

    /// Its `blind_writes`.
    pub fn blind_writes(self) -> impl Iterator<Item = Row<'a>> {
        parts(self.encoded, 5).map(|write| Row::new(write, None, Some(2)))
    }
}

impl<'a> Row<'a> {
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
    str::from_utf8(checked).unwrap_or_default()
}
