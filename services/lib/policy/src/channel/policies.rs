//! Compiles the policies in a channel config. Every policy must be valid, even if a committer never
//! uses it.

use std::{collections::BTreeMap, sync::Arc};

use selvage_proto::{
    common::{ConfigGroup, ImplicitMetaPolicy, Policy, implicit_meta_policy, policy::PolicyType},
    decode,
};

use super::ConfigError;
use crate::rule::{Rule, RuleError};

/// The policies of one group, and of the groups below it.
pub(super) struct Policies<'a> {
    path: String,
    own: BTreeMap<&'a str, Arc<Rule>>,
    groups: BTreeMap<&'a str, Policies<'a>>,
}

impl<'a> Policies<'a> {
    pub(super) fn read(path: String, group: &'a ConfigGroup) -> Result<Self, ConfigError> {
        let mut policies = Self { path, own: BTreeMap::new(), groups: BTreeMap::new() };
        for (name, child) in &group.groups {
            policies.groups.insert(name, Self::read(format!("{}/{name}", policies.path), child)?);
        }
        for (name, entry) in &group.policies {
            let rule = (entry.policy.as_ref().ok_or(RuleError::Empty))
                .and_then(|policy| policies.compile(policy))
                .map_err(|cause| ConfigError::Policy(format!("{}/{name}", policies.path), cause))?;
            policies.own.insert(name, Arc::new(rule));
        }
        Ok(policies)
    }

    /// Returns the policy at `path`, which is either absolute or relative to this group.
    pub(super) fn get(&self, path: &str) -> Option<Arc<Rule>> {
        let absolute = path.strip_prefix(&self.path).and_then(|rest| rest.strip_prefix('/'));
        let mut names = absolute.unwrap_or(path).split('/');
        let policy = names.next_back()?;
        names.try_fold(self, |group, name| group.groups.get(name))?.own.get(policy).cloned()
    }

    pub(super) fn require(&self, path: &str) -> Result<Arc<Rule>, ConfigError> {
        self.get(path)
            .ok_or_else(|| ConfigError::Missing(format!("the policy {}/{path}", self.path)))
    }

    fn compile(&self, policy: &Policy) -> Result<Rule, RuleError> {
        match PolicyType::try_from(policy.r#type) {
            Ok(PolicyType::Signature) => Rule::parse(policy.value.clone()),
            Ok(PolicyType::ImplicitMeta) => Ok(self.implicit_meta(decode(policy.value.clone())?)),
            _ => Err(RuleError::Type(policy.r#type)),
        }
    }

    /// Compiles an implicit meta policy. A child group that lacks the named sub-policy still counts
    /// towards the total, and never passes.
    fn implicit_meta(&self, ImplicitMetaPolicy { sub_policy, rule }: ImplicitMetaPolicy) -> Rule {
        let groups = self.groups.len();
        let needed = match rule.try_into() {
            Ok(implicit_meta_policy::Rule::Any) => 1,
            Ok(implicit_meta_policy::Rule::All) => groups,
            Ok(implicit_meta_policy::Rule::Majority) => groups / 2 + 1,
            Err(_) => 0,
        };
        let parts = self.groups.values().filter_map(|group| group.get(&sub_policy));
        Rule::Groups(needed.min(groups), parts.collect())
    }
}
