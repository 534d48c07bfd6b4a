//! Converts between a member organisation's certificates and its MSP in a config.

use bytes::Bytes;
use selvage_encoding::pem;
use selvage_proto::msppb::FabricMspConfig;

use crate::{Error, organization::node_units};

/// A member organisation, which a chain knows only by its certificates.
pub type Member = selvage_api::Organisation;

const NAME_BYTES_MAX: usize = 64;
const CERTIFICATE: &str = "CERTIFICATE";
const REVOCATION_LIST: &str = "X509 CRL";

/// Returns the organisation that a config describes with `msp`.
pub fn member_of(msp: &FabricMspConfig) -> Member {
    let texts = |all: &[Bytes]| all.iter().map(|pem| crate::text(pem)).collect();
    Member {
        name: msp.name.clone(),
        root_certificates: texts(&msp.root_certs),
        intermediate_certificates: texts(&msp.intermediate_certs),
        admin_certificates: texts(&msp.admins),
        revocation_lists: texts(&msp.revocation_list),
        tls_root_certificates: texts(&msp.tls_root_certs),
    }
}

/// Returns the organisation's MSP, with one strict PEM block in each item.
pub(crate) fn msp_config(member: &Member) -> Result<FabricMspConfig, Error> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b".-".contains(&byte);
    let name = &member.name;
    if name.len() > NAME_BYTES_MAX
        || !name.starts_with(|first: char| first.is_ascii_alphanumeric())
        || !name.bytes().all(is_allowed)
    {
        return Err(Error::MemberName(name.chars().take(2 * NAME_BYTES_MAX).collect()));
    }
    let split = |texts: &[String], label, what| {
        let blocks: Option<Vec<_>> = texts.iter().map(|text| pem_blocks(text, label)).collect();
        let blocks = blocks.ok_or(Error::MemberPem { what, label })?;
        Ok::<_, Error>(Vec::from_iter(blocks.into_iter().flatten().map(Bytes::from)))
    };
    let admins = split(&member.admin_certificates, CERTIFICATE, "admin certificates")?;
    let intermediates = &member.intermediate_certificates;
    Ok(FabricMspConfig {
        name: name.clone(),
        root_certs: split(&member.root_certificates, CERTIFICATE, "root certificates")?,
        intermediate_certs: split(intermediates, CERTIFICATE, "intermediate certificates")?,
        revocation_list: split(&member.revocation_lists, REVOCATION_LIST, "revocation lists")?,
        tls_root_certs: split(&member.tls_root_certificates, CERTIFICATE, "TLS certificates")?,
        fabric_node_ous: admins.is_empty().then(node_units),
        admins,
        ..FabricMspConfig::default()
    })
}

/// Returns each PEM block of a user's file, in strict form. Returns `None` unless there is one and
/// all have this `label`, so that a private key cannot end up on a chain.
pub fn pem_blocks(text: &str, label: &str) -> Option<Vec<String>> {
    let text = pem::normalize(text);
    let strict = |block: Result<pem::Block<'_>, _>| {
        let (_, der) = block.ok().filter(|(found, _)| *found == label.as_bytes())?;
        Some(pem::encode(label, &der))
    };
    pem::blocks(&text).map(strict).collect::<Option<Vec<_>>>().filter(|blocks| !blocks.is_empty())
}
