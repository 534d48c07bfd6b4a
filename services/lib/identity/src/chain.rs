//! A SubChain's identity: its block 0 and its keys, stored as a flat set of files.

use std::{
    collections::BTreeMap,
    fs::{self, File, Permissions},
    io::{self, Write},
    os::unix::fs::{OpenOptionsExt, PermissionsExt},
    path::Path,
};

use bytes::Bytes;
use prost::Message;
use selvage_ledger::{BlockNumber, block, envelope, namespace};
use selvage_policy::ChannelConfig;
use selvage_proto::{
    applicationpb::Tx,
    common::{Block, HeaderType},
};
use sha2::{Digest, Sha256};

use crate::{Authority, Channel, Endorser, Error, Key, Organization, Role, Signer};

/// The file names of a [`ChainIdentity`]. Each is also a valid key of a Kubernetes Secret.
pub mod file {
    /// The version of this layout. If the file is absent, the version is 1.
    pub const FORMAT: &str = "format";
    /// Block 0, in protobuf. Required.
    pub const GENESIS: &str = "genesis.block";
    /// The certificate of the orderer, which signs blocks. Required.
    pub const ORDERER_CERTIFICATE: &str = "orderer.crt";
    /// The orderer's private key. Required.
    pub const ORDERER_KEY: &str = "orderer.key";
    /// The ECDSA key that endorses events.
    pub const ENDORSER_KEY: &str = "endorser.key";
    /// The name of the namespace for events. If the file is absent, it is `events`.
    pub const NAMESPACE: &str = "namespace";
    /// The entry of block 1, which creates the namespace for events.
    pub const SETUP: &str = "setup.envelope";
    /// The certificate of the chain's own CA.
    pub const CA_CERTIFICATE: &str = "ca.crt";
    /// The CA's private key.
    pub const CA_KEY: &str = "ca.key";
    /// The certificate of the admin, who may create namespaces.
    pub const ADMIN_CERTIFICATE: &str = "admin.crt";
    /// The admin's private key.
    pub const ADMIN_KEY: &str = "admin.key";
    /// The certificate of the reader, with which a committer requests blocks. It has no other
    /// rights.
    pub const READER_CERTIFICATE: &str = "reader.crt";
    /// The reader's private key.
    pub const READER_KEY: &str = "reader.key";

    /// All of these file names.
    pub const ALL: [&str; 13] = [
        FORMAT,
        GENESIS,
        ORDERER_CERTIFICATE,
        ORDERER_KEY,
        ENDORSER_KEY,
        NAMESPACE,
        SETUP,
        CA_CERTIFICATE,
        CA_KEY,
        ADMIN_CERTIFICATE,
        ADMIN_KEY,
        READER_CERTIFICATE,
        READER_KEY,
    ];
}

const FORMAT: &str = "1";
const MSP_ID: &str = "Selvage";
const EVENTS: &str = "events";

/// A chain's block 0, which identifies it, and the keys that an orderer needs to extend it.
#[derive(Clone)]
pub struct ChainIdentity {
    files: Files,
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
        channel.consensus_type = "selvage".into();
        // Validate here, so that a bad argument is not reported as a fault in `genesis.block`.
        let genesis = channel.genesis();
        ChannelConfig::from_block(&genesis)?;

        let key = Key::generate();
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

    fn new(files: Files) -> Result<Self, Error> {
        if let Some(format) = files.text(file::FORMAT).filter(|format| format.trim() != FORMAT) {
            return Err(Error::Format(format.trim().chars().take(32).collect()));
        }
        let genesis = files.0.get(file::GENESIS).ok_or(Error::Missing(file::GENESIS.into()))?;
        let (genesis, config) = read_genesis(genesis).map_err(Error::in_file(file::GENESIS))?;
        let orderer = find_orderer(&files, &config)?;
        let namespace =
            files.text(file::NAMESPACE).map_or(EVENTS.into(), |id| id.trim().to_owned());
        if !namespace::is_valid_id(&namespace) {
            return Err(Error::in_file(file::NAMESPACE)(Error::Namespace));
        }
        // If block 1 did not create the namespace, events would be acknowledged but never commit.
        if files.0.get(file::SETUP).is_some_and(|entry| !creates(entry, &namespace)) {
            return Err(Error::Setup(namespace));
        }
        let authority = files.text(file::CA_CERTIFICATE).zip(files.text(file::CA_KEY));
        let authority = authority.map(|(certificate, key)| Authority::from_pem(&certificate, &key));
        Ok(Self {
            channel_id: config.channel_id().into(),
            setup_entry: files.0.get(file::SETUP).cloned().map(Bytes::from),
            endorser: files.key(file::ENDORSER_KEY)?.map(Endorser::Ecdsa),
            authority: authority.transpose().map_err(Error::in_file(format!(
                "{} with {}",
                file::CA_KEY,
                file::CA_CERTIFICATE
            )))?,
            admin: files.signer(orderer.msp_id(), file::ADMIN_CERTIFICATE, file::ADMIN_KEY)?,
            reader: files.signer(orderer.msp_id(), file::READER_CERTIFICATE, file::READER_KEY)?,
            files,
            genesis,
            orderer,
            namespace,
        })
    }

