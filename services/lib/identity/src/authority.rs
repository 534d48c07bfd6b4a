//! Certificate authorities, for MSPs and for TLS.

use std::{
    net::IpAddr,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use rcgen::{
    BasicConstraints, CertificateParams, CertificateRevocationListParams, DistinguishedName,
    DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyIdMethod, KeyUsagePurpose, PublicKeyData,
    RevokedCertParams,
};
use selvage_encoding::pem;
use x509_parser::{
    parse_x509_certificate,
    prelude::{GeneralName, ParsedExtension, X509Certificate},
};

use crate::{Error, Key};

/// The end of the year 9999, which RFC 5280 sets aside to mean "never".
const LAST_TIME: Duration = Duration::from_secs(253_402_300_799);

/// When a certificate holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Validity {
    /// Its first second.
    pub not_before: SystemTime,
    /// Its last second.
    pub not_after: SystemTime,
}

impl Validity {
    /// Always.
    pub fn unlimited() -> Self {
        Self { not_before: UNIX_EPOCH, not_after: UNIX_EPOCH + LAST_TIME }
    }

    /// The validity of a certificate.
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
    /// The certificate.
    pub certificate_pem: String,
    /// The key, in PKCS #8.
    pub key_pem: String,
}

/// A certificate authority.
#[derive(Clone, Debug)]
pub struct Authority {
    certificate_pem: String,
    key: Key,
}

impl Authority {
    /// A new root.
    pub fn new(name: &str, validity: Validity) -> Self {
        let key = Key::generate();
        let mut params = params(name, validity);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages.extend([KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign]);
        let certificate = params.self_signed(&key).expect("any text is a common name");
        Self { certificate_pem: certificate.pem(), key }
    }

    /// An existing authority.
    pub fn from_pem(certificate_pem: &str, key_pem: &str) -> Result<Self, Error> {
        let key = Key::from_pem(key_pem)?;
        check_pair(certificate_pem, &key)?;
        Ok(Self { certificate_pem: certificate_pem.into(), key })
    }

    /// Its certificate.
    pub fn certificate_pem(&self) -> &str {
        &self.certificate_pem
    }

    /// Its private key.
    pub fn key_pem(&self) -> String {
        self.key.to_pem()
    }

    /// A new key, certified as TLS server and client for these DNS names and IP addresses.
    pub fn issue_tls(
        &self,
        names: &[impl AsRef<str>],
        validity: Validity,
    ) -> Result<Credential, Error> {
        let names: Vec<String> = names.iter().map(|name| name.as_ref().into()).collect();
        // X.509 allows a common name 64 characters. Clients read only the alternative names.
        let common_name: String = names.iter().take(1).flat_map(|n| n.chars()).take(64).collect();
        let mut params = params(&common_name, validity);
        params.subject_alt_names = CertificateParams::new(names)?.subject_alt_names;
        params.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        let (certificate_pem, key) = self.issue(params)?;
        Ok(Credential { certificate_pem, key_pem: key.to_pem() })
    }

    /// A new key, certified as a member of an organisational unit.
    pub(crate) fn issue_member(&self, name: &str, unit: &str) -> Result<(String, Key), Error> {
        let mut params = params(name, Validity::of(&self.certificate_pem)?);
        params.distinguished_name.push(DnType::OrganizationalUnitName, unit);
        self.issue(params)
    }

    /// A revocation list, in PEM, that names one certificate.
    pub(crate) fn revoke(&self, certificate_pem: &str) -> Result<String, Error> {
        let serial = inspect(certificate_pem, |certificate| certificate.raw_serial().to_vec())?;
        let key_id = inspect(&self.certificate_pem, |certificate| {
            certificate.extensions().iter().find_map(|extension| {
                match extension.parsed_extension() {
                    ParsedExtension::SubjectKeyIdentifier(id) => Some(id.0.to_vec()),
                    _ => None,
                }
            })
        })?;
        let always = Validity::unlimited();
        let list = CertificateRevocationListParams {
            this_update: always.not_before.into(),
            next_update: always.not_after.into(),
            crl_number: 1.into(),
            issuing_distribution_point: None,
            revoked_certs: vec![RevokedCertParams {
                serial_number: serial.into(),
                revocation_time: always.not_before.into(),
                reason_code: None,
                invalidity_date: None,
            }],
            key_identifier_method: key_id.map_or(KeyIdMethod::Sha256, KeyIdMethod::PreSpecified),
        };
        Ok(list.signed_by(&self.issuer()?)?.pem()?)
    }

    fn issue(&self, mut params: CertificateParams) -> Result<(String, Key), Error> {
        let key = Key::generate();
        params.is_ca = IsCa::ExplicitNoCa;
        params.use_authority_key_identifier_extension = true;
        Ok((params.signed_by(&key, &self.issuer()?)?.pem(), key))
    }

    fn issuer(&self) -> Result<Issuer<'_, &Key>, rcgen::Error> {
        Issuer::from_ca_cert_pem(&self.certificate_pem, &self.key)
    }
}

/// The DNS names and IP addresses for which a certificate holds.
pub fn tls_names(certificate_pem: &str) -> Result<Vec<String>, Error> {
    let text = |name: &GeneralName<'_>| match *name {
        GeneralName::DNSName(name) => Some(name.to_owned()),
        GeneralName::IPAddress(bytes) => (<[u8; 4]>::try_from(bytes).map(IpAddr::from))
            .or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from))
            .map(|address| address.to_string())
            .ok(),
        _ => None,
    };
    inspect(certificate_pem, |certificate| {
        let extension = certificate.subject_alternative_name().ok().flatten();
        extension.iter().flat_map(|names| &names.value.general_names).filter_map(text).collect()
    })
}

pub(crate) fn check_pair(certificate_pem: &str, key: &Key) -> Result<(), Error> {
    let spki = key.subject_public_key_info();
    let matches = inspect(certificate_pem, |certificate| certificate.public_key().raw == spki)?;
    matches.then_some(()).ok_or(Error::Mismatch)
}

pub(crate) fn inspect<T>(
    text: &str,
    look: impl FnOnce(&X509Certificate<'_>) -> T,
) -> Result<T, Error> {
    let text = pem::normalize(text);
    let (_, der) = pem::blocks(&text).next().and_then(Result::ok).ok_or(Error::Certificate)?;
    let (_, certificate) = parse_x509_certificate(&der).or(Err(Error::Certificate))?;
    Ok(look(&certificate))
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
