//! Merges YAML documents and text values into the default settings.
//!
//! Each key's default value determines its type. A password of `007` therefore stays text, while a
//! limit of `100_000` becomes a number.

use std::{fmt, io::Read};

use serde::{
    Deserialize, Deserializer,
    de::{self, DeserializeSeed, IgnoredAny, MapAccess, Visitor},
};
use serde_json::Value;

use super::{
    error::TextError,
    keys::{find, normalize},
};

/// The keys of one YAML document, spelt as in the document.
#[derive(Default)]
pub(super) struct Keys {
    /// The keys whose values the document has replaced.
    pub(super) set: Vec<String>,
    /// The keys that do not exist in the settings.
    pub(super) unknown: Vec<String>,
}

/// Merges a YAML document into `settings`.
pub(super) fn yaml(document: impl Read, settings: &mut Value) -> Result<Keys, serde_saphyr::Error> {
    // Errors must not quote the file, since it may contain a password.
    let options =
        serde_saphyr::options! { with_snippet: false, leading_zero_numbers_as_strings: true };
    let mut keys = Keys::default();
    let overlay = Overlay { value: settings, path: String::new(), keys: &mut keys };
    serde_saphyr::with_deserializer_from_reader_with_options(document, options, |yaml| {
        overlay.deserialize(yaml)
    })?;
    Ok(keys)
}

/// Parses `text` as the type that `value` has, and replaces `value` with the result.
///
/// A list is separated by commas, and may be in brackets. If `value` is a section, an address sets
/// its `endpoint`.
pub(super) fn text(value: &mut Value, text: &str) -> Result<(), TextError> {
    *value = match value {
        Value::Bool(_) => match text.trim().to_lowercase().as_str() {
            "true" | "yes" | "on" | "1" => true.into(),
            "false" | "no" | "off" | "0" => false.into(),
            _ => return Err(TextError::Boolean(text.into())),
        },
        Value::Number(_) => match text.trim().replace('_', "").parse() {
            Ok(number) => Value::Number(number),
            Err(_) => return Err(TextError::Number(text.into())),
        },
        Value::Array(_) => {
            let text = text.trim();
            let items = text.strip_prefix('[').and_then(|it| it.strip_suffix(']')).unwrap_or(text);
            items.split(',').map(str::trim).filter(|item| !item.is_empty()).collect()
        }
        Value::Object(section) => {
            let endpoint = section.get_mut("endpoint").filter(|_| text.contains(':'));
            *endpoint.ok_or(TextError::Section)? = text.into();
            return Ok(());
        }
        Value::Null | Value::String(_) => text.into(),
    };
    Ok(())
}

/// Replaces the `host` or the `port` of an endpoint. Returns `None` if `part` is neither.
pub(super) fn address_part(endpoint: &mut Value, part: &str, text: &str) -> Option<()> {
    let (host, port) =
        endpoint.as_str().and_then(|it| it.rsplit_once(':')).unwrap_or(("localhost", "0"));
    *endpoint = match part {
        "host" => format!("{text}:{port}").into(),
        "port" => format!("{host}:{text}").into(),
        _ => return None,
    };
    Some(())
}

/// Converts an endpoint in Fabric-X's form `{host, port}`, or a list of them, to `host:port`. A
/// missing part is taken from `default`. Other values are returned unchanged.
fn address(given: Value, default: &Value) -> Value {
    let join = |parts: &serde_json::Map<_, _>| {
        let mut endpoint = default.clone();
        for (part, value) in parts {
            let text = match value {
                Value::Null => String::new(),
                value => value.as_str().map_or_else(|| value.to_string(), Into::into),
            };
            address_part(&mut endpoint, &normalize(part), &text)?;
        }
        Some(endpoint)
    };
    match given {
        Value::Array(items) => items.into_iter().map(|item| address(item, &Value::Null)).collect(),
        given => given.as_object().and_then(join).unwrap_or(given),
    }
}

/// Deserializes a YAML node into the setting or section at `path`.
struct Overlay<'a> {
    value: &'a mut Value,
    path: String,
    keys: &'a mut Keys,
}

impl<'de> DeserializeSeed<'de> for Overlay<'_> {
    type Value = ();

    /// Merges the node into the setting. A key with no value keeps its default.
    fn deserialize<D: Deserializer<'de>>(self, yaml: D) -> Result<(), D::Error> {
        let is_address = normalize(&self.path).trim_end_matches('s').ends_with("endpoint");
        let given = match self.value {
            Value::Object(_) => return yaml.deserialize_option(self),
            _ if is_address => match address(Value::deserialize(yaml)?, self.value) {
                Value::Number(port) => port.to_string().into(),
                address => address,
            },
            Value::Null | Value::Array(_) => Value::deserialize(yaml)?,
            _ => Option::<String>::deserialize(yaml)?.into(),
        };
        match given {
            Value::Null => return Ok(()),
            Value::String(given) => text(self.value, &given)
                .map_err(|error| de::Error::custom(format!("{}: {error}", self.path)))?,
            given => *self.value = given,
        }
        // The YAML parser refuses a repeated key, but misses one that is spelt in two ways.
        if self.keys.set.iter().any(|earlier| normalize(earlier) == normalize(&self.path)) {
            return Err(de::Error::custom(format!("{} is set twice", self.path)));
        }
        self.keys.set.push(self.path);
        Ok(())
    }
}

impl<'de> Visitor<'de> for Overlay<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "keys and values under {:?}", self.path)
    }

    fn visit_none<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_some<D: Deserializer<'de>>(self, yaml: D) -> Result<(), D::Error> {
        yaml.deserialize_any(self)
    }

    fn visit_str<E: de::Error>(self, given: &str) -> Result<(), E> {
        text(self.value, given).map_err(|error| E::custom(format!("{}: {error}", self.path)))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut section: A) -> Result<(), A::Error> {
        while let Some(key) = section.next_key::<String>()? {
            let path =
                if self.path.is_empty() { key.clone() } else { format!("{}.{key}", self.path) };
            match find(self.value, &normalize(&key)) {
                Some(value) => section.next_value_seed(Overlay { value, path, keys: self.keys })?,
                None => {
                    section.next_value::<IgnoredAny>()?;
                    self.keys.unknown.push(path);
                }
            }
        }
        Ok(())
    }
}
