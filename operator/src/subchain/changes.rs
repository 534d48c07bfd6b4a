//! Decides how a chain's config must change to match its spec. Nothing here does I/O.
//!
//! The decision depends only on the spec, the identity Secret and the config in force. So after a
//! restart at any point, the operator continues with the keys that it has already stored.

use std::collections::BTreeMap;

use selvage_identity::{ChainIdentity, Change, Error, KeyRole, Member, member_of};
use selvage_policy::{ChangeError, ChannelConfig};
use selvage_telemetry::Causes;

use crate::{api::SubChainSpec, error::Problem};

/// The numbers in `spec.rotation` for which a key has been made, by the name of the key's role.
pub(super) type Rotations = BTreeMap<String, u32>;

/// The entry in [`Rotations`] with the cluster's number for which a spare key has been made.
const SPARE_CLUSTER_KEY: &str = "spare-cluster";

/// What a spec asks of the config.
pub(super) struct Request<'a> {
    pub(super) spec: &'a SubChainSpec,
    /// Each of the spec's organisations, or why its Secret cannot be used.
    pub(super) members: Vec<Result<Member, Problem>>,
}

/// The identity to store, and the changes to seal once it is stored.
pub(super) struct Plan {
    pub(super) identity: ChainIdentity,
    pub(super) rotations: Rotations,
    pub(super) steps: Vec<Step>,
}

/// One change of the config in force.
pub(super) struct Step {
    pub(super) change: Change,
    /// The signed config, or why there is none.
    pub(super) entry: Result<Vec<u8>, Problem>,
    /// Whether the chain differs from its spec until the change is made.
    pub(super) is_required: bool,
}

/// Returns each role with its number in the spec. The admin comes first, because whoever has stolen
/// its key could undo the other rotations.
pub(super) fn numbers(spec: &SubChainSpec) -> [(KeyRole, Option<u32>); 6] {
    let rotation = &spec.rotation;
    [
        (KeyRole::Admin, rotation.admin),
        (KeyRole::Cluster, rotation.cluster),
        (KeyRole::Orderer, rotation.orderer),
        (KeyRole::Endorser, rotation.endorser),
        (KeyRole::Checkpoint, rotation.checkpoint),
        (KeyRole::Outcome, rotation.outcome),
    ]
}

/// Returns a change in the words that the status uses.
pub(super) fn describe(change: &Change) -> String {
    match change {
        Change::NameKeys => "name the cluster, checkpoint and outcome keys".into(),
        Change::Rotate(role) => format!("rotate the {role} key"),
        Change::RetireCheckpointKeys => "retire the old checkpoint key".into(),
        Change::SetMember(member) => format!("set the organisation {}", member.name),
        Change::RemoveMember(name) => format!("remove the organisation {name}"),
    }
}

/// Returns an identity that was saved in release 0.1.0 with the later keys added, or `None` if it is
/// not one. The backup that it restores may have retired the only cluster key that it had, and the
/// replicas would then admit neither each other nor the operator.
pub(super) fn fit_for_restore(identity: &ChainIdentity) -> Option<ChainIdentity> {
    let config = ChannelConfig::from_block(identity.genesis()).ok()?;
    let is_old = config.fingerprints(KeyRole::Cluster).is_empty()
        && identity.fingerprints(KeyRole::Checkpoint).is_empty();
    is_old.then(|| identity.stage(&config, &Change::NameKeys).ok()).flatten()
}

/// Returns what to store for an identity that lacks the cluster key in force, if the spec asks for a
/// new one. Without a spare key, the operator could neither read the config nor change it.
pub(super) fn regain_access(
    spec: &SubChainSpec,
    identity: &ChainIdentity,
    mut rotations: Rotations,
) -> Option<(ChainIdentity, Rotations)> {
    let number = spec.rotation.cluster.filter(|_| identity.admin().is_some())?;
    let is_new = rotations.get(KeyRole::Cluster.name()) != Some(&number)
        && rotations.insert(SPARE_CLUSTER_KEY.into(), number) != Some(number);
    is_new.then_some(())?;
    Some((identity.with_spare_cluster_key().ok()?, rotations))
}

impl Request<'_> {
    /// Plans the changes that follow `config`. `identity` and `rotations` are those in the Secret
    /// `secret`.
    pub(super) fn plan(
        &self,
        (secret, identity): (&str, &ChainIdentity),
        rotations: Rotations,
        config: &ChannelConfig,
    ) -> Plan {
        let is_new = |role: KeyRole, number| rotations.get(role.name()) != Some(&number);
        let requested: BTreeMap<_, _> = (numbers(self.spec).into_iter())
            .filter_map(|(role, number)| Some((role, number.filter(|it| is_new(role, *it))?)))
            .collect();
        let plan = Plan { identity: identity.clone(), rotations, steps: Vec::new() };
        let mut planner = Planner { request: self, secret, config, requested, plan };
        // Without the admin key the operator leaves the Secret alone, as somebody else keeps it.
        match identity.admin_under(config).and_then(|_| identity.settle(config)) {
            Err(cause) => planner.refuse(&cause),
            Ok(settled) => {
                planner.plan.identity = settled;
                if planner.lacks_names() { planner.name_keys() } else { planner.follow_spec() }
            }
        }
        planner.plan
    }
}

struct Planner<'a> {
    request: &'a Request<'a>,
    secret: &'a str,
    config: &'a ChannelConfig,
    /// The numbers in `spec.rotation` for which no key has been made yet.
    requested: BTreeMap<KeyRole, u32>,
    plan: Plan,
}

