//! Tests the plans against a chain that seals every change which its config accepts.

use selvage_identity::{Organization, Validity, file};
use serde_json::{Value, json};

use super::*;
use crate::{secret_data::Files, subchain::organisations};

/// A chain's config, and all that the operator has stored for it.
struct Chain {
    config: ChannelConfig,
    secret: Files,
    rotations: Rotations,
    /// The entries of every organisation's Secret.
    member_files: Files,
}

impl Chain {
    fn new() -> Self {
        Self::of(ChainIdentity::generate("orders", "orders:7050", &[]).unwrap())
    }

    /// Returns the chain that release 0.1.0 founded for the fixtures.
    fn of_first_release() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let archive = concat!(env!("CARGO_MANIFEST_DIR"), "/../fixtures/data/0.1.0.tar.gz");
        let mut tar = std::process::Command::new("tar");
        tar.args(["-xzf", archive, "./default/identity"]).current_dir(&directory);
        assert!(tar.status().unwrap().success());
        Self::of(ChainIdentity::read(&directory.path().join("default/identity")).unwrap())
    }

    fn of(identity: ChainIdentity) -> Self {
        let config = ChannelConfig::from_block(identity.genesis()).unwrap();
        let ca = Organization::new("Acme").authority.certificate_pem().into();
        let member_files = [("ca.crt".into(), ca)].into();
        Self { config, secret: identity.to_files(), rotations: Rotations::new(), member_files }
    }

    fn identity(&self) -> ChainIdentity {
        ChainIdentity::from_files(&self.secret).unwrap()
    }

    /// Plans from the stored state alone and stores the result, like an operator that has just
    /// started.
    fn plan(&mut self, spec: &Value) -> Vec<Step> {
        let spec: SubChainSpec = serde_json::from_value(spec.clone()).unwrap();
        let read = |it| organisations::member(it, &self.member_files);
        let request =
            Request { spec: &spec, members: spec.organisations.iter().map(read).collect() };
        let plan = request.plan(("own", &self.identity()), self.rotations.clone(), &self.config);
        (self.secret, self.rotations) = (plan.identity.to_files(), plan.rotations);
        plan.steps
    }

    /// Seals changes until none is left that can be, and returns them. The operator restarts between
    /// storing and sealing, which must not make another key.
    fn converge(&mut self, spec: &Value) -> Vec<String> {
        let mut sealed = Vec::new();
        loop {
            self.plan(spec);
            let stored = self.secret.clone();
            let steps = self.plan(spec);
            assert!(self.secret == stored && sealed.len() < 20, "{sealed:?}");
            let Some(step) = steps.into_iter().find(|step| step.entry.is_ok()) else {
                return sealed;
            };
            self.config = self.config.verify_change(&step.entry.unwrap().into()).unwrap();
            sealed.push(describe(&step.change));
        }
    }

    /// Returns whether each step is required, its reason and its message.
    fn problems(&mut self, spec: &Value) -> Vec<(bool, &'static str, String)> {
        let problem = |step: Step| {
            let Problem { reason, message } = step.entry.unwrap_err();
            (step.is_required, reason, message)
        };
        self.plan(spec).into_iter().map(problem).collect()
    }
}

fn rotate_all(number: u32) -> Value {
    json!({"rotation": Value::from_iter(KeyRole::ALL.map(|role| (role.name(), number)))})
}

fn organisations(names: &[&str]) -> Value {
    let entry = |name| json!({"name": name, "secretRef": {"name": "acme"}});
    json!({"organisations": Value::from_iter(names.iter().map(entry))})
}

