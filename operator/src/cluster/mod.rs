//! The API server, as a pass sees it: reads come from watches, and a write that would change
//! nothing is never sent.

mod cache;
mod kind;

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    sync::Arc,
    time::Duration,
};

use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, DynamicObject, ListParams, Patch, PatchParams, PostParams, Preconditions},
    runtime::reflector::{ObjectRef, Store},
};
use parking_lot::Mutex;
use selvage_telemetry::trace::{self, SpanExt};
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::{error::Error, manifest::Manifest, metrics, owner::OPERATOR};

pub(crate) use self::{
    cache::{Change, Watch},
    kind::Kind,
};

/// The API server's own limit. Past it, the connection is taken for dead.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) type Object = Arc<DynamicObject>;

/// Awaits a request for a limited time. The client sets no limit, and a pass that hung would keep
/// its resource from ever getting another.
pub(crate) async fn answered<T>(call: impl Future<Output = kube::Result<T>>) -> kube::Result<T> {
    timeout(REQUEST_TIMEOUT, call).await.map_err(|late| kube::Error::Service(late.into()))?
}

/// One namespace of a cluster, or all of them.
pub(crate) struct Cluster {
    client: Client,
    stores: HashMap<Kind, Store<DynamicObject>>,
    /// The Secrets and ConfigMaps that have been read, whose watches carry no contents.
    contents: Mutex<HashMap<ObjectRef<DynamicObject>, Object>>,
    /// By uid, a digest of what was last applied to an object and of how that left it.
    applied: Mutex<HashMap<String, u64>>,
    hasher: RandomState,
}

impl Cluster {
    /// An empty view, and the watches that fill it.
    pub(crate) fn new(client: Client, namespace: Option<&str>) -> (Self, Vec<Watch>) {
        let watches: Vec<_> =
            Kind::all().map(|kind| Watch::new(&client, namespace, kind)).collect();
        let stores = watches.iter().map(|watch| (watch.kind(), watch.store())).collect();
        let (contents, applied, hasher) = Default::default();
        (Self { client, stores, contents, applied, hasher }, watches)
    }

    pub(crate) fn store(&self, kind: Kind) -> &Store<DynamicObject> {
        &self.stores[&kind]
    }

    pub(crate) fn within<'a>(&'a self, namespace: &'a str) -> Namespace<'a> {
        Namespace { cluster: self, name: namespace, trace: None }
    }

    /// Drops what is remembered of an object that has gone.
    pub(crate) fn forget(&self, kind: Kind, object: &DynamicObject) {
        self.contents.lock().remove(&ObjectRef::from_obj_with(object, kind.resource()));
        self.applied.lock().remove(&object.uid().unwrap_or_default());
    }

    /// Status changes leave this as it is, and any edit changes it.
    fn digest(&self, manifest: &Manifest, object: &DynamicObject) -> u64 {
        let meta = &object.metadata;
        let version = meta.resource_version.as_ref().filter(|_| meta.generation.is_none());
        let owners: Vec<_> = object.owner_references().iter().map(|owner| &owner.uid).collect();
        let state = (meta.generation, version, &meta.labels, &meta.annotations, owners);
        self.hasher.hash_one((&manifest.body, state))
    }
}

/// One namespace's objects.
#[derive(Clone, Copy)]
pub(crate) struct Namespace<'a> {
    cluster: &'a Cluster,
    name: &'a str,
    /// The span of the pass that makes the requests, if it is sampled.
    pub(crate) trace: Option<trace::Context>,
}

