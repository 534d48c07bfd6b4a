//! Membership service providers: which certificates belong to an organisation, and in which role.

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

/// The most PEM for which one MSP remembers identities: those of some thousands of signers.
const REMEMBERED_BYTES_MAX: usize = 4 << 20;

/// The generation of MSP rules, which the channel's capabilities select.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Version {
    V1_0,
    /// Adds the node OUs of clients and peers.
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
    /// Who `named` is. `None` for an unknown MSP or certificate id, or an unusable certificate.
    pub(crate) fn identity(&self, named: &msppb::Identity) -> Option<Arc<Identity>> {
        let msp = self.0.get(&named.msp_id)?;
        match named.creator.as_ref()? {
            Creator::Certificate(pem) => msp.recall(pem),
            Creator::CertificateId(id) => msp.known.get(id).cloned(),
        }
    }
}

#[derive(Debug)]
pub(crate) struct Msp {
    id: String,
    version: Version,
    authorities: Authorities,
    /// The authorities that have issued another. They may not issue identities too.
    inner_authorities: Vec<Vec<u8>>,
    revocations: Vec<Revocations>,
    /// If there are any, an identity needs one of them.
    required_units: Vec<Unit>,
    /// If there are any, an identity needs exactly one of them.
    node_units: Vec<(Role, Unit)>,
    admins: Vec<Hash>,
    known: HashMap<String, Arc<Identity>>,
    identifier_hash: fn(&[u8]) -> Vec<u8>,
    signature_hash: Option<SignatureHash>,
    remembered: RwLock<Remembered>,
    pub(crate) tls_roots: Vec<Bytes>,
}

#[derive(Clone, Copy, Debug)]
enum SignatureHash {
    Sha2,
    Sha3,
}

/// An organisational unit, and the hash of the chain that must vouch for it, if any must.
#[derive(Debug)]
struct Unit {
    name: String,
    certifiers: Option<Vec<u8>>,
}

#[derive(Debug, Default)]
struct Remembered {
    identities: HashMap<Box<[u8]>, Arc<Identity>>,
    bytes: usize,
}

/// A certificate's holder, with all that a principal can ask about it worked out.
#[derive(Debug)]
pub(crate) struct Identity {
    msp_id: String,
    version: Version,
    /// The hash of the canonical certificate.
    fingerprint: Hash,
    key: PublicKey,
    signature_hash: Option<SignatureHash>,
    /// It has [`Role::Member`] if and only if it is valid.
    roles: Vec<Role>,
    units: Vec<String>,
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
    fn recall(&self, pem: &[u8]) -> Option<Arc<Identity>> {
        if let Some(identity) = self.remembered.read().identities.get(pem) {
            return Some(Arc::clone(identity));
        }
        let identity = Arc::new(self.identify(self.certificate(pem).ok()?));
        // Strangers can make certificates without end, so they get no room. Starting afresh costs
        // each member one more chain check, no more than those that filled the room did.
        if identity.is_valid() && pem.len() <= REMEMBERED_BYTES_MAX {
            let mut remembered = self.remembered.write();
            if remembered.bytes + pem.len() > REMEMBERED_BYTES_MAX {
                *remembered = Remembered::default();
            }
            remembered.bytes += pem.len();
            remembered.identities.insert(pem.into(), Arc::clone(&identity));
        }
        Some(identity)
    }

    /// Reads a certificate into its canonical form.
    fn certificate(&self, pem: &[u8]) -> Result<Certificate, CertificateError> {
        match Certificate::from_pem(pem)? {
            Certificate { key: PublicKey::Unsupported, .. } => {
                Err(CertificateError::UnsupportedKey)
            }
            certificate => self.authorities.canonical(certificate),
        }
    }

    fn identify(&self, certificate: Certificate) -> Identity {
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

    /// The roles that the identity's units name, be it valid or not.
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

    fn chain_id(&self, chain: &[&Certificate]) -> Vec<u8> {
        (self.identifier_hash)(&chain.iter().map(|link| &link.der[..]).collect::<Vec<_>>().concat())
    }
}
