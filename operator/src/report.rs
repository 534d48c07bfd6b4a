//! From what a pass found to conditions, Events and the time of the next pass.

use std::time::Duration;

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use kube::runtime::events::EventType;
use serde::Serialize;
use serde_json::json;

use crate::{
    api::{Condition, PAUSED, Phase, Summary, Truth, without_nulls},
    error::{Error, Problem},
    health::{STARTING, UPDATING},
    pass::{Pass, status_of},
};

/// Heights and leaders change without any object changing, so pods are asked this often.
const WHILE_SETTLED: Duration = Duration::from_secs(10);
const WHILE_CHANGING: Duration = Duration::from_secs(1);
/// With no pod to ask, only certificates can fall due.
const WHILE_EMPTY: Duration = Duration::from_secs(60);

/// What a pass found. A `None` is good news.
#[derive(Clone, Debug, Default)]
pub(crate) struct Findings {
    /// Why the resource does not do its work.
    pub(crate) unavailable: Option<Problem>,
    /// Why it is not all that its spec says.
    pub(crate) unready: Option<Problem>,
    pub(crate) locked_down: bool,
    /// Whether any pod has an address to be asked at.
    pub(crate) has_pods: bool,
    pub(crate) dns_names: Vec<String>,
}

/// What is known of a pass beside its findings.
#[derive(Clone, Debug, Default)]
struct Circumstances {
    generation: i64,
    paused: bool,
    /// Why the pass could not apply the spec.
    stopped: Option<Problem>,
    volumes: Option<Problem>,
    now: Timestamp,
}

impl Pass<'_> {
    /// Ends a pass: writes the status that `status` makes of the summary, if it is news, and gives
    /// the time until the next pass.
    pub(crate) async fn finish<Status: Serialize>(
        &self,
        outcome: Result<(), Error>,
        findings: Findings,
        status: impl FnOnce(Summary) -> Status,
    ) -> Result<Duration, Error> {
        if matches!(outcome, Err(Error::Stale)) {
            return Err(Error::Stale);
        }
        let circumstances = Circumstances {
            generation: self.resource.metadata.generation.unwrap_or_default(),
            paused: self.is_paused(),
            stopped: outcome.as_ref().err().map(Error::problem),
            volumes: self.volumes.clone(),
            now: Timestamp::try_from(self.now).unwrap_or_default(),
        };
        let wait = match findings.unready.as_ref().or(findings.unavailable.as_ref()) {
            _ if !findings.has_pods => WHILE_EMPTY,
            Some(problem) if is_progress(problem.reason) => WHILE_CHANGING,
            _ => WHILE_SETTLED,
        };
        let previous: Summary = status_of(self.resource);
        let summary = summarize(&previous, findings, circumstances);
        let status = without_nulls(json!(status(summary.clone())));
        if status != self.resource.data["status"] {
            self.objects.report(self.owner.kind, self.resource, status).await?;
            for (type_, condition) in news(&previous, &summary) {
                self.record(type_, &condition.reason, &condition.message).await;
            }
        }
        outcome.map(|()| wait)
    }

    /// Ends a pass over a resource whose spec cannot be read.
    pub(crate) async fn refuse(&self, problem: Problem) -> Result<Duration, Error> {
        let findings = Findings { unavailable: Some(problem.clone()), ..Findings::default() };
        self.finish(Err(problem.into()), findings, |summary| summary).await
    }
}

fn is_progress(reason: &str) -> bool {
    [STARTING, UPDATING].contains(&reason)
}