    /// Returns the contents of the identity's files, by name.
    pub fn to_files(&self) -> BTreeMap<String, Vec<u8>> {
        self.files.0.clone()
    }

    /// Loads an identity from a directory, such as a mounted Secret.
    pub fn read(directory: &Path) -> Result<Self, Error> {
        fs::metadata(directory).map_err(Error::at(directory))?;
        let mut files = BTreeMap::new();
        for name in file::ALL {
            match fs::read(directory.join(name)) {
                Ok(content) => drop(files.insert(name.into(), content)),
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => return Err(Error::Io(directory.join(name), error)),
            }
        }
        Self::new(Files(files)).map_err(Error::in_file(directory.display()))
    }

    /// Writes the files to `directory`, which must be absent or empty. The write is atomic and
    /// durable, and only the current user can read the files.
    pub fn write(&self, directory: &Path) -> Result<(), Error> {
        let write = || {
            let directory = std::path::absolute(directory)?;
            let parent = directory.parent().unwrap_or(&directory);
            fs::create_dir_all(parent)?;
            let private = Permissions::from_mode(0o700);
            let draft = tempfile::Builder::new().permissions(private).tempdir_in(parent)?;
            for (name, content) in &self.files.0 {
                let path = draft.path().join(name);
                let mut file =
                    File::options().write(true).create_new(true).mode(0o600).open(path)?;
                file.write_all(content)?;
                file.sync_all()?;
            }
            File::open(&draft)?.sync_all()?;
            fs::rename(&draft, &directory)?;
            File::open(parent)?.sync_all()
        };
        write().map_err(Error::at(directory))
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

    /// Returns the key that endorses events.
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

    /// Returns a secret with which holders of the orderer's key authenticate each other. It is a
    /// hash of that key, and so does not reveal it.
    pub fn cluster_key(&self) -> [u8; 32] {
        let hash = Sha256::new_with_prefix(b"selvage cluster key");
        hash.chain_update(self.orderer.key().secret()).finalize().into()
    }
}

impl std::fmt::Debug for ChainIdentity {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("ChainIdentity").field(&self.channel_id).finish()
    }
}

#[derive(Clone)]
struct Files(BTreeMap<String, Vec<u8>>);

impl Files {
    fn text(&self, name: &str) -> Option<String> {
        self.0.get(name).map(|content| crate::text(content))
    }

    fn key(&self, name: &str) -> Result<Option<Key>, Error> {
        self.text(name).map(|pem| Key::from_pem(&pem)).transpose().map_err(Error::in_file(name))
    }

    fn signer(&self, msp_id: &str, certificate: &str, key: &str) -> Result<Option<Signer>, Error> {
        let Some(private) = self.key(key)? else { return Ok(None) };
        let pem = self.text(certificate).ok_or_else(|| Error::Missing(certificate.into()))?;
        Signer::new(msp_id, &pem, private).map(Some).map_err(Error::in_file(certificate))
    }
}

/// Returns whether the transaction in `entry` creates the namespace `id`.
fn creates(entry: &[u8], id: &str) -> bool {
    let tx = envelope::scan(entry).ok().and_then(|scanned| Tx::decode(scanned.data).ok());
    let meta = tx.iter().flat_map(|tx| &tx.namespaces).filter(|it| it.ns_id == namespace::META);
    meta.flat_map(|meta| &meta.read_writes).any(|write| write.key == id)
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
fn find_orderer(files: &Files, config: &ChannelConfig) -> Result<Signer, Error> {
    for msp_id in config.msp_ids() {
        let signer = files.signer(msp_id, file::ORDERER_CERTIFICATE, file::ORDERER_KEY)?;
        let signer = signer.ok_or(Error::Missing(file::ORDERER_KEY.into()))?;
        let mut trial = block::new(BlockNumber(1), &[], Vec::new());
        signer.sign_block(&mut trial, 0, Bytes::new());
        if config.verify_signatures(&trial).is_ok() {
            return Ok(signer);
        }
    }
    Err(Error::in_file(file::ORDERER_CERTIFICATE)(Error::NotOrderer))
}
