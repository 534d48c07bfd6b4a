//! Parses and prints MSP rules in Fabric's notation, such as
//! `AND('Org1.member', OR('Org2.admin', 'Org3.peer'))`.

use std::{fmt, str::FromStr};

use bytes::Bytes;
use prost::Message;
use selvage_proto::common::{
    MspPrincipal, MspRole, SignaturePolicy, SignaturePolicyEnvelope,
    msp_principal::Classification,
    msp_role::MspRoleType,
    signature_policy::{NOutOf, Type},
};

/// The deepest nesting of a rule. Each level uses two of the 100 levels that protobuf decoders
/// allow.
const DEPTH_MAX: usize = 32;
/// The accepted quotation marks. Word processors and chat programs replace straight quotes with
/// curly ones.
const QUOTES: [char; 6] = ['\'', '"', '‘', '’', '“', '”'];

/// A rule that says which MSP members must endorse a namespace's transactions.
#[derive(Clone, Debug, PartialEq)]
pub struct Rule(SignaturePolicyEnvelope);

impl Rule {
    pub(crate) fn decode(bytes: Bytes) -> Option<Self> {
        selvage_proto::decode(bytes).ok().map(Self)
    }

    pub(crate) fn encode(&self) -> Bytes {
        self.0.encode_to_vec().into()
    }

    /// Returns the MSP ids of the organisations that the rule names.
    pub(crate) fn msp_ids(&self) -> impl Iterator<Item = String> {
        self.0.identities.iter().filter_map(role).map(|role| role.msp_identifier)
    }

    fn show(&self, node: Option<&SignaturePolicy>) -> String {
        match node.and_then(|node| node.r#type.as_ref()) {
            Some(Type::NOutOf(NOutOf { n, rules })) => {
                let parts: Vec<_> = rules.iter().map(|part| self.show(Some(part))).collect();
                match (parts.join(", "), *n) {
                    (list, 1) => format!("OR({list})"),
                    (list, n) if n as usize == parts.len() => format!("AND({list})"),
                    (list, n) => format!("OutOf({n}, {list})"),
                }
            }
            Some(Type::SignedBy(index)) => {
                self.0.identities.get(*index as usize).map_or("<nobody>".into(), show_principal)
            }
            None => "<nobody>".into(),
        }
    }
}

fn role(principal: &MspPrincipal) -> Option<MspRole> {
    let is_role = principal.principal_classification == Classification::Role as i32;
    selvage_proto::decode(principal.principal.clone()).ok().filter(|_| is_role)
}

/// Formats a principal. The notation can express only roles, so any other principal is shown by its
/// kind.
fn show_principal(principal: &MspPrincipal) -> String {
    match role(principal) {
        Some(role) => {
            let name = role.role().as_str_name().to_lowercase();
            format!("'{}.{name}'", role.msp_identifier.escape_debug())
        }
        None => format!("<{}>", principal.principal_classification().as_str_name().to_lowercase()),
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.show(self.0.rule.as_ref()))
    }
}

/// Why text is not a [`Rule`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RuleError {
    /// The rule has too many levels.
    #[error("the rule is nested more than {DEPTH_MAX} deep")]
    TooDeep,
    /// This word before a bracket is not an operator.
    #[error("{0:?} is not AND, OR or OutOf")]
    Operator(String),
    /// `OutOf` lacks its threshold.
    #[error("OutOf starts with a number, as in OutOf(2, ...)")]
    NoThreshold,
    /// The threshold of `OutOf` (the first field) is not between 1 and its number of operands (the
    /// second).
    #[error("OutOf needs a number from 1 to {1} here, not {0}")]
    Threshold(i32, i32),
    /// This word is not a principal.
    #[error("{0:?} is not an MSP id with .member, .admin, .client, .peer or .orderer")]
    Principal(String),
    /// The text ends where this token was expected.
    #[error("expected {0} at the end")]
    Truncated(&'static str),
    /// A token (the first field) was expected at the start of the remaining text (the second).
    #[error("expected {0} at {1:?}")]
    Unexpected(&'static str, String),
}

impl FromStr for Rule {
    type Err = RuleError;

    /// Parses a rule. Quotes are optional, and only MSP ids are case-sensitive.
    fn from_str(text: &str) -> Result<Self, RuleError> {
        let mut parser = Parser { rest: text, identities: Vec::new() };
        let rule = parser.node(0)?;
        if !parser.rest.trim().is_empty() {
            return Err(parser.expected("the end"));
        }
        let Parser { identities, .. } = parser;
        Ok(Self(SignaturePolicyEnvelope { version: 0, rule: Some(rule), identities }))
    }
}

struct Parser<'a> {
    rest: &'a str,
    identities: Vec<MspPrincipal>,
}

