//! The lines in which `selvage proof verify` says what it has proved, and what it could not.

use std::collections::BTreeMap;

use selvage_event::Scheme;
use selvage_ledger::BlockNumber;
use selvage_proof::{Checked, Outcome, Proved, Sender, Shortfall, Trust};

/// Describes a verified receipt. `has_configs` says whether the caller gave later configs.
pub(super) fn receipt(proved: &Proved, trust: &Trust, has_configs: bool) -> anyhow::Result<String> {
    let Proved { event, group, height, time, .. } = proved;
    let mut text = format!(
        "verified: event {:?} is entry {} of block {} of the chain {}, sealed at {}\n",
        event.id,
        height.index,
        height.block,
        trust.configs.genesis().channel_id(),
        jiff::Timestamp::try_from(*time)?,
    );
    if !group.is_empty() {
        let ids = Vec::from_iter(group.iter().map(|event| format!("{:?}", event.id)));
        text += &format!("that entry is an atomic group of the events {}\n", ids.join(", "));
    }
    text += &line("outcome", &outcome(proved.outcome));
    text += &line("sender", &sender(&proved.sender));
    if !proved.undisclosed.is_empty() {
        let names = Vec::from_iter(proved.undisclosed.iter().map(|name| format!("{name:?}")));
        text += &line("values", &format!("erased or withheld: {}", names.join(", ")));
    }
    text += &line("witness", &witnesses(proved.checkpoint.as_ref()));
    text += &line("configs", &configs(proved.last_config, trust, has_configs));
    text.extend(replaced_key(proved).map(|note| line("note", &note)));
    Ok(text)
}

/// Warns if a thief of a replaced key could have forged the event's block.
fn replaced_key(proved: &Proved) -> Option<String> {
    let is_witnessed = proved.checkpoint.as_ref().is_some_and(|it| it.cosigned.is_some());
    let config = proved.orderer_replaced_in.filter(|_| !is_witnessed)?;
    Some(format!(
        "block {config} replaced the key that signed the event's block; if that key was stolen, \
         check its receipt with --witness or with `selvage audit --receipt`"
    ))
}

/// Counts what a bundle has proved.
#[derive(Default)]
pub(super) struct Tally {
    events: u64,
    /// The number of events for each label and description. There are only a few of them.
    counts: BTreeMap<(u8, &'static str, String), u64>,
    last_config: BlockNumber,
    shortfalls: Option<(u64, Shortfall)>,
}

impl Tally {
    pub(super) fn add(&mut self, proved: Proved, shortfall: Option<Shortfall>) {
        let sender = match &proved.sender {
            Sender::Signed { scheme, chain, .. } => {
                format!("its signature holds, {}", scope(*scheme, chain.as_deref()))
            }
            other => sender(other),
        };
        let witnesses = match &proved.checkpoint {
            Some(Checked { cosigned: Some(_), .. }) => "seen by enough of the given witnesses",
            Some(_) => UNCHECKED,
            None => NO_CHECKPOINT,
        };
        let lines = [
            (0, "outcome", outcome(proved.outcome)),
            (1, "sender", sender),
            (2, "witness", witnesses.into()),
        ];
        let undisclosed = (!proved.undisclosed.is_empty())
            .then(|| (3, "values", "some were erased or withheld".into()));
        let note = replaced_key(&proved).map(|note| (4, "note", note));
        let lines = lines.into_iter().chain(undisclosed).chain(note);
        lines.for_each(|line| *self.counts.entry(line).or_default() += 1);
        (self.events, self.last_config) = (self.events + 1, proved.last_config);
        if let Some(shortfall) = shortfall {
            self.shortfalls.get_or_insert((0, shortfall)).0 += 1;
        }
    }

    /// Returns how many events did not prove enough, and the reason for the first of them.
    pub(super) fn shortfalls(&self) -> Option<(u64, Shortfall)> {
        self.shortfalls
    }

    pub(super) fn report(&self, trust: &Trust, has_configs: bool) -> String {
        let (events, chain) = (self.events, trust.configs.genesis().channel_id());
        let noun = if events == 1 { "event" } else { "events" };
        let counts = self.counts.iter();
        let counts =
            counts.map(|((_, label, text), count)| line(label, &format!("{count}: {text}")));
        format!(
            "verified: {events} {noun} of the chain {chain}\n{}{}{}",
            String::from_iter(counts),
            line("configs", &configs(self.last_config, trust, has_configs)),
            line("note", "a bundle does not prove that no other event matches its search"),
        )
    }
}

const UNCHECKED: &str = "not checked; --witness checks the checkpoint's cosignatures";
const NO_CHECKPOINT: &str = "none; there is no witnessed checkpoint in the file";

fn line(label: &str, text: &str) -> String {
    format!("  {label:8} {text}\n")
}

fn outcome(outcome: Outcome) -> String {
    match outcome {
        Outcome::Signed(_) => outcome.to_string(),
        Outcome::Unproved(why) => format!("unknown; it proves ordering only, because {why}"),
    }
}

fn sender(sender: &Sender) -> String {
    match sender {
        Sender::Unsigned => "the event is not signed".into(),
        Sender::Erased => {
            "not checked; the signature was erased or withheld with the values it covers".into()
        }
        Sender::Forged => "its signature does NOT hold".into(),
        Sender::Signed { key, scheme, chain } => {
            let scope = scope(*scheme, chain.as_deref());
            format!("its signature holds ({}), {scope}; the key is {key}", scheme.name())
        }
    }
}

/// Says what a sender has signed for. An event may have been copied from another chain.
fn scope(scheme: Scheme, chain: Option<&str>) -> String {
    match chain {
        _ if !scheme.covers_event() => "but covers only details.payload".into(),
        Some(chain) => format!("for the chain {chain:?}"),
        None => "for any chain".into(),
    }
}

fn witnesses(checkpoint: Option<&Checked>) -> String {
    match checkpoint {
        None => NO_CHECKPOINT.into(),
        Some(Checked { cosigned: None, .. }) => UNCHECKED.into(),
        Some(Checked { cosigned: Some(cosigned), size, .. }) => {
            format!("{} cosigned a checkpoint of {size} blocks", cosigned.witnesses.join(", "))
        }
    }
}

/// Says which configs the check had, because it can refuse only the keys that those replace.
fn configs(last: BlockNumber, trust: &Trust, has_configs: bool) -> String {
    let range = match last {
        BlockNumber::GENESIS => "only block 0".into(),
        last => format!("up to block {last}"),
    };
    match has_configs && trust.configs.latest().number() == last {
        true => format!("{range}, as given; a key that was replaced later is not refused"),
        false => format!(
            "{range}, from the file itself; a key that was replaced later is refused only with newer \
             --configs"
        ),
    }
}
