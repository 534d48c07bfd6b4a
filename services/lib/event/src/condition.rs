//! The conditions that a search puts on an event's details.
//!
//! The history service checks them against the details in blocks. It has no erasable values, so the
//! SubChain checks those, and tells it which digests match.

mod matches;

pub use self::matches::Matches;
use crate::{Problem, decimal::Decimal, erasable, json::Json};

/// The prefix of the parameters that are conditions on details.
pub const DETAILS: &str = "details.";
/// No valid search has more parameters than this.
pub const PARAMETERS_MAX: usize = 200;
/// The most erasable values that a SubChain names in one request to the history service.
pub const MATCHES_MAX: usize = 1_000_000;
const OPERATORS: [(&str, Operator); 4] = [
    ("gt", Operator::Greater),
    ("gte", Operator::GreaterOrEqual),
    ("lt", Operator::Less),
    ("lte", Operator::LessOrEqual),
];

/// How a condition compares a detail with its operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    /// `=`
    Equal,
    /// `gt`
    Greater,
    /// `gte`
    GreaterOrEqual,
    /// `lt`
    Less,
    /// `lte`
    LessOrEqual,
}

/// A value that a client typed, which may stand for a string and for a number at once.
#[derive(Clone, Debug)]
pub struct Operand {
    /// The value as it was typed.
    pub text: String,
    /// The number that the text spells, if any.
    pub number: Option<Decimal>,
}

/// A condition that holds if any value at `path` compares as required with any of `operands`.
#[derive(Clone, Debug)]
pub struct Condition {
    /// The keys that lead to the value. There is at least one.
    pub path: Vec<String>,
    /// The comparison.
    pub operator: Operator,
    /// The values to compare with.
    pub operands: Vec<Operand>,
    /// The erasable values for which the condition holds.
    pub matches: Matches,
}

impl Condition {
    /// Returns whether the condition holds for the object `details`.
    pub fn holds(&self, details: &Json) -> bool {
        details.get(&self.path[0]).is_some_and(|value| match erasable::digest_of(value) {
            Some(digest) => self.matches.contains(&digest),
            None => self.holds_for(value),
        })
    }

    /// Returns whether the condition holds for the `value` of the top-level detail that it names.
    pub fn holds_for(&self, value: &Json) -> bool {
        self.holds_at(value, &self.path[1..])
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
}

/// Returns a value as a client would type it, unless it is an array or an object.
pub fn text_of<'a>(value: &'a Json) -> Option<&'a str> {
    match value {
        Json::Null => Some("null"),
        Json::Bool(true) => Some("true"),
        Json::Bool(false) => Some("false"),
        Json::Integer(text) | Json::Float(text) => Some(text),
        Json::String(text) => Some(text),
        Json::Array(_) | Json::Object(_) => None,
    }
}

/// Parses the conditions among the `pairs` of a query string. A problem's path is the parameter.
pub fn parse(pairs: &[(String, String)]) -> Result<Vec<Condition>, Problem> {
    let invalid = |name: &str, message: &str| Problem::new("value_error", message).within(name);
    let mut conditions = Vec::<Condition>::new();
    for (name, text) in pairs {
        let Some(written) = name.strip_prefix(DETAILS) else { continue };
        let (path, operator) = detail_path(written).ok_or_else(|| {
            let message = "In the name of a detail, write a dot as '~.', a tilde as '~~', and a \
                key named gt, gte, lt or lte as in '~gt'";
            invalid(name, message)
        })?;
        let operand = Operand { text: text.clone(), number: Decimal::parse(text) };
        if operator != Operator::Equal && operand.number.is_none() {
            return Err(invalid(name, "Input should be a number, such as 8, -0.5 or 1e6"));
        }
        match conditions.iter_mut().find(|it| it.path == path && it.operator == operator) {
            Some(condition) => condition.operands.push(operand),
            None => conditions.push(Condition {
                path,
                operator,
                operands: vec![operand],
                matches: Matches::default(),
            }),
        }
    }
    Ok(conditions)
}

/// Splits what follows `details.` into keys and an operator. Returns `None` for a stray tilde.
fn detail_path(written: &str) -> Option<(Vec<String>, Operator)> {
    let operator = |name: &str| OPERATORS.iter().find(|it| it.0 == name).map(|it| it.1);
    let (mut path, mut key, mut rest) = (Vec::new(), String::new(), written);
    while let Some(at) = rest.find(['.', '~']) {
        key += &rest[..at];
        let (mark, after) = rest[at..].split_at(1);
        rest = after;
        if mark == "." {
            path.push(std::mem::take(&mut key));
            if let Some(operator) = operator(rest) {
                return Some((path, operator));
            }
        } else if rest.starts_with(['.', '~']) {
            key += &rest[..1];
            rest = &rest[1..];
        } else if !key.is_empty() || rest.split('.').next().and_then(operator).is_none() {
            return None;
        }
    }
    path.push(key + rest);
    Some((path, Operator::Equal))
}
