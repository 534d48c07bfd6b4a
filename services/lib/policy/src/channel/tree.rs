//! Validates a channel config's groups and values, and collects those that a committer needs.
//!
//! Many of the checks concern values that a committer never uses. They are needed because a config
//! that Fabric-X rejects must get the same status here.

use std::collections::BTreeMap;

use bytes::Bytes;
use selvage_proto::{
    common::{
        BlockDataHashingStructure, Capabilities, Capability, ConfigGroup, Consenter, Consortium,
        HashingAlgorithm, OrdererAddresses, Orderers, Policy,
    },
    decode,
    msp::MspConfig,
    orderer::{BatchSize, BatchTimeout, ConsensusType},
    protos::{AcLs, AnchorPeers},
};

use super::error::ConfigError;
use crate::msp::{Msp, Msps, Version};

const NAME_BYTES_MAX: usize = 249;

/// The values of a config that a committer needs.
#[derive(Default)]
pub(super) struct Tree {
    pub(super) msps: Msps,
    pub(super) consensus_type: String,
    pub(super) consenters: Vec<Consenter>,
    pub(super) endpoints: Vec<String>,
    pub(super) orderer_tls_roots: Vec<Bytes>,
    pub(super) application_tls_roots: Vec<Bytes>,
    msp_configs: BTreeMap<String, MspConfig>,
}

impl Tree {
    pub(super) fn read(channel_id: &str, root: &ConfigGroup) -> Result<Self, ConfigError> {
        let id_is_valid = is_name(channel_id)
            && channel_id.starts_with(|first: char| first.is_ascii_lowercase())
            && !channel_id.contains(|letter: char| letter.is_ascii_uppercase());
        if !id_is_valid {
            return Err(ConfigError::ChannelId(shortened(channel_id)));
        }
        let mut channel = Group::new("/Channel".into(), root);
        channel.check_names()?;
        check_capability_order(&channel)?;
        let version = channel_values(&mut channel)?;

        let mut tree = Self::default();
        for (name, group) in channel.children() {
            match name {
                "Application" => tree.application(group, version)?,
                "Orderer" => tree.orderer(group, version)?,
                "Consortiums" => tree.consortiums(group, version)?,
                _ => return Err(ConfigError::Unexpected(group.path)),
            }
        }
        Ok(tree)
    }

    fn application(&mut self, mut group: Group<'_>, version: Version) -> Result<(), ConfigError> {
        group.value::<AcLs>("ACLs")?;
        group.value::<Capabilities>("Capabilities")?;
        group.has_no_other_value()?;
        for (_, mut organization) in group.children() {
            organization.value::<AnchorPeers>("AnchorPeers")?;
            let roots = self.organization(organization, version)?;
            self.application_tls_roots.extend(roots);
        }
        Ok(())
    }

    fn orderer(&mut self, mut group: Group<'_>, version: Version) -> Result<(), ConfigError> {
        let size: BatchSize = group.value("BatchSize")?;
        if size.max_message_count == 0
            || !(1..=size.absolute_max_bytes).contains(&size.preferred_max_bytes)
        {
            let rule = "needs limits above 0, and a preferred size within the absolute one";
            return Err(group.refuse("BatchSize", rule));
        }
        if !is_positive_duration(&group.value::<BatchTimeout>("BatchTimeout")?.timeout) {
            return Err(group.refuse("BatchTimeout", "must be a duration above 0, such as 2s"));
        }
        self.consensus_type = group.value::<ConsensusType>("ConsensusType")?.r#type;
        self.consenters = group.value::<Orderers>("Orderers")?.consenter_mapping;
        group.value::<Capabilities>("Capabilities")?;
        // This value holds one number, so it decodes whenever an empty message type does.
        group.value::<Capability>("ChannelRestrictions")?;
        // This value is a list of strings, so it decodes in the same way as `OrdererAddresses`.
        group.value::<OrdererAddresses>("KafkaBrokers")?;
        group.has_no_other_value()?;

        for (_, mut organization) in group.children() {
            let endpoints = organization.value::<OrdererAddresses>("Endpoints")?.addresses;
            if endpoints.is_empty() && is_bft(&self.consensus_type) {
                return Err(organization.refuse("Endpoints", "must not be empty under BFT or arma"));
            }
            self.endpoints.extend(endpoints);
            let roots = self.organization(organization, version)?;
            self.orderer_tls_roots.extend(roots);
        }
        Ok(())
    }

