//! Tests Selvage's Committer behind Fabric-X's ordering service (Arma): four parties of four
//! processes each, with mutual TLS and signed requests.

use std::{
    fs,
    path::{Path, PathBuf},
};

use selvage_config::{Endpoint, MspIdentity, Query, Server, Tls, TlsMode};
use selvage_start::Running;
use selvage_testkit::{Postgres, Process, eventually, free_port};
use selvage_tx::Keyring;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::{net::TcpStream, process::Command};

use super::{Service, Shape, client::Client, fabric_x::binary, loadgen, store};

const PARTIES: [u8; 4] = [1, 2, 3, 4];
/// The subcommand of each node, and the name that its settings file uses.
const NODES: [(&str, &str); 4] = [
    ("consensus", "consenter"),
    ("batcher", "batcher1"),
    ("assembler", "assembler"),
    ("router", "router"),
];

struct Arma {
    parties: Vec<Vec<Process>>,
    directory: TempDir,
}

impl Arma {
    async fn start() -> Self {
        let directory = TempDir::new().unwrap();
        let root = directory.path();
        let ports = PARTIES.map(|_| NODES.map(|_| free_port()));
        let party = |(id, ports): (u8, [u16; 4])| {
            let [consenter, batcher, assembler, router] = ports.map(Endpoint::loopback);
            json!({"ID": id, "ConsenterEndpoint": consenter, "BatchersEndpoints": [batcher],
                "AssemblerEndpoint": assembler, "RouterEndpoint": router})
        };
        let parties = Vec::from_iter(PARTIES.into_iter().zip(ports).map(party));
        let network = json!({"Parties": parties, "MaxPartyID": 4, "UseTLSRouter": "mTLS",
            "UseTLSAssembler": "mTLS"});
        fs::write(root.join("network.yaml"), network.to_string()).unwrap();
        fs::write(root.join("configtx.yaml"), channel_template().to_string()).unwrap();
        let mut generate = Command::new(binary("armageddon"));
        generate.args(["generate", "--clientSignatureVerificationRequired", "--output"]).arg(root);
        generate.arg("--config").arg(root.join("network.yaml")).arg("--sampleConfigPath").arg(root);
        let mut generating = Process::spawn(&mut generate);
        assert!(generating.wait().await.success());

        let parties =
            PARTIES.map(|party| NODES.map(|node| run_node(root, party, node)).into()).into();
        let this = Self { parties, directory };
        for port in ports.concat() {
            eventually("a node", async || TcpStream::connect(("127.0.0.1", port)).await.ok()).await;
        }
        this
    }

    /// Returns the path of a file that belongs to the user of a party's organisation.
    fn user(&self, party: u8, file: &str) -> PathBuf {
        self.directory
            .path()
            .join(format!("crypto/ordererOrganizations/org{party}/users/user/{file}"))
    }

    /// Returns a client's TLS settings. They name no CA, because the CAs come from the channel
    /// config.
    fn tls(&self) -> Tls {
        Tls {
            mode: TlsMode::Mtls,
            cert_path: Some(self.user(2, "tls/user-tls-cert.pem")),
            key_path: Some(self.user(2, "tls/user-key.pem")),
            ..Tls::default()
        }
    }
}

fn run_node(root: &Path, party: u8, (command, name): (&str, &str)) -> Process {
    let file = root.join(format!("config/party{party}/local_config_{name}.yaml"));
    let store = root.join(format!("store/{party}/{name}"));
    fs::create_dir_all(&store).unwrap();
    let generated = fs::read_to_string(&file).unwrap();
    let settings =
        generated.replace("/var/dec-trust/production/orderer/store", store.to_str().unwrap());
    assert_ne!(settings, generated, "the node would write outside the test's directory");
    let mut addresses = settings.lines().filter(|line| line.contains("ListenAddress"));
    assert!(
        addresses.all(|line| line.ends_with("127.0.0.1")),
        "the node would listen beyond loopback"
    );
    fs::write(&file, settings).unwrap();
    Process::spawn(Command::new(binary("arma")).args([command, "--config"]).arg(file))
}

