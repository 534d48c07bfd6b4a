//! A JSON parser and writer that preserve the order of keys and every digit of every number.

use std::{borrow::Cow, fmt, io::Write};

use serde::{Deserialize, Deserializer, de};
use serde_json::value::RawValue;
use unicode_normalization::UnicodeNormalization;

use crate::{
    Problem,
    limits::{DEPTH_MAX, NUMBER_CHARS_MAX},
};

/// A JSON value that borrows from its text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Json<'a> {
    /// The value `null`.
    Null,
    /// The value `true` or `false`.
    Bool(bool),
    /// A number without a fraction or an exponent, as written.
    Integer(&'a str),
    /// Any other number, as written. It is finite as an `f64`.
    Float(&'a str),
    /// A string.
    String(Cow<'a, str>),
    /// An array.
    Array(Vec<Json<'a>>),
    /// An object, whose keys are distinct.
    Object(Vec<Member<'a>>),
}

/// An object's key and its value.
pub type Member<'a> = (Cow<'a, str>, Json<'a>);

/// A way to write JSON. No style adds spaces or escapes non-ASCII characters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    /// Keeps the order of keys and the spelling of numbers.
    AsSent,
    /// HieraChain's canonical JSON, which has sorted keys and writes floats as Python does. A float
    /// that Python would round keeps its digits, so that different values never have the same text.
    Canonical,
    /// The text that is signed in HieraChain's scheme: sorted keys, string values in Unicode NFC,
    /// and floats as strings of at most 16 decimals.
    Signed,
}

/// Decodes a body as UTF-8, or as UTF-16 if it starts with that byte-order mark. Any byte-order
/// mark is removed.
pub fn decode(body: &[u8]) -> Result<Cow<'_, str>, Problem> {
    match encoding_rs::UTF_8.decode(body) {
        (text, _, false) => Ok(text),
        _ => Err(Problem::new("json_invalid", "The JSON is not valid UTF-8")),
    }
}

impl<'a> Json<'a> {
    /// Parses a value that has at most `depth_max` levels of objects and arrays.
    pub fn parse(text: &'a str, depth_max: usize) -> Result<Self, Problem> {
        Self::from_raw(read(text)?, depth_max)
    }

    /// Parses only the `wanted` members of an object, each with at most `depth_max` levels.
    pub fn parse_members(
        text: &'a str,
        depth_max: usize,
        wanted: impl Fn(&str) -> bool,
    ) -> Result<Self, Problem> {
        let kept = members(text)?.into_iter().filter(|(key, _)| wanted(key));
        let parse = |(key, raw)| Ok((key, Self::from_raw(raw, depth_max)?));
        kept.map(parse).collect::<Result<_, _>>().map(Self::Object)
    }

    /// Parses a raw value recursively. `serde_json` exposes a number's text only in a raw value, so
    /// each level is split into raw values in turn. Each byte is therefore read once per enclosing
    /// level, which `depth_max` bounds.
    pub(crate) fn from_raw(raw: &'a RawValue, depth_max: usize) -> Result<Self, Problem> {
        let text = raw.get();
        Ok(match text.as_bytes() {
            [b'{' | b'[', ..] if depth_max == 0 => {
                let message = format!("Nesting is over the depth limit of {DEPTH_MAX} levels");
                return Err(Problem::new("too_deep", message));
            }
            [b'{', ..] => Self::Object(
                members(text)?
                    .into_iter()
                    .map(|(key, raw)| match Self::from_raw(raw, depth_max - 1) {
                        Ok(value) => Ok((key, value)),
                        Err(problem) => Err(problem.within(key)),
                    })
                    .collect::<Result<_, _>>()?,
            ),
            [b'[', ..] => Self::Array(
                (read::<Vec<&RawValue>>(text)?.into_iter().enumerate())
                    .map(|(at, raw)| Self::from_raw(raw, depth_max - 1).map_err(|p| p.within(at)))
                    .collect::<Result<_, _>>()?,
            ),
            [b'"', inner @ .., b'"'] if !inner.contains(&b'\\') => text[1..text.len() - 1].into(),
            [b'"', ..] => Self::String(read::<Text>(text)?.0),
            b"null" => Self::Null,
            b"true" => Self::Bool(true),
            b"false" => Self::Bool(false),
            _ => Self::number(text)?,
        })
    }

    fn number(text: &'a str) -> Result<Self, Problem> {
        if text.len() > NUMBER_CHARS_MAX {
            let message = format!("A number should have at most {NUMBER_CHARS_MAX} characters");
            Err(Problem::new("number_too_long", message))
        } else if !text.contains(['.', 'e', 'E']) {
            Ok(Self::Integer(text))
        } else if text.parse().is_ok_and(f64::is_finite) {
            Ok(Self::Float(text))
        } else {
            Err(Problem::new("finite_number", "A float should be between -1.79e308 and 1.79e308"))
        }
    }

    /// Returns the value of `key`, if this is an object that has it.
    pub fn get(&self, key: &str) -> Option<&Self> {
        let Self::Object(members) = self else { return None };
        members.iter().find_map(|(name, value)| (name == key).then_some(value))
    }

    /// Returns the content of a string, or `None` for any other value.
    pub fn as_str(&self) -> Option<&str> {
        let Self::String(text) = self else { return None };
        Some(text)
    }

    /// Returns the `f64` nearest to a number, or `None` for any other value.
    pub fn as_f64(&self) -> Option<f64> {
        let (Self::Integer(text) | Self::Float(text)) = self else { return None };
        text.parse().ok()
    }

    /// Serialises the value in the given `style`.
    pub fn to_vec(&self, style: Style) -> Vec<u8> {
        let mut out = Vec::new();
        self.write(&mut out, style);
        out
    }

    fn write(&self, out: &mut Vec<u8>, style: Style) {
        match (self, style) {
            (Self::Null, _) => out.extend(b"null"),
            (Self::Bool(true), _) => out.extend(b"true"),
            (Self::Bool(false), _) => out.extend(b"false"),
            (Self::Integer("-0"), Style::Canonical | Style::Signed) => out.push(b'0'),
            (Self::Integer(text), _) | (Self::Float(text), Style::AsSent) => {
                out.extend(text.as_bytes());
            }
            (Self::Float(text), Style::Canonical) => match format!("{:?}", float(text)) {
                shortest if same_number(text, &shortest) => write_as_python(out, &shortest),
                _ => out.extend(exact(text).as_deref().unwrap_or(text).as_bytes()),
            },
            (Self::Float(text), Style::Signed) => write_string(out, &as_signed(float(text))),
            (Self::String(text), Style::Signed) => {
                write_string(out, &text.nfc().collect::<String>());
            }
            (Self::String(text), _) => write_string(out, text),
            (Self::Array(items), _) => {
                write_list(out, *b"[]", items, |out, item| item.write(out, style));
            }
            (Self::Object(members), _) => {
                write_object(out, members.iter().map(|(key, value)| (&**key, value)), style);
            }
        }
    }
}

impl<'a> From<&'a str> for Json<'a> {
    fn from(text: &'a str) -> Self {
        Self::String(text.into())
    }
}

fn float(text: &str) -> f64 {
    text.parse().expect("a Json::Float holds a number")
}

/// Formats a float as HieraChain's scheme signs it: with 16 decimals, less any trailing zeros and
/// trailing point.
pub(crate) fn as_signed(float: f64) -> String {
    format!("{float:.16}").trim_end_matches('0').trim_end_matches('.').into()
}

/// Writes `members` as an object, without building a [`Json::Object`] first.
pub(crate) fn write_object<'a>(
    out: &mut Vec<u8>,
    members: impl IntoIterator<Item = (&'a str, &'a Json<'a>)>,
    style: Style,
) {
    let write = |out: &mut Vec<u8>, (key, value): (&str, &Json)| {
        write_string(out, key);
        out.push(b':');
        value.write(out, style);
    };
    if style == Style::AsSent {
        return write_list(out, *b"{}", members, write);
    }
    let mut members: Vec<_> = members.into_iter().collect();
    // Sorting by UTF-8 bytes gives the same order as sorting by code points, as Python does.
    members.sort_unstable_by_key(|(key, _)| *key);
    write_list(out, *b"{}", members, write);
}

fn write_list<T>(
    out: &mut Vec<u8>,
    [open, close]: [u8; 2],
    items: impl IntoIterator<Item = T>,
    write: impl Fn(&mut Vec<u8>, T),
) {
    out.push(open);
    for (index, item) in items.into_iter().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        write(out, item);
    }
    out.push(close);
}

