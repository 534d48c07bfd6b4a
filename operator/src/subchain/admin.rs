//! Calls the admin service of a chain's replicas.

use std::time::Duration;

use futures_util::future::join_all;
use selvage_client::grpc::Channel;
use selvage_proto::{
    common::Block,
    selvage::v1::{
        Declaration, DeclareRequest, DescribeRequest, FoundRequest, GetConfigRequest, Phase,
        ReconfigureRequest, ReplicaStatus, ordering_admin_client::OrderingAdminClient,
    },
};
use tonic::Code;

use super::{
    build,
    identity::Identity,
    membership::{self, Answer, Replica},
};
use crate::{
    api::Tls,
    context::Context,
    dial::{CallError, Dialer, call, call_within},
    names::ORDERING,
    owner::OPERATOR,
};

/// How long a config change may take. The leader first seals the events that it has accepted.
const SEALING_TIMEOUT: Duration = Duration::from_secs(15);

/// A client for each ordering pod, in the order of their ordinals, and the status that each
/// reported.
pub(super) struct AdminClients {
    pub(super) replicas: Vec<Replica>,
    clients: Vec<Result<OrderingAdminClient<Channel>, CallError>>,
    /// Keeps the certificate files that the clients use.
    _dialer: Result<Dialer, CallError>,
}

impl AdminClients {
    /// Connects to the first `count` pods, and asks each for its status.
    pub(super) async fn connect(ctx: &Context<'_>, tls: &Tls, count: u32) -> Self {
        let pods = ctx.pods(ORDERING);
        let dialer =
            if pods.is_empty() { Ok(Dialer::default()) } else { Dialer::new(ctx, tls).await };
        let describe = async |ordinal| {
            let pod = pod_name(ctx, ordinal);
            let address = build::member(&ctx.owner, &pod);
            let client = dialer.as_ref().map_err(Clone::clone).and_then(|dialer| {
                let running = pods.iter().find(|running| running.name == pod);
                let channel = running.and_then(|running| dialer.channel(running, address.clone()));
                channel.map(OrderingAdminClient::new).ok_or(CallError::NotRunning)
            });
            let answer = match client.clone() {
                Ok(mut client) => call(client.describe(DescribeRequest::default())).await,
                Err(why) => Err(why),
            };
            (Replica { pod, address: address.to_string(), answer }, client)
        };
        let (replicas, clients) = join_all((0..count).map(describe)).await.into_iter().unzip();
        Self { replicas, clients, _dialer: dialer }
    }

    /// Tells the replica at `index` to found the chain, which means to initialise its Raft group.
    /// Returns whether it did.
    pub(super) async fn found(&mut self, identity: &Identity, index: usize, founder: u64) -> bool {
        let address = self.replicas[index].address.clone();
        let answer = self.authenticated(index, identity, |mut client, cluster_key| {
            let request = FoundRequest {
                cluster_key: cluster_key.into(),
                replica_id: founder,
                address: address.clone(),
                ..Default::default()
            };
            async move { call(client.found(request)).await }
        });
        self.replicas[index].answer = answer.await;
        self.replicas[index].answer.is_ok()
    }

    /// Sends the desired members and lockdown state to the leader. Returns the leader's status
    /// after it has replicated them.
    pub(super) async fn declare(&self, identity: &Identity, declaration: &Declaration) -> Answer {
        self.declare_to(self.leader()?, identity, declaration).await
    }

    /// Asks the leader for the block of the config in force.
    pub(super) async fn config(&self, identity: &Identity) -> Result<Block, CallError> {
        let answer = self.authenticated(self.leader()?, identity, |mut client, cluster_key| {
            let request =
                GetConfigRequest { cluster_key: cluster_key.into(), ..Default::default() };
            async move { call(client.get_config(request)).await }
        });
        answer.await
    }

    /// Asks the leader to seal a signed config. Returns the block of the config then in force.
    pub(super) async fn reconfigure(
        &self,
        identity: &Identity,
        entry: &[u8],
    ) -> Result<Block, CallError> {
        let answer = self.authenticated(self.leader()?, identity, |mut client, cluster_key| {
            let request = ReconfigureRequest {
                cluster_key: cluster_key.into(),
                entry: entry.to_vec().into(),
                administrator: OPERATOR.into(),
                ..Default::default()
            };
            async move { call_within(SEALING_TIMEOUT, client.reconfigure(request)).await }
        });
        answer.await
    }

    fn leader(&self) -> Result<usize, CallError> {
        let leads = |replica: &Replica| {
            replica.answer.as_ref().is_ok_and(|s| s.founder_id != 0 && s.leader_id == s.replica_id)
        };
        self.replicas.iter().position(leads).ok_or(CallError::NoLeader)
    }

    /// Calls the replica at `index` with each cluster key, until it accepts one. During a rotation
    /// it may lack the new key, or have retired the old one.
    async fn authenticated<T, Call: Future<Output = Result<T, CallError>>>(
        &self,
        index: usize,
        identity: &Identity,
        send: impl Fn(OrderingAdminClient<Channel>, Vec<u8>) -> Call,
    ) -> Result<T, CallError> {
        let client = self.clients[index].clone()?;
        let (last, older) =
            identity.cluster_keys.split_last().expect("an identity has a cluster key");
        for key in older {
            match send(client.clone(), key.to_vec()).await {
                Err(error) if error.code() == Some(Code::PermissionDenied) => {}
                answer => return answer,
            }
        }
        send(client, last.to_vec()).await
    }

    /// Sends the declaration to each replica that is out of service and knows no other member. Its
    /// volume may be a snapshot from before the others joined, so it waits to be told the members
    /// before it runs alone.
    pub(super) async fn declare_to_lone_replicas(
        &self,
        identity: &Identity,
        declaration: &Declaration,
    ) {
        for index in 0..self.replicas.len() {
            let is_alone =
                |it: &ReplicaStatus| it.members.len() == 1 && it.phase() == Phase::Maintenance;
            if self.replicas[index].answer.as_ref().is_ok_and(is_alone) {
                // The replica records the members even if the call fails because there is no
                // leader.
                let _ = self.declare_to(index, identity, declaration).await;
            }
        }
    }

    async fn declare_to(
        &self,
        index: usize,
        identity: &Identity,
        declaration: &Declaration,
    ) -> Answer {
        let answer = self.authenticated(index, identity, |mut client, cluster_key| {
            let request = DeclareRequest {
                cluster_key: cluster_key.into(),
                declaration: Some(declaration.clone()),
                ..Default::default()
            };
            async move { call(client.declare(request)).await }
        });
        answer.await
    }

    /// Locks the chain down without changing its declared members.
    pub(super) async fn lock_down(&self, identity: &Identity) {
        let declared =
            membership::leader(&self.replicas).and_then(|(_, it)| it.declaration.clone());
        if let Some(declared) = declared
            && let Err(why) =
                self.declare(identity, &Declaration { lockdown: true, ..declared }).await
        {
            tracing::debug!("cannot lock down the chain of {}: {why}", identity.name());
        }
    }
}

pub(super) fn pod_name(ctx: &Context, ordinal: u32) -> String {
    format!("{}-{ordinal}", ctx.owner.child(ORDERING))
}
