//! Carries out the changes of a chain's config that the module `changes` plans, and reports them.
//!
//! A reconciliation stores the new keys, and then seals at most one change. The next one finds the
//! new config and brings the identity up to date, just as it would after a restart.

use std::time::{Duration, SystemTime};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use selvage_identity::{ChainIdentity, Change, KeyRole, file};
use selvage_policy::ChannelConfig;
use selvage_proto::{common::Block, selvage::v1::ReplicaStatus};
use selvage_telemetry::Causes;
use tonic::Code;

use super::{
    admin::AdminClients,
    changes::{self, Request, Step, describe},
    identity::Identity,
    membership, organisations, witnesses,
};
use crate::{
    api::{Access, ChangeStatus, ConfigStatus, KeyStatus, SubChainSpec, SubChainStatus},
    context::Context,
    dial::CallError,
    error::{Problem, Result, UPDATING},
    identity_part::IDENTITY_OUTDATED,
};

/// The format level from which a chain's config can change, and its key file may have new scopes.
pub(super) const CONFIG_CHANGES_LEVEL: u32 = 2;
const AWAITING_WITNESSES: &str = "AwaitingWitnesses";

/// What the status says about the config.
pub(super) struct Report {
    pub(super) config: Option<ConfigStatus>,
    pub(super) pending: Vec<ChangeStatus>,
    pub(super) keys_added: Option<Time>,
    /// Why the config does not match the spec, if it does not.
    pub(super) unready: Option<Problem>,
}

impl Report {
    /// Repeats the previous status, which stands until the config can be read again.
    pub(super) fn of(previous: &SubChainStatus) -> Self {
        Self {
            config: previous.config.clone(),
            pending: previous.pending_changes.clone(),
            keys_added: previous.keys_added_time.clone(),
            unready: None,
        }
    }

    fn add(&mut self, step: &Step, Problem { reason, message }: Problem) {
        let change = describe(&step.change);
        // Witnesses may take days to register a key, and the chain is not at fault meanwhile.
        let counts = step.is_required && reason != AWAITING_WITNESSES;
        // A fault matters more than the progress of another change.
        let is_first = |shown: &Problem| shown.reason == UPDATING && reason != UPDATING;
        if counts && self.unready.as_ref().is_none_or(is_first) {
            self.unready = Some(Problem::new(reason, format!("waiting to {change}: {message}")));
        }
        self.pending.push(ChangeStatus { change, reason: reason.into(), message });
    }
}

/// Takes the chain's config one step closer to the spec, and updates `report`. `committers` is the
/// number of Committers that follow the chain.
pub(super) async fn advance(
    ctx: &Context<'_>,
    (spec, committers): (&SubChainSpec, usize),
    identity: &mut Identity,
    clients: &AdminClients,
    report: &mut Report,
) -> Result<()> {
    report.unready = identity.outdated.clone();
    let Some((_, leader)) = membership::leader(&clients.replicas) else {
        // Replicas that lack the cluster key cannot elect a leader.
        return match report.config.as_ref().is_some_and(|it| lacks_cluster_key(&identity.keys, it))
        {
            true => regain_access(ctx, spec, identity).await,
            false => Ok(()),
        };
    };
    if leader.format_level < CONFIG_CHANGES_LEVEL {
        report.unready = report.unready.take().or_else(|| unfinished_upgrade(spec, clients));
        return Ok(());
    }
    let (block, config) = match read(identity, clients).await {
        Ok(read) => read,
        Err(problem) => {
            let is_refused = problem.reason == IDENTITY_OUTDATED;
            report.unready.get_or_insert(problem);
            return if is_refused { regain_access(ctx, spec, identity).await } else { Ok(()) };
        }
    };
    (report.config, report.pending) = (Some(config_status(&block, &config)), Vec::new());
    if identity.outdated.is_some() {
        return Ok(());
    }

    let request = Request { spec, members: organisations::resolve(ctx, spec).await? };
    let plan = request.plan((&identity.name(), &identity.keys), identity.rotations(), &config);
    identity.store(ctx, plan.identity, &plan.rotations).await?;
    report.keys_added = identity.keys_added_at().map(Time);
    // A Secret without the annotation has had its keys for an unknown time.
    let added = identity.keys_added_at().map_or(SystemTime::UNIX_EPOCH, SystemTime::from);
    let keys_due_in = (added + ctx.settings.propagation_delay).duration_since(ctx.now).ok();
    let situation = Situation { spec, config: &config, leader, committers, keys_due_in };

    let mut may_seal = true;
    for step in &plan.steps {
        let problem = match (&step.entry, situation.obstacle(&step.change)) {
            (Err(problem), _) => problem.clone(),
            (_, Some(problem)) => problem,
            _ if !may_seal => Problem::new(UPDATING, "another change comes first"),
            (Ok(entry), None) => match clients.reconfigure(identity, entry).await {
                Ok(_) => {
                    may_seal = false;
                    let (change, sequence) = (describe(&step.change), config.sequence() + 1);
                    let note = format!("sealed config {sequence}, to {change}");
                    ctx.event("ConfigChanged", &note).await;
                    Problem::new(UPDATING, "the change is sealed, and is being recorded")
                }
                Err(error) => {
                    // A change that has been refused must not hold up the others.
                    may_seal = matches!(
                        error.code(),
                        Some(Code::FailedPrecondition | Code::InvalidArgument)
                    );
                    situation.explain(&error)
                }
            },
        };
        report.add(step, problem);
    }
    report.unready = report.unready.take().or_else(|| lost_key(identity, &config));
    Ok(())
}

