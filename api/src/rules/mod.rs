//! The rules that need only the object. The webhook and the reconciler run the same ones.
//!
//! Each file checks one part of a spec with the helpers in `checker`. To add a rule, give it an id in [`Rule`], call
//! the checker from the file for its field, and describe it in `docs/admission.md`.

mod backup;
mod checker;
mod containers;
mod directory;
mod domain;
mod external;
mod features;
mod fields;
mod identity;
mod mail;
pub mod markers;
mod pod;
mod radius;
mod replication;
mod repository;
mod routing;
mod storage;
pub mod syntax;
#[cfg(test)]
mod tests;
mod transition;
mod upgrade;
mod variables;

pub use backup::{check_backup, check_break_glass, check_restore, check_restore_target, rival_restore};
pub use domain::is_domain;
pub use fields::{check_fields, check_stored_fields, decode_identity};
pub use identity::{check_identity, check_identity_transition, check_removed_fields};
pub use radius::{check_radius, check_radius_transition};
pub use replication::{MAX_PEERS, peer_certificate};
pub use repository::{check_record, check_repository, check_schedule};
pub use transition::check_transition;
pub use upgrade::check_version;

use kube::core::ObjectMeta;

use crate::{Finding, Findings, KanidmSpec, Rule};
use checker::Checker;

const FIRST_COUNT: &str = "spec.replicaGroups[0].replicas";

/// Everything that is wrong with the spec of a Kanidm called `name`.
pub fn check_kanidm(name: &str, spec: &KanidmSpec) -> Findings {
    let mut checker = Checker::default();
    directory::check(&mut checker, spec);
    if let Some(external) = &spec.external {
        domain::check(&mut checker, name, spec);
        external::check(&mut checker, spec, external);
        return checker.finish();
    }
    let written = spec;
    let spec = &spec.clone().scaled();
    domain::check(&mut checker, name, spec);
    replication::check(&mut checker, name, spec);
    storage::check(&mut checker, spec);
    routing::check(&mut checker, spec);
    pod::check(&mut checker, spec);
    containers::check(&mut checker, spec);
    features::check(&mut checker, spec);
    let mut findings = point_at_scale_field(checker.finish(), written);
    findings.extend(check_mail_sender(spec));
    findings.extend(check_suppliers(spec));
    findings.extend(check_scale(written));
    findings
}

/// The part of [`check_kanidm`] that stops only the mail sender.
pub fn check_mail_sender(spec: &KanidmSpec) -> Findings {
    let mut checker = Checker::default();
    mail::check(&mut checker, spec);
    checker.finish()
}

/// The part of [`check_kanidm`] that only keeps the servers from pulling from one external peer.
pub fn check_suppliers(spec: &KanidmSpec) -> Findings {
    let mut checker = Checker::default();
    replication::check_suppliers(&mut checker, spec);
    checker.finish()
}

/// Warns if `spec.replicas`, which `kubectl scale` sets, overrides a different count in the first group.
pub fn check_scale(spec: &KanidmSpec) -> Option<Finding> {
    let replicas = spec.replicas?;
    let first = spec.replica_groups.first().filter(|first| first.replicas != replicas)?;
    let problem = format!("{} has no effect while spec.replicas is {replicas}", first.replicas);
    let remedy = "Put the count that you want here, and remove spec.replicas, which `kubectl scale` sets";
    Some(Finding::warning(Rule::ValueIgnored, FIRST_COUNT, problem).remedy(remedy))
}

/// What the API server itself would refuse in the metadata of one of our resources.
pub fn check_metadata(meta: &ObjectMeta) -> Findings {
    let mut checker = Checker::default();
    checker.with_rule(Rule::NameInvalid, |checker| {
        checker.syntax("metadata.name", &meta.name, syntax::OBJECT_NAME);
        checker.syntax("metadata.namespace", &meta.namespace, syntax::DNS_LABEL);
    });
    if meta.name.is_none() && meta.generate_name.is_none() {
        checker.deny(Rule::NameInvalid, "metadata.name", "it is required", "Add it");
    }
    checker.labels("metadata.labels", meta.labels.as_ref());
    checker.annotations("metadata.annotations", meta.annotations.as_ref());
    checker.finish()
}

/// Moves findings on the first group's count to `spec.replicas` if that is set, since the count came from there.
fn point_at_scale_field(mut findings: Findings, spec: &KanidmSpec) -> Findings {
    for finding in findings.iter_mut().filter(|finding| spec.replicas.is_some() && finding.field == FIRST_COUNT) {
        "spec.replicas".clone_into(&mut finding.field);
    }
    findings
}
