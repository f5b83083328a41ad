//! Our finalizer on a Kanidm: putting it on, and cleaning up before it comes off.

use k8s_openapi::{
    api::{
        apps::v1::StatefulSet,
        core::v1::{PersistentVolumeClaim, Secret},
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kaniward_api::{
    Kanidm,
    annotations::{self, INSTANCE_ID},
    names::FINALIZER,
};
use kube::{
    CustomResourceExt, ResourceExt,
    api::{DeleteParams, DynamicObject},
    runtime::events::EventType,
};
use serde_json::{Value, json};

use super::{
    context::{Context, Pass},
    plan::{
        deletion::{self, CleanUp},
        spec,
    },
    secrets::AdminSecret,
};
use crate::{
    identity::forget_departures,
    runtime::{Error, finalizers, kube::Mode},
};

/// Adds the finalizer and the instance id, if the object lacks them. `object` gets the id even if the write is
/// refused: every attempt chooses the same one, so the pass can go on with it.
pub async fn ensure(context: &Context, object: &mut DynamicObject) -> Result<(), Error> {
    let id = annotations::get(&object.metadata, INSTANCE_ID);
    if finalizers::has(&object.metadata, FINALIZER) && id.is_some() {
        return Ok(());
    }
    let id = id.or(object.metadata.uid.as_deref()).unwrap_or_default().to_owned();
    let mut changes = finalizers::adding(&object.metadata, FINALIZER);
    changes["metadata"]["annotations"] = json!({INSTANCE_ID: id});
    object.annotations_mut().insert(INSTANCE_ID.to_owned(), id);
    *object = patch(context, object, &changes).await?;
    Ok(())
}

/// Lets a deleted Kanidm go. If its spec does not decode, everything is kept.
pub async fn release(context: &Context, object: &DynamicObject) -> Result<(), Error> {
    if !finalizers::has(&object.metadata, FINALIZER) {
        return Ok(());
    }
    if let Ok(kanidm) = spec::typed(object) {
        let pass = context.pass(&kanidm);
        match clean_up(pass).await {
            Err(error) if deletion::gives_up_after(&error) => {
                pass.event(EventType::Warning, "CleanUpFailed", &error.to_string()).await;
            }
            other => other?,
        }
    }
    match patch(context, object, &finalizers::removing(&object.metadata, FINALIZER)).await {
        Err(error) if error.code() != Some(404) => Err(error),
        _ => Ok(()),
    }
}

async fn patch(context: &Context, object: &DynamicObject, patch: &Value) -> Result<DynamicObject, Error> {
    context.kanidms(&object.namespace().unwrap_or_default()).patch(&object.name_any(), patch, Mode::Real).await
}

async fn clean_up(pass: Pass<'_>) -> Result<(), Error> {
    let kube = &pass.context.kube;
    let selector = pass.kanidm.names().selector();
    let sets = pass.api::<StatefulSet>().list(&selector).await?;
    let claims = pass.api::<PersistentVolumeClaim>().list(&selector).await?;
    let crd = kube.cluster_wide::<CustomResourceDefinition>().get_metadata(Kanidm::crd_name()).await?;
    let is_crd_terminating = crd.is_none_or(|crd| crd.deletion_timestamp.is_some());

    match deletion::decide(pass.kanidm, &sets, !claims.is_empty(), is_crd_terminating) {
        CleanUp::Nothing => return Ok(()),
        CleanUp::Secrets => {}
        CleanUp::VolumesAndSecrets => {
            // The StatefulSets go first, or they would make the claims again.
            for set in &sets {
                pass.api::<StatefulSet>().delete(&set.metadata, DeleteParams::background()).await?;
            }
            for claim in &claims {
                pass.api::<PersistentVolumeClaim>().delete(&claim.metadata, DeleteParams::default()).await?;
                pass.announce("ClaimDeleted", &format!("Deleted claim {}, as whenDeleted asks", claim.name_any()))
                    .await;
            }
        }
    }
    forget_departures(kube, &pass.key()).await?;
    match AdminSecret::read(pass).await?.made_for(pass.kanidm) {
        Some(secret) => pass.api::<Secret>().delete(&secret.metadata, DeleteParams::default()).await,
        None => Ok(()),
    }
}
