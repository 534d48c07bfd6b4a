//! Describes the health of a chain: its replicas, its Committer, its backups and its witnesses.
//!
//! Each part has one method, which adds the part's tile and whatever is wrong with it.

use selvage_api::{
    ArchiveStatus, ChainStatus, CommitterState, CommitterStatus, LogStatus, Replica, ReplicaRole,
    Replicas,
};

use crate::{
    event::Badge,
    format::{NAME_CHARS, age, count, counted, visible},
    problem::{Problem, sentence},
};

/// The age from which a backup is reported. It allows one daily backup to fail.
const BACKUP_SECONDS_MAX: f64 = 2.0 * 86_400.0;
/// The age from which a checkpoint that lacks blocks is reported, as by the chart's alert.
const WITNESSED_SECONDS_MAX: f64 = 600.0;

#[derive(Default)]
pub(crate) struct Health {
    pub tiles: Vec<Tile>,
    pub problems: Vec<Problem>,
    pub replicas: Vec<ReplicaRow>,
}

/// One of the figures at the top of the overview.
pub(crate) struct Tile {
    pub label: &'static str,
    pub value: String,
    pub note: String,
    pub url: Option<String>,
}

pub(crate) struct ReplicaRow {
    pub address: String,
    /// The replica's role and its number of blocks.
    pub note: String,
    pub state: Badge,
}

/// Returns the badge for the `state` of a chain or a replica.
pub(crate) fn state_badge(state: &str) -> Badge {
    let (label, tone) = match state {
        "active" => ("Active", "good"),
        "lockdown" => ("Locked down", "warn"),
        "maintenance" => ("Out of service", "warn"),
        "shutdown" => ("Shutting down", "warn"),
        _ => ("Failed", "bad"),
    };
    Badge { label, tone }
}

impl Health {
    pub(crate) fn new(status: &ChainStatus, replicas: &Replicas) -> Self {
        let mut health = Self::default();
        health.add_own_state(status);
        health.add_replicas(&replicas.replicas, status);
        health.add_committer(status.committer);
        match &status.archive {
            Some(archive) => health.add_archive(archive, status.stats.total_blocks),
            None => health.add_backup(replicas.last_backup_age_seconds),
        }
        health.add_witnesses(&status.log.clone().unwrap_or_default(), status.stats.total_blocks);
        health
    }

    fn tile(&mut self, label: &'static str, value: impl Into<String>, note: impl Into<String>) {
        self.tiles.push(Tile { label, value: value.into(), note: note.into(), url: None });
    }

    fn problem(
        &mut self,
        title: &'static str,
        cause: String,
        advice: &'static str,
        runbook: &'static str,
    ) {
        self.problems.push(Problem { title, cause, advice, runbook: Some(runbook) });
    }

    /// Reports what is wrong with the replica that serves the page.
    fn add_own_state(&mut self, status: &ChainStatus) {
        // A failing archive is the last of the reasons, and is reported with its own runbook.
        let archive_problem = status.archive.as_ref().and_then(|it| it.problem.as_deref());
        let all = status.reason.as_deref();
        let reason =
            sentence(match all.zip(archive_problem).and_then(|(all, it)| all.strip_suffix(it)) {
                Some(rest) => rest.rsplit_once("; ").map(|(others, _)| others),
                None => all,
            });
        match &*status.stats.state {
            "active" if reason.is_empty() => {}
            "active" => self.problem(
                "The chain needs attention",
                reason,
                "It still accepts events.",
                "docs/tasks/alerts.md",
            ),
            "lockdown" => self.problem(
                "The chain is locked down",
                reason,
                "It accepts no events until an administrator resumes it. You can still read it.",
                "docs/reference/api.md#routes",
            ),
            _ => self.problem(
                "This replica is out of service",
                reason,
                "It accepts no events, and it may lack the newest blocks.",
                "docs/tasks/alerts.md#selvagemaintenance",
            ),
        }
    }

