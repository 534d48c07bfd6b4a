//! What an entry is, and under which id its status is stored.

use std::borrow::Cow;

use bytes::Bytes;
use prost::Message;
use selvage_config::ConfigWithoutId;
use selvage_ledger::{
    Status, envelope,
    form::{self, Rules},
};
use selvage_policy::{ChannelConfig, NamespacePolicy};
use selvage_proto::{
    applicationpb::Tx,
    common::{ConfigEnvelope, HeaderType},
};

/// An entry that has an id.
pub(crate) struct ScannedEntry<'a> {
    pub id: Cow<'a, str>,
    pub kind: Kind,
    bytes: &'a Bytes,
    data: &'a [u8],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Transaction,
    Config,
    /// A config with no id of its own, as Fabric-X's orderer writes them. It goes by the id of the
    /// update inside it.
    ConfigUpdate,
    Unsupported,
}

impl<'a> ScannedEntry<'a> {
    /// The error is the status of an entry without an id.
    pub(crate) fn scan(bytes: &'a Bytes) -> Result<Self, Status> {
        let envelope::Scanned { kind, tx_id, data } = envelope::scan(bytes)?;
        let (id, kind) = match HeaderType::try_from(kind) {
            Ok(HeaderType::Config) if tx_id.is_empty() => {
                (update_id(bytes.slice_ref(data)).unwrap_or_default().into(), Kind::ConfigUpdate)
            }
            Ok(HeaderType::Config) => (Cow::from(tx_id.0), Kind::Config),
            Ok(HeaderType::Message) => (tx_id.0.into(), Kind::Transaction),
            _ => (tx_id.0.into(), Kind::Unsupported),
        };
        if id.is_empty() { Err(Status::MISSING_TX_ID) } else { Ok(Self { id, kind, bytes, data }) }
    }

    pub(crate) fn is_config(&self) -> bool {
        matches!(self.kind, Kind::Config | Kind::ConfigUpdate)
    }

    /// Whether it counts as having no id after all. The status that an earlier committer
    /// `recorded` goes before the setting: applying a config that it refused would change the
    /// statuses after it.
    pub(crate) fn counts_as_nameless(&self, recorded: Status, setting: ConfigWithoutId) -> bool {
        match (self.kind, recorded) {
            (Kind::Config | Kind::ConfigUpdate, Status::MISSING_TX_ID) => true,
            (Kind::ConfigUpdate, Status::UNSPECIFIED) => {
                setting == ConfigWithoutId::Reject || !self.is_usable_config()
            }
            _ => false,
        }
    }

    /// What to commit, or the status of a malformed entry. A config that an earlier committer
    /// `recorded` as unusable stays so.
    pub(crate) fn to_tx(&self, recorded: Status, snapshots_reserved: bool) -> Result<Tx, Status> {
        match self.kind {
            Kind::Transaction => {
                let is_usable_policy =
                    |value: &Bytes| NamespacePolicy::parse(value.clone()).is_ok();
                let rules = Rules { snapshots_reserved, is_usable_policy };
                form::transaction(self.bytes.slice_ref(self.data), rules)
            }
            Kind::Unsupported => Err(Status::UNSUPPORTED_ENVELOPE_PAYLOAD),
            _ if recorded != Status::CONFIG_TX_INVALID && self.is_usable_config() => {
                Ok(envelope::config_tx(self.bytes.clone()))
            }
            _ => Err(Status::CONFIG_TX_INVALID),
        }
    }

    /// What was sent for commit, for an entry whose status says that it is well-formed.
    pub(crate) fn contents(&self) -> Tx {
        if self.is_config() {
            return envelope::config_tx(self.bytes.clone());
        }
        selvage_proto::decode(self.bytes.slice_ref(self.data)).unwrap_or_default()
    }

    fn is_usable_config(&self) -> bool {
        ChannelConfig::load(self.bytes.clone()).is_ok()
    }
}

fn update_id(config: Bytes) -> Option<String> {
    let update = selvage_proto::decode::<ConfigEnvelope>(config).ok()?.last_update?;
    Some(envelope::scan(&update.encode_to_vec()).ok()?.tx_id.into())
}
