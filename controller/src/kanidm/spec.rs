//! Judging a stored Kanidm again. Admitted is not stored, and admission can be bypassed.

use std::net::IpAddr;

use k8s_openapi::api::apps::v1::StatefulSet;
use kaniward_api::{
    Finding, Findings, Kanidm, Rule, annotations,
    kaniop::RESTORE_IN_PROGRESS,
    rules::{check_kanidm, check_mail_sender, check_suppliers, check_transition, markers::check_markers},
};
use kube::ResourceExt;
use serde_json::json;

use super::{pin::Pin, plan::Blocker};

/// The webhook's findings. What is running stands in for the object that an update would replace.
pub fn findings(kanidm: &Kanidm, pin: &Pin, sets: &[StatefulSet]) -> Findings {
    let claims = sets.iter().find_map(|set| set.spec.as_ref()?.volume_claim_templates.as_ref());
    let running = json!({"domain": pin.history.domain, "storage": {"volumeClaimTemplate": claims.map(|_| json!({}))}});

    // A fault that stops only the mail sender or one peer must not stop the healing of the servers.
    let contained = [check_mail_sender(&kanidm.spec), check_suppliers(&kanidm.spec)].concat();
    let soften = |finding: Finding| if contained.contains(&finding) { finding.into_warning() } else { finding };
    let mut findings: Findings = check_kanidm(&kanidm.name_any(), &kanidm.spec).into_iter().map(soften).collect();
    findings.extend(check_transition(&running, &kanidm.spec));
    // A marker endangers the resource, but says nothing about how to run it.
    findings.extend(check_markers(&kanidm.metadata).into_iter().map(Finding::into_warning));
    findings
}

/// The servers and Kaniward call HTTPS directly, which no range that must use the PROXY protocol can do.
pub fn check_pod_network(kanidm: &Kanidm, mut pods: impl Iterator<Item = IpAddr>) -> Option<Finding> {
    let trust = kanidm.spec.trusted_proxies.as_ref()?.https.as_ref()?;
    let (address, range) = pods.find_map(|address| Some((address, trust.range_that_blocks(address)?)))?;
    let problem = format!("{range} includes the server at {address}, which its peers could then not hear from");
    let remedy = "List only the proxies, or use XForwardedFor";
    Some(Finding::error(Rule::ValueInvalid, "spec.trustedProxies.https.cidrs", problem).remedy(remedy))
}

/// A spec that names no image keeps the one that runs, whatever the default of this release is.
pub fn with_running_image(kanidm: &Kanidm, pin: &Pin) -> Kanidm {
    match pin.history.image.as_ref().filter(|_| kanidm.spec.named_image().is_none()) {
        Some(image) => Kanidm { spec: kanidm.spec.clone().with_image(image), ..kanidm.clone() },
        None => kanidm.clone(),
    }
}

/// Why nothing may be changed.
pub fn freeze(kanidm: &Kanidm, findings: &Findings) -> Option<Blocker> {
    if annotations::is_true(&kanidm.metadata, annotations::PAUSED) {
        return Some(Blocker::new(
            PAUSED,
            format!("Nothing is changed while the annotation {} is set", annotations::PAUSED),
        ));
    }
    if annotations::get(&kanidm.metadata, RESTORE_IN_PROGRESS).is_some() {
        let message = format!(
            "Kaniop left a restore unfinished. Check the data, and then remove the annotation {RESTORE_IN_PROGRESS}"
        );
        return Some(Blocker::new("RestoreUnfinished", message));
    }
    invalid(findings)
}

pub const PAUSED: &str = "Paused";

pub fn invalid(findings: &Findings) -> Option<Blocker> {
    let errors: Vec<_> = findings.iter().filter(|finding| finding.is_error()).map(ToString::to_string).collect();
    (!errors.is_empty()).then(|| {
        Blocker::new("InvalidSpec", format!("Nothing is changed until this is corrected: {}", errors.join(" ")))
    })
}
