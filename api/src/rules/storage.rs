//! Storage, and what depends on its kind.

use std::ops::RangeInclusive;

use k8s_openapi::api::core::v1::PersistentVolumeClaimSpec;
use kube::core::ObjectMeta;

use super::{
    checker::{Checker, each},
    syntax,
};
use crate::{KanidmSpec, Rule, backup::LATEST, kanidm::Storage, quantity};

/// Attaching a healthy volume to another node can fail for most of a minute.
const REPLACEMENT_DELAYS: RangeInclusive<i64> = 60..=i32::MAX as i64;
const USE_CLAIMS: &str = "Use storage.volumeClaimTemplate";

pub(super) fn check(check: &mut Checker, spec: &KanidmSpec) {
    if let Some(storage) = &spec.storage {
        check_sources(check, storage);
    }
    if spec.persistent_storage().is_none() {
        check_ephemeral(check, spec);
    }
    check.range("spec.replaceLostVolumeAfterSeconds", spec.replace_lost_volume_after_seconds, REPLACEMENT_DELAYS);
    if let Some(policy) = &spec.persistent_volume_claim_retention_policy {
        for (name, value) in [("whenDeleted", &policy.when_deleted), ("whenScaled", &policy.when_scaled)] {
            let field = format!("spec.persistentVolumeClaimRetentionPolicy.{name}");
            check.one_of(&field, value, &["Retain", "Delete"]);
        }
    }
}

fn check_sources(check: &mut Checker, storage: &Storage) {
    let kinds = [
        ("emptyDir", storage.empty_dir.is_some()),
        ("ephemeral", storage.ephemeral.is_some()),
        ("volumeClaimTemplate", storage.volume_claim_template.is_some()),
    ];
    let mut set = kinds.into_iter().filter_map(|(name, is_set)| is_set.then_some(name));
    if let Some(winner) = set.next() {
        for loser in set {
            let problem = format!("{loser} is set beside another kind of storage");
            check.deny(
                Rule::StorageAmbiguous,
                "spec.storage",
                problem,
                format!("Remove it or {winner}, which would win"),
            );
        }
    }

    if let Some(limit) = storage.empty_dir.as_ref().and_then(|dir| dir.size_limit.as_ref()) {
        check.quantity("spec.storage.emptyDir.sizeLimit", limit);
    }
    if let Some(ephemeral) = &storage.ephemeral {
        let template = ephemeral.volume_claim_template.as_ref();
        let metadata = template.and_then(|t| t.metadata.as_ref());
        let spec = template.map(|t| &t.spec);
        check_template(check, "spec.storage.ephemeral.volumeClaimTemplate", metadata, spec);
    }
    if let Some(template) = &storage.volume_claim_template {
        check_template(check, "spec.storage.volumeClaimTemplate", template.metadata.as_ref(), template.spec.as_ref());
        let name = template.snapshot().filter(|name| *name != LATEST).map(str::to_owned);
        check.syntax("spec.storage.volumeClaimTemplate.spec.dataSource.name", &name, syntax::OBJECT_NAME);
    }
}

fn check_template(
    check: &mut Checker,
    field: &str,
    metadata: Option<&ObjectMeta>,
    spec: Option<&PersistentVolumeClaimSpec>,
) {
    let at = |name: &str| format!("{field}.{name}");
    if let Some(metadata) = metadata {
        check.labels(&at("metadata.labels"), metadata.labels.as_ref());
        check.annotations(&at("metadata.annotations"), metadata.annotations.as_ref());
    }
    check_claim(check, &at("spec"), spec);
}

pub(super) fn check_claim(check: &mut Checker, field: &str, spec: Option<&PersistentVolumeClaimSpec>) {
    let at = |name: &str| format!("{field}.{name}");
    let spec = spec.cloned().unwrap_or_default();

    if spec.access_modes.as_ref().is_none_or(Vec::is_empty) {
        check.invalid(&at("accessModes"), "a claim needs an access mode", "Add ReadWriteOnce");
    }
    for (field, mode) in each(&at("accessModes"), &spec.access_modes) {
        check.one_of(&field, mode, &["ReadWriteOnce", "ReadWriteOncePod", "ReadWriteMany", "ReadOnlyMany"]);
    }
    let size_field = at("resources.requests.storage");
    match spec.resources.as_ref().and_then(|resources| resources.requests.as_ref()?.get("storage")) {
        Some(size) if quantity::value(size) != Some(0.0) => check.quantity(&size_field, size),
        _ => check.invalid(&size_field, "a claim needs a size", "Request one, such as 1Gi"),
    }
    check.one_of(&at("volumeMode"), &spec.volume_mode, &["Filesystem"]);
    // The empty name asks for a volume without a class.
    let class = spec.storage_class_name.as_ref().filter(|name| !name.is_empty());
    check.syntax(&at("storageClassName"), class, syntax::OBJECT_NAME);
    check.selector(&at("selector"), spec.selector.as_ref());
}

fn check_ephemeral(check: &mut Checker, spec: &KanidmSpec) {
    let remedy = format!("{USE_CLAIMS} for data that matters");
    check.warn(Rule::StorageEphemeral, "spec.storage", "every account is lost when the pod is", remedy);

    let mut deny = |field: &str, what: &str| {
        let problem = format!("{what} needs persistent storage");
        check.deny(Rule::ReplicationNeedsStorage, field, problem, format!("{USE_CLAIMS}, or run exactly one server"));
    };
    if spec.replica_groups.len() > 1 {
        deny("spec.replicaGroups", "more than one group");
    }
    for (field, group) in each("spec.replicaGroups", [&spec.replica_groups]) {
        if group.replicas == 0 || group.replicas > 1 {
            deny(&format!("{field}.replicas"), "a count other than 1");
        }
    }
    if !spec.external_nodes().is_empty() {
        deny("spec.externalReplicationNodes", "replication");
    }
}
