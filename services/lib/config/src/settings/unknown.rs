//! The error for keys that are no settings.

use std::path::PathBuf;

use anyhow::ensure;
use selvage_encoding::spelling::nearest_path;
use serde_json::Value;

use super::spelling;

/// A key as a source spells it.
pub(super) struct Given {
    pub(super) key: String,
    pub(super) source: Source,
}

/// Where a key came from.
#[derive(Clone)]
pub(super) enum Source {
    File(PathBuf),
    /// The YAML document in the variable of this name.
    Document(String),
    /// A variable, whose name is the prefix and the key.
    Variable {
        prefix: String,
    },
    Flag,
}

/// Fails if there are `unknown` keys. The error has a line for each, with the nearest key that
/// `settings` has. It shows no value, since that may be a password.
pub(super) fn refuse(unknown: &[Given], settings: &Value) -> anyhow::Result<()> {
    let known = paths(settings);
    let nearest = |key| nearest_path(key, &known, spelling).unwrap_or_default();
    let lines: Vec<_> = unknown.iter().map(|it| it.describe(nearest(&it.key))).collect();
    ensure!(lines.is_empty(), "{}", lines.join("\n"));
    Ok(())
}

impl Given {
    fn describe(&self, nearest: &str) -> String {
        let (mut key, mut nearest) = (self.key.clone(), nearest.to_owned());
        let place = match &self.source {
            Source::File(path) => format!("in the file {}", path.display()),
            Source::Document(name) => format!("in the variable {name}"),
            Source::Flag if key == "database.url" => "given with --database or --set".into(),
            Source::Flag => "given with --set".into(),
            Source::Variable { prefix } => {
                key.insert_str(0, prefix);
                nearest = format!("{nearest}, or {prefix}{}", spelling(&nearest).to_uppercase());
                "an environment variable".into()
            }
        };
        format!("there is no setting {key} ({place}); the nearest known key is {nearest}")
    }
}

/// The dotted path of every section, list item and setting in `value`.
fn paths(value: &Value) -> Vec<String> {
    let children: Vec<(String, &Value)> = match value {
        Value::Object(section) => section.iter().map(|(key, it)| (key.clone(), it)).collect(),
        Value::Array(items) => (0..).map(|index: u32| index.to_string()).zip(items).collect(),
        _ => Vec::new(),
    };
    let with_descendants = |(key, child): (String, &Value)| {
        let below = Vec::from_iter(paths(child).iter().map(|path| format!("{key}.{path}")));
        [key].into_iter().chain(below)
    };
    children.into_iter().flat_map(with_descendants).collect()
}
