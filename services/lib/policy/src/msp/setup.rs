//! Builds an MSP from its config, and rejects the configs that Fabric-X rejects.

use std::sync::Arc;

use bytes::Bytes;
use selvage_proto::{
    decode,
    msp::{FabricNodeOUs, FabricOuIdentifier, MspConfig},
    msppb::FabricMspConfig,
};
use sha2::{Digest, Sha256, Sha384};
use sha3::{Sha3_256, Sha3_384};

use super::{Identity, Msp, Role, SignatureHash, Unit, Version};
use crate::x509::{Authorities, Certificate, CertificateError, Revocations};

const X509: i32 = 0;
const IDEMIX: i32 = 1;

/// Why an organisation's MSP cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum MspError {
    /// The MSP's config is not valid protobuf.
    #[error("its config does not decode")]
    Decode(#[from] prost::DecodeError),
    /// The MSP's type is neither X.509 nor, on a channel that allows it, Idemix.
    #[error("its type, {0}, is not supported on this channel")]
    Type(i32),
    /// The MSP's id is empty.
    #[error("it has no id")]
    NoId,
    /// The MSP has no root certificate.
    #[error("it has no root certificate")]
    NoRoot,
    /// The MSP names an unknown hash function for certificate ids.
    #[error("the hash function {0:?} is unknown")]
    HashFunction(String),
    /// A certificate in the named list cannot be used.
    #[error("a certificate among its {0} cannot be used")]
    Certificate(&'static str, #[source] CertificateError),
    /// One of the MSP's revocation lists is malformed.
    #[error("a revocation list is malformed")]
    RevocationList,
    /// The certificate of the named OU is not a CA that may issue identities.
    #[error("the certifier of the unit {0:?} is not one of its issuing authorities")]
    Certifier(String),
    /// Before `V1_4_3`, the node OUs must include both the client OU and the peer OU.
    #[error("its node OUs must include both a client OU and a peer OU")]
    NodeUnits,
    /// The MSP has no way to identify an admin.
    #[error("it has neither admins nor an admin OU")]
    NoAdmin,
    /// One of the MSP's admins is not a valid identity, or has the wrong node OU.
    #[error("an admin is not a valid client or admin")]
    Admin,
}

impl Msp {
    /// Returns the MSP's id and the MSP. An Idemix MSP gives only its id, because its signers never
    /// satisfy a rule.
    pub(crate) fn load(
        config: &MspConfig,
        version: Version,
    ) -> Result<(String, Option<Self>), MspError> {
        let allows_idemix = (Version::V1_1..Version::V3_0).contains(&version);
        if config.r#type != X509 && !(config.r#type == IDEMIX && allows_idemix) {
            return Err(MspError::Type(config.r#type));
        }
        // The id is the first field of both X.509 and Idemix configs.
        let x509: FabricMspConfig = decode(config.config.clone())?;
        if x509.name.is_empty() {
            return Err(MspError::NoId);
        }
        let msp = (config.r#type == X509).then(|| Self::new(&x509, version)).transpose()?;
        Ok((x509.name, msp))
    }

    fn new(config: &FabricMspConfig, version: Version) -> Result<Self, MspError> {
        let crypto = config.crypto_config.clone().unwrap_or_default();
        let mut msp = Self {
            id: config.name.clone(),
            version,
            authorities: authorities(&config.root_certs, &config.intermediate_certs)
                .map_err(among("authorities"))?,
            inner_authorities: Vec::new(),
            revocations: (config.revocation_list.iter())
                .map(|list| Revocations::parse(list).ok_or(MspError::RevocationList))
                .collect::<Result<_, _>>()?,
            required_units: Vec::new(),
            node_units: Vec::new(),
            admins: Vec::new(),
            known: Default::default(),
            identifier_hash: match &*crypto.identity_identifier_hash_function {
                "" | "SHA256" => hash::<Sha256>,
                "SHA384" => hash::<Sha384>,
                "SHA3_256" => hash::<Sha3_256>,
                "SHA3_384" => hash::<Sha3_384>,
                other => return Err(MspError::HashFunction(other.into())),
            },
            signature_hash: match &*crypto.signature_hash_family {
                "" | "SHA2" => Some(SignatureHash::Sha2),
                "SHA3" => Some(SignatureHash::Sha3),
                _ => None,
            },
            cache: Default::default(),
            tls_roots: config.tls_root_certs.clone(),
        };
        if config.root_certs.is_empty() {
            return Err(MspError::NoRoot);
        }

        // The order matters: each step uses fields that the earlier steps have set.
        msp.load_authorities().map_err(among("authorities"))?;
        authorities(&config.tls_root_certs, &config.tls_intermediate_certs)
            .and_then(|tls| msp.check_authorities(&tls))
            .map_err(among("TLS authorities"))?;
        for unit in &config.organizational_unit_identifiers {
            msp.required_units.push(msp.certified_unit(unit)?);
        }
        if let Some(units) = config.fabric_node_ous.as_ref().filter(|_| version >= Version::V1_1) {
            msp.node_units = msp.node_units(units)?;
        }
        msp.load_admins(&config.admins)?;
        for pem in &config.known_certs {
            let certificate = msp.certificate(pem).map_err(among("known certificates"))?;
            let id = hex::encode((msp.identifier_hash)(&certificate.der));
            msp.known.insert(id, Arc::new(msp.identify(certificate)));
        }
        Ok(msp)
    }

    fn load_authorities(&mut self) -> Result<(), CertificateError> {
        let given = &self.authorities;
        let canonical = |list: &[Certificate]| {
            list.iter().map(|ca| given.canonical(ca.clone())).collect::<Result<_, _>>()
        };
        self.authorities =
            Authorities::new(canonical(&given.roots)?, canonical(&given.intermediates)?);
        self.check_authorities(&self.authorities)?;
        for intermediate in &self.authorities.intermediates {
            let issuers = self.authorities.issuers(intermediate)?;
            self.inner_authorities.extend(issuers.iter().map(|issuer| issuer.der.clone()));
        }
        Ok(())
    }

    fn check_authorities(&self, authorities: &Authorities) -> Result<(), CertificateError> {
        for authority in authorities.all() {
            if !authority.is_ca || authority.key_id.is_none() {
                return Err(CertificateError::NotAuthority);
            }
            let issuers = authorities.issuers(authority)?;
            if issuers.first().is_some_and(|issuer| self.revokes(authority, issuer)) {
                return Err(CertificateError::Revoked);
            }
        }
        Ok(())
    }

    fn certified_unit(&self, unit: &FabricOuIdentifier) -> Result<Unit, MspError> {
        let name = unit.organizational_unit_identifier.clone();
        let certifier = self.certificate(&unit.certificate).map_err(among("units' certifiers"))?;
        let issuers = self.authorities.issuers(&certifier).map_err(among("units' certifiers"))?;
        let listed = self.authorities.all().any(|authority| authority.der == certifier.der);
        if !listed || (!issuers.is_empty() && self.is_inner(&certifier)) {
            return Err(MspError::Certifier(name));
        }
        Ok(Unit { name, certifiers: Some(self.chain_id(&[&[&certifier], &issuers[..]].concat())) })
    }

    fn node_units(&self, config: &FabricNodeOUs) -> Result<Vec<(Role, Unit)>, MspError> {
        let mut given = vec![
            (Role::Client, &config.client_ou_identifier),
            (Role::Peer, &config.peer_ou_identifier),
        ];
        if self.version >= Version::V1_4_3 {
            given.push((Role::Admin, &config.admin_ou_identifier));
            given.push((Role::Orderer, &config.orderer_ou_identifier));
        } else if given.iter().any(|(_, unit)| {
            unit.as_ref().is_none_or(|unit| unit.organizational_unit_identifier.is_empty())
        }) {
            return Err(MspError::NodeUnits);
        }

        let mut units = Vec::new();
        for (role, unit) in given {
            let Some(unit) = unit else { continue };
            let unit = match unit.certificate.is_empty() {
                true => {
                    Unit { name: unit.organizational_unit_identifier.clone(), certifiers: None }
                }
                false => self.certified_unit(unit)?,
            };
            units.extend(config.enable.then_some((role, unit)));
        }
        Ok(units)
    }

    fn load_admins(&mut self, admins: &[Bytes]) -> Result<(), MspError> {
        let has_admin_unit = self.node_units.iter().any(|(role, _)| *role == Role::Admin);
        if admins.is_empty() && self.version >= Version::V1_4_3 && !has_admin_unit {
            return Err(MspError::NoAdmin);
        }
        for pem in admins {
            let admin = self.identify(self.certificate(pem).map_err(among("admins"))?);
            if !self.may_administer(&admin) {
                return Err(MspError::Admin);
            }
            self.admins.push(admin.fingerprint);
        }
        Ok(())
    }

    fn may_administer(&self, admin: &Identity) -> bool {
        if self.node_units.is_empty() {
            admin.is_valid()
        } else if self.version < Version::V1_4_3 {
            admin.roles.contains(&Role::Client)
        } else {
            // Only the OU is checked, so a listed admin remains an admin after it is revoked.
            self.node_roles(admin).any(|role| matches!(role, Role::Client | Role::Admin))
        }
    }
}

fn authorities(roots: &[Bytes], intermediates: &[Bytes]) -> Result<Authorities, CertificateError> {
    let read = |list: &[Bytes]| {
        list.iter().map(|pem| Certificate::from_pem(pem)).collect::<Result<_, _>>()
    };
    Ok(Authorities::new(read(roots)?, read(intermediates)?))
}

fn among(list: &'static str) -> impl Fn(CertificateError) -> MspError {
    move |cause| MspError::Certificate(list, cause)
}

fn hash<D: Digest>(bytes: &[u8]) -> Vec<u8> {
    D::digest(bytes).to_vec()
}
