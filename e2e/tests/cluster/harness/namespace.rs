//! A test's own namespace, with helpers that write objects in it and wait for them.

use std::{
    collections::{BTreeMap, BTreeSet},
    process::Command,
    time::{Duration, Instant},
};

use base64::{Engine, engine::general_purpose::STANDARD};
use http::{Method, Request, StatusCode};
use kube::{Client, Config, client::Body};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{SYSTEM, condition, holds, name, run, until};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(40);

/// A namespace that enforces the `restricted` profile. Dropping it deletes it. If the test has
/// failed, its objects and logs are printed first.
pub(crate) struct Namespace {
    pub(crate) name: String,
    pub(crate) server: Server,
    started: Instant,
}

/// A client of the API server.
#[derive(Clone)]
pub(crate) struct Server(Client);

impl Server {
    pub(crate) async fn send(
        &self,
        request: http::request::Builder,
        body: &Value,
    ) -> Result<(StatusCode, Vec<u8>), String> {
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        let exchange = async {
            let (head, body) =
                self.0.send(request.body(Body::from(body)).unwrap()).await?.into_parts();
            kube::Result::<_>::Ok((head.status, body.collect_bytes().await?.to_vec()))
        };
        let answer = timeout(REQUEST_TIMEOUT, exchange).await.map_err(|error| error.to_string())?;
        answer.map_err(|error| error.to_string())
    }

    /// Sends a request, and repeats it while the server is overloaded or failing. All requests sent
    /// this way are idempotent.
    async fn call(
        &self,
        method: Method,
        path: String,
        media: &str,
        body: &Value,
    ) -> Result<Value, String> {
        let (status, body) = until(&format!("an answer to {method} {path}"), async || {
            let request = Request::builder().method(&method).uri(&path);
            let (status, body) = self.send(request.header("content-type", media), body).await?;
            holds(!status.is_server_error() && status != 429, status).map(|()| (status, body))
        })
        .await;
        let answer: Value = serde_json::from_slice(&body).map_err(|error| error.to_string())?;
        holds(status.is_success(), answer["message"].as_str().unwrap_or_default()).map(|()| answer)
    }
}