/// Gives the replicas a spare cluster key, if the spec asks to replace the one that has been lost.
async fn regain_access(
    ctx: &Context<'_>,
    spec: &SubChainSpec,
    identity: &mut Identity,
) -> Result<()> {
    match changes::regain_access(spec, &identity.keys, identity.rotations()) {
        Some((keys, rotations)) if identity.outdated.is_none() => {
            identity.store(ctx, keys, &rotations).await
        }
        _ => Ok(()),
    }
}

fn lacks_cluster_key(identity: &ChainIdentity, config: &ConfigStatus) -> bool {
    let held = Vec::from_iter(identity.fingerprints(KeyRole::Cluster).iter().map(hex::encode));
    let mut named = config.keys.iter().filter(|key| key.role == KeyRole::Cluster.name());
    named.any(|key| !held.contains(&key.fingerprint))
}

async fn read(
    identity: &Identity,
    clients: &AdminClients,
) -> Result<(Block, ChannelConfig), Problem> {
    let unreadable = |reason, why: String| {
        Problem::new(reason, format!("the operator cannot read the chain's config: {why}"))
    };
    let block = clients.config(identity).await.map_err(|error| match error.code() {
        Some(Code::PermissionDenied) => {
            let why = format!(
                "Secret {:?} lacks the cluster key in force; put the newest copy of the identity \
                 there, or give spec.rotation.cluster a new number and wait for the pods to get \
                 the key",
                identity.name()
            );
            unreadable(IDENTITY_OUTDATED, why)
        }
        _ => unreadable(UPDATING, error.to_string()),
    })?;
    let config = ChannelConfig::from_block(&block)
        .map_err(|error| unreadable("InvalidIdentity", Causes(&error).to_string()))?;
    Ok((block, config))
}

/// Returns the problem of a spec that needs more than a replica of release 0.1.0 can do.
fn unfinished_upgrade(spec: &SubChainSpec, clients: &AdminClients) -> Option<Problem> {
    let fields = [
        ("rotation", changes::numbers(spec).iter().any(|(_, number)| number.is_some())),
        ("organisations", !spec.organisations.is_empty()),
        ("witnesses", !spec.witnesses.is_empty()),
        ("access", spec.access != Access::default()),
        ("archive", spec.archive.is_some()),
        ("erasable", !spec.erasable.is_empty()),
    ];
    let (field, _) = fields.into_iter().find(|(_, is_set)| *is_set)?;
    let mut answers = membership::answers(&clients.replicas);
    Some(match answers.any(|status| status.known_format_level < CONFIG_CHANGES_LEVEL) {
        true => Problem::new(
            "UpgradeUnfinished",
            format!("release 0.1.0 ignores spec.{field}; run a later image, or remove the field"),
        ),
        false => Problem::new(UPDATING, "the replicas are raising the chain's format level"),
    })
}

