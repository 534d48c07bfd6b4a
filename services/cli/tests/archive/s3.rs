//! A real S3 server on loopback, behind a proxy that can cut it off.

use std::{fs, net::SocketAddr};

use selvage_archive::{Access, Bucket};
use selvage_testkit::{Process, Proxy, eventually, free_port};
use serde_json::json;
use tempfile::TempDir;
use tokio::{net::TcpListener, process::Command};

const KEY_ID: &str = "selvage";
pub(crate) const SECRET: &str = "a-secret-for-this-test";
pub(crate) const URL: &str = "s3://ledgers/production";

pub(crate) struct S3 {
    pub(crate) proxy: Proxy,
    server: SocketAddr,
    /// A listener that closes every connection at once.
    broken: SocketAddr,
    _process: Process,
    _directory: TempDir,
}

impl S3 {
    /// Starts SeaweedFS, and creates the bucket of [`URL`].
    pub(crate) async fn start() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let key = json!({"accessKey": KEY_ID, "secretKey": SECRET});
        let identity = json!({"name": "test", "credentials": [key], "actions": ["Admin"]});
        let identities = json!({"identities": [identity]}).to_string();
        fs::write(directory.path().join("s3.json"), identities).unwrap();
        let [filer, s3] = [free_port(), free_port()];
        let others = ["master.port", "volume.port"].map(String::from).into_iter();
        let others =
            others.chain(["master", "volume", "filer", "s3"].map(|it| format!("{it}.port.grpc")));
        let mut command = Command::new("weed");
        // By default it listens on the machine's network address.
        command.args(["server", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]);
        command.args([
            "-dir=.",
            "-master.peers=none",
            "-master.volumeSizeLimitMB=64",
            "-volume.max=32",
        ]);
        command.args([
            "-volume.minFreeSpace=64MiB",
            "-filer",
            "-filer.localSocket=filer.sock",
            "-s3",
        ]);
        command.args(["-s3.config=s3.json", "-s3.localSocket=s3.sock", "-s3.port.iceberg=0"]);
        command.args([format!("-filer.port={filer}"), format!("-s3.port={s3}")]);
        command.args(others.map(|flag| format!("-{flag}={}", free_port())));
        let process = Process::spawn(command.current_dir(directory.path()));

        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (server, broken) = (([127, 0, 0, 1], s3).into(), listener.local_addr().unwrap());
        tokio::spawn(async move { while listener.accept().await.is_ok() {} });
        let proxy = Proxy::to(server).await;
        let started = Self { proxy, server, broken, _process: process, _directory: directory };
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        eventually("the S3 server", async || {
            client.post(format!("http://127.0.0.1:{filer}/buckets/ledgers/")).send().await.ok()?;
            started.bucket().put("ready", vec![0; 1 << 16].into()).ok()
        })
        .await;
        started
    }

    /// Returns [`URL`], reached without the proxy.
    pub(crate) fn bucket(&self) -> Bucket {
        let (endpoint, key) = (format!("http://{}", self.server), (KEY_ID.into(), SECRET.into()));
        Bucket::open(URL, &Access { endpoint: Some(endpoint), key: Some(key), ..Access::default() })
            .unwrap()
    }

    /// Makes `command` reach the server through the proxy, and no other server.
    pub(crate) fn attach<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        let endpoint = format!("http://{}", self.proxy.address());
        command.env("AWS_ENDPOINT_URL_S3", endpoint).env("NO_PROXY", "127.0.0.1");
        command.env("AWS_ACCESS_KEY_ID", KEY_ID).env("AWS_SECRET_ACCESS_KEY", SECRET);
        command.env_remove("AWS_SESSION_TOKEN")
    }

    /// Closes all connections, and from then on either closes new ones too, or serves them.
    pub(crate) fn set_down(&self, is_down: bool) {
        self.proxy.redirect(if is_down { self.broken } else { self.server });
        self.proxy.cut();
    }
}
