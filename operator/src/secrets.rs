//! Reads and checks the Secrets that a spec refers to, and generates the default ones.

use kube::ResourceExt;
use selvage_identity::{Validity, pem_blocks};
use serde_json::json;

use crate::{
    api::{Common, KeyReference, Retention},
    context::Context,
    error::{Problem, Result, STARTING},
    k8s::{k8s, meta::ObjectMeta, v1},
    kind::Kind,
    object::Manifest,
    owner::{MANAGED_BY, OPERATOR},
    secret_data::{
        ANCHOR_KEY, API_KEYS, CA, CERTIFICATE, Files, HEADERS, PRIVATE_KEY, Secret, SecretKey,
        encode, token,
    },
};

impl Context<'_> {
    pub(crate) async fn secret(&self, name: &str) -> Result<Option<Secret>> {
        Ok(self.objects.read(Kind::Secret, name).await?.map(Secret))
    }

    /// Reads the Secret `name`, and fails unless it has all of `keys`. The error names `field`, the
    /// field of the spec that refers to the Secret.
    pub(crate) async fn require(&self, field: &str, name: &str, keys: &[&str]) -> Result<Secret> {
        let Some(secret) = self.secret(name).await? else {
            let message =
                format!("Secret {name:?} does not exist; create it, or correct spec.{field}");
            return Err(Problem::new("SecretNotFound", message).into());
        };
        if let Some(key) = keys.iter().find(|key| secret.bytes(key).is_empty()) {
            let message =
                format!("Secret {name:?} has no {key:?}; add it, or correct spec.{field}");
            return Err(Problem::new("SecretIncomplete", message).into());
        }
        Ok(secret)
    }

    /// Reads the Secret of `key`, and fails unless it has that entry.
    pub(crate) async fn require_key(&self, field: &str, key: &SecretKey) -> Result<Secret> {
        self.require(field, &key.secret, &[&key.key]).await
    }

    /// Checks the entry that an optional field of the spec refers to, if the field is set.
    pub(crate) async fn check_key(
        &self,
        field: &str,
        reference: &Option<KeyReference>,
        default_key: &str,
    ) -> Result<()> {
        let Some(reference) = reference else { return Ok(()) };
        self.require_key(field, &SecretKey::of(reference, default_key)).await.map(drop)
    }

    /// Checks the Secrets that the fields in [`Common`] refer to. Without this check, a pod would
    /// wait for a missing Secret and the resource's status would not say why.
    pub(crate) async fn check_common_secrets(&self, spec: &Common) -> Result<()> {
        if let Some(own) = &spec.tls.secret_ref {
            self.require("tls.secretRef", &own.name, &[CERTIFICATE, PRIVATE_KEY, CA]).await?;
        }
        self.check_key("tls.additionalCASecretRef", &spec.tls.additional_ca_secret_ref, CA).await?;
        let telemetry = &spec.telemetry;
        self.check_key("telemetry.headersSecretRef", &telemetry.headers_secret_ref, HEADERS)
            .await?;
        self.check_key("telemetry.caSecretRef", &telemetry.ca_secret_ref, CA).await?;
        if let Some(https) = &spec.rest.tls_secret_ref {
            self.require("rest.tlsSecretRef", &https.name, &[CERTIFICATE, PRIVATE_KEY]).await?;
        }
        Ok(())
    }

    /// Returns the Secret entry that holds the spec's API keys. If the spec names none, this
    /// generates keys in the resource's Secret whose name ends with the given suffix.
    pub(crate) async fn api_keys(
        &self,
        spec: &Common,
        (suffix, component): (&str, &str),
        retention: Retention,
    ) -> Result<SecretKey> {
        if let Some(own) = &spec.rest.api_keys_secret_ref {
            let key = SecretKey::of(own, API_KEYS);
            return self.require_key("rest.apiKeysSecretRef", &key).await.map(|_| key);
        }
        let generate = || {
            let anchor =
                (self.owner.kind == Kind::SubChain).then_some((ANCHOR_KEY, "anchor", "proofs"));
            let (mut files, mut keys) = (Files::new(), json!({}));
            for (name, user, scope) in [("key", "admin", "all")].into_iter().chain(anchor) {
                let key = token();
                keys[&key] = json!({"user_id": user, "permissions": [scope]});
                files.insert(name.into(), key.into());
            }
            files.insert(API_KEYS.into(), keys.to_string().into());
            Ok(files)
        };
        self.generated((suffix, component), retention, generate).await?;
        Ok(SecretKey::new(self.owner.child(suffix), API_KEYS))
    }

    /// Checks that the entry which an optional field of the spec refers to holds CA certificates. A
    /// pod could not start with anything else in it.
    pub(crate) async fn check_authorities(
        &self,
        field: &str,
        reference: &Option<KeyReference>,
    ) -> Result<()> {
        let Some(reference) = reference else { return Ok(()) };
        let entry = SecretKey::of(reference, CA);
        let text = self.require_key(field, &entry).await?.text(&entry.key);
        let certificates = pem_blocks(&text, "CERTIFICATE");
        if certificates.is_some_and(|all| all.iter().all(|it| Validity::of(it).is_ok())) {
            return Ok(());
        }
        let message = format!(
            "{:?} in Secret {:?} must hold only certificates, in PEM; correct it, or spec.{field}",
            entry.key, entry.secret
        );
        Err(Problem::invalid_spec(message).into())
    }

    /// Returns the Secret with that suffix, and creates it from `generate` if it is missing. An
    /// existing Secret keeps its contents, but its owner reference follows `retention`.
    pub(crate) async fn generated(
        &self,
        (suffix, component): (&str, &str),
        retention: Retention,
        generate: impl FnOnce() -> Result<Files, Problem>,
    ) -> Result<Secret> {
        let (name, metadata) =
            (self.owner.child(suffix), self.owner.metadata(component, retention));
        let Some(secret) = self.secret(&name).await? else {
            let secret = k8s!(v1::Secret { metadata, data: encode(generate()?) });
            let created = self.objects.create(Manifest::new(&name, secret)).await?;
            self.event("SecretGenerated", &format!("generated the Secret {name}")).await;
            return Ok(Secret(created));
        };
        // The user has created this Secret, so the user decides when it is deleted.
        if !is_generated(&secret) {
            return Ok(secret);
        }
        match (secret.0.owner_references(), retention) {
            ([owner, ..], _) if owner.uid != self.owner.uid => {
                let message =
                    format!("waiting for Secret {name:?} to be deleted with its old owner");
                Err(Problem::new(STARTING, message).into())
            }
            ([], Retention::Retain) | ([_, ..], Retention::Delete) => Ok(secret),
            _ => {
                let metadata = k8s!(ObjectMeta { owner_references: metadata.owner_references });
                Ok(Secret(self.objects.merge(&secret.0, k8s!(v1::Secret { metadata })).await?))
            }
        }
    }
}

/// Returns whether the operator has created `secret`.
pub(crate) fn is_generated(secret: &Secret) -> bool {
    secret.0.labels().get(MANAGED_BY).is_some_and(|manager| manager == OPERATOR)
}
