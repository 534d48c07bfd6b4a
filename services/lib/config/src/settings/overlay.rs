//! Reading settings over their defaults. Each default says what type its key has, so a password of
//! `007` stays text and `100_000` becomes a number.

use std::{fmt, io::Read};

use serde::{
    Deserialize, Deserializer,
    de::{self, DeserializeSeed, IgnoredAny, MapAccess, Visitor},
};
use serde_json::Value;

use super::{find, spelling};

/// The keys of one document, as it spells them.
#[derive(Default)]
pub(super) struct Keys {
    /// Those whose values it has replaced.
    pub(super) set: Vec<String>,
    /// Those that the settings lack.
    pub(super) unknown: Vec<String>,
}

/// Reads a YAML document over `settings`.
pub(super) fn yaml(document: impl Read, settings: &mut Value) -> Result<Keys, serde_saphyr::Error> {
    // A snippet of the file in an error could show a password.
    let options =
        serde_saphyr::options! { with_snippet: false, leading_zero_numbers_as_strings: true };
    let mut keys = Keys::default();
    let overlay = Overlay { value: settings, path: String::new(), keys: &mut keys };
    serde_saphyr::with_deserializer_from_reader_with_options(document, options, |yaml| {
        overlay.deserialize(yaml)
    })?;
    Ok(keys)
}

/// Replaces `value` with what `text` means for a setting of its type. Commas separate a list,
/// which may be in brackets, and an address stands for the `endpoint` of its section.
pub(super) fn text(value: &mut Value, text: &str) -> Result<(), String> {
    *value = match value {
        Value::Bool(_) => match text.trim().to_lowercase().as_str() {
            "true" | "yes" | "on" | "1" => true.into(),
            "false" | "no" | "off" | "0" => false.into(),
            _ => return Err(format!("{text:?} is neither true nor false")),
        },
        Value::Number(_) => match text.trim().replace('_', "").parse() {
            Ok(number) => Value::Number(number),
            Err(_) => return Err(format!("{text:?} is not a number such as 100000 or 100_000")),
        },
        Value::Array(_) => {
            let text = text.trim();
            let items = text.strip_prefix('[').and_then(|it| it.strip_suffix(']')).unwrap_or(text);
            items.split(',').map(str::trim).filter(|item| !item.is_empty()).collect()
        }
        Value::Object(section) => {
            let endpoint = section.get_mut("endpoint").filter(|_| text.contains(':'));
            *endpoint.ok_or("this is a section; name one of its keys")? = text.into();
            return Ok(());
        }
        Value::Null | Value::String(_) => text.into(),
    };
    Ok(())
}

/// Replaces the `host` or `port` of an endpoint.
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

/// Fabric-X also takes an endpoint as `{host, port}`. What that leaves out is as in `default`.
fn address(given: Value, default: &Value) -> Value {
    let join = |parts: &serde_json::Map<_, _>| {
        let mut endpoint = default.clone();
        for (part, value) in parts {
            let text = match value {
                Value::Null => String::new(),
                value => value.as_str().map_or_else(|| value.to_string(), Into::into),
            };
            address_part(&mut endpoint, &spelling(part), &text)?;
        }
        Some(endpoint)
    };
    match given {
        Value::Array(items) => items.into_iter().map(|item| address(item, &Value::Null)).collect(),
        given => given.as_object().and_then(join).unwrap_or(given),
    }
}

struct Overlay<'a> {
    value: &'a mut Value,
    path: String,
    keys: &'a mut Keys,
}

impl<'de> DeserializeSeed<'de> for Overlay<'_> {
    type Value = ();

    /// A key with nothing after it keeps its default.
    fn deserialize<D: Deserializer<'de>>(self, yaml: D) -> Result<(), D::Error> {
        let is_address = spelling(&self.path).trim_end_matches('s').ends_with("endpoint");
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
        // YAML refuses a repeated key, but not one that is spelt in two ways.
        if self.keys.set.iter().any(|earlier| spelling(earlier) == spelling(&self.path)) {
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
            match find(self.value, &spelling(&key)) {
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
