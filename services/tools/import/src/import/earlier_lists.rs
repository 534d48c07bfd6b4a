//! Finds the lists of erasable details with which rows of a file may have been imported before.
//!
//! A row's id leaves out its erasable values, and so depends on which details were erasable when it
//! was imported. The chain reports every list that its events have had, with a hash for each name.
//! Each row is then looked for under the id that each of those lists would have given it.
//! The lists that the chain does not report are [searched for](super::searched_lists).

use std::collections::{BTreeSet, HashMap};

use selvage_event::erasable::{PROOF, name_hash};

use super::{
    erasable::{self, List},
    staged::StagedRow,
};

pub(super) struct EarlierLists {
    /// The hashes in each list, and whether the list would give any row so far another id.
    lists: Vec<(BTreeSet<String>, bool)>,
    /// Each hash in those lists, with its name if a row has such a detail.
    names: HashMap<String, Option<String>>,
    /// The details and the erasable details of the latest row. The next row usually has the same.
    latest: (List, List),
}

impl EarlierLists {
    /// Starts with the lists that the chain has `reported`.
    pub(super) fn new(reported: &[Vec<String>]) -> Self {
        let mut lists = BTreeSet::from([BTreeSet::new()]);
        for hashes in reported {
            let mut list = BTreeSet::from_iter(hashes.iter().cloned());
            lists.insert(list.clone());
            // A chain conceals a proof along with any other value, even if the import did not list it.
            list.remove(&name_hash(PROOF));
            lists.insert(list);
        }
        let names = lists.iter().flatten().map(|hash| (hash.clone(), None)).collect();
        let lists = lists.into_iter().map(|list| (list, false)).collect();
        Self { lists, names, latest: Default::default() }
    }

    /// Takes note of a row of the file, whose erasable details are `own`.
    pub(super) fn observe(&mut self, row: &StagedRow, own: &[String]) {
        // With no list on the chain, only the empty one is left, which needs no names.
        if row.has_own_id || self.names.is_empty() {
            self.lists[0].1 |= !row.has_own_id && !own.is_empty();
            return;
        }
        let details = erasable::details_of(row);
        if self.latest.0 == details && self.latest.1 == own {
            return;
        }
        let mut hashes = Vec::new();
        for name in &details {
            let hash = name_hash(name);
            self.names.entry(hash.clone()).and_modify(|known| *known = Some(name.clone()));
            hashes.push((hash, own.contains(name)));
        }
        for (list, differs) in &mut self.lists {
            *differs |= hashes.iter().any(|(hash, is_own)| list.contains(hash) != *is_own);
        }
        self.latest = (details, own.into());
    }

    /// Returns the lists that would give some row another id, without the names that no row has.
    pub(super) fn finish(self) -> Vec<List> {
        let differing = self.lists.iter().filter(|(_, differs)| *differs);
        let names =
            |list: &BTreeSet<_>| list.iter().filter_map(|it| self.names[it].clone()).collect();
        BTreeSet::from_iter(differing.map(|(list, _)| names(list))).into_iter().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the lists to try for a row with the details `a` and `b`.
    fn to_try(reported: &[&[&str]], own: &[&str]) -> Vec<List> {
        let hashes = |list: &&[&str]| list.iter().map(|name| name_hash(name)).collect();
        let mut lists = EarlierLists::new(&Vec::from_iter(reported.iter().map(hashes)));
        let row =
            StagedRow { request: r#"{"details":{"a":1,"b":2}}"#.into(), ..Default::default() };
        lists.observe(&row, &Vec::from_iter(own.iter().map(ToString::to_string)));
        lists.finish()
    }

    #[test]
    fn only_lists_that_change_an_id_are_tried() {
        assert!(to_try(&[], &[]).is_empty() && to_try(&[&["other"]], &[]).is_empty());
        assert_eq!(to_try(&[], &["a"]), [[""; 0]]);
        assert_eq!(to_try(&[&["a", "other"]], &["a"]), [[""; 0]]);
        assert_eq!(to_try(&[&["a"], &["a", "other"], &["b"]], &[]), [["a"], ["b"]]);
    }
}
