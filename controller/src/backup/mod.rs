//! The controller of KanidmBackups: Pending, Snapshotting if it has a class, Exporting, Completed.
//!
//! This file observes and applies. `plan` decides, and `operation` writes the status.

mod plan;
#[cfg(test)]
mod tests;

use kaniward_api::{
    backup::{Export, KanidmBackup, OperationStatus, Phase},
    decode,
    finding::quote,
    rules::check_backup,
};
use kaniward_metrics::METRICS;
use kube::api::ApiResource;

use crate::{
    kanidm::{
        Context,
        observe::{Observed, cluster_state},
    },
    operation::{
        Kind, Operation, Verdict, apply, observe,
        plan::{Plan, Planner},
    },
    runtime::Error,
};

pub struct Backups;

impl Kind for Backups {
    const CONTROLLER: &str = "kanidm-backup";

    fn resource() -> ApiResource {
        ApiResource::erase::<KanidmBackup>(&())
    }

    fn count_outcome(result: &'static str, has_happened: bool) {
        METRICS.kanidm_backup_outcomes.count(&[("result", result)], has_happened);
    }

    fn export(status: &OperationStatus) -> Option<Export> {
        (status.phase == Phase::Completed).then(|| Export {
            claim_name: status.claim_name.clone().unwrap_or_default(),
            file: status.file.clone().unwrap_or_default(),
            ldif_file: status.ldif_file.clone(),
            backup_id: status.backup_id.clone(),
            contents: status.contents.clone(),
        })
    }

    async fn advance(context: &Context, operation: &mut Operation) -> Result<Verdict, Error> {
        let spec = match operation.valid_spec(check_backup) {
            Ok(spec) => spec,
            Err(verdict) => return Ok(verdict),
        };
        let Some(target) = observe::target(context, operation).await? else {
            let message = format!("Waiting for Kanidm {} to exist", quote(&spec.target_ref.name));
            return Ok(Verdict::At(operation.status.phase, message));
        };
        let pass = context.pass(&target.kanidm);
        let observed = Box::pin(Observed::read(pass, operation.now)).await?;
        let state = cluster_state(pass.kanidm, &observed, operation.now)?;
        let claims = [plan::archive_claim(operation, &spec), plan::clone_name(operation)];
        let repository = spec.repository_ref.as_ref().map(|repository| repository.name.clone());
        let resources = observe::resources(pass, operation, &claims, repository.as_slice()).await?;

        let mut planner = Planner::new(operation, pass.kanidm, &resources);
        let verdict = plan::decide(&mut planner, &spec, &state)?;
        let Plan { actions, status } = planner.plan;
        // The file's name has the time in it, so it is stored only once there is a claim for it.
        apply::actions(pass, operation, actions).await?;
        operation.status = status;
        Ok(verdict)
    }

    async fn end_copy(context: &Context, operation: &mut Operation) -> Result<Verdict, Error> {
        if let Some(verdict) = plan::end_copy_by_annotation(operation) {
            return Ok(verdict);
        }
        let Some(target) = observe::target(context, operation).await? else {
            return Ok(plan::copy_waits_for("its Kanidm"));
        };
        let pass = context.pass(&target.kanidm);
        let claim = plan::archive_claim(operation, &decode(&operation.object.data, "spec").unwrap_or_default());
        let resources = observe::resources(pass, operation, std::slice::from_ref(&claim), &[]).await?;

        let mut planner = Planner::new(operation, pass.kanidm, &resources);
        let verdict = plan::end_copy_by_search(&mut planner, claim)?;
        let Plan { actions, status } = planner.plan;
        operation.status = status;
        apply::actions(pass, operation, actions).await.map(|()| verdict)
    }

    /// A backup has no finalizer, since deleting it erases nothing.
    async fn release(_: &Context, _: &Operation) -> Result<bool, Error> {
        Ok(true)
    }
}
