//! The service's fixed limits, and the validation of its settings and of chain names.

use std::{path::Path, time::Duration};

use selvage_config::Ordering;
use selvage_event::limits::ERASABLE_MAX;

use crate::Error;

/// The size of the largest envelope. It fits the largest signed event, which holds its content twice.
pub const ENVELOPE_BYTES_MAX: usize = 4 << 20;
/// The most replicas that one chain can have.
pub(crate) const MEMBERS_MAX: usize = 9;
const QUEUE_CAPACITY_MAX: usize = 100_000;
const NAME_BYTES_MAX: usize = 64;
const MINUTE: Duration = Duration::from_secs(60);

/// Returns whether `name` is a valid chain name.
pub fn is_name(name: &str) -> bool {
    (1..=NAME_BYTES_MAX).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
}

pub(crate) fn check_name(name: &str) -> Result<(), Error> {
    let shown = || name.chars().take(2 * NAME_BYTES_MAX).collect();
    is_name(name).then_some(()).ok_or_else(|| Error::Name(shown()))
}

/// Returns an error that names the first invalid setting, if there is one.
pub(crate) fn check(
    Ordering { chain, batching, cluster, cross_chain, archive, erasable, .. }: &Ordering,
) -> Result<(), Error> {
    let peers = &cross_chain.peers;
    let is_one_other = |name: &String| {
        is_name(name) && name != chain && peers.iter().filter(|it| it.chain == *name).count() == 1
    };
    let millis = Duration::from_millis;
    let rules = [
        (
            (1..=QUEUE_CAPACITY_MAX).contains(&batching.queue_capacity),
            "batching.queue-capacity must be from 1 to 100000",
        ),
        (
            (1..=batching.queue_capacity).contains(&batching.block_size),
            "batching.block-size must be from 1 to batching.queue-capacity",
        ),
        (
            (millis(100)..=MINUTE).contains(&batching.batch_timeout.0),
            "batching.batch-timeout must be from 100ms to 60s",
        ),
        (
            (Duration::from_nanos(1)..=MINUTE).contains(&batching.enqueue_timeout.0),
            "batching.enqueue-timeout must be above 0 and at most 60s",
        ),
        (
            erasable.len() <= ERASABLE_MAX && erasable.iter().all(|name| !name.is_empty()),
            "erasable must list at most 1000 names of details, none of them empty",
        ),
        (
            (millis(150)..=MINUTE).contains(&cluster.election_timeout.0),
            "cluster.election-timeout must be from 150ms to 60s",
        ),
        (
            cluster.peers.is_empty() || is_member_list(&cluster.peers),
            "cluster.peers must list at most 9 addresses, each once",
        ),
        (
            cluster.peers.is_empty() || !cluster.managed,
            "cluster.peers must be empty when cluster.managed is set",
        ),
        (
            peers.iter().all(|peer| is_one_other(&peer.chain)),
            "each of cross-chain.peers must name another chain, and no two the same",
        ),
        (
            peers.iter().all(|it| !it.endpoints.is_empty() && it.certificate_path != Path::new("")),
            "each of cross-chain.peers needs endpoints and a certificate-path",
        ),
        (
            (millis(100)..=60 * MINUTE).contains(&cross_chain.prepare_timeout.0),
            "cross-chain.prepare-timeout must be from 100ms to 1h",
        ),
        (
            (millis(100)..=60 * MINUTE).contains(&archive.interval.0),
            "archive.interval must be from 100ms to 1h",
        ),
        (
            (4 << 10..=256 << 20).contains(&archive.segment_bytes.0),
            "archive.segment-bytes must be from 4KiB to 256MiB",
        ),
    ];
    rules.into_iter().try_for_each(|(holds, rule)| holds.then_some(()).ok_or(Error::Setting(rule)))
}

/// Returns whether `addresses` are distinct, and there are from 1 to [`MEMBERS_MAX`] of them.
pub(crate) fn is_member_list(addresses: &[impl PartialEq]) -> bool {
    (1..=MEMBERS_MAX).contains(&addresses.len())
        && addresses.iter().enumerate().all(|(at, address)| !addresses[..at].contains(address))
}
