//! Plans a change of a chain's config. Nothing here performs I/O.
//!
//! A change has four steps, and any of them may be repeated after an interruption:
//!
//! 1. [`ChainIdentity::stage`] adds the new keys to the identity. Store the result before step 3.
//! 2. The replicas are given the new keys.
//! 3. [`ChainIdentity::plan`] signs the new config, which the chain's leader then seals.
//! 4. [`ChainIdentity::settle`] brings the identity's certificates up to date with that config.

use bytes::Bytes;
use selvage_policy::{ChangeError, ChannelConfig, KeyRole, PolicyUpdate};

use crate::{
    Authority, ChainIdentity, CheckpointKey, ClusterKey, Error, Key, Member, Role, Signer,
    Validity,
    chain::LATER_ORDERER,
    draft::Draft,
    file,
    keyring::{Files, derived_cluster_key, fingerprint, write_cluster_keys},
    member::msp_config,
};

/// The roles that have no key of their own in a chain from release 0.1.0.
const LATER_ROLES: [KeyRole; 3] = [KeyRole::Cluster, KeyRole::Checkpoint, KeyRole::Outcome];

/// What a config change does. Each also names the keys that a chain from release 0.1.0 lacks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    /// Only names those keys.
    NameKeys,
    /// Puts a new key in force. A new checkpoint key signs beside the older ones.
    Rotate(KeyRole),
    /// Leaves only the newest checkpoint key in force.
    RetireCheckpointKeys,
    /// Adds an organisation, or replaces all certificates and lists of the one with its name.
    SetMember(Member),
    /// Removes the organisation with this name, if there is one.
    RemoveMember(String),
}

impl Change {
    /// Returns the roles that get a new key if this change follows `config`.
    pub fn new_keys(&self, config: &ChannelConfig) -> Vec<KeyRole> {
        let is_unnamed = |role| LATER_ROLES.contains(&role) && config.fingerprints(role).is_empty();
        let is_new = |role: &KeyRole| *self == Self::Rotate(*role) || is_unnamed(*role);
        KeyRole::ALL.into_iter().filter(is_new).collect()
    }
}

impl ChainIdentity {
    /// Returns the identity with the new keys that `change` needs. A key that an earlier call
    /// added, and that is not in force yet, is used again.
    pub fn stage(&self, config: &ChannelConfig, change: &Change) -> Result<Self, Error> {
        self.admin_under(config)?;
        let (mut files, mut pending) = (self.files.clone(), self.pending(config));
        for role in change.new_keys(config) {
            if pending.contains(&role) {
                continue;
            }
            pending.push(role);
            match role {
                KeyRole::Cluster => self.add_cluster_key(&mut files),
                KeyRole::Checkpoint => {
                    files.append(file::CHECKPOINT_KEY, &CheckpointKey::generate().to_pem());
                }
                _ => files.append(file::of(role), &Key::generate().to_pem()),
            }
            if role == KeyRole::Admin {
                files.append(file::CA_KEY, &Key::generate().to_pem());
            }
        }
        set_pending(&mut files, config, &pending);
        Self::new(files)
    }

    /// Returns the identity with a further cluster key. Replicas that hold it admit each other with
    /// it, although no config names it. That lets a chain whose cluster key is lost rotate it.
    pub fn with_spare_cluster_key(&self) -> Result<Self, Error> {
        let mut files = self.files.clone();
        self.add_cluster_key(&mut files);
        Self::new(files)
    }

    /// The file may be new, and must then keep the derived key that is still in use.
    fn add_cluster_key(&self, files: &mut Files) {
        let new: ClusterKey = rand::random();
        files.set(file::CLUSTER_KEY, write_cluster_keys(self.keyring.cluster.iter().chain([&new])));
    }

    /// Returns the roles for which the identity has a later key than the one in force. After a
    /// restore from a backup that is older than a rotation, the replaced key is in force again.
    pub fn superseded(&self, config: &ChannelConfig) -> Vec<KeyRole> {
        let is_superseded = |role: &KeyRole| {
            // Block 0 of release 0.1.0 does not name the endorser key.
            let founding = self.founding_endorser.as_ref().filter(|_| *role == KeyRole::Endorser);
            let in_force = config.fingerprints(*role).pop().or(founding.map(fingerprint));
            let mut earlier = self.keyring.fingerprints(*role);
            earlier.pop();
            in_force.is_some_and(|key| earlier.contains(&key))
        };
        KeyRole::ALL.into_iter().filter(is_superseded).collect()
    }

