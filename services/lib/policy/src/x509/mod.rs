//! Parses certificates and revocation lists into the fields that an MSP needs.

mod chain;
mod names;
mod signed;
mod structure;

use std::collections::HashSet;

use selvage_encoding::{der, pem};
use x509_parser::{
    asn1_rs::{FromDer, Oid},
    num_bigint::BigUint,
    oid_registry as oids,
    prelude::{CertificateRevocationList, ParsedExtension, X509Certificate, X509Version},
};

use self::{
    names::{Constraints, Name},
    signed::Signed,
};

pub(crate) use chain::Authorities;
pub(crate) use signed::PublicKey;

/// The extensions that decide what a certificate may do. If one of them is malformed, so is the
/// certificate.
const MUST_PARSE: [Oid<'static>; 7] = [
    oids::OID_X509_EXT_AUTHORITY_KEY_IDENTIFIER,
    oids::OID_X509_EXT_BASIC_CONSTRAINTS,
    oids::OID_X509_EXT_EXTENDED_KEY_USAGE,
    oids::OID_X509_EXT_KEY_USAGE,
    oids::OID_X509_EXT_NAME_CONSTRAINTS,
    oids::OID_X509_EXT_SUBJECT_ALT_NAME,
    oids::OID_X509_EXT_SUBJECT_KEY_IDENTIFIER,
];

/// Why a certificate cannot be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CertificateError {
    /// The text has no PEM block.
    #[error("it is not in PEM")]
    NotPem,
    /// The DER is not a valid certificate.
    #[error("it is not a well-formed X.509 certificate")]
    Malformed,
    /// The key is not an ECDSA, Ed25519 or RSA key.
    #[error("its key algorithm is not supported")]
    UnsupportedKey,
    /// The certificate has no valid chain to a root.
    #[error("it has no valid chain to a root of the MSP")]
    NoChain,
    /// The certificate has several valid chains to a root.
    #[error("it has more than one chain to a root of the MSP")]
    ManyChains,
    /// The certificate is listed as a CA, but is not one.
    #[error("it is not a CA certificate with a subject key identifier")]
    NotAuthority,
    /// The issuer's revocation list includes the certificate, or some list does not name its
    /// issuer.
    #[error("it is revoked")]
    Revoked,
}

#[derive(Clone, Debug)]
pub(crate) struct Certificate {
    pub(crate) der: Vec<u8>,
    pub(crate) key: PublicKey,
    pub(crate) is_ca: bool,
    pub(crate) key_id: Option<Vec<u8>>,
    /// The subject's organisational units.
    pub(crate) units: Vec<String>,
    signed: Signed,
    serial: BigUint,
    subject: Vec<u8>,
    issuer: Vec<u8>,
    spki: Vec<u8>,
    /// The validity period, in seconds since 1970.
    validity: std::ops::RangeInclusive<i64>,
    may_issue: bool,
    intermediates_below_max: Option<u32>,
    /// False if the certificate has an unknown critical extension, or has extended key usages that
    /// exclude TLS servers. Fabric keeps Go's default options, which require that usage.
    may_be_in_chain: bool,
    common_name: String,
    alternative_names: Option<Vec<Name>>,
    constraints: Option<Constraints>,
}

impl Certificate {
    pub(crate) fn from_pem(text: &[u8]) -> Result<Self, CertificateError> {
        let (_, der) = pem::first(text).ok_or(CertificateError::NotPem)?;
        Self::from_der(&der).ok_or(CertificateError::Malformed)
    }

    /// Returns the last second of the validity period, counted from 1970.
    pub(crate) fn not_after(&self) -> i64 {
        *self.validity.end()
    }

    fn from_der(der: &[u8]) -> Option<Self> {
        structure::check(der)?;
        let (_, x509) = X509Certificate::from_der(der).ok()?;
        let tbs = &x509.tbs_certificate;
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let mut certificate = Self {
            der: der.to_vec(),
            key: PublicKey::new(&tbs.subject_pki)?,
            is_ca: false,
            key_id: None,
            units: tbs.subject.iter_organizational_unit().map(|u| text(u.as_slice())).collect(),
            signed: Signed::new(tbs.as_ref(), &x509.signature_algorithm, &x509.signature_value),
            serial: tbs.serial.clone(),
            subject: tbs.subject.as_raw().to_vec(),
            issuer: tbs.issuer.as_raw().to_vec(),
            spki: tbs.subject_pki.raw.to_vec(),
            validity: tbs.validity.not_before.timestamp()..=tbs.validity.not_after.timestamp(),
            may_issue: true,
            intermediates_below_max: None,
            may_be_in_chain: true,
            common_name: text(tbs.subject.iter_common_name().last().map_or(b"", |n| n.as_slice())),
            alternative_names: None,
            constraints: None,
        };
        if tbs.version == X509Version::V3 {
            certificate.read_extensions(&x509)?;
        }
        certificate.may_issue &= certificate.is_ca;
        Some(certificate)
    }

