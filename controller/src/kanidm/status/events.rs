//! Which changes of a Kanidm's conditions are worth an Event.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::runtime::events::EventType;

use super::conditions::{PROGRESSING, READY, REPLICA_FAILURE};
use crate::{
    kanidm::{
        plan::{
            bootstrap::BOOTSTRAPPING, claims, domain, refresh::REFRESHING, restore::RESTORING, rollout::CHANGE_WAITING,
            volumes,
        },
        takeover::TAKING_OVER,
    },
    runtime::{
        conditions::{PAUSED, UNTESTED},
        images::DOWNLOADING,
    },
};

/// One Event for each reason that is new, however many conditions give it.
pub fn for_changes<'a>(old: &[Condition], new: &'a [Condition]) -> Vec<(EventType, &'a Condition)> {
    let is_changed = |new: &&Condition| !old.iter().any(|old| old.type_ == new.type_ && old.reason == new.reason);
    let mut events: Vec<(EventType, &Condition)> = vec![];
    for condition in new.iter().filter(is_changed) {
        let is_first = events.iter().all(|(_, earlier)| earlier.reason != condition.reason);
        events.extend(event_type(condition).filter(|_| is_first).map(|type_| (type_, condition)));
    }
    events
}

/// A reason that passes by itself gets no warning, since the steps of an ordinary start announce themselves.
fn event_type(condition: &Condition) -> Option<EventType> {
    const TRANSIENT: &[&str] = &[
        "ReplicasNotReady",
        "ReplicasLeaving",
        "NoReplicaReady",
        "AdminSecretMissing",
        "DomainFounded",
        "DomainJoined",
        "DomainPinned",
        "NodeRefreshed",
        "VolumeTrusted",
        "WaitingToRefresh",
        "RollingOut",
        "ScaledToZero",
        "UpgradeWaiting",
        REFRESHING,
        volumes::REPLACED,
        claims::GROWING,
        domain::WAITING,
        UNTESTED,
        DOWNLOADING,
        "MailSenderStarting",
        PAUSED,
        TAKING_OVER,
        RESTORING,
        BOOTSTRAPPING,
        "DomainRestored",
        "RestoreWithdrawn",
    ];
    match (condition.type_.as_str(), condition.status.as_str(), condition.reason.as_str()) {
        (READY, "True", _) => Some(EventType::Normal),
        (REPLICA_FAILURE, "True", _) | (_, _, CHANGE_WAITING) => Some(EventType::Warning),
        (PROGRESSING | REPLICA_FAILURE, _, _) => None,
        (_, "False", reason) if !TRANSIENT.contains(&reason) => Some(EventType::Warning),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::from_json;

    fn conditions(text: &str) -> Vec<Condition> {
        let parse = |words: &str| {
            let words: Vec<_> = words.split(' ').collect();
            from_json(
                json!({"type": words[0], "status": words[1], "reason": words[2], "lastTransitionTime": "2026-01-01T00:00:00Z"}),
            )
        };
        text.split(", ").map(parse).collect()
    }

    #[test]
    fn a_new_lasting_cause_is_one_warning() {
        let cases = [
            ("Ready True Ready", "Ready False DataLost, DomainPinned False DataLost", "Warning DataLost"),
            ("Ready False DataLost", "Ready False DataLost", ""),
            ("Ready True Ready", "Ready False RollingOut, Progressing True RollingOut", ""),
            ("Ready True Ready", "Ready True Ready, Progressing True ChangeWaiting", "Warning ChangeWaiting"),
            ("Ready False RollingOut", "Ready True Ready, Progressing False NotProgressing", "Normal Ready"),
        ];
        for (old, new, expected) in cases {
            let new = conditions(new);
            let events = for_changes(&conditions(old), &new);
            let events: Vec<_> = events.iter().map(|(type_, each)| format!("{type_:?} {}", each.reason)).collect();
            assert_eq!(events.join(", "), expected);
        }
    }
}
