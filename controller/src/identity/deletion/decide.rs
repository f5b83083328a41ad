//! Whether the entry of a deleted resource is deleted too, and whether the resource waits for that. No I/O.

use kaniward_api::{
    annotations::{self, PAUSED},
    identity::{DeletionPolicy, record::Record},
    tenancy::Access,
};
use kaniward_directory::Entry;
use kaniward_index::Identity;

use crate::runtime::{conditions::Blocker, failure::Failure};

/// What a resource's deletion means for its entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Intent {
    /// The spec says `Delete`.
    Delete,
    /// The spec has no policy.
    DeleteIfCreated,
    /// Nobody has decided to delete the entry, so nothing is worth waiting for either.
    Keep(KeptBecause),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeptBecause {
    /// The resource goes only because its CRD, a namespace or its Kanidm does.
    ParentDeleted,
    /// Its Kanidm no longer selects its namespace.
    NotSelected,
    UnreadableSpec,
    Paused,
    /// The spec says `Retain`.
    Policy,
}

/// What to do with the finalizer, once Kanidm has been tried.
#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    Release,
    /// Write the departure from the resource alone, since Kanidm could not be asked, and then release.
    SaveAndRelease,
    /// Keep the finalizer, and say why in the status.
    Wait(Blocker),
    /// Keep the finalizer, and try again soon.
    Retry(Failure),
}

impl Intent {
    /// What the resource itself asks for. [`KeptBecause::ParentDeleted`] takes requests to find, and overrides this.
    pub fn of(identity: &Identity, access: Option<Access>) -> Self {
        match &identity.spec {
            _ if access == Some(Access::None) => Self::Keep(KeptBecause::NotSelected),
            Err(_) => Self::Keep(KeptBecause::UnreadableSpec),
            Ok(_) if annotations::is_true(&identity.metadata, PAUSED) => Self::Keep(KeptBecause::Paused),
            Ok(spec) => match spec.deletion_policy() {
                Some(DeletionPolicy::Retain) => Self::Keep(KeptBecause::Policy),
                Some(DeletionPolicy::Delete) => Self::Delete,
                None => Self::DeleteIfCreated,
            },
        }
    }

    /// Whether to delete the entry that a record stands for. One of Kanidm's own is never deleted.
    pub fn deletes(self, record: &Record, entry: &Entry) -> bool {
        (self == Self::Delete || (self == Self::DeleteIfCreated && record.created)) && !entry.is_built_in()
    }

    /// `outcome` is that of writing the departure and deleting the entry.
    pub fn verdict(self, outcome: Result<(), Failure>) -> Verdict {
        match (self, outcome) {
            (_, Ok(())) | (Self::Keep(KeptBecause::ParentDeleted | KeptBecause::NotSelected), _) => Verdict::Release,
            (Self::Keep(_), Err(_)) => Verdict::SaveAndRelease,
            (_, Err(Failure::Blocked(Blocker { reason, message }))) => {
                let message = format!("Cannot delete the entry. {message}. To leave it, set deletionPolicy: Retain");
                Verdict::Wait(Blocker::new(reason, message))
            }
            (_, Err(failure)) => Verdict::Retry(failure),
        }
    }

    /// Why the entry stays, where the user may have expected it to go.
    pub fn warning(self) -> Option<&'static str> {
        match self {
            Self::Keep(KeptBecause::NotSelected) => Some("its Kanidm no longer selects this namespace"),
            Self::Keep(KeptBecause::UnreadableSpec) => Some("its spec cannot be read"),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use kaniward_api::identity::Kind;
    use kaniward_directory::Attribute;
    use serde_json::json;

    use super::{Intent::*, KeptBecause::*, *};
    use crate::identity::testing::{BUILT_IN, entry, resource};

    #[test]
    fn anything_that_casts_doubt_on_a_deletion_keeps_the_entry() {
        let delete = json!({"deletionPolicy": "Delete"});
        let cases = [
            (json!({}), Some(Access::Own), DeleteIfCreated),
            (json!({"spec": delete}), Some(Access::Own), Delete),
            (json!({"spec": delete}), None, Delete),
            (json!({"spec": {"deletionPolicy": "Retain"}}), Some(Access::All), Keep(Policy)),
            (json!({"spec": delete, "metadata": {"annotations": {PAUSED: "true"}}}), Some(Access::All), Keep(Paused)),
            (json!({"spec": {"deletionPolicy": "Delete", "members": 7}}), Some(Access::All), Keep(UnreadableSpec)),
            (json!({"spec": {"members": 7}}), Some(Access::None), Keep(NotSelected)),
        ];
        for (object, access, expected) in cases {
            assert_eq!(Intent::of(&resource(Kind::Group, &object), access), expected, "{object}");
        }
    }

    #[test]
    fn only_what_was_created_is_deleted_unless_the_policy_says_otherwise() {
        let cases = [
            (DeleteIfCreated, true, "1", true),
            (DeleteIfCreated, false, "1", false),
            (Delete, false, "1", true),
            (Delete, true, BUILT_IN, false),
            (Keep(Policy), true, "1", false),
            (Keep(ParentDeleted), true, "1", false),
        ];
        for (intent, created, uuid, expected) in cases {
            let record = Record { created, ..Record::default() };
            let entry = entry(&[]).with(Attribute::Uuid, &[uuid]);
            assert_eq!(intent.deletes(&record, &entry), expected, "{intent:?} {created} {uuid}");
        }
    }

    #[test]
    fn a_resource_waits_for_kanidm_only_if_its_entry_may_have_to_go() {
        let down = || Err(Blocker::new("KanidmUnavailable", "It is down").into());
        let timeout = Failure::Transient("timeout".to_owned());
        let message = "Cannot delete the entry. It is down. To leave it, set deletionPolicy: Retain";
        let cases = [
            (Delete, Ok(()), Verdict::Release),
            (DeleteIfCreated, down(), Verdict::Wait(Blocker::new("KanidmUnavailable", message))),
            (Delete, Err(timeout.clone()), Verdict::Retry(timeout.clone())),
            (Keep(Policy), Ok(()), Verdict::Release),
            (Keep(Policy), down(), Verdict::SaveAndRelease),
            (Keep(Paused), Err(timeout), Verdict::SaveAndRelease),
            (Keep(UnreadableSpec), down(), Verdict::SaveAndRelease),
            (Keep(NotSelected), down(), Verdict::Release),
            (Keep(ParentDeleted), down(), Verdict::Release),
        ];
        for (intent, outcome, expected) in cases {
            assert_eq!(intent.verdict(outcome), expected, "{intent:?}");
        }
    }
}
