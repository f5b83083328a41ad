//! The next step of a backup. No I/O.

use kaniward_api::{
    backup::{BackupSpec, Contents, Format, OperationStatus, Phase, Run},
    layout::is_file_name,
    names,
    task::{Destination, Origin, Task},
};
use kube::ResourceExt;

use crate::{
    kanidm::{plan::snapshots::filled_from, state::ClusterState},
    operation::{
        Operation, Verdict, copies,
        plan::{JobClaims, Lifetime, Planner, agent_address},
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
    let claim = archive_claim(planner.operation, spec);
    if spec.claim_name.is_none() {
        let Some(claim_spec) = spec.volume_claim_spec.clone().or_else(|| planner.servers_claim_spec()) else {
            return failed("The Kanidm has no claim template to go by. Set claimName or volumeClaimSpec");
        };
        planner.ensure_claim(&claim, claim_spec, Lifetime::Kept)?;
    } else if planner.claim(&claim).is_none() {
        return Ok(Verdict::At(Phase::Pending, format!("Waiting for claim {claim} to exist")));
    }

    let stem = names::export_stem(&planner.operation.name(), planner.operation.now);
    let status = &mut planner.plan.status;
    status.file = Some(format!("{stem}.json.gz"));
    status.ldif_file = (spec.format == Some(Format::Ldif)).then(|| format!("{stem}.ldif"));
    status.claim_name = Some(claim);
    status.pod_name = Some(node.name.clone());
    status.observed_target_uid = planner.kanidm.uid();
    status.contents.domain_uuid = state.pin.uuid.clone().unwrap_or_default();
    let phase = if uses_snapshot { Phase::Snapshotting } else { Phase::Exporting };
    Ok(Verdict::At(phase, format!("Backing {} up", node.name)))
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
    let file = status.file.unwrap_or_default();
    let claim = status.claim_name.unwrap_or_default();
    let clone = spec.volume_snapshot_class_name.as_ref().map(|_| clone_name(planner.operation));
    let from = match (&clone, state.nodes.iter().chain(&state.idle).find(|node| node.name == pod)) {
        (Some(_), _) => Origin::Clone,
        (None, Some(node)) => Origin::Server(agent_address(node)),
        (None, None) => return Ok(Verdict::Failed(format!("{pod} has gone"))),
    };
    let completed =
        Verdict::At(Phase::Completed, format!("{file} is on claim {claim}, and has passed a trial restore"));
    let task = Task {
        kanidm: planner.kanidm.name_any(),
        domain: state.domain.clone(),
        expected: Contents { domain_uuid: status.contents.domain_uuid, ..Contents::default() },
        from,
        to: Destination::File(file, status.ldif_file),
    };
    Ok(planner.run_task(task, JobClaims { archive: Some(claim), data: clone })?.unwrap_or(completed))
}

/// Leads a copy to the file that the original wrote. Nothing if release 0.1 made the original, which noted none.
pub fn end_copy_by_annotation(operation: &mut Operation) -> Option<Verdict> {
    let Some(export) = Run::of(&operation.object.metadata)?.export.filter(|export| is_file_name(&export.file)) else {
        return Some(Verdict::Failed(format!(
            "This is a copy of a backup that had not completed. {}",
            copies::remedy()
        )));
    };
    let status = &mut operation.status;
    status.claim_name = Some(export.claim_name);
    status.file = Some(export.file);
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
    let file = status.file.as_deref().unwrap_or_default();
    let claim = status.claim_name.as_deref().unwrap_or_default();
    let message =
        format!("Nothing was exported: this is a copy of an earlier backup, which wrote {file} to claim {claim}");
    Verdict::At(Phase::Completed, message)
}
