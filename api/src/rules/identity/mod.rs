//! The rules on the four identity kinds that need only the object.

mod accounts;
mod common;
mod group;
mod oauth2;
#[cfg(test)]
mod tests;

use kube::core::ObjectMeta;
use serde_json::Value;

use super::{checker::Checker, syntax};
use crate::{
    Finding, Findings, Rule,
    annotations::{self, RESEND_REVISION, REVIVE},
    decode,
    finding::quote,
    identity::{IdentityStatus, Spec, Target, reserved},
    kanidm::IdentityPolicy,
    version::Minor,
};

/// Everything that is wrong with an identity. `version` is that of its Kanidm, if that is known.
pub fn check_identity(meta: &ObjectMeta, target: &Target, spec: &Spec, version: Option<Minor>) -> Findings {
    let mut check = Checker::default();
    let name = meta.name.as_deref().unwrap_or_default();
    check_target(&mut check, target, target.name_field(name));
    let revive = annotations::get(meta, REVIVE).map(str::to_owned);
    check.one_of(&format!("metadata.annotations[{REVIVE}]"), &revive, &["true", "false"]);
    if let Some(text) = annotations::get(meta, RESEND_REVISION).filter(|text| text.parse::<u32>().is_err()) {
        let field = format!("metadata.annotations[{RESEND_REVISION}]");
        check.warn(Rule::ValueIgnored, &field, format!("{} is not a whole number", quote(text)), "Use 1, 2 and so on");
    }
    if let Some(former) = spec.renamed_from() {
        check_rename(&mut check, target, &former);
    }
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

fn check_rename(check: &mut Checker, target: &Target, former: &String) {
    let field = "spec.renamedFrom";
    check.syntax(field, former, syntax::ENTRY_NAME);
    if *former == target.entry {
        check.invalid(field, "it is the name that the entry is to have", "Put the new name into spec.kanidmName");
    } else if reserved::is_reserved(former, &target.kanidm.name) || reserved::is_built_in(former) {
        let problem = format!("Kanidm or Kaniward depends on the name {}", quote(former));
        check.deny(Rule::EntryReserved, field, problem, "Remove it");
    }
}

/// Warns of each field that a change removes from a spec, and that stays in Kanidm all the same.
pub fn check_removed_fields(old: &Spec, new: &Spec, policy: IdentityPolicy) -> Findings {
    let warning = |field: &str, remedy: &str| {
        Finding::warning(Rule::FieldLeft, format!("spec.{field}"), "removing it changes nothing in Kanidm")
            .remedy(remedy)
    };
    let left = (&old.optional_fields() - &new.optional_fields()).into_iter().filter(|_| !policy.withdraws());
    let remedy = "Give it the value that you want, or set identityPolicy.omittedFields: Withdraw on the Kanidm";
    let lasting = (&old.lasting_fields() - &new.lasting_fields()).into_iter();
    left.map(|field| warning(field, remedy))
        .chain(lasting.map(|field| warning(field, "To end the access, disable the account or change its groups")))
        .collect()
}

/// Denies the changes that would point a resource at another entry, and abandon its own. The stored object and the new
/// spec are JSON, as they may not decode.
pub fn check_identity_transition(namespace: &str, name: &str, stored: &Value, new: &Value) -> Findings {
    let old = &stored["spec"];
    let status = decode::<IdentityStatus>(stored, "status").unwrap_or_default();
    let was = Target::of(namespace, name, old);
    let is = Target::of(namespace, name, new);
    let is_public = |spec: &Value| spec["public"] == true;
    let names =
        |spec: &Value, entry: &str| spec["renamedFrom"].as_str().is_some_and(|name| name.to_lowercase() == entry);
    // The second case is the revert of a rename.
    let is_rename = names(new, &was.entry) || names(old, &is.entry);
    // Correcting an invalid name loses nothing, unless Kaniop found an entry by it.
    let has_name = syntax::ENTRY_NAME.accepts(&was.entry) || status.has_entry();
    let put_back = "Put it back, or create a second resource";
    let rename = format!("To rename the entry, add renamedFrom: {}", quote(&was.entry));
    let changes = [
        ("spec.kanidmRef", was.kanidm != is.kanidm, was.kanidm.to_string(), put_back),
        ("spec.kanidmName", was.entry != is.entry && has_name && !is_rename, quote(&was.entry), rename.as_str()),
        ("spec.public", is_public(old) != is_public(new), is_public(old).to_string(), put_back),
    ];
    let finding = |(field, has_changed, was, remedy): (&str, bool, String, &str)| {
        let problem = format!("it cannot be changed from {was}, since that would be another entry");
        has_changed.then(|| Finding::error(Rule::EntryChanged, field, problem).remedy(remedy))
    };
    changes.into_iter().filter_map(finding).collect()
}