fn write_string(out: &mut Vec<u8>, text: &str) {
    // Most strings need no escapes. A loop without an early exit finds that out many bytes at a time.
    if text.bytes().fold(false, |any, byte| any | matches!(byte, ..0x20 | b'"' | b'\\')) {
        return serde_json::to_writer(out, text).expect("writing to memory cannot fail");
    }
    out.push(b'"');
    out.extend_from_slice(text.as_bytes());
    out.push(b'"');
}

/// Converts Rust's `{:?}` text of a float to Python's. Both choose the same digits, and switch to
/// an exponent at the same magnitudes. Only Python gives the exponent a sign and at least two
/// digits.
fn write_as_python(out: &mut Vec<u8>, text: &str) {
    match text
        .split_once('e')
        .and_then(|(digits, power)| Some((digits, power.parse::<i32>().ok()?)))
    {
        Some((digits, power)) => write!(out, "{digits}e{power:+03}"),
        None => write!(out, "{text}"),
    }
    .expect("writing to memory cannot fail");
}

/// Returns whether two JSON numbers have exactly the same value, however they are spelt.
pub fn same_number(a: &str, b: &str) -> bool {
    a == b || decimal(a).is_some_and(|a| Some(a) == decimal(b))
}

/// Returns a unique spelling of a number's exact value: its significant digits, `e`, and a power of
/// ten.
fn exact(number: &str) -> Option<String> {
    let (negative, digits, power) = decimal(number)?;
    Some(format!("{}{digits}e{power}", if negative { "-" } else { "" }))
}

