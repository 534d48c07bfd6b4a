//! Calls on a chain's replicas.

use futures_util::future::join_all;
use selvage_client::grpc::Channel;
use selvage_proto::selvage::v1::{
    Declaration, DeclareRequest, DescribeRequest, FoundRequest, Phase, ReplicaStatus,
    ordering_admin_client::OrderingAdminClient,
};

use super::{
    ORDERING, build,
    identity::Identity,
    membership::{self, Replica},
};
use crate::{
    api::Tls,
    dial::{Dialer, answer},
    pass::Pass,
};

/// The pods from ordinal 0 up, with what each has said.
pub(super) struct Survey {
    pub(super) replicas: Vec<Replica>,
    clients: Vec<Result<OrderingAdminClient<Channel>, String>>,
    _dialer: Result<Dialer, String>,
}

impl Survey {
    /// Asks the first `count` pods to describe themselves.
    pub(super) async fn take(pass: &Pass<'_>, tls: &Tls, count: u32) -> Self {
        let pods = pass.pods(ORDERING);
        let dialer =
            if pods.is_empty() { Ok(Dialer::default()) } else { Dialer::new(pass, tls).await };
        let describe = async |ordinal| {
            let pod = pod_name(pass, ordinal);
            let address = build::member(&pass.owner, &pod);
            let client = dialer.as_ref().map_err(Clone::clone).and_then(|dialer| {
                let running = pods.iter().find(|running| running.name == pod);
                let channel = running.and_then(|running| dialer.channel(running, address.clone()));
                channel.map(OrderingAdminClient::new).ok_or_else(|| "not running".into())
            });
            let answer = match client.clone() {
                Ok(mut client) => answer(client.describe(DescribeRequest::default())).await,
                Err(why) => Err(why),
            };
            (Replica { pod, address: address.to_string(), answer }, client)
        };
        let (replicas, clients) = join_all((0..count).map(describe)).await.into_iter().unzip();
        Self { replicas, clients, _dialer: dialer }
    }

    /// Has one replica found the chain.
    pub(super) async fn found(&mut self, identity: &Identity, index: usize, founder: u64) -> bool {
        let replica = &mut self.replicas[index];
        let request = FoundRequest {
            cluster_key: identity.cluster_key.to_vec().into(),
            replica_id: founder,
            address: replica.address.clone(),
            ..Default::default()
        };
        let Ok(client) = &mut self.clients[index] else { return false };
        replica.answer = answer(client.found(request)).await;
        replica.answer.is_ok()
    }

    /// States what the chain should be, and gives the leader's status once that is replicated.
    pub(super) async fn declare(
        &mut self,
        identity: &Identity,
        declaration: &Declaration,
    ) -> Result<ReplicaStatus, String> {
        let leads = |replica: &Replica| {
            replica.answer.as_ref().is_ok_and(|s| s.founder_id != 0 && s.leader_id == s.replica_id)
        };
        let index = self.replicas.iter().position(leads).ok_or("there is no leader")?;
        self.declare_to(index, identity, declaration).await
    }

    /// Tells the members to each replica that is out of service and knows of no other. Its volume may
    /// be a copy from before the others joined, and it waits to hear that before it goes on alone.
    pub(super) async fn declare_to_lone_replicas(
        &mut self,
        identity: &Identity,
        declaration: &Declaration,
    ) {
        for index in 0..self.replicas.len() {
            let is_alone =
                |it: &ReplicaStatus| it.members.len() == 1 && it.phase() == Phase::Maintenance;
            if self.replicas[index].answer.as_ref().is_ok_and(is_alone) {
                // It takes note even if it finds no leader.
                let _ = self.declare_to(index, identity, declaration).await;
            }
        }
    }

    async fn declare_to(
        &mut self,
        index: usize,
        identity: &Identity,
        declaration: &Declaration,
    ) -> Result<ReplicaStatus, String> {
        let request = DeclareRequest {
            cluster_key: identity.cluster_key.to_vec().into(),
            declaration: Some(declaration.clone()),
            ..Default::default()
        };
        let client = self.clients[index].as_mut().map_err(|why| why.clone())?;
        answer(client.declare(request)).await
    }

    /// Locks the chain down, and leaves its members as they were declared.
    pub(super) async fn lock_down(&mut self, identity: &Identity) {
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

pub(super) fn pod_name(pass: &Pass, ordinal: u32) -> String {
    format!("{}-{ordinal}", pass.owner.child(ORDERING))
}
