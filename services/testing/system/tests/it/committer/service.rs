//! Runs one real service in the test's process, such that the test can crash and freeze it.

use std::{net::SocketAddr, sync::Arc};

use futures_util::future::BoxFuture;
use selvage_config::{Coordinator, Endpoint, Server, Sidecar, Vc, Verifier};
use selvage_serve::Listener;
use selvage_state::Store;
use selvage_testkit::Proxy;
use tokio::{
    runtime::{Builder, Runtime},
    sync::oneshot,
    task::{JoinHandle, spawn_blocking},
};
use tokio_util::sync::CancellationToken;

type Serve = Arc<
    dyn Fn(Listener, CancellationToken) -> BoxFuture<'static, anyhow::Result<()>> + Send + Sync,
>;

/// A service on a Tokio runtime of its own. Dropping the runtime simulates a crash, because every
/// task stops wherever it is.
pub(super) struct Service {
    /// The proxy in front of the service. Its address stays the same across restarts.
    pub(super) link: Proxy,
    /// The address on which the service currently listens.
    pub(super) address: SocketAddr,
    serve: Serve,
    runtime: Option<Runtime>,
    task: JoinHandle<anyhow::Result<()>>,
    stop: CancellationToken,
    /// Dropping this sender resumes a frozen service.
    frozen: Option<oneshot::Sender<()>>,
}

impl Service {
    pub(super) async fn verifier(config: Verifier) -> Self {
        Self::start(move |listener, stop| selvage_verifier::serve(config.clone(), listener, stop))
            .await
    }

    /// Starts a VC. Each restart opens the database again, unless a shared `embedded` store is
    /// given.
    pub(super) async fn vc(config: Vc, embedded: Option<Store>) -> Self {
        Self::start(move |listener, stop| {
            let (config, embedded) = (config.clone(), embedded.clone());
            async move {
                let store = match embedded {
                    Some(store) => store,
                    None => Store::open(&config.database).await?,
                };
                selvage_vc::serve(config, store, listener, stop).await
            }
        })
        .await
    }

    pub(super) async fn coordinator(config: Coordinator) -> Self {
        Self::start(move |listener, stop| {
            selvage_coordinator::serve(config.clone(), listener, stop)
        })
        .await
    }

    pub(super) async fn sidecar(config: Sidecar) -> Self {
        Self::start(move |listener, stop| selvage_sidecar::serve(config.clone(), listener, stop))
            .await
    }

    async fn start<F, E>(
        serve: impl Fn(Listener, CancellationToken) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Into<anyhow::Error>,
    {
        let serve: Serve = Arc::new(move |listener, stop| {
            let serving = serve(listener, stop);
            Box::pin(async { serving.await.map_err(Into::into) })
        });
        let (runtime, listener, address) = new_runtime().await;
        let stop = CancellationToken::new();
        let task = runtime.spawn(serve(listener, stop.clone()));
        let link = Proxy::to(address).await;
        Self { link, address, serve, runtime: Some(runtime), task, stop, frozen: None }
    }

    pub(super) fn endpoint(&self) -> Endpoint {
        self.link.address().into()
    }

    /// Stops the service as SIGTERM would, and starts it again.
    pub(super) async fn restart(&mut self) {
        self.replace(true).await;
    }

    /// Stops the service as SIGKILL would, and starts it again.
    pub(super) async fn crash(&mut self) {
        self.replace(false).await;
    }

    async fn replace(&mut self, gracefully: bool) {
        self.assert_running().await;
        self.thaw();
        // Bind the new port first, so that the proxy never points at a closed port that another
        // test could take.
        let (runtime, listener, address) = new_runtime().await;
        self.link.redirect(address);
        self.address = address;
        if gracefully {
            self.stop.cancel();
            let stopped = selvage_testkit::within("a service to stop", &mut self.task).await;
            stopped.unwrap().unwrap();
        }
        let old = self.runtime.take();
        spawn_blocking(move || drop(old)).await.unwrap();
        self.stop = CancellationToken::new();
        self.task = runtime.spawn((self.serve)(listener, self.stop.clone()));
        self.runtime = Some(runtime);
    }

    /// Blocks the service's only thread, as SIGSTOP would, until [`Service::thaw`] is called.
    pub(super) fn freeze(&mut self) {
        let (frozen, thawed) = oneshot::channel();
        self.frozen = Some(frozen);
        self.runtime.as_ref().unwrap().spawn(async {
            let _ = std::thread::spawn(|| thawed.blocking_recv()).join();
        });
    }

    pub(super) fn thaw(&mut self) {
        self.frozen = None;
    }

    /// Fails the test if the service has exited or panicked.
    pub(super) async fn assert_running(&mut self) {
        if self.task.is_finished() {
            panic!("a service ended by itself: {:?}", (&mut self.task).await);
        }
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

async fn new_runtime() -> (Runtime, Listener, SocketAddr) {
    let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    let binding = runtime.spawn(async { Listener::bind(&Server::default()).await });
    let listener = binding.await.unwrap().unwrap();
    let address = listener.address();
    (runtime, listener, address)
}