#[test]
fn each_new_number_replaces_its_key_exactly_once() {
    let mut chain = Chain::new();
    let generated = chain.secret.clone();
    assert!(chain.converge(&json!({})).is_empty() && chain.secret == generated);
    for number in [1, 7, 2] {
        let before = KeyRole::ALL.map(|role| chain.config.fingerprints(role));
        let roles = ["admin", "cluster", "orderer", "endorser", "checkpoint", "outcome"];
        let mut expected = roles.map(|role| format!("rotate the {role} key")).to_vec();
        expected.push("retire the old checkpoint key".into());
        assert_eq!(chain.converge(&rotate_all(number)), expected);
        for (role, old) in KeyRole::ALL.into_iter().zip(before) {
            let (named, held) =
                (chain.config.fingerprints(role), chain.identity().fingerprints(role));
            assert!(named != old && named == held[held.len() - 1..], "{role}");
        }
        assert!(chain.converge(&json!({})).is_empty());
        assert!(chain.converge(&rotate_all(number)).is_empty());
    }
    assert_eq!(chain.identity().fingerprints(KeyRole::Orderer).len(), 4);
    assert_eq!(chain.identity().cluster_keys().len(), 1);
    assert!(!chain.secret.contains_key(file::PENDING));
}

#[test]
fn a_key_from_before_the_newest_request_never_comes_into_force() {
    let mut chain = Chain::new();
    chain.plan(&json!({"rotation": {"orderer": 1, "cluster": 1}}));
    let exposed = chain.identity().fingerprints(KeyRole::Orderer);
    let sealed = chain.converge(&json!({"rotation": {"orderer": 2}}));
    assert_eq!(sealed, ["rotate the cluster key", "rotate the orderer key"]);
    assert!(!exposed.contains(&chain.config.fingerprints(KeyRole::Orderer)[0]));
}

#[test]
fn keys_that_a_restore_has_brought_back_are_replaced_again() {
    let mut chain = Chain::new();
    chain.converge(&rotate_all(1));
    let before = chain.identity();
    chain.config = ChannelConfig::from_block(before.genesis()).unwrap();
    assert_eq!(chain.converge(&rotate_all(1)).len(), 6);
    for role in KeyRole::ALL.into_iter().filter(|role| *role != KeyRole::Cluster) {
        let named = chain.config.fingerprints(role);
        assert!(named.iter().all(|key| !before.fingerprints(role).contains(key)), "{role}");
    }
    assert_eq!(chain.identity().cluster_keys(), before.cluster_keys());
}

#[test]
fn a_chain_of_the_first_release_gets_its_keys_named_and_loses_none() {
    let mut chain = Chain::of_first_release();
    let old = chain.secret.clone();
    assert_eq!(chain.converge(&json!({})), [describe(&Change::NameKeys)]);
    assert!(old.iter().all(|(name, content)| chain.secret[name] == *content));
    assert!(KeyRole::ALL.iter().all(|role| chain.config.fingerprints(*role).len() == 1));

    let sealed = Chain::of_first_release().converge(&json!({"rotation": {"endorser": 1}}));
    assert_eq!(
        sealed,
        [Change::NameKeys, Change::Rotate(KeyRole::Endorser)].map(|it| describe(&it))
    );
}

#[test]
fn an_identity_from_before_the_upgrade_runs_a_chain_that_was_backed_up_after_it() {
    let mut chain = Chain::of_first_release();
    let saved = chain.identity();
    chain.converge(&json!({}));
    assert!(fit_for_restore(&chain.identity()).is_none());
    assert!(fit_for_restore(&Chain::new().identity()).is_none());

    let fitted = fit_for_restore(&saved).unwrap();
    assert!(fit_for_restore(&fitted).is_none());
    chain.secret = fitted.to_files();
    assert!(chain.converge(&json!({})).is_empty());
    let admitted = chain.identity().cluster_keys().to_vec();
    assert!(admitted.len() == 1 && admitted != saved.cluster_keys());
    assert_eq!(chain.converge(&json!({"rotation": {"checkpoint": 1, "outcome": 1}})).len(), 3);
}

#[test]
fn a_users_secret_gets_keys_only_on_request() {
    let (mut chain, mut spec) =
        (Chain::of_first_release(), json!({"identitySecretRef": {"name": "own"}}));
    let old = chain.secret.clone();
    assert!(matches!(chain.problems(&spec)[..], [(false, "NotRequested", _)]));
    assert!(chain.secret == old);
    spec["rotation"] = json!({"outcome": 1});
    assert_eq!(chain.converge(&spec).len(), 2);
}

