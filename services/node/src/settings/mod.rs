//! A service's settings, from its defaults, a YAML file, the environment and flags, in that order.
//!
//! Fabric-X's files and `SC_*` variables load as they are. A key that has no effect here gives a
//! warning, unless it asks for security: then the start stops.

mod overlay;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, fs::File, path::PathBuf};

use anyhow::{Context, anyhow, bail};
use selvage_config::Server;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

/// The one section that may be absent: a listener that exists only if one of its keys is given.
const OPTIONAL_LISTENER: &str = "rest";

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
        let variables = std::env::vars_os().filter_map(|(name, value)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        });
        Self { file, environment: variables.collect(), flags }
    }
}

/// The settings of `service`, and the keys and variables that were given but have no effect.
pub fn load<T>(service: &str, sources: &Sources) -> anyhow::Result<(T, Vec<String>)>
where
    T: Default + Serialize + DeserializeOwned,
{
    let mut settings = serde_json::to_value(T::default())?;
    let mut unnamed = serde_json::to_value(Server::default())?;
    unnamed["endpoint"] = Value::Null;
    if let Some(listener @ Value::Null) = settings.get_mut(OPTIONAL_LISTENER) {
        listener.clone_from(&unnamed);
    }
    let mut unknown = BTreeMap::new();
    let prefix = format!("SC_{}_", service.to_uppercase());
    let mut variables: BTreeMap<&str, &str> = (sources.environment.iter())
        .filter(|(_, value)| !value.is_empty())
        .filter_map(|(name, value)| Some((name.strip_prefix(&prefix)?, value.as_str())))
        .collect();

    if let Some(path) = &sources.file {
        let mut read =
            || anyhow::Ok(overlay::yaml(File::open(path)?, &mut settings, &mut unknown)?);
        read().with_context(|| format!("cannot read the settings in {}", path.display()))?;
    }
    if let Some(document) = variables.remove("YAML") {
        overlay::yaml(document.as_bytes(), &mut settings, &mut unknown)
            .with_context(|| format!("cannot read the settings in {prefix}YAML"))?;
    }
    for (name, text) in variables {
        if let Some((key, part)) = spelling(name).rsplit_once('_')
            && let Some(endpoint) = find(&mut settings, key).filter(|_| key.ends_with("endpoint"))
            && overlay::address_part(endpoint, part, text).is_some()
        {
            continue;
        }
        match find(&mut settings, &spelling(name)) {
            Some(value) => {
                overlay::text(value, text).map_err(|e| anyhow!("{prefix}{name}: {e}"))?
            }
            None => drop(unknown.insert(format!("{prefix}{name}"), Value::from(text))),
        }
    }
    for (key, text) in &sources.flags {
        let value = find(&mut settings, &spelling(key))
            .with_context(|| format!("the {service} has no setting {key}"))?;
        overlay::text(value, text).map_err(|error| anyhow!("{key}: {error}"))?;
    }

    match settings.get_mut(OPTIONAL_LISTENER) {
        Some(listener) if *listener == unnamed => *listener = Value::Null,
        Some(listener) if listener["endpoint"].is_null() => {
            bail!("{OPTIONAL_LISTENER}.endpoint must say where to listen")
        }
        _ => {}
    }

    // Lists have no default to follow, so their unknown keys show only now.
    let mut ignored =
        |path: serde_ignored::Path| drop(unknown.insert(path.to_string(), Value::Null));
    let typed =
        serde_path_to_error::deserialize(serde_ignored::Deserializer::new(settings, &mut ignored))
            .map_err(|error| anyhow!("{}: {}", error.path(), error.inner()))?;
    if let Some((key, _)) = unknown.iter().find(|(key, value)| asks_for_security(key, value)) {
        bail!(
            "{key} asks for security that Selvage does not offer; check its spelling, or remove it"
        );
    }
    Ok((typed, unknown.into_keys().collect()))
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

/// Anything about TLS, and keys held in a hardware module.
fn asks_for_security(key: &str, value: &Value) -> bool {
    let key = spelling(key);
    let hardware =
        |provider: &Value| provider.as_str().is_some_and(|name| !name.eq_ignore_ascii_case("SW"));
    let provider =
        |(name, provider): (&String, &Value)| spelling(name) == "default" && hardware(provider);
    key.split('_').any(|word| word == "tls" || word == "mtls")
        || (key.ends_with("bccsp") && value.as_object().is_some_and(|all| all.iter().any(provider)))
        || (key.ends_with("bccsp_default") && hardware(value))
}
