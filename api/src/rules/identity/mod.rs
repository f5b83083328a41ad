//! The rules on the four identity kinds that need only the object.

mod accounts;
mod group;
mod oauth2;
#[cfg(test)]
mod tests;

use std::ops::RangeInclusive;

use kube::api::ObjectMeta;
use serde_json::Value;

use super::{
    check::{Checker, each},
    syntax,
};
use crate::{
    Finding, Findings, Rule,
    annotations::{self, REVIVE},
    decode,
    finding::quote,
    identity::{IdentityStatus, Rotation, Spec, Target, reserved},
    version::Minor,
};

const UINT: RangeInclusive<i64> = 0..=u32::MAX as i64;
/// What Kanidm takes. The gaps belong to the system and to systemd.
const GIDS: [RangeInclusive<i64>; 4] = [1000..=60_000, 60_578..=61_183, 65_520..=65_533, 65_536..=i32::MAX as i64];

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

/// Changes that would leave the entry behind. The stored object and the new spec are JSON, as they may not decode.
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

fn check_mail(check: &mut Checker, field: &str, mail: Option<&Vec<String>>) {
    for (field, address) in each(field, mail) {
        check.syntax(&field, address, syntax::ENTRY_MAIL);
    }
    check.unique(each(field, mail).map(|(field, address)| (field, address.to_lowercase())));
}

fn check_gid(check: &mut Checker, gid: Option<i64>) {
    if let Some(gid) = gid.filter(|gid| !GIDS.iter().any(|range| range.contains(gid))) {
        let remedy = "Use 1000 to 60000 or 65536 to 524287, or omit it";
        check.invalid("spec.posixAttributes.gidnumber", format!("Kanidm does not give out the id {gid}"), remedy);
    }
}

fn check_rotation(check: &mut Checker, field: &str, rotation: Option<Rotation>) {
    check.range(&format!("{field}.periodDays"), rotation.and_then(|rotation| rotation.period_days), 1..=*UINT.end());
}

/// The name of the resource goes into that of its Secret.
fn check_secret_name(check: &mut Checker, secret: &str) {
    if secret.len() > 253 {
        let problem = "the name of its Secret would have more than 253 characters";
        check.deny(Rule::NameTooLong, "metadata.name", problem, "Shorten it");
    }
}
