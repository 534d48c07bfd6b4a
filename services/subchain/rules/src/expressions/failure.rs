//! What a rejection says about a rule that failed to evaluate.
//!
//! The library's errors quote the values that they are about. A rejection is kept for ever and must
//! hold none of its event's text, so only the kind of error is told.

use cel::ExecutionError;

/// The kind of `error`. A missing key is named only if the rule's `expression` spells it.
pub(super) fn describe(error: &ExecutionError, expression: &str) -> String {
    use ExecutionError::*;
    String::from(match error {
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

/// Whether `key` is a field or a whole string in `expression`.
fn spells(expression: &str, key: &str) -> bool {
    let is_word = |it: char| it.is_alphanumeric() || it == '_';
    let is_field =
        |after_dot: &str| after_dot.trim_start().split(|it| !is_word(it)).next() == Some(key);
    expression.split('.').skip(1).any(is_field)
        || ['\'', '"', '`'].iter().any(|quote| expression.contains(&format!("{quote}{key}{quote}")))
}
