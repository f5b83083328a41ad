//! The rules on a KanidmBackup and a KanidmRestore.

use std::ops::RangeInclusive;

use jiff::Timestamp;
use kube::{
    ResourceExt,
    core::{DynamicObject, ObjectMeta},
};
use serde_json::Value;

use super::{checker::Checker, storage::check_claim, syntax};
use crate::{
    Finding, Findings, KanidmSpec, Rule,
    annotations::{self, BREAK_GLASS, DISASTER_RECOVERY},
    backup::{BackupSpec, Format, Phase, RepositorySource, RestoreSpec, is_copy},
    decode,
    finding::quote,
    kanidm::Direction,
    layout::{DATA_VOLUME, is_file_name},
};

/// Its Job is named after it, and a Job's name must fit into a label value.
const MAX_NAME: usize = 56;
const TIMEOUT: RangeInclusive<i64> = 1..=86_400;

fn check_common(name: &str, target: &String, timeout: Option<i64>) -> Checker {
    let mut check = Checker::default();
    if name.len() > MAX_NAME {
        let remedy = format!("Use at most {MAX_NAME} characters");
        check.deny(Rule::NameTooLong, "metadata.name", "its Job could not be named after it", remedy);
    }
    check.syntax("spec.targetRef.name", target, syntax::OBJECT_NAME);
    check.range("spec.timeoutSeconds", timeout, TIMEOUT);
    check
}

/// Everything that is wrong with a KanidmBackup called `name`.
pub fn check_backup(name: &str, spec: &BackupSpec) -> Findings {
    let mut check = check_common(name, &spec.target_ref.name, spec.timeout_seconds);
    check.syntax("spec.claimName", &spec.claim_name, syntax::OBJECT_NAME);
    check.syntax("spec.volumeSnapshotClassName", &spec.volume_snapshot_class_name, syntax::OBJECT_NAME);
    if spec.claim_name.as_ref().is_some_and(|claim| claim.starts_with(DATA_VOLUME)) {
        check.invalid("spec.claimName", "a backup on a server's own claim would be lost with it", "Name another");
    }
    if let Some(repository) = &spec.repository_ref {
        check.syntax("spec.repositoryRef.name", &repository.name, syntax::OBJECT_NAME);
        let only_for_claims = [
            ("spec.claimName", spec.claim_name.is_some()),
            ("spec.volumeClaimSpec", spec.volume_claim_spec.is_some()),
            ("spec.format", spec.format == Some(Format::Ldif)),
        ];
        for (field, _) in only_for_claims.into_iter().filter(|(_, is_set)| *is_set) {
            check.invalid(field, "it is for a claim, and repositoryRef is set", "Remove one of them");
        }
    }
    match (&spec.volume_claim_spec, &spec.claim_name) {
        (Some(_), Some(_)) => check.invalid("spec.volumeClaimSpec", "claimName is set too", "Remove one of them"),
        (Some(claim), None) => check_claim(&mut check, "spec.volumeClaimSpec", Some(claim)),
        (None, _) => {}
    }
    check.finish()
}

/// Everything that is wrong with a KanidmRestore called `name`.
pub fn check_restore(name: &str, spec: &RestoreSpec) -> Findings {
    let mut check = check_common(name, &spec.target_ref.name, spec.timeout_seconds);
    let source = &spec.source;
    let sources = [
        ("local", source.local.is_some()),
        ("backup", source.backup.is_some()),
        ("claim", source.claim.is_some()),
        ("backupRef", source.backup_ref.is_some()),
        ("repository", source.repository.is_some()),
    ];
    check.exactly_one("spec.source", "a restore has one source", &sources);
    let mut deny_path = |field: &str, path: &str, remedy: &str| {
        check.deny(
            Rule::RestorePathInvalid,
            field,
            format!("{} is not a file inside the backup folder", quote(path)),
            remedy,
        );
    };
    if let Some(local) = source.local.as_ref().filter(|local| !is_file_name(&local.file_name)) {
        deny_path("spec.source.local.fileName", &local.file_name, "Use a name without a folder");
    }
    if let Some(claim) = source.claim.as_ref().filter(|claim| !claim.file_name.split('/').all(is_file_name)) {
        deny_path("spec.source.claim.fileName", &claim.file_name, "Use a path from the root of the volume, without ..");
    }
    check.syntax("spec.source.claim.name", source.claim.as_ref().map(|claim| &claim.name), syntax::OBJECT_NAME);
    check.syntax("spec.source.backup.name", source.backup.as_ref().map(|backup| &backup.name), syntax::OBJECT_NAME);
    let record = source.backup_ref.as_ref().map(|backup| &backup.name);
    check.syntax("spec.source.backupRef.name", record, syntax::OBJECT_NAME);
    if let Some(repository) = &source.repository {
        check_repository_source(&mut check, repository);
    }
    let safety = spec.safety_backup.as_ref().and_then(|safety| safety.repository_ref.as_ref());
    check.syntax("spec.safetyBackup.repositoryRef.name", safety.map(|safety| &safety.name), syntax::OBJECT_NAME);
    if let Some(snapshot) = &spec.to_snapshot {
        check.syntax("spec.toSnapshot.name", &snapshot.name, syntax::OBJECT_NAME);
        check.syntax(
            "spec.toSnapshot.volumeSnapshotClassName",
            &snapshot.volume_snapshot_class_name,
            syntax::OBJECT_NAME,
        );
    }
    check.finish()
}

