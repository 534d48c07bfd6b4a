//! Runs a forwarder for each of a SubChain's webhooks, and reports its progress.
//!
//! A webhook's faults appear in its own entry of the status, and never in the chain's conditions.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use serde::Deserialize;

use crate::{
    api::{Storage, SubChainSpec, Webhook, WebhookStatus},
    context::Context,
    dial,
    error::{Error, Problem, Result},
    k8s::{k8s, v1},
    kind::Kind,
    manifest::{Builder, Callers, DATA, Mount, PodConfig, path, probe},
    names::{API_KEYS_SECRET, Port},
    object::Manifest,
    rollout,
    secret_data::{CA, FEED_KEY, SecretKey, digest},
};

const METRICS: Port = Port::metrics(2122);
/// The name of the mount with the receiver's URL, signing secret and CA.
const RECEIVER: &str = "receiver";
/// The size of the cursor's volume, which is the smallest that the common storage drivers offer.
const VOLUME_SIZE: &str = "1Gi";
/// The maximum length of the error that the status quotes from a pod.
const ERROR_BYTES_MAX: usize = 600;

/// For each webhook's name, the version of the Secrets that its pod reads when it starts, or why
/// they cannot be used.
pub(crate) type Versions = BTreeMap<String, Result<String, Problem>>;

/// Returns the name of a webhook's component. It is a hash, because the longest name of a chain
/// leaves only 11 characters for the suffix of a StatefulSet.
pub(crate) fn component(webhook: &Webhook) -> String {
    format!("hook-{:.6}", digest(&webhook.name))
}

/// Returns the field, the file name and the source of each file in the mount [`RECEIVER`].
fn files(webhook: &Webhook) -> impl Iterator<Item = (&'static str, &'static str, SecretKey)> {
    let references = [
        ("urlSecretRef", "url", webhook.url_secret_ref.as_ref()),
        ("secretRef", "secret", Some(&webhook.secret_ref)),
        ("caSecretRef", CA, webhook.ca_secret_ref.as_ref()),
    ];
    let references = references.into_iter();
    references.filter_map(|(field, file, it)| Some((field, file, SecretKey::of(it?, file))))
}

fn api_key(builder: Builder, webhook: &Webhook) -> SecretKey {
    match &webhook.feed.api_key_secret_ref {
        Some(own) => SecretKey::of(own, "key"),
        None => SecretKey::new(builder.owner.child(API_KEYS_SECRET), FEED_KEY),
    }
}

/// Checks the Secrets of every webhook.
pub(super) async fn resolve(
    ctx: &Context<'_>,
    builder: Builder<'_>,
    spec: &SubChainSpec,
) -> Result<Versions> {
    let mut versions = Versions::new();
    for (index, webhook) in spec.webhooks.iter().enumerate() {
        let check = async {
            let field = |name| format!("webhooks[{index}].{name}");
            let key = ("feed.apiKeySecretRef", "", api_key(builder, webhook));
            let mut version = String::new();
            for (name, _, entry) in files(webhook).chain([key]) {
                version += &ctx.require_key(&field(name), &entry).await?.version(&entry.key);
            }
            ctx.check_key(&field("feed.caSecretRef"), &webhook.feed.ca_secret_ref, CA).await?;
            Ok(version)
        };
        let version = match check.await {
            Ok(version) => Ok(version),
            Err(Error::Blocked(problem)) => Err(problem),
            Err(error) => return Err(error),
        };
        versions.insert(webhook.name.clone(), version);
    }
    Ok(versions)
}

