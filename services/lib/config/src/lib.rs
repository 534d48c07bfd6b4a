//! Every service's settings and their defaults, with Fabric-X's key names and ports.
//!
//! The operator writes its configuration files from these same types. A file overrides a service's
//! [`Default`] key by key, so setting one key of a section keeps that service's defaults for the
//! others.
//!
//! Internal to Selvage: the keys are stable, but this crate's Rust API may change in any release.

mod archive;
mod committer;
mod database;
mod history;
mod links;
mod network;
mod openid;
mod ordering;
pub mod settings;
mod values;

pub use archive::*;
pub use committer::*;
pub use database::*;
pub use history::*;
pub use links::*;
pub use network::*;
pub use openid::*;
pub use ordering::*;
pub use values::*;

/// Declares a section of settings as a struct with a default for each field. Its keys are the field
/// names in kebab case.
macro_rules! section {
    ($(#[$doc:meta])* $name:ident {
        $($(#[$field_doc:meta])* $field:ident: $type:ty = $default:expr,)*
    }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
        #[serde(default, rename_all = "kebab-case")]
        pub struct $name {
            $($(#[$field_doc])* pub $field: $type,)*
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: $default,)* }
            }
        }
    };
}
use section;

section! {
    /// The log level and format.
    Logging {
        /// A level, or levels by module as in `info:selvage_vc=debug`.
        #[serde(rename = "logSpec")]
        log_spec: String = "info".into(),
        /// `json` for one JSON object per line. Anything else gives text.
        format: String = "text".into(),
    }
}

/// Which code signs and verifies batches of P-256 signatures. The choice affects speed, and never the
/// results.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum P256Implementation {
    /// Selvage's fastest code for this processor, if it passes its self-test.
    Auto,
    /// Only the library aws-lc-rs.
    Library,
}
