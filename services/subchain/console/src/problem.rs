//! Puts into words what is wrong with a request, a chain or its Committer.

use selvage_api::{ChainStatus, CommitterState};
use selvage_serve::api::Error;

use crate::{
    event::Badge,
    format::{FULL_CHARS, counted, visible},
};

/// Something that is wrong, and what the reader can do about it.
pub(crate) struct Problem {
    pub title: &'static str,
    /// The cause, usually in the API's words.
    pub cause: String,
    pub advice: &'static str,
    /// The page of the manual that tells an operator what to do.
    pub runbook: Option<&'static str>,
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let (title, advice) = match error.status().as_u16() {
            401 => ("You are not signed in", ""),
            403 => ("This is not allowed", "Whoever runs this ledger can give you more access."),
            404 => ("Not found", "Check the spelling, which must match exactly, and the chain."),
            400 | 422 => ("This request cannot be answered", ""),
            409 => ("The chain cannot provide this", ""),
            424 | 501 => (
                "This chain cannot be searched",
                "You can still open a block by its number, or an event by its id.",
            ),
            429 => ("Too many requests", "Wait a moment, and then reload the page."),
            _ => ("The ledger cannot answer now", "Reload the page in a moment."),
        };
        Self { title, cause: sentence(error.body()["message"].as_str()), advice, runbook: None }
    }
}

/// Returns one of the API's messages with a capital letter and a full stop.
pub(crate) fn sentence(message: Option<&str>) -> String {
    let mut text = visible(message.unwrap_or_default().trim_end_matches('.'), FULL_CHARS);
    if let Some(first) = text.get_mut(..1) {
        first.make_ascii_uppercase();
    }
    if text.is_empty() { text } else { text + "." }
}

/// Returns the badge for a chain's `state`.
pub(crate) fn chain_badge(state: &str) -> Badge {
    let (label, tone) = match state {
        "active" => ("Active", "good"),
        "lockdown" => ("Locked down", "warn"),
        "maintenance" => ("Out of service", "warn"),
        "shutdown" => ("Shutting down", "warn"),
        _ => ("Failed", "bad"),
    };
    Badge { label, tone }
}

/// Lists what is wrong with a chain and its Committer.
pub(crate) fn of_chain(status: &ChainStatus) -> Vec<Problem> {
    let reason = sentence(status.reason.as_deref());
    let problem =
        |title, cause, advice, runbook| Problem { title, cause, advice, runbook: Some(runbook) };
    let of_replica = match &*status.stats.state {
        "active" if reason.is_empty() => None,
        "active" => Some(problem(
            "The chain needs attention",
            reason,
            "It still accepts events.",
            "docs/tasks/alerts.md",
        )),
        "lockdown" => Some(problem(
            "The chain is locked down",
            reason,
            "It accepts no events until an administrator resumes it. You can still read it.",
            "docs/reference/api.md#routes",
        )),
        _ => Some(problem(
            "This replica is out of service",
            reason,
            "It accepts no events, and it may lack the newest blocks.",
            "docs/tasks/alerts.md#selvagemaintenance",
        )),
    };
    let of_committer = status.committer.and_then(|committer| {
        let lag = match committer.lag_blocks.zip(committer.lag_seconds) {
            Some((blocks @ 1.., seconds)) => format!(
                "It has yet to commit {}, and the oldest has waited for {}.",
                counted(blocks, "block"),
                counted(seconds as u64, "second")
            ),
            Some(_) => "Its sidecar or its database is not ready.".into(),
            None => String::new(),
        };
        let (title, runbook) = match committer.state {
            CommitterState::Current => return None,
            CommitterState::Behind => {
                ("The Committer is behind", "docs/tasks/alerts.md#selvagelaggrowing")
            }
            CommitterState::Stalled => {
                ("The Committer has stalled", "docs/tasks/alerts.md#selvagecommitterstalled")
            }
            _ => ("The Committer does not answer", "docs/tasks/alerts.md#selvagecommitterstalled"),
        };
        let advice = "No event is lost, but new outcomes and searches wait until it catches up.";
        Some(problem(title, lag, advice, runbook))
    });
    of_replica.into_iter().chain(of_committer).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_failed_replica_and_a_stalled_committer_are_both_explained() {
        let status = json!({
            "chain_name": "c", "total_blocks": 9, "total_events": 9, "state": "error",
            "reason": "the disk is full",
            "committer": {"state": "stalled", "height": 6, "lag_blocks": 3, "lag_seconds": 12.4},
        });
        let problems = of_chain(&serde_json::from_value(status).unwrap());
        let said: Vec<_> = problems.iter().map(|it| (it.title, &*it.cause)).collect();
        let lag = "It has yet to commit 3 blocks, and the oldest has waited for 12 seconds.";
        let replica = ("This replica is out of service", "The disk is full.");
        assert_eq!(said, [replica, ("The Committer has stalled", lag)]);
    }
}
