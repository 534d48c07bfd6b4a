//! The replicated state, and the effect of each journal entry on it.
//!
//! The leader reads this state to decide which ids are new, which envelopes are rejected and where
//! blocks end. Each Accept and Seal entry identifies the state that the leader read, and has no
//! effect on any other state. So an entry that a deposed leader wrote late can neither duplicate an
//! envelope nor fork the chain.

use std::{sync::Arc, time::Instant};

use bytes::Bytes;
use selvage_event::ANCHOR_ID_PREFIX;
use selvage_ledger::{Hash, block};
use selvage_proto::{
    common::Block,
    selvage::v1::{
        Declaration, ValueExtent,
        cross::Step,
        raft::{Admitted, Extent, Rules, Seal, Snapshot, entry::Kind},
    },
};

use crate::{
    backlog::{Backlog, Unsealed},
    config::ChainConfig,
    cross::TransactionTable,
    error::Error,
    group::event_count,
    head::Head,
    level, rejection, rules,
    seal::Sealed,
    values,
};

/// Everything that a chain's replicas agree on, apart from the stored blocks and rejections.
///
/// Applying an entry takes three steps: call [`Self::plan`], store the transition's
/// [records](Transition::records), and call [`Self::commit`]. An envelope is thus stored before it
/// leaves the backlog, and only the last, cheap step needs exclusive access to the state.
pub struct State {
    /// The replicated configuration.
    pub config: ChainConfig,
    /// The certification rules that the chain last recorded.
    pub rules: Rules,
    /// The newest block.
    pub head: Head,
    /// How many envelopes have ever been rejected.
    pub rejections: u64,
    /// How many more events than envelopes have been rejected, because of atomic groups.
    pub rejected_members: u64,
    /// How many envelopes have ever been accepted.
    pub accepted: u64,
    /// How many entries all blocks hold. An atomic group counts once for each of its events.
    pub entries: u64,
    /// How many of those entries are anchors, which record the head of another chain.
    pub anchors: u64,
    /// The blocks that add or delete erasable values.
    pub values: ValueExtent,
    /// The envelopes that are waiting to be sealed.
    pub backlog: Backlog,
    /// The unfinished cross-chain transactions.
    pub transactions: TransactionTable,
    /// The lockdown switch of the REST API. The admin service has its own, in `declaration`.
    pub lockdown: bool,
    /// The desired members and the lockdown switch of the admin service.
    pub declaration: Declaration,
    /// The namespace that events are written to.
    namespace: String,
}

/// The change that one journal entry makes to the state that it was planned on.
pub struct Transition(Change);

enum Change {
    Nothing,
    Accept(Vec<Unsealed>),
    Seal(Sealed),
    Cross(Step, Instant),
    Lockdown(bool),
    Declare(Declaration),
    Configure(ChainConfig),
}

impl Transition {
    /// Returns the blocks and rejections that must be stored before the transition is committed.
    pub fn records(&self) -> Option<&Sealed> {
        if let Change::Seal(sealed) = &self.0 { Some(sealed) } else { None }
    }
}

impl State {
    /// Returns the state of a chain that has only block 0, and writes its events to `namespace`.
    pub fn new(genesis: &Block, namespace: &str) -> Self {
        Self {
            config: ChainConfig::default(),
            head: Head::of(genesis),
            rules: Rules::default(),
            rejections: 0,
            rejected_members: 0,
            accepted: 0,
            entries: block::entries(genesis).len() as u64,
            anchors: 0,
            values: ValueExtent::default(),
            backlog: Backlog::default(),
            transactions: TransactionTable::default(),
            lockdown: false,
            declaration: Declaration::default(),
            namespace: namespace.into(),
        }
    }

    /// Returns whether either lockdown switch is on.
    pub fn is_locked_down(&self) -> bool {
        self.lockdown || self.declaration.lockdown
    }

