//! Reads member organisations from the Secrets that a SubChain's spec names, and describes those in
//! the chain's config.

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use selvage_encoding::pem;
use selvage_identity::{Member, Validity, member_of, pem_blocks};
use selvage_policy::ChannelConfig;

use crate::{
    api::{Organisation, OrganisationStatus, SubChainSpec},
    context::Context,
    error::{Error, Problem, Result},
    secret_data::{CA, Files},
};

const CERTIFICATE: &str = "CERTIFICATE";

/// Returns each of the spec's organisations, or why its Secret cannot be used.
pub(super) async fn resolve(
    ctx: &Context<'_>,
    spec: &SubChainSpec,
) -> Result<Vec<Result<Member, Problem>>> {
    let mut members = Vec::new();
    for (index, organisation) in spec.organisations.iter().enumerate() {
        let field = format!("organisations[{index}].secretRef");
        members.push(match ctx.require(&field, &organisation.secret_ref.name, &[CA]).await {
            Ok(secret) => member(organisation, &secret.files()),
            Err(Error::Blocked(problem)) => Err(problem),
            Err(error) => return Err(error),
        });
    }
    Ok(members)
}

/// Reads an organisation from the entries of its Secret, each of which is in PEM or DER.
pub(super) fn member(organisation: &Organisation, files: &Files) -> Result<Member, Problem> {
    let secret = &organisation.secret_ref.name;
    let read = |name: &str, label: &str| match files.get(name).map_or(&[][..], Vec::as_slice) {
        [] => Ok(Vec::new()),
        // These two bytes begin a DER sequence of 128 bytes or more, and no text.
        der @ [0x30, 0x81..=0x84, ..] => Ok(vec![pem::encode(label, der)]),
        text => pem_blocks(&String::from_utf8_lossy(text), label).ok_or_else(|| {
            Problem::invalid_spec(format!(
                "{name:?} in Secret {secret:?} must hold intact PEM blocks labelled {label} in \
                 UTF-8, and no others"
            ))
        }),
    };
    // A list under a mistyped name would leave the revoked members in the chain.
    if let Some(name) = files.keys().find(|name| name.contains("crl") && *name != "ca.crl") {
        return Err(Problem::invalid_spec(format!(
            "Secret {secret:?} has {name:?}, but revocation lists are read only from \"ca.crl\""
        )));
    }
    Ok(Member {
        name: organisation.name.clone(),
        root_certificates: read(CA, CERTIFICATE)?,
        intermediate_certificates: read("intermediate.crt", CERTIFICATE)?,
        admin_certificates: read("admin.crt", CERTIFICATE)?,
        revocation_lists: read("ca.crl", "X509 CRL")?,
        tls_root_certificates: read("tls-ca.crt", CERTIFICATE)?,
    })
}

/// Describes the organisations in `config`.
pub(super) fn statuses(config: &ChannelConfig) -> Vec<OrganisationStatus> {
    let status = |member: Member| {
        let cas = member.root_certificates.iter().chain(&member.intermediate_certificates);
        let expiry = cas.filter_map(|it| Some(Validity::of(it).ok()?.not_after)).min();
        let expiry_time = expiry.and_then(|time| Timestamp::try_from(time).ok()).map(Time);
        OrganisationStatus { name: member.name, expiry_time }
    };
    config.members().iter().map(member_of).map(status).collect()
}

#[cfg(test)]
mod tests {
    use selvage_identity::Organization;

    use super::*;
    use crate::api::Reference;

    fn read(files: &[(&str, &[u8])]) -> Result<Member, Problem> {
        let secret_ref = Reference { name: "acme".into() };
        let files = files.iter().map(|(name, content)| (name.to_string(), content.to_vec()));
        member(&Organisation { name: "Acme".into(), secret_ref }, &files.collect())
    }

    #[test]
    fn a_certificate_reads_the_same_however_it_was_saved() {
        let ca = Organization::new("Acme").authority.certificate_pem().to_owned();
        let clean = read(&[(CA, ca.as_bytes())]).unwrap();
        assert_eq!(clean.root_certificates.len(), 1);
        let windows = format!("\u{feff}\r\n{}\r\n", ca.replace('\n', "\r\n"));
        let (_, der) = pem::first(ca.as_bytes()).unwrap();
        for saved in [windows.as_bytes(), ca.trim().as_bytes(), &der] {
            assert_eq!(read(&[(CA, saved), ("tls.key", b"not read")]).unwrap(), clean);
        }
    }

    #[test]
    fn a_private_key_or_a_misnamed_list_is_refused_by_its_entry() {
        let authority = Organization::new("Acme").authority;
        let (ca, key) = (authority.certificate_pem(), authority.key_pem());
        for (name, content) in [(CA, ca.to_owned() + &key), ("ca.crl", ca.into()), ("crl.pem", key)]
        {
            let files = [(CA, ca.as_bytes()), (name, content.as_bytes())];
            let message = read(&files).unwrap_err().message;
            assert!(message.contains(name) && !message.contains("-----"), "{message}");
        }
    }
}
