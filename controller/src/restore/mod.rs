//! The controller of KanidmRestores.
//!
//! It proves the file and hands it to a server, and only then writes the restore into the pin. The Kanidm's own
//! pass carries that out (`kanidm::plan::restore`), and this controller reports how far it is.

mod apply;
mod observe;
mod plan;
mod progress;
mod source;
#[cfg(test)]
mod tests;

use kaniward_api::{
    annotations::{self, PAUSED},
    backup::{Export, KanidmRestore, OperationStatus, Phase, RESTORE_FINALIZER},
    finding::quote,
    rules::{check_break_glass, check_restore},
};
use kaniward_metrics::METRICS;
use kube::api::ApiResource;

use crate::{
    kanidm::{
        Context,
        observe::{Observed, cluster_state},
        secrets::StoredPin,
    },
    operation::{
        self, Kind, Operation, Verdict, copies,
        plan::{Plan, Planner},
    },
    runtime::{Error, finalizers},
};

pub struct Restores;

impl Kind for Restores {
    const CONTROLLER: &str = "kanidm-restore";

    fn resource() -> ApiResource {
        ApiResource::erase::<KanidmRestore>(&())
    }

    fn count_outcome(result: &'static str, has_happened: bool) {
        METRICS.kanidm_restore_outcomes.count(&[("result", result)], has_happened);
    }

    fn export(_: &OperationStatus) -> Option<Export> {
        None
    }

    async fn advance(context: &Context, operation: &mut Operation) -> Result<Verdict, Error> {
        let spec = match operation.valid_spec(check_restore) {
            Ok(spec) => spec,
            Err(verdict) => return Ok(verdict),
        };
        if let Some(finding) = check_break_glass(&operation.object.metadata, &spec)
            .first()
            .filter(|_| operation.status.phase == Phase::Pending)
        {
            return Ok(Verdict::Failed(finding.to_string()));
        }
        // Every status that we write has `phaseSince`, so one without it is not ours.
        if operation.status.phase != Phase::Pending && operation.status.phase_since.is_none() {
            let other = context.other_operator.name();
            let cause =
                format!("{other} began this restore, and did not finish it. Check the data, and create a new one");
            return Ok(Verdict::Failed(cause));
        }
        let Some(target) = operation::observe::target(context, operation).await? else {
            return Ok(Verdict::Failed(format!("Kanidm {} does not exist", quote(&spec.target_ref.name))));
        };
        if let Some(verdict) = plan::check_target(operation, &spec, &target.object) {
            return Ok(verdict);
        }
        operation.status.observed_target_uid.clone_from(&target.kanidm.metadata.uid);

        let pass = context.pass(&target.kanidm);
        let mut observed = Box::pin(Observed::read(pass, operation.now)).await?;
        let state = cluster_state(pass.kanidm, &observed, operation.now)?;
        let related = observe::related(pass, operation, &spec, &target.object).await?;
        let claims = plan::claims(operation, &spec, &related);
        let repositories = source::repositories(operation, &spec, &related);
        let resources = operation::observe::resources(pass, operation, &claims, &repositories).await?;

        let mut planner = Planner::new(operation, pass.kanidm, &resources);
        let (verdict, step) = plan::decide(&mut planner, &spec, &state, &related)?;
        let Plan { actions, status } = planner.plan;
        operation.status = status;
        if let Some(step) = step {
            apply::step(pass, operation, &mut observed, step).await?;
        }
        operation::apply::actions(pass, operation, actions).await.map(|()| verdict)
    }

    async fn end_copy(_: &Context, _: &mut Operation) -> Result<Verdict, Error> {
        Ok(Verdict::Failed(format!(
            "Nothing was changed: this is a copy of an earlier restore, which would roll the directory back. {}",
            copies::remedy()
        )))
    }

    /// If no server was restored yet, all return to their data. That waits while the Kanidm is paused.
    async fn release(context: &Context, operation: &Operation) -> Result<bool, Error> {
        if !finalizers::has(&operation.object.metadata, RESTORE_FINALIZER) {
            return Ok(true);
        }
        if operation.status.database_mutation_started == Some(true)
            && let Some(target) = operation::observe::target(context, operation).await?
        {
            let pass = context.pass(&target.kanidm);
            let mut stored = StoredPin::read(pass).await?;
            if let Some(withdrawn) = plan::withdrawal(operation, &stored.pin) {
                if annotations::is_true(&target.kanidm.metadata, PAUSED) {
                    return Ok(false);
                }
                stored.write(pass, withdrawn).await?;
            }
        }
        Box::pin(apply::discard_files(context, operation)).await;
        let patch = finalizers::removing(&operation.object.metadata, RESTORE_FINALIZER);
        apply::patch(context, operation, &patch).await.map(|()| true)
    }
}
