//! The rules on the four identity kinds that need only the object.

mod accounts;
mod common;
mod group;
mod oauth2;
#[cfg(test)]
mod tests;

use kube::api::ObjectMeta;
use serde_json::Value;

use super::{checker::Checker, syntax};
use crate::{
    Finding, Findings, Rule,
    annotations::{self, REVIVE},
    decode,
    finding::quote,
    identity::{IdentityStatus, Spec, Target, reserved},
    version::Minor,
};

/// Everything that is wrong with an identity. `version` is that of its Kanidm, if that is known.
pub fn check_identity(meta: &ObjectMeta, target: &Target, spec: &Spec, version: Option<Minor>) -> Findings {
    let mut check = Checker::default();
    let name = meta.name.as_deref().unwrap_or_default();
    check_target(&mut check, target, target.name_field(name));
    let revive = annotations::get(meta, REVIVE).map(str::to_owned);
    check.one_of(&format!("metadata.annotations[{REVIVE}]"), &revive, &["true", "false"]);
    match spec {
        Spec::Person(spec) => accounts::check_person(&mut check, spec),
        Spec::Group(spec) => group::check(&mut check, spec),
        Spec::OAuth2Client(spec) => oauth2::check(&mut check, name, spec, version),
        Spec::ServiceAccount(spec) => accounts::check_service_account(&mut check, name, spec),
    }
    check.finish()
}

fn check_target(check: &mut Checker, target: &Target, field: &str) {
    check.syntax("spec.kanidmRef.name", &target.kanidm.name, syntax::OBJECT_NAME);
    check.syntax("spec.kanidmRef.namespace", &target.kanidm.namespace, syntax::DNS_LABEL);
    if !syntax::ENTRY_NAME.accepts(&target.entry) {
        let problem = format!("{} is not a valid name in Kanidm", quote(&target.entry));
        let remedy = format!("{}; spec.kanidmName sets it", syntax::ENTRY_NAME.remedy);
        check.deny(Rule::EntryNameInvalid, field, problem, remedy);
    } else if reserved::is_reserved(&target.entry, &target.kanidm.name) {
        let problem = format!("Kaniward itself depends on the entry {}", quote(&target.entry));
        check.deny(Rule::EntryReserved, field, problem, "Choose another name");
    }
}

/// Denies the changes that would point a resource at another entry, and abandon its own. The stored object and the new
/// spec are JSON, as they may not decode.
pub fn check_identity_transition(namespace: &str, name: &str, stored: &Value, new: &Value) -> Findings {
    let old = &stored["spec"];
    let status = decode::<IdentityStatus>(stored, "status").unwrap_or_default();
    let was = Target::of(namespace, name, old);
    let is = Target::of(namespace, name, new);
    let is_public = |spec: &Value| spec["public"] == true;
    let changes = [
        ("spec.kanidmRef", was.kanidm != is.kanidm, was.kanidm.to_string()),
        // Correcting an invalid name loses nothing, unless Kaniop found an entry by it.
        (
            "spec.kanidmName",
            was.entry != is.entry && (syntax::ENTRY_NAME.accepts(&was.entry) || status.has_entry()),
            quote(&was.entry),
        ),
        ("spec.public", is_public(old) != is_public(new), is_public(old).to_string()),
    ];
    let finding = |(field, has_changed, was): (&str, bool, String)| {
        let problem = format!("it cannot be changed from {was}, since that would be another entry");
        has_changed.then(|| {
            Finding::error(Rule::EntryChanged, field, problem).remedy("Put it back, or create a second resource")
        })
    };
    changes.into_iter().filter_map(finding).collect()
}
