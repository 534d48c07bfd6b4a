//! Helpers for the tests of configs, MSPs and rules.

mod blocks;
mod config;
mod msp;
mod rules;

use std::{error::Error, iter, sync::Arc};

use bytes::Bytes;
use prost::Message;
use rcgen::{
    CertificateRevocationListParams, Issuer, KeyIdMethod, RevokedCertParams, date_time_ymd,
};
use selvage_identity::{Channel, Endorser, Key, Organization, Signer};
use selvage_ledger::{BlockNumber, Height, Status, envelope};
use selvage_proto::{
    applicationpb::{
        self, ConfigTransaction, NamespacePolicies, PolicyItem, Tx, TxNamespace, namespace_policy,
    },
    common::{
        ConfigEnvelope, ConfigGroup, ConfigValue, HeaderType, MspPrincipal, MspRole,
        SignaturePolicy, SignaturePolicyEnvelope,
        msp_principal::Classification,
        msp_role::MspRoleType,
        signature_policy::{NOutOf, Type},
    },
    msp::MspConfig,
    msppb::FabricMspConfig,
    servicepb::{TxWithRef, VerifierUpdates},
};

use crate::*;

fn channel(organizations: usize) -> Channel {
    Channel::new("test", organizations, &["127.0.0.1:7050"])
}

/// Adds a revocation list that revokes `member` to the organisation's MSP.
fn revoke(organization: &mut Organization, member: &Signer) {
    let (_, der) = selvage_encoding::pem::first(member.certificate_pem().as_bytes()).unwrap();
    let (_, certificate) = x509_parser::parse_x509_certificate(&der).unwrap();
    let authority = organization.authority.certificate_pem();
    let key_id = x509::Certificate::from_pem(authority.as_bytes()).unwrap().key_id.unwrap();
    let list = CertificateRevocationListParams {
        this_update: date_time_ymd(1970, 1, 1),
        next_update: date_time_ymd(9999, 12, 31),
        crl_number: 1.into(),
        issuing_distribution_point: None,
        revoked_certs: vec![RevokedCertParams {
            serial_number: certificate.raw_serial().to_vec().into(),
            revocation_time: date_time_ymd(1970, 1, 1),
            reason_code: None,
            invalidity_date: None,
        }],
        key_identifier_method: KeyIdMethod::PreSpecified(key_id),
    };
    let key = Key::from_pem(&organization.authority.key_pem()).unwrap();
    let list = list.signed_by(&Issuer::from_ca_cert_pem(authority, key).unwrap()).unwrap();
    organization.revocation_lists.push(list.pem().unwrap());
}

/// Returns the channel's config entry, after applying `edit` to its root group.
fn edited(channel: &Channel, edit: impl FnOnce(&mut ConfigGroup)) -> Bytes {
    let entry = channel.config_entry();
    let mut config = ConfigEnvelope::decode(envelope::scan(&entry).unwrap().data).unwrap();
    edit(config.config.as_mut().unwrap().channel_group.as_mut().unwrap());
    encode(envelope::unsigned(HeaderType::Config, &channel.id, "edited", encode(config)))
}

fn group<'a>(root: &'a mut ConfigGroup, path: &str) -> &'a mut ConfigGroup {
    path.split('/').fold(root, |group, name| group.groups.entry(name.into()).or_default())
}

fn set(group: &mut ConfigGroup, key: &str, value: impl Message) {
    group.values.insert(key.into(), ConfigValue { value: encode(value), ..Default::default() });
}

/// Applies `edit` to the MSP of the first application organisation.
fn edit_msp(root: &mut ConfigGroup, edit: impl FnOnce(&mut FabricMspConfig)) {
    let organization = group(root, "Application/Org1");
    let outer = MspConfig::decode(organization.values["MSP"].value.clone()).unwrap();
    let mut config = FabricMspConfig::decode(outer.config).unwrap();
    edit(&mut config);
    set(organization, "MSP", MspConfig { r#type: 0, config: encode(config) });
}

fn encode(message: impl Message) -> Bytes {
    message.encode_to_vec().into()
}

fn causes(error: &(dyn Error + 'static)) -> String {
    let causes = iter::successors(Some(error), |&error| error.source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

fn principal(kind: Classification, content: impl Message) -> MspPrincipal {
    MspPrincipal { principal_classification: kind.into(), principal: encode(content) }
}

fn role(msp_id: &str, role: MspRoleType) -> MspPrincipal {
    principal(Classification::Role, MspRole { msp_identifier: msp_id.into(), role: role.into() })
}

fn signed_by(index: i32) -> SignaturePolicy {
    SignaturePolicy { r#type: Some(Type::SignedBy(index)) }
}

fn out_of(n: i32, rules: impl Into<Vec<SignaturePolicy>>) -> SignaturePolicy {
    SignaturePolicy { r#type: Some(Type::NOutOf(NOutOf { n, rules: rules.into() })) }
}

fn msp_policy(rule: SignaturePolicy, identities: impl Into<Vec<MspPrincipal>>) -> Bytes {
    let rule =
        SignaturePolicyEnvelope { version: 0, rule: Some(rule), identities: identities.into() };
    let rule = Some(namespace_policy::Rule::MspRule(encode(rule)));
    encode(applicationpb::NamespacePolicy { rule })
}

fn update(config: Option<Bytes>, policies: &[(&str, Bytes)]) -> VerifierUpdates {
    let item = |(namespace, policy): &(&str, Bytes)| PolicyItem {
        namespace: (*namespace).into(),
        policy: policy.clone(),
        version: 0,
    };
    VerifierUpdates {
        config: config.map(|envelope| ConfigTransaction { envelope, version: 0 }),
        namespace_policies: Some(NamespacePolicies {
            policies: policies.iter().map(item).collect(),
        }),
    }
}

/// Returns a policy set with this config, in which the namespace `ns` has `policy`.
fn policies(config: Bytes, policy: Bytes) -> PolicySet {
    let mut set = PolicySet::new(Arc::default(), true);
    set.apply(&update(Some(config), &[("ns", policy)])).unwrap();
    set
}

fn tx(namespace: &str, endorser: &Endorser) -> TxWithRef {
    let namespaces = vec![TxNamespace { ns_id: namespace.into(), ..Default::default() }];
    let mut tx = Tx { namespaces, ..Default::default() };
    endorser.endorse_tx("id", &mut tx);
    TxWithRef { r#ref: Some(Height::new(BlockNumber(1), 0).tx_ref("id")), content: Some(tx) }
}

fn passes(set: &PolicySet, tx: TxWithRef) -> bool {
    set.judge(&[tx]) == [Status::COMMITTED]
}

/// Returns whether these signers, in this order, satisfy the policy of `ns`.
fn suffice(set: &PolicySet, signers: &[&Signer]) -> bool {
    passes(set, tx("ns", &Endorser::Msp(signers.iter().copied().cloned().collect())))
}
