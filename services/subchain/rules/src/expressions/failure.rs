//! Describing why a rule failed to evaluate, without quoting the event.
//!
//! The CEL library's errors quote the values involved. A rejection is stored permanently and must
//! hold none of its event's text, so it gives only the kind of error.

use cel::ExecutionError;
use selvage_event::{
    View,
    limits::{VIEW_DETAILS_BYTES_MAX, VIEW_DETAILS_MAX, VIEW_TYPES_MAX},
};

/// Describes the kind of `error`. A missing key is named only if it is written in the rule's
/// `expression`.
pub(super) fn describe(error: &ExecutionError, expression: &str, entity: &View) -> String {
    use ExecutionError::*;
    String::from(match error {
        NoSuchKey(key) if **key == "details" && entity.details().is_none() => {
            return format!(
                "The entity's details are over {VIEW_DETAILS_BYTES_MAX} bytes or {VIEW_DETAILS_MAX} names"
            );
        }
        NoSuchKey(key) if **key == "types" && entity.types().is_none() => {
            return format!("The entity has events of over {VIEW_TYPES_MAX} types");
        }
        NoSuchKey(key) if spells(expression, key) => return format!("No such key: {key}"),
        NoSuchKey(_) => "No such key",
        IndexOutOfBounds(_) => "Index out of bounds",
        DivisionByZero(_) | RemainderByZero(_) => "Division by zero",
        Overflow(..) => "Overflow",
        DuplicateKey(_) => "Repeated key",
        FunctionError { .. } => "A function cannot use its argument",
        NoSuchOverload(_)
        | UnexpectedType { .. }
        | UnsupportedTargetType { .. }
        | NotSupportedAsMethod { .. }
        | UnsupportedKeyType(_)
        | UnsupportedBinaryOperator(..)
        | UnsupportedIndex(..)
        | ValuesNotComparable(..) => "A value has the wrong type",
        _ => "The rule cannot be evaluated",
    })
}

/// Returns whether `key` appears in `expression` as a field name or as a whole string literal.
fn spells(expression: &str, key: &str) -> bool {
    let is_word = |it: char| it.is_alphanumeric() || it == '_';
    let is_field =
        |after_dot: &str| after_dot.trim_start().split(|it| !is_word(it)).next() == Some(key);
    expression.split('.').skip(1).any(is_field)
        || ['\'', '"', '`'].iter().any(|quote| expression.contains(&format!("{quote}{key}{quote}")))
}
