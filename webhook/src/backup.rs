//! The rules on backups, restores, and references to snapshots.

use kaniward_api::{
    Finding, Findings, KanidmSpec, Rule,
    backup::{self, BackupSpec, KanidmRestore, LATEST, RestoreSpec},
    decode,
    finding::quote,
    repository::is_record,
    rules::{
        check_backup, check_break_glass, check_record, check_restore, check_restore_target, rival_restore,
        syntax::OBJECT_NAME,
    },
};
use kube::api::{ApiResource, ObjectMeta};

use crate::{
    cluster::Cluster,
    review::{Kind, Operation, Request},
};

pub async fn validate(
    request: &Request,
    kind: Kind,
    meta: &ObjectMeta,
    cluster: &impl Cluster,
) -> Result<Findings, Finding> {
    if request.operation == Operation::Update {
        let problem = "it cannot be changed, since this runs only once";
        let changed = Finding::error(Rule::SpecChanged, "spec", problem).remedy("Create another, with a new name");
        return Ok(Vec::from_iter((request.object["spec"] != request.old_object["spec"]).then_some(changed)));
    }
    if kind == Kind::Backup && is_record(&request.object["spec"]) {
        return Ok(check_record(&decode(&request.object, "spec")?));
    }
    if kind == Kind::Backup {
        return Ok(check_backup(request.name(), &decode::<BackupSpec>(&request.object, "spec")?));
    }
    let spec: RestoreSpec = decode(&request.object, "spec")?;
    let mut findings = check_restore(request.name(), &spec);
    findings.extend(check_break_glass(meta, &spec));
    if !findings.is_empty() {
        return Ok(findings);
    }
    // A copy never runs, so it conflicts with no other restore. Denying it would only fail the restore of the cluster.
    if backup::is_copy(meta) {
        let problem = "it is a copy of an earlier restore, and will not run";
        let remedy = "To restore again, create one without its labels and annotations";
        return Ok(vec![Finding::warning(Rule::ValueIgnored, "metadata", problem).remedy(remedy)]);
    }
    let name = &spec.target_ref.name;
    let restores = ApiResource::erase::<KanidmRestore>(&());
    let (target, others) =
        tokio::join!(cluster.kanidm(&request.namespace, name), cluster.list(&restores, &request.namespace));
    let others = others.map_err(|unreadable| unreadable.finding("spec.targetRef", "the other restores"))?;
    findings.extend(rival_restore(request.name(), &spec, &others).map(|finding| request.warn_if_dry_run(finding)));
    // These only warn: a finished restore that is applied again, to another cluster, must not block its sync.
    match target {
        Ok(Some(target)) => {
            findings.extend(check_restore_target(&spec, &target).into_iter().map(Finding::into_warning));
        }
        Ok(None) => {
            let problem = format!("Kanidm {} does not exist", quote(name));
            findings.push(
                Finding::warning(Rule::RestoreTargetInvalid, "spec.targetRef.name", problem)
                    .remedy("The restore will fail"),
            );
        }
        Err(_) => {}
    }
    Ok(findings)
}

/// Only a new reference is checked: the snapshot may well be deleted once the cluster runs.
pub async fn check_snapshot(
    request: &Request,
    spec: &KanidmSpec,
    old: Option<&KanidmSpec>,
    cluster: &impl Cluster,
) -> Option<Finding> {
    const FIELD: &str = "spec.storage.volumeClaimTemplate.spec.dataSource";
    let is_new = |name: &&str| {
        *name != LATEST && OBJECT_NAME.accepts(name) && old.and_then(KanidmSpec::snapshot_source) != Some(name)
    };
    // A Kanidm that comes back from a cluster backup only gets a warning: it brings its volumes along, and the tool
    // that restores it does not try a second time.
    let is_restored = request.operation == Operation::Create
        && request.object["metadata"]["annotations"][kaniward_api::annotations::INSTANCE_ID].is_string();
    let name = spec.snapshot_source().filter(is_new)?;
    let finding = match cluster.list(&backup::snapshots(), &request.namespace).await {
        Ok(all) if all.iter().any(|snapshot| snapshot.metadata.name.as_deref() == Some(name)) => return None,
        Ok(_) => {
            let problem =
                format!("VolumeSnapshot {} does not exist in namespace {}", quote(name), quote(&request.namespace));
            Finding::error(Rule::SnapshotMissing, FIELD, problem).remedy(format!("Name one that does, or {LATEST}"))
        }
        Err(unreadable) => unreadable.finding(FIELD, "the snapshots"),
    };
    Some(if is_restored { finding.into_warning() } else { request.warn_if_dry_run(finding) })
}
