//! Describes a witnessed checkpoint in an audit's report.

use selvage_proof::Checked;
use serde_json::{Value, json};

/// Returns who has cosigned, when, and how many blocks.
pub(crate) fn text(checked: &Checked) -> String {
    let Some(cosigned) = &checked.cosigned else { return "no witness".into() };
    let time =
        i64::try_from(cosigned.time).ok().and_then(|it| jiff::Timestamp::from_second(it).ok());
    let time = time.map_or("an impossible time".into(), |time| time.to_string());
    format!("{} at {time}, with {} blocks", cosigned.witnesses.join(" and "), checked.size)
}

pub(crate) fn json(Checked { origin, size, root, cosigned }: &Checked) -> Value {
    let (witnesses, time) = cosigned.as_ref().map(|it| (&it.witnesses, it.time)).unzip();
    json!({
        "origin": origin.to_string(), "blocks": size, "root": root, "witnesses": witnesses,
        "time": time,
    })
}
