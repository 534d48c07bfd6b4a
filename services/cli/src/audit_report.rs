//! The report of `selvage audit`, as text and as JSON.

use std::time::UNIX_EPOCH;

use selvage_admin::log_audit::{KeptReceipt, LogFinding};
use selvage_proof::{Checked, Fault, Finding, Restored, Summary};
use serde_json::{Value, json};

use crate::audit_witnessed;

/// All that an audit has found.
pub(crate) struct Report {
    /// The name of the audited chain.
    pub(crate) name: String,
    pub(crate) verdict: Result<Sound, Unsound>,
    /// Each restore on the chain or on its parent, with the name of that chain.
    pub(crate) restores: Vec<(String, Restored)>,
}

/// What is known of a sound chain.
pub(crate) struct Sound {
    pub(crate) channel_id: String,
    pub(crate) summary: Summary,
    pub(crate) is_genesis_given: bool,
    /// The chain on which anchors were looked for, and whether the user named it.
    pub(crate) parent: (String, bool),
    pub(crate) witnessed: Option<Checked>,
    pub(crate) receipts: Vec<KeptReceipt>,
}

/// Why a chain is not sound.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Unsound {
    #[error(transparent)]
    Blocks(#[from] Finding),
    #[error(transparent)]
    Log(#[from] LogFinding),
}

impl Report {
    pub(crate) fn text(&self) -> String {
        let name = &self.name;
        let restores: String =
            self.restores.iter().map(|(chain, it)| describe(chain, it)).collect();
        match &self.verdict {
            Ok(sound) => format!("{name} is sound: {}{restores}", sound.text()),
            Err(fault) => format!("{name} is NOT sound: {fault}\n{restores}"),
        }
    }

    pub(crate) fn json(&self) -> Value {
        let restore = |(chain, restore): &(String, Restored)| {
            let lost = Vec::from_iter(restore.lost_anchors.iter().map(|block| block.0));
            json!({
                "chain": chain, "hash": restore.hash, "block": restore.block.0,
                "time": restore.time.as_secs_f64(), "accepted": restore.is_accepted,
                "lost_anchors": lost,
            })
        };
        let mut report = match &self.verdict {
            Ok(sound) => sound.json(),
            Err(fault) => json!({"fault": fault.json()}),
        };
        report["chain"] = json!(self.name);
        report["sound"] = self.verdict.is_ok().into();
        report["restores"] = self.restores.iter().map(restore).collect();
        report
    }
}

impl Sound {
    fn text(&self) -> String {
        let Summary { blocks, entries, genesis_hash, head_hash, anchors, .. } = self.summary;
        let trust = match self.is_genesis_given {
            true => "as given",
            false => "taken on trust; --genesis checks it",
        };
        let config = match (self.summary.config_changes, self.summary.last_config) {
            (0, _) => "as in block 0".into(),
            (1, last) => format!("1 change, in block {last}"),
            (count, last) => format!("{count} changes, last in block {last}"),
        };
        let anchors = match (self.summary.anchored, &self.parent) {
            (Some(last), (parent, _)) => format!("{anchors} on {parent}, up to block {last}"),
            (None, (_, true)) => "none of this history".into(),
            (None, (_, false)) => "not checked; --parent names the chain that holds them".into(),
        };
        let mut rows = vec![
            ("block 0", format!("{genesis_hash} ({trust})")),
            ("head", head_hash.to_string()),
            ("config", config),
            ("anchors", anchors),
        ];
        rows.extend(self.summary.last_clock_correction.map(|last| {
            let count = self.summary.clock_corrections;
            ("clock", format!("set back on record in {count} of the blocks, last in block {last}"))
        }));
        rows.extend(self.witnessed.iter().map(|it| ("witness", audit_witnessed::text(it))));
        rows.extend(self.receipts.iter().map(|KeptReceipt { event_id, block, .. }| {
            ("receipt", format!("{event_id:?} is still in block {block}"))
        }));
        let rows: String =
            rows.iter().map(|(label, text)| format!("  {label:8} {text}\n")).collect();
        format!("{blocks} blocks, {entries} entries\n{rows}")
    }

    fn json(&self) -> Value {
        let receipt = |it: &KeptReceipt| json!({"event_id": it.event_id, "block": it.block.0});
        let summary = &self.summary;
        json!({
            "channel_id": self.channel_id,
            "blocks": summary.blocks,
            "entries": summary.entries,
            "genesis_hash": summary.genesis_hash,
            "genesis_given": self.is_genesis_given,
            "head_hash": summary.head_hash,
            "config_changes": summary.config_changes,
            "last_config": summary.last_config.0,
            "anchors": summary.anchors,
            "last_anchored": summary.anchored.map(|block| block.0),
            "clock_corrections": summary.clock_corrections,
            "witnessed": self.witnessed.as_ref().map(audit_witnessed::json),
            "receipts": Vec::from_iter(self.receipts.iter().map(receipt)),
        })
    }
}

impl Unsound {
    fn json(&self) -> Value {
        let kind = match self {
            Self::Blocks(Finding { fault: Fault::Unaccepted(_), .. }) => "restore",
            Self::Blocks(_) => "block",
            Self::Log(finding) => finding.kind(),
        };
        let mut fault = json!({"kind": kind, "message": self.to_string()});
        if let Self::Blocks(Finding { blocks, .. }) = self {
            fault["first_block"] = blocks.start().0.into();
            fault["last_block"] = blocks.end().0.into();
        }
        fault
    }
}

fn describe(chain: &str, restore: &Restored) -> String {
    let Restored { block, hash, time, is_accepted, lost_anchors, .. } = restore;
    let standing =
        if *is_accepted { "accepted" } else { "not accepted; --accept-restore accepts it" };
    let time = jiff::Timestamp::try_from(UNIX_EPOCH + *time);
    let time = time.map_or("an impossible time".into(), |time| format!("{time:.0}"));
    let lost = match lost_anchors[..] {
        [] => String::new(),
        [only] => format!(", and gave up 1 anchor, of block {only}"),
        [first, .., last] => {
            format!(", and gave up {} anchors, of blocks {first} to {last}", lost_anchors.len())
        }
    };
    let kept = block.previous().expect("block 0 records no restore");
    format!(
        "  restore  {hash} ({standing})\n           {chain} went on from block {kept} at {time}{lost}\n"
    )
}
