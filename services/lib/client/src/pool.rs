//! Finding the instances of a service.

use std::{collections::BTreeSet, time::Duration};

use selvage_config::Client;
use tokio::net::lookup_host;

use crate::grpc::Target;

/// How often those who follow a pool look again.
pub const DISCOVERY_INTERVAL: Duration = Duration::from_secs(2);

/// The listed instances, and one for each address that the discovery name has now. A name that
/// does not resolve adds none: that is how a headless Service with no ready pod looks.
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