fn check_repository_source(check: &mut Checker, source: &RepositorySource) {
    check.syntax("spec.source.repository.name", &source.name, syntax::OBJECT_NAME);
    let choices = [("backupId", source.backup_id.is_some()), ("before", source.before.is_some())];
    check.exactly_one("spec.source.repository", "it must lead to one backup", &choices);
    if let Some(id) = source.backup_id.as_ref().filter(|id| !syntax::is_uuid(id)) {
        let problem = format!("{} is not a backup's id", quote(id));
        check.invalid("spec.source.repository.backupId", problem, "`kaniward backups` lists them");
    }
    if let Some(time) = source.before.as_ref().filter(|time| time.parse::<Timestamp>().is_err()) {
        let problem = format!("{} is not a time with an offset", quote(time));
        check.invalid("spec.source.repository.before", problem, "Write it as 2026-03-14T09:00:00Z");
    }
}

/// Denies a restore that gives up a safeguard without saying why, and who agreed.
pub fn check_break_glass(meta: &ObjectMeta, spec: &RestoreSpec) -> Findings {
    let skips = spec.safety_backup.as_ref().is_some_and(|safety| safety.skip == Some(true));
    let cause = match (skips, annotations::is_true(meta, DISASTER_RECOVERY)) {
        (true, _) => "safetyBackup.skip",
        (_, true) => DISASTER_RECOVERY,
        _ => return vec![],
    };
    let missing =
        BREAK_GLASS.into_iter().filter(|key| annotations::get(meta, key).is_none_or(|text| text.trim().is_empty()));
    let finding = |key| {
        Finding::error(Rule::BreakGlassMissing, format!("metadata.annotations[{key}]"), format!("{cause} needs it"))
            .remedy("Add it, with any text")
    };
    missing.map(finding).collect()
}

/// Why a restore cannot be made into the Kanidm `target`, which is JSON as it may not decode.
pub fn check_restore_target(spec: &RestoreSpec, target: &Value) -> Findings {
    let mut check = Checker::default();
    let uid = target["metadata"]["uid"].as_str().unwrap_or_default();
    let mut deny =
        |field: &str, problem: String, remedy: &str| check.deny(Rule::RestoreTargetInvalid, field, problem, remedy);
    if spec.target_ref.uid != uid {
        let problem =
            format!("Kanidm {} has the uid {uid}, not {}", quote(&spec.target_ref.name), quote(&spec.target_ref.uid));
        deny("spec.targetRef.uid", problem, "If you mean this one, create a restore with that uid");
    }
    let Ok(kanidm) = decode::<KanidmSpec>(target, "spec") else {
        return check.finish();
    };
    if let Some(image) = spec.restore_image.as_ref().filter(|image| *image != kanidm.image()) {
        deny(
            "spec.restoreImage",
            format!("{} is not the target's image, {}", quote(image), kanidm.image()),
            "Leave it out",
        );
    }
    if kanidm.persistent_storage().is_none() {
        deny(
            "spec.targetRef",
            "the target has no persistent storage".to_owned(),
            "Give it storage.volumeClaimTemplate",
        );
    }
    let pulled = kanidm.external_nodes().iter().find(|peer| peer.direction != Some(Direction::AllowPull));
    if let Some(peer) = pulled.filter(|_| spec.to_snapshot.is_none()) {
        let problem =
            format!("the target pulls from the external peer {}, which would undo the restore", quote(&peer.name));
        deny("spec.targetRef", problem, "Remove its peers first, and have them join it afterwards");
    }
    check.finish()
}

/// Denies a restore while one of `others` is still restoring the same Kanidm. A restore to a snapshot leaves the Kanidm
/// alone, so it conflicts with none.
pub fn rival_restore<'a>(
    name: &str,
    spec: &RestoreSpec,
    others: impl IntoIterator<Item = &'a DynamicObject>,
) -> Option<Finding> {
    let conflicts = |other: &&DynamicObject| {
        let is_over = decode::<Phase>(&other.data["status"], "phase").is_ok_and(Phase::is_final);
        let theirs = decode::<RestoreSpec>(&other.data, "spec");
        !is_over
            && !is_copy(&other.metadata)
            && other.name_any() != name
            && theirs.is_ok_and(|theirs| theirs.target_ref == spec.target_ref && theirs.to_snapshot.is_none())
    };
    let other = others.into_iter().find(conflicts).filter(|_| spec.to_snapshot.is_none())?;
    let problem = format!("KanidmRestore {} has yet to finish with that Kanidm", quote(&other.name_any()));
    Some(Finding::error(Rule::RestoreInProgress, "spec.targetRef", problem).remedy("Wait for it, or delete it"))
}
