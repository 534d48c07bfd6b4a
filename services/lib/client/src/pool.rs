//! Discovers the instances in a service's pool.

use std::{collections::BTreeSet, time::Duration};

use selvage_config::Client;
use tokio::net::lookup_host;

use crate::grpc::Target;

/// How often a caller that tracks a pool should look up its members again.
pub const DISCOVERY_INTERVAL: Duration = Duration::from_secs(2);

/// Returns the instances that the settings list, plus one for each address that the discovery name
/// currently resolves to. A name that does not resolve adds none, because that is how a headless
/// Service without a ready pod appears.
pub async fn members(pool: &Client) -> BTreeSet<Target> {
    let mut members: BTreeSet<Target> = pool.listed().cloned().map(Target::from).collect();
    if let Some(name) = &pool.discovery {
        match lookup_host((name.host.as_str(), name.port)).await {
            Ok(addresses) => members.extend(
                addresses.map(|address| Target { endpoint: name.clone(), address: Some(address) }),
            ),
            Err(error) => tracing::debug!(%error, "cannot resolve {name}"),
        }
    }
    members
}
