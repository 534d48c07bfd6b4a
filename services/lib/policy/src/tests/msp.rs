//! Tests of which certificates an MSP accepts, and in which roles.

use rcgen::{
    BasicConstraints, CertificateParams, CustomExtension, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, GeneralSubtree, IsCa, Issuer, KeyPair, NameConstraints, SanType,
    SigningKey, date_time_ymd,
};
use selvage_encoding::pem;
use selvage_identity::{Key, Role, rule};
use selvage_ledger::{TxId, digest::Endorsed};
use selvage_proto::{
    common::{Capabilities, Capability, CombinedPrincipal, MspIdentityAnonymity, OrganizationUnit},
    msp::FabricOuIdentifier,
    msppb::{Identity, identity::Creator},
};
use sha2::{Digest, Sha256};

use super::*;

use MspRoleType::{Admin, Client, Member, Orderer, Peer};

fn at_capability(root: &mut ConfigGroup, name: &str) {
    let capabilities = [(name.into(), Capability {})].into();
    set(root, "Capabilities", Capabilities { capabilities });
}

/// A CA that issues certificates with whatever parameters a test needs.
struct Ca {
    pem: String,
    issuer: Issuer<'static, KeyPair>,
}

impl Ca {
    fn new(name: &str, parent: Option<&Ca>, edit: impl FnOnce(&mut CertificateParams)) -> Self {
        Self::with_key(name, parent, KeyPair::generate().unwrap(), edit)
    }

