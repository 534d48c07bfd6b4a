//! The resources of `selvage.dev/v1alpha1`. Doc comments here become the text of `kubectl explain`.

mod backup;
mod committer;
mod links;
mod schema;
mod shared;
mod status;
mod subchain;
mod telemetry;

pub use backup::*;
pub use committer::*;
pub use links::*;
pub use schema::definitions;
pub(crate) use schema::without_nulls;
pub use shared::*;
pub use status::*;
pub use subchain::*;
pub use telemetry::*;

/// Set to `"true"` on a resource, this annotation stops all writes but those to its status.
pub const PAUSED: &str = "selvage.dev/paused";

/// The default of a field that is on unless turned off.
fn yes() -> bool {
    true
}

/// Declares a part of a spec: its fields in camel case, each with its default beside it.
macro_rules! section {
    ($(#[$meta:meta])* $name:ident {
        $($(#[$field_meta:meta])* $field:ident: $type:ty = $default:expr,)*
    }) => {
        #[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
        #[derive(schemars::JsonSchema)]
        #[serde(default, rename_all = "camelCase")]
        $(#[$meta])*
        pub struct $name {
            $($(#[$field_meta])* pub $field: $type,)*
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: $default,)* }
            }
        }
    };
}
use section;
