//! Membership service providers (MSPs), which decide whether a certificate belongs to an
//! organisation, and in which role.

mod principal;
mod setup;
mod signers;

use std::{collections::BTreeMap, sync::Arc};

use bytes::Bytes;
use foldhash::HashMap;
use parking_lot::RwLock;
pub(crate) use principal::Principal;
use selvage_ledger::Hash;
use selvage_proto::{
    common::msp_role::MspRoleType as Role,
    msppb::{self, identity::Creator},
};
pub use setup::MspError;
use sha2::{Digest, Sha256};
pub(crate) use signers::{Message, Signatures};

use crate::x509::{Authorities, Certificate, CertificateError, PublicKey, Revocations};

/// The limit on one MSP's identity cache, in bytes of PEM. It holds a few thousand signers.
const CACHE_BYTES_MAX: usize = 4 << 20;

/// The version of the MSP rules, which the channel's capabilities select.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Version {
    V1_0,
    /// Adds the node organisational units (OUs) of clients and peers.
    V1_1,
    /// Adds combined and anonymity principals.
    V1_3,
    /// Adds the node OUs of admins and orderers.
    V1_4_3,
    /// Adds Ed25519 keys.
    V3_0,
}

/// The MSPs of one channel config, by id.
#[derive(Debug, Default)]
pub(crate) struct Msps(pub(crate) BTreeMap<String, Msp>);

impl Msps {
    /// Resolves the identity in an endorsement or signature. Returns `None` if its MSP or
    /// certificate id is unknown, or its certificate is invalid.
    pub(crate) fn identity(&self, named: &msppb::Identity) -> Option<Arc<Identity>> {
        let msp = self.0.get(&named.msp_id)?;
        match named.creator.as_ref()? {
            Creator::Certificate(pem) => msp.cached_identity(pem),
            Creator::CertificateId(id) => msp.known.get(id).cloned(),
        }
    }
}

/// One organisation's X.509 MSP.
#[derive(Debug)]
pub(crate) struct Msp {
    id: String,
    version: Version,
    authorities: Authorities,
    /// The CAs that have issued another CA, in DER. They may not also issue identities.
    inner_authorities: Vec<Vec<u8>>,
    revocations: Vec<Revocations>,
    /// If this is not empty, an identity must have at least one of these OUs.
    required_units: Vec<Unit>,
    /// If this is not empty, an identity must have exactly one of these OUs, which gives its role.
    node_units: Vec<(Role, Unit)>,
    admins: Vec<Hash>,
    known: HashMap<String, Arc<Identity>>,
    identifier_hash: fn(&[u8]) -> Vec<u8>,
    signature_hash: Option<SignatureHash>,
    cache: RwLock<IdentityCache>,
    pub(crate) tls_roots: Vec<Bytes>,
}

#[derive(Clone, Copy, Debug)]
enum SignatureHash {
    Sha2,
    Sha3,
}

/// An organisational unit, and optionally the hash of the CA chain that must certify its members.
#[derive(Debug)]
struct Unit {
    name: String,
    certifiers: Option<Vec<u8>>,
}

#[derive(Debug, Default)]
struct IdentityCache {
    identities: HashMap<Box<[u8]>, Arc<Identity>>,
    bytes: usize,
}

/// A certificate's holder, with everything that a principal can test already computed.
#[derive(Debug)]
pub(crate) struct Identity {
    msp_id: String,
    version: Version,
    /// The hash of the canonical certificate.
    fingerprint: Hash,
    /// The last second in which the certificate is valid. No transaction's status depends on it.
    pub(crate) not_after: i64,
    key: PublicKey,
    signature_hash: Option<SignatureHash>,
    /// The identity's roles. They include [`Role::Member`] if and only if the identity is valid.
    roles: Vec<Role>,
    units: Vec<String>,
    /// The hash of the CA chain above the certificate.
    certifiers: Vec<u8>,
}

impl Identity {
    fn is_valid(&self) -> bool {
        self.roles.contains(&Role::Member)
    }

    fn has(&self, unit: &Unit) -> bool {
        self.units.contains(&unit.name)
            && unit.certifiers.as_ref().is_none_or(|certifiers| *certifiers == self.certifiers)
    }
}

