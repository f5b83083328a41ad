//! Where the file of a restore is. No I/O.

use kaniward_api::{
    annotations::{self, DISASTER_RECOVERY},
    backup::{Phase, RestoreSpec},
    finding::quote,
    repository::RecordSpec,
    task::{Origin, Wanted},
};

use super::observe::Related;
use crate::{
    kanidm::state::{ClusterState, Node},
    operation::{Operation, Verdict, plan::Planner},
};

pub fn waiting_for(what: &str) -> Verdict {
    Verdict::At(Phase::Pending, format!("Waiting for {what}"))
}

/// The repository that gets the current data first, if one does.
pub fn safety_repository(spec: &RestoreSpec) -> Option<&str> {
    let safety =
        spec.safety_backup.as_ref().filter(|safety| safety.skip != Some(true) && spec.to_snapshot.is_none())?;
    Some(&safety.repository_ref.as_ref()?.name)
}

/// The repositories that the plan may ask about.
pub fn repositories(operation: &Operation, spec: &RestoreSpec, related: &Related) -> Vec<String> {
    let source = [
        operation.status.repository_name.as_ref(),
        spec.source.repository.as_ref().map(|source| &source.name),
        related.record.as_ref().map(|record| &record.repository_ref.name),
        related.backup.as_ref().and_then(|backup| backup.repository_name.as_ref()),
    ];
    source
        .into_iter()
        .flatten()
        .next()
        .map(String::as_str)
        .into_iter()
        .chain(safety_repository(spec))
        .map(str::to_owned)
        .collect()
}

/// Notes in the status where the file is, so that later phases need no other resource for that.
pub fn find(planner: &mut Planner<'_>, spec: &RestoreSpec, related: &Related) -> Result<(), Verdict> {
    let mut status = planner.plan.status.clone();
    if let Some(source) = &spec.source.claim {
        status.claim_name = Some(source.name.clone());
        status.file = Some(source.file_name.clone());
    } else if let Some(source) = &spec.source.repository {
        status.repository_name = Some(source.name.clone());
        status.backup_id.clone_from(&source.backup_id);
    } else if let Some(record) = &related.record {
        check_record(planner.operation, spec, record)?;
        status.repository_name = Some(record.repository_ref.name.clone());
        status.backup_id = Some(record.backup_id.clone());
    } else if let Some(source) = spec.source.named_backup() {
        let name = &source.name;
        let missing = || Verdict::Failed(format!("KanidmBackup {} does not exist", quote(name)));
        let backup = related.backup.clone().ok_or_else(missing)?;
        match backup.phase {
            Phase::Completed => status.contents = backup.contents,
            Phase::Failed => {
                return Err(Verdict::Failed(format!("KanidmBackup {name} has failed: {}", backup.message)));
            }
            _ => return Err(waiting_for(&format!("KanidmBackup {name} to complete"))),
        }
        status.claim_name = backup.claim_name;
        status.file = backup.file;
        status.repository_name = backup.repository_name;
        status.backup_id = backup.backup_id;
    } else {
        status.file = spec.source.local.as_ref().map(|local| local.file_name.clone());
    }
    if let Some(claim) = status.claim_name.as_ref().filter(|claim| planner.claim(claim).is_none()) {
        return Err(Verdict::Failed(format!("Claim {} does not exist", quote(claim))));
    }
    if let Some(name) = &status.repository_name {
        planner.repository(name)?;
    }
    planner.plan.status = status;
    Ok(())
}

/// As under Kaniop, the record of another Kanidm's backup needs consent.
fn check_record(operation: &Operation, spec: &RestoreSpec, record: &RecordSpec) -> Result<(), Verdict> {
    if record.kanidm_ref == spec.target_ref || annotations::is_true(&operation.object.metadata, DISASTER_RECOVERY) {
        return Ok(());
    }
    Err(Verdict::Failed(format!(
        "The backup was made of another Kanidm, {} with the uid {}. To restore it all the same, create the restore with the \
         annotation {DISASTER_RECOVERY}: \"true\"",
        quote(&record.kanidm_ref.name),
        quote(&record.kanidm_ref.uid)
    )))
}

/// Where a Job gets the file that [`find`] has noted.
pub fn origin(planner: &Planner<'_>, spec: &RestoreSpec, state: &ClusterState) -> Result<Origin, Verdict> {
    let status = &planner.operation.status;
    let file = status.file.clone().unwrap_or_default();
    if let Some(name) = &status.repository_name {
        let wanted = Wanted {
            domain: state.domain.clone(),
            id: status.backup_id.clone(),
            domain_uuid: state.pin.uuid.clone(),
            writer_uid: Some(spec.target_ref.uid.clone()),
            before: spec.source.repository.as_ref().and_then(|source| source.before.as_ref()?.parse().ok()),
            ..Wanted::default()
        };
        Ok(Origin::Repository(Box::new((planner.repository(name)?, wanted))))
    } else if status.claim_name.is_some() {
        Ok(Origin::File(file))
    } else {
        Ok(Origin::Kept(file, state.nodes.iter().filter(|node| node.report.is_ok()).map(Node::agent_address).collect()))
    }
}
