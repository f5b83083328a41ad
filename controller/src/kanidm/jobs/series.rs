//! The Jobs that do one task for one resource, again and again: after a failure, a change, or on a CronJob's schedule.
//!
//! The Jobs are the only record. Each carries a digest of its inputs, and gets its result as an annotation, since its pod
//! may be collected long before it is.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::{api::batch::v1::Job, apimachinery::pkg::apis::meta::v1::OwnerReference};
use kaniward_api::{annotations, names, task::TaskResult};
use kaniward_certs::digest;
use kube::{
    ResourceExt,
    api::{DeleteParams, ObjectMeta},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{JobState, read_state};
use crate::runtime::{
    Error,
    backoff::Backoff,
    kube::{Kube, Mode},
};

const TASK_LABEL: &str = "kaniop.rs/task";
/// The uid of the resource that the task is for.
const OWNER_LABEL: &str = "kaniop.rs/task-for";
const INPUTS: &str = "kaniop.rs/inputs";
/// How many Jobs with the same inputs had failed in a row before this one.
const FAILURES: &str = "kaniop.rs/failures";
const RESULT: &str = "kaniop.rs/result";

/// How a Job ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ending {
    pub time: Timestamp,
    pub outcome: Result<TaskResult, String>,
}

/// One Job.
#[derive(Clone, Debug)]
pub struct Run {
    pub metadata: ObjectMeta,
    /// Whether it has the inputs that a new one would get.
    pub is_current: bool,
    /// How it ended, or else why its pod does not run, if it does not.
    pub ending: Result<Ending, Option<String>>,
}

#[derive(Clone, Debug, Default)]
pub struct Series {
    task: &'static str,
    namespace: String,
    owner: OwnerReference,
    inputs: String,
    /// The oldest first.
    runs: Vec<Run>,
}

impl Run {
    pub fn started(&self) -> Timestamp {
        self.metadata.creation_timestamp.as_ref().map(|time| time.0).unwrap_or_default()
    }

    fn has_succeeded(&self) -> bool {
        self.ending.as_ref().is_ok_and(|ending| ending.outcome.is_ok())
    }
}

impl Series {
    /// Reads the Jobs of a task. `inputs` is whatever makes an earlier result worthless when it changes.
    pub async fn read(
        kube: &Kube,
        namespace: &str,
        owner: OwnerReference,
        task: &'static str,
        inputs: &Value,
        now: Timestamp,
    ) -> Result<Self, Error> {
        let inputs = format!("{:.16}", digest([inputs.to_string()]));
        let mut series = Self { task, namespace: namespace.to_owned(), owner, inputs, runs: vec![] };
        let jobs = kube.namespaced::<Job>(namespace).list(&names::selector(&series.labels())).await?;
        for job in jobs.into_iter().filter(|job| job.metadata.deletion_timestamp.is_none()) {
            let ending = match annotations::get(&job.metadata, RESULT).and_then(|json| serde_json::from_str(json).ok())
            {
                Some(noted) => Ok(noted),
                None => ending_of(&job, read_state(kube, &job).await?, now),
            };
            let is_current = annotations::get(&job.metadata, INPUTS) == Some(&series.inputs);
            series.runs.push(Run { metadata: job.metadata, is_current, ending });
        }
        series.runs.sort_by_key(|run| (run.started(), run.ending.as_ref().map_or(now, |ending| ending.time)));
        Ok(series)
    }

    fn labels(&self) -> names::Map {
        [(TASK_LABEL.to_owned(), self.task.to_owned()), (OWNER_LABEL.to_owned(), self.owner.uid.clone())].into()
    }

    /// What makes a Job one of the series, for the template of a CronJob.
    pub fn job_metadata(&self) -> Value {
        json!({"labels": self.labels(), "annotations": {INPUTS: self.inputs}})
    }

    /// A Job with the current inputs that has not ended.
    pub fn active(&self) -> Option<&Run> {
        self.runs.iter().rfind(|run| run.is_current && run.ending.is_err())
    }

    fn last_run(&self) -> Option<&Run> {
        self.runs.iter().rfind(|run| run.is_current && run.ending.is_ok())
    }

    /// How the last Job with the current inputs ended.
    pub fn last(&self) -> Option<&Ending> {
        self.last_run()?.ending.as_ref().ok()
    }

    /// When the last Job succeeded, whatever its inputs, and with what result.
    pub fn last_success(&self) -> Option<(Timestamp, &TaskResult)> {
        let ending = self.runs.iter().rfind(|run| run.has_succeeded())?.ending.as_ref().ok()?;
        Some((ending.time, ending.outcome.as_ref().ok()?))
    }

    /// When a Job last started or ended.
    pub fn last_activity(&self) -> Option<Timestamp> {
        self.runs.iter().map(|run| run.ending.as_ref().map_or(run.started(), |ending| ending.time)).max()
    }

    fn failures(&self) -> u32 {
        let failed = self.last_run().filter(|run| !run.has_succeeded());
        failed.map_or(0, |run| {
            annotations::get(&run.metadata, FAILURES).and_then(|count| count.parse().ok()).unwrap_or(0) + 1
        })
    }

    /// Whether to start a Job: none has run with these inputs, the last failure has been waited out, or the last success
    /// is older than `lifetime`.
    pub fn is_due(&self, retry: &Backoff, lifetime: Duration, now: Timestamp) -> bool {
        let has_waited = |last: &Ending| {
            let wait = if last.outcome.is_ok() { lifetime } else { retry.delay(self.failures()) };
            Duration::try_from(now.duration_since(last.time)).is_ok_and(|age| age >= wait)
        };
        self.active().is_none() && self.last().is_none_or(has_waited)
    }

