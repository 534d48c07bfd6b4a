//! Classifies a block's entry, and finds the id under which its status is stored.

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

/// An entry whose envelope has been parsed far enough to know its id and kind.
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
    /// A config without an id of its own, as Fabric-X's orderer writes them. It is stored under the
    /// id of the config update that it contains.
    ConfigUpdate,
    Unsupported,
}

impl<'a> ScannedEntry<'a> {
    /// Parses an entry's envelope. If it has no usable id, the error is the entry's final status.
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

    /// Returns whether this config entry must get `MISSING_TX_ID` although an id was found for it.
    /// A status that an earlier committer `recorded` overrides the `setting`, because applying a
    /// config which that committer rejected would change the later statuses.
    pub(crate) fn counts_as_missing_id(&self, recorded: Status, setting: ConfigWithoutId) -> bool {
        match (self.kind, recorded) {
            (Kind::Config | Kind::ConfigUpdate, Status::MISSING_TX_ID) => true,
            (Kind::ConfigUpdate, Status::UNSPECIFIED) => {
                setting == ConfigWithoutId::Reject || !self.is_usable_config()
            }
            _ => false,
        }
    }

    /// Returns the transaction to commit, or the status of a malformed entry. A config that an
    /// earlier committer `recorded` as invalid is rejected again.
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

    /// Returns the content of an entry whose status says that it is well formed. Fabric-X may have
    /// given that status, so content that does not decode here is not a bug, and is returned as
    /// empty.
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

/// Returns the transaction id of the config update inside a config envelope.
fn update_id(config: Bytes) -> Option<String> {
    let update = selvage_proto::decode::<ConfigEnvelope>(config).ok()?.last_update?;
    Some(envelope::scan(&update.encode_to_vec()).ok()?.tx_id.into())
}
