//! Fabric-X's gRPC query API. Each call goes to the store immediately, without waiting to be
//! batched with others.

use std::{sync::Arc, time::Instant};

use selvage_ledger::namespace::{ID_BYTES_MAX, is_valid_id};
use selvage_proto::{
    MESSAGE_BYTES_MAX,
    applicationpb::{ConfigTransaction, NamespacePolicies},
    committerpb::{
        Query, QueryNamespace, Rows, RowsNamespace, TxStatusQuery, TxStatusResponse, View,
        ViewParameters, query_service_server::QueryService,
    },
};
use selvage_state::{Error, Reader, Store};
use tonic::{Request, Response, Result, Status};

use crate::{metrics::METRICS, views::Views};

pub(crate) struct Service {
    latest: Reader,
    views: Arc<Views>,
    keys_max: usize,
}

impl Service {
    pub(crate) fn new(config: &selvage_config::Query, store: Store) -> Self {
        let keys_max = config.max_request_keys;
        Self { latest: store.latest(), views: Views::new(config, store), keys_max }
    }

    fn check(&self, namespaces: &[QueryNamespace]) -> Result<()> {
        if namespaces.is_empty() {
            return Err(Status::invalid_argument("namespaces is empty"));
        }
        for (place, namespace) in namespaces.iter().enumerate() {
            let fault = if !is_valid_id(&namespace.ns_id) {
                format!("ns_id must be 1 to {ID_BYTES_MAX} characters of a-z, 0-9 and _")
            } else if namespace.keys.is_empty() {
                "keys is empty".into()
            } else {
                continue;
            };
            return Err(Status::invalid_argument(format!("namespaces[{place}].{fault}")));
        }
        self.admit(namespaces.iter().map(|namespace| namespace.keys.len()).sum())
    }

    /// Refuses a request with more than `max-request-keys` keys, and counts the keys of any other.
    fn admit(&self, keys: usize) -> Result<()> {
        if self.keys_max > 0 && keys > self.keys_max {
            let message = format!("{keys} keys or ids exceed max-request-keys, {}", self.keys_max);
            return Err(Status::invalid_argument(message));
        }
        METRICS.keys_requested.inc_by(keys as u64);
        Ok(())
    }
}

#[tonic::async_trait]
impl QueryService for Service {
    async fn get_rows(&self, request: Request<Query>) -> Result<Response<Rows>> {
        let Query { view, namespaces } = request.into_inner();
        measured("get_rows", async {
            self.check(&namespaces)?;
            self.views.read(id_of(&view), |reader| rows(reader, namespaces)).await
        })
        .await
    }

    async fn get_transaction_status(
        &self,
        request: Request<TxStatusQuery>,
    ) -> Result<Response<TxStatusResponse>> {
        let TxStatusQuery { view, tx_ids } = request.into_inner();
        measured("get_tx_status", async {
            if tx_ids.is_empty() {
                return Err(Status::invalid_argument("tx_ids is empty"));
            }
            self.admit(tx_ids.len())?;
            let read = |reader: Reader| async move { Ok(reader.known_statuses(&tx_ids).await?) };
            let statuses = self.views.read(id_of(&view), read).await?;
            METRICS.keys_responded.inc_by(statuses.len() as u64);
            Ok(TxStatusResponse { statuses })
        })
        .await
    }

    async fn begin_view(&self, request: Request<ViewParameters>) -> Result<Response<View>> {
        measured("begin_view", async { Ok(View { id: self.views.begin(request.get_ref())? }) })
            .await
    }

    async fn end_view(&self, request: Request<View>) -> Result<Response<()>> {
        measured("end_view", async { self.views.end(&request.get_ref().id) }).await
    }

    async fn get_namespace_policies(&self, _: Request<()>) -> Result<Response<NamespacePolicies>> {
        measured("get_namespace_policies", async { Ok(self.latest.policies().await?) }).await
    }

    async fn get_config_transaction(&self, _: Request<()>) -> Result<Response<ConfigTransaction>> {
        measured("get_config_transaction", async { Ok(self.latest.config().await?) }).await
    }
}

fn id_of(view: &Option<View>) -> Option<&str> {
    view.as_ref().map(|view| view.id.as_str())
}

async fn rows(reader: Reader, asked: Vec<QueryNamespace>) -> Result<Rows> {
    let (mut namespaces, mut bytes) = (Vec::with_capacity(asked.len()), 0);
    for QueryNamespace { ns_id, keys } in asked {
        let rows: Vec<_> = reader.rows(&ns_id, &keys).await?.into_iter().flatten().collect();
        bytes += rows.iter().map(|row| row.key.len() + row.value.len()).sum::<usize>();
        if bytes > MESSAGE_BYTES_MAX {
            return Err(Error::TooLarge.into());
        }
        METRICS.keys_responded.inc_by(rows.len() as u64);
        namespaces.push(RowsNamespace { ns_id, rows });
    }
    Ok(Rows { namespaces })
}

/// Runs `call`, and records it in the request and latency metrics.
async fn measured<T>(
    method: &'static str,
    call: impl Future<Output = Result<T>>,
) -> Result<Response<T>> {
    let (label, started) = ([("method", method)], Instant::now());
    METRICS.requests.get_or_create(&label).inc();
    let answer = call.await;
    METRICS.latency.get_or_create(&label).observe(started.elapsed().as_secs_f64());
    answer.map(Response::new)
}
