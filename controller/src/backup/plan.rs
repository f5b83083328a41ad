//! The next step of a backup. No I/O.

use kaniward_api::{
    backup::{BackupSpec, Contents, Export, Format, OperationStatus, Phase, Run},
    layout::is_file_name,
    names,
    task::{Destination, Origin, Reason, Task},
};
use kube::ResourceExt;

use crate::{
    kanidm::{observe::target::writer, plan::snapshots::filled_from, state::ClusterState},
    operation::{
        Operation, Verdict, copies,
        plan::{JobClaims, Lifetime, Planner},
    },
    runtime::Error,
};

/// The claim that the file is written to.
pub fn archive_claim(operation: &Operation, spec: &BackupSpec) -> String {
    spec.claim_name.clone().unwrap_or_else(|| format!("{}-backup", operation.name()))
}

/// The name of the snapshot of the server's volume, and of the claim that is filled from it.
pub fn clone_name(operation: &Operation) -> String {
    format!("{}-clone", operation.name())
}

pub fn decide(planner: &mut Planner<'_>, spec: &BackupSpec, state: &ClusterState) -> Result<Verdict, Error> {
    match planner.operation.status.phase {
        Phase::Pending => prepare(planner, spec, state),
        Phase::Snapshotting => clone_volume(planner, spec),
        _ => export(planner, spec, state),
    }
}

/// Chooses the server, the claim and the file. They are stored before anything is exported, so a retry uses the same.
fn prepare(planner: &mut Planner<'_>, spec: &BackupSpec, state: &ClusterState) -> Result<Verdict, Error> {
    let failed = |cause: &str| Ok(Verdict::Failed(cause.to_owned()));
    let Some(node) = state.backup_source() else {
        return Ok(Verdict::At(Phase::Pending, "Waiting for a Ready server with an agent".to_owned()));
    };
    let uses_snapshot = spec.volume_snapshot_class_name.is_some();
    if uses_snapshot && node.claim.is_none() {
        return failed("Ephemeral storage has no snapshots. Remove volumeSnapshotClassName");
    }
    let obstacle = match &spec.repository_ref {
        Some(repository) => planner.repository(&repository.name).err(),
        None => prepare_claim(planner, spec)?,
    };
    if let Some(verdict) = obstacle {
        return Ok(verdict);
    }
    let status = &mut planner.plan.status;
    status.repository_name = spec.repository_ref.as_ref().map(|repository| repository.name.clone());
    status.pod_name = Some(node.name.clone());
    status.observed_target_uid = planner.kanidm.uid();
    status.contents.domain_uuid = state.pin.uuid.clone().unwrap_or_default();
    let phase = if uses_snapshot { Phase::Snapshotting } else { Phase::Exporting };
    Ok(Verdict::At(phase, format!("Backing {} up", node.name)))
}

/// Returns the verdict if there is no claim to write to.
fn prepare_claim(planner: &mut Planner<'_>, spec: &BackupSpec) -> Result<Option<Verdict>, Error> {
    let claim = archive_claim(planner.operation, spec);
    if spec.claim_name.is_none() {
        let Some(claim_spec) = spec.volume_claim_spec.clone().or_else(|| planner.servers_claim_spec()) else {
            let cause = "The Kanidm has no claim template to go by. Set claimName or volumeClaimSpec";
            return Ok(Some(Verdict::Failed(cause.to_owned())));
        };
        planner.ensure_claim(&claim, claim_spec, Lifetime::Kept)?;
    } else if planner.claim(&claim).is_none() {
        return Ok(Some(Verdict::At(Phase::Pending, format!("Waiting for claim {claim} to exist"))));
    }
    let stem = names::export_stem(&planner.operation.name(), planner.operation.now);
    let status = &mut planner.plan.status;
    status.file = Some(format!("{stem}.json.gz"));
    status.ldif_file = (spec.format == Some(Format::Ldif)).then(|| format!("{stem}.ldif"));
    status.claim_name = Some(claim);
    Ok(None)
}

fn clone_volume(planner: &mut Planner<'_>, spec: &BackupSpec) -> Result<Verdict, Error> {
    let name = clone_name(planner.operation);
    let pod = planner.operation.status.pod_name.as_deref().unwrap_or_default();
    let class = spec.volume_snapshot_class_name.clone();
    let snapshot = match planner.ensure_snapshot(&name, names::claim(pod), class, Lifetime::Owned)? {
        Ok(snapshot) => snapshot,
        Err(verdict) => return Ok(verdict),
    };
    let claim = filled_from(planner.servers_claim_spec().unwrap_or_default(), snapshot);
    planner.ensure_claim(&name, claim, Lifetime::Owned)?;
    Ok(Verdict::At(Phase::Exporting, format!("Exporting from a clone of {pod}")))
}