    fn read_extensions(&mut self, x509: &X509Certificate<'_>) -> Option<()> {
        let mut seen = HashSet::new();
        for extension in x509.extensions() {
            seen.insert(extension.oid.as_bytes()).then_some(())?;
            match extension.parsed_extension() {
                ParsedExtension::BasicConstraints(basic) => {
                    (self.is_ca, self.intermediates_below_max) =
                        (basic.ca, basic.path_len_constraint);
                }
                ParsedExtension::KeyUsage(usage) => {
                    self.may_issue = usage.flags == 0 || usage.key_cert_sign();
                }
                ParsedExtension::ExtendedKeyUsage(usage) => {
                    self.may_be_in_chain &= usage.any || usage.server_auth;
                }
                ParsedExtension::SubjectAlternativeName(names) => {
                    self.alternative_names =
                        Some(names.general_names.iter().filter_map(Name::new).collect());
                }
                ParsedExtension::NameConstraints(subtrees) => {
                    self.constraints = Some(Constraints::new(subtrees));
                }
                ParsedExtension::SubjectKeyIdentifier(_)
                | ParsedExtension::AuthorityKeyIdentifier(_)
                | ParsedExtension::AuthorityInfoAccess(_)
                    if extension.critical =>
                {
                    return None;
                }
                ParsedExtension::SubjectKeyIdentifier(id) => self.key_id = Some(id.0.to_vec()),
                ParsedExtension::CRLDistributionPoints(_)
                | ParsedExtension::CertificatePolicies(_)
                | ParsedExtension::PolicyMappings(_)
                | ParsedExtension::PolicyConstraints(_)
                | ParsedExtension::InhibitAnyPolicy(_) => {}
                ParsedExtension::ParseError { .. } if MUST_PARSE.contains(&extension.oid) => {
                    return None;
                }
                _ => self.may_be_in_chain &= !extension.critical,
            }
        }
        Some(())
    }

    fn is_issued_by(&self, issuer: &Self) -> bool {
        issuer.may_issue && self.signed.is_by(&issuer.key)
    }

    /// Returns the same certificate with a low `s` in its issuer's signature.
    fn with_low_s(&self, issuer: &Self) -> Option<Self> {
        let PublicKey::Ecdsa(key) = &issuer.key else { return None };
        let signature = key.with_low_s(&self.signed.signature)?;
        if signature == self.signed.signature {
            return Some(self.clone());
        }
        let fields = der::read(der::SEQUENCE, &mut &self.der[..])?;
        let mut rest = fields;
        der::read(der::SEQUENCE, &mut rest).and(der::read(der::SEQUENCE, &mut rest))?;
        let content_and_algorithm = &fields[..fields.len() - rest.len()];
        let signature = der::write(der::BIT_STRING, &[&[0], &signature]);
        Self::from_der(&der::write(der::SEQUENCE, &[content_and_algorithm, &signature]))
    }
}

/// A certificate revocation list.
#[derive(Debug)]
pub(crate) struct Revocations {
    signed: Signed,
    issuer_key_id: Option<Vec<u8>>,
    serials: HashSet<BigUint>,
}

impl Revocations {
    /// Parses a revocation list in PEM or DER.
    pub(crate) fn parse(bytes: &[u8]) -> Option<Self> {
        let block = pem::first(bytes).filter(|_| bytes.starts_with(b"-----BEGIN X509 CRL"));
        let der = block.as_ref().map_or(bytes, |(_, der)| der);
        let (_, list) = CertificateRevocationList::from_der(der).ok().filter(|p| p.0.is_empty())?;
        let issuer_key_id = list.extensions().iter().find_map(|e| match e.parsed_extension() {
            ParsedExtension::AuthorityKeyIdentifier(authority) => {
                Some(authority.key_identifier.as_ref().map_or_else(Vec::new, |id| id.0.to_vec()))
            }
            _ => None,
        });
        let content = list.tbs_cert_list.as_ref();
        Some(Self {
            signed: Signed::new(content, &list.signature_algorithm, &list.signature_value),
            issuer_key_id,
            serials: list.iter_revoked_certificates().map(|c| c.serial().clone()).collect(),
        })
    }

    pub(crate) fn is_issued_by(&self, issuer: &Certificate) -> bool {
        self.issuer_key_id == issuer.key_id && self.signed.is_by(&issuer.key)
    }

    /// Returns whether this list revokes `certificate`. A list with no authority key identifier
    /// revokes every certificate.
    pub(crate) fn revokes(&self, certificate: &Certificate, issuer: &Certificate) -> bool {
        self.issuer_key_id.is_none()
            || self.serials.contains(&certificate.serial) && self.is_issued_by(issuer)
    }
}
