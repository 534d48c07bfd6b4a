//! A SubChain's identity: its block 0 and its keys, stored as a flat set of files.

use std::collections::BTreeMap;

use bytes::Bytes;
use prost::Message;
use selvage_encoding::pem;
use selvage_ledger::{BlockNumber, Hash, block, envelope, namespace};
use selvage_policy::{CONSENSUS_TYPE, ChannelConfig, KeyRole};
use selvage_proto::{
    applicationpb::{NamespacePolicy, Tx, namespace_policy::Rule},
    common::{Block, HeaderType},
    selvage::v1::NamedKeys,
};

use crate::{
    Authority, Channel, CheckpointKey, ClusterKey, Endorser, Error, Key, Organization, Role,
    Signer,
    certificate::inspect,
    file,
    keyring::{Files, Keyring, fingerprint, write_cluster_keys},
};

const FORMAT: &str = "1";
const MSP_ID: &str = "Selvage";
const EVENTS: &str = "events";
/// The start of the common name in each orderer's certificate that a config change has issued.
pub(crate) const LATER_ORDERER: &str = "orderer of config";

/// A chain's block 0, which identifies it, and every generation of its keys.
///
/// The signers that its methods return are those of its certificate files. A running chain uses
/// [`ActiveKeys`](crate::ActiveKeys) instead, which follows the config in force.
#[derive(Clone)]
pub struct ChainIdentity {
    pub(crate) files: Files,
    pub(crate) keyring: Keyring,
    /// The key that the first version of the events' policy names, as a SubjectPublicKeyInfo.
    pub(crate) founding_endorser: Option<Vec<u8>>,
    channel_id: String,
    genesis: Block,
    orderer: Signer,
    namespace: String,
    setup_entry: Option<Bytes>,
    endorser: Option<Endorser>,
    authority: Option<Authority>,
    admin: Option<Signer>,
    reader: Option<Signer>,
}

impl ChainIdentity {
    /// Generates the identity of a new chain with one organisation and one orderer party, which
    /// clients reach at `endpoint`. Its config trusts the chain's own CA and `tls_roots`, which are
    /// in PEM.
    pub fn generate(channel_id: &str, endpoint: &str, tls_roots: &[String]) -> Result<Self, Error> {
        let mut owner = Organization::new(MSP_ID);
        owner.tls_roots.extend_from_slice(tls_roots);
        let mut channel = Channel::of(channel_id, vec![owner.clone()], owner.clone(), &[endpoint]);
        let (key, outcome, checkpoint) =
            (Key::generate(), Key::generate(), CheckpointKey::generate());
        let cluster: ClusterKey = rand::random();
        let named = NamedKeys {
            endorser_key: key.public_der().into(),
            checkpoint_keys: vec![Bytes::from_owner(checkpoint.public())],
            outcome_key: outcome.public_der().into(),
            cluster_key_hash: Bytes::from_owner(fingerprint(cluster)),
            ..NamedKeys::default()
        };
        channel.consensus_type = CONSENSUS_TYPE.into();
        channel.consensus_metadata = named.encode_to_vec().into();
        // Validate here, so that a bad argument is not reported as a fault in `genesis.block`.
        let genesis = channel.genesis();
        ChannelConfig::from_block(&genesis)?;

        let mut setup = crate::create_namespace(EVENTS, Endorser::Ecdsa(key.clone()).policy(), 0);
        let setup_id = "create-namespace-events";
        channel.lifecycle_endorser().endorse_tx(setup_id, &mut setup);
        let setup = setup.encode_to_vec().into();
        let setup = envelope::unsigned(HeaderType::Message, channel_id, setup_id, setup);

        let (orderer, reader) = (&channel.orderers[0].signer, owner.issue(Role::Client, "reader"));
        let files: [(_, Vec<u8>); _] = [
            (file::FORMAT, FORMAT.into()),
            (file::GENESIS, genesis.encode_to_vec()),
            (file::ORDERER_CERTIFICATE, orderer.certificate_pem().into()),
            (file::ORDERER_KEY, orderer.key().to_pem().into()),
            (file::ENDORSER_KEY, key.to_pem().into()),
            (file::CHECKPOINT_KEY, checkpoint.to_pem().into()),
            (file::CLUSTER_KEY, write_cluster_keys([&cluster]).into()),
            (file::OUTCOME_KEY, outcome.to_pem().into()),
            (file::NAMESPACE, EVENTS.into()),
            (file::SETUP, setup.encode_to_vec()),
            (file::CA_CERTIFICATE, owner.authority.certificate_pem().into()),
            (file::CA_KEY, owner.authority.key_pem().into()),
            (file::ADMIN_CERTIFICATE, owner.admin.certificate_pem().into()),
            (file::ADMIN_KEY, owner.admin.key().to_pem().into()),
            (file::READER_CERTIFICATE, reader.certificate_pem().into()),
            (file::READER_KEY, reader.key().to_pem().into()),
        ];
        Self::new(Files(files.map(|(name, content)| (name.into(), content)).into()))
    }

