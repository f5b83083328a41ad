//! Changes that would cost data.

use serde_json::Value;

use super::domain::is_domain;
use crate::{Finding, Findings, KanidmSpec, Rule, finding::quote};

/// Compares a new spec with the stored one, which is JSON so that these rules hold even when some
/// other part of it does not decode.
pub fn check_transition(old: &Value, new: &KanidmSpec) -> Findings {
    let mut findings = Findings::new();

    // No server ever ran with an invalid domain, so correcting one loses nothing.
    if let Some(domain) = old["domain"].as_str().filter(|old| *old != new.domain && is_domain(old)) {
        let problem =
            format!("it cannot be changed from {}, since every passkey and account is bound to it", quote(domain));
        findings.push(
            Finding::error(Rule::DomainChanged, "spec.domain", problem)
                .remedy("Put it back, or create a second Kanidm"),
        );
    }

    if old["replicaGroups"].is_array() && old["external"].is_null() && new.external.is_some() {
        let problem = "it cannot be added, since this Kanidm's own servers would be abandoned";
        findings.push(Finding::error(Rule::ExternalInvalid, "spec.external", problem).remedy("Create a second Kanidm"));
    } else if old["external"].is_object() && new.external.is_none() {
        let problem = "it cannot be removed, since the identities would move to an empty server";
        findings.push(Finding::error(Rule::ExternalInvalid, "spec.external", problem).remedy("Put it back"));
    }

    let has = |kind: &str| !old["storage"][kind].is_null();
    let was_persistent = has("volumeClaimTemplate") && !has("emptyDir") && !has("ephemeral");
    if was_persistent && new.persistent_storage().is_none() {
        let problem = "the servers would leave their claims and start empty";
        findings.push(
            Finding::error(Rule::StorageAbandoned, "spec.storage", problem).remedy("Keep storage.volumeClaimTemplate"),
        );
    }
    findings
}