fn summarize(previous: &Summary, findings: Findings, pass: Circumstances) -> Summary {
    let Findings { unavailable, unready, locked_down, dns_names, .. } = findings;
    let paused = pass.paused.then(|| {
        Problem::new(
            "Paused",
            format!("the spec is not applied; remove the annotation {PAUSED} to go on"),
        )
    });
    let unchecked = paused.or(pass.stopped);
    let unready = unchecked.clone().or(unready).or(unavailable.clone());
    let has_worked = previous.phase != Phase::Pending;
    let phase = match (&unavailable, &unready) {
        _ if pass.paused => Phase::Paused,
        (Some(_), _) if has_worked => Phase::Unavailable,
        (Some(_), _) => Phase::Pending,
        (None, Some(problem)) if is_progress(problem.reason) && !has_worked => Phase::Pending,
        (None, Some(problem)) if problem.reason == UPDATING => Phase::Updating,
        (None, Some(problem))
            if problem.reason == STARTING && previous.phase == Phase::Updating =>
        {
            Phase::Updating
        }
        (None, Some(_)) => Phase::Degraded,
        (None, None) if locked_down => Phase::LockedDown,
        (None, None) => Phase::Running,
    };

    let condition = |kind: &str, problem: Option<Problem>, otherwise: Truth, good: &str| {
        let (status, reason, message) = match problem {
            Some(Problem { reason, message }) => (otherwise, reason, message),
            None => (Truth::True, kind, good.into()),
        };
        let unchanged = previous.condition(kind).filter(|old| old.status == status);
        Condition {
            r#type: kind.into(),
            status,
            reason: reason.into(),
            message,
            observed_generation: pass.generation,
            last_transition_time: unchanged
                .map_or(Time(pass.now), |old| old.last_transition_time.clone()),
        }
    };
    let sized = if pass.volumes.is_some() { Truth::False } else { Truth::Unknown };
    let conditions = vec![
        condition("Ready", unready, Truth::False, "every pod is ready and runs the current spec"),
        condition("Available", unavailable, Truth::False, "it is serving"),
        condition("VolumesSized", pass.volumes.or(unchecked), sized, "no volume has to grow"),
    ];
    Summary { observed_generation: pass.generation, phase, conditions, dns_names }
}

/// The conditions that deserve an Event: becoming ready, and each new fault once.
fn news<'a>(previous: &Summary, summary: &'a Summary) -> Vec<(EventType, &'a Condition)> {
    let is_old = |new: &Condition| {
        previous.condition(&new.r#type).is_some_and(|old| old.reason == new.reason)
    };
    let changed = summary.conditions.iter().filter(|condition| !is_old(condition));
    changed
        .filter_map(|condition| match (condition.r#type.as_str(), condition.reason.as_str()) {
            ("Ready", "Ready" | "Paused") => Some((EventType::Normal, condition)),
            ("Ready", reason) if !is_progress(reason) => Some((EventType::Warning, condition)),
            (_, crate::volumes::CANNOT_EXPAND) => Some((EventType::Warning, condition)),
            _ => None,
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Circumstances {
        Circumstances { now: Timestamp::from_second(second).unwrap(), ..Circumstances::default() }
    }

    fn unready(reason: &'static str) -> Findings {
        Findings { unready: Some(Problem::new(reason, "")), ..Findings::default() }
    }

    #[test]
    fn a_timestamp_moves_only_when_its_condition_flips() {
        let since = |summary: &Summary, kind| {
            summary.condition(kind).unwrap().last_transition_time.0.as_second()
        };
        let first = summarize(&Summary::default(), Findings::default(), at(1));
        assert_eq!(summarize(&first, Findings::default(), at(2)), first);
        let starting = summarize(&first, unready(STARTING), at(3));
        let crashing = summarize(&starting, unready("Crashing"), at(4));
        assert_eq!((since(&crashing, "Ready"), since(&crashing, "Available")), (3, 1));
    }

    #[test]
    fn phases_tell_a_first_start_from_an_outage_and_an_update_from_a_fault() {
        let down =
            Findings { unavailable: Some(Problem::new(STARTING, "")), ..Findings::default() };
        let mut summary = Summary::default();
        for (findings, phase) in [
            (down.clone(), Phase::Pending),
            (unready(STARTING), Phase::Pending),
            (Findings::default(), Phase::Running),
            (unready(UPDATING), Phase::Updating),
            (unready(STARTING), Phase::Updating),
            (Findings { locked_down: true, ..Findings::default() }, Phase::LockedDown),
            (unready(STARTING), Phase::Degraded),
            (down, Phase::Unavailable),
        ] {
            summary = summarize(&summary, findings, at(0));
            assert_eq!(summary.phase, phase);
        }
    }

    #[test]
    fn a_spec_that_was_not_applied_is_never_ready() {
        let stopped = Circumstances { stopped: Some(Problem::new("SecretNotFound", "")), ..at(0) };
        for circumstances in [stopped, Circumstances { paused: true, ..at(0) }] {
            let summary = summarize(&Summary::default(), Findings::default(), circumstances);
            let truths: Vec<_> =
                summary.conditions.iter().map(|condition| condition.status).collect();
            assert_eq!(truths, [Truth::False, Truth::True, Truth::Unknown]);
        }
    }

    #[test]
    fn a_fault_is_one_warning_however_long_it_lasts() {
        let crashing = summarize(&Summary::default(), unready("Crashing"), at(0));
        let told: Vec<_> =
            news(&Summary::default(), &crashing).into_iter().map(|(type_, _)| type_).collect();
        assert_eq!(told, [EventType::Warning]);
        assert!(news(&crashing, &crashing).is_empty());
    }
}
