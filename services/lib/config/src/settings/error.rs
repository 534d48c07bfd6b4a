//! The errors of loading settings.

use std::{io, path::PathBuf};

/// Why a service's settings cannot be loaded.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The settings file cannot be opened.
    #[error("cannot read the settings in {0}")]
    File(PathBuf, #[source] io::Error),
    /// The named file or variable is not valid YAML, or has a value of the wrong type.
    #[error("cannot read the settings in {0}")]
    Yaml(String, #[source] Box<serde_saphyr::Error>),
    /// The text for the named key or variable does not suit the setting's type.
    #[error("{0}: {1}")]
    Text(String, TextError),
    /// A value is not allowed for its setting.
    #[error("{}: {}", .0.path(), .0.inner())]
    Value(serde_path_to_error::Error<serde_json::Error>),
    /// Some keys are not settings. Each has a line of its own in the message.
    #[error("{}", .0.join("\n"))]
    Unknown(Vec<String>),
    /// A single-valued key was given as a section.
    #[error("{0} takes one value, and has no keys under it")]
    NotASection(String),
    /// The named key selects a cryptographic provider other than the software one.
    #[error("{0} asks for the provider {1}, and Selvage offers only SW")]
    Provider(String, String),
    /// The named HTTP listener has settings, but no address.
    #[error("{0}.endpoint must say where to listen")]
    NoEndpoint(&'static str),
    /// The named HTTP listener has a rate limit, which would have no effect.
    #[error(
        "{0}.rate-limit would limit nothing, since rate-limit is for gRPC calls; \
         to limit REST requests, give the API keys a rate limit"
    )]
    HttpRateLimit(&'static str),
}

/// Why text cannot be the value of a setting.
#[derive(Debug, thiserror::Error)]
pub enum TextError {
    /// The setting is a boolean.
    #[error("{0:?} is neither true nor false")]
    Boolean(String),
    /// The setting is a number.
    #[error("{0:?} is not a number such as 100000 or 100_000")]
    Number(String),
    /// The key names a whole section.
    #[error("this is a section; name one of its keys")]
    Section,
}
