//! Principals, which describe the signers that a rule requires.

use selvage_proto::{
    common::{
        CombinedPrincipal, MspIdentityAnonymity, MspPrincipal, MspRole, OrganizationUnit,
        msp_identity_anonymity::MspIdentityAnonymityType as Anonymity,
        msp_principal::Classification,
    },
    decode, msppb,
};

use super::{Identity, Msps, Role, Version};

/// The deepest nesting of combined principals. Each level is decoded separately, so the protobuf
/// decoder's own limit does not apply.
const DEPTH_MAX: usize = 100;

/// A condition on a signer. It refers to MSPs only by id, so it stays usable when the channel
/// config changes.
#[derive(Debug)]
pub(crate) enum Principal {
    Role {
        msp_id: String,
        role: Role,
    },
    Unit(OrganizationUnit),
    Identity(msppb::Identity),
    /// Any signer that is not anonymous. Every X.509 identity qualifies.
    Nominal,
    Combined(Vec<Principal>),
    /// A malformed principal. It matches no signer, but the rest of its rule still works.
    Nobody,
}

impl Principal {
    pub(crate) fn new(principal: &MspPrincipal) -> Self {
        Self::parse(principal, 0).unwrap_or(Self::Nobody)
    }

    fn parse(principal: &MspPrincipal, depth: usize) -> Option<Self> {
        let bytes = principal.principal.clone();
        match Classification::try_from(principal.principal_classification).ok()? {
            Classification::Role => {
                let MspRole { msp_identifier, role } = decode(bytes).ok()?;
                Some(Self::Role { msp_id: msp_identifier, role: role.try_into().ok()? })
            }
            Classification::OrganizationUnit => decode(bytes).ok().map(Self::Unit),
            Classification::Identity => decode(bytes).ok().map(Self::Identity),
            Classification::Anonymity => {
                let MspIdentityAnonymity { anonymity_type } = decode(bytes).ok()?;
                (anonymity_type == Anonymity::Nominal as i32).then_some(Self::Nominal)
            }
            Classification::Combined => {
                let CombinedPrincipal { principals } = decode(bytes).ok()?;
                if principals.is_empty() || depth == DEPTH_MAX {
                    return None;
                }
                let parts = principals.iter().map(|part| Self::parse(part, depth + 1));
                parts.collect::<Option<_>>().map(Self::Combined)
            }
        }
    }

    pub(crate) fn admits(&self, signer: &Identity, msps: &Msps) -> bool {
        match self {
            Self::Role { msp_id, role } => *msp_id == signer.msp_id && signer.roles.contains(role),
            Self::Unit(unit) => {
                unit.msp_identifier == signer.msp_id
                    && signer.is_valid()
                    && signer.units.contains(&unit.organizational_unit_identifier)
                    && unit.certifiers_identifier == signer.certifiers
            }
            Self::Identity(named) => {
                named.msp_id == signer.msp_id
                    && signer.is_valid()
                    && msps.identity(named).is_some_and(|it| it.fingerprint == signer.fingerprint)
            }
            Self::Nominal => signer.version >= Version::V1_3,
            Self::Combined(parts) => {
                signer.version >= Version::V1_3 && parts.iter().all(|p| p.admits(signer, msps))
            }
            Self::Nobody => false,
        }
    }
}
