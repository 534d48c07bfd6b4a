//! A chain's links to other chains.

use std::path::PathBuf;

use crate::{Endpoint, Interval, Tls, section};

section! {
    /// The parent chain, on which this chain's head is recorded.
    Anchor {
        /// The parent's name. By default it is `main_chain`.
        chain: Option<String> = None,
        /// The parent's REST API. Without it the parent is a chain of this process, if there is one.
        url: Option<String> = None,
        /// A file with an API key of the parent that has the scope `proofs`.
        api_key_path: Option<PathBuf> = None,
        /// For https: whose certificate is accepted, and this side's own.
        tls: Tls = Tls::default(),
        /// How often a new head is recorded, from 100ms.
        interval: Interval = Interval::seconds(60),
    }
}

section! {
    /// Transactions that put an event on this chain and on another, or on neither.
    CrossChain {
        /// The other chains. Each must list this one too.
        peers: Vec<Peer> = Vec::new(),
        /// How long a peer has to prepare before the transaction is rolled back, from 100ms to 1h.
        prepare_timeout: Interval = Interval::seconds(30),
    }
}

section! {
    /// A chain with which this one may commit.
    Peer {
        /// Its name.
        chain: String = String::new(),
        /// The gRPC addresses of its replicas, or one that leads to any of them.
        endpoints: Vec<Endpoint> = Vec::new(),
        /// The `orderer.crt` of its identity, by which its messages are known.
        certificate_path: PathBuf = PathBuf::new(),
        /// This side's certificate when it dials them, and whose it accepts.
        tls: Tls = Tls::default(),
    }
}
