//! Conditions on an event's details: which terms index a detail, and which details match.
//!
//! A detail's *path* is the list of object keys that lead to it. Arrays add nothing to a path, so a
//! path can have many values in one event.

use std::ops::RangeInclusive;

use selvage_event::json::Json;

use crate::{
    decimal::{self, Decimal},
    keys::{PathHash, Term},
    postings::{ANY_VALUE, Lookup},
};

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
                self.operands.iter().map(|it| equality_term(path, &it.text).into()).collect()
            }
            Operator::Greater | Operator::GreaterOrEqual => {
                Vec::from_iter(ranks.min().map(|rank| numbers(rank..=i64::MAX)))
            }
            Operator::Less | Operator::LessOrEqual => {
                Vec::from_iter(ranks.max().map(|rank| numbers(i64::MIN..=rank)))
            }
        };
        lookups.push(Lookup { term: Term::unindexed_details(), values: ANY_VALUE });
        lookups
    }
}

/// Returns the terms that index `details`, each with the value of its posting. Returns `None` if
/// `details` has more than `values_max` values.
pub(crate) fn terms(details: &Json, values_max: usize) -> Option<Vec<(Term, i64)>> {
    let (mut pending, mut values) = (vec![(PathHash::default(), details)], Vec::new());
    while let Some((path, value)) = pending.pop() {
        match value {
            Json::Array(items) => pending.extend(items.iter().map(|item| (path, item))),
            Json::Object(members) => {
                pending.extend(members.iter().map(|(key, inner)| (path.child(key), inner)));
            }
            _ if values.len() == values_max => return None,
            _ => values.push((path, value)),
        }
    }
    let equalities =
        values.iter().filter_map(|(path, it)| Some((equality_term(*path, text_of(it)?), 0)));
    let mut terms: Vec<_> = equalities.collect();

    // A comparison has only one bound, so the least and the greatest number at a path decide it.
    let ranks = values.iter().filter_map(|(path, it)| Some((*path, decimal::rank(it.as_f64()?))));
    let mut ranks: Vec<_> = ranks.collect();
    ranks.sort_unstable();
    for same_path in ranks.chunk_by(|a, b| a.0 == b.0) {
        let extremes = same_path.iter().take(1).chain(same_path[1..].last());
        terms.extend(extremes.map(|(path, rank)| (Term::numbers(*path), *rank)));
    }
    Some(terms)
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
