//! Connects a Committer to the user's own database, or builds the trial database, which is a single
//! PostgreSQL pod.

use selvage_config::{self as config, DatabaseTls};

use crate::{
    api::{Database, KeyReference, TlsMode},
    context::Context,
    error::{Problem, Result},
    k8s::{k8s, v1},
    manifest::{Builder, Callers, Mount, PodConfig, path, variable},
    names::{HISTORY, POSTGRES, Port, QUERY, VC},
    object::Manifest,
    secret_data::{CA, Files, SecretKey, token},
};

const PORT: Port = Port { name: "postgres", number: 5432 };
/// The ID of the user `postgres` in the official image.
const USER: i64 = 999;
const PASSWORD: &str = "password";
/// The suffix of the Secret with the password of the trial database's read-only role.
const READER: &str = "postgres-reader";
/// The suffix of the Secret with the password of the history pod's role.
const INDEXER: &str = "postgres-indexer";
const SCRIPT: &str = "postgres.sh";

/// The Secret entry with which a service logs in, and the version of that entry. It holds the URL
/// of the user's own database, or a password of the trial database.
#[derive(Clone, Debug)]
pub(crate) struct Credential {
    pub(crate) entry: SecretKey,
    pub(crate) version: String,
}

/// The credential of each component that uses the database.
#[derive(Clone, Debug)]
pub(crate) struct Credentials {
    /// The VCs' credential.
    pub(crate) writer: Credential,
    /// The query pods' credential.
    pub(crate) reader: Credential,
    pub(crate) history: Credential,
}

/// Checks the URLs of the user's own database, or generates the trial database's passwords.
pub(super) async fn resolve(ctx: &Context<'_>, spec: &Database) -> Result<Credentials> {
    let Some(reference) = &spec.secret_ref else {
        return Ok(Credentials {
            writer: password(ctx, spec, POSTGRES).await?,
            reader: password(ctx, spec, READER).await?,
            history: password(ctx, spec, INDEXER).await?,
        });
    };
    let writer = url(ctx, "database.secretRef", reference).await?;
    let reader = match &spec.query_secret_ref {
        Some(reference) => url(ctx, "database.querySecretRef", reference).await?,
        None => writer.clone(),
    };
    ctx.check_key("database.caSecretRef", &spec.ca_secret_ref, CA).await?;
    Ok(Credentials { history: writer.clone(), writer, reader })
}

/// Returns the password of a role of the trial database, and generates it if it is missing.
async fn password(ctx: &Context<'_>, spec: &Database, suffix: &str) -> Result<Credential> {
    let generate = || Ok(Files::from([(PASSWORD.into(), token().into())]));
    let retention = spec.trial.storage.when_deleted;
    let secret = ctx.generated((suffix, POSTGRES), retention, generate).await?;
    let entry = SecretKey::new(ctx.owner.child(suffix), PASSWORD);
    Ok(Credential { entry, version: secret.version(PASSWORD) })
}

/// Checks the URL of the user's own database that `field` of the spec refers to.
async fn url(ctx: &Context<'_>, field: &str, reference: &KeyReference) -> Result<Credential> {
    let entry = SecretKey::of(reference, "uri");
    let secret = ctx.require_key(field, &entry).await?;
    let url = secret.text(&entry.key);
    if !["postgres://", "postgresql://"].iter().any(|scheme| url.trim().starts_with(scheme)) {
        let message = format!(
            "{:?} in Secret {:?} is not a postgres:// URL; correct it, or spec.{field}.key",
            entry.key, entry.secret
        );
        return Err(Problem::new("InvalidDatabaseURL", message).into());
    }
    Ok(Credential { version: secret.version(&entry.key), entry })
}