/// Returns a webhook's NetworkPolicy and StatefulSet. They are built even while a Secret is missing,
/// because deleting the StatefulSet could delete the cursor's volume.
///
/// The policy has no egress rules. Policies only add to each other, so a rule that let the pod reach
/// its receiver would let the author of a spec bypass the limits that an administrator has set.
pub(super) fn manifests(
    builder: Builder,
    spec: &SubChainSpec,
    webhook: &Webhook,
    versions: &Versions,
) -> Vec<Manifest> {
    let feed = &webhook.feed;
    let (flags, feed_mount) =
        builder.rest_client(Mount::new("feed"), &feed.url, &feed.ca_secret_ref);
    let receiver_mount = files(webhook)
        .fold(Mount::new(RECEIVER), |mount, (_, file, entry)| mount.key(file, &entry));
    let mut pod = k8s!(PodConfig {
        component: component(webhook),
        resources: &webhook.resources,
        ports: vec![METRICS],
        mounts: Vec::from_iter([receiver_mount, feed_mount].into_iter().filter(Mount::has_files)),
        container: k8s!(v1::Container {
            image: builder.operator.image_for(builder.spec),
            args: [arguments(builder, webhook), flags].concat(),
            liveness_probe: probe("/healthz", 10, 6),
            readiness_probe: probe("/healthz", 2, 3),
        }),
    });
    let version = versions.get(&webhook.name).and_then(|version| version.as_deref().ok());
    pod.add_secret_variable("SELVAGE_API_KEY", &api_key(builder, webhook), version.unwrap_or(""));

    let storage = Storage { size: VOLUME_SIZE.into(), ..spec.storage.clone() };
    let [_, set] = builder.stateful_set(&pod, 1, &storage, &pod.component);
    builder.network_policy(&pod, Callers::OperatorOnMetrics).into_iter().chain([set]).collect()
}

/// Returns the command that forwards the events, except for the flags that name the chain.
fn arguments(builder: Builder, webhook: &Webhook) -> Vec<String> {
    let (logging, file) = (builder.logging(), |name| path(RECEIVER, name).display().to_string());
    let mut flags = vec![
        webhook.url.clone().map_or_else(|| ("to-file", file("url")), |url| ("to", url)),
        ("secret-file", file("secret")),
        ("data", format!("{DATA}/forwarder")),
        ("status", format!("{:?}", webhook.status).to_lowercase()),
        ("monitoring", format!(":{}", METRICS.number)),
        ("log-level", logging.log_spec),
        ("log-format", logging.format),
    ];
    flags.extend(webhook.ca_secret_ref.iter().map(|_| ("to-ca-cert", file(CA))));
    flags.extend(webhook.cursor.clone().map(|cursor| ("cursor", cursor)));
    for (flag, values) in [
        ("entity-id", &webhook.entity_ids),
        ("entity-prefix", &webhook.entity_prefixes),
        ("event-type", &webhook.event_types),
    ] {
        flags.extend(values.iter().map(|value| (flag, value.clone())));
    }
    // The kubelet replaces `$(NAME)` with a variable, so an unescaped URL could carry the API key to
    // the receiver.
    let flags = flags.iter().map(|(flag, value)| format!("--{flag}={}", value.replace('$', "$$")));
    ["event", "forward"].map(String::from).into_iter().chain(flags).collect()
}

/// Replaces the forwarders' outdated pods.
pub(super) async fn advance_rollouts(ctx: &Context<'_>, spec: &SubChainSpec) -> Result<()> {
    for webhook in &spec.webhooks {
        rollout::advance(ctx, &component(webhook), None).await?;
    }
    Ok(())
}

/// The answer of a forwarder's route `/status`.
#[derive(Deserialize)]
struct Progress {
    lag_blocks: u64,
    lag_seconds: u64,
    error: Option<String>,
}

/// Asks each forwarder for its progress.
pub(super) async fn observe(
    ctx: &Context<'_>,
    spec: &SubChainSpec,
    versions: &Versions,
) -> Vec<WebhookStatus> {
    let observe = async |webhook: &Webhook| {
        let forwarder = ctx.component(Kind::StatefulSet, &component(webhook));
        let progress = match forwarder.pods.iter().find(|pod| pod.ready) {
            Some(pod) => dial::get_json::<Progress>(pod, METRICS, "/status").await,
            None => Err(dial::CallError::NotRunning),
        };
        let problem = versions.get(&webhook.name).and_then(|version| version.clone().err());
        let problem = problem.or_else(|| forwarder.fault().or_else(|| forwarder.pending()));
        let error = problem.map(|problem| problem.message).or_else(|| match &progress {
            Ok(progress) => progress.error.clone(),
            Err(why) => Some(format!("the operator cannot ask the pod for its progress: {why}")),
        });
        WebhookStatus {
            name: webhook.name.clone(),
            pod: format!("{}-0", forwarder.object),
            lag_blocks: progress.as_ref().ok().map(|progress| progress.lag_blocks),
            lag_seconds: progress.as_ref().ok().map(|progress| progress.lag_seconds),
            last_error: error.map(|text| text[..text.floor_char_boundary(ERROR_BYTES_MAX)].into()),
        }
    };
    join_all(spec.webhooks.iter().map(observe)).await
}