    /// Loads an identity from the contents of its [`file`]s, and checks that blocks signed by its
    /// orderer will be accepted. Files with other names are ignored.
    pub fn from_files(files: &BTreeMap<String, Vec<u8>>) -> Result<Self, Error> {
        let mut files = files.clone();
        files.retain(|name, _| file::ALL.contains(&&**name));
        Self::new(Files(files))
    }

    pub(crate) fn new(files: Files) -> Result<Self, Error> {
        if let Some(format) = files.text(file::FORMAT).filter(|format| format.trim() != FORMAT) {
            return Err(Error::Format(format.trim().chars().take(32).collect()));
        }
        let genesis = files.0.get(file::GENESIS).ok_or(Error::Missing(file::GENESIS.into()))?;
        let (genesis, config) = read_genesis(genesis).map_err(Error::in_file(file::GENESIS))?;
        let keyring = Keyring::read(&files)?;
        let orderer = find_orderer(&files, &keyring, &config)?;
        let namespace =
            files.text(file::NAMESPACE).map_or(EVENTS.into(), |id| id.trim().to_owned());
        if !namespace::is_valid_id(&namespace) {
            return Err(Error::in_file(file::NAMESPACE)(Error::Namespace));
        }
        // If block 1 did not create the namespace, events would be acknowledged but never commit.
        let policy = files.0.get(file::SETUP).map(|entry| policy_in(entry, &namespace));
        let policy =
            policy.map(|it| it.ok_or_else(|| Error::Setup(namespace.clone()))).transpose()?;
        let founding_endorser =
            policy.and_then(ecdsa_key).or_else(|| keyring.endorser.first().map(Key::public_der));
        let authority = files.text(file::CA_CERTIFICATE).filter(|_| !keyring.authority.is_empty());
        let authority = authority.map(|pem| Authority::among(&pem, &keyring.authority));
        Ok(Self {
            channel_id: config.channel_id().into(),
            setup_entry: files.0.get(file::SETUP).cloned().map(Bytes::from),
            endorser: keyring.endorser.first().cloned().map(Endorser::Ecdsa),
            authority: authority.transpose().map_err(Error::in_file(format!(
                "{} with {}",
                file::CA_KEY,
                file::CA_CERTIFICATE
            )))?,
            admin: files.signer(orderer.msp_id(), file::ADMIN_CERTIFICATE, &keyring.admin)?,
            reader: files.signer(orderer.msp_id(), file::READER_CERTIFICATE, &keyring.reader)?,
            files,
            keyring,
            founding_endorser,
            genesis,
            orderer,
            namespace,
        })
    }

    /// Returns the contents of the identity's files, by name.
    pub fn to_files(&self) -> BTreeMap<String, Vec<u8>> {
        self.files.0.clone()
    }

    /// Returns the channel id in block 0.
    pub fn channel_id(&self) -> &str {
        &self.channel_id
    }

    /// Returns block 0.
    pub fn genesis(&self) -> &Block {
        &self.genesis
    }

    /// Returns the identity that signs blocks.
    pub fn orderer(&self) -> &Signer {
        &self.orderer
    }

    /// Returns the entry of block 1, which creates [`ChainIdentity::namespace`].
    pub fn setup_entry(&self) -> Option<&Bytes> {
        self.setup_entry.as_ref()
    }

    /// Returns the namespace that events are written to.
    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// Returns the first key that has endorsed events.
    pub fn endorser(&self) -> Option<&Endorser> {
        self.endorser.as_ref()
    }

