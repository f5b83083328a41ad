//! The files that are generated, and the links of the manual. `KANIWARD_GENERATE=1` writes the former anew.

use std::{fmt::Write, fs};

use kaniward_harness::{render_chart, repository};
use serde_json::{Value, json};

use crate::support::documents;

/// Kubernetes' own types, which its reference describes.
const KUBERNETES_FIELDS: [&str; 19] = [
    "affinity",
    "containers",
    "dnsConfig",
    "emptyDir",
    "env",
    "ephemeral",
    "hostAliases",
    "imagePullSecrets",
    "initContainers",
    "resources",
    "securityContext",
    "spec",
    "tolerations",
    "topologySpreadConstraints",
    "volumeClaimSpec",
    "volumeMounts",
    "volumes",
    "conditions",
    "persistentVolumeClaimRetentionPolicy",
];

fn update(path: &str, content: &str) {
    if std::env::var_os("KANIWARD_GENERATE").is_some() {
        fs::write(repository(path), content).unwrap();
    }
}

fn type_name(schema: &Value) -> String {
    if let Some(values) = schema["enum"].as_array() {
        return values
            .iter()
            .filter_map(Value::as_str)
            .map(|value| format!("`{value}`"))
            .collect::<Vec<_>>()
            .join(", ");
    }
    match schema["type"].as_str() {
        Some("array") => format!("list of {}", type_name(&schema["items"])),
        Some("object") if schema["additionalProperties"].is_object() => "map".to_owned(),
        other => other.unwrap_or("integer or string").to_owned(),
    }
}

fn rows(page: &mut String, path: &str, schema: &Value) {
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let is_required = schema["required"].as_array().is_some_and(|all| all.contains(&json!(name)));
        let (inner, mark) = if field["items"].is_object() { (&field["items"], "[]") } else { (field, "") };
        let is_foreign =
            inner["properties"].is_object() && (KUBERNETES_FIELDS.contains(&&**name) || name.ends_with("Selector"));
        let notes = [(is_foreign, " (Kubernetes)"), (is_required, ", **required**")];
        let notes: String = notes.into_iter().filter_map(|(applies, note)| applies.then_some(note)).collect();
        let meaning = field["description"].as_str().unwrap_or_default().replace('|', r"\|").replace('<', r"\<");
        writeln!(page, "| `{path}{name}` | {}{notes} | {meaning} |", type_name(field)).unwrap();
        if !is_foreign {
            rows(page, &format!("{path}{name}{mark}."), inner);
        }
    }
}

#[test]
fn the_field_reference_is_that_of_the_types() {
    let mut page = "# Field reference\n\n<!-- Generated from the types in api/. See contributing.md. -->\n\n\
        Every kind is namespaced. A type marked (Kubernetes) is Kubernetes' own, and\n\
        `kubectl explain` shows its fields. A required field is required only where its parent is present.\n"
        .to_owned();
    for crd in kaniward_api::crd::all() {
        let crd = json!(crd);
        let root = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        writeln!(page, "\n## {}\n\n{}", text(&crd["spec"]["names"]["kind"]), text(&root["description"])).unwrap();
        let versions = crd["spec"]["versions"]
            .as_array()
            .unwrap()
            .iter()
            .map(|version| format!("`kaniop.rs/{}`", text(&version["name"])));
        writeln!(page, "It is served as {}.", versions.collect::<Vec<_>>().join(" and ")).unwrap();
        for part in ["spec", "status"] {
            writeln!(page, "\n| `{part}` | Type | Meaning |\n|---|---|---|").unwrap();
            rows(&mut page, "", &root["properties"][part]);
        }
    }
    update("docs/reference.md", &page);
    assert!(fs::read_to_string(repository("docs/reference.md")).unwrap() == page, "docs/reference.md is stale");
}

#[test]
fn the_plain_install_is_that_of_the_chart() {
    let head = "# Generated from charts/kaniward, without its hooks. See docs/operations.md.\n\
        apiVersion: v1\nkind: Namespace\nmetadata:\n  name: kaniward\n";
    let manifests = head.to_owned() + &render_chart(&[]).unwrap().replace("managed-by: Helm", "managed-by: kubectl");
    update("deploy/kaniward.yaml", &manifests);
    // Helm's versions differ in white space, and in the order of the objects.
    let expected: Vec<Value> = serde_saphyr::from_multiple(&manifests).unwrap();
    let stored = documents("deploy/kaniward.yaml");
    let is_same = stored.len() == expected.len() && expected.iter().all(|object| stored.contains(object));
    assert!(is_same, "deploy/kaniward.yaml is stale");
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let pages = fs::read_dir(repository("docs")).unwrap().map(|entry| entry.unwrap().path());
    let anchor = |heading: &str| {
        heading.trim().to_lowercase().replace(' ', "-").replace(|c: char| !c.is_alphanumeric() && c != '-', "")
    };
    for page in pages.chain([repository("README.md")]) {
        for rest in fs::read_to_string(&page).unwrap().split("](").skip(1).filter(|rest| !rest.starts_with("https:")) {
            let link = rest.split(')').next().unwrap();
            let (file, wanted) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_heading = || {
                let text = fs::read_to_string(&target).unwrap();
                text.lines()
                    .filter(|line| line.starts_with('#'))
                    .any(|line| anchor(line.trim_start_matches('#')) == wanted)
            };
            assert!(target.exists() && (wanted.is_empty() || has_heading()), "{}: {link}", page.display());
        }
    }
}
