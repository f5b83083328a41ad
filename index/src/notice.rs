//! How the index tells the controller that a resource needs a pass, and how soon. No I/O.

use std::sync::Arc;

use kaniward_api::identity::{KanidmKey, Spec};

use crate::{identity::Identity, key::Key};

/// Why a resource needs a pass, from the most urgent reason to the least.
///
/// Each has a queue of its own, so that thousands of passes for one reason delay none for another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Lane {
    /// Its account is to be disabled.
    Lockout,
    /// It is being deleted.
    Deletion,
    /// It has changed, or a Secret that it reads has.
    Edit,
    /// It is new and disabled. It may be there to lock an account that exists, but an import can have thousands.
    DisabledCreation,
    /// It has no entry yet.
    Creation,
    /// It is time to compare it with Kanidm.
    Resync,
    /// The controller has written to it, or an entry that it refers to has come or gone.
    FollowUp,
}

impl Lane {
    /// Whether its passes come by the thousand, and so must leave room for those of the other lanes.
    pub fn is_bulk(self) -> bool {
        self > Self::Edit
    }

    /// Whether its resources have no entry yet.
    pub fn is_creation(self) -> bool {
        matches!(self, Self::DisabledCreation | Self::Creation)
    }

    /// The lane for what a resource asks for and has not got, whatever else it is announced for.
    pub(crate) fn of_pending(identity: &Identity) -> Option<Self> {
        let status = &identity.status;
        let generation = identity.metadata.generation;
        // While its Kanidm is away, `Ready` reports on the present spec, and the other conditions on an earlier one.
        let is_tried = status.observed_generation == generation
            && status.conditions.iter().all(|condition| condition.observed_generation == generation);
        let is_disabled = identity.spec.as_ref().is_ok_and(Spec::is_disabled);
        let is_new = status.uuid.is_none() && generation == Some(1);
        if identity.is_terminating() {
            Some(Self::Deletion)
        } else if is_disabled && is_new {
            Some(Self::DisabledCreation)
        } else if is_disabled && !(is_tried && status.ready) {
            Some(Self::Lockout)
        } else if status.uuid.is_none() {
            Some(Self::Creation)
        } else {
            (!is_tried).then_some(Self::Edit)
        }
    }
}

/// A resource that needs a pass.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notice {
    /// The resource.
    pub key: Key,
    /// Its Kanidm.
    pub kanidm: Arc<KanidmKey>,
    /// Why it needs one.
    pub lane: Lane,
}

#[cfg(test)]
mod tests {
    use kaniward_api::identity::Kind;
    use serde_json::json;

    use super::*;
    use crate::testing::person;

    #[test]
    fn what_is_pending_chooses_the_lane() {
        let status = |observed: i64, ready: bool, exists_for: i64| {
            let exists = json!({
                "type": "Exists", "status": "True", "reason": "Exists", "message": "",
                "lastTransitionTime": "2026-01-01T00:00:00Z", "observedGeneration": exists_for,
            });
            json!({"observedGeneration": observed, "ready": ready, "uuid": "1", "conditions": [exists]})
        };
        let disabled = json!({"disabled": true});
        let cases = [
            (json!({}), Some(Lane::Creation)),
            (json!({"status": {"observedGeneration": 2}}), Some(Lane::Creation)),
            (json!({"status": status(1, true, 1)}), Some(Lane::Edit)),
            (json!({"status": status(2, false, 1)}), Some(Lane::Edit)),
            (json!({"status": status(2, false, 2)}), None),
            (json!({"status": status(2, true, 2)}), None),
            (json!({"spec": disabled, "metadata": {"generation": 1}}), Some(Lane::DisabledCreation)),
            (json!({"spec": disabled}), Some(Lane::Lockout)),
            (json!({"spec": disabled, "status": status(1, true, 1)}), Some(Lane::Lockout)),
            (json!({"spec": disabled, "status": status(2, false, 2)}), Some(Lane::Lockout)),
            (json!({"spec": disabled, "status": status(2, true, 2)}), None),
            (json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}), Some(Lane::Deletion)),
        ];
        for (changes, expected) in cases {
            assert_eq!(Lane::of_pending(&Identity::new(Kind::Person, person("ada", &changes))), expected, "{changes}");
        }
    }
}
