//! Our finalizer: putting it on, and what happens before it comes off.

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
    Api, CustomResourceExt, Resource, ResourceExt,
    api::{DeleteParams, DynamicObject},
    runtime::events::EventType,
};
use serde_json::json;

use super::{Pass, admin_secret::AdminSecret, children::Ownership, kanidms};
use crate::{
    identity::forget_departures,
    runtime::{
        Error,
        kube::{Kube, Mode, call, list},
    },
};

fn has_finalizer(object: &DynamicObject) -> bool {
    object.finalizers().iter().any(|finalizer| finalizer == FINALIZER)
}

/// Adds the finalizer and the instance id, if the object lacks them.
pub async fn enrol(kube: &Kube, namespace: &str, object: DynamicObject) -> Result<DynamicObject, Error> {
    let id = annotations::get(&object.metadata, INSTANCE_ID).map(str::to_owned);
    if has_finalizer(&object) && id.is_some() {
        return Ok(object);
    }
    let mut finalizers = object.finalizers().to_vec();
    finalizers.extend((!has_finalizer(&object)).then(|| FINALIZER.to_owned()));
    let annotations = json!({INSTANCE_ID: id.or(object.uid())});
    let patch = json!({"metadata": {"resourceVersion": object.resource_version(), "finalizers": finalizers, "annotations": annotations}});
    kube.merge(&kanidms(kube, namespace), &object.name_any(), &patch, Mode::Real).await
}

/// Lets a deleted Kanidm go. `pass` is absent if its spec does not decode, and then all is kept.
pub async fn release(
    kube: &Kube,
    namespace: &str,
    object: &DynamicObject,
    pass: Option<&Pass<'_>>,
) -> Result<(), Error> {
    if !has_finalizer(object) {
        return Ok(());
    }
    if let Some(pass) = pass {
        match clean_up(pass).await {
            // A refusal must not hold the deletion up, and keeping data is the safe way to fail.
            Err(error) if error.code().is_some_and(is_refusal) => {
                kube.event(&pass.kanidm.object_ref(&()), EventType::Warning, "CleanUpFailed", &error.to_string()).await;
            }
            other => other?,
        }
    }
    let others: Vec<_> = object.finalizers().iter().filter(|finalizer| *finalizer != FINALIZER).collect();
    let patch = json!({"metadata": {"resourceVersion": object.resource_version(), "finalizers": others}});
    match kube.merge(&kanidms(kube, namespace), &object.name_any(), &patch, Mode::Real).await {
        Err(error) if error.code() != Some(404) => Err(error),
        _ => Ok(()),
    }
}

/// A webhook may deny with any client error. These three only say to try again.
fn is_refusal(code: u16) -> bool {
    (400..500).contains(&code) && ![401, 408, 429].contains(&code)
}

/// Applies `whenDeleted`, and removes what speaks of the domain if no volume is left to hold it.
async fn clean_up(pass: &Pass<'_>) -> Result<(), Error> {
    let kube = pass.kube;
    let kanidm = pass.kanidm;
    let selector = pass.kanidm.names().selector();
    let set_api = kube.api::<StatefulSet>(pass.namespace);
    let claim_api = kube.api::<PersistentVolumeClaim>(pass.namespace);
    let sets = list(&set_api, &selector).await?;
    let claims = list(&claim_api, &selector).await?;
    let crd = call(Api::<CustomResourceDefinition>::all(kube.client.clone()).get_metadata(Kanidm::crd_name())).await?;

    // With `--cascade=orphan` the servers run on, and with the CRD nobody decided about this Kanidm.
    let is_orphaning = kanidm.finalizers().iter().any(|finalizer| finalizer == "orphan")
        || sets.iter().any(|set| Ownership::of(&set.metadata, kanidm) != Ownership::Ours);
    if is_orphaning
        || crd.metadata.deletion_timestamp.is_some()
        || annotations::is_true(&kanidm.metadata, annotations::PAUSED)
    {
        return Ok(());
    }

    let policy = kanidm.spec.persistent_volume_claim_retention_policy.as_ref();
    if policy.and_then(|policy| policy.when_deleted.as_deref()) == Some("Delete") {
        // The StatefulSets go first, or they would make the claims again.
        for set in &sets {
            kube.delete(&set_api, &set.name_any(), set.uid(), DeleteParams::background()).await?;
        }
        for claim in &claims {
            kube.delete(&claim_api, &claim.name_any(), claim.uid(), DeleteParams::default()).await?;
            pass.announce("ClaimDeleted", &format!("Deleted claim {}, as whenDeleted asks", claim.name_any())).await;
        }
    } else if !claims.is_empty() {
        return Ok(());
    }

    forget_departures(kube, &pass.key()).await?;
    let secrets = kube.api::<Secret>(pass.namespace);
    let name = kanidm.names().admin_secret();
    let admin = AdminSecret(call(secrets.get_opt(&name)).await?);
    match admin.0.as_ref().filter(|_| admin.is_made_for(kanidm)) {
        Some(secret) => kube.delete(&secrets, &name, secret.uid(), DeleteParams::default()).await,
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_denial_ends_the_clean_up_and_a_busy_api_server_does_not() {
        assert_eq!([400, 403, 422].map(is_refusal), [true; 3]);
        assert_eq!([401, 408, 429, 500].map(is_refusal), [false; 4]);
    }
}
