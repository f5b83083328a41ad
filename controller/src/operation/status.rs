//! Turning a verdict into the status of an operation. No I/O.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kaniward_api::backup::{OperationStatus, Phase};

use super::state::{Operation, Verdict};
use crate::runtime::conditions::Conditions;

/// The stored status has no other trace of a pause, so this message is also how a later pass sees that one has ended.
const TARGET_PAUSED: &str = "Waiting for the annotation kaniop.rs/paused to be removed from the Kanidm";
/// How often `progressTime` is written while the work goes on.
const PROGRESS_PERIOD: SignedDuration = SignedDuration::from_mins(1);
/// How long a phase may go without progress, unless the spec sets a limit.
const DEFAULT_TIMEOUT_SECONDS: i64 = 900;

/// Notes that a Job or a server is at work, which takes as long as the database needs.
pub fn note_progress(status: &mut OperationStatus, now: Timestamp) {
    if status.progress_time.as_ref().is_none_or(|last| now.duration_since(last.0) >= PROGRESS_PERIOD) {
        status.progress_time = Some(Time(now));
    }
}

/// The status to store after a pass.
pub fn next(operation: &Operation, verdict: Verdict) -> OperationStatus {
    let current = &operation.status;
    let now = operation.now;
    let is_paused = verdict == Verdict::Paused;
    let has_resumed = current.message == TARGET_PAUSED && !is_paused;
    let since = current.phase_since.as_ref().filter(|_| !has_resumed).map_or(now, |since| since.0);
    let (mut phase, mut message) = match verdict {
        Verdict::Failed(cause) => (Phase::Failed, cause),
        // Going back to an earlier phase would start its deadline over.
        Verdict::At(phase, message) => (phase.max(current.phase), message),
        Verdict::Paused => (current.phase, TARGET_PAUSED.to_owned()),
    };
    let (limit, counted_from) = match operation.timeout_seconds() {
        Some(limit) => (limit, since),
        None => (DEFAULT_TIMEOUT_SECONDS, current.progress_time.as_ref().map_or(since, |last| last.0.max(since))),
    };
    if !is_paused && phase == current.phase && now.duration_since(counted_from).as_secs() > limit {
        message = format!("{phase:?} took over {limit} s. {message}");
        phase = Phase::Failed;
    }

    let mut conditions = Conditions::new(&current.conditions, &operation.object.metadata, now);
    let all =
        [("Ready", phase == Phase::Completed), ("Progressing", !phase.is_final()), ("Failed", phase == Phase::Failed)];
    for (type_, is_true) in all {
        conditions.set(type_, if is_true { "True" } else { "False" }, &format!("{phase:?}"), &message);
    }
    OperationStatus {
        phase,
        phase_since: Some(Time(if phase == current.phase { since } else { now })),
        message,
        conditions: conditions.list,
        observed_generation: operation.object.metadata.generation,
        ..current.clone()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{operation::testing::operation, testing::second};

    #[test]
    fn a_phase_fails_at_its_deadline_which_a_pause_starts_over_and_going_back_does_not() {
        let at = |phase| Verdict::At(phase, "why".to_owned());
        let cases = [
            ("", 60, at(Phase::Exporting), "Exporting since 0: why"),
            ("", 61, at(Phase::Exporting), "Failed since 61: Exporting took over 60 s. why"),
            ("", 61, at(Phase::Pending), "Failed since 61: Exporting took over 60 s. why"),
            ("", 61, at(Phase::Completed), "Completed since 61: why"),
            ("", 61, Verdict::Paused, &format!("Exporting since 0: {TARGET_PAUSED}")),
            (TARGET_PAUSED, 61, at(Phase::Exporting), "Exporting since 61: why"),
        ];
        for (message, now, verdict, expected) in cases {
            let status = json!({"phase": "Exporting", "phaseSince": second(0), "message": message});
            let operation =
                Operation { now: second(now), ..operation(json!({"spec": {"timeoutSeconds": 60}, "status": status})) };
            let status = next(&operation, verdict);
            let since = status.phase_since.unwrap().0.as_second();
            assert_eq!(format!("{:?} since {since}: {}", status.phase, status.message), expected);
        }
    }

    #[test]
    fn only_a_limit_in_the_spec_ends_a_phase_that_makes_progress() {
        let cases = [(None, 1900, Phase::Exporting), (None, 1901, Phase::Failed), (Some(999), 1000, Phase::Failed)];
        for (limit, now, expected) in cases {
            let status = json!({"phase": "Exporting", "phaseSince": second(0), "progressTime": second(1000)});
            let operation = Operation {
                now: second(now),
                ..operation(json!({"spec": {"timeoutSeconds": limit}, "status": status}))
            };
            assert_eq!(
                next(&operation, Verdict::At(Phase::Exporting, String::new())).phase,
                expected,
                "{limit:?} {now}"
            );
        }
    }
}
