//! Opening a bucket by its URL, through the `object_store` library.
//!
//! The library is always given static keys. Without them it would ask a cloud's metadata address.

use std::{
    env, fs, io, iter,
    path::{Path, PathBuf, absolute},
    sync::{Arc, LazyLock, mpsc},
    time::Duration,
};

use bytes::Bytes;
use futures_util::TryStreamExt;
use object_store::{
    ClientOptions, ObjectStore, ObjectStoreExt, PutMode, RetryConfig, aws::AmazonS3Builder,
    local::LocalFileSystem, path::Path as Key,
};
use selvage_telemetry::Causes;
use tokio::runtime::{Builder, Runtime};

use crate::{Bucket, Error, Objects, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// A request fails once the server has been silent for this long.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(20);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(120);
/// A request is repeated at most this often, and only within [`CONNECT_TIMEOUT`] of its start.
const RETRIES_MAX: usize = 2;

/// How to reach an S3 server.
#[derive(Clone, Default)]
pub struct Access {
    /// The server's URL. The default is Amazon's.
    pub endpoint: Option<String>,
    /// The bucket's region. The default is `us-east-1`.
    pub region: Option<String>,
    /// The id of the access key, and its secret.
    pub key: Option<(String, String)>,
    /// The session token that belongs to a temporary key.
    pub token: Option<String>,
}

impl Access {
    /// Reads the variables that Amazon's own tools use.
    pub fn from_environment() -> Self {
        // A value from a Kubernetes Secret often ends with a line break.
        let read = |name| Some(env::var(name).ok()?.trim().to_owned()).filter(|it| !it.is_empty());
        Self {
            endpoint: read("AWS_ENDPOINT_URL_S3").or_else(|| read("AWS_ENDPOINT_URL")),
            region: read("AWS_REGION").or_else(|| read("AWS_DEFAULT_REGION")),
            key: read("AWS_ACCESS_KEY_ID").zip(read("AWS_SECRET_ACCESS_KEY")),
            token: read("AWS_SESSION_TOKEN"),
        }
    }
}

/// Returns whether a location that a user gave is a URL, and not the path of a directory.
pub fn is_url(location: &Path) -> bool {
    let scheme = location.to_str().and_then(|text| text.split_once("://"));
    scheme.is_some_and(|(scheme, _)| !scheme.contains('/'))
}

impl Bucket {
    /// Refers to `s3://bucket/prefix` or `file:///directory`. It makes no request.
    pub fn open(url: &str, access: &Access) -> Result<Self> {
        let invalid = || {
            // Text before an `@` may be a password, so the error leaves it out.
            let shown = url.rsplit_once('@').map_or(url.into(), |(_, rest)| format!("…@{rest}"));
            Error::Setting(format!("{shown:?} is not s3://bucket/prefix or file:///directory"))
        };
        if let Some(path) = url.strip_prefix("file://").filter(|path| path.starts_with('/')) {
            return Ok(Self::new(Arc::new(Files(path.into())), "", url));
        }
        let rest = url.strip_prefix("s3://").ok_or_else(invalid)?;
        let (name, prefix) = rest.split_once('/').unwrap_or((rest, ""));
        let prefix = Key::parse(prefix).ok().filter(|_| is_word(name)).ok_or_else(invalid)?;
        let store = connect(name, access)
            .map_err(|why| Error::Setting(format!("cannot use {url}: {why}")))?;
        Ok(Self::new(Arc::new(store), prefix.as_ref(), url))
    }

    /// Refers to the directory `path`, which need not exist yet.
    pub fn directory(path: &Path) -> Self {
        Self::new(Arc::new(Files(path.into())), "", &path.display().to_string())
    }
}

fn is_word(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|it| it.is_ascii_alphanumeric() || b".-_".contains(&it))
}

