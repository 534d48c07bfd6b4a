//! Every service's settings and their defaults, under Fabric-X's key names and ports.
//!
//! The operator writes these same types. A file is read over a service's [`Default`], key by key,
//! so naming one key of a section keeps that service's defaults for the others.
//!
//! Internal to Selvage: the keys are stable, this crate's Rust API is not.

mod committer;
mod database;
mod links;
mod network;
mod ordering;
pub mod settings;
mod values;

pub use committer::*;
pub use database::*;
pub use links::*;
pub use network::*;
pub use ordering::*;
pub use values::*;

/// Declares a section of settings: its keys in kebab case, each with its default beside it.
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
    /// What is logged, and how.
    Logging {
        /// A level, or levels by module as in `info:selvage_vc=debug`.
        #[serde(rename = "logSpec")]
        log_spec: String = "info".into(),
        /// `json` for one JSON object per line. Anything else gives text.
        format: String = "text".into(),
    }
}
