//! A member organisation of a chain, which is known only by its certificates.

use bytes::Bytes;
use selvage_encoding::pem;
use selvage_proto::msppb::FabricMspConfig;

use crate::{Error, organization::node_units};

const NAME_BYTES_MAX: usize = 64;
const CERTIFICATE: &str = "CERTIFICATE";
const REVOCATION_LIST: &str = "X509 CRL";

/// An organisation whose members may read the chain's blocks, submit transactions, and endorse in
/// the namespaces whose policies name it. Each text may hold several PEM blocks.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Member {
    /// The organisation's MSP id: up to 64 letters, digits, dots and hyphens.
    pub name: String,
    /// Its root CAs. There must be at least one.
    pub root_certificates: Vec<String>,
    /// The CAs between the roots and its members.
    pub intermediate_certificates: Vec<String>,
    /// Its admins. If there are any, every certificate of its CAs is a member. Otherwise each
    /// member's certificate must have one of the units (OUs) client, peer, admin and orderer.
    pub admin_certificates: Vec<String>,
    /// The lists of the certificates that its CAs have revoked.
    pub revocation_lists: Vec<String>,
    /// The root CAs of the TLS clients that may call the chain's Committers.
    pub tls_root_certificates: Vec<String>,
}

impl Member {
    /// Returns the organisation that a config describes with `msp`.
    pub fn of(msp: &FabricMspConfig) -> Self {
        let texts = |all: &[Bytes]| all.iter().map(|pem| crate::text(pem)).collect();
        Self {
            name: msp.name.clone(),
            root_certificates: texts(&msp.root_certs),
            intermediate_certificates: texts(&msp.intermediate_certs),
            admin_certificates: texts(&msp.admins),
            revocation_lists: texts(&msp.revocation_list),
            tls_root_certificates: texts(&msp.tls_root_certs),
        }
    }

    /// Returns the organisation's MSP, with one strict PEM block in each item.
    pub(crate) fn msp_config(&self) -> Result<FabricMspConfig, Error> {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b".-".contains(&byte);
        let name = &self.name;
        if name.len() > NAME_BYTES_MAX
            || !name.starts_with(|first: char| first.is_ascii_alphanumeric())
            || !name.bytes().all(is_allowed)
        {
            return Err(Error::MemberName(name.chars().take(2 * NAME_BYTES_MAX).collect()));
        }
        let admins = split(&self.admin_certificates, CERTIFICATE, "admin certificates")?;
        Ok(FabricMspConfig {
            name: name.clone(),
            root_certs: split(&self.root_certificates, CERTIFICATE, "root certificates")?,
            intermediate_certs: split(
                &self.intermediate_certificates,
                CERTIFICATE,
                "intermediate certificates",
            )?,
            revocation_list: split(&self.revocation_lists, REVOCATION_LIST, "revocation lists")?,
            tls_root_certs: split(&self.tls_root_certificates, CERTIFICATE, "TLS certificates")?,
            fabric_node_ous: admins.is_empty().then(node_units),
            admins,
            ..FabricMspConfig::default()
        })
    }
}

/// Returns each PEM block in `texts`. Any block with another label is an error, so that a private
/// key cannot end up on the chain.
fn split(texts: &[String], label: &'static str, what: &'static str) -> Result<Vec<Bytes>, Error> {
    let mut blocks = Vec::new();
    for text in texts {
        let text = pem::normalize(text);
        let strict = |block: Result<pem::Block<'_>, _>| {
            let (_, der) = block.ok().filter(|(found, _)| *found == label.as_bytes())?;
            Some(Bytes::from(pem::encode(label, &der)))
        };
        let found: Option<Vec<_>> = pem::blocks(&text).map(strict).collect();
        blocks.extend(found.filter(|it| !it.is_empty()).ok_or(Error::MemberPem { what, label })?);
    }
    Ok(blocks)
}