    /// Returns the chain's own CA, which its config trusts for members and for TLS.
    pub fn authority(&self) -> Option<&Authority> {
        self.authority.as_ref()
    }

    /// Returns the identity that may create namespaces.
    pub fn admin(&self) -> Option<&Signer> {
        self.admin.as_ref()
    }

    /// Returns the identity that signs requests for blocks, and has no other rights.
    pub fn reader(&self) -> Option<&Signer> {
        self.reader.as_ref()
    }

    /// Returns the oldest of [`Self::cluster_keys`], which is the one in force except during its
    /// rotation.
    pub fn cluster_key(&self) -> ClusterKey {
        self.keyring.cluster[0]
    }

    /// Returns the secrets with which replicas admit each other and the operator, oldest first.
    /// There is more than one during a rotation, and a caller should then try each.
    pub fn cluster_keys(&self) -> &[ClusterKey] {
        &self.keyring.cluster
    }

    /// Returns the fingerprints of all the identity's keys for `role`, oldest first.
    pub fn fingerprints(&self, role: KeyRole) -> Vec<Hash> {
        self.keyring.fingerprints(role)
    }

    /// Returns the member of the chain's own organisation who has this certificate, if its key is
    /// among `keys`.
    pub(crate) fn holder(&self, certificate_pem: Option<&str>, keys: &[Key]) -> Option<Signer> {
        Signer::among(self.orderer.msp_id(), certificate_pem?, keys).ok()
    }
}

impl std::fmt::Debug for ChainIdentity {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("ChainIdentity").field(&self.channel_id).finish()
    }
}

/// Returns the policy with which the transaction in `entry` creates the namespace `id`, if it does.
fn policy_in(entry: &[u8], id: &str) -> Option<Bytes> {
    let tx = Tx::decode(envelope::scan(entry).ok()?.data).ok()?;
    let meta = tx.namespaces.into_iter().filter(|it| it.ns_id == namespace::META);
    meta.flat_map(|meta| meta.read_writes).find(|write| write.key == id).map(|write| write.value)
}

/// Returns the key that a policy names, as a SubjectPublicKeyInfo, if it is an ECDSA key.
fn ecdsa_key(policy: Bytes) -> Option<Vec<u8>> {
    let Rule::ThresholdRule(rule) = NamespacePolicy::decode(policy).ok()?.rule? else {
        return None;
    };
    pem::first(&rule.public_key).map(|(_, key)| key)
}

fn read_genesis(bytes: &[u8]) -> Result<(Block, ChannelConfig), Error> {
    let is_intact = |block: &Block| {
        let data_hash = block::data_hash(block::entries(block));
        block::slots(block).len() >= block::SLOTS
            && block.header.as_ref().is_some_and(|h| h.number == 0 && h.data_hash == data_hash[..])
    };
    let genesis = Block::decode(bytes).ok().filter(is_intact).ok_or(Error::Genesis)?;
    let config = ChannelConfig::from_block(&genesis)?;
    // The check above ensures that there is exactly one entry. A committer must also be able to
    // commit that entry as a transaction.
    ChannelConfig::load(block::entries(&genesis)[0].clone())?;
    Ok((genesis, config))
}

/// Returns the orderer as a member of the first MSP under which its block signatures are accepted.
/// A certificate that a later config has issued cannot be checked against block 0.
fn find_orderer(files: &Files, keyring: &Keyring, config: &ChannelConfig) -> Result<Signer, Error> {
    for msp_id in config.msp_ids() {
        let signer = files.signer(msp_id, file::ORDERER_CERTIFICATE, &keyring.orderer)?;
        let signer = signer.ok_or(Error::Missing(file::ORDERER_KEY.into()))?;
        let mut trial = block::new(BlockNumber(1), &[], Vec::new());
        signer.sign_block(&mut trial, 0, Bytes::new());
        let subject = inspect(signer.certificate_pem(), |x509| x509.subject().to_string())?;
        let is_later = config.owner().is_some() && subject.contains(LATER_ORDERER);
        if is_later || config.verify_signatures(&trial).is_ok() {
            return Ok(signer);
        }
    }
    Err(Error::in_file(file::ORDERER_CERTIFICATE)(Error::NotOrderer))
}