    fn with_key(
        name: &str,
        parent: Option<&Ca>,
        key: KeyPair,
        edit: impl FnOnce(&mut CertificateParams),
    ) -> Self {
        let mut params = params(name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        edit(&mut params);
        let certificate = match parent {
            Some(parent) => params.signed_by(&key, &parent.issuer),
            None => params.self_signed(&key),
        };
        Self { pem: certificate.unwrap().pem(), issuer: Issuer::new(params, key) }
    }

    fn peer(&self, edit: impl FnOnce(&mut CertificateParams)) -> Signer {
        let (mut params, key) = (params("a peer"), Key::generate());
        edit(&mut params);
        Signer::new("Org1", &params.signed_by(&key, &self.issuer).unwrap().pem(), key).unwrap()
    }
}

fn params(name: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params.distinguished_name.push(DnType::OrganizationalUnitName, "peer");
    params
}

fn config_trusting(root: &Ca, intermediates: &[&Ca], edit: impl FnOnce(&mut ConfigGroup)) -> Bytes {
    edited(&channel(1), |config| {
        edit_msp(config, |msp| {
            msp.root_certs = vec![root.pem.clone().into()];
            msp.intermediate_certs = intermediates.iter().map(|ca| ca.pem.clone().into()).collect();
            msp.known_certs.clear();
        });
        edit(config);
    })
}

/// Returns a policy set in which `ns` requires one member of an MSP with these CAs.
fn trusting(root: &Ca, intermediates: &[&Ca]) -> PolicySet {
    policies(config_trusting(root, intermediates, |_| ()), rule::members(1, ["Org1"]))
}

#[test]
fn roles_come_from_node_units_as_far_as_the_capability_knows_them() {
    let channel = channel(1);
    let roles = [Role::Client, Role::Peer, Role::Admin, Role::Orderer];
    let signers = roles.map(|role| channel.organizations[0].issue(role, "signer"));
    for (capability, expected) in [
        ("V2_0", [&[Member, Client][..], &[Member, Peer], &[Member, Admin], &[Member, Orderer]]),
        ("V1_1", [&[Member, Client], &[Member, Peer], &[], &[]]),
        ("unknown", [&[Member]; 4]),
    ] {
        let config = edited(&channel, |root| at_capability(root, capability));
        for asked in [Member, Admin, Client, Peer, Orderer] {
            let set = policies(config.clone(), msp_policy(signed_by(0), [role("Org1", asked)]));
            for (signer, has) in signers.iter().zip(expected) {
                assert_eq!(
                    suffice(&set, &[signer]),
                    has.contains(&asked),
                    "{capability} {asked:?}"
                );
            }
        }
    }
}

#[test]
fn listed_admin_stays_one_when_revoked() {
    let mut channel = channel(1);
    let admin = channel.organizations[0].issue(Role::Client, "admin");
    revoke(&mut channel.organizations[0], &admin);
    let config = edited(&channel, |root| {
        edit_msp(root, |msp| msp.admins.push(admin.certificate_pem().to_owned().into()));
    });
    let set = |asked| policies(config.clone(), msp_policy(signed_by(0), [role("Org1", asked)]));
    assert!(suffice(&set(Admin), &[&admin]));
    assert!(!suffice(&set(Member), &[&admin]));
}

#[test]
fn unit_identity_anonymity_and_combined_principals_admit_whom_they_name() {
    let channel = channel(1);
    let org = &channel.organizations[0];
    let (_, root) = pem::first(org.authority.certificate_pem().as_bytes()).unwrap();
    let unit = |certifiers: &[u8]| {
        let unit = OrganizationUnit {
            msp_identifier: "Org1".into(),
            organizational_unit_identifier: "peer".into(),
            certifiers_identifier: Sha256::digest(certifiers).to_vec().into(),
        };
        principal(Classification::OrganizationUnit, unit)
    };
    let anonymity =
        |kind| principal(Classification::Anonymity, MspIdentityAnonymity { anonymity_type: kind });
    let all = |principals| principal(Classification::Combined, CombinedPrincipal { principals });

    for (asked, admitted) in [
        (unit(&root), [true, false]),
        (unit(b"another chain"), [false, false]),
        (principal(Classification::Identity, org.admin.by_id().identity()), [false, true]),
        (anonymity(0), [true, true]),
        (anonymity(1), [false, false]),
        (all(vec![anonymity(0), role("Org1", Admin)]), [false, true]),
        (all(vec![]), [false, false]),
        (MspPrincipal { principal_classification: 0, principal: "\x0a".into() }, [false, false]),
    ] {
        let set = policies(channel.config_entry(), msp_policy(signed_by(0), [asked.clone()]));
        assert_eq!([&org.member, &org.admin].map(|s| suffice(&set, &[s])), admitted, "{asked:?}");
    }
}

#[test]
fn only_the_lowest_authorities_issue_identities() {
    let root = Ca::new("root", None, |_| ());
    let lower = Ca::new("lower", Some(&root), |_| ());
    assert!(suffice(&trusting(&root, &[]), &[&root.peer(|_| ())]));
    assert!(!suffice(&trusting(&root, &[]), &[&lower.peer(|_| ())]));
    assert!(suffice(&trusting(&root, &[&lower]), &[&lower.peer(|_| ())]));
    assert!(!suffice(&trusting(&root, &[&lower]), &[&root.peer(|_| ())]));

    let short = Ca::new("root", None, |ca| ca.is_ca = IsCa::Ca(BasicConstraints::Constrained(0)));
    let lower = Ca::new("lower", Some(&short), |_| ());
    assert!(!suffice(&trusting(&short, &[&lower]), &[&lower.peer(|_| ())]));
    assert!(!suffice(&trusting(&root, &[]), &[&short.peer(|_| ())]), "same name, other key");
}

#[test]
fn certificate_is_judged_as_of_its_own_start_and_by_gos_rules() {
    let root = Ca::new("root", None, |ca| ca.not_before = date_time_ymd(2000, 1, 1));
    let set = trusting(&root, &[]);
    let counts = |edit: fn(&mut CertificateParams)| {
        let signer = root.peer(|params| {
            params.not_before = date_time_ymd(2001, 1, 1);
            edit(params);
        });
        suffice(&set, &[&signer])
    };
    assert!(counts(|expired| expired.not_after = date_time_ymd(2002, 1, 1)));
    assert!(!counts(|early| early.not_before = date_time_ymd(1999, 1, 1)));
    assert!(!counts(|ca| ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained)));
    assert!(!counts(|p| _ = p.distinguished_name.remove(DnType::OrganizationalUnitName)));
    assert!(counts(|p| p.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth]));
    assert!(!counts(|p| p.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth]));
    assert!(!counts(|params| {
        let mut unknown = CustomExtension::from_oid_content(&[1, 2, 3], vec![5, 0]);
        unknown.set_criticality(true);
        params.custom_extensions.push(unknown);
    }));
}

