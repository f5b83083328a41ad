//! The schema of the CRD and the metadata, which the API server checks, and the fields that the schema lacks.

use std::{
    collections::{BTreeMap, HashSet},
    sync::LazyLock,
};

use kaniward_api::{Finding, Findings, GROUP, Rule, crd, decode, finding::quote, rules::check_metadata};
use serde_json::{Value, json};

use crate::{
    manifest::Manifest,
    yaml::{Content, Node},
};

/// The schema of each kind. Its versions all have the same, and are listed under `versions`.
static SCHEMAS: LazyLock<BTreeMap<String, Value>> = LazyLock::new(|| {
    let texts = json!({"type": "object", "additionalProperties": {"type": "string"}});
    let metadata = json!({"type": "object", "properties": {
        "name": {"type": "string"}, "generateName": {"type": "string"}, "namespace": {"type": "string"},
        "labels": texts, "annotations": texts, "finalizers": {"type": "array", "items": {"type": "string"}},
        "ownerReferences": {}, "managedFields": {}, "uid": {}, "resourceVersion": {}, "generation": {}, "selfLink": {},
        "creationTimestamp": {}, "deletionTimestamp": {}, "deletionGracePeriodSeconds": {},
    }});
    let complete = |crd| {
        let crd = json!(crd);
        let spec = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"];
        // Flux removes `sops` when it decrypts.
        let fields =
            json!({"apiVersion": {}, "kind": {}, "metadata": metadata, "spec": spec, "status": {}, "sops": {}});
        let kind = crd["spec"]["names"]["kind"].as_str().unwrap_or_default().to_owned();
        let versions: Vec<_> =
            crd["spec"]["versions"].as_array().into_iter().flatten().map(|version| &version["name"]).collect();
        (kind, json!({"versions": versions, "type": "object", "required": ["metadata", "spec"], "properties": fields}))
    };
    crd::all().into_iter().map(complete).collect()
});

/// Whether it is one of our kinds, or would be without a typo or a forgotten `---`.
pub fn is_meant_for_us(manifest: &Manifest<'_>) -> bool {
    manifest.node.fields().iter().any(|field| match (field.key.to_lowercase().as_str(), &field.value.content) {
        ("kind", Content::Scalar(Value::String(kind))) => SCHEMAS.contains_key(kind),
        ("apiversion", Content::Scalar(Value::String(version))) => version.split('/').next() == Some(GROUP),
        _ => false,
    })
}

/// Whether an object with this finding still decodes, so that the rules can run on it.
pub fn leaves_it_decodable(finding: &Finding) -> bool {
    !matches!(finding.rule, Rule::DecodeFailed | Rule::KindUnknown)
}

pub fn check(manifest: &Manifest<'_>) -> Findings {
    let written =
        |key: &str| manifest.node.fields().iter().filter(|field| field.key == key && !field.is_merged).count();
    if written("kind") > 1 {
        let problem = "two objects have run together, and the first would be lost";
        return vec![Finding::error(Rule::KindUnknown, "kind", problem).remedy("Put a line with --- between them")];
    }
    if manifest.kind().is_empty() {
        return vec![Finding::error(Rule::KindUnknown, "kind", "it is required").remedy("Add it, in lower case")];
    }
    let Some(schema) = SCHEMAS.get(manifest.kind()) else {
        let problem = format!("{GROUP} has no kind {}", quote(manifest.kind()));
        let remedy = suggest(manifest.kind(), SCHEMAS.keys()).unwrap_or_else(|| one_of(SCHEMAS.keys()));
        return vec![Finding::error(Rule::KindUnknown, "kind", problem).remedy(remedy)];
    };
    let mut findings = vec![];
    let written = manifest.text("/apiVersion");
    let versions = schema["versions"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let served: Vec<_> = versions.map(|version| format!("{GROUP}/{version}")).collect();
    if !served.iter().any(|version| version == written) {
        let problem = format!("{} is not served as {}", manifest.kind(), quote(written));
        findings.push(
            Finding::error(Rule::KindUnknown, "apiVersion", problem).remedy(format!("Use {}", served.join(" or "))),
        );
    }
    walk(&manifest.node, schema, "", &mut findings);
    if findings.iter().all(leaves_it_decodable) {
        findings.extend(
            decode(&manifest.object, "metadata").map_or_else(|error| vec![error.into()], |meta| check_metadata(&meta)),
        );
    }
    findings
}

fn walk(node: &Node, schema: &Value, path: &str, findings: &mut Findings) {
    if let Some(finding) = mismatch(node, schema, path) {
        return findings.push(finding);
    }
    for (index, item) in node.items().iter().enumerate() {
        walk(item, &schema["items"], &format!("{path}[{index}]"), findings);
    }
    let known = schema["properties"].as_object();
    let below = |key: &str| match known {
        None => format!("{path}[{key}]"),
        Some(_) if path.is_empty() => key.to_owned(),
        Some(_) => format!("{path}.{key}"),
    };
    // The API server drops a null before it validates.
    let is_null = |node: &Node| matches!(node.content, Content::Scalar(Value::Null));
    let mut counted = HashSet::new();
    let mut written = HashSet::new();
    let mut meant = vec![];
    for field in node.fields().iter().rev() {
        let path = below(&field.key);
        if !field.is_merged && !written.insert(&field.key) {
            let problem = "it is set twice, and only one value would count";
            findings.push(Finding::error(Rule::FieldDuplicate, &path, problem).remedy("Remove one"));
        }
        if !counted.insert(&field.key) {
            continue;
        }
        match known.map(|known| known.get(&field.key).ok_or(known)) {
            Some(Err(known)) => {
                meant.extend(closest(&field.key, known.keys()));
                let remedy = suggest(&field.key, known.keys()).or_else(|| belongs_below(&field.key, schema));
                let remedy = remedy.unwrap_or_else(|| "Remove it, or check its indentation".to_owned());
                findings.push(Finding::error(Rule::FieldUnknown, path, "there is no such field").remedy(remedy));
            }
            _ if is_null(&field.value) => {}
            Some(Ok(schema)) => walk(&field.value, schema, &path, findings),
            None => walk(&field.value, &schema["additionalProperties"], &path, findings),
        }
    }
    for key in schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str) {
        if node.field(key).is_none_or(|field| is_null(&field.value)) {
            let remedy = if meant.iter().any(|meant| *meant == key) { "Correct its spelling" } else { "Add it" };
            findings.push(Finding::error(Rule::DecodeFailed, below(key), "it is required").remedy(remedy));
        }
    }
}