    /// Returns how many blocks and rejections the chain has.
    pub fn extent(&self) -> Extent {
        Extent { blocks: self.head.height, rejections: self.rejections }
    }

    /// Returns the envelope that has this id or holds an event with it, if that envelope is
    /// accepted and not yet in a block or rejected.
    pub fn unsealed(&self, id: &str) -> Option<&Unsealed> {
        self.backlog.by_id.get(id).map(Arc::as_ref).or_else(|| self.transactions.held(id))
    }

    /// Returns whether an unsealed event has this nonce.
    pub fn has_nonce(&self, nonce: &Hash) -> bool {
        self.backlog.nonces.contains(nonce) || self.transactions.has_nonce(nonce)
    }

    /// Computes the effect of `entry`. Returns `None` if the entry has no effect, because the chain
    /// is locked down or the leader wrote it for an older state.
    ///
    /// `now` becomes the [`Unsealed::since`] of the envelopes that the entry queues.
    pub fn plan(&self, entry: Kind, now: Instant) -> Result<Option<Transition>, Error> {
        let change = match entry {
            Kind::Accept(_) | Kind::Seal(_) if self.is_locked_down() => return Ok(None),
            Kind::Accept(accept) if accept.after != self.accepted => return Ok(None),
            Kind::Seal(seal) if !self.is_base_of(&seal) => return Ok(None),
            Kind::Accept(accept) => {
                let decode = |admitted| Unsealed::new(admitted, &self.namespace, now);
                Change::Accept(accept.admitted.into_iter().map(decode).collect())
            }
            Kind::Seal(seal) => {
                let mut sealed = Sealed::build(seal, &self.head, &self.backlog)?;
                if self.config.allows(level::REDACTED_REJECTIONS) {
                    for rejected in &mut sealed.rejections {
                        rejected.envelope = rejection::redact(&rejected.envelope, &self.namespace);
                    }
                }
                Change::Seal(sealed)
            }
            // A lockdown does not block a decision. Its event has already been accepted, and waits
            // in the backlog until the chain resumes.
            Kind::Cross(step) => Change::Cross(step, now),
            Kind::Record(event) => Change::Accept(vec![Unsealed::new(event, &self.namespace, now)]),
            Kind::Lockdown(lockdown) => Change::Lockdown(lockdown),
            Kind::Declare(declaration) => Change::Declare(declaration),
            Kind::FormatLevel(level) => Change::Configure(self.config.clone().raised_to(level)?),
            Kind::Blank(()) | Kind::Membership(_) => Change::Nothing,
        };
        Ok(Some(Transition(change)))
    }

    /// Applies a transition. The state must not have changed since [`Self::plan`] returned it.
    pub fn commit(&mut self, Transition(change): Transition) {
        match change {
            Change::Nothing => {}
            Change::Accept(all) => all.into_iter().for_each(|unsealed| self.accept(unsealed)),
            Change::Seal(sealed) => self.advance(&sealed),
            Change::Cross(step, now) => self.step_transaction(step, now),
            Change::Lockdown(lockdown) => self.lockdown = lockdown,
            Change::Declare(declaration) => self.declaration = declaration,
            Change::Configure(config) => self.config = config,
        }
    }

    /// Returns whether the leader wrote `seal` for the current blocks and rejections.
    fn is_base_of(&self, seal: &Seal) -> bool {
        seal.previous_hash == self.head.hash[..] && seal.rejections == self.rejections
    }

    fn accept(&mut self, unsealed: Unsealed) {
        self.accepted += 1;
        if let Some(sealable) = self.transactions.hold_if_undecided(unsealed) {
            self.backlog.push(sealable);
        }
    }

