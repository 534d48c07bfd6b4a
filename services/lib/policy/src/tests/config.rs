//! Tests of loading channel configs, and of the errors for invalid ones.

use selvage_identity::Organization;
use selvage_proto::{
    common::{BlockDataHashingStructure, ConfigPolicy, HashingAlgorithm, OrdererAddresses, Policy},
    orderer::{BatchSize, BatchTimeout},
};

use super::*;

#[test]
fn config_tells_what_a_follower_needs() {
    let channel = Channel::new("test", 2, &["a:1", "[::1]:2"]);
    let config = ChannelConfig::from_block(&channel.genesis()).unwrap();

    assert_eq!((config.channel_id(), config.consensus_type()), ("test", "arma"));
    assert!(config.msp_ids().eq(["Orderers", "Org1", "Org2"]));
    let endpoints = config.orderer_endpoints().iter().map(|e| (e.party, &*e.host, e.port));
    assert!(endpoints.eq([(Some(1), "a", 1), (Some(2), "::1", 2)]));
    assert_eq!(config.orderer_tls_roots(), channel.orderer_organization.tls_roots);
    assert_eq!(config.application_tls_roots()[1], channel.organizations[1].tls_roots[0]);
}

#[test]
fn each_refusal_names_its_cause() {
    let channel = channel(1);
    let refused = |cause: &str, edit: &dyn Fn(&mut ConfigGroup)| {
        let error = causes(&ChannelConfig::load(edited(&channel, edit)).unwrap_err());
        assert!(error.contains(cause), "expected {cause:?} in {error:?}");
    };
    refused("LifecycleEndorsement is missing", &|root| group(root, "Application").policies.clear());
    refused("\"/Channel/Other\" is not", &|root| _ = group(root, "Other"));
    refused("Org1/Team\" is not", &|root| _ = group(root, "Application/Org1/Team"));
    refused("/Org_2\" is not", &|root| _ = group(root, "Application/Org_2"));
    refused("/Orderer/Colour\" is not", &|root| set(group(root, "Orderer"), "Colour", ()));
    refused("HashingAlgorithm must", &|root| {
        set(root, "HashingAlgorithm", HashingAlgorithm { name: "MD5".into() });
    });
    refused("Structure must", &|root| {
        set(root, "BlockDataHashingStructure", BlockDataHashingStructure { width: 2 });
    });
    refused("empty under V3_0", &|root| {
        set(root, "OrdererAddresses", OrdererAddresses { addresses: vec!["a:1".into()] });
    });
    refused("Orderer/Capabilities must", &|root| {
        group(root, "Orderer").values.remove("Capabilities");
    });
    refused("BatchSize needs", &|root| {
        let size =
            BatchSize { max_message_count: 1, absolute_max_bytes: 1, preferred_max_bytes: 2 };
        set(group(root, "Orderer"), "BatchSize", size);
    });
    refused("BatchTimeout must", &|root| {
        set(group(root, "Orderer"), "BatchTimeout", BatchTimeout { timeout: "0s".into() });
    });
    refused("Endpoints must", &|root| set(group(root, "Orderer/Orderers"), "Endpoints", ()));
    refused("Capabilities does not decode", &|root| {
        root.values.get_mut("Capabilities").unwrap().value = "\x0a".into();
    });
    refused("/Channel/Odd cannot be used: the policy type 2", &|root| {
        let policy = Some(Policy { r#type: 2, value: Bytes::new() });
        root.policies.insert("Odd".into(), ConfigPolicy { policy, ..Default::default() });
    });

    let stranger = Bytes::from(Organization::new("Org1").admin.certificate_pem().to_owned());
    let member = Bytes::from(channel.organizations[0].member.certificate_pem().to_owned());
    let msp_refused = |cause, edit: &dyn Fn(&mut FabricMspConfig)| {
        refused(cause, &|root| edit_msp(root, edit));
    };
    msp_refused("Org1 cannot be used: it has no root", &|msp| msp.root_certs.clear());
    msp_refused("has no id", &|msp| msp.name.clear());
    msp_refused("two different ways", &|msp| msp.name = "Orderers".into());
    msp_refused("not in PEM", &|msp| msp.root_certs.push("text".into()));
    msp_refused("not a CA", &|msp| msp.intermediate_certs.push(member.clone()));
    msp_refused("TLS authorities", &|msp| msp.tls_root_certs.push(member.clone()));
    msp_refused("known certificates", &|msp| msp.known_certs.push(stranger.clone()));
    msp_refused("an admin is not", &|msp| msp.admins.push(member.clone()));
    msp_refused("neither admins", &|msp| msp.fabric_node_ous = None);
    msp_refused("revocation list", &|msp| msp.revocation_list.push("text".into()));
}

#[test]
fn channel_id_follows_fabrics_rule() {
    let mut channel = channel(1);
    let (longest, too_long) = ("a".repeat(249), "a".repeat(250));
    let usable = ["a", "a.b-1", &longest].map(|id| (id, true));
    for (id, expected) in
        usable.into_iter().chain(["", "1a", "aB", "a_b", &too_long].map(|id| (id, false)))
    {
        channel.id = id.into();
        assert_eq!(ChannelConfig::load(channel.config_entry()).is_ok(), expected, "{id}");
    }
}

#[test]
fn damaged_config_never_panics() {
    let entry = channel(1).config_entry();
    let refusals = (0..entry.len()).step_by(11).filter(|at| {
        let mut damaged = entry.to_vec();
        damaged[*at] ^= 1 << (at % 8);
        ChannelConfig::load(damaged.into()).is_err()
    });
    assert!(refusals.count() > 100);
}

#[test]
fn snapshot_names_are_reserved_only_while_both_policies_exist() {
    let channel = Channel { snapshots: true, ..channel(1) };
    let only_one = edited(&channel, |root| {
        group(root, "Application").policies.remove("CheckpointEndorsement");
    });
    for (config, reserved) in [(channel.config_entry(), true), (only_one, false)] {
        assert_eq!(ChannelConfig::load(config.clone()).unwrap().reserves_snapshots(), reserved);
        let mut set = PolicySet::new(Arc::default(), true);
        set.apply(&update(Some(config), &[("_snapshot", Endorser::None.policy())])).unwrap();

        assert_eq!(passes(&set, tx("_snapshot", &Endorser::None)), !reserved);
        assert_eq!(passes(&set, tx("_checkpoint", &channel.lifecycle_endorser())), reserved);
    }
}
