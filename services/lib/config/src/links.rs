//! The settings that link a chain to others: anchoring, witnesses and cross-chain transactions.

use std::path::PathBuf;

use crate::{Endpoint, Interval, Tls, section};

section! {
    /// Anchoring, which periodically records this chain's head on a parent chain.
    Anchor {
        /// The parent's name. The default is `main_chain`.
        chain: Option<String> = None,
        /// The URL of the parent's REST API. Without it, the parent is the chain of that name in
        /// this process, if there is one.
        url: Option<String> = None,
        /// A file that holds an API key for the parent, with the scope `proofs`.
        api_key_path: Option<PathBuf> = None,
        /// The CAs to trust and the client certificate to present, for an https URL.
        tls: Tls = Tls::default(),
        /// How often a new head is recorded. The minimum is 100ms.
        interval: Interval = Interval::seconds(60),
    }
}

section! {
    /// A witness, which cosigns a checkpoint only if it extends every checkpoint that the witness
    /// has seen before.
    Witness {
        /// The URL to which `/add-checkpoint` is appended.
        url: String = String::new(),
        /// The witness's verifier key, in the form `name+id+key`.
        key: String = String::new(),
        /// The CAs to trust and the client certificate to present, for an https URL.
        tls: Tls = Tls::default(),
    }
}

section! {
    /// Cross-chain transactions, which record an event on both this chain and another, or on
    /// neither.
    CrossChain {
        /// The other chains. Each of them must list this chain too.
        peers: Vec<Peer> = Vec::new(),
        /// How long a peer has to prepare before the transaction is rolled back, from 100ms to 1h.
        prepare_timeout: Interval = Interval::seconds(30),
    }
}

section! {
    /// A chain that may take part in cross-chain transactions with this one.
    Peer {
        /// The peer chain's name.
        chain: String = String::new(),
        /// The gRPC addresses of the peer's replicas, or one address that leads to any of them.
        endpoints: Vec<Endpoint> = Vec::new(),
        /// The `orderer.crt` of the peer's identity, with which its messages are verified. If the
        /// peer replaces that key, this chain follows the change.
        certificate_path: PathBuf = PathBuf::new(),
        /// The peer's `genesis.block`. If it is set, a change of key is followed only if the peer's
        /// admin has signed it too.
        genesis_path: Option<PathBuf> = None,
        /// The CAs to trust and the client certificate to present when connecting to the peer.
        tls: Tls = Tls::default(),
    }
}