impl<'a> Parser<'a> {
    fn node(&mut self, depth: usize) -> Result<SignaturePolicy, RuleError> {
        let word = self.word();
        let kind = if self.eat('(') { self.gate(word, depth)? } else { self.principal(word)? };
        Ok(SignaturePolicy { r#type: Some(kind) })
    }

    fn gate(&mut self, name: &str, depth: usize) -> Result<Type, RuleError> {
        if depth == DEPTH_MAX {
            return Err(RuleError::TooDeep);
        }
        let needed = match &*name.to_lowercase() {
            "and" => None,
            "or" => Some(1),
            "outof" => {
                let count = self.word().parse().ok().filter(|_| self.eat(','));
                Some(count.ok_or(RuleError::NoThreshold)?)
            }
            _ => return Err(RuleError::Operator(name.into())),
        };
        let mut rules = vec![self.node(depth + 1)?];
        while self.eat(',') {
            rules.push(self.node(depth + 1)?);
        }
        if !self.eat(')') {
            return Err(self.expected("a comma or a closing bracket"));
        }
        let parts = rules.len() as i32;
        match needed.unwrap_or(parts) {
            n if (1..=parts).contains(&n) => Ok(Type::NOutOf(NOutOf { n, rules })),
            n => Err(RuleError::Threshold(n, parts)),
        }
    }

    fn principal(&mut self, word: &str) -> Result<Type, RuleError> {
        let read = || {
            let (msp_id, role) = word.rsplit_once('.').filter(|(id, _)| !id.is_empty())?;
            let role = MspRoleType::from_str_name(&role.to_uppercase())?;
            Some(selvage_identity::rule::role(msp_id, role))
        };
        self.identities.push(read().ok_or_else(|| RuleError::Principal(word.into()))?);
        Ok(Type::SignedBy(self.identities.len() as i32 - 1))
    }

    fn word(&mut self) -> &'a str {
        let end = self.rest.find(['(', ',', ')']).unwrap_or(self.rest.len());
        let (word, rest) = self.rest.split_at(end);
        self.rest = rest;
        word.trim().trim_matches(QUOTES)
    }

    fn eat(&mut self, mark: char) -> bool {
        self.rest.trim_start().strip_prefix(mark).map(|rest| self.rest = rest).is_some()
    }

    fn expected(&self, what: &'static str) -> RuleError {
        match self.rest.trim() {
            "" => RuleError::Truncated(what),
            rest => RuleError::Unexpected(what, rest.into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use selvage_policy::NamespacePolicy;

    use super::*;
    use crate::Policy;

    #[test]
    fn rules_print_as_they_parse_however_they_are_typed() {
        let clean = "AND('a.com.member', OutOf(2, 'B.admin', 'C.peer', OR('D.client')))";
        let typed = " and( a.com.Member,outof(2,\"B.admin\" , ‘C.PEER’,\n Or('D.client') ) ) ";
        for text in [clean, typed] {
            assert_eq!(text.parse::<Rule>().unwrap().to_string(), clean);
        }
    }

    #[test]
    fn bad_rule_names_its_fault() {
        for (text, fault) in [
            ("", "is not an MSP id"),
            ("OR()", "is not an MSP id"),
            ("OR('A.boss')", "\"A.boss\" is not an MSP id"),
            ("XOR('A.member')", "\"XOR\" is not AND"),
            ("AND('A.member'", "closing bracket at the end"),
            ("OR('A.member'))", "expected the end"),
            ("OutOf('A.member')", "starts with a number"),
            ("OutOf(0, 'A.member')", "from 1 to 1 here, not 0"),
            ("OutOf(2, 'A.member')", "from 1 to 1 here, not 2"),
        ] {
            let error = text.parse::<Rule>().unwrap_err().to_string();
            assert!(error.contains(fault), "{text}: {error}");
        }
    }

    #[test]
    fn deepest_rule_is_one_that_a_committer_takes() {
        let nested = |depth| format!("{}A.member{}", "OR(".repeat(depth), ")".repeat(depth));
        let deepest = Policy::Members(nested(DEPTH_MAX).parse().unwrap());
        NamespacePolicy::parse(deepest.encode()).unwrap();
        assert!(nested(DEPTH_MAX + 1).parse::<Rule>().unwrap_err().to_string().contains("nested"));
    }
}
