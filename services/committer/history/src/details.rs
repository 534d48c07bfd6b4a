//! Conditions on an event's details: which terms index a detail, and which details match.
//!
//! A detail's *path* is the list of object keys that lead to it. Arrays add nothing to a path, so a
//! path can have many values in one event.

use std::ops::RangeInclusive;

pub(crate) use selvage_event::condition::Condition;
use selvage_event::{
    condition::{Matches, Operator, text_of},
    decimal::{self, Decimal},
    erasable,
    json::Json,
};

use crate::{
    keys::{PathHash, Term},
    postings::Lookup,
};

/// The most paths that are indexed for one event. Every search on details reads an event with more.
const PATHS_MAX: usize = 10_000;
/// The most distinct values that are indexed for one event, over all its paths.
const VALUES_MAX: usize = 10_000;

/// Returns lookups that together find every event for which the condition holds.
pub(crate) fn lookups(condition: &Condition) -> Vec<Lookup> {
    let Condition { path: keys, operator, operands, matches } = condition;
    let path = keys.iter().fold(PathHash::default(), |parent, key| parent.child(key));
    let numbers = |values: RangeInclusive<i64>| Lookup { values, ..Term::numbers(path).into() };
    // Ranks are rounded, so even a strict comparison must include the operand's own rank.
    let ranks = operands.iter().filter_map(|it| it.text.parse().ok()).map(decimal::rank);
    let mut lookups: Vec<Lookup> = match operator {
        Operator::Equal => {
            let terms = operands.iter().map(|it| equality_term(path, &it.text));
            terms.chain([Term::unindexed_values(path)]).map(Lookup::from).collect()
        }
        Operator::Greater | Operator::GreaterOrEqual => {
            Vec::from_iter(ranks.min().map(|rank| numbers(rank..=i64::MAX)))
        }
        Operator::Less | Operator::LessOrEqual => {
            Vec::from_iter(ranks.max().map(|rank| numbers(i64::MIN..=rank)))
        }
    };
    lookups.push(Term::unindexed_details().into());
    if !matches.is_empty() {
        let term = Term::erasable(PathHash::default().child(&keys[0]));
        lookups.push(Lookup { digests: Some(matches.clone()), ..term.into() });
    }
    lookups
}

/// Returns the terms that index `details`, each with the value of its posting.
pub(crate) fn terms(details: &Json) -> Vec<(Term, i64)> {
    let (mut pending, mut values, mut terms) = (Vec::new(), Vec::new(), Vec::new());
    let Json::Object(members) = details else { return terms };
    for (name, value) in members {
        let path = PathHash::default().child(name);
        match erasable::digest_of(value) {
            Some(digest) => terms.push((Term::erasable(path), Matches::prefix(&digest).into())),
            None => pending.push((path, value)),
        }
    }
    while let Some((path, value)) = pending.pop() {
        match value {
            Json::Array(items) => pending.extend(items.iter().map(|item| (path, item))),
            Json::Object(members) => {
                pending.extend(members.iter().map(|(key, inner)| (path.child(key), inner)));
            }
            _ => values.push((path, value)),
        }
    }
    values.sort_unstable_by_key(|(path, _)| *path);
    let by_path = values.chunk_by(|a, b| a.0 == b.0);
    if by_path.clone().count() > PATHS_MAX {
        return vec![(Term::unindexed_details(), 0)];
    }

    let mut equalities = Vec::new();
    for same_path in by_path {
        let (path, values) = (same_path[0].0, same_path.iter().map(|(_, value)| *value));
        // A comparison has only one bound, so the least and the greatest number at a path decide it.
        let ranks = values.clone().filter_map(Json::as_f64).map(decimal::rank);
        let (least, greatest) = (ranks.clone().min(), ranks.max());
        let extremes = least.into_iter().chain(greatest.filter(|_| greatest != least));
        terms.extend(extremes.map(|rank| (Term::numbers(path), rank)));

        let mut distinct =
            Vec::from_iter(values.filter_map(text_of).map(|it| equality_term(path, it)));
        distinct.sort_unstable();
        distinct.dedup();
        equalities.push((path, distinct));
    }
    // Only the paths with the most values go unindexed, so searches on the others skip the event.
    equalities.sort_by_key(|(_, distinct)| distinct.len());
    let mut count = 0;
    for (path, distinct) in equalities {
        count += distinct.len();
        let indexed =
            if count <= VALUES_MAX { distinct } else { vec![Term::unindexed_values(path)] };
        terms.extend(indexed.into_iter().map(|term| (term, 0)));
    }
    terms
}

/// Returns the term for `text` at `path`. All spellings of a number share one term, also with the
/// strings that spell it, so a search needs only one term for each operand.
fn equality_term(path: PathHash, text: &str) -> Term {
    match Decimal::parse(text) {
        Some(number) => Term::detail(path, &number.to_string()),
        None => Term::detail(path, text),
    }
}

#[cfg(test)]
mod tests {
    use selvage_event::condition::Operand;
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn large_event_is_a_candidate_only_for_searches_that_its_terms_cannot_decide() {
        let conditions = [
            ("lot", Operator::Equal, "007"),
            ("lot", Operator::Equal, "009"),
            ("readings", Operator::Equal, "4.5"),
            ("readings", Operator::Equal, "-1"),
            ("readings", Operator::Less, "-1"),
        ];
        let readings = |readings: Value| json!({"lot": "007", "readings": readings});
        let paths = |count: usize| Value::from_iter((0..count).map(|key| (key.to_string(), 0)));
        for (details, expected) in [
            (readings(json!(vec![4.5; 10_080])), [true, false, true, false, false]),
            (readings((1..VALUES_MAX).collect()), [true, false, false, false, false]),
            (readings((0..VALUES_MAX).collect()), [true, false, true, true, false]),
            (paths(PATHS_MAX), [false; 5]),
            (paths(PATHS_MAX + 1), [true; 5]),
        ] {
            let text = details.to_string();
            let terms = terms(&Json::parse(&text, 2).unwrap());
            let is_candidate = conditions.map(|(key, operator, text)| {
                let operands = vec![Operand { text: text.into(), number: Decimal::parse(text) }];
                let (path, matches) = (vec![key.into()], Matches::default());
                let lookups = lookups(&Condition { path, operator, operands, matches });
                lookups.iter().any(|lookup| {
                    terms.iter().any(|it| it.0 == lookup.term && lookup.values.contains(&it.1))
                })
            });
            assert_eq!(is_candidate, expected, "{text:.60}");
        }
    }
}
