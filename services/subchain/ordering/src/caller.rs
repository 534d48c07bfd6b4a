//! Choosing which of an id's records a caller is shown.

use std::collections::HashMap;

use selvage_core::{member_ids, rejection::Summary};
use selvage_event::Owner;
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
}

impl Viewer {
    pub(crate) fn may_see(&self, found: &Lookup, namespace: &str) -> bool {
        !self.sees_only_own || self.owns(found, namespace)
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
        let (mut records, namespace) = (ledger.records(id)?, ledger.setup.identity.namespace());
        if records.len() > 1 {
            records.sort_by_cached_key(|found| !self.owns(found, namespace));
        }
        Ok(records.into_iter().next().filter(|found| self.may_see(found, namespace)))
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
            !ledger.archive.may_have_rejected(id) && self.may_see(found, namespace)
        };
        // Each requested id, with its verdict once another event of its group has been found.
        let mut known: HashMap<_, _> = ids.iter().map(|id| (id.as_str(), None)).collect();
        while let [id, later @ ..] = &ids[verdicts.len()..] {
            if let verdict @ Some(_) = known[id.as_str()].clone() {
                verdicts.push(verdict);
                continue;
            }
            let found = self.find(ledger, TxId(id))?;
            verdicts.push(found.clone().map(EventVerdict::from));
            let Some(Lookup { envelope, verdict: Verdict::Ordered(at) }) = found else { continue };
            for member in member_ids(&envelope) {
                if let Some(verdict) = known.get_mut(member.as_str())
                    && !ledger.archive.may_have_rejected(&member)
                {
                    verdict.clone_from(&verdicts[verdicts.len() - 1]);
                }
            }
            let count = later.iter().take_while(|id| known[id.as_str()].is_some()).count();
            verdicts.extend(later[..count].iter().map(|id| known[id.as_str()].clone()));
            let following = ledger.archive.following(at, &later[count..], is_the_one)?;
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
