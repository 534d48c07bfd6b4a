//! Moves the traces of sampled entries from one stage of the pipeline to the next.

use std::fmt::Display;

use selvage_ledger::{
    Height,
    namespace::{CONFIG, CONFIG_KEY, META},
};
use selvage_proto::{applicationpb::TxNamespace, committerpb::TxRef, selvage::v1::TraceContext};
use selvage_telemetry::trace::{ATTEMPT, BATCH_SIZE};

use crate::{
    access::Key,
    batch::PendingTx,
    sampled::{Blocker, Sampled},
};

pub(crate) const GRAPH: &str = "coordinator.graph";
pub(crate) const FREE: &str = "coordinator.channel.free";
pub(crate) const VERIFY: &str = "coordinator.verify";
pub(crate) const VERIFIED: &str = "coordinator.channel.verified";
pub(crate) const COMMIT: &str = "coordinator.commit";

/// The most bytes of a key that a span attribute shows.
const KEY_BYTES_SHOWN: usize = 64;

fn sampled(entries: &mut [PendingTx]) -> impl Iterator<Item = &mut Sampled> {
    entries.iter_mut().filter_map(|entry| entry.sampled.as_deref_mut())
}

/// Starts the span `stage` for each sampled entry.
pub(crate) fn enter(entries: &mut [PendingTx], stage: &'static str) {
    for sampled in sampled(entries) {
        sampled.retries = 0;
        sampled.trail.enter(stage);
    }
}

/// Records that `entries` have left the graph for `channel`, and what each sampled one waited for.
pub(crate) fn released(entries: &mut [PendingTx], channel: &'static str) {
    for entry in entries {
        let Some(mut sampled) = entry.sampled.take() else { continue };
        if let Some(Blocker { tx, key, same_run }) = sampled.blocker.take() {
            (sampled.trail.stage())
                .text("selvage.waited_for.tx.id", &tx.tx_id)
                .text("selvage.waited_for.height", &Height::from(&tx).to_string())
                .text("selvage.waited_for.key", &name(key, &entry.tx, &entry.namespaces()))
                .text("selvage.waited_for.until", if same_run { "same_run" } else { "final" });
        }
        sampled.trail.enter(channel);
        entry.sampled = Some(sampled);
    }
}

/// Records that `entries` have been sent to one `instance` of a pool.
pub(crate) fn sent(entries: &mut [PendingTx], stage: &'static str, instance: impl Display) {
    let size = entries.len();
    for sampled in sampled(entries) {
        (sampled.trail.enter(stage))
            .text("server.address", &instance.to_string())
            .number(ATTEMPT, sampled.retries + 1)
            .number(BATCH_SIZE, size);
    }
}

/// Records that the instance did not answer, and that `entries` are back in `channel`.
pub(crate) fn requeued(entries: &mut [PendingTx], channel: &'static str) {
    for sampled in sampled(entries) {
        sampled.retries += 1;
        sampled.trail.stage().fail("the stream broke or fell silent, so it is sent again");
        sampled.trail.enter(channel);
    }
}

/// Returns the trace contexts to send with `entries` to a verifier or a VC.
pub(crate) fn contexts(entries: &[PendingTx]) -> Vec<TraceContext> {
    let context = |PendingTx { sampled, tx, .. }: &PendingTx| {
        Some(sampled.as_ref()?.trail.context().of_entry(tx.block_num, tx.tx_num))
    };
    entries.iter().filter_map(context).collect()
}

/// Returns a readable name for the key `wanted`. The graph stores only hashes, so the name is found
/// in an entry that uses the key, given as `tx` and `namespaces`.
fn name(wanted: Key, tx: &TxRef, namespaces: &[TxNamespace]) -> String {
    if wanted == Key::tx_id(&tx.tx_id) {
        return "its id".into();
    }
    let mut rows = namespaces.iter().flat_map(|ns| {
        let keys = (ns.reads_only.iter().map(|read| &read.key))
            .chain(ns.read_writes.iter().map(|write| &write.key))
            .chain(ns.blind_writes.iter().map(|write| &write.key));
        let policy_rows = [(CONFIG, CONFIG_KEY), (META, ns.ns_id.as_bytes())];
        keys.map(|key| (ns.ns_id.as_str(), &key[..])).chain(policy_rows)
    });
    let found = rows.find(|(ns, key)| Key::row(ns, key) == wanted);
    let (namespace, key) = found.expect("an entry waits only for a key that it uses");
    match str::from_utf8(key) {
        Ok(text) if !text.contains(char::is_control) => {
            format!("{namespace}/{}", &text[..text.floor_char_boundary(KEY_BYTES_SHOWN)])
        }
        _ => format!("{namespace}/0x{}", hex::encode(&key[..key.len().min(KEY_BYTES_SHOWN)])),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::tx;

    #[test]
    fn key_is_named_as_text_or_in_hex() {
        let (own, content) = (Height::default().tx_ref("id"), tx(&["kệ 7"], &["a\0"]));
        let named = |key| name(key, &own, &content.namespaces);
        assert_eq!(named(Key::row("ns1", "kệ 7".as_bytes())), "ns1/kệ 7");
        assert_eq!(named(Key::row("ns1", b"a\0")), "ns1/0x6100");
        assert_eq!(named(Key::row(META, b"ns1")), "_meta/ns1");
        assert_eq!(named(Key::tx_id("id")), "its id");
    }
}
