//! The file names of a [`ChainIdentity`](crate::ChainIdentity). Each is also a valid key of a
//! Kubernetes Secret.
//!
//! A file of private keys holds every generation of its key, oldest first. The chain's config says
//! which one is in force.

use selvage_policy::KeyRole;

/// The version of this layout. If the file is absent, the version is 1.
pub const FORMAT: &str = "format";
/// Block 0, in protobuf. Required.
pub const GENESIS: &str = "genesis.block";
/// The certificate of the orderer, which signs blocks. Required.
pub const ORDERER_CERTIFICATE: &str = "orderer.crt";
/// The orderer's private keys. Required.
pub const ORDERER_KEY: &str = "orderer.key";
/// The ECDSA keys that endorse events.
pub const ENDORSER_KEY: &str = "endorser.key";
/// The Ed25519 keys that sign checkpoints.
pub const CHECKPOINT_KEY: &str = "checkpoint.key";
/// The secrets that admit replicas, in hex, one on each line. If the file is absent, as in release
/// 0.1.0, the secret is derived from the first orderer key.
pub const CLUSTER_KEY: &str = "cluster.key";
/// The name of the namespace for events. If the file is absent, it is `events`.
pub const NAMESPACE: &str = "namespace";
/// The entry of block 1, which creates the namespace for events.
pub const SETUP: &str = "setup.envelope";
/// The certificate of the chain's own CA.
pub const CA_CERTIFICATE: &str = "ca.crt";
/// The CA's private keys.
pub const CA_KEY: &str = "ca.key";
/// The certificate of the admin, who may change the config and create namespaces.
pub const ADMIN_CERTIFICATE: &str = "admin.crt";
/// The admin's private keys.
pub const ADMIN_KEY: &str = "admin.key";
/// The certificate of the reader, with which a committer requests blocks.
pub const READER_CERTIFICATE: &str = "reader.crt";
/// The reader's private keys.
pub const READER_KEY: &str = "reader.key";
/// The ECDSA keys with which a Committer signs statuses.
pub const OUTCOME_KEY: &str = "outcome.key";
/// The rotations that have begun: each line has a role, and the fingerprint of the key that the
/// last key in the role's file is to replace.
pub const PENDING: &str = "pending";

/// The files that an ordering service needs. They hold no key that can change the config.
pub const ORDERING: [&str; 9] = [
    FORMAT,
    GENESIS,
    ORDERER_CERTIFICATE,
    ORDERER_KEY,
    ENDORSER_KEY,
    CHECKPOINT_KEY,
    CLUSTER_KEY,
    NAMESPACE,
    SETUP,
];

/// The files that a Committer needs.
pub const COMMITTER: [&str; 4] = [GENESIS, READER_CERTIFICATE, READER_KEY, OUTCOME_KEY];

/// The files that only the admin needs. Planning a change also needs all the others.
pub const ADMIN: [&str; 5] = [CA_CERTIFICATE, CA_KEY, ADMIN_CERTIFICATE, ADMIN_KEY, PENDING];

/// All file names. Each file comes before the keys that it refers to, and files are written in the
/// reverse order, so neither a reader nor a crash finds a certificate without its key.
pub const ALL: [&str; 17] = [
    FORMAT,
    GENESIS,
    NAMESPACE,
    SETUP,
    PENDING,
    ORDERER_CERTIFICATE,
    CA_CERTIFICATE,
    ADMIN_CERTIFICATE,
    READER_CERTIFICATE,
    ORDERER_KEY,
    ENDORSER_KEY,
    CHECKPOINT_KEY,
    CLUSTER_KEY,
    CA_KEY,
    ADMIN_KEY,
    READER_KEY,
    OUTCOME_KEY,
];

/// Returns the name of the file that holds the keys of `role`.
pub fn of(role: KeyRole) -> &'static str {
    match role {
        KeyRole::Orderer => ORDERER_KEY,
        KeyRole::Endorser => ENDORSER_KEY,
        KeyRole::Admin => ADMIN_KEY,
        KeyRole::Cluster => CLUSTER_KEY,
        KeyRole::Checkpoint => CHECKPOINT_KEY,
        KeyRole::Outcome => OUTCOME_KEY,
    }
}