impl Namespace {
    pub(crate) async fn new(purpose: &str) -> Self {
        let namespace = Self::existing(&format!("e2e-{purpose}-{}", std::process::id())).await;
        let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
        let metadata = json!({"name": namespace.name, "labels": labels});
        namespace
            .apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}))
            .await;
        namespace.until("serviceaccounts", "default", |_| true).await;
        namespace.admit_the_api_server().await;
        namespace
    }

    /// Opens the REST ports to the API server, through which [`super::Ledger`] sends its requests.
    /// In a cluster that enforces NetworkPolicies, the operator's own policies would refuse it.
    pub(crate) async fn admit_the_api_server(&self) {
        let path = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/kubernetes";
        let slice =
            self.server.call(Method::GET, path.into(), "application/json", &Value::Null).await;
        let cidr =
            format!("{}/32", slice.unwrap()["endpoints"][0]["addresses"][0].as_str().unwrap());
        let serves_rest = json!({"key": "app.kubernetes.io/component", "operator": "In", "values": ["ordering", "query"]});
        let spec = json!({
            "podSelector": {"matchExpressions": [serves_rest]},
            "ingress": [{"from": [{"ipBlock": {"cidr": cidr}}], "ports": [{"port": 2661}]}],
        });
        self.apply(json!({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": "api-server"}, "spec": spec})).await;
    }

    /// Creates a namespace whose quota allows no pods and no claims.
    pub(crate) async fn without_pods(purpose: &str) -> Self {
        let namespace = Self::new(purpose).await;
        let spec = json!({"hard": {"pods": 0, "persistentvolumeclaims": 0}});
        let metadata = json!({"name": "nothing"});
        namespace.apply(json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": spec})).await;
        namespace
            .until("resourcequotas", "nothing", |quota| quota["status"]["used"].is_object())
            .await;
        namespace
    }

    /// Returns the operator's namespace, which is not deleted when it is dropped.
    pub(crate) async fn system() -> Self {
        Self::existing(SYSTEM).await
    }

    async fn existing(name: &str) -> Self {
        let mut config = Config::infer().await.expect("KUBECONFIG must name a cluster");
        config.default_retry = false;
        Self {
            name: name.into(),
            server: Server(config.try_into().unwrap()),
            started: Instant::now(),
        }
    }

    /// Prints the step that the test starts next.
    pub(crate) fn step(&self, what: &str) {
        println!("{:>4} s  {what}", self.started.elapsed().as_secs());
    }

    pub(crate) fn path(&self, plural: &str) -> String {
        let group = match plural {
            "namespaces" => return "/api/v1/namespaces".into(),
            "nodes" => return "/api/v1/nodes".into(),
            "storageclasses" => return "/apis/storage.k8s.io/v1/storageclasses".into(),
            "subchains" | "committers" => "apis/selvage.dev/v1alpha1",
            "deployments" | "statefulsets" => "apis/apps/v1",
            "horizontalpodautoscalers" => "apis/autoscaling/v2",
            "poddisruptionbudgets" => "apis/policy/v1",
            "networkpolicies" => "apis/networking.k8s.io/v1",
            _ => "api/v1",
        };
        format!("/{group}/namespaces/{}/{plural}", self.name)
    }

    pub(crate) async fn try_apply(&self, object: Value) -> Result<Value, String> {
        let kind = object["kind"].as_str().unwrap().to_lowercase().replace("policy", "policie");
        let path = self.path(&format!("{kind}{}", if kind.ends_with('s') { "es" } else { "s" }));
        let path = format!("{path}/{}?fieldManager=e2e&force=true", name(&object));
        self.server.call(Method::PATCH, path, "application/apply-patch+yaml", &object).await
    }

    pub(crate) async fn apply(&self, object: Value) {
        self.try_apply(object).await.unwrap();
    }

    pub(crate) async fn try_patch(
        &self,
        plural: &str,
        name: &str,
        patch: Value,
    ) -> Result<Value, String> {
        let path = format!("{}/{name}", self.path(plural));
        self.server.call(Method::PATCH, path, "application/merge-patch+json", &patch).await
    }

    pub(crate) async fn patch(&self, plural: &str, name: &str, patch: Value) {
        self.try_patch(plural, name, patch).await.unwrap();
    }

    pub(crate) async fn get(&self, plural: &str, name: &str) -> Result<Value, String> {
        let path = format!("{}/{name}", self.path(plural));
        self.server.call(Method::GET, path, "application/json", &Value::Null).await
    }

    pub(crate) async fn list(&self, plural: &str, labels: &str) -> Vec<Value> {
        let path = format!("{}?labelSelector={labels}", self.path(plural));
        let list = self.server.call(Method::GET, path, "application/json", &Value::Null).await;
        serde_json::from_value(list.unwrap()["items"].take()).unwrap()
    }

    /// Runs kubectl here, with the words in `command` and then `more`.
    pub(crate) async fn try_kubectl(&self, command: &str, more: &[&str]) -> Result<String, String> {
        let words = ["--namespace", &self.name].into_iter().chain(command.split_whitespace());
        run("kubectl", &words.chain(more.iter().copied()).collect::<Vec<_>>(), b"").await
    }

    pub(crate) async fn kubectl(&self, command: &str) -> String {
        self.try_kubectl(command, &[]).await.unwrap()
    }

    /// Applies an object as a user does, with `kubectl apply`.
    pub(crate) async fn kubectl_apply(&self, object: &Value) {
        let arguments = ["--namespace", &self.name, "apply", "--filename", "-"];
        run("kubectl", &arguments, object.to_string().as_bytes()).await.unwrap();
    }

    /// Waits until an object passes `test`, and returns it.
    pub(crate) async fn until(
        &self,
        plural: &str,
        name: &str,
        test: impl Fn(&Value) -> bool,
    ) -> Value {
        until(&format!("{plural}/{name}"), async || {
            let object = self.get(plural, name).await?;
            holds(test(&object), &object["status"]).map(|()| object)
        })
        .await
    }

    pub(crate) async fn until_gone(&self, plural: &str, name: &str) {
        until(&format!("the end of {plural}/{name}"), async || {
            match self.get(plural, name).await {
                Ok(object) => Err(object["status"].to_string()),
                Err(message) => holds(message.contains("not found"), message),
            }
        })
        .await;
    }

    /// Waits until a resource's current spec is Ready, and returns its status.
    pub(crate) async fn ready(&self, plural: &str, name: &str) -> Value {
        self.until(plural, name, |it| condition(it, "Ready")["status"] == "True").await["status"]
            .take()
    }

    /// Waits until the condition `Ready` or `VolumesSized` has that reason, and returns its
    /// message.
    pub(crate) async fn reason(&self, plural: &str, name: &str, reason: &str) -> String {
        let message = |resource: &Value| {
            let conditions = ["Ready", "VolumesSized"].map(|kind| condition(resource, kind));
            let found = conditions.into_iter().find(|condition| condition["reason"] == reason)?;
            found["message"].as_str().map(String::from)
        };
        message(&self.until(plural, name, |resource| message(resource).is_some()).await).unwrap()
    }

    /// Returns the name, UID and restart count of each pod with those labels that is not being
    /// deleted. Two results are equal if no pod was replaced or restarted in between.
    pub(crate) async fn pods(&self, labels: &str) -> BTreeSet<String> {
        let describe = |pod: &Value| {
            let restarts = &pod["status"]["containerStatuses"][0]["restartCount"];
            format!("{} {} {restarts}", name(pod), pod["metadata"]["uid"])
        };
        let pods = self.list("pods", labels).await;
        pods.iter()
            .filter(|pod| pod["metadata"]["deletionTimestamp"].is_null())
            .map(describe)
            .collect()
    }

    pub(crate) async fn secret(&self, name: &str) -> BTreeMap<String, String> {
        let secret = self.until("secrets", name, |_| true).await;
        let decode = |value: &Value| STANDARD.decode(value.as_str().unwrap()).unwrap();
        let data = secret["data"].as_object().unwrap().iter();
        data.map(|(key, value)| (key.clone(), String::from_utf8_lossy(&decode(value)).into()))
            .collect()
    }

    pub(crate) async fn put_secret<K: Into<String>, V: AsRef<[u8]>>(
        &self,
        name: &str,
        files: impl IntoIterator<Item = (K, V)>,
    ) {
        let data: Value =
            files.into_iter().map(|(key, value)| (key, STANDARD.encode(value))).collect();
        self.apply(
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "data": data}),
        )
        .await;
    }

    /// Creates a copy of the default StorageClass that does or does not allow expansion, and
    /// returns its name.
    pub(crate) async fn storage_class(&self, expandable: bool) -> &'static str {
        let name = if expandable { "e2e-expandable" } else { "e2e-fixed" };
        let is_default = |class: &Value| {
            class["metadata"]["annotations"]["storageclass.kubernetes.io/is-default-class"]
                == "true"
        };
        let mut class = self.list("storageclasses", "").await.into_iter().find(is_default).unwrap();
        class["apiVersion"] = json!("storage.k8s.io/v1");
        class["kind"] = json!("StorageClass");
        class["metadata"] = json!({ "name": name });
        class["allowVolumeExpansion"] = json!(expandable);
        self.apply(class).await;
        name
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        let kubectl = |command: &str| {
            let mut kubectl = Command::new("kubectl");
            let output =
                kubectl.args(["--namespace", &self.name]).args(command.split(' ')).output();
            output
                .map(|output| String::from_utf8_lossy(&output.stdout).into_owned())
                .unwrap_or_default()
        };
        if std::thread::panicking() {
            println!("{}", kubectl("get selvage,pods,pvc --output wide"));
            println!("{}", kubectl("events --types Warning"));
            for pod in kubectl("get pods --output name").lines() {
                let before = kubectl(&format!("logs --tail 10 --previous {pod}"));
                println!("==== {pod}\n{before}{}", kubectl(&format!("logs --tail 40 {pod}")));
            }
            let operator =
                format!("logs --namespace {SYSTEM} --tail 60 deployment/selvage-operator");
            println!("==== the operator\n{}", kubectl(&operator));
        }
        if self.name != SYSTEM {
            self.step("done");
            kubectl(&format!("delete namespace {} --wait=false", self.name));
        }
    }
}