/// Returns the problem of an identity that lacks a key which the pods need under `config`.
fn lost_key(identity: &Identity, config: &ChannelConfig) -> Option<Problem> {
    let role = missing_role(&identity.keys, config)?;
    let (secret, file) = (identity.name(), file::of(role));
    let mut message = format!(
        "Secret {secret:?} has no {file} with the key in force; put the newest copy of the \
         identity there"
    );
    if role != KeyRole::Orderer {
        message += &format!(", or give spec.rotation.{role} a new number");
    }
    Some(Problem::new(IDENTITY_OUTDATED, message))
}

/// Returns the first role whose key in force `identity` lacks.
///
/// The cluster key is left out, because a restored chain runs on a later one than its config names.
/// So is a key of which the identity has no generation, as its user has chosen to keep it elsewhere.
fn missing_role(identity: &ChainIdentity, config: &ChannelConfig) -> Option<KeyRole> {
    let roles = [KeyRole::Orderer, KeyRole::Endorser, KeyRole::Checkpoint, KeyRole::Outcome];
    config.owner()?;
    roles.into_iter().find(|role| {
        let (held, named) = (identity.fingerprints(*role), config.fingerprints(*role));
        !held.is_empty() && named.last().is_some_and(|key| !held.contains(key))
    })
}

fn config_status(block: &Block, config: &ChannelConfig) -> ConfigStatus {
    let keys_of = |role: KeyRole| {
        let key = move |it| KeyStatus { role: role.name().into(), fingerprint: hex::encode(it) };
        config.fingerprints(role).into_iter().map(key)
    };
    ConfigStatus {
        sequence: config.sequence(),
        block: block.header.as_ref().map_or(0, |header| header.number),
        keys: KeyRole::ALL.into_iter().flat_map(keys_of).collect(),
        organisations: organisations::statuses(config),
    }
}

/// What decides whether a change may be sealed now.
struct Situation<'a> {
    spec: &'a SubChainSpec,
    config: &'a ChannelConfig,
    leader: &'a ReplicaStatus,
    committers: usize,
    /// How much longer the newest keys may take to reach every pod, if they may still be under way.
    keys_due_in: Option<Duration>,
}

impl Situation<'_> {
    /// Returns why `change` must wait. The leader itself checks that the replicas have its keys.
    fn obstacle(&self, change: &Change) -> Option<Problem> {
        if self.leader.lockdown {
            let message = "a change needs a block, and the chain is locked down; resume it";
            return Some(Problem::new("LockedDown", message));
        }
        let has_outcome_key = change.new_keys(self.config).contains(&KeyRole::Outcome);
        if has_outcome_key && self.committers > 0 && self.keys_due_in.is_some() {
            let message = "the new outcome key is on its way to the sidecars, which takes the \
                           operator's propagation delay";
            return Some(Problem::new(UPDATING, message));
        }
        if *change != Change::RetireCheckpointKeys || !self.spec.rotation.wait_for_witnesses {
            return None;
        }
        let newest = self.config.checkpoint_keys().last()?;
        let names = witnesses::without_key(self.spec, self.leader, newest);
        (!names.is_empty()).then(|| {
            let message = format!(
                "both keys sign until every witness has the new one; give {} the output of \
                 `selvage proof log-key`, or set spec.rotation.waitForWitnesses to false",
                names.join(" and ")
            );
            Problem::new(AWAITING_WITNESSES, message)
        })
    }

    /// Explains why the leader has not sealed a change.
    fn explain(&self, error: &CallError) -> Problem {
        let CallError::Failed(status) = error else {
            return Problem::new(UPDATING, error.to_string());
        };
        let message = format!("{:.600}", status.message());
        match status.code() {
            Code::InvalidArgument => Problem::new("ChangeRefused", message),
            Code::FailedPrecondition if self.keys_due_in.is_none() => {
                let fix = "see `kubectl describe pod` for why the kubelet does not refresh its \
                           files, or delete that pod";
                Problem::new("KeysNotDelivered", format!("{message}; {fix}"))
            }
            _ => Problem::new(UPDATING, message),
        }
    }
}

#[cfg(test)]
mod tests {
    use selvage_proto::selvage::v1::{WitnessReport, Witnessing};
    use selvage_tlog::VerifierKey;
    use serde_json::json;

    use super::*;

    fn chain() -> (ChainIdentity, ChannelConfig) {
        let identity = ChainIdentity::generate("orders", "orders:7050", &[]).unwrap();
        let config = ChannelConfig::from_block(identity.genesis()).unwrap();
        (identity, config)
    }

