//! A KanidmBackup: Pending, Snapshotting if it has a class, Exporting.

use kaniward_api::{
    backup::{BackupSpec, Contents, Format, Phase},
    decode,
    finding::quote,
    names,
    rules::check_backup,
    task::{Destination, Origin, Task},
};

use kube::ResourceExt;

use super::{
    Operation, Target, Verdict, first_error,
    workshop::{agent_of, like_own},
};
use crate::{kanidm::snapshots, runtime::Error};

pub(super) async fn advance(operation: &mut Operation<'_>) -> Result<Verdict, Error> {
    let spec: BackupSpec = match decode(&operation.object.data, "spec") {
        Ok(spec) => spec,
        Err(error) => return Ok(Verdict::Failed(kaniward_api::Finding::from(error).to_string())),
    };
    if let Some(verdict) = first_error(check_backup(&operation.name(), &spec)) {
        return Ok(verdict);
    }
    let Some((kanidm, _)) = operation.kanidm().await? else {
        return Ok(Verdict::At(
            operation.status.phase,
            format!("Waiting for Kanidm {} to exist", quote(&spec.target_ref.name)),
        ));
    };
    let target = operation.target(&kanidm).await?;
    if operation.status.phase == Phase::Pending {
        prepare(operation, &spec, &target).await
    } else {
        export(operation, &spec, &target).await
    }
}

/// The claim of a backup that names none.
pub(super) fn own_claim(backup: &str) -> String {
    format!("{backup}-backup")
}

/// Chooses the server and the file.
async fn prepare(
    operation: &mut Operation<'_>,
    spec: &BackupSpec,
    Target { pass, state, .. }: &Target<'_>,
) -> Result<Verdict, Error> {
    let Some(node) = state.backup_source() else {
        return Ok(Verdict::At(Phase::Pending, "Waiting for a Ready server with an agent".to_owned()));
    };
    if spec.volume_snapshot_class_name.is_some() && node.claim.is_none() {
        return Ok(Verdict::Failed("Ephemeral storage has no snapshots. Remove volumeSnapshotClassName".to_owned()));
    }
    let own = own_claim(&operation.name());
    match (&spec.claim_name, spec.volume_claim_spec.clone().or_else(|| like_own(pass))) {
        (Some(claim), _) if !operation.has_claim(claim).await? => {
            return Ok(Verdict::At(Phase::Pending, format!("Waiting for claim {claim} to exist")));
        }
        (Some(_), _) => {}
        (None, Some(claim)) => operation.ensure_claim(pass, &own, claim, false).await?,
        (None, None) => {
            return Ok(Verdict::Failed(
                "The Kanidm has no claim template to go by. Set claimName or volumeClaimSpec".to_owned(),
            ));
        }
    }
    let stem = names::export_stem(&operation.name(), operation.now);
    let status = &mut operation.status;
    status.file = Some(format!("{stem}.json.gz"));
    status.ldif_file = (spec.format == Some(Format::Ldif)).then(|| format!("{stem}.ldif"));
    status.claim_name = Some(spec.claim_name.clone().unwrap_or(own));
    status.pod_name = Some(node.name.clone());
    status.observed_target_uid = pass.kanidm.uid();
    status.contents.domain_uuid = state.pin.uuid.clone().unwrap_or_default();
    let phase = if spec.volume_snapshot_class_name.is_some() { Phase::Snapshotting } else { Phase::Exporting };
    Ok(Verdict::At(phase, format!("Backing {} up", node.name)))
}

async fn export(
    operation: &mut Operation<'_>,
    spec: &BackupSpec,
    Target { pass, state, .. }: &Target<'_>,
) -> Result<Verdict, Error> {
    let status = operation.status.clone();
    let clone = format!("{}-clone", operation.name());
    let pod = status.pod_name.unwrap_or_default();
    let file = status.file.unwrap_or_default();
    let claim = status.claim_name.unwrap_or_default();
    if status.phase == Phase::Snapshotting {
        let snapshot = match operation
            .snapshot(pass, &clone, &names::claim(&pod), spec.volume_snapshot_class_name.as_ref(), true)
            .await?
        {
            Ok(snapshot) => snapshot,
            Err(verdict) => return Ok(verdict),
        };
        operation
            .ensure_claim(pass, &clone, snapshots::filled_from(like_own(pass).unwrap_or_default(), &snapshot), true)
            .await?;
        return Ok(Verdict::At(Phase::Exporting, format!("Exporting from a clone of {pod}")));
    }

    let clone = spec.volume_snapshot_class_name.as_ref().map(|_| clone.as_str());
    let from = match (clone, state.nodes.iter().chain(&state.idle).find(|node| node.name == pod)) {
        (Some(_), _) => Origin::Clone,
        (None, Some(node)) => Origin::Server(agent_of(node)),
        (None, None) => return Ok(Verdict::Failed(format!("{pod} has gone"))),
    };
    let task = Task {
        kanidm: pass.kanidm.name_any(),
        domain: state.domain.clone(),
        expected: Contents { domain_uuid: status.contents.domain_uuid, ..Contents::default() },
        from,
        to: Destination::File(file.clone(), status.ldif_file),
    };
    let verdict = operation.run_task(pass, &task, Some(&claim), clone).await?;
    Ok(verdict.unwrap_or_else(|| {
        Verdict::At(Phase::Completed, format!("{file} is on claim {claim}, and has passed a trial restore"))
    }))
}
