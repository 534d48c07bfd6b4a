//! The routes that show and change a chain's config.

use axum::{
    Json,
    extract::{Request, State},
    http::StatusCode,
};
use base64::{Engine, prelude::BASE64_STANDARD};
use prost::Message;
use selvage_api::{ChainConfig, ConfigChange, KeyInForce};
use selvage_event::{Event, json};
use selvage_identity::{Change, KeyRole, member_of};
use selvage_ledger::{BlockNumber, block, stamp};
use selvage_ordering::{Chain, ReconfigureError, config_event_id};
use selvage_policy::{CHANGE_BYTES_MAX, ChangeError, ChannelConfig};
use selvage_proto::common::Block;
use selvage_serve::api::{Access, Error, Path, Query, Violation};
use selvage_telemetry::Causes;
use serde::{Deserialize, de::DeserializeOwned};

use crate::{
    Api, body,
    error::{invalid, retry_later, unavailable},
    object,
};

/// The limit on a body. It fits the largest config in base64.
const BODY_BYTES_MAX: usize = 2 * CHANGE_BYTES_MAX;
const ORGANISATION_FIELDS: [&str; 6] = [
    "name",
    "root_certificates",
    "intermediate_certificates",
    "admin_certificates",
    "revocation_lists",
    "tls_root_certificates",
];

type Answer = Result<Json<ChainConfig>, Error>;

/// Handles `GET config`.
pub(crate) async fn get(State(api): State<Api>, Path(name): Path<String>) -> Answer {
    let chain = api.chain(&name)?;
    describe(&chain, &chain.config_block().await.map_err(unavailable)?).await
}

/// Handles `POST config`, which takes a change that the admin has signed elsewhere.
pub(crate) async fn post(
    State(api): State<Api>,
    Path(name): Path<String>,
    access: Access,
    request: Request,
) -> Answer {
    #[derive(Deserialize)]
    struct Signed {
        envelope: String,
    }
    let Signed { envelope } = read(request, &["envelope"]).await?;
    let not_base64 =
        |_| Violation::new("value_error", ["body", "envelope"], "Input should be base64");
    let entry = BASE64_STANDARD.decode(envelope).map_err(not_base64)?;
    let chain = api.chain(&name)?;
    describe(&chain, &chain.reconfigure(entry.into(), access.name()).await.map_err(refusal)?).await
}

/// Handles `POST config/rotate`.
pub(crate) async fn rotate(
    State(api): State<Api>,
    Path(name): Path<String>,
    access: Access,
    query: Query,
) -> Answer {
    let role = query.choice("key", &KeyRole::ALL.map(|role| (role.name(), role)))?;
    let missing = "Give orderer, endorser, admin, cluster, checkpoint or outcome";
    let role = role.ok_or_else(|| Violation::new("missing", ["query", "key"], missing))?;
    let change = match (query.flag("finish")?, role) {
        (Some(true), KeyRole::Checkpoint) => Change::RetireCheckpointKeys,
        (Some(true), _) => {
            let message = "Only the rotation of the checkpoint key has a second step";
            return Err(Violation::new("value_error", ["query", "finish"], message).into());
        }
        _ => Change::Rotate(role),
    };
    let (chain, is_forced) = (api.chain(&name)?, query.flag("force")? == Some(true));
    if change == Change::RetireCheckpointKeys && !is_forced {
        check_witnesses(&chain).await?;
    }
    make(&chain, &change, &access).await
}

/// Fails while a witness still needs one of the older checkpoint keys that sign.
async fn check_witnesses(chain: &Chain) -> Result<(), Error> {
    // This also makes the replica catch up, so that its status is about the newest key.
    let config = load(&chain.config_block().await.map_err(unavailable)?)?;
    let status = chain.log_status();
    let behind = status.witnesses_without_newest_key();
    if behind.is_empty() || config.checkpoint_keys().count() < 2 {
        return Ok(());
    }
    let message = format!(
        "These witnesses have not accepted the new checkpoint key yet: {}. Give them that key, or \
         finish without them with force=true",
        behind.join(", ")
    );
    Err(Error::new(StatusCode::CONFLICT, message).with("reason", "awaiting_witnesses"))
}

/// Handles `POST config/name-keys`.
pub(crate) async fn name_keys(
    State(api): State<Api>,
    Path(name): Path<String>,
    access: Access,
) -> Answer {
    make(&api.chain(&name)?, &Change::NameKeys, &access).await
}

/// Handles `POST config/organisations`.
pub(crate) async fn set_organisation(
    State(api): State<Api>,
    Path(name): Path<String>,
    access: Access,
    request: Request,
) -> Answer {
    let member = read(request, &ORGANISATION_FIELDS).await?;
    make(&api.chain(&name)?, &Change::SetMember(member), &access).await
}

