//! Taking the steps that only a restore has.

use kaniward_api::backup::RESTORE_FINALIZER;
use kaniward_client::agent::Order;
use serde_json::Value;

use super::plan::Step;
use crate::{
    kanidm::{Context, Pass, apply::steps::give_order, observe::Observed},
    operation::Operation,
    runtime::{Error, finalizers, kube::Mode},
};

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

pub async fn patch(context: &Context, operation: &Operation, patch: &Value) -> Result<(), Error> {
    let api = context.kube.untyped(operation.namespace(), &operation.resource);
    api.patch(&operation.name(), patch, Mode::Real).await.map(drop)
}
