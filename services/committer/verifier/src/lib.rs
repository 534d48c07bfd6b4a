//! The verifier: checks endorsements against namespace policies.
//!
//! The verifier stores nothing. Each stream supplies its own policies. Streams share only the
//! thread pool and the precomputed tables for frequently used keys.
//!
//! Internal to Selvage: this crate's Rust API may change in any release.

mod metrics;
mod stream;

use std::{
    num::NonZero,
    sync::{Arc, LazyLock},
    thread,
};

use futures_util::{StreamExt, stream::BoxStream};
use rayon::{ThreadPool, ThreadPoolBuildError, ThreadPoolBuilder};
use selvage_config::P256Implementation;
use selvage_policy::{Checker, PolicySet};
use selvage_proto::{
    committerpb::TxStatusBatch,
    packed::servicepb::{
        VerifierBatch,
        verifier_server::{Verifier, VerifierServer},
    },
    sized,
};
use selvage_serve::Listener;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tonic::{Request, Response, Streaming, service::Routes};

/// Why a verifier could not run.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The operating system refused to start a thread.
    #[error("cannot start the threads that check signatures; try a lower `parallelism`")]
    Threads(#[from] ThreadPoolBuildError),
}

/// Serves `servicepb.Verifier` until `stop`.
pub async fn serve(
    config: selvage_config::Verifier,
    listener: Listener,
    stop: CancellationToken,
) -> Result<(), Error> {
    let threads = NonZero::new(config.parallelism).or_else(|| thread::available_parallelism().ok());
    let pool = ThreadPoolBuilder::new()
        .num_threads(threads.map_or(1, NonZero::get))
        .thread_name(|index| format!("verifier-{index}"))
        .build()?;
    let streams = TaskTracker::new();
    let service = Service {
        pool: Arc::new(pool),
        checker: Arc::new(checker(&config)),
        metadata_signed: config.metadata_signed,
        streams: streams.clone(),
        stop: stop.clone(),
    };
    // Register the metrics now, so that they are exported before the first stream opens.
    LazyLock::force(&metrics::METRICS);
    listener.readiness().set(true);
    listener.serve_grpc(Routes::new(sized!(VerifierServer::new(service))), stop).await;
    streams.close();
    streams.wait().await;
    Ok(())
}

/// Returns the checker that the settings ask for, and logs which code it uses for P-256.
fn checker(config: &selvage_config::Verifier) -> Checker {
    if config.p256_implementation == P256Implementation::Library || config.key_table_bytes == 0 {
        tracing::info!("verifying P-256 signatures with the library");
        return Checker::with_p256_library(config.key_table_bytes);
    }
    match selvage_signature::verifying_kernel() {
        Ok(kernel) => tracing::info!("verifying P-256 signatures with {kernel}"),
        Err(mismatch) => tracing::error!("{mismatch}"),
    }
    Checker::new(config.key_table_bytes)
}

struct Service {
    pool: Arc<ThreadPool>,
    checker: Arc<Checker>,
    metadata_signed: bool,
    streams: TaskTracker,
    stop: CancellationToken,
}

#[tonic::async_trait]
impl Verifier for Service {
    type StartStreamStream = BoxStream<'static, tonic::Result<TxStatusBatch>>;

    async fn start_stream(
        &self,
        request: Request<Streaming<VerifierBatch>>,
    ) -> tonic::Result<Response<Self::StartStreamStream>> {
        let policies = PolicySet::new(Arc::clone(&self.checker), self.metadata_signed);
        let (answers, work) =
            stream::open(request.into_inner(), policies, Arc::clone(&self.pool), self.stop.clone());
        self.streams.spawn(work);
        Ok(Response::new(answers.into_stream().boxed()))
    }
}
