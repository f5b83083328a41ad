//! Replace and Force on what deploys our resources: Argo CD Applications, Flux Kustomizations, and our CRDs.
//!
//! In a cluster, an Application's status says what it manages. A file has none, so the input has to show it.

use kaniward_api::{Finding, Findings, GROUP, Rule, decode, rules::markers::check_markers};
use serde_json::Value;

use crate::manifest::Manifest;

/// Returns `None` if the manifest is not one of those kinds.
pub fn check(manifest: &Manifest<'_>, all: &[Manifest<'_>]) -> Option<Findings> {
    let spec = &manifest.object["spec"];
    let (spec, findings) = match (manifest.group(), manifest.kind()) {
        ("apiextensions.k8s.io", "CustomResourceDefinition") if spec["group"] == GROUP => {
            return Some(check_markers(&decode(&manifest.object, "metadata").unwrap_or_default()));
        }
        ("argoproj.io", "Application") => {
            (spec, [application(spec, "spec"), sync(&manifest.object["operation"]["sync"])].concat())
        }
        ("argoproj.io", "ApplicationSet") => {
            (&spec["template"]["spec"], application(&spec["template"]["spec"], "spec.template.spec"))
        }
        ("kustomize.toolkit.fluxcd.io", "Kustomization") => (spec, kustomization(spec)),
        _ => return None,
    };
    if findings.is_empty() || manages_ours([manifest.name(), manifest.text("/spec/template/metadata/name")], spec, all)
    {
        return Some(findings);
    }
    let soften = |finding: Finding| Finding {
        remedy: "Remove it if this manages a Kanidm, its identities or Kaniward, which the input does not show"
            .to_owned(),
        ..finding.into_warning()
    };
    Some(findings.into_iter().map(soften).collect())
}

fn application(spec: &Value, path: &str) -> Findings {
    let options = spec["syncPolicy"]["syncOptions"].as_array().into_iter().flatten().enumerate();
    let check_option = |(index, option): (usize, &Value)| {
        let rule = Rule::ReplaceForceProhibited;
        let field = format!("{path}.syncPolicy.syncOptions[{index}]");
        let draft = match option.as_str()? {
            "Replace=true" => Finding::error(rule, field, "Replace=true can delete or overwrite what this manages"),
            "Force=true" => Finding::warning(rule, field, "Argo CD ignores Force=true here, and it would be unsafe"),
            _ => return None,
        };
        Some(draft.remedy("Remove it; ServerSideApply=true is safe"))
    };
    options.filter_map(check_option).collect()
}

fn sync(sync: &Value) -> Findings {
    let is_forced = ["apply", "hook"].iter().any(|way| sync["syncStrategy"][way]["force"] == true);
    let replaces = sync["syncOptions"].as_array().is_some_and(|all| all.iter().any(|option| option == "Replace=true"));
    let finding = Finding::error(Rule::ReplaceForceProhibited, "operation.sync", "it can delete what this manages");
    Vec::from_iter((is_forced || replaces).then(|| finding.remedy("Sync without Force and Replace")))
}

fn kustomization(spec: &Value) -> Findings {
    let mut findings = check_markers(&decode(spec, "commonMetadata").unwrap_or_default());
    for finding in &mut findings {
        finding.field = finding.field.replacen("metadata", "spec.commonMetadata", 1);
    }
    if spec["force"] == true {
        let problem = "it lets Flux delete an object when an update fails";
        findings.push(Finding::error(Rule::ReplaceForceProhibited, "spec.force", problem).remedy("Remove it"));
    }
    findings
}

/// Whether it is named after us, or deploys from a folder or into a namespace where the input has something of ours.
fn manages_ours(names: [&str; 2], spec: &Value, all: &[Manifest<'_>]) -> bool {
    let sources = spec["sources"].as_array().into_iter().flatten().chain([&spec["source"], spec]);
    let places: Vec<_> =
        sources.flat_map(|source| [&source["path"], &source["chart"]]).filter_map(Value::as_str).collect();
    let namespace = spec["destination"]["namespace"].as_str().or(spec["targetNamespace"].as_str());
    let holds = |ours: &Manifest<'_>| {
        let below = |place: &&str| {
            let place = place.trim_start_matches("./").trim_matches(['.', '/']);
            // An empty path is the root of some repository, which need not be the one with the input.
            !place.is_empty() && ours.input.path.ancestors().any(|folder| folder.ends_with(place))
        };
        Some(ours.namespace()) == namespace || places.iter().any(below)
    };
    places.iter().chain(&names).any(|text| ["kanidm", "kaniop", "kaniward"].iter().any(|word| text.contains(word)))
        || all.iter().filter(|manifest| manifest.group() == GROUP).any(holds)
}
