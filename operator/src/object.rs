//! Kubernetes objects of any kind: those that the operator has read, and those that it will write.

use std::sync::Arc;

use kube::api::DynamicObject;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::kind::{Kind, Typed};

/// An object as the API server returned it.
pub(crate) type Object = Arc<DynamicObject>;

/// The desired state of an object. It holds only the fields that the operator sets, because
/// server-side apply makes the operator the owner of every field that it sends.
#[derive(Clone, Debug)]
pub(crate) struct Manifest {
    pub(crate) kind: Kind,
    pub(crate) name: String,
    pub(crate) body: Value,
}

impl Manifest {
    /// Names `object`, and serializes it.
    pub(crate) fn new<K: Typed>(name: &str, mut object: K) -> Self {
        object.meta_mut().name = Some(name.into());
        Self { kind: K::KIND, name: name.into(), body: json!(object) }
    }
}

/// Returns the UID of an object that the API server has stored.
pub(crate) fn uid(object: &DynamicObject) -> String {
    object.metadata.uid.clone().expect("the API server gives every object a UID")
}

/// Returns the status of an object of a built-in kind. It is empty until a controller writes one.
pub(crate) fn typed_status<Status: DeserializeOwned + Default>(object: &DynamicObject) -> Status {
    Option::deserialize(&object.data["status"])
        .expect("the API server validates the status of a built-in kind")
        .unwrap_or_default()
}
