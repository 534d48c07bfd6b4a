//! The operator's client for the API server. Reads come from caches that watches keep up to date,
//! and a write that would change nothing is not sent.

mod cache;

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
use selvage_telemetry::trace;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{sync::OnceCell, time::timeout};

use self::cache::Changes;
use crate::{
    error::{Error, Result},
    kind::{Kind, Typed},
    metrics,
    object::{Manifest, Object, uid},
    owner::OPERATOR,
};

/// The API server's own limit on the duration of a request. If no response has come by then, the
/// connection is assumed to be dead.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);

/// Awaits a request for at most `REQUEST_TIMEOUT`. The client has no timeout of its own, and a
/// reconciliation that hung would block every later one for the same resource.
pub(crate) async fn with_timeout<T>(
    call: impl Future<Output = kube::Result<T>>,
) -> kube::Result<T> {
    timeout(REQUEST_TIMEOUT, call).await.map_err(|late| kube::Error::Service(late.into()))?
}

/// The cached objects of one namespace, or of the whole cluster.
pub(crate) struct Cluster {
    client: Client,
    stores: HashMap<Kind, Store<DynamicObject>>,
    /// The Secrets and ConfigMaps that have been read in full. Their watches carry only metadata.
    contents: Mutex<HashMap<ObjectRef<DynamicObject>, Object>>,
    /// For each object's UID, a hash of the manifest that was last applied and of the resulting
    /// object.
    applied: Mutex<HashMap<String, u64>>,
    hasher: RandomState,
    token_issuer: OnceCell<String>,
}

impl Cluster {
    /// Returns empty caches, and the watches that must be polled to fill them.
    pub(crate) fn new(client: Client, namespace: Option<&str>) -> (Self, Vec<(Kind, Changes)>) {
        let watch = |&kind: &Kind| {
            let (store, changes) = cache::watch(&client, namespace, kind);
            ((kind, store), (kind, changes))
        };
        let (stores, watches) = Kind::ALL.iter().map(watch).unzip();
        let (contents, applied, hasher, token_issuer) = Default::default();
        (Self { client, stores, contents, applied, hasher, token_issuer }, watches)
    }

    pub(crate) fn store(&self, kind: Kind) -> &Store<DynamicObject> {
        &self.stores[&kind]
    }

    pub(crate) fn namespace<'a>(&'a self, namespace: &'a str) -> Namespace<'a> {
        Namespace { cluster: self, name: namespace, trace: None }
    }

    /// Drops everything that is remembered about a deleted object.
    pub(crate) fn forget(&self, kind: Kind, object: &DynamicObject) {
        self.contents.lock().remove(&ObjectRef::from_obj_with(object, kind.resource()));
        self.applied.lock().remove(&uid(object));
    }

    /// Hashes a manifest together with the object's version. An edit of the object changes the
    /// hash, but an update of its status does not.
    fn digest(&self, manifest: &Manifest, object: &DynamicObject) -> u64 {
        let meta = &object.metadata;
        let version = meta.resource_version.as_ref().filter(|_| meta.generation.is_none());
        let owners: Vec<_> = object.owner_references().iter().map(|owner| &owner.uid).collect();
        let state = (meta.generation, version, &meta.labels, &meta.annotations, owners);
        self.hasher.hash_one((&manifest.body, state))
    }
}

/// Reads and writes the objects of one namespace.
#[derive(Clone, Copy)]
pub(crate) struct Namespace<'a> {
    cluster: &'a Cluster,
    name: &'a str,
    /// The span of the reconciliation that makes the requests, if it is sampled.
    pub(crate) trace: Option<trace::Context>,
}

