//! Tests the rules for which crate may import which. `docs/internals/architecture.md` gives the
//! reasons.

use std::{collections::BTreeMap, path::PathBuf, process::Command};

use serde::Deserialize;

/// The libraries that belong to one group of services. The group's other crates are services.
const GROUP_LIBRARIES: [&str; 3] = ["selvage-core", "selvage-rules", "selvage-state"];

#[derive(Deserialize)]
struct Metadata {
    packages: Vec<Package>,
    workspace_root: PathBuf,
}

#[derive(Deserialize)]
struct Package {
    name: String,
    manifest_path: PathBuf,
    dependencies: Vec<Dependency>,
}

#[derive(Deserialize)]
struct Dependency {
    name: String,
    /// `dev` or `build`, or `None` for a normal dependency.
    kind: Option<String>,
}

fn cargo(arguments: &str) -> String {
    let mut cargo = Command::new(env!("CARGO"));
    // Features must be resolved as they are for a user who depends on one crate.
    cargo.args(arguments.split(' ')).env_remove("CARGO_RESOLVER_FEATURE_UNIFICATION");
    let output = cargo.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Returns whether a crate in the folder `importer` may link the crate `name` from the folder
/// `imported`.
fn may_import(importer: &str, imported: &str, name: &str) -> bool {
    match (importer, imported) {
        (_, "proto" | "lib") => importer != "proto",
        ("subchain" | "committer", _) => importer == imported && GROUP_LIBRARIES.contains(&name),
        ("tools" | "cli", "subchain" | "committer" | "tools") => true,
        ("operator", _) => name == "selvage-rules",
        ("testing" | "e2e", _) => true,
        _ => false,
    }
}

#[test]
fn each_crate_imports_only_what_its_folder_may() {
    let metadata = cargo("metadata --format-version 1 --no-deps --offline");
    let Metadata { packages, workspace_root } = serde_json::from_str(&metadata).unwrap();
    let folder = |package: &Package| {
        let path = package.manifest_path.strip_prefix(&workspace_root).unwrap();
        path.iter().find(|part| *part != "services").unwrap().to_str().unwrap().to_owned()
    };
    let folders: BTreeMap<_, _> = packages.iter().map(|it| (&it.name, folder(it))).collect();
    assert_eq!(folders[&"selvage-vc".to_owned()], "committer");

    for Package { name, dependencies, .. } in &packages {
        for import in dependencies.iter().filter(|it| it.kind.is_none()) {
            let Some(imported) = folders.get(&import.name) else { continue };
            // The REST API is the ordering service's HTTP front, and always shares its process.
            let is_front = name == "selvage-rest" && import.name == "selvage-ordering";
            let is_allowed = is_front || may_import(&folders[name], imported, &import.name);
            assert!(is_allowed, "{name} may not import {}", import.name);
        }
    }
}

#[test]
fn operator_client_and_core_link_nothing_that_they_do_not_need() {
    for (package, unwanted) in [
        ("selvage-operator", &["openraft", "selvage-storage"][..]),
        ("selvage-client", &["axum", "selvage-serve"]),
        ("selvage-core", &["openraft", "selvage-storage", "selvage-task", "selvage-telemetry"]),
        // The generated gRPC code links tokio, so only the core's direct imports can exclude it.
        ("selvage-core --depth 1", &["rand", "rustix", "tokio", "tonic", "tracing"]),
    ] {
        let tree = cargo(&format!("tree --locked --offline -e normal --prefix none -p {package}"));
        let linked: Vec<_> = tree.lines().filter_map(|line| line.split(' ').next()).collect();
        assert!(linked.contains(&"selvage-proto"), "{tree}");
        for name in unwanted {
            assert!(!linked.contains(name), "{package} links {name}");
        }
    }
}
