//! TLS for both sides of a connection, from files that may be replaced while a service runs.

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
};

use parking_lot::Mutex;
use rustls::{
    ClientConfig, RootCertStore,
    crypto::{CryptoProvider, aws_lc_rs},
    pki_types::{CertificateDer, PrivateKeyDer},
    server::VerifierBuilderError,
};
use selvage_config::{Tls, TlsMode};
use selvage_encoding::pem;

/// Why TLS settings cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The mode needs a setting that is not there.
    #[error("this tls.mode needs tls.{0}")]
    Missing(&'static str),
    /// A setting under `clients` would have no effect in this mode.
    #[error("clients.{0} needs tls.mode {1}")]
    WrongMode(&'static str, &'static str),
    /// An item of `clients.names` cannot be in a certificate.
    #[error("{0:?} in clients.names is neither a DNS name nor an IP address")]
    Name(String),
    /// A file is missing, or does not hold what it should.
    #[error("cannot read {}", .0.display())]
    File(PathBuf, #[source] io::Error),
    /// A certificate or key was refused.
    #[error(transparent)]
    Refused(#[from] rustls::Error),
    /// The authorities were refused.
    #[error(transparent)]
    Authorities(#[from] VerifierBuilderError),
}

/// Authorities learnt while running, such as those in a channel config. Clones share them.
#[derive(Clone, Debug, Default)]
pub struct Roots(Arc<Mutex<Vec<CertificateDer<'static>>>>);

impl Roots {
    /// Those that the operating system trusts.
    pub fn system() -> Self {
        Self(Arc::new(Mutex::new(rustls_native_certs::load_native_certs().certs)))
    }

    /// The certificates as they are now.
    pub fn get(&self) -> Vec<CertificateDer<'static>> {
        self.0.lock().clone()
    }

    /// Replaces them with the certificates in `pems`, from the next connection on.
    pub fn set(&self, pems: impl IntoIterator<Item = impl AsRef<[u8]>>) {
        let mut roots = Vec::new();
        for pem in pems {
            let text = pem::normalize(&String::from_utf8_lossy(pem.as_ref()));
            roots.extend(pem::blocks(&text).flatten().filter_map(certificate));
        }
        *self.0.lock() = roots;
    }
}

/// A client's side of `tls` as its files are now, or `None` for a plain connection.
pub fn client(tls: &Tls, learnt: &Roots) -> Result<Option<ClientConfig>, Error> {
    if tls.mode == TlsMode::None {
        return Ok(None);
    }
    let config = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots(tls, learnt)?);
    Ok(Some(match tls.mode {
        TlsMode::Mtls => config.with_client_auth_cert(chain(tls)?, key(tls)?)?,
        TlsMode::Tls | TlsMode::None => config.with_no_client_auth(),
    }))
}

/// The cryptography that every TLS connection uses.
pub fn provider() -> Arc<CryptoProvider> {
    aws_lc_rs::default_provider().into()
}

/// This side's certificates, its own first.
pub fn chain(tls: &Tls) -> Result<Vec<CertificateDer<'static>>, Error> {
    certificates(tls.cert_path.as_ref().ok_or(Error::Missing("cert-path"))?)
}

/// Reads this side's private key.
pub fn key(tls: &Tls) -> Result<PrivateKeyDer<'static>, Error> {
    let path = tls.key_path.as_ref().ok_or(Error::Missing("key-path"))?;
    let key = |(label, der): pem::Block<'_>| match label {
        b"PRIVATE KEY" => Some(PrivateKeyDer::Pkcs8(der.into())),
        b"EC PRIVATE KEY" => Some(PrivateKeyDer::Sec1(der.into())),
        b"RSA PRIVATE KEY" => Some(PrivateKeyDer::Pkcs1(der.into())),
        _ => None,
    };
    Ok(read_pem(path, "unencrypted private key", key)?.swap_remove(0))
}

/// Those in a PEM file, of which there is at least one.
pub fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, Error> {
    read_pem(path, "certificate", certificate)
}

fn certificate((label, der): pem::Block<'_>) -> Option<CertificateDer<'static>> {
    (label == b"CERTIFICATE").then(|| der.into())
}

/// Returns the blocks that `select` takes from a PEM file. Fails if any block is damaged, or if the
/// file holds no `wanted` item.
fn read_pem<T>(
    path: &Path,
    wanted: &str,
    select: impl Fn(pem::Block<'_>) -> Option<T>,
) -> Result<Vec<T>, Error> {
    let read = || {
        let text = pem::normalize(&encoding_rs::UTF_8.decode(&fs::read(path)?).0);
        let items = pem::blocks(&text).filter_map(|block| block.map(&select).transpose());
        match items.collect::<Result<Vec<_>, _>>().map_err(io::Error::other)? {
            items if items.is_empty() => {
                Err(io::Error::other(format!("it holds no {wanted} in PEM")))
            }
            items => Ok(items),
        }
    };
    read().map_err(|error| Error::File(path.into(), error))
}

/// The files of the authorities that `tls` trusts.
pub fn authority_paths(tls: &Tls) -> impl Iterator<Item = &PathBuf> {
    tls.ca_cert_paths.iter().chain(&tls.common_ca_cert_paths)
}

/// The authorities of `tls` and the `learnt` ones. Fails if there are none.
pub fn roots(tls: &Tls, learnt: &Roots) -> Result<RootCertStore, Error> {
    let store = store(authority_paths(tls), learnt)?;
    if store.is_empty() { Err(Error::Missing("ca-cert-paths")) } else { Ok(store) }
}

/// The authorities in the files `paths` and the `learnt` ones. There may be none.
pub fn store<'a>(
    paths: impl IntoIterator<Item = &'a PathBuf>,
    learnt: &Roots,
) -> Result<RootCertStore, Error> {
    let mut store = RootCertStore::empty();
    for path in paths {
        certificates(path)?.into_iter().try_for_each(|root| store.add(root))?;
    }
    store.add_parsable_certificates(learnt.0.lock().iter().cloned());
    Ok(store)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_certificate_is_lost_to_a_byte_order_mark() {
        let pem = "\u{feff}-----BEGIN CERTIFICATE-----\r\nAQID\r\n-----END CERTIFICATE-----\r\n";
        let (joined, file) = (pem.repeat(2), tempfile::NamedTempFile::new().unwrap());
        for bytes in
            [joined.encode_utf16().flat_map(u16::to_le_bytes).collect(), joined.into_bytes()]
        {
            fs::write(&file, bytes).unwrap();
            assert_eq!(
                certificates(file.path()).unwrap(),
                [&[1, 2, 3][..]; 2].map(CertificateDer::from)
            );
        }
    }
}
