//! Conditions on an event's details: which terms index a detail, and which details match.
//!
//! A detail's *path* is the list of object keys that lead to it. Arrays add nothing to a path, so a
//! path can have many values in one event.

use std::ops::RangeInclusive;

use selvage_event::json::Json;

use crate::{
    decimal::{self, Decimal},
    keys::{PathHash, Term},
    postings::Lookup,
};

/// The most paths that are indexed for one event. Every search on details reads an event with more.
const PATHS_MAX: usize = 10_000;
/// The most distinct values that are indexed for one event, over all its paths.
const VALUES_MAX: usize = 10_000;

/// How a condition compares a detail with its operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operator {
    Equal,
    Greater,
    GreaterOrEqual,
    Less,
    LessOrEqual,
}

/// A value that a client typed, which may stand for a string and for a number at once.
#[derive(Clone, Debug)]
pub(crate) struct Operand {
    pub(crate) text: String,
    pub(crate) number: Option<Decimal>,
}

/// A condition that holds if any value at `path` compares as required with any of `operands`.
#[derive(Clone, Debug)]
pub(crate) struct Condition {
    pub(crate) path: Vec<String>,
    pub(crate) operator: Operator,
    pub(crate) operands: Vec<Operand>,
}

impl Condition {
    /// Returns whether the condition holds for the object `details`.
    pub(crate) fn holds(&self, details: &Json) -> bool {
        self.holds_at(details, &self.path)
    }

    fn holds_at(&self, value: &Json, path: &[String]) -> bool {
        match (value, path) {
            (Json::Array(items), _) => items.iter().any(|item| self.holds_at(item, path)),
            (_, [key, rest @ ..]) => value.get(key).is_some_and(|inner| self.holds_at(inner, rest)),
            (Json::Integer(text) | Json::Float(text), []) => {
                Decimal::parse(text).is_some_and(|number| self.accepts(&number))
            }
            (_, []) => {
                let is_equal = |operand: &Operand| text_of(value) == Some(&operand.text);
                self.operator == Operator::Equal && self.operands.iter().any(is_equal)
            }
        }
    }

    fn accepts(&self, number: &Decimal) -> bool {
        let operands = self.operands.iter().filter_map(|operand| operand.number.as_ref());
        operands.map(|operand| number.compare(operand)).any(|ordering| match self.operator {
            Operator::Equal => ordering.is_eq(),
            Operator::Greater => ordering.is_gt(),
            Operator::GreaterOrEqual => ordering.is_ge(),
            Operator::Less => ordering.is_lt(),
            Operator::LessOrEqual => ordering.is_le(),
        })
    }

    /// Returns lookups that together find every event for which the condition holds.
    pub(crate) fn lookups(&self) -> Vec<Lookup> {
        let path = self.path.iter().fold(PathHash::default(), |parent, key| parent.child(key));
        let numbers = |values: RangeInclusive<i64>| Lookup { term: Term::numbers(path), values };
        // Ranks are rounded, so even a strict comparison must include the operand's own rank.
        let ranks = self.operands.iter().filter_map(|it| it.text.parse().ok()).map(decimal::rank);
        let mut lookups: Vec<Lookup> = match self.operator {
            Operator::Equal => {
                let terms = self.operands.iter().map(|it| equality_term(path, &it.text));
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
        lookups
    }
}

/// Returns the terms that index `details`, each with the value of its posting.
pub(crate) fn terms(details: &Json) -> Vec<(Term, i64)> {
    let (mut pending, mut values) = (vec![(PathHash::default(), details)], Vec::new());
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

    let (mut terms, mut equalities) = (Vec::new(), Vec::new());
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

/// Returns a value as a client would type it, unless it is an array or an object.
fn text_of<'a>(value: &'a Json) -> Option<&'a str> {
    match value {
        Json::Null => Some("null"),
        Json::Bool(true) => Some("true"),
        Json::Bool(false) => Some("false"),
        Json::Integer(text) | Json::Float(text) => Some(text),
        Json::String(text) => Some(text),
        Json::Array(_) | Json::Object(_) => None,
    }
}

#[cfg(test)]
mod tests {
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
                let lookups = Condition { path: vec![key.into()], operator, operands }.lookups();
                lookups.iter().any(|lookup| {
                    terms.iter().any(|it| it.0 == lookup.term && lookup.values.contains(&it.1))
                })
            });
            assert_eq!(is_candidate, expected, "{text:.60}");
        }
    }
}