/// Builds the client of the bucket `name`. It checks whatever goes into a URL or a header, because
/// the library panics on some invalid values.
fn connect(name: &str, access: &Access) -> std::result::Result<Store, String> {
    let Access { endpoint, region, key, token } = access;
    let (id, secret) = key.as_ref().ok_or(
        "there are no credentials; set the variables AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
    )?;
    if !token.iter().chain([id]).all(|text| text.bytes().all(|it| it.is_ascii_graphic())) {
        return Err("the access key's id or the session token has an invalid character".into());
    }
    let region = region.as_deref().unwrap_or("us-east-1");
    if !is_word(region) {
        return Err(format!("{region:?} is not the name of a region"));
    }
    if !endpoint.as_deref().is_none_or(is_endpoint) {
        return Err("the endpoint must be a URL such as https://s3.example.com:9000".into());
    }
    let is_plain = endpoint.as_ref().is_some_and(|it| it.starts_with("http://"));
    let options = ClientOptions::new()
        .with_allow_http(is_plain)
        // Otherwise the client cannot be built on a machine that has no CA certificates.
        .with_no_system_certificates(is_plain)
        .with_connect_timeout(CONNECT_TIMEOUT)
        .with_read_timeout(SILENCE_TIMEOUT)
        .with_timeout(REQUEST_TIMEOUT);
    let retries = RetryConfig {
        max_retries: RETRIES_MAX,
        retry_timeout: CONNECT_TIMEOUT,
        ..RetryConfig::default()
    };
    let mut builder = AmazonS3Builder::new()
        .with_bucket_name(name)
        .with_region(region)
        .with_access_key_id(id)
        .with_secret_access_key(secret)
        .with_client_options(options)
        .with_retry(retries)
        .with_disable_bulk_delete(true);
    if let Some(endpoint) = endpoint {
        builder = builder.with_endpoint(endpoint);
    }
    if let Some(token) = token {
        builder = builder.with_token(token);
    }
    Ok(Store(Arc::new(builder.build().map_err(|error| Causes(&error).to_string())?)))
}

fn is_endpoint(text: &str) -> bool {
    reqwest::Url::parse(text).is_ok_and(|url| {
        ["http", "https"].contains(&url.scheme())
            && url.username().is_empty()
            && url.query().or(url.fragment()).or(url.password()).is_none()
            && text.parse::<http::Uri>().is_ok_and(|uri| uri.host().is_some())
    })
}

/// One of the library's stores, behind blocking calls.
struct Store(Arc<dyn ObjectStore>);

impl Store {
    /// Runs a request on a runtime of its own, so that the caller may be on any thread.
    fn run<T: Send + 'static, F: Future<Output = object_store::Result<T>> + Send + 'static>(
        &self,
        path: &str,
        request: impl FnOnce(Arc<dyn ObjectStore>, Key) -> F,
    ) -> io::Result<T> {
        static RUNTIME: LazyLock<io::Result<Runtime>> = LazyLock::new(|| {
            Builder::new_multi_thread().worker_threads(1).thread_name("bucket").enable_all().build()
        });
        let runtime = RUNTIME.as_ref().map_err(|error| io::Error::other(error.to_string()))?;
        let request = request(Arc::clone(&self.0), Key::parse(path).map_err(io::Error::other)?);
        let (sender, answer) = mpsc::sync_channel(1);
        runtime.spawn(async move { drop(sender.send(request.await)) });
        answer.recv().map_err(io::Error::other)?.map_err(summarize)
    }
}

impl Objects for Store {
    fn get(&self, path: &str) -> io::Result<Option<Bytes>> {
        if_found(self.run(path, async |store, key| store.get(&key).await?.bytes().await))
    }

    fn put(&self, path: &str, bytes: Bytes, may_replace: bool) -> io::Result<()> {
        let mode = if may_replace { PutMode::Overwrite } else { PutMode::Create };
        self.run(path, |store, key| async move {
            store.put_opts(&key, bytes.into(), mode.into()).await.map(drop)
        })
    }

