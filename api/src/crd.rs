//! The CustomResourceDefinitions.
//!
//! A schema failure is a 422, which a forced apply answers by deleting the object. So the schemas
//! hold only types, enums and required fields, and every other rule is the webhook's. They prune
//! nothing either, so that no field is lost that a newer Kaniop has stored.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSON, JSONSchemaProps, JSONSchemaPropsOrArray, JSONSchemaPropsOrBool,
};
use kube::{CustomResourceExt, ResourceExt};
use serde_json::json;

use crate::{
    Kanidm,
    backup::{KanidmBackup, KanidmRestore},
    identity::{
        COMMON_STATUS_FIELDS, KanidmGroup, KanidmOAuth2Client, KanidmPersonAccount, KanidmServiceAccount, Kind,
    },
    radius::KanidmRadiusServer,
    repository::{BackupRecord, KanidmBackupRepository, KanidmBackupSchedule},
};

/// The annotation with the release that a CRD came from.
pub const RELEASE_ANNOTATION: &str = "kaniop.rs/kaniward-version";
/// This release.
pub const RELEASE: &str = env!("CARGO_PKG_VERSION");

/// Every CRD of this release.
pub fn all() -> Vec<CustomResourceDefinition> {
    [
        Kanidm::crd(),
        KanidmPersonAccount::crd(),
        KanidmGroup::crd(),
        KanidmOAuth2Client::crd(),
        KanidmServiceAccount::crd(),
        backup_crd(),
        KanidmRestore::crd(),
        KanidmBackupRepository::crd(),
        KanidmBackupSchedule::crd(),
        KanidmRadiusServer::crd(),
    ]
    .map(finish)
    .into()
}

/// Requests and records in one CRD. Each version has the fields of both, or reading through it would prune the other's.
fn backup_crd() -> CustomResourceDefinition {
    let mut crd = KanidmBackup::crd();
    let records = BackupRecord::crd();
    crd.spec.names.short_names.get_or_insert_default().extend(records.spec.names.short_names.into_iter().flatten());
    for mut record in records.spec.versions {
        let request = &mut crd.spec.versions[0];
        let schemas = [&mut request.schema, &mut record.schema].map(|each| each.as_mut()?.open_api_v3_schema.as_mut());
        if let [Some(request), Some(record)] = schemas {
            unite(request, record);
            record.properties.clone_from(&request.properties);
        }
        record.storage = false;
        crd.spec.versions.push(record);
    }
    crd
}

/// Widens a schema so that it also accepts whatever `other` does.
fn unite(schema: &mut JSONSchemaProps, other: &JSONSchemaProps) {
    if let Some(required) = &mut schema.required {
        required.retain(|field| other.required.iter().flatten().any(|theirs| theirs == field));
    }
    schema.required.take_if(|required| required.is_empty());
    if let Some(values) = &mut schema.enum_ {
        values.extend(other.enum_.iter().flatten().cloned());
    }
    for (name, field) in other.properties.iter().flatten() {
        let fields = schema.properties.get_or_insert_default();
        fields.entry(name.clone()).and_modify(|own| unite(own, field)).or_insert_with(|| field.clone());
    }
}

fn finish(mut crd: CustomResourceDefinition) -> CustomResourceDefinition {
    crd.annotations_mut().insert(RELEASE_ANNOTATION.to_owned(), RELEASE.to_owned());
    let kind = Kind::named(&crd.spec.names.kind);
    let versions = crd.spec.versions.iter_mut();
    for schema in versions.filter_map(|version| version.schema.as_mut()?.open_api_v3_schema.as_mut()) {
        trim(schema, 0);
        // The API server goes on refusing what stands beside the spec.
        schema.x_kubernetes_preserve_unknown_fields = None;
        let Some(status) = schema.properties.as_mut().and_then(|fields| fields.get_mut("status")) else {
            continue;
        };
        // Flux takes a resource that has no status yet for healthy.
        status.default = Some(JSON(json!({"observedGeneration": -1})));
        status.nullable = None;
        // The identity kinds share one status type, and each has only some of its fields.
        if let Some((kind, fields)) = kind.zip(status.properties.as_mut()) {
            fields.retain(|field, _| COMMON_STATUS_FIELDS.iter().chain(kind.status_fields()).any(|own| own == field));
        }
    }
    crd
}

