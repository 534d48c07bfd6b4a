//! Turning a backup's records into the volume of a restored chain's first replica.

use std::{
    collections::HashMap,
    time::{Instant, SystemTime, UNIX_EPOCH},
};

use selvage_core::{
    ChainConfig, Head, cross::TransactionTable, id_of, level, member_ids, rejection::Summary, rules,
};
use selvage_event::{ANCHOR_ID_PREFIX, Owner, Restore};
use selvage_identity::ChainIdentity;
use selvage_ledger::{BlockNumber, block};
use selvage_proto::selvage::v1::{
    Declaration,
    raft::{Admitted, Rejection, Snapshot},
};

use super::{RestoredValues, Start, Writer, pending};
use crate::{Error, founding, setup};

impl Writer {
    /// Turns this directory into the volume of a chain's only replica. The events in `states` that
    /// are in no block or rejection here are queued again, behind an event that records the
    /// restore. Returns how many events were queued again.
    ///
    /// The replica is a new founder, so no surviving replica of the old chain can join it or
    /// outvote it.
    pub fn found(
        mut self,
        identity: &ChainIdentity,
        states: Vec<Snapshot>,
        values: &RestoredValues,
        start: Start,
    ) -> Result<usize, Error> {
        self.redact_rejections(identity.namespace())?;
        self.sync()?;
        let (reader, extent, namespace) = (self.reader()?, self.extent(), identity.namespace());
        let unfinished = states.iter().flat_map(|state| state.unsealed.iter().chain(&state.held));
        let mut verdicts: HashMap<String, Vec<StoredVerdict>> =
            unfinished.flat_map(pending::ids).map(|id| (id, Vec::new())).collect();
        let head = Head::of(&self.block(BlockNumber(extent.blocks.saturating_sub(1)))?);
        let (mut entries, mut anchors, mut config) = (0, 0, ChainConfig::default());
        let (mut rules, mut rejected_members) = (None, 0);
        for number in (0..extent.blocks).map(BlockNumber) {
            let block = self.block(number)?;
            config.note_block(&block);
            for entry in block::entries(&block) {
                let (id, members) = (id_of(entry), member_ids(entry));
                for id in members.iter().map(String::as_str).chain([id]) {
                    verdicts.get_mut(id).into_iter().for_each(|it| it.push(StoredVerdict::Ordered));
                }
                rules = rules::recorded(entry, number, namespace).or(rules);
                anchors += u64::from(id.starts_with(ANCHOR_ID_PREFIX));
                entries += members.len().max(1) as u64;
            }
        }
        for number in 0..extent.rejections {
            let missing = || self.rejections.reader().gap(number..number + 1);
            let Rejection { envelope, reason, .. } =
                reader.rejection(number)?.ok_or_else(missing)?;
            let owner = Summary::of(&envelope, namespace).owner();
            rejected_members += member_ids(&envelope).len().saturating_sub(1) as u64;
            for id in member_ids(&envelope).iter().map(String::as_str).chain([id_of(&envelope)]) {
                if let Some(verdicts) = verdicts.get_mut(id) {
                    verdicts.insert(0, StoredVerdict::Rejected(owner.clone(), reason.clone()));
                }
            }
        }
        let verdict = |admitted: &Admitted| {
            let owner = Summary::of(&admitted.envelope, namespace).owner();
            pending::ids(admitted).filter_map(|id| verdicts.get(&id)).flatten().find_map(
                |verdict| match verdict {
                    StoredVerdict::Ordered => Some(None),
                    StoredVerdict::Rejected(of, why) => {
                        of.is_same_party(&owner).then(|| Some(why.clone()))
                    }
                },
            )
        };
        let is_last = |it: &&Snapshot| it.head_hash == head.hash[..] && it.extent == Some(extent);
        let last_backlog = states.iter().find(is_last).map(|state| state.unsealed.clone());
        let Snapshot { mut unsealed, held, unconfirmed, .. } =
            pending::merge(states, |admitted| verdict(admitted).is_some());
        // Unless the chain goes on exactly as one state left it, it may lack an event on which a
        // verdict was based, so all are judged again.
        if last_backlog.as_ref() != Some(&unsealed) {
            unsealed.iter_mut().for_each(|admitted| admitted.prechecked = None);
        }
        let mut transactions =
            TransactionTable::restore(held.clone(), unconfirmed, namespace, Instant::now());
        for half in &held {
            verdict(half)
                .into_iter()
                .for_each(|it| transactions.decide_from_verdict(id_of(&half.envelope), it));
        }
        let ((held, unconfirmed), pending) = (transactions.snapshot(), unsealed.len());

        let id = rand::random_range(1..=u64::MAX);
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let event = Restore { height: head.height, head_hash: head.hash }.event(id, now);
        let (envelope, received_micros) = (setup::wrap(identity, &event), now.as_micros() as u64);
        unsealed.insert(0, Admitted { envelope, received_micros, ..Admitted::default() });
        if config.latest.is_some() {
            config.format_level = level::CONFIG_CHANGES;
        }
        let values = Some(values.extent).filter(|it| it.end > 0);
        if values.is_some() || unsealed.iter().chain(&held).any(|it| it.values.is_some()) {
            config.format_level = level::ERASABLE_VALUES;
        }
        let state = Snapshot {
            extent: Some(extent),
            values,
            head_hash: head.hash.to_vec().into(),
            head_stamp: head.stamp,
            accepted: entries + extent.rejections + unsealed.len() as u64,
            entries,
            anchors,
            rules,
            rejected_members,
            unsealed,
            held,
            unconfirmed,
            lockdown: start == Start::Locked,
            declaration: Some(Declaration {
                lockdown: start == Start::Declared,
                members: Vec::new(),
            }),
            ..config.snapshot()
        };
        // The replica's address is left empty. As leader, it finds its own address among the
        // declared members.
        Ok(founding::begin(&self.directory, state, id, "").map(|()| pending)?)
    }
}

/// A verdict on an id that the restored blocks and rejections already contain.
enum StoredVerdict {
    Ordered,
    Rejected(Owner, String),
}