    /// Returns the roles for which the identity has a new key that is not in force yet.
    pub fn pending(&self, config: &ChannelConfig) -> Vec<KeyRole> {
        let text = self.files.text(file::PENDING).unwrap_or_default();
        let is_pending = |role: &KeyRole| {
            let (line, held) = (pending_line(config, *role), self.keyring.fingerprints(*role));
            text.lines().any(|it| it.trim().eq_ignore_ascii_case(&line))
                && held.last().is_some_and(|new| !config.fingerprints(*role).contains(new))
        };
        KeyRole::ALL.into_iter().filter(is_pending).collect()
    }

    /// Returns the identity without its pending rotations, so that [`Self::stage`] makes new keys.
    pub fn abandon_pending(&self) -> Result<Self, Error> {
        let mut files = self.files.clone();
        files.0.remove(file::PENDING);
        Self::new(files)
    }

    /// Returns the signed entry that makes `change` to `config`, or `None` if there is nothing to
    /// change. A rotation whose key is not staged counts as done.
    pub fn plan(&self, config: &ChannelConfig, change: &Change) -> Result<Option<Bytes>, Error> {
        let (admin, mut draft) = (self.admin_under(config)?, Draft::new(config)?);
        if draft.keys.endorser_key.is_empty() {
            draft.keys.endorser_key = self.founding_endorser.clone().unwrap_or_default().into();
        }
        let pending = self.pending(config);
        for role in change.new_keys(config).into_iter().filter(|role| pending.contains(role)) {
            self.put_in_force(role, config, &mut draft)?;
        }
        match change {
            Change::NameKeys | Change::Rotate(_) => {}
            Change::RetireCheckpointKeys => {
                let keys = &mut draft.keys.checkpoint_keys;
                keys.drain(..keys.len().saturating_sub(1));
            }
            Change::SetMember(member) => draft.set_member(&msp_config(member)?)?,
            Change::RemoveMember(name) => draft.remove_member(name)?,
        }
        if draft.is_unchanged() {
            return Ok(None);
        }
        if draft.keys.endorser_version == config.named_keys().endorser_version {
            draft.keys.policy_endorsement.clear();
        }
        let entry = draft.sign(&admin);
        config.check_successor(&config.verify_change(&entry)?, self.namespace())?;
        Ok(Some(entry))
    }

    /// Makes the newest key for `role` the one that `draft` names.
    fn put_in_force(
        &self,
        role: KeyRole,
        config: &ChannelConfig,
        draft: &mut Draft<'_>,
    ) -> Result<(), Error> {
        let (held, sequence) = (&self.keyring, draft.sequence());
        let missing = |name: &str| Error::Missing(name.into());
        let newest = |keys: &[Key], name| keys.last().cloned().ok_or_else(|| missing(name));
        match role {
            KeyRole::Orderer => {
                let authority = self.authority_under(config)?;
                let key = newest(&held.orderer, file::ORDERER_KEY)?;
                draft.set_orderer(&self.certify_orderer(&authority, key, sequence)?);
                // Otherwise the old certificate would remain a member of the organisation.
                let old = config.orderer_certificate().ok_or(ChangeError::Unchangeable)?;
                let list = authority.revoke(old, &draft.owner.revocation_list, sequence)?;
                draft.owner.revocation_list = vec![list.into()];
            }
            KeyRole::Admin => {
                let name = format!("{} CA of config {sequence}", draft.owner.name);
                let key = newest(&held.authority, file::CA_KEY)?;
                let authority = Authority::with_key(&name, Validity::unlimited(), key);
                let key = newest(&held.admin, file::ADMIN_KEY)?;
                let admin = authority.certify_member("admin", Role::Admin.unit(), &key)?;
                let orderer = self.holder(config.orderer_certificate(), &held.orderer);
                let orderer = orderer.ok_or(Error::NotInForce(file::ORDERER_KEY))?.key().clone();
                draft.set_orderer(&self.certify_orderer(&authority, orderer, sequence)?);

                let (owner, root) = (&mut draft.owner, authority.certificate_pem().to_owned());
                let old_roots = std::mem::replace(&mut owner.root_certs, vec![root.clone().into()]);
                owner.tls_root_certs.retain(|root| !old_roots.contains(root));
                owner.tls_root_certs.insert(0, root.into());
                (owner.known_certs, owner.revocation_list) = (vec![admin.into()], Vec::new());
            }
            KeyRole::Endorser => {
                let key = newest(&held.endorser, file::ENDORSER_KEY)?.public_der();
                let version = draft.keys.endorser_version + 1;
                let update = PolicyUpdate::new(sequence, self.namespace(), &key, version);
                let endorsement = self.admin_under(config)?.key().sign(&update.endorsed_bytes());
                let keys = &mut draft.keys;
                (keys.endorser_key, keys.endorser_version) = (key.into(), version);
                keys.policy_endorsement = endorsement;
            }
            KeyRole::Cluster => {
                let hash = |key: ClusterKey| Bytes::from_owner(fingerprint(key));
                let key = *held.cluster.last().ok_or_else(|| missing(file::CLUSTER_KEY))?;
                let old = std::mem::replace(&mut draft.keys.cluster_key_hash, hash(key));
                let derived = || hash(derived_cluster_key(&held.orderer[0]));
                let old = if old.is_empty() { derived() } else { old };
                // Replicas accept every held key that is not retired, even an abandoned one.
                let others = held.cluster.iter().copied().filter(|other| *other != key).map(hash);
                let retired = &mut draft.keys.retired_cluster_key_hashes;
                for hash in others.chain([old]) {
                    if !retired.contains(&hash) {
                        retired.push(hash);
                    }
                }
            }
            KeyRole::Checkpoint => {
                let key = held.checkpoint.last().ok_or_else(|| missing(file::CHECKPOINT_KEY))?;
                draft.keys.checkpoint_keys.push(Bytes::from_owner(key.public()));
            }
            KeyRole::Outcome => {
                let key = newest(&held.outcome, file::OUTCOME_KEY)?;
                draft.keys.outcome_key = key.public_der().into();
            }
        }
        Ok(())
    }