/// Splits a number into whether it is negative, its significant digits, and the power of ten of its
/// last significant digit.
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

/// Splits an object into its members, and leaves their values unparsed. A repeated key is refused,
/// because a rule and a later reader could each use a different one of its values.
pub(crate) fn members(text: &str) -> Result<Vec<(Cow<'_, str>, &RawValue)>, Problem> {
    /// Up to this many keys, comparing all pairs costs less than sorting.
    const FEW: usize = 16;
    let Members(members) = read(text)?;
    let is_new = |at: usize| members[..at].iter().all(|(key, _)| *key != members[at].0);
    if members.len() <= FEW && (0..members.len()).all(is_new) {
        return Ok(members);
    }
    let mut keys: Vec<&str> = members.iter().map(|(key, _)| &**key).collect();
    keys.sort_unstable();
    if let Some(pair) = keys.windows(2).find(|pair| pair[0] == pair[1]) {
        return Err(Problem::new("duplicate_key", "This key appears twice").within(pair[0]));
    }
    Ok(members)
}

/// Replaces the values that `path` leads to in the JSON `text`, and keeps the rest as it is spelt.
/// The step `*` stands for each item of an array. `change` returns `None` to keep a value.
pub fn rewrite<E>(
    text: &str,
    path: &[&str],
    change: &mut impl FnMut(&str) -> Result<Option<String>, E>,
) -> Result<Option<String>, E> {
    match path {
        [] => change(text),
        ["*", rest @ ..] => {
            let Ok(items) = read::<Vec<&RawValue>>(text) else { return Ok(None) };
            let mut texts = Vec::with_capacity(items.len());
            for item in items {
                texts
                    .push(rewrite(item.get(), rest, change)?.map_or(item.get().into(), Cow::Owned));
            }
            Ok(Some(format!("[{}]", texts.join(","))))
        }
        [name, rest @ ..] => {
            let mut members = raw_members(text);
            let Some((_, value)) = members.iter_mut().find(|it| it.0 == *name) else {
                return Ok(None);
            };
            let Some(changed) = rewrite(value, rest, change)? else { return Ok(None) };
            *value = changed.into();
            Ok(Some(raw_object(&members)))
        }
    }
}

/// An object's key, and its value as JSON text.
pub(crate) type RawMember<'a> = (Cow<'a, str>, Cow<'a, str>);

/// Splits an object into its members. Any other text has none.
pub(crate) fn raw_members(text: &str) -> Vec<RawMember<'_>> {
    let members = read(text).map(|Members(members)| members).unwrap_or_default();
    members.into_iter().map(|(name, value)| (name, value.get().into())).collect()
}

/// Joins `members` into the text of an object.
pub(crate) fn raw_object(members: &[RawMember]) -> String {
    let member = |(name, value): &RawMember| format!("{}:{value}", quoted(name));
    format!("{{{}}}", Vec::from_iter(members.iter().map(member)).join(","))
}

/// Returns `text` as a JSON string.
pub(crate) fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// Deserialises `text`, and reports a syntax error as a [`Problem`].
pub(crate) fn read<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T, Problem> {
    serde_json::from_str(text)
        .map_err(|error| Problem::new("json_invalid", format!("Invalid JSON: {error}")))
}

/// A JSON string that borrows from the input unless it contains escapes.
#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// An object's members in their original order, including any repeated keys.
pub(crate) struct Members<'a>(pub Vec<(Cow<'a, str>, &'a RawValue)>);

impl<'de: 'a, 'a> Deserialize<'de> for Members<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Members(Vec::with_capacity(12)))
    }
}

impl<'de: 'a, 'a> de::Visitor<'de> for Members<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: de::MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((Text(key), value)) = map.next_entry()? {
            self.0.push((key, value));
        }
        Ok(self)
    }
}