impl Msp {
    /// Returns the identity of a PEM certificate, from the cache if possible.
    fn cached_identity(&self, pem: &[u8]) -> Option<Arc<Identity>> {
        if let Some(identity) = self.cache.read().identities.get(pem) {
            return Some(Arc::clone(identity));
        }
        let identity = Arc::new(self.identify(self.certificate(pem).ok()?));
        // Only valid identities are cached, because anyone can create unlimited invalid ones. A
        // full cache is cleared. That costs each member one more chain check, which is no more work
        // than filling the cache took.
        if identity.is_valid() && pem.len() <= CACHE_BYTES_MAX {
            let mut cache = self.cache.write();
            if cache.bytes + pem.len() > CACHE_BYTES_MAX {
                *cache = IdentityCache::default();
            }
            cache.bytes += pem.len();
            cache.identities.insert(pem.into(), Arc::clone(&identity));
        }
        Some(identity)
    }

    /// Parses a certificate, and converts it to its canonical form.
    fn certificate(&self, pem: &[u8]) -> Result<Certificate, CertificateError> {
        match Certificate::from_pem(pem)? {
            Certificate { key: PublicKey::Unsupported, .. } => {
                Err(CertificateError::UnsupportedKey)
            }
            certificate => self.authorities.canonical(certificate),
        }
    }

    fn identify(&self, certificate: Certificate) -> Identity {
        // A certificate without a valid chain has no issuer, and so gives an invalid identity.
        let issuers = self.authorities.issuers(&certificate).unwrap_or_default();
        let issuer = issuers.first().filter(|issuer| !certificate.is_ca && !self.is_inner(issuer));
        let key_is_allowed = match certificate.key {
            PublicKey::Ecdsa(_) => true,
            PublicKey::Ed25519(_) => self.version >= Version::V3_0,
            PublicKey::Rsa(_) | PublicKey::Unsupported => false,
        };
        let is_certified =
            key_is_allowed && issuer.is_some_and(|issuer| !self.revokes(&certificate, issuer));

        let mut identity = Identity {
            msp_id: self.id.clone(),
            version: self.version,
            fingerprint: Sha256::digest(&certificate.der).into(),
            not_after: certificate.not_after(),
            key: certificate.key,
            signature_hash: self.signature_hash,
            roles: Vec::new(),
            units: if issuer.is_some() { certificate.units } else { Vec::new() },
            certifiers: self.chain_id(&issuers),
        };
        if is_certified && self.units_suffice(&identity) {
            identity.roles = self.node_roles(&identity).chain([Role::Member]).collect();
        }
        if self.admins.contains(&identity.fingerprint) {
            identity.roles.push(Role::Admin);
        }
        identity
    }

    fn units_suffice(&self, identity: &Identity) -> bool {
        let node_unit =
            |name: &String| self.node_units.iter().rfind(|(_, unit)| unit.name == *name);
        let node_units: Vec<_> = identity.units.iter().filter_map(node_unit).collect();
        let required = &self.required_units;
        (required.is_empty() || required.iter().any(|unit| identity.has(unit)))
            && (self.node_units.is_empty() || matches!(node_units[..], [(_, u)] if identity.has(u)))
    }

    /// Returns the roles that the identity's node OUs name, whether or not the identity is valid.
    fn node_roles(&self, identity: &Identity) -> impl Iterator<Item = Role> {
        let named = self.node_units.iter().filter(|(_, unit)| identity.units.contains(&unit.name));
        named.map(|(role, _)| *role)
    }

    fn is_inner(&self, authority: &Certificate) -> bool {
        self.inner_authorities.contains(&authority.der)
    }

    fn revokes(&self, certificate: &Certificate, issuer: &Certificate) -> bool {
        self.revocations.iter().any(|list| list.revokes(certificate, issuer))
    }

    /// Returns whether one of the MSP's own CAs has issued each of its revocation lists.
    pub(crate) fn has_issued_its_revocations(&self) -> bool {
        self.revocations.iter().all(|list| self.authorities.all().any(|ca| list.is_issued_by(ca)))
    }

    fn chain_id(&self, chain: &[&Certificate]) -> Vec<u8> {
        (self.identifier_hash)(&chain.iter().map(|link| &link.der[..]).collect::<Vec<_>>().concat())
    }
}
