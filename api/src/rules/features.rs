//! Backups, namespace selectors and appearance.

use super::{
    checker::{Checker, POSITIVE},
    syntax,
};
use crate::{
    KanidmSpec, Rule,
    finding::quote,
    kanidm::{Backup, Bootstrap},
    layout::is_file_name,
    schedule::Schedule,
};

pub(super) fn check(check: &mut Checker, spec: &KanidmSpec) {
    for (field, selector) in spec.namespace_selectors() {
        check.selector(field, selector);
    }
    check.selector("spec.radiusServerNamespaceSelector", spec.radius_server_namespace_selector.as_ref());
    if let Some(backup) = &spec.backup {
        check_backup(check, backup, spec);
    }
    if let Some(bootstrap) = &spec.bootstrap {
        check_bootstrap(check, bootstrap, spec);
    }
    if let Some(snapshots) = &spec.snapshots {
        check.range("spec.snapshots.periodMinutes", snapshots.period_minutes, POSITIVE);
        check.range("spec.snapshots.snapshotsRetained", snapshots.snapshots_retained, POSITIVE);
        check.syntax(
            "spec.snapshots.volumeSnapshotClassName",
            &snapshots.volume_snapshot_class_name,
            syntax::OBJECT_NAME,
        );
        if snapshots.is_enabled() && spec.persistent_storage().is_none() {
            check.deny(
                Rule::BackupInvalid,
                "spec.snapshots",
                "only a claim has snapshots",
                "Use storage.volumeClaimTemplate alone",
            );
        }
    }
    if let Some(image) = spec.domain_appearance.as_ref().and_then(|look| look.image.as_ref()) {
        check.url("spec.domainAppearance.image.url", &image.url, &["https"]);
    }
}

fn check_bootstrap(check: &mut Checker, bootstrap: &Bootstrap, spec: &KanidmSpec) {
    let repository = bootstrap.repository_ref.as_ref().map(|repository| &repository.name);
    check.syntax("spec.bootstrap.repositoryRef.name", repository, syntax::OBJECT_NAME);
    if let Some(claim) = &bootstrap.claim {
        check.syntax("spec.bootstrap.claim.name", &claim.name, syntax::OBJECT_NAME);
        if spec.persistent_storage().is_none() {
            let problem = "each new pod would go back to the data on that claim";
            check.invalid("spec.bootstrap.claim", problem, "Use storage.volumeClaimTemplate");
        }
        if !claim.path().split('/').all(is_file_name) {
            let problem = format!("{} is not a path from the root of the volume", quote(claim.path()));
            check.invalid("spec.bootstrap.claim.path", problem, "Use one such as kanidm.db, without .. or a leading /");
        }
    } else if repository.is_none() {
        check.invalid("spec.bootstrap", "it names no source", "Set repositoryRef, claim or both");
    }
    if spec.upstream().is_some() {
        let problem = "the data is taken from the peer with automaticRefresh instead";
        check.warn(Rule::ValueIgnored, "spec.bootstrap", problem, "Remove one of them");
    }
}

fn check_backup(check: &mut Checker, backup: &Backup, spec: &KanidmSpec) {
    check.with_rule(Rule::BackupInvalid, |check| {
        if spec.persistent_storage().is_none() {
            check.invalid("spec.backup", "backups would be lost with the pod", "Use storage.volumeClaimTemplate alone");
        }
        check.range("spec.backup.versions", backup.versions, 1..=u32::MAX.into());
    });
    check.time_zone("spec.backup.timeZone", backup.time_zone.as_ref());
    if let Err(cause) = Schedule::parse(&backup.schedule) {
        check.deny(
            Rule::CronInvalid,
            "spec.backup.schedule",
            format!("{} is not a schedule: {cause}", quote(&backup.schedule)),
            "Use five fields such as \"0 3 * * *\", seven with seconds and year, or @hourly, @daily or @weekly",
        );
    }
}
