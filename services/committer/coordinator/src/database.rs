//! The coordinator's unary calls to the database, which go through any VC that answers.

use std::time::Duration;

use parking_lot::Mutex;
use selvage_client::{
    grpc::{self, Channel, Target},
    pool,
};
use selvage_config::Client;
use selvage_proto::{
    applicationpb::{ConfigTransaction, NamespacePolicies},
    servicepb::{BlockRef, validation_and_commit_service_client::ValidationAndCommitServiceClient},
    sized,
};
use selvage_telemetry::Causes;
use tokio::time::timeout;
use tonic::{Code, Response, Status};

pub(crate) struct Database {
    vcs: Client,
    deadline: Duration,
    /// The VC that answered the last call. It is tried first for the next one.
    current: Mutex<Option<(Target, Channel)>>,
}

pub(crate) fn vc(channel: Channel) -> ValidationAndCommitServiceClient<Channel> {
    sized!(ValidationAndCommitServiceClient::new(channel))
}

impl Database {
    pub(crate) fn new(vcs: Client, deadline: Duration) -> Self {
        Self { vcs, deadline, current: Mutex::default() }
    }

    /// Asks a VC to create the tables. A VC of Fabric-X 1.0 creates them only when asked.
    pub(crate) async fn set_up(&self) -> tonic::Result<()> {
        match self.call(|via| async { vc(via).setup_system_tables_and_namespaces(()).await }).await
        {
            Err(error) if error.code() != Code::Unimplemented => Err(error),
            _ => Ok(()),
        }
    }

    pub(crate) async fn policies(&self) -> tonic::Result<(ConfigTransaction, NamespacePolicies)> {
        let config = self.call(|via| async { vc(via).get_config_transaction(()).await }).await?;
        let namespaces =
            self.call(|via| async { vc(via).get_namespace_policies(()).await }).await?;
        Ok((config.into_inner(), namespaces.into_inner()))
    }

    pub(crate) async fn next_block(&self) -> tonic::Result<BlockRef> {
        let next = self.call(|via| async { vc(via).get_next_block_number_to_commit(()).await });
        next.await.map(Response::into_inner)
    }

    /// Makes `call` on each VC in turn, until one returns a result or an error that another VC
    /// would return too. The call must be safe to repeat.
    pub(crate) async fn call<T, F>(&self, call: impl Fn(Channel) -> F) -> tonic::Result<T>
    where
        F: Future<Output = tonic::Result<T>>,
    {
        let mut failure = Status::unavailable("no VC is known");
        let mut untried: Option<Vec<Target>> = None;
        let mut next = self.current.lock().clone();
        loop {
            let mut failed = None;
            if let Some((target, channel)) = next {
                let cause = match timeout(self.deadline, call(channel.clone())).await {
                    Ok(Err(error)) if is_instance_failure(&error) => Causes(&error).to_string(),
                    Err(_) => format!("no answer in {:?}", self.deadline),
                    Ok(answer) => {
                        *self.current.lock() = Some((target, channel));
                        return answer;
                    }
                };
                failure = Status::unavailable(format!("VC {target}: {cause}"));
                *self.current.lock() = None;
                failed = Some(target);
            }
            if untried.is_none() {
                // The VC that just failed is tried again last, because it may only have needed a
                // new connection.
                let mut members = Vec::from_iter(pool::members(&self.vcs).await);
                members.sort_by_key(|member| Some(member) != failed.as_ref());
                untried = Some(members);
            }
            let Some(target) = untried.as_mut().and_then(Vec::pop) else { return Err(failure) };
            next = Some((target.clone(), grpc::dial(target, &self.vcs.tls)));
        }
    }
}

/// Returns whether `error` may be specific to one VC, so that another is worth trying.
fn is_instance_failure(error: &Status) -> bool {
    use Code::{Cancelled, DeadlineExceeded, Internal, Unavailable, Unknown};
    matches!(error.code(), Cancelled | DeadlineExceeded | Internal | Unavailable | Unknown)
}
