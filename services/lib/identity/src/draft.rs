//! Edits a copy of a SubChain's config, and signs the result as the next config.

use bytes::Bytes;
use prost::Message;
use selvage_policy::{CONSENSUS_TYPE, ChangeError, ChannelConfig, config_id};
use selvage_proto::{
    common::{
        ChannelHeader, Config, ConfigEnvelope, ConfigGroup, HeaderType, Orderers,
        msp_role::MspRoleType, policy::PolicyType,
    },
    msppb::FabricMspConfig,
    orderer::ConsensusType,
    selvage::v1::NamedKeys,
};

use crate::{
    Error, Signer,
    channel::{ADMINS, encode, leaf, policy, values},
    rule,
};

/// The next config of a chain, while it is being edited.
pub(crate) struct Draft<'a> {
    base: &'a ChannelConfig,
    root: ConfigGroup,
    /// The MSP of the organisation that runs the chain.
    pub(crate) owner: FabricMspConfig,
    pub(crate) keys: NamedKeys,
}

impl<'a> Draft<'a> {
    pub(crate) fn new(base: &'a ChannelConfig) -> Result<Self, Error> {
        let owner = base.owner().ok_or(ChangeError::Unchangeable)?.clone();
        Ok(Self { base, root: base.root().clone(), owner, keys: base.named_keys().clone() })
    }

    pub(crate) fn sequence(&self) -> u64 {
        self.base.sequence() + 1
    }

    /// Returns whether the draft still equals the config in force.
    pub(crate) fn is_unchanged(&self) -> bool {
        let base = self.base;
        (&self.root, Some(&self.owner), &self.keys)
            == (base.root(), base.owner(), base.named_keys())
    }

    /// Makes `orderer` the only identity that may sign blocks.
    pub(crate) fn set_orderer(&mut self, orderer: &Signer) {
        let group = self.group("Orderer");
        let listed = group.values.get("Orderers").map(|it| Orderers::decode(it.value.clone()));
        let mut orderers = listed.and_then(Result::ok).unwrap_or_default();
        for consenter in &mut orderers.consenter_mapping {
            consenter.identity = orderer.certificate_pem().to_owned().into();
        }
        group.values.extend(values([("Orderers", encode(orderers))]));
        let alone = rule::out_of(1, vec![rule::identity(orderer)]);
        group.policies.insert("BlockValidation".into(), policy(PolicyType::Signature, alone));
    }

    /// Adds a member organisation, or replaces the one with the same name.
    pub(crate) fn set_member(&mut self, msp: &FabricMspConfig) -> Result<(), Error> {
        self.check_not_owner(&msp.name)?;
        let groups = &mut self.group("Application").groups;
        let is_alike = |name: &&String| **name != msp.name && name.eq_ignore_ascii_case(&msp.name);
        if let Some(name) = groups.keys().find(is_alike) {
            return Err(Error::MemberCase(name.clone()));
        }
        groups.insert(msp.name.clone(), leaf(msp));
        Ok(())
    }

    /// Removes a member organisation, if the config has it.
    pub(crate) fn remove_member(&mut self, name: &str) -> Result<(), Error> {
        self.check_not_owner(name)?;
        self.group("Application").groups.remove(name);
        Ok(())
    }

    fn check_not_owner(&self, name: &str) -> Result<(), Error> {
        match name.eq_ignore_ascii_case(&self.owner.name) {
            true => Err(Error::Owner(self.owner.name.clone())),
            false => Ok(()),
        }
    }

    /// Returns the config's entry, signed by `admin`.
    pub(crate) fn sign(mut self, admin: &Signer) -> Bytes {
        let (owner, metadata) = (self.owner.clone(), encode(self.keys.clone()));
        let consensus = ConsensusType { r#type: CONSENSUS_TYPE.into(), metadata, state: 0 };
        self.group("Orderer").values.extend(values([("ConsensusType", encode(consensus))]));
        for side in ["Application", "Orderer"] {
            let group = self.group(side).groups.entry(owner.name.clone()).or_default();
            group.values.extend(leaf(&owner).values);
        }
        // Block 0 asks for a majority of the organisations' admins. With members, that would let
        // them veto the rotation of a leaked key, or outvote the owner.
        let own_admin = rule::out_of(1, vec![rule::role(&owner.name, MspRoleType::Admin)]);
        for name in [ADMINS, "LifecycleEndorsement"] {
            let own_admin = policy(PolicyType::Signature, own_admin.clone());
            self.group("Application").policies.insert(name.into(), own_admin);
        }
        let header = ChannelHeader {
            r#type: HeaderType::Config.into(),
            channel_id: self.base.channel_id().into(),
            tx_id: config_id(self.sequence()),
            extension: Bytes::from_owner(self.base.hash()),
            ..ChannelHeader::default()
        };
        let config = Some(Config { sequence: self.sequence(), channel_group: Some(self.root) });
        encode(admin.envelope(header, encode(ConfigEnvelope { config, last_update: None })))
    }

    fn group(&mut self, name: &str) -> &mut ConfigGroup {
        self.root.groups.entry(name.into()).or_default()
    }
}
