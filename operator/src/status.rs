//! Ends a reconciliation: derives the resource's conditions and Events, writes its status, and
//! chooses when to reconcile it again.

use std::time::Duration;

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use kube::runtime::events::EventType;
use serde::Serialize;
use serde_json::json;

use crate::{
    api::{CANNOT_EXPAND, Condition, ConditionStatus, PAUSED, Phase, Summary, without_nulls},
    context::{Context, status_of},
    error::{Error, Problem, Result, STARTING, UPDATING},
};

/// The delay until the next reconciliation of a steady resource. Its pods must be polled, because
/// their height and leader change without a change to any Kubernetes object.
const REQUEUE_STEADY: Duration = Duration::from_secs(10);
/// The delay until the next reconciliation while pods are starting or being updated.
const REQUEUE_CHANGING: Duration = Duration::from_secs(1);
/// The delay until the next reconciliation if there is no pod to poll. Only certificates can then
/// need attention.
const REQUEUE_WITHOUT_PODS: Duration = Duration::from_secs(60);

/// The health of a resource, as a reconciliation observed it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Observations {
    /// Why the resource cannot serve requests, or `None` if it can.
    pub(crate) unavailable: Option<Problem>,
    /// Why the resource does not fully match its spec, or `None` if it does.
    pub(crate) unready: Option<Problem>,
    pub(crate) locked_down: bool,
    /// Whether the resource has any pod to poll.
    pub(crate) has_pods: bool,
    pub(crate) dns_names: Vec<String>,
}

/// The outcome of the attempt to apply a spec.
#[derive(Clone, Debug, Default)]
struct Attempt {
    generation: i64,
    paused: bool,
    /// Why the spec could not be applied.
    stopped: Option<Problem>,
    volumes: Option<Problem>,
    now: Timestamp,
}

impl Context<'_> {
    /// Ends a reconciliation, and returns the delay until the next one. `status` builds the full
    /// status around the summary, and the result is written only if it differs from the stored
    /// status.
    pub(crate) async fn finish<Status: Serialize>(
        &self,
        outcome: Result<()>,
        observed: Observations,
        status: impl FnOnce(Summary) -> Status,
    ) -> Result<Duration> {
        if matches!(outcome, Err(Error::Stale)) {
            return Err(Error::Stale);
        }
        let attempt = Attempt {
            generation: self.resource.metadata.generation.unwrap_or_default(),
            paused: self.is_paused(),
            stopped: outcome.as_ref().err().map(Error::problem),
            volumes: self.volumes.clone(),
            now: Timestamp::try_from(self.now).expect("the year is below 10000"),
        };
        let wait = match observed.unready.as_ref().or(observed.unavailable.as_ref()) {
            _ if !observed.has_pods => REQUEUE_WITHOUT_PODS,
            Some(problem) if is_progress(problem.reason) => REQUEUE_CHANGING,
            _ => REQUEUE_STEADY,
        };
        let previous: Summary = status_of(self.resource);
        let summary = summarize(&previous, observed, attempt);
        let status = without_nulls(json!(status(summary.clone())));
        if status != self.resource.data["status"] {
            self.objects.write_status(self.owner.kind, self.resource, status).await?;
            for (type_, condition) in events(&previous, &summary) {
                self.record(type_, &condition.reason, &condition.message).await;
            }
        }
        outcome.map(|()| wait)
    }

    /// Ends the reconciliation of a resource whose spec cannot be parsed or used.
    pub(crate) async fn finish_invalid(&self, problem: Problem) -> Result<Duration> {
        let observed =
            Observations { unavailable: Some(problem.clone()), ..Observations::default() };
        self.finish(Err(problem.into()), observed, |summary| summary).await
    }
}

/// Returns whether a reason describes work in progress, and not a fault.
fn is_progress(reason: &str) -> bool {
    [STARTING, UPDATING].contains(&reason)
}

