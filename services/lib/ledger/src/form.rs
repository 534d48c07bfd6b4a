//! Checks that a transaction is well-formed.
//!
//! The first failure decides the status, so the order of the checks is part of the protocol.

use std::collections::HashSet;

use bytes::Bytes;
use selvage_proto::applicationpb::{Endorsements, Tx, TxNamespace};

use crate::{KEY_BYTES_MAX, Status, namespace};

/// Up to this many items, comparing each pair is faster than hashing them.
const PAIRWISE_MAX: usize = 16;

/// The inputs that are needed to check a write to `_meta`.
#[derive(Clone, Copy, Debug)]
pub struct Rules {
    /// Whether the channel config makes `_snapshot` and `_checkpoint` system namespaces.
    pub snapshots_reserved: bool,
    /// Returns whether the bytes are a valid namespace policy.
    pub is_usable_policy: fn(&Bytes) -> bool,
}

impl Rules {
    /// The checks that need no policy. Whatever they reject, every committer rejects too.
    pub const LENIENT: Self = Self { snapshots_reserved: false, is_usable_policy: |_| true };
}

/// Decodes the data of a MESSAGE envelope, and [`check`]s it.
pub fn transaction(data: Bytes, rules: Rules) -> Result<Tx, Status> {
    let tx = selvage_proto::decode(data).map_err(|_| Status::BAD_ENVELOPE_PAYLOAD)?;
    check(&tx, rules).map(|()| tx)
}

/// Returns the status of a malformed transaction as an error. A write to `_config` is malformed,
/// because a config must come in a CONFIG envelope.
pub fn check(tx: &Tx, rules: Rules) -> Result<(), Status> {
    require(!tx.namespaces.is_empty(), Status::EMPTY_NAMESPACES)?;
    let endorsed =
        tx.endorsements.len() == tx.namespaces.len() && tx.endorsements.iter().all(is_signed);
    require(endorsed, Status::MISSING_SIGNATURE)?;

    let repeated = first_repeat(tx.namespaces.iter().map(|part| part.ns_id.as_bytes()));
    for (index, part) in tx.namespaces.iter().enumerate() {
        let allowed = part.ns_id != namespace::CONFIG && namespace::is_valid_id(&part.ns_id);
        require(allowed, Status::NAMESPACE_ID_INVALID)?;
        require(repeated != Some(index), Status::DUPLICATE_NAMESPACE)?;
        require(part.read_writes.len() + part.blind_writes.len() > 0, Status::NO_WRITES)?;
        require(keys(part).all(|key| !key.is_empty()), Status::EMPTY_KEY)?;
        require(first_repeat(keys(part)).is_none(), Status::DUPLICATE_KEY)?;
        if part.ns_id == namespace::META {
            check_policies(part, rules)?;
        }
    }
    // Fabric-X has no limit on key length. This check comes last, so that a transaction that
    // Fabric-X rejects gets the same status here.
    let fits = tx.namespaces.iter().flat_map(keys).all(|key| key.len() <= KEY_BYTES_MAX);
    require(fits, Status::BAD_ENVELOPE_PAYLOAD)
}

fn check_policies(meta: &TxNamespace, rules: Rules) -> Result<(), Status> {
    use namespace::{CONFIG, META, SYSTEM};
    let reserved: &[&str] = if rules.snapshots_reserved { &SYSTEM } else { &[META, CONFIG] };
    require(meta.blind_writes.is_empty(), Status::BLIND_WRITES_NOT_ALLOWED)?;
    for write in &meta.read_writes {
        let is_reserved = reserved.iter().any(|id| write.key == id.as_bytes());
        require(!is_reserved && namespace::is_valid_id(&write.key), Status::NAMESPACE_ID_INVALID)?;
        require((rules.is_usable_policy)(&write.value), Status::NAMESPACE_POLICY_INVALID)?;
    }
    Ok(())
}

fn is_signed(endorsements: &Endorsements) -> bool {
    let all = &endorsements.endorsements_with_identity;
    !all.is_empty() && all.iter().all(|one| !one.endorsement.is_empty())
}