    fn delete(&self, path: &str) -> io::Result<()> {
        if_found(self.run(path, async |store, key| store.delete(&key).await)).map(drop)
    }

    fn list(&self, prefix: &str, after: &str) -> io::Result<Vec<String>> {
        let after = Key::parse(after).map_err(io::Error::other)?;
        self.run(prefix, |store, prefix| async move {
            let objects = match after.as_ref() {
                "" => store.list(Some(&prefix)),
                _ => store.list_with_offset(Some(&prefix), &after),
            };
            objects.map_ok(|object| String::from(object.location)).try_collect().await
        })
    }
}

/// A directory. It is looked up at each call, because it may be created or mounted later.
struct Files(PathBuf);

impl Files {
    fn store(&self) -> io::Result<Store> {
        let files = LocalFileSystem::new_with_prefix(fs::canonicalize(&self.0)?);
        Ok(Store(Arc::new(files.map_err(summarize)?.with_fsync(true))))
    }

    /// Creates the directory and its parents, durably.
    fn create(&self) -> io::Result<()> {
        let path = absolute(&self.0)?;
        let new = path.ancestors().take_while(|it| !it.exists()).count();
        fs::create_dir_all(&path).map_err(|error| io::Error::other(error.to_string()))?;
        path.ancestors().skip(1).take(new).try_for_each(|it| fs::File::open(it)?.sync_all())
    }
}

impl Objects for Files {
    fn get(&self, path: &str) -> io::Result<Option<Bytes>> {
        if_found(self.store())?.map_or(Ok(None), |store| store.get(path))
    }

    fn put(&self, path: &str, bytes: Bytes, may_replace: bool) -> io::Result<()> {
        self.create().and_then(|()| self.store()?.put(path, bytes, may_replace))
    }

    fn delete(&self, path: &str) -> io::Result<()> {
        let path = self.0.join(path);
        // The library would not sync the removal.
        match (if_found(fs::remove_file(&path))?, path.parent()) {
            (Some(()), Some(parent)) => fs::File::open(parent)?.sync_all(),
            _ => Ok(()),
        }
    }

    fn list(&self, prefix: &str, after: &str) -> io::Result<Vec<String>> {
        if_found(self.store())?.map_or(Ok(Vec::new()), |store| store.list(prefix, after))
    }

    fn delete_drafts(&self, prefix: &str) -> io::Result<()> {
        for entry in if_found(self.0.join(prefix).read_dir())?.into_iter().flatten() {
            // The library writes an object to `<name>#<number>` first.
            let path = Path::new(prefix).join(entry?.file_name());
            let is_draft =
                |path: &&str| path.rsplit_once('#').is_some_and(|it| it.1.parse::<u64>().is_ok());
            path.to_str().filter(is_draft).map_or(Ok(()), |draft| self.delete(draft))?;
        }
        Ok(())
    }
}

fn if_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Reduces an error to S3's error code, or else to its root cause. The rest of a server's answer can
/// quote the request with its credentials, and clients of the chain see this text.
fn summarize(error: object_store::Error) -> io::Error {
    let causes = iter::successors(Some(&error as &dyn std::error::Error), |it| it.source());
    let root = causes.last().map(ToString::to_string).unwrap_or_default();
    let whole = error.to_string();
    let code = whole.split_once("<Code>").and_then(|(_, rest)| Some(rest.split_once('<')?.0));
    let kind = match error {
        object_store::Error::NotFound { .. } if code != Some("NoSuchBucket") => {
            io::ErrorKind::NotFound
        }
        object_store::Error::AlreadyExists { .. } => io::ErrorKind::AlreadyExists,
        _ => io::ErrorKind::Other,
    };
    let text = code.map_or(root, |code| format!("the server answers {code}"));
    io::Error::new(kind, format!("{:.200}", text.lines().next().unwrap_or_default()))
}
