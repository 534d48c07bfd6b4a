//! Founding a chain in a data directory, and finding the identity of one that is there.
//! Every call blocks.

use std::{
    fs,
    path::{Path, PathBuf},
};

use selvage_config::Ordering;
use selvage_identity::{ChainIdentity, file};
use selvage_storage::Directory;
use selvage_telemetry::Causes;
use sha2::{Digest, Sha256};

use super::{IDENTITY, check_name};
use crate::{Error, founding, setup};

/// A chain that has just been founded.
#[derive(Clone, Debug)]
pub struct Founded {
    /// Its first replica's directory.
    pub directory: PathBuf,
    /// The directory with its block 0 and keys.
    pub identity: PathBuf,
}

/// Founds the chain that `config` names, once, and makes its identity if it has none. It blocks.
pub fn init(config: &Ordering) -> Result<Founded, Error> {
    check_name(&config.chain)?;
    setup::check(config)?;
    if config.cluster.managed {
        return Err(Error::Setting("with cluster.managed, the admin service founds the chain"));
    }
    let (directory, identity) = places(config);
    if !founding::is_vacant(&directory) {
        return Err(Error::Occupied(directory.path().into()));
    }
    if founding::is_noted(&identity)? {
        return Err(Error::FoundedBefore(identity.path().into()));
    }
    let mut endpoint = config.cluster.peers.first().unwrap_or(&config.server.endpoint).clone();
    if ["", "0.0.0.0", "::"].contains(&endpoint.host.as_str()) {
        endpoint.host = "localhost".into();
    }
    let address = endpoint.to_string();
    if !has_identity(&identity) {
        let failed = |error| Error::Identity(identity.path().into(), error);
        make_identity(config, &address, identity.path()).map_err(failed)?;
    }
    let id = rand::random_range(1..=u64::MAX);
    founding::found(&directory, read(&identity)?.genesis(), id, &address)?;
    note_founding(&identity, id);
    Ok(Founded { directory: directory.path().into(), identity: identity.path().into() })
}

/// The identity of the chain that `config` names. A chain with one replica must have been founded,
/// or else `may_found` must allow that now.
pub(super) fn identity(config: &Ordering, may_found: bool) -> Result<ChainIdentity, Error> {
    let (directory, identity) = places(config);
    if config.cluster.managed {
        return read(&identity);
    }
    if founding::is_vacant(&directory) {
        if config.cluster.peers.len() > 1 {
            let missing = Error::NoIdentity(identity.path().into());
            return if has_identity(&identity) { read(&identity) } else { Err(missing) };
        }
        if !may_found {
            return Err(Error::NotFounded(directory.path().into()));
        }
        init(config)?;
    }
    let read = read(&identity)?;
    if read.setup_entry().is_some() && read.endorser().is_none() {
        let key = identity.path().join(file::ENDORSER_KEY);
        tracing::error!(
            "{} is missing, so the chain takes no events; restore it from your copy of the identity",
            key.display()
        );
    }
    // A chain that was restored, or founded by release 0.1.0, has no note yet.
    if let Ok(Some(founder)) = founding::founder(&directory) {
        note_founding(&identity, founder);
    }
    Ok(read)
}

/// The chain's directory, and that of its identity.
fn places(config: &Ordering) -> (Directory, Directory) {
    let directory = config.data_path.join(&config.chain);
    let identity = config.identity_path.clone().unwrap_or_else(|| directory.join(IDENTITY));
    (Directory::real(directory), Directory::real(identity))
}

fn has_identity(identity: &Directory) -> bool {
    identity.path().join(file::GENESIS).exists()
}

fn read(identity: &Directory) -> Result<ChainIdentity, Error> {
    let path = identity.path();
    ChainIdentity::read(path).map_err(|error| Error::Identity(path.into(), error.into()))
}

/// An identity may be mounted read-only, and the chain can run without the note.
fn note_founding(identity: &Directory, founder: u64) {
    let noted = founding::is_noted(identity)
        .and_then(|is_noted| if is_noted { Ok(()) } else { founding::note(identity, founder) });
    if let Err(error) = noted {
        tracing::warn!("cannot note the founding beside the identity: {}", Causes(&error));
    }
}

fn make_identity(
    config: &Ordering,
    endpoint: &str,
    path: &Path,
) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    let read = |root: &PathBuf| {
        fs::read_to_string(root).map_err(|error| format!("{}: {error}", root.display()))
    };
    let roots: Vec<_> =
        config.server.tls.ca_cert_paths.iter().map(read).collect::<Result<_, _>>()?;
    Ok(ChainIdentity::generate(&channel_id(&config.chain), endpoint, &roots)?.write(path)?)
}

/// Fabric allows fewer names than HieraChain. A derived id has a dot, which no name has.
fn channel_id(name: &str) -> String {
    let plain = name.to_ascii_lowercase().replace('_', "-");
    if plain == name && name.starts_with(|first: char| first.is_ascii_lowercase()) {
        return plain;
    }
    format!("chain.{plain}.{}", hex::encode(&Sha256::digest(name)[..8]))
}
