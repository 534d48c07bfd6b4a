//! Decides whether a transaction is malformed. The first fault found determines its status.

use std::collections::BTreeSet;

use bytes::Bytes;
use selvage_ledger::Status;
use selvage_proto::applicationpb::TxNamespace;

use crate::serial::entry::{CONFIG, META, Part, Signers};

pub(super) fn fault(parts: &[Part], is_policy: impl Fn(&Bytes) -> bool) -> Option<Status> {
    if parts.is_empty() {
        return Some(Status::EMPTY_NAMESPACES);
    }
    if parts.iter().any(|part| part.signers == Signers::Nobody) {
        return Some(Status::MISSING_SIGNATURE);
    }
    let mut seen = BTreeSet::new();
    let fault = parts.iter().find_map(|Part { namespace, .. }| {
        let id = namespace.ns_id.as_str();
        if id == CONFIG || !is_name(id.as_bytes()) {
            Some(Status::NAMESPACE_ID_INVALID)
        } else if !seen.insert(id) {
            Some(Status::DUPLICATE_NAMESPACE)
        } else if id == META {
            key_fault(namespace).or_else(|| policy_fault(namespace, &is_policy))
        } else {
            key_fault(namespace)
        }
    });
    let too_long = parts.iter().flat_map(|part| keys(&part.namespace)).any(|key| key.len() > 2600);
    fault.or(too_long.then_some(Status::BAD_ENVELOPE_PAYLOAD))
}

fn keys(namespace: &TxNamespace) -> Vec<&Bytes> {
    let reads = namespace.reads_only.iter().map(|read| &read.key);
    let rewrites = namespace.read_writes.iter().map(|write| &write.key);
    reads.chain(rewrites).chain(namespace.blind_writes.iter().map(|write| &write.key)).collect()
}

fn key_fault(namespace: &TxNamespace) -> Option<Status> {
    let keys = keys(namespace);
    if namespace.read_writes.is_empty() && namespace.blind_writes.is_empty() {
        Some(Status::NO_WRITES)
    } else if keys.iter().any(|key| key.is_empty()) {
        Some(Status::EMPTY_KEY)
    } else if BTreeSet::from_iter(&keys).len() < keys.len() {
        Some(Status::DUPLICATE_KEY)
    } else {
        None
    }
}

fn policy_fault(meta: &TxNamespace, is_policy: impl Fn(&Bytes) -> bool) -> Option<Status> {
    if !meta.blind_writes.is_empty() {
        return Some(Status::BLIND_WRITES_NOT_ALLOWED);
    }
    meta.read_writes.iter().find_map(|write| {
        if write.key == META || write.key == CONFIG || !is_name(&write.key) {
            Some(Status::NAMESPACE_ID_INVALID)
        } else if !is_policy(&write.value) {
            Some(Status::NAMESPACE_POLICY_INVALID)
        } else {
            None
        }
    })
}

fn is_name(id: &[u8]) -> bool {
    let allowed = |byte: &u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || *byte == b'_';
    (1..=60).contains(&id.len()) && id.iter().all(allowed)
}
