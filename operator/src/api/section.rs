//! Helpers that give the fields of a spec their defaults.

/// Returns the default of a boolean field that is true unless the user sets it to false.
pub(super) fn yes() -> bool {
    true
}

/// Declares a struct of a spec or status. Its fields are serialized in camel case, and each has its
/// default after the `=`.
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
pub(super) use section;
