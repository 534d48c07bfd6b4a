//! The statuses that a committer gives to entries.

use std::fmt;

use derive_more::Display;
use selvage_proto::committerpb::{self, TxRef, TxStatus};

/// The outcome of an entry. Codes that this release does not know are passed through unchanged.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
#[display("{} ({_0})", self.name())]
pub struct Status(pub i32);

impl Status {
    /// The outcome is not known.
    pub const UNSPECIFIED: Self = Self(0);
    /// The transaction's writes were applied. From a verifier, it means that the endorsements are
    /// valid.
    pub const COMMITTED: Self = Self(1);
    /// A namespace has no policy, or the endorsements do not satisfy it.
    pub const SIGNATURE_INVALID: Self = Self(2);
    /// A key that the transaction read now has a different version.
    pub const MVCC_CONFLICT: Self = Self(3);
    /// An earlier entry has used the same transaction id.
    pub const DUPLICATE_TX_ID: Self = Self(100);
    /// The envelope is too malformed to read an id from it.
    pub const BAD_ENVELOPE: Self = Self(101);
    /// The transaction id is empty.
    pub const MISSING_TX_ID: Self = Self(102);
    /// The envelope holds neither a transaction nor a config.
    pub const UNSUPPORTED_ENVELOPE_PAYLOAD: Self = Self(103);
    /// The transaction cannot be decoded, or has a key that is too long.
    pub const BAD_ENVELOPE_PAYLOAD: Self = Self(104);
    /// The transaction has no namespace.
    pub const EMPTY_NAMESPACES: Self = Self(106);
    /// The transaction lists a namespace twice.
    pub const DUPLICATE_NAMESPACE: Self = Self(107);
    /// The transaction uses or creates a namespace whose id is not allowed.
    pub const NAMESPACE_ID_INVALID: Self = Self(108);
    /// The transaction writes a policy without reading it.
    pub const BLIND_WRITES_NOT_ALLOWED: Self = Self(109);
    /// One of the transaction's namespaces has no writes.
    pub const NO_WRITES: Self = Self(110);
    /// One of the transaction's keys is empty.
    pub const EMPTY_KEY: Self = Self(111);
    /// The transaction lists a key twice in one namespace.
    pub const DUPLICATE_KEY: Self = Self(112);
    /// One of the transaction's namespaces has no endorsement.
    pub const MISSING_SIGNATURE: Self = Self(113);
    /// The transaction writes an invalid policy.
    pub const NAMESPACE_POLICY_INVALID: Self = Self(114);
    /// The entry is an invalid channel config.
    pub const CONFIG_TX_INVALID: Self = Self(115);

    /// Returns whether the database stores this status. Once it does, the id can never be used
    /// again.
    pub fn is_stored(self) -> bool {
        !matches!(self, Self::DUPLICATE_TX_ID | Self::BAD_ENVELOPE | Self::MISSING_TX_ID)
    }

    /// Returns Fabric-X's name for the status, such as `ABORTED_MVCC_CONFLICT`.
    pub fn name(self) -> &'static str {
        committerpb::Status::try_from(self.0).map_or("UNKNOWN", |status| status.as_str_name())
    }

    /// Returns the message that reports this status for `tx`.
    pub fn of(self, tx: TxRef) -> TxStatus {
        TxStatus { r#ref: Some(tx), status: self.0 }
    }
}

impl fmt::Debug for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
