//! Compares two JSON values by meaning.
//!
//! A receipt may pass through tools that sort keys and respell numbers. That must not invalidate
//! it, but a change in a number's thirtieth digit must. So numbers are compared as exact decimals.

use std::collections::BTreeMap;

use selvage_event::json::{Json, same_number};

/// Returns whether `a` and `b` are the same JSON value.
pub(super) fn are_equal(a: &Json, b: &Json) -> bool {
    match (a, b) {
        (Json::Integer(a) | Json::Float(a), Json::Integer(b) | Json::Float(b)) => same_number(a, b),
        (Json::Array(a), Json::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| are_equal(a, b))
        }
        (Json::Object(a), Json::Object(b)) => {
            let b: BTreeMap<_, _> = b.iter().map(|(key, value)| (key, value)).collect();
            a.len() == b.len()
                && a.iter().all(|(key, a)| b.get(key).is_some_and(|b| are_equal(a, b)))
        }
        _ => a == b,
    }
}
