//! Builds signed blocks, together with the serial model's results for them.
//!
//! Each entry is built twice: as bytes for a Committer, and as a [`ModelEntry`] for the model. So
//! the model never depends on a parser or a verifier.

mod identities;
mod mix;
mod random;

use bytes::Bytes;
use prost::Message;
use selvage_identity::Channel;
use selvage_ledger::{
    BlockNumber, Status, TxId, block, digest::Endorsed, envelope, namespace::META,
};
use selvage_proto::{
    applicationpb::{ReadWrite, Tx, TxNamespace},
    common::{Block, HeaderType},
};

use crate::{
    chain::identities::{Identities, config_id},
    serial::{Model, ModelEntry, Organisations, Part, Rule, Signers},
};

pub use mix::Mix;

/// A chain under construction, with the expected status of every entry.
pub struct ChainBuilder {
    identities: Identities,
    channel: Channel,
    model: Model,
    blocks: Vec<Block>,
    statuses: Vec<Vec<Status>>,
    /// The entries of the next block, with their expected statuses.
    uncut: Vec<(Bytes, Status)>,
    last_config: u64,
}

impl ChainBuilder {
    /// Starts a chain that has only block 0: a channel of organisations 0 to 2, whose orderer is at
    /// `orderer`.
    pub fn new(orderer: &str) -> Self {
        let identities = Identities::new();
        let organisations = Organisations::from([0, 1, 2]);
        let mut channel = Channel::new("workload", 1, &[orderer]);
        channel.organizations = identities.organisations(&organisations);
        let mut chain = Self {
            model: Model::new(identities.rules()),
            identities,
            channel,
            blocks: Vec::new(),
            statuses: Vec::new(),
            uncut: Vec::new(),
            last_config: 0,
        };
        chain.configure(chain.channel.config_entry(), organisations);
        chain
    }

    /// Returns the channel as of the last config.
    pub fn channel(&self) -> &Channel {
        &self.channel
    }

    /// Returns the blocks that have been cut.
    pub fn blocks(&self) -> &[Block] {
        &self.blocks
    }

    /// Returns the expected statuses of each block's entries.
    pub fn statuses(&self) -> &[Vec<Status>] {
        &self.statuses
    }

    /// Returns the model, which has executed every entry so far.
    pub fn model(&self) -> &Model {
        &self.model
    }

    /// Builds a part that is valid if it is executed next. It has the namespace's current
    /// `ns_version` and authorised signers, and rewrites each key from its current version.
    pub fn part<K, V>(&self, namespace: &str, writes: impl IntoIterator<Item = (K, V)>) -> Part
    where
        K: Into<Bytes>,
        V: Into<Bytes>,
    {
        let rewrite = |(key, value): (K, V)| {
            let key = key.into();
            ReadWrite { version: self.model.version(namespace, &key), key, value: value.into() }
        };
        Part {
            signers: self.authorised_signers(namespace),
            namespace: TxNamespace {
                ns_id: namespace.into(),
                ns_version: self.model.policy_version(namespace).unwrap_or(0),
                read_writes: writes.into_iter().map(rewrite).collect(),
                ..TxNamespace::default()
            },
        }
    }

    /// Like [`ChainBuilder::part`], but builds a part that creates a namespace or changes its rule.
    pub fn policy_part(&self, namespace: &str, rule: &Rule) -> Part {
        self.part(META, [(namespace.to_owned(), self.identities.policy(rule))])
    }

    /// Adds a transaction to the next block, and returns its expected status.
    pub fn submit(&mut self, id: &str, parts: Vec<Part>) -> Status {
        self.submit_with_metadata(id, Vec::new(), parts)
    }

    /// Like [`ChainBuilder::submit`], with metadata. A [`Signers::Forger`] signs metadata that
    /// differs in one byte.
    pub fn submit_with_metadata(
        &mut self,
        id: &str,
        metadata: Vec<Bytes>,
        parts: Vec<Part>,
    ) -> Status {
        let endorse = |Part { namespace, signers }: &Part| {
            let endorsed = Endorsed { tx_id: TxId(id), metadata: &metadata, namespace };
            self.identities.endorse(signers, &self.authorised_signers(&namespace.ns_id), endorsed)
        };
        let endorsements = parts.iter().map(endorse).collect();
        let namespaces = parts.iter().map(|part| part.namespace.clone()).collect();
        let tx = Tx { namespaces, endorsements, metadata };
        let bytes = self.envelope(HeaderType::Message, id, tx.encode_to_vec().into());
        self.push(bytes, &ModelEntry::Transaction { id: id.into(), parts })
    }

    /// Adds a config block that leaves exactly these organisations in the channel.
    pub fn reconfigure(&mut self, organisations: Organisations) -> Status {
        self.cut();
        let members = self.identities.organisations(&organisations);
        let envelope = self.channel.update(|channel| channel.organizations = members);
        self.configure(envelope, organisations)
    }

    /// Cuts a block from the entries added since the last block, if there are any.
    pub fn cut(&mut self) {
        if self.uncut.is_empty() {
            return;
        }
        let (entries, statuses) = self.uncut.drain(..).unzip();
        let previous = self.blocks.last().and_then(|last| last.header.as_ref()).map(block::hash);
        let number = self.blocks.len() as u64;
        let mut block =
            block::new(BlockNumber(number), previous.as_ref().map_or(&[], |hash| hash), entries);
        if number > 0 {
            self.channel.sign_block(&mut block, self.last_config);
        }
        self.blocks.push(block);
        self.statuses.push(statuses);
    }

    fn configure(&mut self, envelope: Bytes, organisations: Organisations) -> Status {
        let id = config_id(self.channel.sequence);
        let status =
            self.push(envelope.clone(), &ModelEntry::Config { id, envelope, organisations });
        self.last_config = self.blocks.len() as u64;
        self.cut();
        status
    }

    fn push(&mut self, bytes: Bytes, entry: &ModelEntry) -> Status {
        let status = self.model.execute(entry);
        self.uncut.push((bytes, status));
        status
    }

    fn envelope(&self, kind: HeaderType, id: &str, data: Bytes) -> Bytes {
        envelope::unsigned(kind, &self.channel.id, id, data).encode_to_vec().into()
    }

    fn authorised_signers(&self, namespace: &str) -> Signers {
        match self.model.rule(namespace) {
            Some(Rule::Key(number)) => Signers::Key(number),
            Some(Rule::Members(_, of)) => Signers::Members(of),
            Some(Rule::NoOne) => Signers::Key(1),
            Some(Rule::Anyone) | None => Signers::Key(0),
        }
    }
}
