//! Tests of planning config changes, and of the keys that each config puts in force.

use std::{collections::BTreeMap, fs, sync::Arc, time::Duration};

use bytes::Bytes;
use prost::Message;
use selvage_ledger::{BlockNumber, Height, Status, block, envelope};
use selvage_policy::{ChangeError, ChannelConfig, Difference, PolicySet, Right};
use selvage_proto::{
    applicationpb::{ConfigTransaction, Tx},
    common::{Block, ChannelHeader, ConfigEnvelope, Envelope, HeaderType},
    orderer::ConsensusType,
    servicepb::{TxWithRef, VerifierUpdates},
};

use super::chain;
use crate::{
    ActiveKeys, Authority, ChainIdentity, Change, Error, Key, KeyRole, KeyRole::*, Member,
    Organization, Signer, Validity, create_namespace, draft::Draft, file,
};

/// An identity, and the block of its chain's config in force.
#[derive(Clone)]
struct Era(ChainIdentity, Block);

impl Era {
    fn first(identity: ChainIdentity) -> Self {
        Self(identity.clone(), identity.genesis().clone())
    }

    /// Returns a chain as release 0.1.0 founded it, whose block 0 names no further keys.
    fn of_first_release() -> Self {
        let identity = chain();
        let mut files = identity.to_files();
        let entry = &block::entries(identity.genesis())[0];
        let mut config = ConfigEnvelope::decode(envelope::scan(entry).unwrap().data).unwrap();
        let root = config.config.as_mut().unwrap().channel_group.as_mut().unwrap();
        let values = &mut root.groups.get_mut("Orderer").unwrap().values;
        values.get_mut("ConsensusType").unwrap().value =
            ConsensusType { r#type: "selvage".into(), ..Default::default() }.encode_to_vec().into();
        let data = config.encode_to_vec().into();
        let entry = envelope::unsigned(HeaderType::Config, "orders", "config-0", data);
        let genesis = block::new(BlockNumber(0), &[], vec![entry.encode_to_vec().into()]);
        files.insert(file::GENESIS.into(), genesis.encode_to_vec());
        let later = [file::CLUSTER_KEY, file::CHECKPOINT_KEY, file::OUTCOME_KEY];
        files.retain(|name, _| !later.contains(&&**name));
        Self::first(ChainIdentity::from_files(&files).unwrap())
    }

    fn config(&self) -> ChannelConfig {
        ChannelConfig::from_block(&self.1).unwrap()
    }

    fn keys(&self) -> ActiveKeys {
        ActiveKeys::new(self.0.clone().into(), &self.1).unwrap()
    }

    fn plan(&self, change: &Change) -> Result<(ChainIdentity, Option<Bytes>), Error> {
        let staged = self.0.stage(&self.config(), change)?;
        staged.plan(&self.config(), change).map(|entry| (staged, entry))
    }

    fn after(&self, change: Change) -> Self {
        let (staged, entry) = self.plan(&change).unwrap();
        let config = self.config().verify_change(entry.as_ref().unwrap()).unwrap();
        let number = BlockNumber(block::number(&self.1).0 + 2);
        Self(staged.settle(&config).unwrap(), block::new(number, &[], vec![entry.unwrap()]))
    }

    fn lets_read(&self, signer: &Signer) -> bool {
        let request = signer.envelope(ChannelHeader::default(), Bytes::new());
        self.config().authorize(Right::Read, &request, Duration::ZERO).is_ok()
    }

    fn accepts_blocks_of(&self, signer: &Signer) -> bool {
        let mut block = block::new(BlockNumber(99), &[], Vec::new());
        signer.sign_block(&mut block, 0, Bytes::new());
        self.config().verify_signatures(&block).is_ok()
    }

    /// Returns a Committer's verdict on the endorsements of a write to `_meta`.
    fn judge(&self, id: &str, tx: Tx) -> Status {
        let envelope = block::entries(&self.1)[0].clone();
        let config = Some(ConfigTransaction { envelope, version: 0 });
        let mut set = PolicySet::new(Arc::default(), true);
        set.apply(&VerifierUpdates { config, namespace_policies: None }).unwrap();
        let r#ref = Some(Height::new(BlockNumber(1), 0).tx_ref(selvage_ledger::TxId(id)));
        set.judge(&[TxWithRef { r#ref, content: Some(tx) }])[0]
    }

    fn lets_create_namespaces(&self, signer: &Signer) -> bool {
        let mut tx = create_namespace("own", crate::Endorser::None.policy(), 0);
        crate::Endorser::Msp(vec![signer.clone()]).endorse_tx("id", &mut tx);
        self.judge("id", tx) == Status::COMMITTED
    }
}

fn member(organization: &Organization) -> Member {
    Member {
        name: organization.msp_id.clone(),
        root_certificates: vec![organization.authority.certificate_pem().into()],
        ..Member::default()
    }
}

#[test]
fn each_rotation_changes_only_its_own_key() {
    let mut era = Era::first(chain());
    assert!(KeyRole::ALL.iter().all(|role| era.config().fingerprints(*role).len() == 1));
    for role in KeyRole::ALL.repeat(3) {
        let next = era.after(Change::Rotate(role));
        assert_eq!(next.config().differences_from(&era.config()), [Difference::Rotated(role)]);
        assert!(next.keys().missing().is_empty() && next.0.pending(&next.config()).is_empty());
        assert!(
            next.accepts_blocks_of(next.0.orderer()) && next.lets_read(next.0.reader().unwrap())
        );
        assert!(next.lets_create_namespaces(next.0.admin().unwrap()));
        // An outdated copy of the identity knows what it lacks.
        let outdated = Era(era.0, next.1.clone()).keys().missing();
        assert_eq!(
            outdated,
            Vec::from_iter(KeyRole::OF_REPLICAS.into_iter().filter(|it| *it == role))
        );
        era = next;
    }
    assert_eq!(era.keys().checkpoint_keys().len(), 4);
    let refusal = era.plan(&Change::Rotate(Checkpoint)).unwrap_err();
    assert!(matches!(refusal, Error::Change(ChangeError::CheckpointKeys)));
    let last = era.after(Change::RetireCheckpointKeys);
    assert_eq!(last.keys().checkpoint_keys()[0].public(), era.keys().checkpoint_keys()[3].public());
    assert!(last.plan(&Change::RetireCheckpointKeys).unwrap().1.is_none());

    // The newest identity can also run the chain from a backup of its first era.
    let restored = Era::first(last.0.clone());
    assert!(restored.keys().missing().is_empty());
    assert!(restored.accepts_blocks_of(restored.keys().orderer().unwrap()));
    restored.after(Change::Rotate(Admin));
}

#[test]
fn replaced_orderers_can_neither_sign_blocks_nor_read() {
    let first = Era::first(chain());
    let second = first.after(Change::Rotate(Orderer));
    let third = second.after(Change::Rotate(Orderer));
    assert!(second.lets_read(second.0.orderer()));
    for old in [first.0.orderer(), second.0.orderer()] {
        assert!(!third.accepts_blocks_of(old) && !third.lets_read(old));
    }
}

#[test]
fn replaced_admin_and_ca_can_do_nothing() {
    let old = Era::first(chain());
    let new = old.after(Change::Rotate(Admin));
    let (authority, key) = (old.0.authority().unwrap(), Key::generate());
    let minted = authority.certify_member("thief", "admin", &key).unwrap();
    let minted = Signer::new("Selvage", &minted, key).unwrap();
    assert!(old.lets_create_namespaces(&minted));
    for thief in [old.0.admin().unwrap(), old.0.reader().unwrap(), &minted] {
        assert!(!new.lets_read(thief) && !new.lets_create_namespaces(thief));
        let forged = Draft::new(&new.config()).unwrap().sign(thief);
        assert!(matches!(new.config().verify_change(&forged), Err(ChangeError::Signature)));
    }
    let trusted = new.config().application_tls_roots().to_vec();
    assert_eq!(trusted, [new.0.authority().unwrap().certificate_pem().to_owned()]);
    let refusal = Era(old.0, new.1).plan(&Change::Rotate(Outcome)).unwrap_err();
    assert!(matches!(refusal, Error::NotInForce(file::ADMIN_KEY)));
}

#[test]
fn change_is_refused_unless_it_is_the_next_one_as_the_admin_signed_it() {
    let era = Era::first(chain());
    let (config, entry) = (era.config(), era.plan(&Change::Rotate(Outcome)).unwrap().1.unwrap());
    let next = config.verify_change(&entry).unwrap();
    assert!(matches!(next.verify_change(&entry), Err(ChangeError::Sequence { found: 1, .. })));
    assert!(matches!(
        Era::first(chain()).config().verify_change(&entry),
        Err(ChangeError::Signature)
    ));
    let by_orderer = Draft::new(&config).unwrap().sign(era.0.orderer());
    assert!(matches!(config.verify_change(&by_orderer), Err(ChangeError::Signature)));
    let unsigned = Envelope { signature: Bytes::new(), ..Envelope::decode(by_orderer).unwrap() };
    let twice = [&unsigned.encode_to_vec()[..], &entry].concat().into();
    assert!(matches!(config.verify_change(&twice), Err(ChangeError::Envelope)));

    // A server that shows the admin a forged config gains no signature that the chain would accept.
    let forged = era.after(Change::SetMember(member(&Organization::new("Thief"))));
    let misled = forged.plan(&Change::Rotate(Cluster)).unwrap().1.unwrap();
    assert!(matches!(next.verify_change(&misled), Err(ChangeError::Base)));

    let mut draft = Draft::new(&config).unwrap();
    draft.keys.endorser_key = Key::generate().public_der().into();
    let unendorsed = config.verify_change(&draft.sign(era.0.admin().unwrap())).unwrap();
    let refusal = config.check_successor(&unendorsed, "events");
    assert!(matches!(refusal, Err(ChangeError::Unworkable(_))));
}

#[test]
fn endorser_rotation_brings_a_policy_update_that_the_admin_has_endorsed() {
    let mut era = Era::first(chain()).after(Change::Rotate(Admin));
    for version in 0..2 {
        era = era.after(Change::Rotate(Endorser));
        let entry = era.config().policy_entry("events").unwrap();
        let scanned = envelope::scan(&entry).unwrap();
        let tx = Tx::decode(scanned.data).unwrap();
        assert_eq!(tx.namespaces[0].ns_version, era.config().sequence());
        assert_eq!(tx.namespaces[0].read_writes[0].version, Some(version));
        assert_eq!(era.judge(scanned.tx_id.0, tx), Status::COMMITTED);
    }
    assert!(era.after(Change::Rotate(Outcome)).config().policy_entry("events").is_none());
}

#[test]
fn first_change_of_a_chain_from_the_first_release_retires_the_derived_cluster_key() {
    let old = Era::of_first_release();
    let derived = old.0.cluster_key();
    let (staged, _) = old.plan(&Change::Rotate(Orderer)).unwrap();
    let named = old.after(Change::Rotate(Orderer));
    assert_eq!(Era(staged, old.1.clone()).keys().cluster_keys()[0], derived);
    let mut expected = vec![Difference::Rotated(Orderer)];
    expected.extend([Endorser, Cluster, Checkpoint, Outcome].map(Difference::Named));
    assert_eq!(named.config().differences_from(&old.config()), expected);
    assert!(!named.0.cluster_keys().contains(&derived));
    assert_eq!(
        Era(old.0.clone(), named.1.clone()).keys().missing(),
        [Orderer, Cluster, Checkpoint]
    );
    assert!(named.plan(&Change::NameKeys).unwrap().1.is_none());
    assert_eq!(old.after(Change::Rotate(Endorser)).config().named_keys().endorser_version, 1);
}

#[test]
fn interrupted_rotation_keeps_its_key_unless_it_is_abandoned_or_outdated() {
    let (era, change) = (Era::first(chain()), Change::Rotate(Cluster));
    let begun = Era(era.plan(&change).unwrap().0, era.1.clone());
    assert_eq!(begun.plan(&change).unwrap().0.to_files(), begun.0.to_files());
    assert_eq!(begun.0.settle(&era.config()).unwrap().to_files(), begun.0.to_files());
    let done = begun.after(change.clone());
    assert_eq!(done.0.cluster_keys(), &begun.0.cluster_keys()[1..]);
    assert!(begun.0.plan(&done.config(), &change).unwrap().is_none());

    let fresh = Era(begun.0.abandon_pending().unwrap(), era.1.clone()).after(change.clone());
    assert!(Era(begun.0.clone(), fresh.1).keys().cluster_keys().is_empty());
    assert!(begun.0.pending(&done.after(change).config()).is_empty());
}

#[test]
fn member_reads_until_it_is_revoked_or_removed_and_never_governs() {
    let (acme, first) = (Organization::new("Acme"), Era::first(chain()));
    let joined = first.after(Change::SetMember(member(&acme)));
    let joined = joined.after(Change::SetMember(member(&Organization::new("Other"))));
    assert!(!first.lets_read(&acme.member) && joined.lets_read(&acme.member));
    assert!(!joined.lets_create_namespaces(&acme.admin));
    assert!(joined.lets_create_namespaces(first.0.admin().unwrap()));
    assert!(joined.plan(&Change::SetMember(member(&acme))).unwrap().1.is_none());

    let list = acme.authority.revoke(acme.member.certificate_pem(), &[], 1).unwrap();
    let revoking = Member { revocation_lists: vec![list], ..member(&acme) };
    let revoked = joined.after(Change::SetMember(revoking.clone()));
    assert!(!revoked.lets_read(&acme.member) && revoked.lets_read(&acme.admin));
    assert_eq!(crate::member_of(&revoked.config().members()[0]), revoking);
    assert!(!revoked.after(Change::RemoveMember("Acme".into())).lets_read(&acme.admin));

    let key = acme.authority.key_pem();
    let other = member(&Organization::new("Third"));
    for (faulty, message) in [
        (Member { revocation_lists: revoking.revocation_lists, ..other.clone() }, "not signed by"),
        (Member { name: "selvage".into(), ..other.clone() }, "runs the chain"),
        (Member { name: "ACME".into(), ..other.clone() }, "letter case"),
        (Member { name: "a b".into(), ..other.clone() }, "not an organisation's name"),
        (Member { tls_root_certificates: vec![key], ..other.clone() }, "nothing else"),
        (Member { root_certificates: Vec::new(), ..other }, "cannot be used"),
    ] {
        let refusal = joined.plan(&Change::SetMember(faulty)).unwrap_err().to_string();
        assert!(refusal.contains(message), "{refusal}");
    }
}

#[test]
fn expired_ca_of_a_member_neither_blocks_a_rotation_nor_its_own_renewal() {
    let day = |n: u64| std::time::UNIX_EPOCH + Duration::from_secs(n * 86_400);
    let key = Key::generate();
    let with = |validity| {
        let root = Authority::with_key("Acme CA", validity, key.clone()).certificate_pem().into();
        let member =
            Member { name: "Acme".into(), root_certificates: vec![root], ..Member::default() };
        Change::SetMember(member)
    };
    let expired =
        Era::first(chain()).after(with(Validity { not_before: day(1), not_after: day(2) }));
    let rotated = expired.after(Change::Rotate(Orderer));
    let renewed = rotated.after(with(Validity::unlimited())).config();
    assert_eq!(renewed.differences_from(&rotated.config()), [Difference::Updated("Acme".into())]);
}

#[test]
fn ordering_part_runs_the_chain_and_cannot_change_it() {
    let era = Era::first(chain()).after(Change::Rotate(Admin)).after(Change::Rotate(Endorser));
    let mut files = era.0.to_files();
    files.retain(|name, _| file::ORDERING.contains(&&**name));
    let part = Era(ChainIdentity::from_files(&files).unwrap(), era.1);
    assert!(part.keys().missing().is_empty());
    assert!(matches!(part.plan(&Change::NameKeys), Err(Error::NotInForce(file::ADMIN_KEY))));
    files.remove(file::CLUSTER_KEY);
    let derived = Era(ChainIdentity::from_files(&files).unwrap(), part.1);
    assert_eq!(derived.keys().missing(), [Cluster]);
    let parts = [&file::ORDERING[..], &file::COMMITTER, &file::ADMIN].concat();
    assert!(file::ALL.iter().all(|name| parts.contains(name)));
}

#[test]
fn directory_is_usable_after_a_crash_at_any_file_of_an_update() {
    let (first, directory) = (Era::first(chain()), tempfile::tempdir().unwrap());
    let (staged, entry) = first.plan(&Change::Rotate(Admin)).unwrap();
    let settled = staged.settle(&first.config().verify_change(&entry.unwrap()).unwrap()).unwrap();
    let path = directory.path().join("identity");
    first.0.write(&path).unwrap();
    for new in [staged, settled] {
        let (mut files, wanted) = (ChainIdentity::read(&path).unwrap().to_files(), new.to_files());
        for name in file::ALL.into_iter().rev() {
            files.remove(name);
            files.extend(wanted.get(name).map(|content| (name.into(), content.clone())));
            ChainIdentity::from_files(&files).unwrap();
        }
        ChainIdentity::update(&path, |_| Ok(new.clone())).unwrap();
        let read = |entry: std::io::Result<fs::DirEntry>| {
            let entry = entry.unwrap();
            (entry.file_name().into_string().unwrap(), fs::read(entry.path()).unwrap())
        };
        assert_eq!(fs::read_dir(&path).unwrap().map(read).collect::<BTreeMap<_, _>>(), wanted);
    }
}

#[test]
fn newest_identity_knows_which_keys_of_an_older_config_were_replaced() {
    for first in [Era::first(chain()), Era::of_first_release()] {
        assert!(first.0.superseded(&first.config()).is_empty());
        let last = first.after(Change::Rotate(Endorser));
        assert_eq!(last.0.superseded(&first.config()), [Endorser]);
        assert!(last.0.superseded(&last.config()).is_empty());
    }
}