/// A value of the wrong type, or one that its enum lacks.
fn mismatch(node: &Node, schema: &Value, path: &str) -> Option<Finding> {
    let found = match &node.content {
        Content::Map(_) => "object",
        Content::List(_) => "array",
        Content::Scalar(Value::String(_)) => "string",
        Content::Scalar(Value::Bool(_)) => "boolean",
        Content::Scalar(Value::Number(number)) if number.is_i64() => "integer",
        Content::Scalar(Value::Number(_)) => "number",
        Content::Scalar(_) => "null",
    };
    let wanted = match schema["type"].as_str() {
        _ if schema["x-kubernetes-int-or-string"] == true => {
            if found == "integer" {
                found
            } else {
                "string"
            }
        }
        Some("number") if found == "integer" => found,
        wanted => wanted?,
    };
    let fault = |problem: String| Finding::error(Rule::DecodeFailed, path, problem);
    if found != wanted {
        let remedy = match (wanted, found) {
            ("string", "boolean" | "integer" | "number") => "Put it in quotes",
            ("boolean" | "integer", "string") => "Write one, without quotes",
            _ => "Correct it; `kubectl explain` shows its type",
        };
        return Some(
            fault(format!("it must be {}, and is read as {}", in_words(wanted), in_words(found))).remedy(remedy),
        );
    }
    let allowed: Vec<_> = schema["enum"].as_array()?.iter().filter_map(Value::as_str).collect();
    let value = node.to_json();
    let text = value.as_str().filter(|text| !allowed.contains(text))?;
    Some(fault(format!("{} is not allowed", quote(text))).remedy(one_of(allowed)))
}

fn in_words(type_: &str) -> &str {
    match type_ {
        "object" => "a map",
        "array" => "a list",
        "string" => "text",
        "boolean" => "true or false",
        "integer" => "a whole number",
        "number" => "a fraction",
        _ => "nothing",
    }
}

fn one_of(allowed: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let allowed: Vec<_> = allowed.into_iter().map(|each| each.as_ref().to_owned()).collect();
    format!("Use one of {}", allowed.join(", "))
}

/// The name that is at most a third of its letters away.
fn closest<'a>(typo: &str, names: impl Iterator<Item = &'a String>) -> Option<&'a String> {
    let typo = Some(typo.to_lowercase().replace(['_', '-'], "")).filter(|typo| typo.len() < 100)?;
    let (distance, name) = names.map(|name| (strsim::osa_distance(&typo, &name.to_lowercase()), name)).min()?;
    (distance <= name.len().div_ceil(3)).then_some(name)
}

fn suggest<'a>(typo: &str, names: impl Iterator<Item = &'a String>) -> Option<String> {
    closest(typo, names).map(|name| format!("Write {name}, if that is what you meant"))
}

/// For a field that is indented one step too little.
fn belongs_below(key: &str, schema: &Value) -> Option<String> {
    let has = |schema: &Value| schema["properties"].get(key).is_some();
    let mut parents = schema["properties"].as_object()?.iter().filter(|(_, child)| has(child) || has(&child["items"]));
    let (parent, _) = parents.next()?;
    parents.next().is_none().then(|| format!("Move it below {parent}"))
}
