//! Certificate authorities (CAs), which issue certificates for MSP members and for TLS.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use rcgen::{
    BasicConstraints, CertificateParams, CertificateRevocationListParams, DistinguishedName,
    DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyIdMethod, KeyUsagePurpose, RevokedCertParams,
};
use selvage_encoding::pem;
use x509_parser::{parse_x509_crl, prelude::ParsedExtension};

use crate::{Error, Key, certificate::inspect};

/// The end of the year 9999, which RFC 5280 reserves to mean that a certificate never expires.
const LAST_TIME: Duration = Duration::from_secs(253_402_300_799);

/// The period in which a certificate is valid.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Validity {
    /// The first second of the period.
    pub not_before: SystemTime,
    /// The last second of the period.
    pub not_after: SystemTime,
}

impl Validity {
    /// Returns a period that starts in 1970 and never ends.
    pub fn unlimited() -> Self {
        Self { not_before: UNIX_EPOCH, not_after: UNIX_EPOCH + LAST_TIME }
    }

    /// Reads the validity period of a certificate.
    pub fn of(certificate_pem: &str) -> Result<Self, Error> {
        inspect(certificate_pem, |certificate| Self {
            not_before: certificate.validity().not_before.to_datetime().into(),
            not_after: certificate.validity().not_after.to_datetime().into(),
        })
    }
}

/// A certificate and its private key.
#[derive(Clone)]
pub struct Credential {
    /// The certificate, in PEM.
    pub certificate_pem: String,
    /// The private key, as PKCS #8 in PEM.
    pub key_pem: String,
}

/// A certificate authority, with its private key.
#[derive(Clone, Debug)]
pub struct Authority {
    certificate_pem: String,
    key: Key,
}

impl Authority {
    /// Generates a self-signed root CA.
    pub fn new(name: &str, validity: Validity) -> Self {
        Self::with_key(name, validity, Key::generate())
    }

    pub(crate) fn with_key(name: &str, validity: Validity, key: Key) -> Self {
        let mut params = params(name, validity);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages.extend([KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign]);
        let certificate = params.self_signed(&key).expect("any text is a common name");
        Self { certificate_pem: certificate.pem(), key }
    }

    /// Loads an existing CA, and checks that the key belongs to the certificate.
    pub fn from_pem(certificate_pem: &str, key_pem: &str) -> Result<Self, Error> {
        Self::among(certificate_pem, &Key::all_from_pem(key_pem)?)
    }

    pub(crate) fn among(certificate_pem: &str, keys: &[Key]) -> Result<Self, Error> {
        let key = Key::of_certificate(certificate_pem, keys)?;
        Ok(Self { certificate_pem: certificate_pem.into(), key })
    }

    /// Returns the CA's certificate.
    pub fn certificate_pem(&self) -> &str {
        &self.certificate_pem
    }

    /// Returns the CA's private key.
    pub fn key_pem(&self) -> String {
        self.key.to_pem()
    }

    /// Generates a key, and issues a certificate for use as a TLS server and client. `names` are
    /// its DNS names and IP addresses.
    pub fn issue_tls(
        &self,
        names: &[impl AsRef<str>],
        validity: Validity,
    ) -> Result<Credential, Error> {
        let names: Vec<String> = names.iter().map(|name| name.as_ref().into()).collect();
        // X.509 limits a common name to 64 characters. Clients check only the alternative names.
        let common_name: String = names.iter().take(1).flat_map(|n| n.chars()).take(64).collect();
        let mut params = params(&common_name, validity);
        params.subject_alt_names = CertificateParams::new(names)?.subject_alt_names;
        params.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        let key = Key::generate();
        Ok(Credential { certificate_pem: self.issue(params, &key)?, key_pem: key.to_pem() })
    }

    /// Issues a certificate for a member of the organisational unit `unit`.
    pub(crate) fn certify_member(
        &self,
        name: &str,
        unit: &str,
        key: &Key,
    ) -> Result<String, Error> {
        let mut params = params(name, Validity::of(&self.certificate_pem)?);
        params.distinguished_name.push(DnType::OrganizationalUnitName, unit);
        self.issue(params, key)
    }

    /// Returns a revocation list, in PEM, of a certificate and of all that are on the `earlier`
    /// lists. The list never expires, and has the CRL number `number`.
    pub fn revoke(
        &self,
        certificate_pem: &str,
        earlier: &[Bytes],
        number: u64,
    ) -> Result<String, Error> {
        let mut serials = Vec::new();
        for list in earlier {
            let (_, der) = pem::first(list).ok_or(Error::RevocationList)?;
            let (_, list) = parse_x509_crl(&der).or(Err(Error::RevocationList))?;
            serials.extend(list.iter_revoked_certificates().map(|it| it.serial().to_bytes_be()));
        }
        serials.push(inspect(certificate_pem, |x509| x509.serial.to_bytes_be())?);
        let revoked = |serial: Vec<u8>| RevokedCertParams {
            serial_number: serial.into(),
            revocation_time: UNIX_EPOCH.into(),
            reason_code: None,
            invalidity_date: None,
        };
        let [own_id, _] = key_ids(&self.certificate_pem)?;
        let list = CertificateRevocationListParams {
            this_update: UNIX_EPOCH.into(),
            next_update: (UNIX_EPOCH + LAST_TIME).into(),
            crl_number: number.into(),
            issuing_distribution_point: None,
            revoked_certs: serials.into_iter().map(revoked).collect(),
            key_identifier_method: own_id.map_or(KeyIdMethod::Sha256, KeyIdMethod::PreSpecified),
        };
        Ok(list.signed_by(&self.issuer()?)?.pem()?)
    }

    /// Returns whether a certificate names this CA's key as its issuer's.
    pub(crate) fn has_issued(&self, certificate_pem: &str) -> bool {
        let both = key_ids(&self.certificate_pem).ok().zip(key_ids(certificate_pem).ok());
        both.is_some_and(|([own, _], [_, issuer])| own == issuer)
    }

    fn issue(&self, mut params: CertificateParams, key: &Key) -> Result<String, Error> {
        params.is_ca = IsCa::ExplicitNoCa;
        params.use_authority_key_identifier_extension = true;
        Ok(params.signed_by(key, &self.issuer()?)?.pem())
    }

    fn issuer(&self) -> Result<Issuer<'_, &Key>, Error> {
        Ok(Issuer::from_ca_cert_pem(&self.certificate_pem, &self.key)?)
    }
}

/// Returns the identifiers of a certificate's own key and of its issuer's key.
fn key_ids(certificate_pem: &str) -> Result<[Option<Vec<u8>>; 2], Error> {
    inspect(certificate_pem, |certificate| {
        let (mut own, mut issuer) = (None, None);
        for extension in certificate.extensions() {
            match extension.parsed_extension() {
                ParsedExtension::SubjectKeyIdentifier(id) => own = Some(id.0.to_vec()),
                ParsedExtension::AuthorityKeyIdentifier(authority) => {
                    issuer = authority.key_identifier.as_ref().map(|id| id.0.to_vec());
                }
                _ => {}
            }
        }
        [own, issuer]
    })
}

fn params(name: &str, validity: Validity) -> CertificateParams {
    let representable = |time: SystemTime| time.clamp(UNIX_EPOCH, UNIX_EPOCH + LAST_TIME).into();
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params.not_before = representable(validity.not_before);
    params.not_after = representable(validity.not_after);
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params
}
