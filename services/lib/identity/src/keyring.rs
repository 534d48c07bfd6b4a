//! The contents of an identity's files, and every generation of the private keys in them.

use std::collections::BTreeMap;

use selvage_ledger::Hash;
use selvage_policy::{ChannelConfig, KeyRole};
use sha2::{Digest, Sha256};

use crate::{CheckpointKey, Error, Key, Signer, file};

/// The secret with which a chain's replicas, and its operator, admit each other.
pub type ClusterKey = [u8; 32];

/// An identity's files, by name.
#[derive(Clone, PartialEq)]
pub(crate) struct Files(pub(crate) BTreeMap<String, Vec<u8>>);

impl Files {
    pub(crate) fn text(&self, name: &str) -> Option<String> {
        self.0.get(name).map(|content| crate::text(content))
    }

    pub(crate) fn set(&mut self, name: &str, content: impl Into<Vec<u8>>) {
        self.0.insert(name.into(), content.into());
    }

    /// Adds `lines` to the end of a file, which need not exist.
    pub(crate) fn append(&mut self, name: &str, lines: &str) {
        let content = self.0.entry(name.into()).or_default();
        if content.last().is_some_and(|last| *last != b'\n') {
            content.push(b'\n');
        }
        content.extend_from_slice(lines.as_bytes());
    }

    /// Returns the holder of `certificate`, whose key must be among `keys` unless that is empty.
    pub(crate) fn signer(
        &self,
        msp_id: &str,
        certificate: &str,
        keys: &[Key],
    ) -> Result<Option<Signer>, Error> {
        if keys.is_empty() {
            return Ok(None);
        }
        let pem = self.text(certificate).ok_or_else(|| Error::Missing(certificate.into()))?;
        Signer::among(msp_id, &pem, keys).map(Some).map_err(Error::in_file(certificate))
    }

    /// Reads the keys in a file. An absent file has none.
    fn keys<K>(
        &self,
        name: &str,
        read: fn(&str) -> Result<Vec<K>, Error>,
    ) -> Result<Vec<K>, Error> {
        self.text(name).map_or(Ok(Vec::new()), |text| read(&text)).map_err(Error::in_file(name))
    }
}

/// The private keys of an identity. Each list is in the order of its file, oldest first.
#[derive(Clone)]
pub(crate) struct Keyring {
    pub(crate) orderer: Vec<Key>,
    pub(crate) endorser: Vec<Key>,
    pub(crate) checkpoint: Vec<CheckpointKey>,
    pub(crate) cluster: Vec<ClusterKey>,
    pub(crate) authority: Vec<Key>,
    pub(crate) admin: Vec<Key>,
    pub(crate) reader: Vec<Key>,
    pub(crate) outcome: Vec<Key>,
}

impl Keyring {
    pub(crate) fn read(files: &Files) -> Result<Self, Error> {
        let keys = |name| files.keys(name, Key::all_from_pem);
        let (orderer, mut cluster) =
            (keys(file::ORDERER_KEY)?, files.keys(file::CLUSTER_KEY, read_cluster_keys)?);
        let first = orderer.first().ok_or(Error::Missing(file::ORDERER_KEY.into()))?;
        if cluster.is_empty() {
            cluster.push(derived_cluster_key(first));
        }
        Ok(Self {
            orderer,
            cluster,
            endorser: keys(file::ENDORSER_KEY)?,
            checkpoint: files.keys(file::CHECKPOINT_KEY, CheckpointKey::all_from_pem)?,
            authority: keys(file::CA_KEY)?,
            admin: keys(file::ADMIN_KEY)?,
            reader: keys(file::READER_KEY)?,
            outcome: keys(file::OUTCOME_KEY)?,
        })
    }

    /// Returns the cluster keys that `config` has not retired. A config that names a cluster key
    /// retires the derived one, which any holder of the first orderer key can compute.
    pub(crate) fn cluster_keys_under(&self, config: &ChannelConfig) -> Vec<ClusterKey> {
        let named = config.named_keys();
        let is_current = |key: &ClusterKey| {
            !named.retired_cluster_key_hashes.contains(&fingerprint(key).to_vec().into())
                && (named.cluster_key_hash.is_empty()
                    || *key != derived_cluster_key(&self.orderer[0]))
        };
        self.cluster.iter().copied().filter(is_current).collect()
    }

    /// Returns the fingerprints of the keys for `role`, as a config gives them.
    pub(crate) fn fingerprints(&self, role: KeyRole) -> Vec<Hash> {
        let of_keys = |keys: &[Key]| keys.iter().map(|key| fingerprint(key.public_der())).collect();
        match role {
            KeyRole::Orderer => of_keys(&self.orderer),
            KeyRole::Endorser => of_keys(&self.endorser),
            KeyRole::Admin => of_keys(&self.admin),
            KeyRole::Outcome => of_keys(&self.outcome),
            KeyRole::Cluster => self.cluster.iter().map(fingerprint).collect(),
            KeyRole::Checkpoint => {
                self.checkpoint.iter().map(|key| fingerprint(key.public())).collect()
            }
        }
    }
}

pub(crate) fn fingerprint(key: impl AsRef<[u8]>) -> Hash {
    Sha256::digest(key).into()
}

/// Returns the cluster key of a chain from release 0.1.0, which is a hash of its orderer's key.
pub(crate) fn derived_cluster_key(orderer: &Key) -> ClusterKey {
    let hash = Sha256::new_with_prefix(b"selvage cluster key");
    hash.chain_update(orderer.secret()).finalize().into()
}

/// Returns the text of [`file::CLUSTER_KEY`] for these secrets.
pub(crate) fn write_cluster_keys<'a>(keys: impl IntoIterator<Item = &'a ClusterKey>) -> String {
    keys.into_iter().map(|key| hex::encode(key) + "\n").collect()
}

fn read_cluster_keys(text: &str) -> Result<Vec<ClusterKey>, Error> {
    let read = |word| ClusterKey::try_from(hex::decode(word).ok()?).ok();
    let keys: Option<Vec<_>> = text.split_whitespace().map(read).collect();
    keys.filter(|keys| !keys.is_empty()).ok_or(Error::ClusterKey)
}
