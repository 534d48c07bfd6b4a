//! The route that reports on all replicas of a chain.

use axum::{Json, extract::State};
use selvage_api::{Replica, ReplicaRole, Replicas};
use selvage_proto::selvage::v1::{Member, ReplicaStatus};
use selvage_serve::api::{Error, Path};

use crate::{Api, chains::phase_name};

/// Handles `GET replicas`.
pub(crate) async fn get(
    State(api): State<Api>,
    Path(name): Path<String>,
) -> Result<Json<Replicas>, Error> {
    let found = api.chain(&name)?.replicas().await;
    let show = |(member, status): (Member, Option<ReplicaStatus>)| Replica {
        address: member.address,
        role: match member.voter {
            _ if member.replica_id == found.leader_id => ReplicaRole::Leader,
            true => ReplicaRole::Follower,
            false => ReplicaRole::Learner,
        },
        state: status.as_ref().map(|it| phase_name(it.phase()).into()),
        height: status.as_ref().map(|it| it.height),
        reason: status.map(|it| it.reason).filter(|reason| !reason.is_empty()),
    };
    Ok(Json(Replicas {
        replicas: found.members.into_iter().map(show).collect(),
        last_backup_age_seconds: found.last_backup_age.map(|age| age.as_secs_f64()),
    }))
}