fn keys(part: &TxNamespace) -> impl Iterator<Item = &[u8]> + Clone {
    let reads = part.reads_only.iter().map(|read| &read.key[..]);
    let read_writes = part.read_writes.iter().map(|write| &write.key[..]);
    reads.chain(read_writes).chain(part.blind_writes.iter().map(|write| &write.key[..]))
}

/// Returns the position of the first item that equals an earlier one.
fn first_repeat<'a>(mut items: impl Iterator<Item = &'a [u8]> + Clone) -> Option<usize> {
    if items.size_hint().0 > PAIRWISE_MAX {
        let mut seen = HashSet::with_capacity(items.size_hint().0);
        return items.position(|item| !seen.insert(item));
    }
    let mut numbered = items.clone().enumerate();
    numbered.position(|(index, item)| items.clone().take(index).any(|earlier| earlier == item))
}

fn require(condition: bool, otherwise: Status) -> Result<(), Status> {
    if condition { Ok(()) } else { Err(otherwise) }
}

#[cfg(test)]
mod tests {
    use selvage_proto::applicationpb::{EndorsementWithIdentity, Read, ReadWrite};

    use super::*;

    const STRICT: Rules =
        Rules { snapshots_reserved: true, is_usable_policy: |policy| policy == "usable" };

    /// Returns a namespace that writes a valid policy to each of `keys`.
    fn part(id: &str, keys: &[&str]) -> TxNamespace {
        let write = |key: &&str| ReadWrite {
            key: key.to_string().into(),
            version: None,
            value: "usable".into(),
        };
        let read_writes = keys.iter().map(write).collect();
        TxNamespace { ns_id: id.into(), read_writes, ..TxNamespace::default() }
    }

    fn tx(namespaces: &[TxNamespace]) -> Tx {
        let signed = EndorsementWithIdentity { endorsement: "signature".into(), identity: None };
        let endorsements = Endorsements { endorsements_with_identity: vec![signed] };
        let endorsements = vec![endorsements; namespaces.len()];
        Tx { namespaces: namespaces.to_vec(), endorsements, metadata: Vec::new() }
    }

    #[test]
    fn earlier_namespace_decides_before_a_later_one() {
        let (good, idle) = (part("a", &["k"]), part("b", &[]));
        let mut unusable = part("_meta", &["a"]);
        unusable.read_writes[0].value = Bytes::new();
        for (namespaces, status) in [
            ([&good, &good, &idle], Status::DUPLICATE_NAMESPACE),
            ([&good, &idle, &good], Status::NO_WRITES),
            ([&unusable, &idle, &good], Status::NAMESPACE_POLICY_INVALID),
        ] {
            assert_eq!(check(&tx(&namespaces.map(Clone::clone)), STRICT), Err(status));
        }
    }

    #[test]
    fn repeated_key_is_found_across_lists_of_any_length() {
        for count in [1, PAIRWISE_MAX - 1, PAIRWISE_MAX, 50_000] {
            let keys: Vec<String> = (0..count).map(|key| key.to_string()).collect();
            let mut part = part("a", &keys.iter().map(String::as_str).collect::<Vec<_>>());
            assert_eq!(check(&tx(&[part.clone()]), STRICT), Ok(()));
            part.reads_only.push(Read { key: keys[count - 1].clone().into(), version: None });
            assert_eq!(check(&tx(&[part]), STRICT), Err(Status::DUPLICATE_KEY));
        }
    }

    #[test]
    fn snapshot_namespaces_can_be_created_unless_the_config_reserves_them() {
        for id in [namespace::SNAPSHOT, namespace::CHECKPOINT] {
            let creation = tx(&[part("_meta", &[id])]);
            assert_eq!(check(&creation, Rules::LENIENT), Ok(()));
            assert_eq!(check(&creation, STRICT), Err(Status::NAMESPACE_ID_INVALID));
        }
    }

    #[test]
    fn key_is_limited_after_every_other_check() {
        let longest = "k".repeat(KEY_BYTES_MAX);
        assert_eq!(check(&tx(&[part("a", &[&longest])]), STRICT), Ok(()));
        let over = part("a", &[&(longest + "k")]);
        assert_eq!(check(&tx(&[over.clone(), part("b", &[])]), STRICT), Err(Status::NO_WRITES));
        assert_eq!(check(&tx(&[over]), STRICT), Err(Status::BAD_ENVELOPE_PAYLOAD));
    }
}
