//! A short way to write `k8s-openapi` objects, most of whose fields are optional, and short names
//! for the modules of their API groups.

pub(crate) use k8s_openapi::api::{
    apps::v1 as apps, autoscaling::v2 as scaling, batch::v1 as batch, core::v1,
    networking::v1 as networking, policy::v1 as policy,
};
pub(crate) use k8s_openapi::apimachinery::pkg::{
    api::resource::Quantity, apis::meta::v1 as meta, util::intstr::IntOrString,
};

/// Builds a struct from the listed fields, and leaves the others at their defaults.
///
/// The syntax is that of a struct literal, and the compiler checks names and types as usual. Each
/// value goes through [`IntoField`], so that it needs no `Some(..)`, `.clone()` or `.into()`:
/// `k8s!(KeyToPath { key: "tls.crt", path, mode: 0o440 })`.
macro_rules! k8s {
    (@value $field:ident) => { $field };
    (@value $field:ident $value:expr) => { $value };
    ($type:ty { $($field:ident $(: $value:expr)?),* $(,)? }) => {{
        let mut object = <$type>::default();
        $(object.$field = $crate::k8s::IntoField::into_field(k8s!(@value $field $($value)?));)*
        object
    }};
}
pub(crate) use k8s;

/// A value that [`k8s!`] can store in a field of type `Field`.
pub(crate) trait IntoField<Field> {
    fn into_field(self) -> Field;
}

/// Implements [`IntoField`] once for each line of the form `[generics] value => field: function`.
macro_rules! conversions {
    ($([$($generics:tt)*] $from:ty => $to:ty: $convert:expr;)*) => {$(
        impl<$($generics)*> IntoField<$to> for $from {
            fn into_field(self) -> $to {
                ($convert)(self)
            }
        }
    )*};
}

conversions! {
    [T] T => T: std::convert::identity;
    [T] T => Option<T>: Some;
    [T: Clone] &T => T: T::clone;
    [T: Clone] &T => Option<T>: |value: &T| Some(value.clone());
    [] &str => String: String::from;
    [] &str => Option<String>: |text: &str| Some(text.into());
    [T, const N: usize] [T; N] => Option<Vec<T>>: |items: Self| Some(items.into());
    [const N: usize] [&str; N] => Option<Vec<String>>: |all: Self| Some(all.map(Into::into).into());
}
