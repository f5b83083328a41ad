//! What goes with a Kanidm that is deleted.

use k8s_openapi::api::apps::v1::StatefulSet;
use kaniward_api::{Kanidm, annotations};

use crate::{
    kanidm::state::Ownership,
    runtime::{Error, finalizers},
};

#[derive(Debug, PartialEq, Eq)]
pub enum CleanUp {
    Nothing,
    /// No volume is left, so the admin Secret and the records of deleted identities are of no more use.
    Secrets,
    /// The same, after deleting the volumes as `whenDeleted` asks.
    VolumesAndSecrets,
}

pub fn decide(kanidm: &Kanidm, sets: &[StatefulSet], has_claims: bool, is_crd_terminating: bool) -> CleanUp {
    // With `--cascade=orphan` the servers run on. The garbage collector may have removed its finalizer already.
    let is_orphaning = finalizers::has(&kanidm.metadata, "orphan")
        || sets.iter().any(|set| Ownership::of(&set.metadata, kanidm) != Ownership::Ours);
    // Whoever deletes the CRD has decided nothing about this Kanidm.
    if is_orphaning || is_crd_terminating || annotations::is_true(&kanidm.metadata, annotations::PAUSED) {
        return CleanUp::Nothing;
    }
    let policy = kanidm.spec.persistent_volume_claim_retention_policy.as_ref();
    match policy.and_then(|policy| policy.when_deleted.as_deref()) {
        Some("Delete") => CleanUp::VolumesAndSecrets,
        _ if has_claims => CleanUp::Nothing,
        _ => CleanUp::Secrets,
    }
}

/// Whether a failed clean-up is given up, so that it cannot hold up the deletion. Keeping data is the safe way to fail.
///
/// A webhook may deny with any client error. The three exceptions only say to try again.
pub fn gives_up_after(error: &Error) -> bool {
    error.code().is_some_and(|code| (400..500).contains(&code) && ![401, 408, 429].contains(&code))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{CleanUp::*, *};
    use crate::testing::{from_json, kanidm, patched};

    #[test]
    fn volumes_go_only_on_request_and_secrets_only_with_the_last_volume() {
        let deleting =
            |more| patched(json!({"spec": {"persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"}}}), more);
        let paused = json!({"metadata": {"annotations": {"kaniop.rs/paused": "true"}}});
        let orphaned = [StatefulSet::default()];
        let cases = [
            ("kept claims", json!({}), &[][..], true, false, Nothing),
            ("no claims", json!({}), &[], false, false, Secrets),
            ("whenDeleted", deleting(json!({})), &[], true, false, VolumesAndSecrets),
            ("the CRD goes", deleting(json!({})), &[], true, true, Nothing),
            ("paused", deleting(paused), &[], true, false, Nothing),
            ("orphaning", deleting(json!({"metadata": {"finalizers": ["orphan"]}})), &[], true, false, Nothing),
            ("orphaned", deleting(json!({})), &orphaned, true, false, Nothing),
        ];
        for (name, patch, sets, has_claims, is_crd_terminating, expected) in cases {
            assert_eq!(decide(&kanidm(patch), sets, has_claims, is_crd_terminating), expected, "{name}");
        }
    }

    #[test]
    fn a_denial_ends_the_clean_up_and_a_busy_api_server_does_not() {
        let gives_up = |code| gives_up_after(&Error::Rejected(from_json(json!({"code": code}))));
        assert_eq!([400, 403, 422].map(gives_up), [true; 3]);
        assert_eq!([401, 408, 429, 500].map(gives_up), [false; 4]);
    }
}
