//! Reports unknown keys, each with its source and the most similar known key.

use std::path::PathBuf;

use selvage_encoding::spelling::nearest_path;
use serde_json::Value;

use super::{error::Error, keys::normalize};

/// A key as it was spelt in its source.
pub(super) struct SourcedKey {
    pub(super) key: String,
    pub(super) source: Source,
}

/// Where a key came from.
#[derive(Clone)]
pub(super) enum Source {
    File(PathBuf),
    /// The YAML document in the environment variable of this name.
    Document(String),
    /// An environment variable, whose name is this prefix followed by the key.
    Variable {
        prefix: String,
    },
    Flag,
}

/// Fails if there are any `unknown` keys. The error has a line for each, which suggests the nearest
/// key in `settings`. It shows no values, since one may be a password.
pub(super) fn refuse(unknown: &[SourcedKey], settings: &Value) -> Result<(), Error> {
    let known = paths(settings);
    let nearest = |key| nearest_path(key, &known, normalize).expect("every service has settings");
    let lines: Vec<_> = unknown.iter().map(|it| it.describe(nearest(&it.key))).collect();
    if lines.is_empty() { Ok(()) } else { Err(Error::Unknown(lines)) }
}

impl SourcedKey {
    fn describe(&self, nearest: &str) -> String {
        let (mut key, mut nearest) = (self.key.clone(), nearest.to_owned());
        let place = match &self.source {
            Source::File(path) => format!("in the file {}", path.display()),
            Source::Document(name) => format!("in the variable {name}"),
            Source::Flag if key == "database.url" => "given with --database or --set".into(),
            Source::Flag => "given with --set".into(),
            Source::Variable { prefix } => {
                key.insert_str(0, prefix);
                nearest = format!("{nearest}, or {prefix}{}", normalize(&nearest).to_uppercase());
                "an environment variable".into()
            }
        };
        format!("there is no setting {key} ({place}); the nearest known key is {nearest}")
    }
}

/// Returns the dotted path of every section, list item and setting in `value`.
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
