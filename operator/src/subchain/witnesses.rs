//! Builds the settings and files for a chain's witnesses, and reads what the leader reports of them.

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use selvage_config as config;
use selvage_proto::selvage::v1::{ReplicaStatus, WitnessReport, Witnessing};
use selvage_tlog::{Policy, VerifierKey};

use crate::{
    api::{SubChainSpec, Witness, WitnessStatus, WitnessingStatus},
    context::Context,
    error::{Problem, Result},
    manifest::{Mount, path},
    secret_data::{CA, SecretKey},
};

const MOUNT: &str = "witnesses";

/// Checks the Secrets that the witnesses refer to.
pub(super) async fn check_secrets(ctx: &Context<'_>, spec: &SubChainSpec) -> Result<()> {
    for (index, witness) in spec.witnesses.iter().enumerate() {
        let field = format!("witnesses[{index}].caSecretRef");
        ctx.check_authorities(&field, &witness.ca_secret_ref).await?;
    }
    Ok(())
}

/// Returns the witnesses' settings, after the checks that would otherwise stop a pod at its start.
pub(super) fn settings(spec: &SubChainSpec) -> Result<Vec<config::Witness>, Problem> {
    let (mut keys, mut all) = (Vec::new(), Vec::new());
    for (index, Witness { url, key, ca_secret_ref }) in spec.witnesses.iter().enumerate() {
        let invalid = |field, why: String| {
            Problem::invalid_spec(format!("spec.witnesses[{index}].{field}: {why}"))
        };
        reqwest::Url::parse(url).map_err(|why| invalid("url", why.to_string()))?;
        keys.push(key.parse::<VerifierKey>().map_err(|why| invalid("key", why.to_string()))?);
        let mut tls = config::Tls::default();
        if ca_secret_ref.is_some() {
            (tls.mode, tls.ca_cert_paths) = (config::TlsMode::Tls, vec![path(MOUNT, &ca(index))]);
        }
        all.push(config::Witness { url: url.clone(), key: key.clone(), tls });
    }
    let threshold = spec.witness_threshold.map(|count| count as usize);
    if !keys.is_empty() || threshold.is_some() {
        Policy::new(keys, threshold)
            .map_err(|why| Problem::invalid_spec(format!("spec.witnesses: {why}")))?;
    }
    Ok(all)
}

/// Returns the mount with the CAs that [`settings`] refers to, if there are any.
pub(super) fn mount(spec: &SubChainSpec) -> Option<Mount> {
    let mut mount = Mount::new(MOUNT);
    for (index, witness) in spec.witnesses.iter().enumerate() {
        if let Some(own) = &witness.ca_secret_ref {
            mount = mount.key(&ca(index), &SecretKey::of(own, CA));
        }
    }
    Some(mount).filter(Mount::has_files)
}

fn ca(index: usize) -> String {
    format!("{index}-{CA}")
}

/// Returns the names of the spec's witnesses that have not yet accepted a checkpoint that only the
/// key `newest` had signed.
pub(super) fn without_key(
    spec: &SubChainSpec,
    leader: &ReplicaStatus,
    newest: [u8; 32],
) -> Vec<String> {
    let parse = |key: &str| key.parse::<VerifierKey>().ok();
    let has_newest = |name: &String| {
        let mut reports = leader.witnessing.iter().flat_map(|it| &it.witnesses);
        let accepted = reports.find(|it| it.name == *name).and_then(|it| parse(&it.accepted_key));
        accepted.is_some_and(|key| key.public() == newest)
    };
    let name = |it: &Witness| parse(&it.key).map_or(it.url.clone(), |key| key.name().into());
    spec.witnesses.iter().map(name).filter(|name| !has_newest(name)).collect()
}

/// Converts the leader's report to the status.
pub(super) fn status(witnessing: &Witnessing) -> WitnessingStatus {
    let height = Some(witnessing.size).filter(|size| *size > 0);
    let time = Timestamp::from_second((witnessing.time_micros / 1_000_000).cast_signed()).ok();
    let witness = |WitnessReport { name, problem, .. }: &WitnessReport| WitnessStatus {
        name: format!("{name:.255}"),
        last_error: (!problem.is_empty()).then(|| format!("{problem:.600}")),
    };
    WitnessingStatus {
        height,
        last_witnessed_time: height.and(time).map(Time),
        witnesses: witnessing.witnesses.iter().map(witness).collect(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::api::without_nulls;

    #[test]
    fn the_status_has_a_time_only_once_a_checkpoint_is_witnessed() {
        let report = |name: &str, problem: &str| WitnessReport {
            name: name.into(),
            problem: problem.into(),
            ..Default::default()
        };
        let witnesses = vec![report("a", ""), report("b", "it cannot be reached")];
        let none = Witnessing { witnesses, ..Default::default() };
        let some = Witnessing { size: 7, time_micros: 60_900_000, ..none.clone() };
        let witnesses = json!([{"name": "a"}, {"name": "b", "lastError": "it cannot be reached"}]);
        assert_eq!(without_nulls(json!(status(&none))), json!({"witnesses": witnesses}));
        let time = "1970-01-01T00:01:00Z";
        let expected = json!({"height": 7, "lastWitnessedTime": time, "witnesses": witnesses});
        assert_eq!(json!(status(&some)), expected);
    }
}
