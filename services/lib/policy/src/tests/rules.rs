//! Tests of evaluating endorsement policies.

use MspRoleType::{Admin, Member};
use selvage_identity::{EddsaKey, Key, Organization, rule};

use super::*;

#[test]
fn evaluation_is_greedy_and_a_failed_part_gives_its_signers_back() {
    let channel = channel(1);
    let Organization { admin, member, .. } = &channel.organizations[0];
    let principals = [role("Org1", Member), role("Org1", Admin), role("Absent", Member)];
    let set = |rule| policies(channel.config_entry(), msp_policy(rule, principals.clone()));

    let member_then_admin = set(out_of(2, [signed_by(0), signed_by(1)]));
    assert!(suffice(&member_then_admin, &[member, admin]));
    assert!(!suffice(&member_then_admin, &[admin, member]));

    let either = out_of(1, [signed_by(0), signed_by(0)]);
    assert!(!suffice(&set(out_of(2, [either, signed_by(0)])), &[member, admin]));

    let impossible = out_of(2, [signed_by(0), signed_by(2)]);
    assert!(suffice(&set(out_of(1, [impossible, signed_by(0)])), &[member]));
}

#[test]
fn signer_counts_once_however_it_is_named_and_a_bad_signature_is_only_skipped() {
    let channel = channel(1);
    let Organization { admin, member, .. } = &channel.organizations[0];
    let set = policies(channel.config_entry(), rule::members(2, ["Org1", "Org1"]));
    assert!(!suffice(&set, &[member, &member.by_id()]));

    let good = tx("ns", &Endorser::Msp(vec![member.clone(), member.by_id(), admin.by_id()]));
    let with_first = |edit: fn(&mut applicationpb::EndorsementWithIdentity)| {
        let mut tx = good.clone();
        edit(&mut tx.content.as_mut().unwrap().endorsements[0].endorsements_with_identity[0]);
        passes(&set, tx)
    };
    assert!(with_first(|first| first.endorsement = "bad".into()));
    assert!(!with_first(|first| first.identity = None));
}

#[test]
fn msp_rule_follows_the_config() {
    let mut channel = channel(1);
    let newcomer = Organization::new("Org2");
    let mut set = policies(channel.config_entry(), rule::members(1, ["Org2"]));
    let mut suffices_after = |change: &dyn Fn(&mut Channel)| {
        set.apply(&update(Some(channel.update(change)), &[])).unwrap();
        suffice(&set, &[&newcomer.member])
    };
    assert!(!suffices_after(&|_| ()));
    assert!(suffices_after(&|channel| channel.organizations.push(newcomer.clone())));
    assert!(suffices_after(&|channel| revoke(&mut channel.organizations[1], &newcomer.admin)));
    assert!(!suffices_after(&|channel| revoke(&mut channel.organizations[1], &newcomer.member)));
    assert!(suffices_after(&|channel| channel.organizations[1] = newcomer.clone()));
    assert!(!suffices_after(&|channel| _ = channel.organizations.pop()));
}

#[test]
fn meta_needs_the_lifecycle_policy_and_config_needs_nothing() {
    let channel = channel(3);
    let set = policies(channel.config_entry(), Endorser::None.policy());
    let one_admin = Endorser::Msp(vec![channel.organizations[0].admin.clone()]);
    assert!(passes(&set, tx("_meta", &channel.lifecycle_endorser())));
    assert!(!passes(&set, tx("_meta", &one_admin)));
    assert!(!passes(&set, tx("unknown", &channel.lifecycle_endorser())));

    let content = Some(envelope::config_tx(channel.config_entry()));
    assert!(passes(&set, TxWithRef { content, ..tx("ns", &Endorser::None) }));
}

#[test]
fn refused_update_changes_nothing() {
    let mut set = policies(channel(1).config_entry(), Endorser::None.policy());
    let strict = ("ns", Endorser::Ecdsa(Key::generate()).policy());
    for bad in [
        ("_meta", Endorser::None.policy()),
        ("Upper", Endorser::None.policy()),
        ("other", Bytes::new()),
        ("other", rule::threshold("RSA", "key")),
        ("other", rule::threshold("ECDSA", Key::generate().to_pem())),
        ("other", rule::threshold("BLS", "key")),
        ("other", msp_policy(signed_by(1), [role("Org1", Member)])),
        ("other", msp_policy(out_of(0, [SignaturePolicy::default()]), [])),
    ] {
        set.apply(&update(None, &[strict.clone(), bad])).unwrap_err();
        assert!(passes(&set, tx("ns", &Endorser::None)));
    }
}

#[test]
fn batch_of_mixed_schemes_gets_the_same_verdicts_with_tables() {
    let channel = channel(2);
    let members = channel.organizations.iter().map(|org| org.member.clone()).collect();
    let endorsers = [
        ("ecdsa", Endorser::Ecdsa(Key::generate())),
        ("eddsa", Endorser::Eddsa(EddsaKey::generate())),
        ("msp", Endorser::Msp(members)),
    ];
    let all = update(
        Some(channel.config_entry()),
        &endorsers.each_ref().map(|(id, e)| (*id, e.policy())),
    );
    let (mut txs, mut expected) = (Vec::new(), Vec::new());
    for (index, (namespace, endorser)) in endorsers.iter().cycle().take(900).enumerate() {
        let mut tx = tx(namespace, endorser);
        if index % 7 == 0 {
            tx.r#ref.as_mut().unwrap().tx_id = "other".into();
        }
        txs.push(tx);
        expected.push(if index % 7 == 0 { Status::SIGNATURE_INVALID } else { Status::COMMITTED });
    }
    // These sizes hold no table, one table, and a table for every key.
    for table_bytes in [0, 3 << 20, 64 << 20] {
        let mut set = PolicySet::new(Arc::new(Checker::new(table_bytes)), true);
        set.apply(&all).unwrap();
        assert_eq!(set.judge(&txs), expected);
    }
}
