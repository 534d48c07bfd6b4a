//! Encodes and hashes the message that an endorsement signs.

use bytes::Bytes;
use selvage_encoding::der::{self, OCTET_STRING, SEQUENCE, UTF8_STRING};
use selvage_proto::applicationpb::TxNamespace;
use sha2::{Digest, Sha256};

use crate::{Hash, TxId};

/// The part of a transaction that one endorsement covers: the id, the metadata and one namespace.
#[derive(Clone, Copy, Debug)]
pub struct Endorsed<'a> {
    /// The transaction's id.
    pub tx_id: TxId<'a>,
    /// The transaction's metadata.
    pub metadata: &'a [Bytes],
    /// The transaction's reads and writes in the namespace.
    pub namespace: &'a TxNamespace,
}

impl Endorsed<'_> {
    /// Returns the SHA-256 hash of [`Endorsed::to_vec`], without allocating the message.
    pub fn digest(&self) -> Hash {
        let mut hash = Sha256::new();
        self.write(&mut |part| hash.update(part));
        hash.finalize().into()
    }

    /// Returns the signed message, which is one DER sequence.
    pub fn to_vec(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.write(&mut |part| bytes.extend_from_slice(part));
        bytes
    }

    fn write(&self, out: &mut impl FnMut(&[u8])) {
        let ns = self.namespace;
        let reads = ns.reads_only.iter().map(|r| Access::new(&r.key, None, r.version));
        let updates = ns.read_writes.iter().map(|w| Access::new(&w.key, Some(&w.value), w.version));
        let writes = ns.blind_writes.iter().map(|w| Access::new(&w.key, Some(&w.value), None));
        let lists =
            [list_size(reads.clone()), list_size(updates.clone()), list_size(writes.clone())];
        let metadata = self.metadata.iter().map(|item| der::size(item.len())).sum();
        let ns_version = (ns.ns_version as i64).into();

        let content = der::size(self.tx_id.len())
            + if self.metadata.is_empty() { 0 } else { der::size(metadata) }
            + der::size(ns.ns_id.len())
            + der::integer_size(ns_version)
            + lists.into_iter().map(der::size).sum::<usize>();
        der::header(out, SEQUENCE, content);
        der::element(out, UTF8_STRING, self.tx_id.as_bytes());
        if !self.metadata.is_empty() {
            der::header(out, SEQUENCE, metadata);
            self.metadata.iter().for_each(|item| der::element(out, OCTET_STRING, item));
        }
        der::element(out, UTF8_STRING, ns.ns_id.as_bytes());
        der::integer(out, ns_version);
        write_list(out, lists[0], reads);
        write_list(out, lists[1], updates);
        write_list(out, lists[2], writes);
    }
}

/// One key that a transaction reads, writes, or both.
struct Access<'a> {
    key: &'a [u8],
    value: Option<&'a Bytes>,
    version: Option<i128>,
}

impl<'a> Access<'a> {
    fn new(key: &'a [u8], value: Option<&'a Bytes>, version: Option<u64>) -> Self {
        // Fabric-X signs versions as i64. It uses -1 for an absent version, and omits it from the
        // message.
        let version = version.map(|v| i128::from(v as i64)).filter(|v| *v != -1);
        Self { key, value, version }
    }

    fn content_size(&self) -> usize {
        der::size(self.key.len())
            + self.value.map_or(0, |value| der::size(value.len()))
            + self.version.map_or(0, der::integer_size)
    }
}

fn list_size<'a>(list: impl Iterator<Item = Access<'a>>) -> usize {
    list.map(|access| der::size(access.content_size())).sum()
}

fn write_list<'a>(
    out: &mut impl FnMut(&[u8]),
    size: usize,
    list: impl Iterator<Item = Access<'a>>,
) {
    der::header(out, SEQUENCE, size);
    for access in list {
        der::header(out, SEQUENCE, access.content_size());
        der::element(out, OCTET_STRING, access.key);
        if let Some(value) = access.value {
            der::element(out, OCTET_STRING, value);
        }
        if let Some(version) = access.version {
            der::integer(out, version);
        }
    }
}

#[cfg(test)]
mod tests {
    use selvage_proto::applicationpb::ReadWrite;

    use super::*;

    fn signed(version: Option<u64>, metadata: &[Bytes]) -> String {
        let namespace = &TxNamespace {
            ns_id: "a".into(),
            read_writes: vec![ReadWrite { key: "k".into(), version, value: "v".into() }],
            ..TxNamespace::default()
        };
        let endorsed = Endorsed { tx_id: TxId("t"), metadata, namespace };
        assert_eq!(endorsed.digest(), Hash::from(Sha256::digest(endorsed.to_vec())));
        hex::encode(endorsed.to_vec())
    }

    #[test]
    fn absent_version_and_empty_metadata_are_left_out() {
        assert_eq!(signed(None, &[]), "30170c01740c016102010030003008300604016b0401763000");
        assert_eq!(signed(Some(u64::MAX), &[]), signed(None, &[]));
    }

    #[test]
    fn version_follows_the_value_and_metadata_the_id() {
        assert_eq!(
            signed(Some(0), &["m".into()]),
            "301f0c0174300304016d0c01610201003000300b300904016b0401760201003000"
        );
    }
}
