//! Loads a service's settings from its defaults, a YAML file, the environment and flags. Each
//! source overrides the ones before it.
//!
//! An unknown key is an error, because it may be a misspelt security setting. Fabric-X's files and
//! `SC_*` variables still load: its settings that have no effect here only cause a warning.
//!
//! Crates for layered settings split a variable's name at a separator. That cannot resolve
//! `SC_VC_DATABASE_MAX_CONNECTIONS`, in which `_` also stands for the `-` inside a key, so the
//! layers are merged here, with the help of the settings' schema.

mod error;
mod fabric_x;
mod keys;
mod overlay;
mod service_links;
#[cfg(test)]
mod tests;
mod unauthenticated;
mod unknown;

use std::{collections::BTreeMap, fs::File, io::Read, path::PathBuf};

use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

pub use self::error::{Error, TextError};
use self::{
    keys::{find, normalize},
    unknown::{Source, SourcedKey},
};
use crate::Server;

/// The HTTP listeners that a service may have beside `server`. Where such a section is optional,
/// the listener exists only if one of its keys is set.
const HTTP_LISTENERS: [&str; 2] = ["rest", "subchain"];

/// The sources that override the default settings.
#[derive(Clone, Debug, Default)]
pub struct Sources {
    /// A YAML file.
    pub file: Option<PathBuf>,
    /// Environment variables. Only those that start with `SC_<SERVICE>_` are used.
    pub environment: BTreeMap<String, String>,
    /// Settings from the command line, as dotted keys with their values.
    pub flags: Vec<(String, String)>,
}

impl Sources {
    /// Returns `file` and `flags`, together with this process's environment.
    pub fn new(file: Option<PathBuf>, flags: Vec<(String, String)>) -> Self {
        // The conversion is lossy, so that a variable that is not UTF-8 fails where it is used
        // instead of counting as unset.
        let variables = std::env::vars_os()
            .map(|(name, value)| (name.to_string_lossy().into(), value.to_string_lossy().into()));
        Self { file, environment: variables.collect(), flags }
    }
}

/// Loads the settings of `service`. Also returns the Fabric-X keys that were set but have no
/// effect.
pub fn load<T>(service: &str, sources: &Sources) -> Result<(T, Vec<String>), Error>
where
    T: Default + Serialize + DeserializeOwned,
{
    let mut settings = to_json(T::default());
    let mut unset_listener = to_json(Server::default());
    unset_listener["endpoint"] = Value::Null;
    for name in HTTP_LISTENERS {
        if let Some(listener @ Value::Null) = settings.get_mut(name) {
            listener.clone_from(&unset_listener);
        }
    }
    let ignored = fabric_x::IgnoredKeys::add(service, &mut settings);
    let defaults = settings.clone();
    unauthenticated::clear(&mut settings);

    let mut draft = Draft { settings, unknown: Vec::new(), from_documents: Vec::new() };
    draft.read(&format!("SC_{}_", service.to_uppercase()), sources)?;
    let Draft { mut settings, unknown, from_documents } = draft;
    unknown::refuse(&unknown, &defaults)?;
    let ignored = ignored.take(&mut settings)?;
    unauthenticated::resolve(&mut settings)?;

    for name in HTTP_LISTENERS {
        match settings.get_mut(name) {
            Some(listener) if *listener == unset_listener => *listener = Value::Null,
            Some(listener) if listener["endpoint"].is_null() => {
                return Err(Error::NoEndpoint(name));
            }
            Some(listener) if listener["rate-limit"] != unset_listener["rate-limit"] => {
                return Err(Error::HttpRateLimit(name));
            }
            _ => {}
        }
    }
    Ok((typed(settings, &from_documents)?, ignored))
}

/// The settings as untyped JSON, while the sources are being merged into them.
struct Draft {
    settings: Value,
    /// The keys that a source has set, but that do not exist in `settings`.
    unknown: Vec<SourcedKey>,
    /// The keys that YAML documents have set, in order.
    from_documents: Vec<SourcedKey>,
}

impl Draft {
    fn read(&mut self, prefix: &str, sources: &Sources) -> Result<(), Error> {
        let mut variables: BTreeMap<&str, &str> = (sources.environment.iter())
            .filter(|(name, value)| !value.is_empty() && !service_links::is_link(name, value))
            .filter_map(|(name, value)| Some((name.strip_prefix(prefix)?, value.as_str())))
            .collect();

        if let Some(path) = &sources.file {
            let file = File::open(path).map_err(|error| Error::File(path.clone(), error))?;
            self.document(file, &Source::File(path.clone()))
                .map_err(|error| Error::Yaml(path.display().to_string(), error))?;
        }
        if let Some(document) = variables.remove("YAML") {
            let name = format!("{prefix}YAML");
            self.document(document.as_bytes(), &Source::Document(name.clone()))
                .map_err(|error| Error::Yaml(name, error))?;
        }
        for (name, text) in variables {
            if let Some((key, part)) = normalize(name).rsplit_once('_')
                && key.ends_with("endpoint")
                && let Some(endpoint) = find(&mut self.settings, key)
                && overlay::address_part(endpoint, part, text).is_some()
            {
                continue;
            }
            self.set(name, text, Source::Variable { prefix: prefix.into() })
                .map_err(|error| Error::Text(format!("{prefix}{name}"), error))?;
        }
        for (key, text) in &sources.flags {
            self.set(key, text, Source::Flag).map_err(|error| Error::Text(key.clone(), error))?;
        }
        Ok(())
    }

    fn document(
        &mut self,
        document: impl Read,
        source: &Source,
    ) -> Result<(), Box<serde_saphyr::Error>> {
        let keys = overlay::yaml(document, &mut self.settings)?;
        let given = |key| SourcedKey { key, source: source.clone() };
        self.unknown.extend(keys.unknown.into_iter().map(given));
        self.from_documents.extend(keys.set.into_iter().map(given));
        Ok(())
    }

    fn set(&mut self, key: &str, text: &str, source: Source) -> Result<(), TextError> {
        match find(&mut self.settings, &normalize(key)) {
            Some(value) => overlay::text(value, text)?,
            None => self.unknown.push(SourcedKey { key: key.into(), source }),
        }
        Ok(())
    }
}

/// Deserializes the merged settings. Unknown keys inside list items are found only here, because
/// list items have no default to compare with.
fn typed<T>(settings: Value, from_documents: &[SourcedKey]) -> Result<T, Error>
where
    T: Serialize + DeserializeOwned,
{
    let mut unknown = Vec::new();
    let mut note = |path: serde_ignored::Path| {
        let key = path.to_string();
        let is_its_list =
            |list: &&SourcedKey| normalize(&key).starts_with(&(normalize(&list.key) + "_"));
        let list = from_documents.iter().rfind(is_its_list);
        unknown.push(SourcedKey { source: list.map_or(Source::Flag, |it| it.source.clone()), key });
    };
    let typed: T =
        serde_path_to_error::deserialize(serde_ignored::Deserializer::new(settings, &mut note))
            .map_err(Error::Value)?;
    unknown::refuse(&unknown, &to_json(&typed))?;
    Ok(typed)
}

fn to_json(settings: impl Serialize) -> Value {
    serde_json::to_value(settings).expect("settings consist of text, numbers, lists and sections")
}
