//! Building blocks for a resource's children. Nothing here does I/O.
//!
//! Manifests are JSON, which reads like the YAML that users know and holds just the fields that
//! the operator means to own. A test reads each one back through Kubernetes' types.

pub(crate) mod job;
pub(crate) mod network;
pub(crate) mod pod;
pub(crate) mod settings;
mod telemetry;
pub(crate) mod workload;

use serde_json::{Value, json};

use crate::{Settings, api::Common, cluster::Kind, owner::Owner};

/// An object as it should be.
#[derive(Clone, Debug)]
pub(crate) struct Manifest {
    pub(crate) kind: Kind,
    pub(crate) name: String,
    pub(crate) body: Value,
}

impl Manifest {
    /// Adds a type and a name to `body`, and takes its nulls out.
    pub(crate) fn new(kind: Kind, name: &str, mut body: Value) -> Self {
        let resource = kind.resource();
        body["apiVersion"] = json!(resource.api_version);
        body["kind"] = json!(resource.kind);
        body["metadata"]["name"] = json!(name);
        drop_nulls(&mut body);
        Self { kind, name: name.into(), body }
    }
}

fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

/// Builds the children of one resource.
#[derive(Clone, Copy)]
pub(crate) struct Builder<'a> {
    pub(crate) owner: &'a Owner,
    pub(crate) spec: Common<'a>,
    pub(crate) operator: &'a Settings,
}

/// A container's port.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Port {
    pub(crate) name: &'static str,
    pub(crate) number: u16,
}

impl Port {
    pub(crate) const fn grpc(number: u16) -> Self {
        Self { name: "grpc", number }
    }

    pub(crate) const fn metrics(number: u16) -> Self {
        Self { name: "metrics", number }
    }

    /// JSON over HTTP, on ordering and query pods alike.
    pub(crate) const REST: Self = Self { name: "rest", number: 2661 };
}
