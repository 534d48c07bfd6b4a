//! Helpers for the tests. They use only what a user has: the API server, kubectl and helm.

mod identity;
mod ledger;
mod load;
mod namespace;

use std::{
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use serde_json::{Value, json};
use tokio::{
    io::AsyncWriteExt,
    process::Command,
    time::{Instant, sleep},
};

pub(crate) use self::{ledger::Ledger, load::Load, namespace::Namespace};

/// The namespace in which the chart is installed.
pub(crate) const SYSTEM: &str = "selvage-system";
/// How long a test waits for something before it fails.
const WAIT_TIMEOUT: Duration = Duration::from_secs(300);

/// Returns the `electionTimeout` for chains with several pods. Debug builds on a busy node need
/// more than the default.
pub(crate) fn election_timeout() -> String {
    std::env::var("E2E_ELECTION_TIMEOUT").unwrap_or("4s".into())
}

/// Calls `probe` until it returns `Ok`. If that takes too long, the test fails with the last error.
pub(crate) async fn until<T>(what: &str, mut probe: impl AsyncFnMut() -> Result<T, String>) -> T {
    let deadline = Instant::now() + WAIT_TIMEOUT;
    loop {
        match probe().await {
            Ok(value) => return value,
            Err(last_error) => {
                assert!(Instant::now() < deadline, "gave up waiting for {what}: {last_error}")
            }
        }
        sleep(Duration::from_millis(400)).await;
    }
}

/// Returns `Ok` if the condition is true, and otherwise an error that shows `seen`.
pub(crate) fn holds(it_does: bool, seen: impl ToString) -> Result<(), String> {
    it_does.then_some(()).ok_or_else(|| seen.to_string())
}

/// Runs a program. Returns its standard output if it succeeds, and its standard error if it fails.
pub(crate) async fn run(program: &str, arguments: &[&str], input: &[u8]) -> Result<String, String> {
    let mut command = Command::new(program);
    command.args(arguments).current_dir(repository("")).kill_on_drop(true);
    let command = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap_or_else(|error| panic!("cannot run {program}: {error}"));
    child.stdin.take().unwrap().write_all(input).await.unwrap();
    let output = child.wait_with_output().await.unwrap();
    let text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
}

/// Installs or upgrades the Helm release, with `e2e/values.yaml` and the additional `values`.
pub(crate) async fn helm_upgrade(chart: &str, values: &[&str]) {
    let mut arguments = vec!["upgrade", "--install", "selvage", chart, "--namespace", SYSTEM];
    arguments.extend(["--values", "e2e/values.yaml", "--wait"]);
    arguments.extend(values.iter().flat_map(|value| ["--set", value]));
    run("helm", &arguments, b"").await.unwrap();
}

pub(crate) fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

/// Returns the chart's image for trial databases.
pub(crate) fn postgres_image() -> Value {
    let values = std::fs::read_to_string(repository("charts/selvage/values.yaml")).unwrap();
    serde_saphyr::from_str::<Value>(&values).unwrap()["postgresImage"].take()
}

/// Returns a pod with `spec`, plus the security contexts that the `restricted` profile requires.
pub(crate) fn pod(name: &str, labels: Value, mut spec: Value) -> Value {
    spec["securityContext"] = json!({"runAsNonRoot": true, "runAsUser": 999, "fsGroup": 999, "seccompProfile": {"type": "RuntimeDefault"}});
    spec["terminationGracePeriodSeconds"] = json!(1);
    for container in spec["containers"].as_array_mut().unwrap() {
        container["securityContext"] =
            json!({"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}});
    }
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": labels}, "spec": spec})
}

/// Returns the objects in one of the examples.
pub(crate) fn example(name: &str) -> Vec<Value> {
    let path = repository(&format!("examples/kubernetes/{name}.yaml"));
    serde_saphyr::from_multiple(&std::fs::read_to_string(path).unwrap()).unwrap()
}

pub(crate) fn subchain(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "selvage.dev/v1alpha1", "kind": "SubChain", "metadata": {"name": name}, "spec": spec})
}

/// Returns a Committer, which follows the SubChain of the same name unless `spec` has a source.
pub(crate) fn committer(name: &str, mut spec: Value) -> Value {
    if spec["source"].is_null() {
        spec["source"] = json!({"subChainRef": {"name": name}});
    }
    json!({"apiVersion": "selvage.dev/v1alpha1", "kind": "Committer", "metadata": {"name": name}, "spec": spec})
}

/// Returns a resource's condition of that type, or null unless it describes the current spec.
pub(crate) fn condition<'a>(resource: &'a Value, kind: &str) -> &'a Value {
    let generation = &resource["metadata"]["generation"];
    let mut conditions = resource["status"]["conditions"].as_array().into_iter().flatten();
    let found =
        conditions.find(|one| one["type"] == kind && one["observedGeneration"] == *generation);
    found.unwrap_or(&Value::Null)
}

pub(crate) fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}
