//! Having the API server judge a new pod template before a StatefulSet gets it.
//!
//! Kubernetes before 1.34 stores a StatefulSet whose pods are invalid. A running server would then be deleted for a
//! successor that can never be created. The template of a Deployment is validated by every version.

use k8s_openapi::api::apps::v1::Deployment;
use kube::api::DynamicObject;
use serde_json::{Value, json};

use crate::{
    kanidm::{context::Pass, render::POD_HASH},
    runtime::{Error, kube::Mode},
};

/// Fails if `desired` has other pods than `live`, and they are invalid.
pub async fn check(pass: Pass<'_>, live: &DynamicObject, desired: &Value) -> Result<(), Error> {
    let hash = |set: &Value| set["spec"]["template"]["metadata"]["annotations"][POD_HASH].clone();
    if hash(&live.data) == hash(desired) {
        return Ok(());
    }
    let trial: Deployment = serde_json::from_value(as_deployment(desired))?;
    match pass.api().create(&trial, Mode::DryRun).await {
        Err(Error::Rejected(status)) if status.code < 500 && status.code != 429 => {
            // Any other refusal is about Deployments, such as that of a policy or a quota.
            let causes = status.details.iter().flat_map(|details| &details.causes);
            let faults = causes.filter(|cause| cause.field.starts_with("spec.template."));
            let faults: Vec<_> = faults.map(|cause| format!("{}: {}", cause.field, cause.message)).collect();
            if faults.is_empty() { Ok(()) } else { Err(Error::Precondition(faults.join(", "))) }
        }
        outcome => outcome.map(drop),
    }
}

/// A Deployment with the same pods, in which an empty volume stands in for each claim template.
fn as_deployment(set: &Value) -> Value {
    let spec = &set["spec"];
    let claims = spec["volumeClaimTemplates"].as_array().into_iter().flatten();
    let stand_ins = claims.map(|claim| json!({"name": claim["metadata"]["name"], "emptyDir": {}}));
    let own = spec["template"]["spec"]["volumes"].as_array().into_iter().flatten().cloned();
    let mut template = spec["template"].clone();
    template["spec"]["volumes"] = own.chain(stand_ins).collect();
    json!({"metadata": {"name": set["metadata"]["name"]}, "spec": {"selector": spec["selector"], "template": template}})
}