/// Returns the template from which the generator builds block 0. It copies the one organisation for
/// each party.
fn channel_template() -> Value {
    let signed = |role| json!({"Type": "Signature", "Rule": format!("OR('SampleOrg.{role}')")});
    let organizations = json!([{"Name": "SampleOrg", "ID": "SampleOrg", "MSPDir": "msp", "Policies": {
        "Readers": signed("member"), "Writers": signed("member"), "Admins": signed("admin"),
        "Endorsement": signed("member"),
    }}]);
    let policies = |more: &[(&str, &str)]| {
        let usual =
            [("Readers", "ANY Readers"), ("Writers", "ANY Writers"), ("Admins", "MAJORITY Admins")];
        let policy = |(name, rule): &(&str, &str)| {
            (name.to_string(), json!({"Type": "ImplicitMeta", "Rule": rule}))
        };
        Value::Object(usual.iter().chain(more).map(policy).collect())
    };
    json!({"Profiles": {"SampleFabricX": {
        "Capabilities": {"V3_0": true},
        "Policies": policies(&[]),
        "Application": {
            "Organizations": organizations,
            "Capabilities": {"V2_5": true},
            "Policies": policies(&[("LifecycleEndorsement", "MAJORITY Endorsement")]),
        },
        "Orderer": {
            "OrdererType": "arma",
            // The generator requires these two fields, although it replaces them.
            "Arma": {"Path": "-"},
            "ConsenterMapping": [{"ID": 1, "Host": "-", "Port": 1, "MSPID": "-", "Identity": "-",
                "ClientTLSCert": "-", "ServerTLSCert": "-"}],
            "Organizations": organizations,
            "Capabilities": {"V2_0": true},
            "Policies": policies(&[("BlockValidation", "ANY Writers")]),
        },
    }}})
}

#[tokio::test]
async fn our_committer_follows_four_parties_and_outlasts_its_source() {
    let (mut arma, url) = (Arma::start().await, Postgres::shared().database().await);
    let (coordinator, _pools) = loadgen::committer(&url).await;
    let mut config = Shape::default().sidecar(Endpoint::loopback(0), coordinator.endpoint());
    config.ledger.path = arma.directory.path().join("ledger");
    config.orderer.endpoints.clear();
    config.orderer.latest_known_config_block_path =
        Some(arma.directory.path().join("bootstrap/bootstrap.block"));
    config.orderer.identity =
        MspIdentity { msp_id: "org2".into(), msp_dir: Some(arma.user(2, "msp")) };
    config.orderer.tls = arma.tls();
    let mut sidecar = Service::sidecar(config).await;
    let store = store(&url).await;
    let serve = |listener, stop| selvage_query::serve(Query::default(), store, listener, stop);
    let query = Running::start("query service", &Server::default(), serve).await.unwrap();

    let mut keyring = Keyring::default();
    for party in &PARTIES[1..] {
        keyring.add_member(&format!("org{party}"), &arma.user(*party, "msp")).unwrap();
    }
    let rule = "OutOf(2, 'org1.member', 'org2.member', 'org3.member')";
    let client = Client::start(query.endpoint(), arma.tls(), keyring, rule).await;
    client.race().await;

    // The sidecar gets its blocks from the first party. While that is frozen, the connection stays
    // open but delivers nothing.
    let assembler = &arma.parties[0][2];
    assembler.freeze();
    client.race().await;
    assembler.thaw();
    // A restarted sidecar begins with the first party again, which is also the consensus leader.
    sidecar.restart().await;
    client.race().await;
    for node in &mut arma.parties[0] {
        node.kill().await;
    }
    client.race().await;
    client.race().await;
    sidecar.assert_running().await;
}