#[test]
fn a_secret_says_which_file_a_rotation_lacks_and_the_request_waits_for_it() {
    for lacking in [file::ADMIN_KEY, file::CA_KEY] {
        let (mut chain, spec) = (Chain::new(), json!({"rotation": {"orderer": 1}}));
        let content = chain.secret.remove(lacking).unwrap();
        assert!(chain.plan(&json!({})).is_empty());
        let [(true, "SecretIncomplete", message)] = &chain.problems(&spec)[..] else { panic!() };
        assert!(message.starts_with(&format!("Secret \"own\" has no {lacking} ")), "{message}");
        chain.secret.insert(lacking.into(), content);
        assert_eq!(chain.converge(&spec), ["rotate the orderer key"]);
    }
}

#[test]
fn organisations_follow_the_spec_and_their_secrets() {
    let (mut chain, acme) = (Chain::new(), Organization::new("Acme"));
    chain.member_files.insert("ca.crt".into(), acme.authority.certificate_pem().into());
    assert_eq!(chain.converge(&organisations(&["acme"])), ["set the organisation acme"]);
    let renamed = ["remove the organisation acme", "set the organisation Acme"];
    assert_eq!(chain.converge(&organisations(&["Acme"])), renamed);

    let list = acme.authority.revoke(acme.member.certificate_pem(), &[], 1).unwrap();
    chain.member_files.insert("ca.crl".into(), list.into());
    assert_eq!(chain.converge(&organisations(&["Acme"])), ["set the organisation Acme"]);
    assert_eq!(chain.config.members()[0].revocation_list.len(), 1);

    // Neither a damaged Secret nor the absence of the admin key removes a member.
    chain.member_files.insert("ca.crl".into(), "damaged".into());
    assert!(matches!(chain.problems(&organisations(&["Acme"]))[..], [(true, "InvalidSpec", _)]));
    let admin = chain.secret.remove(file::ADMIN_KEY).unwrap();
    assert!(chain.plan(&json!({})).is_empty());
    chain.secret.insert(file::ADMIN_KEY.into(), admin);
    assert_eq!(chain.converge(&json!({})), ["remove the organisation Acme"]);
}

#[test]
fn a_change_that_is_refused_holds_up_no_other() {
    let mut chain = Chain::new();
    let spec = organisations(&["Selvage", "Acme"]);
    assert_eq!(chain.converge(&spec), ["set the organisation Acme"]);
    let [(true, "ChangeRefused", message)] = &chain.problems(&spec)[..] else { panic!() };
    assert!(message.contains("runs the chain"), "{message}");
}

/// The operator renews none of them, so none may ever need it.
#[test]
fn the_chains_own_certificates_never_expire() {
    for mut chain in [Chain::new(), Chain::of_first_release()] {
        for spec in [json!({}), rotate_all(1)] {
            chain.converge(&spec);
            let certificates = chain.secret.iter().filter(|(name, _)| name.ends_with(".crt"));
            let expiry =
                |pem: &[u8]| Validity::of(&String::from_utf8_lossy(pem)).unwrap().not_after;
            let expiries = Vec::from_iter(certificates.map(|(_, pem)| expiry(pem)));
            assert_eq!(expiries, [Validity::unlimited().not_after; 4]);
        }
    }
}

#[test]
fn an_identity_from_before_a_cluster_rotation_gets_one_spare_key_on_request() {
    let mut chain = Chain::new();
    let saved = chain.secret.clone();
    let rotate = |number: u32| json!({"rotation": {"cluster": number}});
    chain.converge(&rotate(1));
    chain.secret = saved;
    let regain = |chain: &Chain, spec| {
        let spec = serde_json::from_value(spec).unwrap();
        regain_access(&spec, &chain.identity(), chain.rotations.clone())
    };
    assert!(regain(&chain, json!({})).is_none() && regain(&chain, rotate(1)).is_none());

    let (identity, rotations) = regain(&chain, rotate(2)).unwrap();
    assert_eq!(identity.settle(&chain.config).unwrap().cluster_keys().len(), 1);
    (chain.secret, chain.rotations) = (identity.to_files(), rotations);
    assert!(regain(&chain, rotate(2)).is_none());
    assert_eq!(chain.converge(&rotate(2)), ["rotate the cluster key"]);
    let role = KeyRole::Cluster;
    assert_eq!(chain.identity().fingerprints(role), chain.config.fingerprints(role));
}