/// Derives the phase and the conditions. A condition keeps its transition time from `previous` as
/// long as its status is the same.
fn summarize(previous: &Summary, observed: Observations, attempt: Attempt) -> Summary {
    use ConditionStatus::{False, True, Unknown};
    let Observations { unavailable, unready, locked_down, dns_names, .. } = observed;
    let message = format!("the spec is not applied; remove the annotation {PAUSED} to resume");
    let paused = attempt.paused.then(|| Problem::new("Paused", message));
    let not_applied = paused.or(attempt.stopped);
    let unready = not_applied.clone().or(unready).or(unavailable.clone());
    let was_available = previous.phase != Phase::Pending;
    let was_updating = previous.phase == Phase::Updating;
    let phase = match (&unavailable, &unready) {
        _ if attempt.paused => Phase::Paused,
        (Some(_), _) if was_available => Phase::Unavailable,
        (Some(_), _) => Phase::Pending,
        (None, Some(problem)) if is_progress(problem.reason) && !was_available => Phase::Pending,
        (None, Some(problem)) if problem.reason == UPDATING => Phase::Updating,
        (None, Some(problem)) if problem.reason == STARTING && was_updating => Phase::Updating,
        (None, Some(_)) => Phase::Degraded,
        (None, None) if locked_down => Phase::LockedDown,
        (None, None) => Phase::Running,
    };

    let condition = |kind: &str, problem: Option<Problem>, otherwise, when_true: &str| {
        let (status, reason, message) = match problem {
            Some(Problem { reason, message }) => (otherwise, reason, message),
            None => (True, kind, when_true.into()),
        };
        let unchanged = previous.condition(kind).filter(|old| old.status == status);
        Condition {
            r#type: kind.into(),
            status,
            reason: reason.into(),
            message,
            observed_generation: attempt.generation,
            last_transition_time: unchanged
                .map_or(Time(attempt.now), |old| old.last_transition_time.clone()),
        }
    };
    let sized = if attempt.volumes.is_some() { False } else { Unknown };
    let conditions = vec![
        condition("Ready", unready, False, "every pod is ready and runs the current spec"),
        condition("Available", unavailable, False, "the resource is serving"),
        condition("VolumesSized", attempt.volumes.or(not_applied), sized, "no volume has to grow"),
    ];
    Summary { observed_generation: attempt.generation, phase, conditions, dns_names }
}

/// Returns the conditions for which an Event is recorded: the resource has become ready or paused,
/// or has a fault that it did not have before.
fn events<'a>(previous: &Summary, summary: &'a Summary) -> Vec<(EventType, &'a Condition)> {
    let is_old = |new: &Condition| {
        previous.condition(&new.r#type).is_some_and(|old| old.reason == new.reason)
    };
    let changed = summary.conditions.iter().filter(|condition| !is_old(condition));
    changed
        .filter_map(|condition| match (condition.r#type.as_str(), condition.reason.as_str()) {
            ("Ready", "Ready" | "Paused") => Some((EventType::Normal, condition)),
            ("Ready", reason) if !is_progress(reason) => Some((EventType::Warning, condition)),
            (_, CANNOT_EXPAND) => Some((EventType::Warning, condition)),
            _ => None,
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Attempt {
        Attempt { now: Timestamp::from_second(second).unwrap(), ..Attempt::default() }
    }

    fn unready(reason: &'static str) -> Observations {
        Observations { unready: Some(Problem::new(reason, "")), ..Observations::default() }
    }

    #[test]
    fn a_timestamp_moves_only_when_its_condition_flips() {
        let since = |summary: &Summary, kind| {
            summary.condition(kind).unwrap().last_transition_time.0.as_second()
        };
        let first = summarize(&Summary::default(), Observations::default(), at(1));
        assert_eq!(summarize(&first, Observations::default(), at(2)), first);
        let starting = summarize(&first, unready(STARTING), at(3));
        let crashing = summarize(&starting, unready("Crashing"), at(4));
        assert_eq!((since(&crashing, "Ready"), since(&crashing, "Available")), (3, 1));
    }

    #[test]
    fn phases_tell_a_first_start_from_an_outage_and_an_update_from_a_fault() {
        let down = Observations {
            unavailable: Some(Problem::new(STARTING, "")),
            ..Observations::default()
        };
        let mut summary = Summary::default();
        for (observed, phase) in [
            (down.clone(), Phase::Pending),
            (unready(STARTING), Phase::Pending),
            (Observations::default(), Phase::Running),
            (unready(UPDATING), Phase::Updating),
            (unready(STARTING), Phase::Updating),
            (Observations { locked_down: true, ..Observations::default() }, Phase::LockedDown),
            (unready(STARTING), Phase::Degraded),
            (down, Phase::Unavailable),
        ] {
            summary = summarize(&summary, observed, at(0));
            assert_eq!(summary.phase, phase);
        }
    }

    #[test]
    fn a_spec_that_was_not_applied_is_never_ready() {
        let stopped = Attempt { stopped: Some(Problem::new("SecretNotFound", "")), ..at(0) };
        for attempt in [stopped, Attempt { paused: true, ..at(0) }] {
            let summary = summarize(&Summary::default(), Observations::default(), attempt);
            let statuses: Vec<_> =
                summary.conditions.iter().map(|condition| condition.status).collect();
            assert_eq!(
                statuses,
                [ConditionStatus::False, ConditionStatus::True, ConditionStatus::Unknown]
            );
        }
    }

    #[test]
    fn a_fault_is_one_warning_however_long_it_lasts() {
        let crashing = summarize(&Summary::default(), unready("Crashing"), at(0));
        let types: Vec<_> =
            events(&Summary::default(), &crashing).into_iter().map(|(type_, _)| type_).collect();
        assert_eq!(types, [EventType::Warning]);
        assert!(events(&crashing, &crashing).is_empty());
    }
}