/// Returns a service's database settings, except for the URL or password, which [`connect`] adds.
pub(super) fn settings(builder: Builder, spec: &Database, component: &str) -> config::Database {
    let mut database = config::Database::default();
    if spec.secret_ref.is_none() {
        database.endpoints = vec![builder.address(POSTGRES, PORT)];
        // The trial database requires the user name to equal the common name of the client
        // certificate.
        database.username = builder.owner.child(component);
        database.database = "postgres".into();
        let config::Tls { mode, cert_path, key_path, .. } = builder.tls();
        let ca_cert_path = cert_path.is_some().then(|| builder.own_ca());
        database.tls = DatabaseTls { mode, ca_cert_path, cert_path, key_path };
    } else if spec.ca_secret_ref.is_some() {
        database.tls.mode = config::TlsMode::Tls;
        database.tls.ca_cert_path = Some(path("database", CA));
    }
    database
}

/// Gives a service's pod the database's URL or password, and the CA of its certificate.
pub(super) fn connect(mut pod: PodConfig, spec: &Database, credential: &Credential) -> PodConfig {
    let authority = spec.ca_secret_ref.as_ref().map(|reference| SecretKey::of(reference, CA));
    pod.mounts.extend(authority.map(|entry| Mount::new("database").key(CA, &entry)));
    let key = if spec.secret_ref.is_some() { "URL" } else { "PASSWORD" };
    let variable = format!("SC_{}_DATABASE_{key}", pod.component.to_uppercase());
    pod.add_secret_variable(&variable, &credential.entry, &credential.version);
    pod
}

/// Returns the children that make up the trial database, or none if the spec names another
/// database.
pub(super) fn manifests(
    builder: Builder,
    spec: &Database,
    Credentials { writer, reader, history }: &Credentials,
) -> Vec<Manifest> {
    if spec.secret_ref.is_some() {
        return Vec::new();
    }
    let clients = (builder.spec.tls.mode == TlsMode::Mutual).then(|| builder.own_ca());
    let command = ["sh".into(), path("config", SCRIPT)].into_iter().chain(clients);
    // All components share a certificate that the user supplies, so its common name cannot be
    // required to equal the user name.
    let check = if builder.spec.tls.secret_ref.is_some() { "verify-ca" } else { "verify-full" };
    let is_ready =
        "PATH=$PATH:$(echo /usr/lib/postgresql/*/bin) pg_isready -q -h /tmp -U selvage -d postgres";
    let shell = |script: &str| k8s!(v1::ExecAction { command: ["sh", "-c", script] });
    // SIGINT makes PostgreSQL shut down at once. On SIGTERM it would wait for its clients to leave.
    let pre_stop = k8s!(v1::LifecycleHandler { exec: shell("kill -INT 1") });
    let mut pod = PodConfig {
        config_file: Some((SCRIPT, include_str!("postgres.sh").into())),
        mounts: builder.tls_mount(POSTGRES).into_iter().collect(),
        user: Some(USER),
        container: k8s!(v1::Container {
            image: spec.trial.image.as_ref().unwrap_or(&builder.operator.postgres_image),
            command: Vec::from_iter(command.map(|word| word.display().to_string())),
            env: [
                variable("WRITER", builder.owner.child(VC)),
                variable("READER", builder.owner.child(QUERY)),
                variable("HISTORY", builder.owner.child(HISTORY)),
                variable("CLIENT_CHECK", check),
            ],
            readiness_probe: k8s!(v1::Probe {
                exec: shell(is_ready),
                period_seconds: 3,
                timeout_seconds: 5
            }),
            lifecycle: k8s!(v1::Lifecycle { pre_stop }),
        }),
        ..builder.service_pod(POSTGRES, &spec.trial.resources, &[PORT], String::new())
    };
    pod.add_secret_variable("PASSWORD", &writer.entry, &writer.version);
    pod.add_secret_variable("READER_PASSWORD", &reader.entry, &reader.version);
    pod.add_secret_variable("HISTORY_PASSWORD", &history.entry, &history.version);

    let service = builder.service(POSTGRES, &[PORT], Default::default());
    let mut manifests = vec![builder.child(POSTGRES, service)];
    manifests.extend(builder.network_policy(&pod, Callers::Components(&[VC, QUERY, HISTORY])));
    manifests.extend(builder.stateful_set(&pod, 1, &spec.trial.storage, POSTGRES));
    manifests
}
