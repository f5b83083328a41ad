//! What a schedule's Jobs mean for its status and its metrics. No I/O.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kaniward_api::{
    repository::{ScheduleSpec, ScheduleStatus},
    schedule::{CronJobSchedule, Schedule, time_zone},
};
use kaniward_metrics::{METRICS, Reading};
use kube::api::ObjectMeta;

use super::render::{BACKUP, DRILL};
use crate::{
    kanidm::jobs::Series,
    polling::WAITING,
    runtime::conditions::{Blocker, Conditions, UNTESTED},
};

/// How long a Job's pod may take to start before the last success no longer speaks for the schedule.
const START_TIME: SignedDuration = SignedDuration::from_mins(5);

#[derive(Default)]
pub struct Runs {
    pub backups: Series,
    pub drills: Series,
}

/// What is wrong with a series. `failed` is the reason for that, and `first` the state before any Job has ended.
fn fault(series: &Series, failed: &'static str, first: Blocker, now: Timestamp) -> Option<Blocker> {
    let late = series.active().filter(|run| now.duration_since(run.started()) >= START_TIME);
    match (late.and_then(|run| run.ending.clone().err()?), series.last().map(|last| &last.outcome)) {
        (Some(cause), _) => Some(Blocker::new("JobNotStarting", cause)),
        (_, Some(outcome)) => outcome.as_ref().err().map(|cause| Blocker::new(failed, cause)),
        (_, None) => Some(first),
    }
}

pub fn build(
    stored: &ScheduleStatus,
    metadata: &ObjectMeta,
    spec: &ScheduleSpec,
    runs: &Runs,
    blocker: Option<Blocker>,
    now: Timestamp,
) -> ScheduleStatus {
    let mut status = ScheduleStatus { observed_generation: metadata.generation, ..stored.clone() };
    let backup = runs.backups.last_success().map(|(_, result)| result);
    if let Some(backup) = backup.and_then(|result| result.stored.as_ref()) {
        // A status has whole seconds.
        status.last_successful_backup_time = Timestamp::from_second(backup.created_at.as_second()).ok().map(Time);
        status.last_backup_id = Some(backup.id.clone());
    }
    if let Some((time, result)) = runs.drills.last_success() {
        status.last_successful_drill_time = Some(Time(time));
        status.last_drilled_backup_id = result.stored.as_ref().map(|backup| backup.id.clone());
    }

    let mut all = Conditions::new(&stored.conditions, metadata, now);
    let suspended =
        spec.is_suspended().then(|| Blocker::new("Suspended", "No backup is made while spec.suspend is true"));
    let first = Blocker::new(WAITING, "Waiting for the first backup with these settings");
    let unready = suspended.clone().or(blocker).or_else(|| fault(&runs.backups, "BackupFailed", first, now));
    all.good("Ready", unready.as_ref(), "BackedUp", "The last backup has been read back from the bucket");
    if spec.drill_schedule().is_some() {
        let first = Blocker::new(UNTESTED, "Waiting for the first drill with these settings");
        let failure = fault(&runs.drills, "DrillFailed", first, now);
        let (reason, message) = if runs.drills.last_success().is_some_and(|(_, result)| result.is_substitute) {
            ("RestoredBeforeEncryption", "Without the private key, a new backup was restored and only then encrypted")
        } else {
            ("Restored", "The newest backup was restored, and matched its manifest")
        };
        all.good("DrillPassed", failure.as_ref(), reason, message);
    }
    if let Some(backup) = backup {
        let unpruned =
            backup.undeletable.as_ref().map(|why| Blocker::new("NotPruned", format!("Old backups stay: {why}")));
        all.good("Pruned", unpruned.as_ref(), "Pruned", "Retention was applied after the last backup");
    }
    all.bad("Suspended", suspended.as_ref(), "Active", "The schedule is not suspended");
    ScheduleStatus { conditions: all.list, ..status }
}

/// When the run after `last` should have started. An alert that goes by this suits any schedule.
fn due(spec: &ScheduleSpec, schedule: &str, last: Timestamp) -> Option<Timestamp> {
    let schedule = Schedule::parse(&CronJobSchedule::parse(schedule).ok()?.text).ok()?;
    let next = schedule.in_zone(time_zone(spec.time_zone.as_deref())?).next_after(last)?;
    next.checked_add(SignedDuration::from_secs(spec.jitter_seconds.unwrap_or(0))).ok()
}

pub fn readings(metadata: &ObjectMeta, spec: &ScheduleSpec, status: &ScheduleStatus) -> Vec<Reading> {
    let tasks = [
        (BACKUP, Some(spec.schedule.as_str()), &status.last_successful_backup_time),
        (DRILL, spec.drill_schedule(), &status.last_successful_drill_time),
    ];
    let mut all = vec![];
    for (task, schedule, last) in tasks {
        let labels = [
            ("namespace", metadata.namespace.as_deref().unwrap_or_default()),
            ("kanidm", &spec.kanidm_ref.name),
            ("schedule", metadata.name.as_deref().unwrap_or_default()),
            ("task", task),
        ];
        let last = last.as_ref().map(|time| time.0);
        all.push(
            METRICS
                .backup_schedule_last_success_timestamp_seconds
                .reading(&labels, last.map_or(0, Timestamp::as_second)),
        );
        if let Some(schedule) = schedule.filter(|_| !spec.is_suspended()) {
            // The first run is due at once.
            let created = metadata.creation_timestamp.as_ref().map(|time| time.0);
            let due = last.and_then(|last| due(spec, schedule, last)).or(created).unwrap_or_default();
            all.push(METRICS.backup_schedule_due_timestamp_seconds.reading(&labels, due.as_second()));
        }
    }
    all
}

#[cfg(test)]
mod tests {
    use kaniward_api::task::{StoredBackup, TaskResult};

    use super::*;
    use crate::testing::second;

    #[test]
    fn only_a_backup_with_the_current_settings_makes_it_ready_and_no_failure_hides_the_last_good_one() {
        let backup = StoredBackup { id: "good".into(), created_at: second(7), ..StoredBackup::default() };
        let result = TaskResult { stored: Some(backup), ..TaskResult::default() };
        for (words, now, reason, last) in [
            ("", 0, WAITING, None),
            ("running", 999, WAITING, None),
            ("ok", 0, "BackedUp", Some(7)),
            ("old-ok running", 60, WAITING, Some(7)),
            ("ok failed running", 120, "BackupFailed", Some(7)),
            ("ok stuck", 359, "BackedUp", Some(7)),
            ("ok stuck", 360, "JobNotStarting", Some(7)),
        ] {
            let runs = Runs { backups: Series::of(words, &result), ..Runs::default() };
            let status = build(&<_>::default(), &<_>::default(), &<_>::default(), &runs, None, second(now));
            assert_eq!(status.conditions[0].reason, reason, "{words}");
            assert_eq!(status.last_successful_backup_time.map(|time| time.0.as_second()), last, "{words}");
        }
    }

    #[test]
    fn a_run_is_due_in_the_schedules_zone_and_after_its_jitter() {
        let spec =
            ScheduleSpec { time_zone: Some("Asia/Tokyo".into()), jitter_seconds: Some(90), ..ScheduleSpec::default() };
        assert_eq!(due(&spec, "0 3 * * *", second(0)).unwrap().to_string(), "1970-01-01T18:01:30Z");
    }
}