/// Handles `POST config/organisations/remove`.
pub(crate) async fn remove_organisation(
    State(api): State<Api>,
    Path(name): Path<String>,
    access: Access,
    query: Query,
) -> Answer {
    let missing = || Violation::new("missing", ["query", "name"], "Give the organisation's name");
    let (chain, member) = (api.chain(&name)?, query.text("name").ok_or_else(missing)?);
    let config = load(&chain.config_block().await.map_err(unavailable)?)?;
    if !config.msp_ids().any(|id| id == member) {
        let message = format!("The chain '{name}' has no organisation '{member:.100}'");
        return Err(Error::new(StatusCode::NOT_FOUND, message));
    }
    make(&chain, &Change::RemoveMember(member.into()), &access).await
}

/// Makes a change with the server's own admin key.
async fn make(chain: &Chain, change: &Change, access: &Access) -> Answer {
    describe(chain, &chain.change_config(change, access.name()).await.map_err(refusal)?).await
}

/// Reads a body that is a JSON object with only these `fields`.
async fn read<T: DeserializeOwned>(request: Request, fields: &[&str]) -> Result<T, Error> {
    let (parts, body) = request.into_parts();
    let (body, _share) = body::read(body, &parts.headers, BODY_BYTES_MAX).await?;
    let text = json::decode(&body).map_err(invalid)?;
    object::parse(&text, fields)
}

fn refusal(error: ReconfigureError) -> Error {
    use selvage_identity::Error as Identity;
    let message = format!("Cannot change the config: {:.1000}", Causes(&error).to_string());
    let conflict = |reason| Error::new(StatusCode::CONFLICT, &*message).with("reason", reason);
    match error {
        ReconfigureError::Unavailable(cause) => unavailable(cause),
        ReconfigureError::Outdated(_) => conflict("outdated"),
        ReconfigureError::LockedDown => conflict("locked_down"),
        ReconfigureError::KeysMissing(_) => conflict("keys_missing"),
        ReconfigureError::Identity(Identity::Change(ChangeError::Unchangeable)) => {
            conflict("unchangeable")
        }
        ReconfigureError::Identity(Identity::NotInForce(file)) => {
            let message = format!(
                "The server cannot sign this change, because it has no {file} with the key in \
                 force. Sign it where the chain's whole identity is"
            );
            Error::new(StatusCode::CONFLICT, message).with("reason", "no_admin_key")
        }
        ReconfigureError::Identity(Identity::Io(..) | Identity::Write(..) | Identity::File(..)) => {
            conflict("no_admin_key")
        }
        ReconfigureError::Identity(_) | ReconfigureError::Invalid(_) => {
            Error::new(StatusCode::UNPROCESSABLE_ENTITY, message)
        }
    }
}

fn load(block: &Block) -> Result<ChannelConfig, Error> {
    ChannelConfig::from_block(block).map_err(|error| retry_later(Causes(&error).to_string()))
}

/// Describes the config in `latest`, and the changes up to it.
async fn describe(chain: &Chain, latest: &Block) -> Answer {
    let (config, number) = (load(latest)?, block::number(latest).0);
    let mut changes = Vec::new();
    for (&block, sequence) in chain.config_block_numbers().map_err(unavailable)?.iter().zip(1..) {
        if block <= number {
            changes.push(recorded_change(chain, sequence, block).await?);
        }
    }
    let keys_of = |role: KeyRole| {
        let key = move |it| KeyInForce { role: role.name().into(), fingerprint: hex::encode(it) };
        config.fingerprints(role).into_iter().map(key)
    };
    Ok(Json(ChainConfig {
        sequence: config.sequence(),
        block: number,
        keys: KeyRole::ALL.into_iter().flat_map(keys_of).collect(),
        organisations: config.members().iter().map(member_of).collect(),
        changes,
        raw: BASE64_STANDARD.encode(latest.encode_to_vec()),
    }))
}

/// Reads the event that records a change, which is in the block after the config's.
async fn recorded_change(chain: &Chain, sequence: u64, block: u64) -> Result<ConfigChange, Error> {
    #[derive(Default, Deserialize)]
    struct Record {
        details: Details,
    }
    #[derive(Default, Deserialize)]
    struct Details {
        administrator: String,
        changes: Vec<String>,
    }
    let next = chain.block(BlockNumber(block + 1)).await.map_err(unavailable)?.unwrap_or_default();
    let (id, namespace) = (config_event_id(sequence), chain.identity().namespace());
    let mut events = block::entries(&next).iter().filter_map(|it| Event::read(it, namespace));
    // A chain without an endorser key has no events, and so no record.
    let record = events.find(|it| it.id == id).and_then(|it| serde_json::from_slice(&it.json).ok());
    let Record { details: Details { administrator, changes } } = record.unwrap_or_default();
    let timestamp = stamp::read(&next).map_or(0.0, |stamp| stamp.time_micros as f64 / 1e6);
    Ok(ConfigChange { sequence, block, timestamp, administrator, changes })
}
