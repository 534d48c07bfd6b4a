//! Builds namespace policies, encoded as `_meta` stores them.

use bytes::Bytes;
use prost::Message;
use selvage_proto::{
    applicationpb::{NamespacePolicy, ThresholdRule, namespace_policy::Rule},
    common::{
        MspPrincipal, MspRole, SignaturePolicy, SignaturePolicyEnvelope,
        msp_principal::Classification,
        msp_role::MspRoleType,
        signature_policy::{NOutOf, Type},
    },
};

use crate::Signer;

/// Returns a policy that requires a signature by one key, in the scheme `ECDSA`, `EDDSA` or `BLS`.
/// With the scheme `NONE`, any endorsement passes.
pub fn threshold(scheme: &str, public_key: impl Into<Bytes>) -> Bytes {
    let rule = ThresholdRule { scheme: scheme.into(), public_key: public_key.into() };
    encode(Rule::ThresholdRule(rule))
}

/// Returns a policy that requires endorsements by members of `n` of these organisations.
pub fn members(n: usize, msp_ids: impl IntoIterator<Item = impl AsRef<str>>) -> Bytes {
    let principals = msp_ids.into_iter().map(|id| role(id.as_ref(), MspRoleType::Member));
    encode(Rule::MspRule(out_of(n, principals.collect())))
}

/// Returns an encoded `SignaturePolicyEnvelope` that requires `n` of the principals.
pub(crate) fn out_of(n: usize, identities: Vec<MspPrincipal>) -> Bytes {
    let node = |kind| SignaturePolicy { r#type: Some(kind) };
    let rules = (0..identities.len() as i32).map(Type::SignedBy).map(node).collect();
    let rule = node(Type::NOutOf(NOutOf { n: n.try_into().unwrap_or(i32::MAX), rules }));
    SignaturePolicyEnvelope { version: 0, rule: Some(rule), identities }.encode_to_vec().into()
}

/// Returns the principal that matches the members of an organisation who have `role`.
pub fn role(msp_id: &str, role: MspRoleType) -> MspPrincipal {
    principal(Classification::Role, &MspRole { msp_identifier: msp_id.into(), role: role.into() })
}

pub(crate) fn identity(signer: &Signer) -> MspPrincipal {
    principal(Classification::Identity, &signer.identity())
}

fn principal(kind: Classification, content: &impl Message) -> MspPrincipal {
    MspPrincipal {
        principal_classification: kind.into(),
        principal: content.encode_to_vec().into(),
    }
}

/// Returns the policy that consists of `rule`.
pub fn encode(rule: Rule) -> Bytes {
    NamespacePolicy { rule: Some(rule) }.encode_to_vec().into()
}