    fn consortiums(&mut self, group: Group<'_>, version: Version) -> Result<(), ConfigError> {
        for (_, mut consortium) in group.children() {
            consortium.value::<Policy>("ChannelCreationPolicy")?;
            consortium.has_no_other_value()?;
            for (_, organization) in consortium.children() {
                self.organization(organization, version)?;
            }
        }
        Ok(())
    }

    /// Loads the organisation's MSP, and returns its TLS roots.
    fn organization(
        &mut self,
        mut group: Group<'_>,
        version: Version,
    ) -> Result<Vec<Bytes>, ConfigError> {
        let config: MspConfig = group.value("MSP")?;
        group.has_no_other_value()?;
        if let Some((_, child)) = group.children().next() {
            return Err(ConfigError::Unexpected(child.path));
        }
        let (id, msp) =
            Msp::load(&config, version).map_err(|cause| ConfigError::Msp(group.path, cause))?;
        if *self.msp_configs.entry(id.clone()).or_insert_with(|| config.clone()) != config {
            return Err(ConfigError::MspConflict(id));
        }
        Ok(msp.map_or_else(Vec::new, |msp| self.msps.0.entry(id).or_insert(msp).tls_roots.clone()))
    }
}

/// Checks the root group's values, and returns the MSP version that its capabilities select.
fn channel_values(channel: &mut Group<'_>) -> Result<Version, ConfigError> {
    let Capabilities { capabilities } = channel.value("Capabilities")?;
    let version = capabilities.keys().map(|name| match &**name {
        "V3_0" => Version::V3_0,
        "V2_0" | "V1_4_3" => Version::V1_4_3,
        "V1_4_2" | "V1_3" => Version::V1_3,
        "V1_1" => Version::V1_1,
        _ => Version::V1_0,
    });
    let version = version.max().unwrap_or(Version::V1_0);

    let HashingAlgorithm { name } = channel.value("HashingAlgorithm")?;
    if !matches!(&*name, "SHA256" | "SHA3_256") {
        return Err(channel.refuse("HashingAlgorithm", "must be SHA256 or SHA3_256"));
    }
    let BlockDataHashingStructure { width } = channel.value("BlockDataHashingStructure")?;
    if width != u32::MAX {
        return Err(channel.refuse("BlockDataHashingStructure", "must have the width 4294967295"));
    }
    let OrdererAddresses { addresses } = channel.value("OrdererAddresses")?;
    if version == Version::V3_0 && !addresses.is_empty() {
        let rule = "must be empty under V3_0; give each orderer organisation its Endpoints";
        return Err(channel.refuse("OrdererAddresses", rule));
    }
    channel.value::<Orderers>("Orderers")?;
    channel.value::<Consortium>("Consortium")?;
    channel.has_no_other_value()?;
    Ok(version)
}

fn check_capability_order(channel: &Group<'_>) -> Result<(), ConfigError> {
    let declares = |group: &ConfigGroup| group.values.contains_key("Capabilities");
    let child_declares = |name| channel.content.groups.get(name).map(declares);
    let others_declare = declares(channel.content) || child_declares("Application") == Some(true);
    if others_declare && child_declares("Orderer") == Some(false) {
        let rule = "must be present if the channel or the application has capabilities";
        return Err(channel.refuse("Orderer/Capabilities", rule));
    }
    Ok(())
}

/// A config group with its path. It records which values were read, so that others can be rejected.
struct Group<'a> {
    path: String,
    content: &'a ConfigGroup,
    expected: Vec<&'static str>,
}

