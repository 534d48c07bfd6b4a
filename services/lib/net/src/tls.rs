//! Loads TLS settings from PEM files, which may be replaced while a service runs.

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
    /// The TLS mode needs a setting that is missing.
    #[error("this tls.mode needs tls.{0}")]
    Missing(&'static str),
    /// A setting under `clients` would have no effect in this mode.
    #[error("clients.{0} needs tls.mode {1}")]
    WrongMode(&'static str, &'static str),
    /// An item of `clients.names` is not a name that a certificate can contain.
    #[error("{0:?} in clients.names is neither a DNS name nor an IP address")]
    Name(String),
    /// A file is unreadable, or does not contain the expected PEM.
    #[error("cannot read {}", .0.display())]
    File(PathBuf, #[source] io::Error),
    /// rustls rejected a certificate or key.
    #[error(transparent)]
    Refused(#[from] rustls::Error),
    /// rustls cannot verify clients with the given CAs.
    #[error(transparent)]
    Authorities(#[from] VerifierBuilderError),
}

/// CA certificates that are added at run time, such as those from a channel config. Clones share
/// the same set.
#[derive(Clone, Debug, Default)]
pub struct Roots(Arc<Mutex<Vec<CertificateDer<'static>>>>);

impl Roots {
    /// Loads the CAs that the operating system trusts.
    pub fn system() -> Self {
        Self(Arc::new(Mutex::new(rustls_native_certs::load_native_certs().certs)))
    }

    /// Returns the current certificates.
    pub fn get(&self) -> Vec<CertificateDer<'static>> {
        self.0.lock().clone()
    }

    /// Returns a copy that later changes do not affect.
    #[must_use]
    pub fn snapshot(&self) -> Self {
        Self(Arc::new(Mutex::new(self.get())))
    }

    /// Replaces the certificates with those in `pems`. New connections use them.
    pub fn set(&self, pems: impl IntoIterator<Item = impl AsRef<[u8]>>) {
        let mut roots = Vec::new();
        for pem in pems {
            let text = pem::normalize(&String::from_utf8_lossy(pem.as_ref()));
            roots.extend(pem::blocks(&text).flatten().filter_map(certificate));
        }
        *self.0.lock() = roots;
    }
}

/// Builds a client configuration from the current content of the files in `tls`. It also trusts the
/// `learnt` CAs. Returns `None` if TLS is off.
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

/// Returns the cryptography provider that every TLS connection uses.
pub fn provider() -> Arc<CryptoProvider> {
    aws_lc_rs::default_provider().into()
}

/// Reads this side's certificate chain, which starts with its own certificate.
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
    Ok(read_pem(path, ("PRIVATE KEY", "unencrypted private key"), 1, key)?.swap_remove(0))
}

/// Reads the certificates in a PEM file. Fails if there are none.
pub fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, Error> {
    read_pem(path, ("CERTIFICATE", "certificate"), usize::MAX, certificate)
}

fn certificate((label, der): pem::Block<'_>) -> Option<CertificateDer<'static>> {
    (label == b"CERTIFICATE").then(|| der.into())
}

/// Returns the first `count_max` items that `select` takes from a PEM file.
///
/// Fails if there is none, with `wanted` in the message. It also fails on reaching a damaged block
/// whose label ends in `label`. Other damaged blocks are skipped.
fn read_pem<T>(
    path: &Path,
    (label, wanted): (&str, &str),
    count_max: usize,
    select: impl Fn(pem::Block<'_>) -> Option<T>,
) -> Result<Vec<T>, Error> {
    let read = || {
        let text = pem::normalize(&encoding_rs::UTF_8.decode(&fs::read(path)?).0);
        let items = pem::blocks(&text).filter_map(|block| match block {
            Ok(block) => select(block).map(Ok),
            Err(damaged) => damaged.label.ends_with(label).then_some(Err(damaged)),
        });
        match items.take(count_max).collect::<Result<Vec<_>, _>>().map_err(io::Error::other)? {
            items if items.is_empty() => {
                Err(io::Error::other(format!("it holds no {wanted} in PEM")))
            }
            items => Ok(items),
        }
    };
    read().map_err(|error| Error::File(path.into(), error))
}

/// Returns the paths of the CA files that `tls` trusts.
pub fn authority_paths(tls: &Tls) -> impl Iterator<Item = &PathBuf> {
    tls.ca_cert_paths.iter().chain(&tls.common_ca_cert_paths)
}

/// Returns the CAs that `tls` trusts, together with the `learnt` ones. Fails if there are none.
pub fn roots(tls: &Tls, learnt: &Roots) -> Result<RootCertStore, Error> {
    let store = store(authority_paths(tls), learnt)?;
    if store.is_empty() { Err(Error::Missing("ca-cert-paths")) } else { Ok(store) }
}

/// Returns the CAs in the files `paths`, together with the `learnt` ones. The result may be empty.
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
    fn damage_matters_only_in_the_blocks_that_are_needed() {
        let damaged = |label| format!("-----BEGIN {label}-----\n*\n-----END {label}-----\n");
        let [key_pem, certificate_pem] =
            ["PRIVATE KEY", "CERTIFICATE"].map(|label| pem::encode(label, &[1]));
        let file = tempfile::NamedTempFile::new().unwrap();
        let tls = Tls { key_path: Some(file.path().into()), ..Tls::default() };

        let text = damaged("NOTE") + &key_pem + &certificate_pem + &damaged("PRIVATE KEY");
        fs::write(&file, &text).unwrap();
        assert_eq!(key(&tls).unwrap().secret_der(), [1]);
        assert_eq!(certificates(file.path()).unwrap().len(), 1);

        fs::write(&file, text + &damaged("CERTIFICATE")).unwrap();
        let Err(Error::File(_, cause)) = certificates(file.path()) else { panic!("it was read") };
        assert_eq!(cause.to_string(), "a PEM block labelled \"CERTIFICATE\" is not valid base64");
    }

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
