//! Whether two JSON texts say the same.
//!
//! A receipt passes through tools that sort keys and respell numbers. That must not spoil it, while
//! a change in the thirtieth digit must. So numbers are compared as exact decimals.

use std::collections::BTreeMap;

use selvage_event::json::Json;

pub(super) fn value(a: &Json, b: &Json) -> bool {
    match (a, b) {
        (Json::Integer(a) | Json::Float(a), Json::Integer(b) | Json::Float(b)) => {
            a == b || decimal(a).is_some_and(|a| Some(a) == decimal(b))
        }
        (Json::Array(a), Json::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| value(a, b))
        }
        (Json::Object(a), Json::Object(b)) => {
            let b: BTreeMap<_, _> = b.iter().map(|(key, value)| (key, value)).collect();
            a.len() == b.len() && a.iter().all(|(key, a)| b.get(key).is_some_and(|b| value(a, b)))
        }
        _ => a == b,
    }
}

/// Whether a number is negative, its significant digits, and the power of ten of the last of them.
fn decimal(number: &str) -> Option<(bool, String, i64)> {
    let (mantissa, power) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = [whole.trim_start_matches('-'), fraction].concat();
    let zeros = digits.len() - digits.trim_end_matches('0').len();
    let power = power.parse::<i64>().ok()?.checked_add(zeros as i64 - fraction.len() as i64)?;
    Some(match digits.trim_matches('0') {
        "" => Default::default(),
        significant => (whole.starts_with('-'), significant.into(), power),
    })
}