impl Namespace<'_> {
    /// What the watch has last seen of an object.
    pub(crate) fn cached(self, kind: Kind, name: &str) -> Option<Object> {
        self.cluster.store(kind).get(&self.key(kind, name))
    }

    /// What the watch has last seen of the objects that pass a test, by name.
    pub(crate) fn find(self, kind: Kind, test: impl Fn(&DynamicObject) -> bool) -> Vec<Object> {
        let here = |object: &DynamicObject| object.metadata.namespace.as_deref() == Some(self.name);
        let mut found =
            self.cluster.store(kind).state_filter(|object| here(object) && test(object));
        found.sort_by(|a, b| a.metadata.name.cmp(&b.metadata.name));
        found
    }

    /// A whole object, fetched only if it has changed since the last time.
    pub(crate) async fn read(self, kind: Kind, name: &str) -> Result<Option<Object>, Error> {
        let known = self.cluster.contents.lock().get(&self.key(kind, name)).cloned();
        if let (Some(known), Some(seen)) = (known, self.cached(kind, name))
            && known.metadata.resource_version == seen.metadata.resource_version
        {
            return Ok(Some(known));
        }
        Ok(self.fetch(kind, name).await?.map(|object| self.remember(kind, object)))
    }

    /// An object as it is now.
    pub(crate) async fn fetch(
        self,
        kind: Kind,
        name: &str,
    ) -> Result<Option<DynamicObject>, Error> {
        self.request("read", kind, name, self.api(kind).get_opt(name)).await
    }

    /// The objects with those labels, as they are now.
    pub(crate) async fn list(
        self,
        kind: Kind,
        selector: &str,
    ) -> Result<Vec<DynamicObject>, Error> {
        let params = ListParams::default().labels(selector);
        Ok(self.request("list", kind, selector, self.api(kind).list(&params)).await?.items)
    }

    /// The object, if neither it nor its manifest has changed since that was applied.
    pub(crate) fn up_to_date(self, manifest: &Manifest) -> Option<Object> {
        let object = self.cached(manifest.kind, &manifest.name)?;
        let last = self.cluster.applied.lock().get(&object.uid()?).copied();
        (last == Some(self.cluster.digest(manifest, &object))).then_some(object)
    }

    /// Server-side apply, which takes back any field that another has changed.
    pub(crate) async fn apply(self, manifest: &Manifest) -> Result<Object, Error> {
        let params = PatchParams::apply(OPERATOR).force();
        let patch = Patch::Apply(&manifest.body);
        let object = self.patch(manifest.kind, &manifest.name, &params, patch).await?;
        let digest = self.cluster.digest(manifest, &object);
        self.cluster.applied.lock().insert(object.uid().unwrap_or_default(), digest);
        Ok(Arc::new(object))
    }

    /// Makes `manager` an owner of the fields in `manifest`, provided that `seen` is current.
    pub(crate) async fn share(
        self,
        mut manifest: Manifest,
        seen: &DynamicObject,
        manager: &str,
    ) -> Result<(), Error> {
        manifest.body["metadata"]["resourceVersion"] = json!(seen.metadata.resource_version);
        let params = PatchParams::apply(manager);
        self.patch(manifest.kind, &manifest.name, &params, Patch::Apply(&manifest.body)).await?;
        Ok(())
    }

    /// Creates an object that must never be overwritten by one made from an old view.
    pub(crate) async fn create(self, manifest: Manifest) -> Result<Object, Error> {
        let Manifest { kind, name, body } = manifest;
        let object = serde_json::from_value(body).expect("a manifest has valid metadata");
        let params = PostParams { field_manager: Some(OPERATOR.into()), dry_run: false };
        metrics::wrote("create");
        let created =
            self.request("create", kind, &name, self.api(kind).create(&params, &object)).await?;
        Ok(self.remember(kind, created))
    }

    /// A merge patch, provided that `seen` is current.
    pub(crate) async fn amend(
        self,
        kind: Kind,
        seen: &DynamicObject,
        mut changes: Value,
    ) -> Result<Object, Error> {
        changes["metadata"]["resourceVersion"] = json!(seen.metadata.resource_version);
        let params = PatchParams::apply(OPERATOR);
        let object = self.patch(kind, &seen.name_any(), &params, Patch::Merge(&changes)).await?;
        Ok(self.remember(kind, object))
    }

    /// Deletes `seen`, and never a later object of the same name.
    pub(crate) async fn delete(
        self,
        kind: Kind,
        seen: &DynamicObject,
        params: DeleteParams,
    ) -> Result<(), Error> {
        let params =
            params.preconditions(Preconditions { uid: seen.uid(), resource_version: None });
        let name = seen.name_any();
        metrics::wrote("delete");
        self.request("delete", kind, &name, self.api(kind).delete_opt(&name, &params))
            .await
            .map(drop)
    }

    /// Replaces a resource's status, provided that `seen` is current.
    pub(crate) async fn report(
        self,
        kind: Kind,
        seen: &DynamicObject,
        status: Value,
    ) -> Result<(), Error> {
        let name = seen.name_any();
        let mut body = Manifest::new(kind, &name, json!({ "status": status })).body;
        body["metadata"]["resourceVersion"] = json!(seen.metadata.resource_version);
        let params = PatchParams::apply(OPERATOR).force();
        metrics::wrote("status");
        let (api, patch) = (self.api(kind), Patch::Apply(&body));
        self.request("report on", kind, &name, api.patch_status(&name, &params, &patch))
            .await
            .map(drop)
    }

    async fn patch(
        self,
        kind: Kind,
        name: &str,
        params: &PatchParams,
        patch: Patch<&Value>,
    ) -> Result<DynamicObject, Error> {
        metrics::wrote("patch");
        self.request("write", kind, name, self.api(kind).patch(name, params, &patch)).await
    }

    async fn request<T>(
        self,
        verb: &'static str,
        kind: Kind,
        name: &str,
        call: impl Future<Output = kube::Result<T>>,
    ) -> Result<T, Error> {
        let span = self.trace.map(|pass| pass.child("operator.request"));
        let answer = answered(call).await;
        if let Some(span) = span {
            span.text("selvage.request", &format!("{verb} {kind} {name}"));
            match &answer {
                Ok(_) => {}
                // The server's message may quote the object, which may be a Secret.
                Err(kube::Error::Api(status)) => span.fail(format!("status {}", status.code)),
                Err(_) => span.fail("no answer"),
            }
        }
        answer.map_err(|error| Error::request(verb, kind, name, error))
    }

    fn remember(self, kind: Kind, mut object: DynamicObject) -> Object {
        object.metadata.managed_fields = None;
        let object = Arc::new(object);
        if matches!(kind, Kind::Secret | Kind::ConfigMap) {
            let key = self.key(kind, &object.name_any());
            self.cluster.contents.lock().insert(key, Arc::clone(&object));
        }
        object
    }

    fn key(self, kind: Kind, name: &str) -> ObjectRef<DynamicObject> {
        ObjectRef::new_with(name, kind.resource()).within(self.name)
    }

    fn api(self, kind: Kind) -> Api<DynamicObject> {
        Api::namespaced_with(self.cluster.client.clone(), self.name, &kind.resource())
    }
}
