//! An organisation: its authority, its first members and its MSP config.

use bytes::Bytes;
use selvage_proto::{
    msp::{FabricNodeOUs, FabricOuIdentifier},
    msppb::FabricMspConfig,
};

use crate::{Authority, Signer, Validity};

/// What a member is, by the node OU in its certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It submits and reads.
    Client,
    /// It endorses.
    Peer,
    /// It administers.
    Admin,
    /// It signs blocks.
    Orderer,
}

impl Role {
    fn unit(self) -> &'static str {
        match self {
            Self::Client => "client",
            Self::Peer => "peer",
            Self::Admin => "admin",
            Self::Orderer => "orderer",
        }
    }
}

/// An organisation with all its keys.
#[derive(Clone, Debug)]
pub struct Organization {
    /// Its MSP's id, and its name in a channel config.
    pub msp_id: String,
    /// The root of its members' certificates.
    pub authority: Authority,
    /// An admin, whose certificate is a known one.
    pub admin: Signer,
    /// A peer, whose certificate is a known one.
    pub member: Signer,
    /// Its TLS roots, in PEM: at first, its own authority.
    pub tls_roots: Vec<String>,
    revocation_lists: Vec<String>,
}

impl Organization {
    /// A new organisation. To be in a channel, its id must be letters, digits, dots and hyphens.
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

    /// A new member.
    pub fn issue(&self, role: Role, name: &str) -> Signer {
        issue(&self.msp_id, &self.authority, role, name)
    }

    /// Revokes a member's certificate, from the next config on.
    pub fn revoke(&mut self, member: &Signer) {
        let list = self.authority.revoke(member.certificate_pem());
        self.revocation_lists.push(list.expect("the authority may sign revocation lists"));
    }

    /// Its MSP, as a channel config holds it.
    pub fn msp_config(&self) -> FabricMspConfig {
        let bytes = |pem: &str| Bytes::copy_from_slice(pem.as_bytes());
        let unit = |role: Role| {
            let organizational_unit_identifier = role.unit().into();
            Some(FabricOuIdentifier { organizational_unit_identifier, certificate: Bytes::new() })
        };
        FabricMspConfig {
            name: self.msp_id.clone(),
            root_certs: vec![bytes(self.authority.certificate_pem())],
            revocation_list: self.revocation_lists.iter().map(|pem| bytes(pem)).collect(),
            tls_root_certs: self.tls_roots.iter().map(|pem| bytes(pem)).collect(),
            known_certs: [&self.admin, &self.member].map(|s| bytes(s.certificate_pem())).into(),
            fabric_node_ous: Some(FabricNodeOUs {
                enable: true,
                client_ou_identifier: unit(Role::Client),
                peer_ou_identifier: unit(Role::Peer),
                admin_ou_identifier: unit(Role::Admin),
                orderer_ou_identifier: unit(Role::Orderer),
            }),
            ..FabricMspConfig::default()
        }
    }
}

fn issue(msp_id: &str, authority: &Authority, role: Role, name: &str) -> Signer {
    (authority.issue_member(name, role.unit()))
        .and_then(|(certificate, key)| Signer::new(msp_id, &certificate, key))
        .expect("the authority's certificate has been read before")
}