impl<'a> Group<'a> {
    fn new(path: String, content: &'a ConfigGroup) -> Self {
        Self { path, content, expected: Vec::new() }
    }

    fn children(&self) -> impl Iterator<Item = (&'a str, Self)> {
        self.content.groups.iter().map(|(name, child)| (&**name, Self::new(self.at(name), child)))
    }

    /// Decodes the value `key`, and marks it as expected. An absent value decodes as the default.
    fn value<M>(&mut self, key: &'static str) -> Result<M, ConfigError>
    where
        M: prost::Message + prost::Name + Default,
    {
        self.expected.push(key);
        let value = self.content.values.get(key);
        value.map_or_else(|| Ok(M::default()), |entry| read(&self.at(key), &entry.value))
    }

    fn has_no_other_value(&self) -> Result<(), ConfigError> {
        let other = self.content.values.keys().find(|key| !self.expected.contains(&key.as_str()));
        other.map_or(Ok(()), |key| Err(ConfigError::Unexpected(self.at(key))))
    }

    fn check_names(&self) -> Result<(), ConfigError> {
        let ConfigGroup { groups, values, policies, .. } = self.content;
        match groups.keys().chain(values.keys()).chain(policies.keys()).find(|key| !is_name(key)) {
            Some(name) => Err(ConfigError::Unexpected(self.at(&shortened(name)))),
            None => self.children().try_for_each(|(_, child)| child.check_names()),
        }
    }

    fn refuse(&self, key: &str, rule: &'static str) -> ConfigError {
        ConfigError::Value(self.at(key), rule)
    }

    fn at(&self, name: &str) -> String {
        format!("{}/{name}", self.path)
    }
}

/// Returns whether the consensus type lets block signers identify themselves by consenter id.
pub(super) fn is_bft(consensus_type: &str) -> bool {
    matches!(consensus_type, "BFT" | "arma")
}

/// Decodes a part of the config. `what` names that part in the error.
pub(super) fn read<M>(what: &str, bytes: &Bytes) -> Result<M, ConfigError>
where
    M: prost::Message + prost::Name + Default,
{
    decode(bytes.clone()).map_err(|cause| ConfigError::Decode(what.into(), cause))
}

fn is_name(name: &str) -> bool {
    (1..=NAME_BYTES_MAX).contains(&name.len())
        && !matches!(name, "." | "..")
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'-'))
}

fn shortened(name: &str) -> String {
    name.chars().take(NAME_BYTES_MAX + 1).collect()
}

/// Returns whether Go would parse `text`, such as `1m2.5s`, as a duration of at least a nanosecond.
fn is_positive_duration(text: &str) -> bool {
    let is_numeric = |letter: char| letter.is_ascii_digit() || letter == '.';
    let mut rest = text.strip_prefix('+').unwrap_or(text);
    let mut nanoseconds = 0.0;
    while !rest.is_empty() {
        let (number, tail) = rest.split_at(rest.find(|c| !is_numeric(c)).unwrap_or(rest.len()));
        let (unit, tail) = tail.split_at(tail.find(is_numeric).unwrap_or(tail.len()));
        let scale = match unit {
            "ns" => 1.0,
            "us" | "\u{b5}s" | "\u{3bc}s" => 1e3,
            "ms" => 1e6,
            "s" => 1e9,
            "m" => 60e9,
            "h" => 3600e9,
            _ => return false,
        };
        let Ok(number) = number.parse::<f64>() else { return false };
        nanoseconds += (number * scale).trunc();
        rest = tail;
    }
    (1.0..=i64::MAX as f64).contains(&nanoseconds)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_gos() {
        for text in ["2s", "+1m2.5s", ".5ms", "1.h", "1ns"] {
            assert!(is_positive_duration(text), "{text}");
        }
        for text in ["", "0", "0s", "-1s", "2", "1 s", "1d", ".s", "0.5ns", "9999999h"] {
            assert!(!is_positive_duration(text), "{text}");
        }
    }
}
