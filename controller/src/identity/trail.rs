//! The trail of changes to entries: a log line for each, and an Event as far as the API server can bear that.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};
use kaniward_api::identity::KanidmKey;
use kaniward_directory::Difference;
use kaniward_index::Identity;
use kaniward_metrics::METRICS;
use kube::{Resource, runtime::events::EventType};
use serde_json::json;
use tracing::info;

use super::{pass::Pass, status::AWAITING_ENTRIES};
use crate::runtime::locked;

/// How many Events a namespace gets at once.
const BURST: i32 = 100;
/// How soon it gets another after that.
const INTERVAL: SignedDuration = SignedDuration::from_secs(1);

/// Why an entry had to be changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cause {
    /// Its resource asks for something new, or for something that could not be done before.
    Spec,
    /// It had what its resource asks for, and then someone changed it in Kanidm.
    Drift,
}

impl Cause {
    /// That of some changes to the part of an entry that `condition` reports on.
    pub fn of(identity: &Identity, condition: &str, differences: &[Difference]) -> Self {
        let mut current =
            identity.status.conditions.iter().filter(|each| each.observed_generation == identity.metadata.generation);
        match current.find(|each| each.type_ == condition) {
            Some(last) if last.status == "True" => Self::Drift,
            // A list that only waited for an entry to exist had nothing left to remove.
            Some(last) if last.reason == AWAITING_ENTRIES && differences.iter().any(|each| each.added.is_empty()) => {
                Self::Drift
            }
            _ => Self::Spec,
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Spec => "spec",
            Self::Drift => "drift",
        }
    }
}

/// Until when each namespace has used up its Events. Drift has a budget of its own, so that no import can hide it.
#[derive(Default)]
pub struct EventBudget(HashMap<(String, Cause), Timestamp>);

impl EventBudget {
    fn take(&mut self, namespace: &str, cause: Cause, now: Timestamp) -> bool {
        self.0.retain(|_, until| *until > now);
        let until = self.0.entry((namespace.to_owned(), cause)).or_insert(now);
        let is_allowed = until.duration_since(now) < INTERVAL * BURST;
        if is_allowed {
            *until += INTERVAL;
        }
        is_allowed
    }
}

/// Counts a grant that was taken back. With `false` it starts the series, without which an alert would miss the first.
pub fn count_reverted(kanidm: &KanidmKey, has_happened: bool) {
    METRICS.reverted_grants.count(&[("namespace", &kanidm.namespace), ("kanidm", &kanidm.name)], has_happened);
}

impl Pass {
    /// Records a change that has no values to show, such as one of a credential.
    pub async fn announce(&self, type_: EventType, reason: &str, note: &str) {
        self.leave_trail(type_, reason, Cause::Spec, note, &[]).await;
    }

    /// Records that the entry was made.
    pub async fn announce_creation(&self, cause: Cause, differences: &[Difference]) {
        let note = format!("Created {}: {}", self.identity.target.entry, describe(differences));
        self.leave_trail(EventType::Normal, "Created", cause, &note, differences).await;
    }

    /// Records what was changed in the entry.
    pub async fn announce_update(&self, cause: Cause, differences: &[Difference]) {
        let (type_, reason, words) = match cause {
            Cause::Spec => (EventType::Normal, "Updated", "as the spec asks"),
            Cause::Drift if differences.iter().any(Difference::revokes) => {
                count_reverted(&self.identity.target.kanidm, true);
                (EventType::Warning, "GrantReverted", "to undo a grant that was made in Kanidm")
            }
            Cause::Drift => (EventType::Warning, "DriftCorrected", "to undo a change that was made in Kanidm"),
        };
        let note = format!("Changed {} {words}: {}", self.identity.target.entry, describe(differences));
        self.leave_trail(type_, reason, cause, &note, differences).await;
    }

    pub async fn leave_trail(
        &self,
        type_: EventType,
        reason: &str,
        cause: Cause,
        note: &str,
        differences: &[Difference],
    ) {
        let identity = &self.identity;
        let has_event = locked(&self.controller.event_budget).take(identity.namespace(), cause, Timestamp::now());
        info!(
            resource = %identity,
            kanidm = %identity.target.kanidm,
            entry = identity.target.entry,
            reason,
            cause = cause.name(),
            changes = %json!(differences),
            has_event,
            "{note}"
        );
        if has_event {
            self.kube.event(&identity.object_ref(&identity.kind), type_, reason, note).await;
        }
    }
}

fn describe(differences: &[Difference]) -> String {
    differences.iter().map(ToString::to_string).collect::<Vec<_>>().join("; ")
}

#[cfg(test)]
mod tests {
    use kaniward_api::identity::Kind;

    use super::*;
    use crate::identity::testing::resource;

    #[test]
    fn a_bulk_change_gets_a_burst_of_events_and_hides_neither_drift_nor_a_neighbour() {
        let mut budget = EventBudget::default();
        let mut taken = |namespace, cause, second| {
            (0..10_000).filter(|_| budget.take(namespace, cause, Timestamp::constant(second, 0))).count()
        };
        assert_eq!([taken("a", Cause::Spec, 0), taken("a", Cause::Drift, 0), taken("b", Cause::Spec, 0)], [100; 3]);
        assert_eq!([taken("a", Cause::Spec, 7), taken("a", Cause::Spec, 9000)], [7, 100]);
    }

    #[test]
    fn only_a_change_to_what_was_right_for_this_generation_is_drift() {
        let member = |removed: &[&str], added: &[&str]| {
            let owned = |names: &[&str]| names.iter().map(ToString::to_string).collect();
            Difference { field: "members".to_owned(), removed: owned(removed), added: owned(added) }
        };
        let cases = [
            (2, "True", "", member(&[], &["ada"]), Cause::Drift),
            (1, "True", "", member(&["eve"], &[]), Cause::Spec),
            (2, "False", "KanidmError", member(&["eve"], &[]), Cause::Spec),
            (2, "False", AWAITING_ENTRIES, member(&[], &["ada"]), Cause::Spec),
            (2, "False", AWAITING_ENTRIES, member(&["eve"], &[]), Cause::Drift),
        ];
        for (generation, status, reason, difference, expected) in cases {
            let condition = json!({
                "type": "MembersUpdated", "status": status, "reason": reason, "message": "",
                "observedGeneration": generation, "lastTransitionTime": "2026-01-01T00:00:00Z",
            });
            let group =
                resource(Kind::Group, &json!({"metadata": {"generation": 2}, "status": {"conditions": [condition]}}));
            assert_eq!(Cause::of(&group, "MembersUpdated", &[difference]), expected, "{condition}");
        }
    }
}
