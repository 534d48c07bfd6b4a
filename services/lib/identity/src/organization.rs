//! An organisation: its CA, its first members and its MSP config.

use bytes::Bytes;
use selvage_proto::{
    msp::{FabricNodeOUs, FabricOuIdentifier},
    msppb::FabricMspConfig,
};

use crate::{Authority, Key, Signer, Validity};

/// A member's role, which its certificate states as a node organisational unit (OU).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Submits transactions and reads blocks.
    Client,
    /// Endorses transactions.
    Peer,
    /// Administers the organisation.
    Admin,
    /// Signs blocks.
    Orderer,
}

impl Role {
    pub(crate) fn unit(self) -> &'static str {
        match self {
            Self::Client => "client",
            Self::Peer => "peer",
            Self::Admin => "admin",
            Self::Orderer => "orderer",
        }
    }
}

/// An organisation, with all its private keys.
#[derive(Clone, Debug)]
pub struct Organization {
    /// The MSP id, which is also the organisation's name in a channel config.
    pub msp_id: String,
    /// The root CA of the members' certificates.
    pub authority: Authority,
    /// An admin. Its certificate is among the MSP's `known_certs`.
    pub admin: Signer,
    /// A member with the peer role. Its certificate is among the MSP's `known_certs`.
    pub member: Signer,
    /// The TLS root certificates, in PEM. Initially this is only the organisation's own CA.
    pub tls_roots: Vec<String>,
    /// The certificate revocation lists, in PEM. Initially there are none.
    pub revocation_lists: Vec<String>,
}

impl Organization {
    /// Generates an organisation. For use in a channel, `msp_id` must consist of letters, digits,
    /// dots and hyphens.
    pub fn new(msp_id: &str) -> Self {
        let authority = Authority::new(&format!("{msp_id} CA"), Validity::unlimited());
        Self {
            msp_id: msp_id.into(),
            admin: issue(msp_id, &authority, Role::Admin, "admin"),
            member: issue(msp_id, &authority, Role::Peer, "member"),
            tls_roots: vec![authority.certificate_pem().into()],
            revocation_lists: Vec::new(),
            authority,
        }
    }

    /// Generates a member with the given role.
    pub fn issue(&self, role: Role, name: &str) -> Signer {
        issue(&self.msp_id, &self.authority, role, name)
    }

    /// Returns the organisation's MSP in the form that a channel config holds.
    pub fn msp_config(&self) -> FabricMspConfig {
        let bytes = |pem: &str| Bytes::copy_from_slice(pem.as_bytes());
        FabricMspConfig {
            name: self.msp_id.clone(),
            root_certs: vec![bytes(self.authority.certificate_pem())],
            revocation_list: self.revocation_lists.iter().map(|pem| bytes(pem)).collect(),
            tls_root_certs: self.tls_roots.iter().map(|pem| bytes(pem)).collect(),
            known_certs: [&self.admin, &self.member].map(|s| bytes(s.certificate_pem())).into(),
            fabric_node_ous: Some(node_units()),
            ..FabricMspConfig::default()
        }
    }
}

/// Returns the node OUs by which an MSP tells its members' [`Role`]s.
pub(crate) fn node_units() -> FabricNodeOUs {
    let unit = |role: Role| {
        let organizational_unit_identifier = role.unit().into();
        Some(FabricOuIdentifier { organizational_unit_identifier, certificate: Bytes::new() })
    };
    FabricNodeOUs {
        enable: true,
        client_ou_identifier: unit(Role::Client),
        peer_ou_identifier: unit(Role::Peer),
        admin_ou_identifier: unit(Role::Admin),
        orderer_ou_identifier: unit(Role::Orderer),
    }
}

fn issue(msp_id: &str, authority: &Authority, role: Role, name: &str) -> Signer {
    let key = Key::generate();
    (authority.certify_member(name, role.unit(), &key))
        .and_then(|certificate| Signer::new(msp_id, &certificate, key))
        .expect("the authority's certificate has been read before")
}
