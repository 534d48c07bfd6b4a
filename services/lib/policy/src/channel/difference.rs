//! Describes how a SubChain's config differs from the one before it.

use std::fmt;

use super::{ChannelConfig, governance::KeyRole};

/// One thing that a config change does. It is displayed as a phrase for people.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Difference {
    /// The config names a key for this role for the first time.
    Named(KeyRole),
    /// The role has a new key.
    Rotated(KeyRole),
    /// The older checkpoint keys no longer sign.
    CheckpointKeysRetired,
    /// The organisation with this name has joined.
    Added(String),
    /// The organisation with this name has other certificates or revocation lists.
    Updated(String),
    /// The organisation with this name has left.
    Removed(String),
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Named(role) => write!(f, "named the {role} key"),
            Self::Rotated(role) => write!(f, "rotated the {role} key"),
            Self::CheckpointKeysRetired => write!(f, "retired the older checkpoint keys"),
            Self::Added(name) => write!(f, "added the organisation {name}"),
            Self::Updated(name) => write!(f, "updated the organisation {name}"),
            Self::Removed(name) => write!(f, "removed the organisation {name}"),
        }
    }
}

impl ChannelConfig {
    /// Lists what this config changes, compared with `previous`.
    pub fn differences_from(&self, previous: &Self) -> Vec<Difference> {
        let has_new_policy =
            self.named_keys().endorser_version != previous.named_keys().endorser_version;
        let of_key = |role| {
            let (before, after) = (previous.fingerprints(role), self.fingerprints(role));
            if before == after {
                None
            } else if before.is_empty() && !(role == KeyRole::Endorser && has_new_policy) {
                Some(Difference::Named(role))
            } else if role == KeyRole::Checkpoint && after.iter().all(|it| before.contains(it)) {
                Some(Difference::CheckpointKeysRetired)
            } else {
                Some(Difference::Rotated(role))
            }
        };
        let mut differences: Vec<_> = KeyRole::ALL.into_iter().filter_map(of_key).collect();
        for member in self.members() {
            match previous.members().iter().find(|it| it.name == member.name) {
                None => differences.push(Difference::Added(member.name.clone())),
                Some(old) if old != member => {
                    differences.push(Difference::Updated(member.name.clone()));
                }
                Some(_) => {}
            }
        }
        let has_left = |name: &&String| self.members().iter().all(|it| it.name != **name);
        let left = previous.members().iter().map(|it| &it.name).filter(has_left);
        differences.extend(left.cloned().map(Difference::Removed));
        differences
    }
}
