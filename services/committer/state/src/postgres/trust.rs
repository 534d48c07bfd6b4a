//! TLS for database connections: how the server is verified, and which client certificate is
//! presented.
//!
//! The instructions in PostgreSQL's manual produce X.509 version 1 certificates, which rustls
//! cannot parse. They work here as client certificates, and as server certificates that are not
//! verified.

use std::{path::PathBuf, sync::Arc};

use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, PeerMisbehaved, RootCertStore,
    SignatureScheme,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    crypto::{self, WebPkiSupportedAlgorithms, aws_lc_rs},
    pki_types::{
        CertificateDer, PrivateKeyDer, ServerName, UnixTime,
        pem::{self, PemObject},
    },
    sign::{CertifiedKey, SingleCertAndKey},
    version::{TLS12, TLS13},
};
use selvage_config::Tls;
use selvage_net::tls;
use x509_parser::x509::SubjectPublicKeyInfo;

/// Which certificate authorities the server's certificate is verified against, if the connection
/// uses TLS.
pub(super) enum Trust {
    Unverified,
    System,
    File(PathBuf),
    /// Mutual TLS. The settings name the authorities and also the client certificate.
    Mutual(Tls),
}

/// The files that a URL's `sslcert` and `sslkey` name.
pub(super) struct Identity {
    pub(super) certificate: PathBuf,
    pub(super) key: PathBuf,
}

/// The settings in a URL for the client's side of the TLS handshake.
#[derive(Default)]
pub(super) struct Handshake {
    pub(super) identity: Option<Identity>,
    /// Whether the server name indication (SNI) is left out.
    pub(super) omits_server_name: bool,
    pub(super) omits_tls12: bool,
    pub(super) omits_tls13: bool,
}

/// The reason why the TLS settings cannot be used.
#[derive(Debug, thiserror::Error)]
pub(super) enum TlsError {
    #[error("found no certificate authority to check the server with")]
    NoAuthority,
    #[error("sslkey must name an unencrypted PEM key: {}", .0.display())]
    Key(PathBuf, #[source] pem::Error),
    #[error(transparent)]
    Files(#[from] tls::Error),
    #[error(transparent)]
    Refused(#[from] rustls::Error),
}

impl Trust {
    /// Builds a TLS client configuration from the current content of the files.
    pub(super) fn client(&self, handshake: &Handshake) -> Result<ClientConfig, TlsError> {
        let provider = Arc::new(aws_lc_rs::default_provider());
        let versions = [(&TLS13, handshake.omits_tls13), (&TLS12, handshake.omits_tls12)];
        let versions = versions.into_iter().filter_map(|(it, omitted)| (!omitted).then_some(it));
        let builder = ClientConfig::builder_with_provider(Arc::clone(&provider))
            .with_protocol_versions(&Vec::from_iter(versions))?;
        let builder = match self {
            Self::Unverified => {
                let anyone = Arc::new(Unverified(provider.signature_verification_algorithms));
                builder.dangerous().with_custom_certificate_verifier(anyone)
            }
            Self::Mutual(tls) => {
                builder.with_root_certificates(tls::roots(tls, &tls::Roots::default())?)
            }
            Self::System => builder
                .with_root_certificates(roots(rustls_native_certs::load_native_certs().certs)?),
            Self::File(path) => builder.with_root_certificates(roots(tls::certificates(path)?)?),
        };
        let mut config = match (self, &handshake.identity) {
            (Self::Mutual(tls), _) => {
                builder.with_client_auth_cert(tls::chain(tls)?, tls::key(tls)?)?
            }
            (_, Some(Identity { certificate, key })) => {
                let key = PrivateKeyDer::from_pem_file(key)
                    .map_err(|error| TlsError::Key(key.clone(), error))?;
                let key = provider.key_provider.load_private_key(key)?;
                let own = CertifiedKey::new(tls::certificates(certificate)?, key);
                builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(own)))
            }
            (_, None) => builder.with_no_client_auth(),
        };
        config.enable_sni = !handshake.omits_server_name;
        // A server requires this protocol name with `sslnegotiation=direct`.
        config.alpn_protocols = vec![b"postgresql".into()];
        Ok(config)
    }
}

fn roots(authorities: Vec<CertificateDer<'static>>) -> Result<RootCertStore, TlsError> {
    let mut roots = RootCertStore::empty();
    match roots.add_parsable_certificates(authorities) {
        (0, _) => Err(TlsError::NoAuthority),
        _ => Ok(roots),
    }
}

/// Accepts any server certificate, as `sslmode=prefer` and `require` do when no root is given. The
/// handshake signature is still verified, because channel binding relies on the server holding the
/// certificate's key.
#[derive(Debug)]
struct Unverified(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for Unverified {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let key = public_key(certificate)?.subject_public_key.data;
        let known = self.0.mapping.iter().find(|(scheme, _)| *scheme == signed.scheme);
        // In TLS 1.2 a scheme does not name the key's curve, so it stands for several algorithms.
        let (_, algorithms) =
            known.ok_or(PeerMisbehaved::SignedHandshakeWithUnadvertisedSigScheme)?;
        (algorithms.iter().any(|it| it.verify_signature(&key, message, signed.signature()).is_ok()))
            .then(HandshakeSignatureValid::assertion)
            .ok_or(CertificateError::BadSignature.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let key = public_key(certificate)?.raw.into();
        crypto::verify_tls13_signature_with_raw_key(message, &key, signed, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}

fn public_key<'a>(
    certificate: &'a CertificateDer,
) -> Result<SubjectPublicKeyInfo<'a>, rustls::Error> {
    let parsed = x509_parser::parse_x509_certificate(certificate);
    Ok(parsed.map_err(|_| CertificateError::BadEncoding)?.1.tbs_certificate.subject_pki)
}
