//! Accepts or rejects TLS clients by the names in their certificates.

use std::sync::Arc;

use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, SignatureScheme,
    client::{danger::HandshakeSignatureValid, verify_server_name},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::{
        ParsedCertificate,
        danger::{ClientCertVerified, ClientCertVerifier},
    },
};
use selvage_net::tls::Error;

/// A client certificate verifier that requires one of the configured names, as well as a trusted
/// CA.
#[derive(Debug)]
pub(super) struct NamedClients {
    trusted: Arc<dyn ClientCertVerifier>,
    names: Vec<ServerName<'static>>,
    /// The listener's own certificate. It is accepted because `selvage healthcheck` presents it.
    own: CertificateDer<'static>,
    /// A verifier for the CAs whose certificates need not match a name.
    exempt: Option<Arc<dyn ClientCertVerifier>>,
}

impl NamedClients {
    pub(super) fn new(
        trusted: Arc<dyn ClientCertVerifier>,
        names: &[String],
        own: CertificateDer<'static>,
        exempt: Option<Arc<dyn ClientCertVerifier>>,
    ) -> Result<Self, Error> {
        let parse = |name: &String| name.clone().try_into().map_err(|_| Error::Name(name.clone()));
        let names = names.iter().map(parse).collect::<Result<_, _>>()?;
        Ok(Self { trusted, names, own, exempt })
    }
}

impl ClientCertVerifier for NamedClients {
    fn verify_client_cert(
        &self,
        leaf: &CertificateDer,
        intermediates: &[CertificateDer],
        now: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        let verified = self.trusted.verify_client_cert(leaf, intermediates, now)?;
        let parsed = ParsedCertificate::try_from(leaf)?;
        let is_named = self.names.iter().any(|name| verify_server_name(&parsed, name).is_ok());
        let is_exempt = || {
            let mut exempt = self.exempt.iter();
            exempt.any(|it| it.verify_client_cert(leaf, intermediates, now).is_ok())
        };
        if is_named || *leaf == self.own || is_exempt() {
            return Ok(verified);
        }
        // rustls sends this to the client as the alert `access_denied`.
        Err(CertificateError::ApplicationVerificationFailure.into())
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.trusted.root_hint_subjects()
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.trusted.verify_tls12_signature(message, leaf, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.trusted.verify_tls13_signature(message, leaf, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.trusted.supported_verify_schemes()
    }
}
