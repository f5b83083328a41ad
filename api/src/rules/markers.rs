//! Markers that make Argo CD or Flux replace an object, read exactly as those tools read them.

use kube::core::ObjectMeta;

use crate::{Finding, Findings, Rule, annotations, finding::quote};

const ARGO_KEY: &str = "argocd.argoproj.io/sync-options";
const ARGO_OPTIONS: [(&str, &str); 2] = [
    ("Replace=true", "overwrite this object, and with Force delete it"),
    ("Force=true", "delete this object when an update fails"),
];
const FLUX_KEY: &str = "kustomize.toolkit.fluxcd.io/force";

/// An error for each marker in force, and a warning for each near miss that the tools ignore.
pub fn check_markers(meta: &ObjectMeta) -> Findings {
    let mut findings = annotations::get(meta, ARGO_KEY).map(check_argo).unwrap_or_default();
    for (place, map) in [("annotations", &meta.annotations), ("labels", &meta.labels)] {
        if let Some(value) = map.as_ref().and_then(|map| map.get(FLUX_KEY)) {
            findings.extend(check_flux(&format!("metadata.{place}[{FLUX_KEY}]"), value));
        }
    }
    findings
}

fn check_argo(value: &str) -> Findings {
    let field = format!("metadata.annotations[{ARGO_KEY}]");
    let loose = value.to_ascii_lowercase().replace(|c: char| c.is_whitespace() || "\"'".contains(c), "");
    let check_option = |(option, effect): (&str, &str)| {
        if value.split(',').any(|item| item.trim() == option) {
            let problem = format!("{option} lets Argo CD {effect}");
            Some(
                Finding::error(Rule::ReplaceForceProhibited, &field, problem)
                    .remedy("Remove it; ServerSideApply=true is safe"),
            )
        } else {
            loose.contains(&option.to_ascii_lowercase()).then(|| near_miss(&field, value, "Argo CD", option))
        }
    };
    ARGO_OPTIONS.into_iter().filter_map(check_option).collect()
}

fn check_flux(field: &str, value: &str) -> Option<Finding> {
    if value.eq_ignore_ascii_case("enabled") {
        let problem = "it lets Flux delete this object when an update fails";
        return Some(Finding::error(Rule::ReplaceForceProhibited, field, problem).remedy("Remove it"));
    }
    let meant_on =
        ["enabled", "enable", "true", "yes", "on", "1"].contains(&value.trim().to_ascii_lowercase().as_str());
    meant_on.then(|| near_miss(field, value, "Flux", "enabled"))
}

fn near_miss(field: &str, value: &str, tool: &str, exact: &str) -> Finding {
    let problem = format!("{tool} does not read {} as {exact}, which would be denied", quote(value));
    Finding::warning(Rule::ReplaceForceProhibited, field, problem).remedy("Remove it")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Severity::{self, Error, Warning};

    fn annotated(key: &str, value: &str) -> ObjectMeta {
        ObjectMeta { annotations: Some([(key.to_owned(), value.to_owned())].into()), ..ObjectMeta::default() }
    }

    fn severities(meta: &ObjectMeta) -> Vec<Severity> {
        check_markers(meta).iter().map(|finding| finding.severity).collect()
    }

    #[test]
    fn argo_options_are_read_as_argo_reads_them() {
        let cases: [(&str, &[Severity]); 9] = [
            ("Replace=true", &[Error]),
            (" Prune=false , Force=true\n", &[Error]),
            ("Replace=true,,Force=true", &[Error, Error]),
            ("replace=true", &[Warning]),
            ("Replace=True", &[Warning]),
            ("Replace = true", &[Warning]),
            ("Replace=true;Force=true", &[Warning, Warning]),
            ("Replace=false", &[]),
            ("ServerSideApply=true,Prune=false", &[]),
        ];
        for (value, expected) in cases {
            assert_eq!(severities(&annotated(ARGO_KEY, value)), expected, "{value:?}");
        }
    }

    #[test]
    fn the_flux_marker_counts_in_any_case_as_annotation_or_label() {
        let cases: [(&str, &[Severity]); 5] = [
            ("enabled", &[Error]),
            ("EnAbLeD", &[Error]),
            ("true", &[Warning]),
            (" enabled", &[Warning]),
            ("disabled", &[]),
        ];
        for (value, expected) in cases {
            let meta = annotated(FLUX_KEY, value);
            let labelled = ObjectMeta { labels: meta.annotations.clone(), ..ObjectMeta::default() };
            assert_eq!(severities(&meta), expected, "annotation {value:?}");
            assert_eq!(severities(&labelled), expected, "label {value:?}");
        }
    }
}
