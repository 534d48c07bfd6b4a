//! Founding a chain in a data directory, and loading the identity of an existing chain. Every
//! function performs blocking I/O.

use std::{
    fs,
    path::{Path, PathBuf},
};

use selvage_config::Ordering;
use selvage_identity::{ChainIdentity, file};
use selvage_storage::Directory;
use selvage_telemetry::Causes;
use sha2::{Digest, Sha256};

use crate::{Error, founding, settings};

/// The name of the identity's directory within the chain's, unless `identity-path` is set.
pub(super) const IDENTITY: &str = "identity";

/// A chain that has just been founded.
#[derive(Clone, Debug)]
pub struct Founded {
    /// The directory of the chain's first replica.
    pub directory: PathBuf,
    /// The directory with the chain's block 0 and keys.
    pub identity: PathBuf,
}

/// Founds the chain that `config` names, and creates its identity if it has none. Fails if the chain
/// has been founded before. Performs blocking I/O.
pub fn init(config: &Ordering) -> Result<Founded, Error> {
    let founding = Founding::prepare(config)?;
    founding.write()?;
    Ok(Founded {
        directory: founding.directory.path().into(),
        identity: founding.identity_directory.path().into(),
    })
}

/// A new chain that exists only in memory so far.
pub(super) struct Founding {
    directory: Directory,
    identity_directory: Directory,
    identity: ChainIdentity,
    address: String,
}

impl Founding {
    /// Checks that the chain may be founded, and loads or generates its identity. Writes nothing.
    fn prepare(config: &Ordering) -> Result<Self, Error> {
        settings::check_name(&config.chain)?;
        settings::check(config)?;
        if config.cluster.managed {
            return Err(Error::Setting("with cluster.managed, the admin service founds the chain"));
        }
        let (directory, identity_directory) = directories(config);
        if !founding::is_vacant(&directory) {
            return Err(Error::Occupied(directory.path().into()));
        }
        if founding::is_noted(&identity_directory)? {
            return Err(Error::FoundedBefore(identity_directory.path().into()));
        }
        let mut endpoint = config.cluster.peers.first().unwrap_or(&config.server.endpoint).clone();
        if ["", "0.0.0.0", "::"].contains(&endpoint.host.as_str()) {
            endpoint.host = "localhost".into();
        }
        let address = endpoint.to_string();
        let identity = match has_identity(&identity_directory) {
            true => read(&identity_directory)?,
            false => generate_identity(config, &address, identity_directory.path())?,
        };
        Ok(Self { directory, identity_directory, identity, address })
    }

    /// Writes the identity and the first replica's journal. It can be called again after a failure.
    pub(super) fn write(&self) -> Result<(), Error> {
        let Self { directory, identity_directory, identity, address } = self;
        if !read(identity_directory).is_ok_and(|stored| stored.genesis() == identity.genesis()) {
            let path = identity_directory.path();
            identity.write(path).map_err(|error| Error::NewIdentity(path.into(), error.into()))?;
        }
        if founding::is_vacant(directory) {
            founding::found(directory, identity, rand::random_range(1..=u64::MAX), address)?;
        }
        note_founding(directory, identity_directory);
        Ok(())
    }
}

/// Returns the identity of the chain that `config` names.
///
/// If the chain has one replica and is not founded yet, this fails unless `may_found` is set. In
/// that case it also returns the founding, which must be written before the replica opens its files.
pub(super) fn identity(
    config: &Ordering,
    may_found: bool,
) -> Result<(ChainIdentity, Option<Founding>), Error> {
    let (directory, identity) = directories(config);
    if config.cluster.managed {
        return Ok((read(&identity)?, None));
    }
    if founding::is_vacant(&directory) {
        if config.cluster.peers.len() > 1 {
            let missing = Error::NoIdentity(identity.path().into());
            return if has_identity(&identity) {
                Ok((read(&identity)?, None))
            } else {
                Err(missing)
            };
        }
        if !may_found {
            return Err(Error::NotFounded(directory.path().into()));
        }
        let founding = Founding::prepare(config)?;
        return Ok((founding.identity.clone(), Some(founding)));
    }
    let read = read(&identity)?;
    if read.setup_entry().is_some() && read.endorser().is_none() {
        let key = identity.path().join(file::ENDORSER_KEY);
        tracing::error!(
            "{} is missing, so the chain takes no events; restore it from your copy of the identity",
            key.display()
        );
    }
    // A chain that was restored, or founded by release 0.1.0, has no founding marker yet.
    note_founding(&directory, &identity);
    Ok((read, None))
}

/// Returns the chain's directory and its identity's directory.
fn directories(config: &Ordering) -> (Directory, Directory) {
    (Directory::real(config.data_path.join(&config.chain)), Directory::real(identity_path(config)))
}

pub(super) fn identity_path(config: &Ordering) -> PathBuf {
    let own = || config.data_path.join(&config.chain).join(IDENTITY);
    config.identity_path.clone().unwrap_or_else(own)
}

fn has_identity(identity: &Directory) -> bool {
    identity.path().join(file::GENESIS).exists()
}

fn read(identity: &Directory) -> Result<ChainIdentity, Error> {
    let path = identity.path();
    ChainIdentity::read(path).map_err(|error| Error::Identity(path.into(), error.into()))
}

/// Marks `identity` as used if `directory` holds a founded chain. A failure is only logged, because
/// an identity may be mounted read-only and the chain can run without the marker.
fn note_founding(directory: &Directory, identity: &Directory) {
    let Ok(Some(founder)) = founding::founder(directory) else { return };
    let noted = founding::is_noted(identity).and_then(|is_noted| {
        if is_noted { Ok(()) } else { founding::write_marker(identity, founder) }
    });
    if let Err(error) = noted {
        tracing::warn!(
            "cannot record in the identity's directory that the chain is founded: {}",
            Causes(&error)
        );
    }
}

fn generate_identity(
    config: &Ordering,
    endpoint: &str,
    path: &Path,
) -> Result<ChainIdentity, Error> {
    let read = |root: &PathBuf| {
        fs::read_to_string(root).map_err(|error| Error::CaCertificate(root.clone(), error))
    };
    let roots: Vec<_> =
        config.server.tls.ca_cert_paths.iter().map(read).collect::<Result<_, _>>()?;
    ChainIdentity::generate(&channel_id(&config.chain), endpoint, &roots)
        .map_err(|error| Error::NewIdentity(path.into(), error.into()))
}

/// Returns the channel id for a chain name. Fabric allows fewer names than HieraChain, so some need
/// a derived id. A derived id contains a dot, which no name does, so the two cannot collide.
fn channel_id(name: &str) -> String {
    let plain = name.to_ascii_lowercase().replace('_', "-");
    if plain == name && name.starts_with(|first: char| first.is_ascii_lowercase()) {
        return plain;
    }
    format!("chain.{plain}.{}", hex::encode(&Sha256::digest(name)[..8]))
}
