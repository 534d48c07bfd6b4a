//! The `selvage-operator` program, as far as it goes without a cluster.

use std::{fs, path::Path, process::Command};

fn operator() -> Command {
    Command::new(env!("CARGO_BIN_EXE_selvage-operator"))
}

#[test]
fn the_committed_definitions_are_those_that_the_types_give() {
    let fresh = tempfile::tempdir().unwrap();
    assert!(operator().arg("crds").arg(fresh.path()).status().unwrap().success());
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    for directory in ["crds", "charts/selvage/definitions"] {
        for name in ["subchains.yaml", "committers.yaml"] {
            let committed = fs::read(root.join(directory).join(name)).unwrap();
            let is_fresh = committed == fs::read(fresh.path().join(name)).unwrap();
            assert!(is_fresh, "{directory}/{name} is stale; run `make crds`");
        }
    }
}

#[test]
fn certificates_too_short_to_renew_are_refused_before_anything_starts() {
    let output = operator()
        .args(["run", "--certificate-lifetime", "59s", "--propagation-delay", "10s"])
        .env("KUBECONFIG", "/nonexistent")
        .env_remove("KUBERNETES_SERVICE_HOST")
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("at least 6 times"));
}

#[test]
fn definitions_replace_older_ones_but_not_a_users_manifests() {
    let directory = tempfile::tempdir().unwrap();
    let [chains, committers] =
        ["subchains.yaml", "committers.yaml"].map(|name| directory.path().join(name));
    let write = || operator().arg("crds").arg(directory.path()).output().unwrap();
    assert!(write().status.success());
    let current = fs::read_to_string(&chains).unwrap();
    fs::write(&chains, current.replace("SubChain", "OlderChain")).unwrap();
    assert!(write().status.success());
    assert_eq!(fs::read_to_string(&chains).unwrap(), current);

    fs::write(&committers, "kind: Committer\n").unwrap();
    let refused = write();
    assert_eq!(refused.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&refused.stderr).contains("committers.yaml: it exists"));
    assert_eq!(fs::read_to_string(&committers).unwrap(), "kind: Committer\n");
    assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 2);
}