    /// Starts a Job. Its name follows from the one before, so that a repeated request starts no second one.
    pub async fn start(&mut self, kube: &Kube, spec: &Value) -> Result<(), Error> {
        let previous = self.runs.last().and_then(|run| run.metadata.uid.as_deref()).unwrap_or_default();
        let suffix = digest([&self.owner.uid, &self.inputs, previous]);
        let mut metadata = self.job_metadata();
        metadata["name"] = json!(format!("{}-{suffix:.8}", names::task_object(&self.owner.name, self.task)));
        metadata["ownerReferences"] = json!([self.owner]);
        metadata["annotations"][FAILURES] = json!(self.failures().to_string());
        let job: Job = serde_json::from_value(json!({"metadata": metadata, "spec": spec}))?;
        let job = kube.namespaced(&self.namespace).create(&job, Mode::Real).await?;
        self.runs.push(Run { metadata: job.metadata, is_current: true, ending: Err(None) });
        Ok(())
    }

    /// Whether a Job is still of use: it is under way with the current inputs, or is the last to have ended or succeeded.
    fn is_needed(&self, run: &Run) -> bool {
        let is_last = |test: fn(&Run) -> bool| {
            self.runs.iter().rfind(|each| test(each)).is_some_and(|last| std::ptr::eq(last, run))
        };
        (run.is_current && run.ending.is_err())
            || is_last(|run| run.is_current && run.ending.is_ok())
            || is_last(Run::has_succeeded)
    }

    /// Notes each new result on its Job, and deletes the Jobs that are of no more use.
    pub async fn tidy(&self, kube: &Kube) -> Result<(), Error> {
        let api = kube.namespaced::<Job>(&self.namespace);
        for run in &self.runs {
            if !self.is_needed(run) {
                api.delete(&run.metadata, DeleteParams::background()).await?;
            } else if let (Ok(ending), None) = (&run.ending, annotations::get(&run.metadata, RESULT)) {
                let patch =
                    json!({"metadata": {"uid": run.metadata.uid, "annotations": {RESULT: json!(ending).to_string()}}});
                api.patch(run.metadata.name.as_deref().unwrap_or_default(), &patch, Mode::Real).await?;
            }
        }
        Ok(())
    }

    /// Deletes every Job, since what they have read has changed.
    pub async fn discard(&self, kube: &Kube) -> Result<(), Error> {
        for run in &self.runs {
            kube.namespaced::<Job>(&self.namespace).delete(&run.metadata, DeleteParams::background()).await?;
        }
        Ok(())
    }
}

fn ending_of(job: &Job, state: JobState, now: Timestamp) -> Result<Ending, Option<String>> {
    let outcome = match state {
        JobState::Succeeded(result) => serde_json::from_str(&result)
            .map_err(|error| format!("The result of Job {} cannot be read: {error}", job.name_any())),
        JobState::Failed(cause) => Err(cause),
        JobState::Pending(cause) => return Err(Some(cause)),
        JobState::Running | JobState::Absent | JobState::NotOurs => return Err(None),
    };
    let conditions = job.status.iter().flat_map(|status| status.conditions.iter().flatten());
    let time = conditions.filter_map(|condition| Some(condition.last_transition_time.as_ref()?.0)).max();
    // A status has whole seconds.
    Ok(Ending { time: time.or(Timestamp::from_second(now.as_second()).ok()).unwrap_or(now), outcome })
}

#[cfg(test)]
impl Series {
    /// A Job for each word, a minute apart: `ok`, `failed`, `running` or `stuck`, after `old-` if its inputs were others.
    pub fn of(words: &str, result: &TaskResult) -> Self {
        let run = |(minute, word): (i64, &str)| {
            let time = crate::testing::second(minute * 60);
            let ending = match word.trim_start_matches("old-") {
                "ok" => Ok(Ending { time, outcome: Ok(result.clone()) }),
                "failed" => Ok(Ending { time, outcome: Err("it failed".to_owned()) }),
                state => Err((state == "stuck").then(|| "it is stuck".to_owned())),
            };
            let metadata =
                json!({"name": word, "creationTimestamp": time, "annotations": {FAILURES: minute.to_string()}});
            Run { metadata: crate::testing::from_json(metadata), is_current: !word.starts_with("old-"), ending }
        };
        Self { runs: (0..).zip(words.split_whitespace()).map(run).collect(), ..Self::default() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::second;

    #[test]
    fn a_job_is_due_for_new_inputs_after_a_growing_delay_or_when_its_result_is_old() {
        let retry = Backoff { first: Duration::from_secs(10), factor: 2, max: Duration::MAX };
        for (words, due_at) in [
            ("", Some(0)),
            ("old-ok old-running", Some(0)),
            ("running", None),
            ("failed", Some(10)),
            ("failed failed", Some(80)),
            ("failed ok", Some(160)),
            ("failed stuck", None),
        ] {
            let series = Series::of(words, &TaskResult::default());
            assert_eq!(
                (0..200).find(|now| series.is_due(&retry, Duration::from_secs(100), second(*now))),
                due_at,
                "{words}"
            );
        }
    }

    #[test]
    fn only_the_last_ending_the_last_success_and_current_work_are_kept() {
        for (words, kept) in [
            ("ok ok failed failed running", "ok failed running"),
            ("old-ok old-failed old-stuck running", "old-ok running"),
            ("old-ok failed ok", "ok"),
        ] {
            let series = Series::of(words, &TaskResult::default());
            let needed = series.runs.iter().filter(|run| series.is_needed(run));
            assert_eq!(needed.filter_map(|run| run.metadata.name.clone()).collect::<Vec<_>>().join(" "), kept);
        }
    }
}