impl Namespace<'_> {
    /// Returns an object from the cache.
    pub(crate) fn cached(self, kind: Kind, name: &str) -> Option<Object> {
        self.cluster.store(kind).get(&self.key(kind, name))
    }

    /// Returns the cached objects that pass `test`, sorted by name.
    pub(crate) fn find(self, kind: Kind, test: impl Fn(&DynamicObject) -> bool) -> Vec<Object> {
        let here = |object: &DynamicObject| object.metadata.namespace.as_deref() == Some(self.name);
        let mut found =
            self.cluster.store(kind).state_filter(|object| here(object) && test(object));
        found.sort_by(|a, b| a.metadata.name.cmp(&b.metadata.name));
        found
    }

    /// Returns a Secret or ConfigMap with its contents. It calls the API server only if the object
    /// has changed since the last read.
    pub(crate) async fn read(self, kind: Kind, name: &str) -> Result<Option<Object>> {
        let known = self.cluster.contents.lock().get(&self.key(kind, name)).cloned();
        if let (Some(known), Some(seen)) = (known, self.cached(kind, name))
            && known.metadata.resource_version == seen.metadata.resource_version
        {
            return Ok(Some(known));
        }
        Ok(self.fetch(kind, name).await?.map(|object| self.remember(kind, object)))
    }

    /// Reads an object from the API server, bypassing the cache.
    pub(crate) async fn fetch(self, kind: Kind, name: &str) -> Result<Option<DynamicObject>> {
        self.request("read", kind, name, self.api(kind).get_opt(name)).await
    }

    /// Lists the objects that match a label selector from the API server, bypassing the cache.
    pub(crate) async fn list(self, kind: Kind, selector: &str) -> Result<Vec<DynamicObject>> {
        let params = ListParams::default().labels(selector);
        Ok(self.request("list", kind, selector, self.api(kind).list(&params)).await?.items)
    }

    /// Returns the cached object if applying `manifest` would change nothing, which is when neither
    /// has changed since the last apply.
    pub(crate) fn up_to_date(self, manifest: &Manifest) -> Option<Object> {
        let object = self.cached(manifest.kind, &manifest.name)?;
        let last = self.cluster.applied.lock().get(&uid(&object)).copied();
        (last == Some(self.cluster.digest(manifest, &object))).then_some(object)
    }

    /// Writes a manifest with server-side apply. It takes back any field that another manager has
    /// changed.
    pub(crate) async fn apply(self, manifest: &Manifest) -> Result<Object> {
        let params = PatchParams::apply(OPERATOR).force();
        let patch = Patch::Apply(&manifest.body);
        let object = self.patch(manifest.kind, &manifest.name, &params, patch).await?;
        let digest = self.cluster.digest(manifest, &object);
        self.cluster.applied.lock().insert(uid(&object), digest);
        Ok(Arc::new(object))
    }

    /// Makes `manager` a second owner of a Deployment's `replicas`, at its current value. Fails if
    /// `seen` is outdated.
    pub(crate) async fn share_replicas(self, seen: &DynamicObject, manager: &str) -> Result<()> {
        // A typed `DeploymentSpec` always has a selector and a template, and would claim those too.
        let spec = json!({"replicas": seen.data["spec"]["replicas"]});
        let body = partial(Kind::Deployment, seen, "spec", spec);
        let params = PatchParams::apply(manager);
        self.patch(Kind::Deployment, &seen.name_any(), &params, Patch::Apply(&body)).await.map(drop)
    }

    /// Creates an object, and fails if it exists. Use it for objects that must never be overwritten
    /// because the cache was outdated.
    pub(crate) async fn create(self, manifest: Manifest) -> Result<Object> {
        let Manifest { kind, name, body } = manifest;
        let object = serde_json::from_value(body).expect("a manifest has valid metadata");
        let params = PostParams { field_manager: Some(OPERATOR.into()), dry_run: false };
        metrics::count_write("create");
        let created =
            self.request("create", kind, &name, self.api(kind).create(&params, &object)).await?;
        Ok(self.remember(kind, created))
    }

    /// Sends the fields that are set in `changes` as a JSON merge patch. Fails if `seen` is
    /// outdated.
    pub(crate) async fn merge<K: Typed>(self, seen: &DynamicObject, changes: K) -> Result<Object> {
        self.merge_json(K::KIND, seen, json!(changes)).await
    }

    /// Does the same as [`Self::merge`] with a patch in JSON, in which null removes a field.
    pub(crate) async fn merge_json(
        self,
        kind: Kind,
        seen: &DynamicObject,
        mut changes: Value,
    ) -> Result<Object> {
        changes["metadata"]["resourceVersion"] = json!(seen.resource_version());
        let params = PatchParams::apply(OPERATOR);
        let object = self.patch(kind, &seen.name_any(), &params, Patch::Merge(&changes)).await?;
        Ok(self.remember(kind, object))
    }

    /// Returns the claim `iss` of the tokens that the cluster issues to ServiceAccounts. It asks the
    /// API server only once. Kubernetes lets every ServiceAccount read that document.
    pub(crate) async fn token_issuer(self) -> kube::Result<String> {
        #[derive(Deserialize)]
        struct Discovery {
            issuer: String,
        }
        let ask = async {
            let request = http::Request::get("/.well-known/openid-configuration").body(Vec::new());
            let request = request.map_err(kube::Error::HttpError)?;
            let discovery: Discovery = with_timeout(self.cluster.client.request(request)).await?;
            Ok(discovery.issuer)
        };
        self.cluster.token_issuer.get_or_try_init(|| ask).await.cloned()
    }

    /// Deletes `seen`. A precondition on its UID protects a newer object with the same name.
    pub(crate) async fn delete(
        self,
        kind: Kind,
        seen: &DynamicObject,
        params: DeleteParams,
    ) -> Result<()> {
        let params =
            params.preconditions(Preconditions { uid: seen.uid(), resource_version: None });
        let name = seen.name_any();
        metrics::count_write("delete");
        self.request("delete", kind, &name, self.api(kind).delete_opt(&name, &params)).await?;
        Ok(())
    }

    /// Replaces a resource's status. Fails if `seen` is outdated.
    pub(crate) async fn write_status(
        self,
        kind: Kind,
        seen: &DynamicObject,
        status: Value,
    ) -> Result<()> {
        let (name, body) = (seen.name_any(), partial(kind, seen, "status", status));
        let params = PatchParams::apply(OPERATOR).force();
        metrics::count_write("status");
        let (api, patch) = (self.api(kind), Patch::Apply(&body));
        let call = api.patch_status(&name, &params, &patch);
        self.request("write the status of", kind, &name, call).await.map(drop)
    }

    async fn patch(
        self,
        kind: Kind,
        name: &str,
        params: &PatchParams,
        patch: Patch<&Value>,
    ) -> Result<DynamicObject> {
        metrics::count_write("patch");
        self.request("write", kind, name, self.api(kind).patch(name, params, &patch)).await
    }

    /// Awaits a request with a timeout, and records a span for it if the reconciliation is traced.
    async fn request<T>(
        self,
        verb: &'static str,
        kind: Kind,
        name: &str,
        call: impl Future<Output = kube::Result<T>>,
    ) -> Result<T> {
        let span = self.trace.map(|parent| parent.child("operator.request"));
        let answer = with_timeout(call).await;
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

    /// Caches the contents of a Secret or ConfigMap for [`Self::read`].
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

/// Returns a body for server-side apply that sets one top-level field of `seen`. The server refuses
/// it if `seen` is outdated.
fn partial(kind: Kind, seen: &DynamicObject, field: &str, value: Value) -> Value {
    let mut object = DynamicObject::new(&seen.name_any(), &kind.resource());
    object.metadata.resource_version = seen.resource_version();
    json!(object.data(Value::from_iter([(field, value)])))
}
