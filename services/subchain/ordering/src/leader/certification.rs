//! Judging one envelope: running the rules in force and the hooks on each of its events.

use std::convert::Infallible;

use selvage_core::{Unsealed, cross};
use selvage_event::{Event, SYSTEM_ENTITY, Uncorrectable, View, erasable};
use selvage_ledger::Hash;
use selvage_rules::{Certifier, Facts, Rejection, WriteLimits};

use crate::{
    Candidate, Error,
    chain_store::{ChainStore, Effect, Overlay, Reader},
    hooks::Rejected,
    setup::Setup,
};

/// Judges envelopes. The rules may block.
pub(super) struct Judge<'a> {
    pub(super) setup: &'a Setup,
    pub(super) rules: &'a Certifier,
    /// Once this returns false, nobody reads the verdicts, and no further rule is run.
    pub(super) is_awaited: &'a dyn Fn() -> bool,
}

impl Judge<'_> {
    /// Judges an envelope without the state of its entities. The rules must not name the entity,
    /// and the envelope must hold no correction.
    pub(super) fn alone(&self, unsealed: &Unsealed) -> Result<(), Rejected> {
        if let Some(decided) = decided(unsealed) {
            return decided;
        }
        let Unsealed { id, content, .. } = unsealed;
        if content.events().is_empty() {
            let (chain, envelope) = (&*self.setup.name, unsealed.envelope());
            return self.setup.hooks.certify(&Candidate { chain, id, envelope, event: None });
        }
        let facts = Facts { entity: &View::default(), corrected: None };
        let mut events = content.events().iter().filter(|event| event.entity != SYSTEM_ENTITY);
        events.try_for_each(|event| self.check(unsealed, event, Ok(facts)))
    }

    /// Judges an envelope as the next one after `overlay`. Performs blocking I/O.
    pub(super) fn in_order(
        &self,
        chain_store: &ChainStore,
        overlay: &mut Overlay,
        unsealed: &Unsealed,
    ) -> Result<Effect, Error> {
        let (reader, content) =
            (Reader { chain_store, is_awaited: self.is_awaited }, &unsealed.content);
        match decided(unsealed) {
            Some(Ok(())) => overlay.evaluate(reader, content, None),
            Some(rejected) => Ok(rejected.into()),
            None if content.events().is_empty() => Ok(self.alone(unsealed).into()),
            None => overlay.evaluate(
                reader,
                content,
                Some(&|event, facts| self.check(unsealed, event, facts)),
            ),
        }
    }

    fn check(
        &self,
        unsealed: &Unsealed,
        event: &Event,
        facts: Result<Facts<'_>, Uncorrectable>,
    ) -> Result<(), Rejected> {
        if !(self.is_awaited)() {
            return Err(Rejected::new("the verdict is no longer needed"));
        }
        let revealed = revealed(unsealed, event);
        let event = revealed.as_ref().unwrap_or(event);
        let verdict = self.check_built_in(unsealed, event, facts);
        let verdict = verdict.map_err(|rejection| Rejected::new(rejection.to_string()));
        verdict.and_then(|()| self.check_hooks(unsealed, event)).map_err(|Rejected(reason)| {
            Rejected(match event.group_id {
                Some(_) => {
                    format!("The event '{}' of the atomic group failed a rule: {reason}", event.id)
                }
                None => reason,
            })
        })
    }

    fn check_built_in(
        &self,
        unsealed: &Unsealed,
        event: &Event,
        facts: Result<Facts<'_>, Uncorrectable>,
    ) -> Result<(), Rejection> {
        let limits = unsealed.admitted.write_limits.as_ref().map(|it| WriteLimits {
            event_types: &it.event_types,
            event_id_prefixes: &it.event_id_prefixes,
            entity_prefixes: &it.entity_prefixes,
        });
        self.rules.certify_within(&self.setup.name, event, facts?, limits.unwrap_or_default())
    }

    fn check_hooks(&self, unsealed: &Unsealed, event: &Event) -> Result<(), Rejected> {
        let Setup { name: chain, hooks, identity, .. } = self.setup;
        // A rule may decode the envelope itself and expect a single write. So each event of a group
        // is given to it in an envelope of its own, and no event can hide behind another.
        let alone = (event.group_id.is_some() && !hooks.rules.is_empty()).then(|| {
            event.wrap(identity.channel_id(), identity.namespace(), |_| Default::default())
        });
        let envelope = alone.as_ref().unwrap_or(unsealed.envelope());
        hooks.certify(&Candidate { chain, id: &event.id, envelope, event: Some(event) })
    }
}

/// Returns `event` with its erasable values, if its envelope has any.
fn revealed(unsealed: &Unsealed, event: &Event) -> Option<Event> {
    let values = &unsealed.admitted.values.as_ref()?.values;
    let find = |digest: &Hash| values.iter().find(|value| value.digest == digest[..]).cloned();
    let Ok(json) =
        erasable::reveal(&event.json, &mut |digest: &Hash| Ok::<_, Infallible>(find(digest)));
    Some(Event { json, ..event.clone() })
}

/// Returns the verdict on a cross-chain event whose transaction is decided. The decision replaces
/// the rules.
fn decided(unsealed: &Unsealed) -> Option<Result<(), Rejected>> {
    let decision = cross::decision(&unsealed.admitted)?;
    Some(if decision.commit { Ok(()) } else { Err(Rejected::new(&decision.reason)) })
}
