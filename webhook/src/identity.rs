//! The rules on identities. They read the index, and make no network call.

use std::sync::Arc;

use kaniward_api::{
    Finding, Findings, Rule,
    annotations::{self, RECORD},
    decode,
    finding::{excuse_existing, quote},
    identity::{DeletionPolicy, Kind, Spec, Target, UniqueValue, record::Record, reserved},
    kaniop::LEGACY_PLURAL,
    rules::{check_identity, check_identity_transition, check_removed_fields, decode_identity, markers::check_markers},
    tenancy::{self, Access},
};
use kaniward_index::{Identity, Index, Key};
use kube::api::ObjectMeta;

use crate::{
    Policy, capacity,
    review::{Operation, Request},
};

pub fn validate(request: &Request, kind: Kind, index: &Index, policy: &Policy) -> Findings {
    if request.resource.resource == LEGACY_PLURAL {
        let problem = "under the legacy CRD, Kaniop deletes the account with the resource";
        let remedy = "To keep accounts, move them with `kaniward migrate`, never by deleting and applying";
        return vec![Finding::warning(Rule::MigrationPending, "metadata.name", problem).remedy(remedy)];
    }
    if let Some(too_large) = capacity::check_group(request) {
        return vec![too_large];
    }
    let meta: ObjectMeta = match decode(request.subject(), "metadata") {
        Ok(meta) => meta,
        Err(error) => return vec![error.into()],
    };
    let target = Target::of(&request.namespace, request.name(), &request.subject()["spec"]);
    if request.operation == Operation::Delete {
        return Vec::from_iter(warn_if_kept(request, kind, &meta, &target));
    }
    let (spec, unknown_fields) = decode_identity(kind, &request.object);
    let mut findings = request.excuse_stored_fields(unknown_fields);
    match request.excuse_unchanged(spec) {
        Ok(spec) => findings.extend(check_spec(request, kind, &meta, &target, &spec, index)),
        Err(finding) => findings.push(finding),
    }
    findings.extend(policy.max_identities.and_then(|limit| capacity::check_total(request, index.weight(), limit)));
    findings
}

/// The rules for a create or an update.
fn check_spec(
    request: &Request,
    kind: Kind,
    meta: &ObjectMeta,
    target: &Target,
    spec: &Spec,
    index: &Index,
) -> Findings {
    let version = index.host(&target.kanidm).and_then(|host| host.version);
    let mut findings = check_identity(meta, target, spec, version);
    if request.operation == Operation::Create {
        // This may be the second half of a forced replace, and a denial would turn that into a loss.
        findings.extend(check_markers(meta).into_iter().map(Finding::into_warning));
        findings.extend(
            check_access_and_name(request, kind, target, index).into_iter().map(|found| request.warn_if_dry_run(found)),
        );
        findings.extend(check_unique(request, kind, target, spec, index));
        return findings;
    }

    let old = &request.old_object;
    let old_meta = decode(&request.old_object, "metadata").unwrap_or_default();
    let old_target = Target::of(&request.namespace, request.name(), &old["spec"]);
    let mut earlier = check_markers(&old_meta);
    if let Ok(old) = Spec::decode(kind, old) {
        earlier.extend(check_identity(&old_meta, &old_target, &old, version));
        findings.extend(check_removed_fields(&old, spec, index.policy(&target.kanidm)));
    }
    findings.extend(check_markers(meta));
    let mut findings = excuse_existing(findings, earlier);
    findings.extend(check_identity_transition(&request.namespace, request.name(), old, &request.object["spec"]));
    let soften =
        |found: Finding| if *target == old_target { found.into_warning() } else { request.warn_if_dry_run(found) };
    findings.extend(check_access_and_name(request, kind, target, index).into_iter().map(soften));
    findings.extend(check_unique(request, kind, target, spec, index));
    findings
}

/// Finds the mail addresses and POSIX ids that another resource has. One that this resource had already only warns.
fn check_unique(request: &Request, kind: Kind, target: &Target, spec: &Spec, index: &Index) -> Findings {
    // A namespace without access must not learn who has a value.
    if index.access(kind, &request.namespace, &target.kanidm) == Some(Access::None) {
        return vec![];
    }
    let key = Key::new(kind, &request.namespace, request.name());
    let check = |value: UniqueValue| {
        // One that Kanidm has refused may be the one that lost, and must not keep the winner from being replaced.
        let may_have_it = |holder: &Arc<Identity>| {
            !holder.is_terminating()
                && holder.target != *target
                && spec.renamed_from().as_ref() != Some(&holder.target.entry)
                && !holder.status.is_beaten()
                && !holder.status.is_refused()
        };
        let holder = index.other_holders(&key, &target.kanidm, &value).into_iter().find(may_have_it)?;
        let problem = format!("{holder} already has {}, and Kanidm allows it only once", value.text);
        let finding = Finding::error(Rule::ValueTaken, value.field, problem)
            .remedy("Choose another, or take it from there first");
        let was_there = Spec::decode(kind, &request.old_object)
            .is_ok_and(|old| old.unique_values().iter().any(|old| old.text == value.text));
        Some(if was_there { finding.into_warning() } else { request.warn_if_dry_run(finding) })
    };
    spec.unique_values().into_iter().filter_map(check).collect()
}

/// Whether the resource may have its entry. What already exists in Kanidm is checked later, by the reconciler.
fn check_access_and_name(request: &Request, kind: Kind, target: &Target, index: &Index) -> Findings {
    let namespace = &request.namespace;
    let field = target.name_field(request.name());
    let mut findings = vec![];
    match index.access(kind, namespace, &target.kanidm) {
        // Stop here, so that a namespace without access does not learn who has the name.
        Some(Access::None) => return vec![tenancy::not_selected(kind, namespace, target)],
        Some(Access::Own) if reserved::is_built_in(&target.entry) => findings.push(tenancy::built_in(field, target)),
        _ => {}
    }
    if index.host(&target.kanidm).is_none() {
        let problem = format!("Kanidm {} does not exist yet", target.kanidm);
        findings.push(
            Finding::warning(Rule::KanidmMissing, "spec.kanidmRef", problem).remedy("This resource waits for it"),
        );
    }
    let key = Key::new(kind, namespace, request.name());
    if let Some(holder) = index
        .other_requesters(&key, target)
        .into_iter()
        .find(|holder| !holder.is_terminating() && !holder.status.is_beaten())
    {
        let problem = format!("{holder} already has the name {} in Kanidm {}", quote(&target.entry), target.kanidm);
        findings
            .push(Finding::error(Rule::EntryNameTaken, field, problem).remedy("Choose another with spec.kanidmName"));
    }
    findings
}

fn warn_if_kept(request: &Request, kind: Kind, meta: &ObjectMeta, target: &Target) -> Option<Finding> {
    let record = Record::unverified(annotations::get(meta, RECORD)?)?;
    let (why, remedy) = match Spec::decode(kind, &request.old_object).ok()?.deletion_policy() {
        Some(DeletionPolicy::Retain) => return None,
        _ if reserved::is_built_in(&target.entry) => ("it is built in", "Undo its settings there if you need to"),
        None if !record.created => ("it was found there and not created", "deletionPolicy: Delete would delete it"),
        _ => return None,
    };
    let problem = format!("{} stays in Kanidm, since {why}", quote(&target.entry));
    Some(Finding::warning(Rule::EntryKept, "spec.deletionPolicy", problem).remedy(remedy))
}
