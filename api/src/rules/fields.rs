//! Fields that a spec has and its type lacks.
//!
//! The CRDs keep such fields, since a newer Kaniop may have stored them. So telling a typo from those is our job: a new
//! one is denied, and a stored one only warns.

use serde::de::DeserializeOwned;
use serde_ignored::Path;
use serde_json::Value;

use crate::{
    DecodeError, Finding, Findings, KanidmSpec, Rule,
    backup::{BackupSpec, RestoreSpec},
    decode::decode_noting_unknown,
    identity::{Kind, Spec},
    radius::RadiusSpec,
    repository::{RecordSpec, RepositorySpec, ScheduleSpec, is_record},
};

/// An error for each unknown field in the spec of an object of this kind.
pub fn check_fields(kind: &str, object: &Value) -> Findings {
    if let Some(kind) = Kind::named(kind) {
        return decode_identity(kind, object).1;
    }
    match kind {
        "Kanidm" => unknown::<KanidmSpec>(object),
        "KanidmBackup" if is_record(&object["spec"]) => unknown::<RecordSpec>(object),
        "KanidmBackup" => unknown::<BackupSpec>(object),
        "KanidmRestore" => unknown::<RestoreSpec>(object),
        "KanidmBackupRepository" => unknown::<RepositorySpec>(object),
        "KanidmBackupSchedule" => unknown::<ScheduleSpec>(object),
        "KanidmRadiusServer" => unknown::<RadiusSpec>(object),
        _ => vec![],
    }
}

/// The same as warnings, for an object that is stored already.
pub fn check_stored_fields(kind: &str, object: &Value) -> Findings {
    check_fields(kind, object).into_iter().map(Finding::into_warning).collect()
}

/// The spec of an identity and an error for each unknown field in it, for the price of one of them.
pub fn decode_identity(kind: Kind, object: &Value) -> (Result<Spec, DecodeError>, Findings) {
    let mut findings = vec![];
    let spec = Spec::decode_noting_unknown(kind, object, &mut |path| findings.push(finding(&path)));
    (spec, findings)
}

fn unknown<S: DeserializeOwned>(object: &Value) -> Findings {
    let mut findings = vec![];
    // A spec that does not decode has a finding of its own.
    decode_noting_unknown::<S>(object, "spec", &mut |path| findings.push(finding(&path))).ok();
    findings
}

fn finding(path: &Path<'_>) -> Finding {
    let problem = "Kaniward has no such field, so it has no effect";
    Finding::error(Rule::FieldUnknown, field(path), problem).remedy("Correct or remove it")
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
