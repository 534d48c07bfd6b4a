//! Tests the image that is built from the Dockerfile.

use serde_json::json;

use crate::harness::{Ledger, Namespace, helm_upgrade, subchain};

#[tokio::test]
#[ignore = "it needs the image that `e2e/run image` builds"]
async fn the_dockerfiles_image_runs_the_operator_and_a_chain() {
    // Without ids in the pods' specs, the kubelet checks that the image's own user is not root.
    helm_upgrade("charts/selvage", &["image.tag=dockerfile", "platformUserIds=true"]).await;
    helm_upgrade("charts/selvage", &["image.tag=dockerfile"]).await;

    let here = Namespace::new("image").await;
    here.apply(subchain("a", json!({"version": "dockerfile"}))).await;
    here.ready("subchains", "a").await;
    Ledger::of(&here, "a").await.send("built", "ordered").await;
    helm_upgrade("charts/selvage", &[]).await;
}
