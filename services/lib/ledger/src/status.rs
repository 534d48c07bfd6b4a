use std::fmt;

use selvage_proto::committerpb::{self, TxRef, TxStatus};

/// What became of an entry. Numbers that this release does not know pass through unchanged.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Status(pub i32);

impl Status {
    /// Not known.
    pub const UNSPECIFIED: Self = Self(0);
    /// Its writes were applied. From a verifier: its endorsements are good.
    pub const COMMITTED: Self = Self(1);
    /// A namespace has no policy, or its endorsements do not satisfy it.
    pub const SIGNATURE_INVALID: Self = Self(2);
    /// Something that it read has another version now.
    pub const MVCC_CONFLICT: Self = Self(3);
    /// An earlier entry has used its id.
    pub const DUPLICATE_TX_ID: Self = Self(100);
    /// No id can be read from it.
    pub const BAD_ENVELOPE: Self = Self(101);
    /// Its id is empty.
    pub const MISSING_TX_ID: Self = Self(102);
    /// It is neither a transaction nor a config.
    pub const UNSUPPORTED_ENVELOPE_PAYLOAD: Self = Self(103);
    /// Its transaction does not decode, or has a key that is too long.
    pub const BAD_ENVELOPE_PAYLOAD: Self = Self(104);
    /// It names no namespace.
    pub const EMPTY_NAMESPACES: Self = Self(106);
    /// It names a namespace twice.
    pub const DUPLICATE_NAMESPACE: Self = Self(107);
    /// It uses or creates a namespace whose id is not allowed.
    pub const NAMESPACE_ID_INVALID: Self = Self(108);
    /// It writes a policy without reading it.
    pub const BLIND_WRITES_NOT_ALLOWED: Self = Self(109);
    /// One of its namespaces writes nothing.
    pub const NO_WRITES: Self = Self(110);
    /// One of its keys is empty.
    pub const EMPTY_KEY: Self = Self(111);
    /// It names a key twice in one namespace.
    pub const DUPLICATE_KEY: Self = Self(112);
    /// One of its namespaces has no endorsement.
    pub const MISSING_SIGNATURE: Self = Self(113);
    /// It writes a policy that cannot be used.
    pub const NAMESPACE_POLICY_INVALID: Self = Self(114);
    /// It is a config that cannot be used.
    pub const CONFIG_TX_INVALID: Self = Self(115);

    /// Whether the database keeps this status, which uses up the id for ever.
    pub fn is_stored(self) -> bool {
        !matches!(self, Self::DUPLICATE_TX_ID | Self::BAD_ENVELOPE | Self::MISSING_TX_ID)
    }

    /// Fabric-X's name for it, such as `ABORTED_MVCC_CONFLICT`.
    pub fn name(self) -> &'static str {
        committerpb::Status::try_from(self.0).map_or("UNKNOWN", |status| status.as_str_name())
    }

    /// The message that gives this status to `tx`.
    pub fn of(self, tx: TxRef) -> TxStatus {
        TxStatus { r#ref: Some(tx), status: self.0 }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.name(), self.0)
    }
}

impl fmt::Debug for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