    fn add_replicas(&mut self, replicas: &[Replica], own: &ChainStatus) {
        if replicas.is_empty() {
            return self.tile("Replicas", "Unknown", "This replica does not know the others");
        }
        let serves = |it: &&Replica| matches!(it.state.as_deref(), Some("active" | "lockdown"));
        let leader = replicas.iter().filter(serves).find(|it| it.role == ReplicaRole::Leader);
        let serving = format!("{} of {}", replicas.iter().filter(serves).count(), replicas.len());
        let note = if leader.is_some() { "In service, with a leader" } else { "No leader" };
        self.tile("Replicas", serving, note);
        if leader.is_none() {
            self.problem(
                "The chain has no leader",
                "It accepts no events until most of its replicas have elected one.".into(),
                "No acknowledged event is lost.",
                "docs/tasks/alerts.md#selvagenoleader",
            );
        }
        for replica in replicas {
            let address = visible(&replica.address, 2 * NAME_CHARS);
            let advice = "The chain works as long as most of its replicas do.";
            match (&replica.state, &replica.reason) {
                (None, _) => self.problem(
                    "A replica does not answer",
                    format!("{address} has stopped, or cannot be reached."),
                    advice,
                    "docs/tasks/alerts.md#selvagemaintenance",
                ),
                // The reason of the replica that serves the page has been reported.
                (_, Some(reason)) if replica.reason != own.reason => self.problem(
                    "A replica needs attention",
                    format!("{address} reports: {}", sentence(Some(reason))),
                    advice,
                    "docs/tasks/alerts.md#selvagemaintenance",
                ),
                _ => {}
            }
            let role = match replica.role {
                ReplicaRole::Leader => "Leader",
                ReplicaRole::Follower => "Follower",
                ReplicaRole::Learner => "Learner",
            };
            let blocks = replica.height.map(|height| format!(" · {}", counted(height, "block")));
            let silent = Badge { label: "No answer", tone: "bad" };
            self.replicas.push(ReplicaRow {
                address,
                note: format!("{role}{}", blocks.unwrap_or_default()),
                state: replica.state.as_deref().map_or(silent, state_badge),
            });
        }
    }

    fn add_committer(&mut self, committer: Option<CommitterStatus>) {
        let Some(committer) = committer else {
            return self.tile("Committer", "None", "Events get no final outcome");
        };
        let (note, cause) = match committer.lag_blocks.zip(committer.lag_seconds) {
            Some((blocks @ 1.., seconds)) => {
                let (blocks, wait) = (counted(blocks, "block"), counted(seconds as u64, "second"));
                let cause =
                    format!("It has yet to commit {blocks}, and the oldest has waited for {wait}.");
                (format!("{blocks} to commit"), cause)
            }
            Some(_) => {
                let cause = "Its sidecar or its database is not ready.";
                ("Every block is committed".into(), cause.into())
            }
            None => ("Its lag is not known".into(), String::new()),
        };
        let stalled = "docs/tasks/alerts.md#selvagecommitterstalled";
        let (value, title, runbook) = match committer.state {
            CommitterState::Current => return self.tile("Committer", "Up to date", note),
            CommitterState::Behind => {
                ("Behind", "The Committer is behind", "docs/tasks/alerts.md#selvagelaggrowing")
            }
            CommitterState::Stalled => ("Stalled", "The Committer has stalled", stalled),
            _ => ("Unreachable", "The Committer does not answer", stalled),
        };
        self.tile("Committer", value, note);
        let advice = "No event is lost, but new outcomes and searches wait until it catches up.";
        self.problem(title, cause, advice, runbook);
    }

    /// A chain's archive is also its backup. `height` is the number of the chain's blocks.
    fn add_archive(&mut self, archive: &ArchiveStatus, height: u64) {
        let value = match archive.behind_seconds {
            _ if archive.problem.is_some() => "Failing".into(),
            _ if archive.blocks == 0 => "None yet".into(),
            0 => "Up to date".into(),
            seconds => format!("{} behind", counted(seconds, "second")),
        };
        let all = counted(height.max(archive.blocks), "block");
        self.tile(
            "Last backup",
            value,
            format!("The archive holds {} of {all}", count(archive.blocks)),
        );
        if let Some(problem) = &archive.problem {
            self.problem(
                "The archive is failing",
                sentence(Some(problem)),
                "Events are still accepted, but the disks grow, and old blocks may be unavailable.",
                "docs/tasks/alerts.md#selvagearchivefailing",
            );
        }
    }

    fn add_backup(&mut self, seconds: Option<f64>) {
        let Some(seconds) = seconds else {
            return self.tile("Last backup", "None", "No replica knows of one");
        };
        self.tile("Last backup", age(seconds), "Copied and verified");
        if seconds > BACKUP_SECONDS_MAX {
            self.problem(
                "The last backup is old",
                format!("It was made {}.", age(seconds)),
                "If every replica's volume is lost, so are the events since then.",
                "docs/tasks/alerts.md#selvagebackupstale",
            );
        }
    }