fn export(planner: &mut Planner<'_>, spec: &BackupSpec, state: &ClusterState) -> Result<Verdict, Error> {
    let status = planner.operation.status.clone();
    let pod = status.pod_name.unwrap_or_default();
    let clone = spec.volume_snapshot_class_name.as_ref().map(|_| clone_name(planner.operation));
    let from = match (&clone, state.nodes.iter().chain(&state.idle).find(|node| node.name == pod)) {
        (Some(_), _) => Origin::Clone,
        (None, Some(node)) => Origin::Server(node.agent_address()),
        (None, None) => return Ok(Verdict::Failed(format!("{pod} has gone"))),
    };
    let domain_uuid = status.contents.domain_uuid;
    let to = match status.repository_name.as_deref().map(|name| planner.repository(name)) {
        Some(Ok(repository)) => {
            Destination::Repository(Box::new((repository, writer(planner.kanidm, domain_uuid.clone(), Reason::Manual))))
        }
        Some(Err(verdict)) => return Ok(verdict),
        None => Destination::File(status.file.unwrap_or_default(), status.ldif_file),
    };
    let task = Task {
        kanidm: planner.kanidm.name_any(),
        domain: state.domain.clone(),
        expected: Contents { domain_uuid, ..Contents::default() },
        from,
        to,
    };
    let verdict = planner.run_task(task, JobClaims { archive: status.claim_name, data: clone })?;
    let (what, preposition, place) = written(&planner.plan.status);
    Ok(verdict.unwrap_or(Verdict::At(
        Phase::Completed,
        format!("{what} is {preposition} {place}, and has passed a trial restore"),
    )))
}

/// What a backup wrote, and where that is.
fn written(status: &OperationStatus) -> (String, &'static str, String) {
    let text = |field: &Option<String>| field.clone().unwrap_or_default();
    match &status.repository_name {
        Some(repository) => (format!("Backup {}", text(&status.backup_id)), "in", format!("repository {repository}")),
        None => (text(&status.file), "on", format!("claim {}", text(&status.claim_name))),
    }
}

/// Leads a copy to the file that the original wrote. Nothing if release 0.1 made the original, which noted none.
pub fn end_copy_by_annotation(operation: &mut Operation) -> Option<Verdict> {
    let is_whole = |export: &Export| is_file_name(&export.file) || export.backup_id.is_some();
    let Some(export) = Run::of(&operation.object.metadata)?.export.filter(is_whole) else {
        return Some(Verdict::Failed(format!(
            "This is a copy of a backup that had not completed. {}",
            copies::remedy()
        )));
    };
    let status = &mut operation.status;
    if export.backup_id.is_some() {
        status.repository_name = operation.object.data["spec"]["repositoryRef"]["name"].as_str().map(str::to_owned);
        status.backup_id = export.backup_id;
    } else {
        status.claim_name = Some(export.claim_name);
        status.file = Some(export.file);
    }
    status.ldif_file = export.ldif_file;
    status.contents = export.contents;
    Some(copy_completed(status))
}

/// Has a Job look on the claim for the file that the original wrote.
pub fn end_copy_by_search(planner: &mut Planner<'_>, claim: String) -> Result<Verdict, Error> {
    if planner.claim(&claim).is_none() {
        return Ok(copy_waits_for(&format!("claim {claim}")));
    }
    let task = Task {
        kanidm: planner.kanidm.name_any(),
        domain: planner.kanidm.spec.domain.clone(),
        expected: Contents::default(),
        from: Origin::LastExport(planner.operation.name()),
        to: Destination::Nowhere,
    };
    planner.plan.status.claim_name = Some(claim.clone());
    let verdict = planner.run_task(task, JobClaims { archive: Some(claim), data: None })?;
    Ok(verdict.unwrap_or_else(|| copy_completed(&planner.plan.status)))
}

pub fn copy_waits_for(what: &str) -> Verdict {
    Verdict::At(Phase::Pending, format!("This is a copy of an earlier backup. Waiting for {what} to exist"))
}

fn copy_completed(status: &OperationStatus) -> Verdict {
    let (what, _, place) = written(status);
    Verdict::At(
        Phase::Completed,
        format!("Nothing was exported: this is a copy of an earlier backup, which wrote {what} to {place}"),
    )
}
