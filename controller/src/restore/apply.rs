//! Taking the steps that only a restore has.

use std::time::Duration;

use kaniward_api::backup::{Phase, RESTORE_FINALIZER};
use kaniward_client::agent::{Order, upload_id};
use serde_json::Value;

use super::plan::Step;
use crate::{
    kanidm::{Context, Pass, apply::steps::give_order, observe::Observed},
    operation::{Operation, observe},
    runtime::{Error, finalizers, kube::Mode},
};

const DISCARD_TIMEOUT: Duration = Duration::from_secs(10);

pub async fn step(pass: Pass<'_>, operation: &mut Operation, observed: &mut Observed, step: Step) -> Result<(), Error> {
    match step {
        Step::AddFinalizer => {
            patch(pass.context, operation, &finalizers::adding(&operation.object.metadata, RESTORE_FINALIZER)).await
        }
        Step::BackUp { node, domain_uuid, file } => {
            let order = Order::BackUp { domain_uuid, file: file.clone() };
            let made = give_order(pass, observed, &node, &order).await;
            made.map_err(|error| Error::Precondition(format!("Cannot back the current data up on {node}: {error}")))?;
            operation.status.safety_backup = Some(file);
            operation.status.database_mutation_started = Some(true);
            Ok(())
        }
        Step::Commit(pin) => observed.pin.write(pass, *pin).await,
    }
}

/// Removes the unencrypted files that a restore may have left on its server's volume, if that can be reached.
pub async fn discard_files(context: &Context, operation: &Operation) {
    let is_staged = operation.status.phase != Phase::Completed;
    let upload = operation.status.file.as_deref().and_then(upload_id).filter(|_| operation.status.claim_name.is_none());
    if !is_staged && upload.is_none() {
        return;
    }
    let discard = async {
        let target = observe::target(context, operation).await.ok()??;
        let observed = Box::pin(Observed::read(context.pass(&target.kanidm), operation.now)).await.ok()?;
        let agent = observed.node(operation.status.pod_name.as_ref()?).ok()?.agent().ok()?;
        if is_staged {
            agent.discard_staged(&context.kube).await.ok()?;
        }
        agent.delete_upload(&context.kube, upload?).await.ok()
    };
    tokio::time::timeout(DISCARD_TIMEOUT, Box::pin(discard)).await.ok();
}

pub async fn patch(context: &Context, operation: &Operation, patch: &Value) -> Result<(), Error> {
    let api = context.kube.untyped(operation.namespace(), &operation.resource);
    api.patch(&operation.name(), patch, Mode::Real).await.map(drop)
}
