//! Backups and restores that come back from a cluster backup, without their status. Neither may run again.

use kaniward_api::{
    annotations::RUN,
    backup::{BackupSpec, Contents, Export, Phase, Run, VELERO_LABEL, is_copy},
    decode,
    layout::is_file_name,
    task::{Destination, Origin, Task},
};
use kube::ResourceExt;
use serde_json::json;

use super::{Operation, Verdict, backup::own_claim};
use crate::runtime::{Error, kube::Mode};

/// Notes in an annotation, which a cluster backup keeps, that this resource has run and what it wrote.
pub(super) async fn note_run(operation: &mut Operation<'_>) -> Result<(), Error> {
    let meta = &operation.object.metadata;
    let status = &operation.status;
    let stored = Run::of(meta);
    let has_export = !operation.is_restore() && status.phase == Phase::Completed;
    let export = has_export.then(|| Export {
        claim_name: status.claim_name.clone().unwrap_or_default(),
        file: status.file.clone().unwrap_or_default(),
        ldif_file: status.ldif_file.clone(),
        contents: status.contents.clone(),
    });
    let run = match (is_copy(meta), export) {
        (true, None) => return Ok(()),
        (true, export) => Run { export, ..stored.clone().unwrap_or_default() },
        (false, export) => Run { export, uid: operation.object.uid().unwrap_or_default() },
    };
    if stored.as_ref() != Some(&run) {
        let patch = json!({"metadata": {"uid": meta.uid, "annotations": {RUN: json!(run).to_string()}}});
        operation.object =
            operation.context.kube.merge(&operation.api(), &operation.name(), &patch, Mode::Real).await?;
    }
    Ok(())
}

/// Ends a copy. That of a backup leads to the file that the original wrote.
pub(super) async fn settle(operation: &mut Operation<'_>) -> Result<Verdict, Error> {
    let remedy = format!("To run it, create it anew without the label {VELERO_LABEL} and the annotation {RUN}");
    if operation.is_restore() {
        return Ok(Verdict::Failed(format!(
            "Nothing was changed: this is a copy of an earlier restore, which would roll the directory back. {remedy}"
        )));
    }
    match Run::of(&operation.object.metadata) {
        None => find_export(operation).await,
        Some(Run { export: Some(export), .. }) if is_file_name(&export.file) => {
            let status = &mut operation.status;
            status.claim_name = Some(export.claim_name);
            status.file = Some(export.file);
            status.ldif_file = export.ldif_file;
            status.contents = export.contents;
            Ok(recovered(operation))
        }
        Some(_) => Ok(Verdict::Failed(format!("This is a copy of a backup that had not completed. {remedy}"))),
    }
}

/// One that release 0.1 made has no annotation, so a Job looks for its file.
async fn find_export(operation: &mut Operation<'_>) -> Result<Verdict, Error> {
    let spec: BackupSpec = decode(&operation.object.data, "spec").unwrap_or_default();
    let claim = spec.claim_name.unwrap_or_else(|| own_claim(&operation.name()));
    let wait = |what: &str| {
        Ok(Verdict::At(Phase::Pending, format!("This is a copy of an earlier backup. Waiting for {what}")))
    };
    let Some((kanidm, _)) = operation.kanidm().await? else {
        return wait("its Kanidm to exist");
    };
    if !operation.has_claim(&claim).await? {
        return wait(&format!("claim {claim} to exist"));
    }
    let task = Task {
        kanidm: kanidm.name_any(),
        domain: kanidm.spec.domain.clone(),
        expected: Contents::default(),
        from: Origin::LastExport(operation.name()),
        to: Destination::Nowhere,
    };
    let verdict = operation.run_task(&operation.context.pass(&kanidm), &task, Some(&claim), None).await?;
    operation.status.claim_name = Some(claim);
    Ok(verdict.unwrap_or_else(|| recovered(operation)))
}

fn recovered(operation: &Operation<'_>) -> Verdict {
    let file = operation.status.file.as_deref().unwrap_or_default();
    let claim = operation.status.claim_name.as_deref().unwrap_or_default();
    let message =
        format!("Nothing was exported: this is a copy of an earlier backup, which wrote {file} to claim {claim}");
    Verdict::At(Phase::Completed, message)
}
