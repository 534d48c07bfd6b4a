//! The input of the serial model: what each entry holds, who signed it, and what each policy means.

use std::collections::BTreeSet;

use bytes::Bytes;
use selvage_ledger::Status;
use selvage_proto::applicationpb::TxNamespace;

pub(super) const META: &str = "_meta";

pub(super) const CONFIG: &str = "_config";

/// The content of one entry of a block.
#[derive(Clone, Debug)]
pub enum ModelEntry {
    /// An entry without a usable id. The status says what is wrong with it.
    Nameless(Status),
    /// An entry that has an id, but no usable content.
    Unusable {
        /// The entry's transaction id.
        id: String,
        /// The status that says what is wrong with the entry.
        status: Status,
    },
    /// A channel config.
    Config {
        /// The config's transaction id.
        id: String,
        /// The encoded entry.
        envelope: Bytes,
        /// The organisations that are in the channel from this entry on.
        organisations: Organisations,
    },
    /// A transaction, which may be malformed.
    Transaction {
        /// The transaction's id.
        id: String,
        /// The transaction's reads and writes, by namespace.
        parts: Vec<Part>,
    },
}

/// One namespace of a transaction.
#[derive(Clone, Debug)]
pub struct Part {
    /// The reads and writes.
    pub namespace: TxNamespace,
    /// Who signed them.
    pub signers: Signers,
}

/// A set of organisations, identified by number.
pub type Organisations = BTreeSet<usize>;

/// Who signed a [`Part`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Signers {
    /// The part has no signature.
    Nobody,
    /// The part has a signature that was made for different content.
    Forger,
    /// The holder of the key with this number.
    Key(usize),
    /// A member of each of these organisations or, for `_meta`, the admin of each.
    Members(Organisations),
}

/// The signatures that a namespace requires.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Rule {
    /// Any bytes count as a valid signature.
    Anyone,
    /// No signature is valid.
    NoOne,
    /// The signature of the key with this number.
    Key(usize),
    /// Signatures from members of at least this many of these organisations.
    Members(usize, Organisations),
}