    /// `height` is the number of the chain's blocks.
    fn add_witnesses(&mut self, log: &LogStatus, height: u64) {
        let label = "Witnessed checkpoint";
        if log.witnesses.is_empty() {
            return self.tile(label, "None", "The chain has no witnesses");
        }
        let (size, seconds) = (log.witnessed_size.unwrap_or(0), log.witnessed_age_seconds);
        let note = format!("Covers {} of {}", count(size), counted(height.max(size), "block"));
        self.tile(label, seconds.map_or("None yet".into(), age), note);

        let failures = log.witnesses.iter().filter_map(|witness| {
            let problem = sentence(Some(witness.problem.as_ref()?));
            Some(format!("{}: {problem}", visible(&witness.name, NAME_CHARS)))
        });
        let causes = Vec::from_iter(log.reason.iter().map(|it| sentence(Some(it))).chain(failures));
        let is_old = seconds.map_or(!causes.is_empty(), |it| it > WITNESSED_SECONDS_MAX);
        let (title, advice) = match size < height && is_old {
            true => (
                "The newest blocks are not witnessed",
                "Events are still accepted, but audits and receipts that demand a witness fail.",
            ),
            false if causes.is_empty() => return,
            false => ("A witness does not cosign", "Events are still accepted."),
        };
        let runbook = "docs/tasks/alerts.md#selvagecheckpointnotwitnessed";
        self.problem(title, causes.join(" "), advice, runbook);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// Returns the health of a chain of 9 blocks, whose status also has `fields`.
    fn health(mut fields: Value, backup_seconds: f64) -> Health {
        let base =
            json!({"chain_name": "c", "total_blocks": 9, "total_events": 9, "state": "active"});
        for (name, value) in base.as_object().unwrap() {
            fields.as_object_mut().unwrap().entry(name).or_insert(value.clone());
        }
        let replicas =
            Replicas { replicas: Vec::new(), last_backup_age_seconds: Some(backup_seconds) };
        Health::new(&serde_json::from_value(fields).unwrap(), &replicas)
    }

    fn problems(health: &Health) -> Vec<(&str, &str)> {
        health.problems.iter().map(|it| (it.title, &*it.cause)).collect()
    }

    #[test]
    fn a_failed_replica_a_stalled_committer_and_an_old_backup_are_all_explained() {
        let committer =
            json!({"state": "stalled", "height": 6, "lag_blocks": 3, "lag_seconds": 12.4});
        let fields =
            json!({"state": "error", "reason": "the disk is full", "committer": committer});
        let lag = "It has yet to commit 3 blocks, and the oldest has waited for 12 seconds.";
        assert_eq!(
            problems(&health(fields, BACKUP_SECONDS_MAX + 1.0)),
            [
                ("This replica is out of service", "The disk is full."),
                ("The Committer has stalled", lag),
                ("The last backup is old", "It was made 2 days ago."),
            ]
        );
        assert_eq!(problems(&health(json!({}), BACKUP_SECONDS_MAX)), []);
    }

    #[test]
    fn an_archive_stands_for_the_backup_and_its_failure_is_reported_once() {
        let archived = |seconds: u64, problem: Option<&str>| {
            let archive = json!({
                "blocks": 7, "first_local_block": 3, "behind_seconds": seconds, "problem": problem,
            });
            health(
                json!({"archive": archive, "reason": problem.map(|it| format!("the archive is failing: {it}"))}),
                BACKUP_SECONDS_MAX + 1.0,
            )
        };
        assert_eq!(problems(&archived(0, None)), []);
        let failing = archived(180, Some("the bucket is down"));
        assert_eq!(problems(&failing), [("The archive is failing", "The bucket is down.")]);
        let tile = failing.tiles.iter().find(|it| it.label == "Last backup").unwrap();
        assert_eq!([&tile.value, &tile.note], ["Failing", "The archive holds 7 of 9 blocks"]);
    }

    #[test]
    fn an_old_checkpoint_is_a_problem_only_if_it_lacks_blocks() {
        let witnessed = |size: u64, seconds: f64, problem: Option<&str>| {
            let witness = json!({"name": "w", "problem": problem, "has_newest_key": true});
            let log = json!({
                "size": 9, "witness_threshold": 1, "witnesses": [witness],
                "witnessed_size": size, "witnessed_age_seconds": seconds,
            });
            health(json!({"log": log}), 0.0)
        };
        let recent = witnessed(7, 600.0, None);
        let tile = recent.tiles.last().unwrap();
        assert_eq!([&tile.value, &tile.note], ["10 minutes ago", "Covers 7 of 9 blocks"]);
        assert_eq!(problems(&recent), []);
        assert_eq!(problems(&witnessed(9, 601.0, None)), []);
        let (late, failing) = ("The newest blocks are not witnessed", "A witness does not cosign");
        assert_eq!(problems(&witnessed(7, 601.0, None)), [(late, "")]);
        assert_eq!(problems(&witnessed(7, 1.0, Some("it is down"))), [(failing, "w: It is down.")]);
    }
}
