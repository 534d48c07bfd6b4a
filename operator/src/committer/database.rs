//! A Committer's database: the user's, or one PostgreSQL pod.

use selvage_config::{self as config, DatabaseTls};
use serde_json::json;

use super::{POSTGRES, QUERY, VC};
use crate::{
    api::{Database, KeyReference, TlsMode},
    error::{Error, Problem},
    manifest::{
        Builder, Manifest, Port,
        network::Callers,
        pod::{Mount, Role},
        settings::path,
    },
    pass::Pass,
    secrets::{AUTHORITIES, Files, Item, token},
};

const PORT: Port = Port { name: "postgres", number: 5432 };
/// The user `postgres` in the official image.
const USER: u32 = 999;
const PASSWORD: &str = "password";
/// The suffix of the Secret with the password of the trial database's read-only role.
const READER: &str = "postgres-reader";
const SCRIPT: &str = "postgres.sh";

/// The user's URL or the trial database's password, and its version.
#[derive(Clone, Debug)]
pub(crate) struct Access {
    pub(crate) item: Item,
    pub(crate) version: String,
}

/// Returns the access of the VCs, and that of the query pods.
pub(super) async fn resolve(pass: &Pass<'_>, spec: &Database) -> Result<(Access, Access), Error> {
    let Some(reference) = &spec.secret_ref else {
        return Ok((password(pass, spec, POSTGRES).await?, password(pass, spec, READER).await?));
    };
    let writer = url(pass, "database.secretRef", reference).await?;
    let reader = match &spec.query_secret_ref {
        Some(reference) => url(pass, "database.querySecretRef", reference).await?,
        None => writer.clone(),
    };
    if let Some(authority) = &spec.ca_secret_ref {
        pass.require_item("database.caSecretRef", &Item::named(authority, AUTHORITIES)).await?;
    }
    Ok((writer, reader))
}

async fn password(pass: &Pass<'_>, spec: &Database, suffix: &str) -> Result<Access, Error> {
    let generate = || Ok(Files::from([(PASSWORD.into(), token().into())]));
    let retention = spec.trial.storage.when_deleted;
    let secret = pass.generated((suffix, POSTGRES), retention, generate).await?;
    let item = Item::new(pass.owner.child(suffix), PASSWORD);
    Ok(Access { item, version: secret.version(PASSWORD) })
}

async fn url(pass: &Pass<'_>, field: &str, reference: &KeyReference) -> Result<Access, Error> {
    let item = Item::named(reference, "uri");
    let secret = pass.require_item(field, &item).await?;
    let url = secret.text(&item.key);
    if !["postgres://", "postgresql://"].iter().any(|scheme| url.trim().starts_with(scheme)) {
        let message = format!(
            "{:?} in Secret {:?} is no postgres:// URL; correct it, or spec.{field}.key",
            item.key, item.secret
        );
        return Err(Problem::new("InvalidDatabaseURL", message).into());
    }
    Ok(Access { version: secret.version(&item.key), item })
}

/// The settings of a service that uses the database, without what is secret.
pub(super) fn settings(builder: Builder, spec: &Database, component: &str) -> config::Database {
    let mut database = config::Database::default();
    if spec.secret_ref.is_none() {
        database.endpoints = vec![builder.address(POSTGRES, PORT)];
        // The server compares this with the common name in the certificate.
        database.username = builder.owner.child(component);
        database.database = "postgres".into();
        let config::Tls { mode, cert_path, key_path, .. } = builder.tls();
        let ca_cert_path = cert_path.is_some().then(|| builder.own_authority());
        database.tls = DatabaseTls { mode, ca_cert_path, cert_path, key_path };
    } else if spec.ca_secret_ref.is_some() {
        database.tls.mode = config::TlsMode::Tls;
        database.tls.ca_cert_path = Some(path("database", AUTHORITIES));
    }
    database
}

/// Gives a service's pods the rest.
pub(super) fn connect<'a>(mut role: Role<'a>, spec: &Database, access: &Access) -> Role<'a> {
    let authority =
        spec.ca_secret_ref.as_ref().map(|reference| Item::named(reference, AUTHORITIES));
    role.mounts.extend(authority.map(|item| Mount::new("database").item(AUTHORITIES, &item)));
    let key = if spec.secret_ref.is_some() { "URL" } else { "PASSWORD" };
    let variable = format!("SC_{}_DATABASE_{key}", role.component.to_uppercase());
    role.with_secret_variable(&variable, &access.item, &access.version)
}

/// The trial database, if the spec names no other.
pub(super) fn manifests(
    builder: Builder,
    spec: &Database,
    writer: &Access,
    reader: &Access,
) -> Vec<Manifest> {
    if spec.secret_ref.is_some() {
        return Vec::new();
    }
    let clients = (builder.spec.tls.mode == TlsMode::Mutual).then(|| builder.own_authority());
    let command: Vec<_> =
        ["sh".into(), path("config", SCRIPT)].into_iter().chain(clients).collect();
    // The user's own certificate serves every role, so its common name can be no role's.
    let check = if builder.spec.tls.secret_ref.is_some() { "verify-ca" } else { "verify-full" };
    let is_ready =
        "PATH=$PATH:$(echo /usr/lib/postgresql/*/bin) pg_isready -q -h /tmp -U selvage -d postgres";
    let mut role = Role {
        config: (SCRIPT, include_str!("postgres.sh").into()),
        mounts: builder.tls_mount(POSTGRES).into_iter().collect(),
        user: USER,
        container: json!({
            "image": spec.trial.image.as_ref().unwrap_or(&builder.operator.postgres_image),
            "command": command,
            "env": [
                {"name": "WRITER", "value": builder.owner.child(VC)},
                {"name": "READER", "value": builder.owner.child(QUERY)},
                {"name": "CLIENT_CHECK", "value": check},
            ],
            "readinessProbe": {"exec": {"command": ["sh", "-c", is_ready]}, "periodSeconds": 3, "timeoutSeconds": 5},
            // On SIGTERM it would wait for its clients to leave.
            "lifecycle": {"preStop": {"exec": {"command": ["sh", "-c", "kill -INT 1"]}}},
        }),
        ..builder.role(POSTGRES, &spec.trial.resources, &[PORT], String::new())
    };
    role = role.with_secret_variable("PASSWORD", &writer.item, &writer.version);
    role = role.with_secret_variable("READER_PASSWORD", &reader.item, &reader.version);

    let mut manifests = vec![builder.service(POSTGRES, POSTGRES, &[PORT], json!({}))];
    manifests.extend(builder.network_policy(&role, Callers::Components(&[VC, QUERY])));
    manifests.extend(builder.stateful_set(&role, 1, &spec.trial.storage, POSTGRES));
    manifests
}
