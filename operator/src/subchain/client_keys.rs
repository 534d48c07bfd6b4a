//! Keeps the generated API keys of a chain's backups and forwarders, each with the narrowest scope
//! that the pods which read the key file know.
//!
//! Release 0.1.0 refuses a whole key file that has the scope `backup` or `read`.

use serde_json::{Map, Value, json};

use super::reconfiguration::CONFIG_CHANGES_LEVEL;
use crate::{
    api::{CommitterSpec, SubChainSpec, SubChainStatus},
    context::{Context, source_of, spec_of, status_of},
    error::Result,
    k8s::{k8s, v1},
    kind::Kind,
    names::API_KEYS_SECRET,
    secret_data::{API_KEYS, BACKUP_KEY, FEED_KEY, Files, SecretKey, encode, token},
    secrets::is_generated,
};

/// The generated API key of one kind of pod.
struct ClientKey {
    entry: &'static str,
    user: &'static str,
    scope: &'static str,
    /// The scope with which the pod does its job in release 0.1.0.
    wide_scope: &'static str,
}

const BACKUP: ClientKey =
    ClientKey { entry: BACKUP_KEY, user: "backup", scope: "backup", wide_scope: "admin" };
const FEED: ClientKey =
    ClientKey { entry: FEED_KEY, user: "webhooks", scope: "read", wide_scope: "chains" };

/// Brings the generated keys up to date, and returns the one for backups. A Secret that the user
/// has created under that name is left as it is.
pub(super) async fn resolve(ctx: &Context<'_>, spec: &SubChainSpec) -> Result<SecretKey> {
    let name = ctx.owner.child(API_KEYS_SECRET);
    let secret = match spec.common.rest.api_keys_secret_ref {
        Some(_) => None,
        None => ctx.secret(&name).await?,
    };
    let mut files = secret.as_ref().map(|secret| secret.files()).unwrap_or_default();
    if let Some(secret) = secret.filter(is_generated) {
        // The backup's key always exists, so that the pods know it before the first backup runs.
        let has_feed = files.contains_key(FEED_KEY)
            || spec.webhooks.iter().any(|it| it.feed.api_key_secret_ref.is_none());
        let keys = if has_feed { &[BACKUP, FEED][..] } else { &[BACKUP] };
        if let Some(updated) = update(&files, keys, knows_narrow_scopes(ctx)) {
            ctx.objects.merge(&secret.0, k8s!(v1::Secret { data: encode(&updated) })).await?;
            files = updated;
        }
    }
    Ok(SecretKey::new(name, if files.contains_key(BACKUP_KEY) { BACKUP_KEY } else { "key" }))
}

/// Returns whether every pod that reads the key file is newer than release 0.1.0, if that is known.
fn knows_narrow_scopes(ctx: &Context<'_>) -> Option<bool> {
    let is_old = |spec: CommitterSpec| {
        spec.common.rest.api_keys_secret_ref.is_none()
            && spec.history.enabled != Some(true)
            && !ctx.settings.is_newer_than_first_release(&spec.common)
    };
    let old_readers = ctx.objects.find(Kind::Committer, |committer| {
        source_of(committer) == Some(&ctx.owner.name) && spec_of(committer).is_ok_and(is_old)
    });
    let level = status_of::<SubChainStatus>(ctx.resource).format_level;
    if old_readers.is_empty() { level.map(|it| it >= CONFIG_CHANGES_LEVEL) } else { Some(false) }
}

/// Returns `files` with each of `keys` present and in the right scope, or `None` if they already
/// are. A key that the user has revoked, or given other scopes, stays as it is.
fn update(files: &Files, keys: &[ClientKey], is_narrow: Option<bool>) -> Option<Files> {
    let before: Map<String, Value> = serde_json::from_slice(files.get(API_KEYS)?).ok()?;
    let (mut files, mut listed) = (files.clone(), before.clone());
    for &ClientKey { entry, user, scope, wide_scope } in keys {
        let [wanted, other] = match is_narrow {
            Some(true) => [scope, wide_scope].map(|it| json!([it])),
            _ => [wide_scope, scope].map(|it| json!([it])),
        };
        let Some(key) = files.get(entry) else {
            let key = token();
            listed.insert(key.clone(), json!({"user_id": user, "permissions": wanted}));
            files.insert(entry.into(), key.into());
            continue;
        };
        let holder = listed.get_mut(&*String::from_utf8_lossy(key));
        if let Some(holder) = holder.filter(|it| is_narrow.is_some() && it["permissions"] == other)
        {
            holder["permissions"] = wanted;
        }
    }
    (listed != before).then(|| {
        files.insert(API_KEYS.into(), Value::from(listed).to_string().into());
        files
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_stay_the_same_while_their_scopes_follow_the_oldest_reader() {
        let own = json!({"k": {"user_id": "admin", "permissions": ["all"]}});
        let mut files = Files::from([(API_KEYS.into(), own.to_string().into())]);
        let mut first = None;
        for (is_narrow, changes, expected) in [
            (None, true, ["admin", "chains"]),
            (Some(true), true, ["backup", "read"]),
            (Some(true), false, ["backup", "read"]),
            (None, false, ["backup", "read"]),
            (Some(false), true, ["admin", "chains"]),
        ] {
            let updated = update(&files, &[BACKUP, FEED], is_narrow);
            assert_eq!(updated.is_some(), changes);
            files = updated.unwrap_or(files);
            let keys =
                [BACKUP_KEY, FEED_KEY].map(|it| String::from_utf8(files[it].clone()).unwrap());
            assert_eq!(first.get_or_insert(keys.clone()), &keys);
            let listed: Value = serde_json::from_slice(&files[API_KEYS]).unwrap();
            let scopes = keys.map(|key| listed[key]["permissions"].clone());
            assert_eq!((scopes, &listed["k"]), (expected.map(|it| json!([it])), &own["k"]));
        }
    }
}