impl Planner<'_> {
    /// Returns whether the config is that of release 0.1.0, which names only some of the keys.
    fn lacks_names(&self) -> bool {
        self.config.owner().is_some() && !Change::NameKeys.new_keys(self.config).is_empty()
    }

    /// Lists what the spec asks for, with the reason why the identity can do none of it.
    fn refuse(&mut self, cause: &Error) {
        let (spec, problem) = (self.request.spec, self.explain(cause));
        let mut changes = Vec::from_iter(self.requested.keys().map(|role| Change::Rotate(*role)));
        // A spec without organisations leaves them to whoever has the admin key.
        if !spec.organisations.is_empty() {
            changes.extend(self.member_changes().into_iter().map(|(change, _)| change));
        }
        changes.into_iter().for_each(|change| self.add(change, Some(problem.clone()), true));
        if self.lacks_names() {
            self.add(Change::NameKeys, Some(problem), !spec.witnesses.is_empty());
        }
    }

    /// Names the keys that a chain from release 0.1.0 lacks. All other changes wait for that.
    fn name_keys(&mut self) {
        let spec = self.request.spec;
        let is_required = !self.requested.is_empty()
            || !spec.organisations.is_empty()
            || !spec.witnesses.is_empty();
        // Another tool may keep a user's Secret, and would delete keys that nobody had asked for.
        let problem = if spec.identity_secret_ref.is_some() && !is_required {
            let message = format!(
                "the operator adds keys to your Secret {:?} only on request; give \
                 spec.rotation.outcome a number",
                self.secret
            );
            Some(Problem::new("NotRequested", message))
        } else {
            self.stage(&Change::NameKeys)
        };
        self.add(Change::NameKeys, problem, is_required);
    }

    fn follow_spec(&mut self) {
        let pending = self.plan.identity.pending(self.config);
        let superseded = self.plan.identity.superseded(self.config);
        let mut due = Vec::from_iter(numbers(self.request.spec).map(|(role, _)| role));
        due.retain(|role| {
            self.requested.contains_key(role) || pending.contains(role) || superseded.contains(role)
        });
        // A key that was made before the request may have leaked together with the old one.
        if pending.iter().any(|role| self.requested.contains_key(role)) {
            let abandoned = self.plan.identity.abandon_pending();
            self.plan.identity = abandoned.expect("no other file depends on that record");
        }
        for role in due {
            let change = Change::Rotate(role);
            let problem = self.stage(&change);
            if let (None, Some(number)) = (&problem, self.requested.get(&role)) {
                self.plan.rotations.insert(role.name().into(), *number);
            }
            self.add(change, problem, true);
        }
        for (change, problem) in self.member_changes() {
            self.add(change, problem, true);
        }
        if self.config.checkpoint_keys().count() > 1 {
            self.add(Change::RetireCheckpointKeys, None, true);
        }
    }

    /// Returns the changes that make the config's organisations those of the spec. Removals come
    /// first, so that a name can change its letter case.
    fn member_changes(&self) -> Vec<(Change, Option<Problem>)> {
        let listed = &self.request.spec.organisations;
        let current = Vec::from_iter(self.config.members().iter().map(member_of));
        let unlisted = current.iter().filter(|it| listed.iter().all(|own| own.name != it.name));
        let mut changes =
            Vec::from_iter(unlisted.map(|it| (Change::RemoveMember(it.name.clone()), None)));
        for (organisation, member) in listed.iter().zip(&self.request.members) {
            changes.extend(match member {
                Ok(member) if current.contains(member) => None,
                Ok(member) => Some((Change::SetMember(member.clone()), None)),
                Err(problem) => {
                    let named = Member { name: organisation.name.clone(), ..Member::default() };
                    Some((Change::SetMember(named), Some(problem.clone())))
                }
            });
        }
        changes
    }

    /// Adds the keys that `change` needs to the identity, or returns why it cannot.
    fn stage(&mut self, change: &Change) -> Option<Problem> {
        let staged = self.plan.identity.stage(self.config, change);
        staged.map(|staged| self.plan.identity = staged).err().map(|cause| self.explain(&cause))
    }

    /// Adds a step, and signs it unless there is a `problem`.
    fn add(&mut self, change: Change, problem: Option<Problem>, is_required: bool) {
        let entry = match problem {
            Some(problem) => Err(problem),
            None => match self.plan.identity.plan(self.config, &change) {
                Ok(None) => return,
                Ok(Some(entry)) => Ok(entry.to_vec()),
                Err(cause) => Err(self.explain(&cause)),
            },
        };
        self.plan.steps.push(Step { change, entry, is_required });
    }

    fn explain(&self, cause: &Error) -> Problem {
        let secret = self.secret;
        match cause {
            Error::NotInForce(file) => {
                let message = format!(
                    "Secret {secret:?} has no {file} with the key in force; add the chain's newest \
                     admin.crt, admin.key, ca.crt and ca.key to it, or make this change with the \
                     command line instead of the spec"
                );
                Problem::new("SecretIncomplete", message)
            }
            Error::File(..) | Error::Missing(_) => {
                let message = format!("Secret {secret:?} cannot take a new key: {}", Causes(cause));
                Problem::new("InvalidIdentity", message)
            }
            Error::Change(ChangeError::CheckpointKeys) => Problem::new(
                "ChangeRefused",
                "too many checkpoint keys are signing; give the witnesses the newest one, or set \
                 spec.rotation.waitForWitnesses to false",
            ),
            _ => Problem::new("ChangeRefused", Causes(cause).to_string()),
        }
    }
}

#[cfg(test)]
mod tests;
