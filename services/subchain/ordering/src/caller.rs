//! Choosing which of an id's records a caller is shown.

use std::collections::{HashMap, HashSet};

use selvage_core::{member_ids, rejection::Summary};
use selvage_event::{Event, Owner};
use selvage_ledger::TxId;

use crate::{Error, EventVerdict, Lookup, Verdict, ledger::ReplicaLedger};

/// The caller on whose behalf ids are looked up. The default is a caller without an API key, who
/// may see everything.
#[derive(Clone, Debug, Default)]
pub struct Viewer {
    /// The caller's party. If an id has several records, this party's record is preferred.
    pub owner: Owner,
    /// Whether other parties' records are hidden from the caller.
    pub sees_only_own: bool,
    /// If this is set, only the events of the entities that start with one of these are shown.
    /// The caller may also correct only events whose inputs all do.
    pub entity_prefixes: Option<Vec<String>>,
    /// If this is set, the caller may correct only events of these types.
    pub event_types: Option<Vec<String>>,
    /// If this is set, the caller may correct only events whose ids start with one of these.
    pub event_id_prefixes: Option<Vec<String>>,
}

/// Which of the ids in one record a caller may see.
enum Visible {
    All,
    Only(HashSet<String>),
}

impl Visible {
    fn has(&self, id: &str) -> bool {
        match self {
            Self::All => true,
            Self::Only(ids) => ids.contains(id),
        }
    }
}

impl Viewer {
    /// Returns whether the caller may see a rejection of an event that `owner` sent. A rejection
    /// does not keep its entity, so a caller who is limited to some entities sees only those that
    /// were sent under its own name.
    pub fn may_see_rejection_of(&self, owner: &Owner) -> bool {
        match self.entity_prefixes {
            Some(_) => *owner == self.owner,
            None => !self.sees_only_own || owner.is_same_party(&self.owner),
        }
    }

    pub(crate) fn may_see(&self, id: &str, found: &Lookup, namespace: &str) -> bool {
        self.visible(found, namespace).has(id)
    }

    fn visible(&self, found: &Lookup, namespace: &str) -> Visible {
        let nothing = Visible::Only(HashSet::new());
        if self.sees_only_own && !self.owns(found, namespace) {
            return nothing;
        }
        let Some(prefixes) = &self.entity_prefixes else { return Visible::All };
        match Summary::of(&found.envelope, namespace) {
            Summary::Whole(_, content) => {
                let is_within = |it: &&Event| prefixes.iter().any(|p| it.entity.starts_with(p));
                let events = content.events().iter().filter(is_within);
                Visible::Only(events.flat_map(|it| [it.id.clone(), it.tx_id().into()]).collect())
            }
            redacted if self.may_see_rejection_of(&redacted.owner()) => Visible::All,
            Summary::Redacted(_) => nothing,
        }
    }

    fn owns(&self, found: &Lookup, namespace: &str) -> bool {
        Summary::of(&found.envelope, namespace).owner().is_same_party(&self.owner)
    }

    /// Returns the record of `id` that this caller is shown. Performs blocking I/O.
    pub(crate) fn find(
        &self,
        ledger: &ReplicaLedger,
        id: TxId<'_>,
    ) -> Result<Option<Lookup>, Error> {
        let namespace = ledger.setup.identity.namespace();
        Ok(self.choose(ledger, id)?.filter(|found| self.may_see(id.0, found, namespace)))
    }

    /// Returns the record of `id` that concerns this caller most, even if it is hidden from the
    /// caller. Performs blocking I/O.
    fn choose(&self, ledger: &ReplicaLedger, id: TxId<'_>) -> Result<Option<Lookup>, Error> {
        let (mut records, namespace) = (ledger.records(id)?, ledger.setup.identity.namespace());
        if records.len() > 1 {
            records.sort_by_cached_key(|found| {
                (!self.may_see(id.0, found, namespace), !self.owns(found, namespace))
            });
        }
        Ok(records.into_iter().next())
    }

    /// Returns the verdict on `id` if it is in a pruned block, and the block's outline is enough to
    /// tell that this caller is shown it. Performs blocking I/O, but never reads the archive.
    pub(crate) fn pruned_verdict(
        &self,
        ledger: &ReplicaLedger,
        id: TxId<'_>,
    ) -> Result<Option<EventVerdict>, Error> {
        if self.entity_prefixes.is_some() || ledger.chain_store.first_local_block() == 0 {
            return Ok(None);
        }
        let (pruned, rejections) = ledger.chain_store.local_records(id)?;
        let is_for_all = !self.sees_only_own && rejections.is_empty();
        let shown = pruned.filter(|it| is_for_all || it.owner.is_same_party(&self.owner));
        Ok(shown.map(|it| it.verdict()))
    }

    /// Returns the verdict that [`Self::find`] would give for each of `ids`. Ids that were
    /// submitted together are adjacent in a block or share an atomic group, which is then read only
    /// once. Performs blocking I/O.
    pub(crate) fn verdicts(
        &self,
        ledger: &ReplicaLedger,
        ids: &[String],
    ) -> Result<Vec<Option<EventVerdict>>, Error> {
        let mut verdicts = Vec::with_capacity(ids.len());
        let namespace = ledger.setup.identity.namespace();
        // Only an id that was once rejected can have a second record.
        let is_the_one = |id: &str, found: &Lookup| {
            !ledger.chain_store.may_have_rejected(id) && self.may_see(id, found, namespace)
        };
        // Each requested id, with its answer once another event of its group has been found.
        let mut known: HashMap<_, Option<Option<EventVerdict>>> =
            ids.iter().map(|id| (id.as_str(), None)).collect();
        while let [id, later @ ..] = &ids[verdicts.len()..] {
            if let Some(answer) = known[id.as_str()].clone() {
                verdicts.push(answer);
                continue;
            }
            if let Some(verdict) = self.pruned_verdict(ledger, TxId(id))? {
                verdicts.push(Some(verdict));
                continue;
            }
            let Some(found) = self.choose(ledger, TxId(id))? else {
                verdicts.push(None);
                continue;
            };
            let (visible, verdict) =
                (self.visible(&found, namespace), EventVerdict::from(found.clone()));
            let answer_for = |id: &str| visible.has(id).then(|| verdict.clone());
            verdicts.push(answer_for(id));
            let Lookup { envelope, verdict: Verdict::Ordered(at) } = found else { continue };
            for member in member_ids(&envelope) {
                if let Some(answer) = known.get_mut(member.as_str())
                    && !ledger.chain_store.may_have_rejected(&member)
                {
                    *answer = Some(answer_for(&member));
                }
            }
            let count = later.iter().take_while(|id| known[id.as_str()].is_some()).count();
            verdicts.extend(later[..count].iter().map(|id| known[id.as_str()].clone().flatten()));
            let following = ledger.chain_store.following(at, &later[count..], is_the_one)?;
            verdicts.extend(following.into_iter().map(Some));
        }
        Ok(verdicts)
    }

    /// Returns whether no later journal entry can change what this caller is shown. Another party's
    /// rejection is not final, because the id may still be used.
    pub(crate) fn is_final(&self, found: &Lookup, namespace: &str) -> bool {
        match found.verdict {
            Verdict::Pending => false,
            Verdict::Rejected(_) => self.owns(found, namespace),
            Verdict::Ordered(_) => true,
        }
    }
}
