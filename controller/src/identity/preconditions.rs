//! Whether a resource may be acted on at all. No I/O.

use kaniward_api::{
    Finding, Findings, Rule,
    annotations::{self, PAUSED},
    identity::Spec,
    rules::{check_identity, markers::check_markers},
    tenancy::{self, Access},
};
use kaniward_index::Identity;

use super::status::Report;
use crate::runtime::conditions::Blocker;

/// The spec, unless the resource is paused or breaks a rule. Warnings go into the report.
///
/// These are the webhook's rules again, since what was admitted need not be what was stored, and admission can be
/// bypassed.
pub fn check_spec<'a>(identity: &'a Identity, report: &mut Report) -> Result<&'a Spec, Blocker> {
    if annotations::is_true(&identity.metadata, PAUSED) {
        return Err(Blocker::paused());
    }
    let invalid =
        |errors: &str| Blocker::new("InvalidSpec", format!("Nothing is changed until this is corrected: {errors}"));
    let spec = identity.spec.as_ref().map_err(|error| invalid(&Finding::from(error.clone()).to_string()))?;
    // No version is given, because Kanidm itself judges what depends on that.
    let findings = check_identity(&identity.metadata, &identity.target, spec, None);
    let (errors, mut warnings): (Findings, Findings) = findings.into_iter().partition(Finding::is_error);
    warnings.extend(check_markers(&identity.metadata));
    warnings.extend(identity.unknown_fields.iter().cloned());
    report.warn(&warnings);
    let has_invalid_name = errors.iter().any(|error| error.rule == Rule::EntryNameInvalid);
    let Some(blocker) = Blocker::joined("", errors).map(|errors| invalid(&errors.message)) else {
        return Ok(spec);
    };
    // An invalid name may be corrected. A status in which an earlier operator says that the entry exists would then
    // give the resource the entry with the new name, so it is cleared.
    if has_invalid_name {
        report.no_entry(&blocker);
    }
    Err(blocker)
}

/// What the resource's namespace may do in its Kanidm, given what the index says.
///
/// Nothing if the index has the Kanidm but not yet the namespace, whose arrival starts another pass.
pub fn check_access(
    identity: &Identity,
    access: Option<Access>,
    kanidm_exists: bool,
) -> Result<Option<Access>, Blocker> {
    let target = &identity.target;
    match access {
        Some(Access::None) => {
            let finding = tenancy::not_selected(identity.kind, identity.namespace(), target);
            Err(Blocker::new("ResourceNotWatched", finding.to_string()))
        }
        None if !kanidm_exists => Err(Blocker::kanidm_missing(&target.kanidm)),
        access => Ok(access),
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use kaniward_api::identity::Kind;
    use serde_json::json;

    use super::*;
    use crate::identity::testing::resource;

    #[test]
    fn a_paused_or_invalid_resource_is_left_alone_and_an_invalid_name_has_no_entry() {
        let cases = [
            (json!({}), None, true),
            (json!({"metadata": {"annotations": {PAUSED: "true"}}, "spec": {"members": 7}}), Some("Paused"), true),
            (json!({"spec": {"members": 7}}), Some("InvalidSpec"), true),
            (json!({"spec": {"mail": ["no address"]}}), Some("InvalidSpec"), true),
            (json!({"spec": {"kanidmName": "ada@idm.example.com"}}), Some("InvalidSpec"), false),
        ];
        for (mut object, reason, keeps_uuid) in cases {
            object["status"] = json!({"uuid": "1"});
            let identity = resource(Kind::Group, &object);
            let mut report = Report::new(&identity);
            assert_eq!(check_spec(&identity, &mut report).err().map(|blocker| blocker.reason), reason, "{object}");
            assert_eq!(report.finish(&identity, Timestamp::UNIX_EPOCH).uuid.is_some(), keeps_uuid, "{object}");
        }
    }

    #[test]
    fn a_resource_needs_a_kanidm_that_selects_its_namespace() {
        let identity = resource(Kind::Group, &json!({}));
        let cases = [
            (Some(Access::Own), true, Ok(Some(Access::Own))),
            (Some(Access::None), true, Err("ResourceNotWatched")),
            (None, true, Ok(None)),
            (None, false, Err("KanidmMissing")),
        ];
        for (access, kanidm_exists, expected) in cases {
            assert_eq!(check_access(&identity, access, kanidm_exists).map_err(|blocker| blocker.reason), expected);
        }
    }
}
