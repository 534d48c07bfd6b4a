//! Copies the part of a chain's identity that one kind of pod needs to a Secret of its own.
//!
//! No pod mounts the whole identity. Mounting only some of its entries would not be enough, because
//! a node may read all of every Secret that one of its pods refers to.

use selvage_identity::file;

use crate::{
    context::Context,
    error::{Problem, Result},
    k8s::{k8s, v1},
    kind::Kind,
    secret_data::{Files, encode},
};

/// The reason of a condition while the identity Secret lacks a key that the chain has had.
pub(crate) const IDENTITY_OUTDATED: &str = "IdentityOutdated";

/// The files that tell a chain's backups and peers which chain it is.
pub(crate) const PUBLIC: [&str; 2] = [file::GENESIS, file::ORDERER_CERTIFICATE];

/// A part of an identity, as its Secret holds it.
pub(crate) struct Part {
    pub(crate) files: Files,
    /// Why the Secret was left as it was, if it differs from the identity.
    pub(crate) outdated: Option<Problem>,
}

impl Context<'_> {
    /// Writes the files `names` of `identity`, which is the Secret `source`, to the resource's Secret
    /// with that suffix.
    pub(crate) async fn publish_part(
        &self,
        (suffix, component): (&str, &str),
        (source, identity): (&str, &Files),
        names: &[&str],
    ) -> Result<Part> {
        let (name, files) = (self.owner.child(suffix), select(identity, names));
        if let Some(current) = self.secret(&name).await? {
            self.check_ours(Kind::Secret, &current.0)?;
            let held = current.files();
            if let Some(lost) = lost_key(&held, &files) {
                let message = format!(
                    "Secret {source:?} lacks a key that the pods have in {lost}; put the newest \
                     copy of the identity there, or delete Secret {name:?} to give up that key"
                );
                let outdated = Some(Problem::new(IDENTITY_OUTDATED, message));
                return Ok(Part { files: held, outdated });
            }
            if held == files && self.owns(&current.0) {
                return Ok(Part { files, outdated: None });
            }
        }
        let secret = k8s!(v1::Secret { data: encode(&files) });
        self.objects.apply(&self.owner.manifest(suffix, component, secret)).await?;
        Ok(Part { files, outdated: None })
    }
}

fn select(identity: &Files, names: &[&str]) -> Files {
    let mut files = identity.clone();
    files.retain(|name, _| names.contains(&name.as_str()));
    files
}

/// Returns the file in which `held` has a private key that `new` lacks, if both belong to the same
/// chain. That happens when an older copy overwrites the identity, and the pods must keep their
/// keys.
fn lost_key<'a>(held: &'a Files, new: &Files) -> Option<&'a str> {
    let lines = |content: &[u8]| {
        let text = String::from_utf8_lossy(content);
        let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
        Vec::from_iter(lines.filter(|line| !line.is_empty()).map(String::from))
    };
    let loses = |(name, content): &(&String, &Vec<u8>)| {
        let (old, kept) = (lines(content), new.get(*name).map(|it| lines(it)).unwrap_or_default());
        // A rotation deletes the replaced cluster keys, and keeps every other key.
        let replaced = if *name == file::CLUSTER_KEY { old.len().saturating_sub(1) } else { 0 };
        name.ends_with(".key") && old[replaced..].iter().any(|line| !kept.contains(line))
    };
    let is_same_chain = held.get(file::GENESIS) == new.get(file::GENESIS);
    held.iter().find(loses).filter(|_| is_same_chain).map(|(name, _)| name.as_str())
}

#[cfg(test)]
mod tests {
    use selvage_identity::{ChainIdentity, Change, KeyRole};
    use selvage_policy::ChannelConfig;

    use super::*;

    fn generate() -> ChainIdentity {
        ChainIdentity::generate("orders", "orders:7050", &[]).unwrap()
    }

    #[test]
    fn each_part_has_only_its_own_private_keys() {
        let identity = generate().to_files();
        let keys = |names: &[&str]| {
            let part = select(&identity, names);
            Vec::from_iter(part.into_keys().filter(|name| name.ends_with(".key"))).join(" ")
        };
        assert_eq!(keys(&file::ORDERING), "checkpoint.key cluster.key endorser.key orderer.key");
        assert_eq!(keys(&file::COMMITTER), "outcome.key reader.key");
        assert_eq!(keys(&PUBLIC), "");
        ChainIdentity::from_files(&select(&identity, &file::ORDERING)).unwrap();
    }

    #[test]
    fn a_rotation_reaches_the_pods_and_an_older_copy_does_not() {
        let old = generate();
        let config = ChannelConfig::from_block(old.genesis()).unwrap();
        for role in KeyRole::OF_REPLICAS {
            let change = Change::Rotate(role);
            let staged = old.stage(&config, &change).unwrap();
            let next = config.verify_change(&staged.plan(&config, &change).unwrap().unwrap());
            let settled = staged.settle(&next.unwrap()).unwrap();
            let [old, staged, settled] = [&old, &staged, &settled].map(ChainIdentity::to_files);
            assert_eq!([lost_key(&old, &staged), lost_key(&staged, &settled)], [None; 2]);
            for held in [&staged, &settled] {
                assert_eq!(lost_key(held, &old), Some(file::of(role)));
            }
        }
    }

    #[test]
    fn neither_another_chain_nor_other_line_endings_count_as_a_loss() {
        let held = generate().to_files();
        assert_eq!(lost_key(&held, &generate().to_files()), None);
        let mut saved = held.clone();
        let text = String::from_utf8_lossy(&held[file::ORDERER_KEY]).replace('\n', "\r\n");
        saved.insert(file::ORDERER_KEY.into(), format!("\u{feff}{text}\r\n").into());
        assert_eq!([lost_key(&held, &saved), lost_key(&saved, &held)], [None; 2]);
    }
}