    /// Applies a step of a cross-chain transaction. An administrator's step carries an event that
    /// records it, which is accepted only if the step takes effect.
    fn step_transaction(&mut self, step: Step, now: Instant) {
        let is_recorded = !step.record.is_empty() && self.transactions.awaits(&step);
        let (envelope, received_micros) = (step.record.clone(), step.received_micros);
        if let Some(released) = self.transactions.step(step, now) {
            self.backlog.push(released);
        }
        if is_recorded {
            let record = Admitted { envelope, received_micros, ..Admitted::default() };
            self.accept(Unsealed::new(record, &self.namespace, now));
        }
    }

    fn advance(&mut self, Sealed { seal, blocks, rejections }: &Sealed) {
        self.backlog.remove(seal);
        self.rejections += rejections.len() as u64;
        self.rejected_members +=
            rejections.iter().map(|it| event_count(&it.envelope) as u64 - 1).sum::<u64>();
        for (block, submitted) in blocks {
            for addition in &block::entries(block)[submitted.len()..] {
                if let Some(rules) =
                    rules::recorded(addition, block::number(block), &self.namespace)
                {
                    self.rules = rules;
                }
            }
            self.config.note_block(block);
            values::note_block(&mut self.values, block::number(block).0, submitted);
            let anchors = submitted.iter().filter(|it| it.id.starts_with(ANCHOR_ID_PREFIX));
            self.anchors += anchors.count() as u64;
            let further = submitted.iter().map(|it| it.content.members().len().saturating_sub(1));
            self.entries += (block::entries(block).len() + further.sum::<usize>()) as u64;
        }
        if let Some((newest, _)) = blocks.last() {
            self.head = Head::of(newest);
        }
    }

    /// Returns a snapshot of the state. The caller adds Raft's log position and membership.
    pub fn snapshot(&self) -> Snapshot {
        let (held, unconfirmed) = self.transactions.snapshot();
        Snapshot {
            held,
            unconfirmed,
            anchors: self.anchors,
            values: Some(self.values).filter(|it| *it != ValueExtent::default()),
            rules: Some(self.rules.clone()).filter(|rules| rules.block > 0),
            rejected_members: self.rejected_members,
            extent: Some(self.extent()),
            head_hash: Bytes::copy_from_slice(&self.head.hash),
            head_stamp: self.head.stamp.clone(),
            accepted: self.accepted,
            entries: self.entries,
            unsealed: self.backlog.iter().map(|unsealed| unsealed.admitted.clone()).collect(),
            lockdown: self.lockdown,
            declaration: Some(self.declaration.clone()),
            ..self.config.snapshot()
        }
    }

    /// Rebuilds the state from a snapshot. Its unsealed envelopes count as queued at `now`.
    pub fn restore(snapshot: Snapshot, namespace: &str, now: Instant) -> Result<Self, Error> {
        let config = ChainConfig::restore(&snapshot)?;
        let extent = snapshot.extent.filter(|extent| extent.blocks > 0);
        let head = extent.zip(snapshot.head_hash[..].try_into().ok());
        let (Extent { blocks, rejections }, hash) = head.ok_or(Error::MalformedSnapshot)?;
        let mut backlog = Backlog::default();
        for admitted in snapshot.unsealed {
            backlog.push(Unsealed::new(admitted, namespace, now));
        }
        Ok(Self {
            config,
            head: Head { height: blocks, hash, stamp: snapshot.head_stamp },
            rejections,
            // The text is copied, because a slice would keep the whole snapshot in memory.
            rules: snapshot
                .rules
                .map_or_else(Rules::default, |it| Rules { text: it.text.to_vec().into(), ..it }),
            rejected_members: snapshot.rejected_members,
            accepted: snapshot.accepted,
            entries: snapshot.entries,
            anchors: snapshot.anchors,
            values: snapshot.values.unwrap_or_default(),
            backlog,
            transactions: TransactionTable::restore(
                snapshot.held,
                snapshot.unconfirmed,
                namespace,
                now,
            ),
            lockdown: snapshot.lockdown,
            // A chain whose members have never been declared needs no declaration.
            declaration: snapshot.declaration.unwrap_or_default(),
            namespace: namespace.into(),
        })
    }
}