    /// Returns the identity with the certificates that `config` has, and with a reader that its CA
    /// has issued. Replaced cluster keys are deleted. All other keys stay, because a chain that is
    /// restored from an older backup needs them.
    pub fn settle(&self, config: &ChannelConfig) -> Result<Self, Error> {
        let (mut files, held, pending) = (self.files.clone(), &self.keyring, self.pending(config));
        if config.owner().is_none() {
            return Ok(self.clone());
        }
        for (name, certificate, keys) in [
            (file::ORDERER_CERTIFICATE, config.orderer_certificate(), &held.orderer),
            (file::ADMIN_CERTIFICATE, config.admin_certificate(), &held.admin),
            (file::CA_CERTIFICATE, config.authority_certificate(), &held.authority),
        ] {
            if let Some(holder) = self.holder(certificate, keys) {
                files.set(name, holder.certificate_pem());
            }
        }
        if let (Ok(authority), Some(reader)) = (self.authority_under(config), self.reader())
            && !authority.has_issued(reader.certificate_pem())
        {
            let key = Key::generate();
            files.append(file::READER_KEY, &key.to_pem());
            let certificate = authority.certify_member("reader", Role::Client.unit(), &key)?;
            files.set(file::READER_CERTIFICATE, certificate);
        }
        let current = held.cluster_keys_under(config);
        if !current.is_empty() && current != held.cluster {
            files.set(file::CLUSTER_KEY, write_cluster_keys(&current));
        }
        set_pending(&mut files, config, &pending);
        Self::new(files)
    }

    /// Returns the admin that `config` names, if the identity has its key.
    pub fn admin_under(&self, config: &ChannelConfig) -> Result<Signer, Error> {
        let certificate = config.admin_certificate().ok_or(ChangeError::Unchangeable)?;
        let admin = self.holder(Some(certificate), &self.keyring.admin);
        admin.ok_or(Error::NotInForce(file::ADMIN_KEY))
    }

    fn authority_under(&self, config: &ChannelConfig) -> Result<Authority, Error> {
        let certificate = config.authority_certificate().ok_or(ChangeError::Unchangeable)?;
        let authority = Authority::among(certificate, &self.keyring.authority);
        authority.or(Err(Error::NotInForce(file::CA_KEY)))
    }

    fn certify_orderer(&self, ca: &Authority, key: Key, sequence: u64) -> Result<Signer, Error> {
        let name = format!("{LATER_ORDERER} {sequence}");
        Signer::new(
            self.orderer().msp_id(),
            &ca.certify_member(&name, Role::Orderer.unit(), &key)?,
            key,
        )
    }
}

/// Returns the line of [`file::PENDING`] for a rotation that follows `config`. It names the key to
/// be replaced, so an outdated copy of the identity can never put a retired key back in force.
fn pending_line(config: &ChannelConfig, role: KeyRole) -> String {
    let replaced = config.fingerprints(role).pop();
    format!("{role} {}", replaced.map_or("none".into(), hex::encode))
}

fn set_pending(files: &mut Files, config: &ChannelConfig, roles: &[KeyRole]) {
    files.0.remove(file::PENDING);
    for role in KeyRole::ALL.into_iter().filter(|role| roles.contains(role)) {
        files.append(file::PENDING, &(pending_line(config, role) + "\n"));
    }
}