#[test]
fn name_constraints_bind_the_leaf() {
    let root = Ca::new("root", None, |ca| {
        ca.name_constraints = Some(NameConstraints {
            permitted_subtrees: vec![GeneralSubtree::DnsName("example.com".into())],
            excluded_subtrees: vec![GeneralSubtree::DnsName("old.example.com".into())],
        });
    });
    let set = trusting(&root, &[]);
    for (name, allowed) in
        [("a.Example.com", true), ("anexample.com", false), ("a.old.example.com", false)]
    {
        let names = vec![SanType::DnsName(name.try_into().unwrap())];
        assert_eq!(
            suffice(&set, &[&root.peer(|p| p.subject_alt_names = names)]),
            allowed,
            "{name}"
        );
    }
    let host = root.peer(|p| p.distinguished_name.push(DnType::CommonName, "example.com"));
    assert!(!suffice(&set, &[&host]));
}

#[test]
fn required_unit_must_come_from_its_certifier() {
    let root = Ca::new("root", None, |_| ());
    let [a, b] = ["a", "b"].map(|name| Ca::new(name, Some(&root), |_| ()));
    let unit = FabricOuIdentifier {
        certificate: a.pem.clone().into(),
        organizational_unit_identifier: "peer".into(),
    };
    let config = config_trusting(&root, &[&a, &b], |config| {
        edit_msp(config, |msp| msp.organizational_unit_identifiers.push(unit));
    });
    let set = policies(config, rule::members(1, ["Org1"]));
    assert_eq!([a, b].map(|ca| suffice(&set, &[&ca.peer(|_| ())])), [true, false]);
}

#[test]
fn authorities_may_have_other_kinds_of_key() {
    for algorithm in [&rcgen::PKCS_ECDSA_P384_SHA384, &rcgen::PKCS_ED25519, &rcgen::PKCS_RSA_SHA256]
    {
        let root = Ca::with_key("root", None, KeyPair::generate_for(algorithm).unwrap(), |_| ());
        assert!(suffice(&trusting(&root, &[]), &[&root.peer(|_| ())]), "{algorithm:?}");
    }
}

#[test]
fn certificates_that_differ_only_in_the_sign_of_s_are_one_signer() {
    use base64::{Engine, prelude::BASE64_STANDARD};

    let root = Ca::new("root", None, |_| ());
    let authorities = vec![x509::Certificate::from_pem(root.pem.as_bytes()).unwrap()];
    let authorities = x509::Authorities::new(authorities, Vec::new());
    // About half of the certificates that rcgen issues have a high `s`.
    let twins = iter::repeat_with(|| root.peer(|_| ())).find_map(|high| {
        let given = x509::Certificate::from_pem(high.certificate_pem().as_bytes()).unwrap();
        let low = authorities.canonical(given.clone()).unwrap().der;
        let text = BASE64_STANDARD.encode(&low);
        let pem = format!("-----BEGIN CERTIFICATE-----\n{text}\n-----END CERTIFICATE-----\n");
        (low != given.der).then(|| (Signer::new("Org1", &pem, high.key().clone()).unwrap(), high))
    });
    let (low, high) = twins.unwrap();

    let set = policies(config_trusting(&root, &[], |_| ()), rule::members(2, ["Org1", "Org1"]));
    assert!(suffice(&set, &[&high, &root.peer(|_| ())]));
    assert!(suffice(&set, &[&low, &root.peer(|_| ())]));
    assert!(!suffice(&set, &[&high, &low]));
}

#[test]
fn ed25519_signers_count_from_v3_0() {
    let root = Ca::new("root", None, |_| ());
    let key = KeyPair::generate_for(&rcgen::PKCS_ED25519).unwrap();
    let pem = params("a peer").signed_by(&key, &root.issuer).unwrap().pem();
    let mut tx = tx("ns", &Endorser::None);
    let content = tx.content.as_mut().unwrap();
    let message = Endorsed { tx_id: TxId("id"), metadata: &[], namespace: &content.namespaces[0] };
    let endorsement = &mut content.endorsements[0].endorsements_with_identity[0];
    endorsement.endorsement = key.sign(&message.to_vec()).unwrap().into();
    endorsement.identity =
        Some(Identity { msp_id: "Org1".into(), creator: Some(Creator::Certificate(pem.into())) });

    for (capability, counts) in [("V3_0", true), ("V2_0", false)] {
        let config = config_trusting(&root, &[], |config| at_capability(config, capability));
        assert_eq!(passes(&policies(config, rule::members(1, ["Org1"])), tx.clone()), counts);
    }
}
