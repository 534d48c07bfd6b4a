//! The admin service, through which the operator founds a chain, declares its members and
//! changes its config.

use selvage_config::Endpoint;
use selvage_proto::{
    common::Block,
    selvage::v1::{
        DeclareRequest, DescribeRequest, FoundRequest, GetConfigRequest, ReconfigureRequest,
        ReplicaStatus, ordering_admin_server::OrderingAdmin, raft::forward::Work,
    },
};
use tonic::{Request, Response, Status};

use super::service::Service;
use crate::{
    Chain, ReconfigureError,
    settings::{MEMBERS_MAX, is_member_list},
};

/// The longest name under which a config change is recorded.
const NAME_BYTES_MAX: usize = 256;

type Answer<T = ReplicaStatus> = tonic::Result<Response<T>>;

#[tonic::async_trait]
impl OrderingAdmin for Service {
    async fn describe(&self, request: Request<DescribeRequest>) -> Answer {
        Ok(Response::new(self.host.named(&request.get_ref().chain)?.status()))
    }

    async fn found(&self, request: Request<FoundRequest>) -> Answer {
        let FoundRequest { chain, cluster_key, replica_id, address } = request.into_inner();
        let chain = self.managed(&chain, &cluster_key)?;
        check_address(&address)?;
        chain.replica()?.found(replica_id, &address).await?;
        Ok(Response::new(chain.status()))
    }

    async fn declare(&self, request: Request<DeclareRequest>) -> Answer {
        let DeclareRequest { chain, cluster_key, declaration } = request.into_inner();
        let (chain, declaration) =
            (self.managed(&chain, &cluster_key)?, declaration.unwrap_or_default());
        if !is_member_list(&declaration.members) {
            let rule = format!("members must list 1 to {MEMBERS_MAX} addresses, each once");
            return Err(Status::invalid_argument(rule));
        }
        declaration.members.iter().try_for_each(|address| check_address(address))?;
        chain.replica()?.record_declaration(&declaration.members);
        let response = chain.command(Work::Declare(declaration)).await?;
        response
            .status
            .map(Response::new)
            .ok_or_else(|| Status::internal("the leader sent no status"))
    }

    async fn get_config(&self, request: Request<GetConfigRequest>) -> Answer<Block> {
        let GetConfigRequest { chain, cluster_key } = request.into_inner();
        Ok(Response::new(self.authenticated(&chain, &cluster_key)?.config_block().await?))
    }

    async fn reconfigure(&self, request: Request<ReconfigureRequest>) -> Answer<Block> {
        let ReconfigureRequest { chain, cluster_key, entry, administrator } = request.into_inner();
        let chain = self.authenticated(&chain, &cluster_key)?;
        if administrator.len() > NAME_BYTES_MAX {
            let rule = format!("administrator may have at most {NAME_BYTES_MAX} bytes");
            return Err(Status::invalid_argument(rule));
        }
        chain.reconfigure(entry, &administrator).await.map(Response::new).map_err(|error| {
            let status = match error {
                ReconfigureError::Outdated(_) => Status::aborted,
                ReconfigureError::LockedDown | ReconfigureError::KeysMissing(_) => {
                    Status::failed_precondition
                }
                ReconfigureError::Unavailable(_) => Status::unavailable,
                _ => Status::invalid_argument,
            };
            status(error.to_string())
        })
    }
}

impl Service {
    /// Returns the chain `name`, if the caller has its cluster key.
    fn authenticated(&self, name: &str, cluster_key: &[u8]) -> tonic::Result<Chain> {
        let chain = self.host.named(name)?;
        chain.setup.authenticate(cluster_key).map(|()| chain)
    }

    /// Returns the chain `name`, if the caller has its cluster key and the admin service may manage
    /// it.
    fn managed(&self, name: &str, cluster_key: &[u8]) -> tonic::Result<Chain> {
        let chain = self.authenticated(name, cluster_key)?;
        if !chain.setup.config.cluster.managed {
            return Err(Status::failed_precondition(
                "this replica follows cluster.peers; set cluster.managed to administer it by calls",
            ));
        }
        Ok(chain)
    }
}

fn check_address(address: &str) -> tonic::Result<()> {
    address
        .parse::<Endpoint>()
        .map(drop)
        .map_err(|error| Status::invalid_argument(error.to_string()))
}