fn trim(schema: &mut JSONSchemaProps, depth: usize) {
    // A default inside a list item would show as drift in Argo CD.
    schema.default = None;
    schema.minimum = None;
    schema.maximum = None;
    // If an enum is nullable, the API server answers a null with a 422. If it is not, the null is just dropped.
    if let Some(values) = &mut schema.enum_ {
        values.retain(|value| !value.0.is_null());
        schema.nullable = None;
    }
    if schema.properties.is_some()
        || (schema.type_.as_deref() == Some("object") && schema.additional_properties.is_none())
    {
        schema.x_kubernetes_preserve_unknown_fields = Some(true);
    }
    schema.description = schema.description.as_deref().map(|text| shorten(text, depth));

    schema.properties.iter_mut().flat_map(|fields| fields.values_mut()).for_each(|field| trim(field, depth + 1));
    if let Some(JSONSchemaPropsOrArray::Schema(item)) = &mut schema.items {
        trim(item, depth);
    }
    if let Some(JSONSchemaPropsOrBool::Schema(value)) = &mut schema.additional_properties {
        trim(value, depth);
    }
}

/// Shortens a description. In full, those of Kubernetes' own types would make the CRD too large for a client-side
/// apply.
fn shorten(description: &str, depth: usize) -> String {
    let limit = if depth > 4 { 100 } else { 200 };
    let paragraph = description.split("\n\n").next().unwrap_or_default().replace('\n', " ");
    let mut kept = String::new();
    for sentence in paragraph.split_inclusive(". ") {
        if !kept.is_empty() && kept.len() + sentence.len() > limit {
            break;
        }
        kept.push_str(sentence);
    }
    kept.trim_end().to_owned()
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn visit(path: &str, schema: &Value, check: &impl Fn(&str, &Value)) {
        check(path, schema);
        for (name, field) in schema["properties"].as_object().into_iter().flatten() {
            assert!(field["description"].is_string(), "{path}.{name} has no description");
            visit(&format!("{path}.{name}"), field, check);
        }
        for nested in [&schema["items"], &schema["additionalProperties"]] {
            if nested.is_object() {
                visit(&format!("{path}[]"), nested, check);
            }
        }
    }

    #[test]
    fn schemas_are_described_and_hold_only_types_enums_and_required_fields() {
        let allowed = [
            "type",
            "format",
            "nullable",
            "enum",
            "required",
            "description",
            "properties",
            "items",
            "additionalProperties",
            "x-kubernetes-int-or-string",
            "x-kubernetes-preserve-unknown-fields",
        ];
        for crd in all() {
            let crd = serde_json::to_value(crd).unwrap();
            let root = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
            visit("spec", &root["properties"]["spec"], &|path, schema| {
                for keyword in schema.as_object().unwrap().keys() {
                    assert!(allowed.contains(&keyword.as_str()), "{path} has {keyword}");
                }
            });
        }
    }

    #[test]
    fn no_object_in_a_spec_or_a_status_prunes_a_field() {
        for crd in all() {
            for version in json!(crd)["spec"]["versions"].as_array().unwrap() {
                for part in ["spec", "status"] {
                    visit(part, &version["schema"]["openAPIV3Schema"]["properties"][part], &|path, schema| {
                        let is_closed = schema["type"] == "object" && schema["additionalProperties"].is_null();
                        assert!(!is_closed || schema["x-kubernetes-preserve-unknown-fields"] == true, "{path}");
                    });
                }
            }
        }
    }

    #[test]
    fn each_crd_fits_in_the_annotation_of_a_client_side_apply() {
        for crd in all() {
            let size = serde_json::to_vec(&crd).unwrap().len();
            assert!(size < 250 * 1024, "{} has {size} bytes", crd.name_any());
        }
    }
}
