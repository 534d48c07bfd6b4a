//! The settings for connecting to a channel.

use selvage_config::{Endpoint, Interval, Tls};

/// How to connect to a channel.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The address of a Committer's query service.
    pub query: Endpoint,
    /// The client's TLS settings for the query service.
    pub query_tls: Tls,
    /// The orderers to send to. If this is empty, the endpoints in the channel config are used.
    pub orderers: Vec<Endpoint>,
    /// The client's TLS settings for the orderers. The CAs in the channel config are also trusted.
    pub orderer_tls: Tls,
    /// How long to wait for a response, or for a transaction's status.
    pub timeout: Interval,
}