    #[test]
    fn the_old_checkpoint_key_signs_until_every_witness_has_the_new_one() {
        let (_, config) = chain();
        let newest = config.checkpoint_keys().last().unwrap();
        let witness = |name, byte| json!({"url": "https://w", "key": VerifierKey::of_log(name, [byte; 32]).to_string()});
        let witnesses = json!([witness("a", 1), witness("b", 2)]);
        for (accepted, wait, expected) in [
            (vec![], true, Some("give a and b the")),
            (vec![("a", newest), ("b", [7; 32])], true, Some("give b the")),
            (vec![("a", newest), ("b", newest)], true, None),
            (vec![], false, None),
        ] {
            let spec = json!({"witnesses": witnesses, "rotation": {"waitForWitnesses": wait}});
            let report = |(name, key): (&str, _)| WitnessReport {
                name: name.into(),
                accepted_key: VerifierKey::of_log("selvage/00", key).to_string(),
                ..Default::default()
            };
            let witnesses = accepted.into_iter().map(report).collect();
            let witnessing = Some(Witnessing { witnesses, ..Default::default() });
            let situation = Situation {
                spec: &serde_json::from_value(spec).unwrap(),
                config: &config,
                leader: &ReplicaStatus { witnessing, ..Default::default() },
                committers: 0,
                keys_due_in: None,
            };
            let message = situation.obstacle(&Change::RetireCheckpointKeys).map(|it| it.message);
            assert_eq!(message.is_some(), expected.is_some(), "{message:?}");
            assert!(message.unwrap_or_default().contains(expected.unwrap_or_default()));
        }
    }

    #[test]
    fn new_keys_get_time_to_reach_the_pods_and_are_then_overdue() {
        let ((_, config), spec, leader) = (chain(), Default::default(), Default::default());
        let situation = |committers, keys_due_in| Situation {
            spec: &spec,
            config: &config,
            leader: &leader,
            committers,
            keys_due_in,
        };
        let (soon, outcome) = (Some(Duration::from_secs(1)), Change::Rotate(KeyRole::Outcome));
        let waits = [(1, soon), (1, None), (0, soon)]
            .map(|(committers, due)| situation(committers, due).obstacle(&outcome).is_some());
        assert_eq!(waits, [true, false, false]);
        assert_eq!(situation(1, soon).obstacle(&Change::Rotate(KeyRole::Orderer)), None);

        let lacking = CallError::Failed(tonic::Status::failed_precondition("0 lacks orderer.key"));
        let [early, late] = [soon, None].map(|due| situation(1, due).explain(&lacking));
        assert_eq!([early.reason, late.reason], [UPDATING, "KeysNotDelivered"]);
        assert!(late.message.starts_with("0 lacks orderer.key; "));
    }

    #[test]
    fn ready_shows_a_fault_before_progress_and_never_waits_for_witnesses() {
        let mut report = Report::of(&SubChainStatus::default());
        let mut add = |reason, is_required| {
            let step = Step { change: Change::NameKeys, entry: Ok(Vec::new()), is_required };
            report.add(&step, Problem::new(reason, ""));
            report.unready.as_ref().map(|problem| problem.reason)
        };
        assert_eq!([add(AWAITING_WITNESSES, true), add("NotRequested", false)], [None; 2]);
        assert_eq!(add(UPDATING, true), Some(UPDATING));
        assert_eq!([add("ChangeRefused", true), add(UPDATING, true)], [Some("ChangeRefused"); 2]);
        assert_eq!(report.pending.len(), 5);
    }

    #[test]
    fn the_status_shows_that_an_identity_lacks_the_cluster_key() {
        let ((own, config), (other, _)) = (chain(), chain());
        let status = config_status(own.genesis(), &config);
        assert_eq!([&own, &other].map(|it| lacks_cluster_key(it, &status)), [false, true]);
    }

    #[test]
    fn a_copy_from_before_a_rotation_is_found_out() {
        let (old, config) = chain();
        let change = Change::Rotate(KeyRole::Outcome);
        let new = old.stage(&config, &change).unwrap();
        let config = config.verify_change(&new.plan(&config, &change).unwrap().unwrap()).unwrap();
        assert_eq!(
            [&old, &new].map(|it| missing_role(it, &config)),
            [Some(KeyRole::Outcome), None]
        );
    }
}
