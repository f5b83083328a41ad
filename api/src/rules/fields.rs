//! Fields that a spec has and its type lacks.
//!
//! The CRDs keep such fields, since a newer Kaniop may have stored them. So telling a typo from those is our job: a new
//! one is denied, and a stored one only warns.

use serde::de::DeserializeOwned;
use serde_ignored::Path;
use serde_json::Value;

use crate::{
    Finding, Findings, KanidmSpec, Rule,
    backup::{BackupSpec, RestoreSpec},
    decode::decode_noting_unknown,
    identity::{GroupSpec, Kind, OAuth2ClientSpec, PersonSpec, ServiceAccountSpec},
    radius::RadiusSpec,
    repository::{RecordSpec, RepositorySpec, ScheduleSpec, is_record},
};

/// An error for each unknown field in the spec of an object of this kind.
pub fn check_fields(kind: &str, object: &Value) -> Findings {
    match (kind, Kind::named(kind)) {
        (_, Some(Kind::Person)) => unknown::<PersonSpec>(object),
        (_, Some(Kind::Group)) => unknown::<GroupSpec>(object),
        (_, Some(Kind::OAuth2Client)) => unknown::<OAuth2ClientSpec>(object),
        (_, Some(Kind::ServiceAccount)) => unknown::<ServiceAccountSpec>(object),
        ("Kanidm", _) => unknown::<KanidmSpec>(object),
        ("KanidmBackup", _) if is_record(&object["spec"]) => unknown::<RecordSpec>(object),
        ("KanidmBackup", _) => unknown::<BackupSpec>(object),
        ("KanidmRestore", _) => unknown::<RestoreSpec>(object),
        ("KanidmBackupRepository", _) => unknown::<RepositorySpec>(object),
        ("KanidmBackupSchedule", _) => unknown::<ScheduleSpec>(object),
        ("KanidmRadiusServer", _) => unknown::<RadiusSpec>(object),
        _ => vec![],
    }
}

/// The same as warnings, for an object that is stored already.
pub fn check_stored_fields(kind: &str, object: &Value) -> Findings {
    check_fields(kind, object).into_iter().map(Finding::into_warning).collect()
}

fn unknown<S: DeserializeOwned>(object: &Value) -> Findings {
    let mut findings = vec![];
    let mut note = |path: Path<'_>| {
        let problem = "Kaniward has no such field, so it has no effect";
        findings.push(Finding::error(Rule::FieldUnknown, field(&path), problem).remedy("Correct or remove it"));
    };
    // A spec that does not decode has a finding of its own.
    decode_noting_unknown::<S>(object, "spec", &mut note).ok();
    findings
}

fn field(path: &Path<'_>) -> String {
    match path {
        Path::Root => "spec".to_owned(),
        Path::Seq { parent, index } => format!("{}[{index}]", field(parent)),
        Path::Map { parent, key } => format!("{}.{key:.100}", field(parent)),
        Path::Some { parent } | Path::NewtypeStruct { parent } | Path::NewtypeVariant { parent } => field(parent),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_field_is_found_at_any_depth_also_in_kubernetes_own_types_and_never_in_a_map() {
        let spec = json!({
            "domain": "example.com",
            "imge": "a",
            "replicaGroups": [{"name": "a", "replicas": 1, "nodeSelector": {"any": "key"}, "primary": true}],
            "containers": [{"name": "a", "env": [{"name": "A", "valeu": "b"}]}],
        });
        let mut fields: Vec<_> =
            check_fields("Kanidm", &json!({"spec": spec})).into_iter().map(|finding| finding.field).collect();
        fields.sort();
        assert_eq!(fields, ["spec.containers[0].env[0].valeu", "spec.imge", "spec.replicaGroups[0].primary"]);
    }

    #[test]
    fn every_kind_is_checked() {
        for crd in crate::crd::all() {
            let kind = crd.spec.names.kind;
            assert_eq!(check_fields(&kind, &json!({"spec": {"a": 1}})).len(), 1, "{kind}");
        }
    }
}
