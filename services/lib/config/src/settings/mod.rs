//! A service's settings, from its defaults, a YAML file, the environment and flags, in that order.
//!
//! An unknown key is an error, since it may be a misspelt guard. Fabric-X's files and `SC_*`
//! variables still load: those of its settings that have no effect here are known, and give a warning.

mod consent;
mod fabric_x;
mod overlay;
mod service_links;
#[cfg(test)]
mod tests;
mod unknown;

use std::{collections::BTreeMap, fs::File, io::Read, path::PathBuf};

use anyhow::{Context, anyhow, bail, ensure};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use self::unknown::{Given, Source};
use crate::Server;

/// The one section that may be absent: a listener that exists only if one of its keys is given.
const REST_LISTENER: &str = "rest";

/// Where settings come from, beside the defaults.
#[derive(Clone, Debug, Default)]
pub struct Sources {
    /// A YAML file.
    pub file: Option<PathBuf>,
    /// Variables. Only those that start with `SC_<SERVICE>_` are looked at.
    pub environment: BTreeMap<String, String>,
    /// Dotted keys, and their values.
    pub flags: Vec<(String, String)>,
}

impl Sources {
    /// This process's environment, with `file` and `flags`.
    pub fn new(file: Option<PathBuf>, flags: Vec<(String, String)>) -> Self {
        // A variable that is not UTF-8 must fail where it is used, and not count as unset.
        let variables = std::env::vars_os()
            .map(|(name, value)| (name.to_string_lossy().into(), value.to_string_lossy().into()));
        Self { file, environment: variables.collect(), flags }
    }
}

/// The settings of `service`, and those of Fabric-X's keys that were given but have no effect.
pub fn load<T>(service: &str, sources: &Sources) -> anyhow::Result<(T, Vec<String>)>
where
    T: Default + Serialize + DeserializeOwned,
{
    let mut settings = serde_json::to_value(T::default())?;
    let mut unnamed = serde_json::to_value(Server::default())?;
    unnamed["endpoint"] = Value::Null;
    if let Some(listener @ Value::Null) = settings.get_mut(REST_LISTENER) {
        listener.clone_from(&unnamed);
    }
    let idle = fabric_x::IdleKeys::add(service, &mut settings);
    let defaults = settings.clone();
    consent::clear(&mut settings);

    let mut draft = Draft { settings, unknown: Vec::new(), from_documents: Vec::new() };
    draft.read(&format!("SC_{}_", service.to_uppercase()), sources)?;
    let Draft { mut settings, unknown, from_documents } = draft;
    unknown::refuse(&unknown, &defaults)?;
    let idle = idle.take(&mut settings)?;
    consent::settle(&mut settings)?;

    match settings.get_mut(REST_LISTENER) {
        Some(listener) if *listener == unnamed => *listener = Value::Null,
        Some(listener) if listener["endpoint"].is_null() => {
            bail!("{REST_LISTENER}.endpoint must say where to listen")
        }
        Some(listener) => ensure!(
            listener["rate-limit"] == unnamed["rate-limit"],
            "{REST_LISTENER}.rate-limit would limit nothing, since rate-limit is for gRPC calls; \
             to limit REST requests, give the API keys a rate limit"
        ),
        None => {}
    }
    Ok((typed(settings, &from_documents)?, idle))
}

/// Settings that the sources are being read over.
struct Draft {
    settings: Value,
    /// The keys that `settings` has no place for.
    unknown: Vec<Given>,
    /// The keys that YAML documents have set, in order.
    from_documents: Vec<Given>,
}

impl Draft {
    fn read(&mut self, prefix: &str, sources: &Sources) -> anyhow::Result<()> {
        let mut variables: BTreeMap<&str, &str> = (sources.environment.iter())
            .filter(|(name, value)| !value.is_empty() && !service_links::is_link(name, value))
            .filter_map(|(name, value)| Some((name.strip_prefix(prefix)?, value.as_str())))
            .collect();

        if let Some(path) = &sources.file {
            let mut read = || self.document(File::open(path)?, &Source::File(path.clone()));
            read().with_context(|| format!("cannot read the settings in {}", path.display()))?;
        }
        if let Some(document) = variables.remove("YAML") {
            self.document(document.as_bytes(), &Source::Document(format!("{prefix}YAML")))
                .with_context(|| format!("cannot read the settings in {prefix}YAML"))?;
        }
        for (name, text) in variables {
            if let Some((key, part)) = spelling(name).rsplit_once('_')
                && key.ends_with("endpoint")
                && let Some(endpoint) = find(&mut self.settings, key)
                && overlay::address_part(endpoint, part, text).is_some()
            {
                continue;
            }
            self.set(name, text, Source::Variable { prefix: prefix.into() })
                .map_err(|error| anyhow!("{prefix}{name}: {error}"))?;
        }
        for (key, text) in &sources.flags {
            self.set(key, text, Source::Flag).map_err(|error| anyhow!("{key}: {error}"))?;
        }
        Ok(())
    }

    fn document(&mut self, document: impl Read, source: &Source) -> anyhow::Result<()> {
        let keys = overlay::yaml(document, &mut self.settings)?;
        let given = |key| Given { key, source: source.clone() };
        self.unknown.extend(keys.unknown.into_iter().map(given));
        self.from_documents.extend(keys.set.into_iter().map(given));
        Ok(())
    }

    fn set(&mut self, key: &str, text: &str, source: Source) -> Result<(), String> {
        match find(&mut self.settings, &spelling(key)) {
            Some(value) => overlay::text(value, text)?,
            None => self.unknown.push(Given { key: key.into(), source }),
        }
        Ok(())
    }
}

/// The items of a list have no default to follow, so their unknown keys show only here.
fn typed<T>(settings: Value, from_documents: &[Given]) -> anyhow::Result<T>
where
    T: Serialize + DeserializeOwned,
{
    let mut unknown = Vec::new();
    let mut note = |path: serde_ignored::Path| {
        let key = path.to_string();
        let is_its_list = |list: &&Given| spelling(&key).starts_with(&(spelling(&list.key) + "_"));
        let list = from_documents.iter().rfind(is_its_list);
        unknown.push(Given { source: list.map_or(Source::Flag, |it| it.source.clone()), key });
    };
    let typed: T =
        serde_path_to_error::deserialize(serde_ignored::Deserializer::new(settings, &mut note))
            .map_err(|error| anyhow!("{}: {}", error.path(), error.inner()))?;
    unknown::refuse(&unknown, &serde_json::to_value(&typed)?)?;
    Ok(typed)
}

/// Keys are the same in any letter case, and with `.`, `-` or `_` between their words.
fn spelling(key: &str) -> String {
    key.trim().to_lowercase().replace(['.', '-'], "_")
}

/// The setting or section whose whole path has this [`spelling`].
fn find<'a>(settings: &'a mut Value, path: &str) -> Option<&'a mut Value> {
    settings.as_object_mut()?.iter_mut().find_map(|(key, value)| {
        match path.strip_prefix(&spelling(key))? {
            "" => Some(value),
            rest => find(value, rest.strip_prefix('_')?),
        }
    })
}
