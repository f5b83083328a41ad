//! Moving the Service to another server.

use k8s_openapi::api::core::v1::Service;
use kaniward_api::names::POD_NAME_LABEL;
use kube::ResourceExt;
use serde_json::json;

use crate::runtime::{
    Error,
    kube::{Kube, Mode},
};

/// Makes a Service select another pod, unless it has changed since it was read.
pub async fn activate(kube: &Kube, service: &Service, pod: &str) -> Result<(), Error> {
    let api = kube.namespaced::<Service>(service.metadata.namespace.as_deref().unwrap_or_default());
    let patch = json!({
        "metadata": {"resourceVersion": service.resource_version()},
        "spec": {"selector": {POD_NAME_LABEL: pod}},
    });
    api.patch(&service.name_any(), &patch, Mode::Real).await.map(drop)
}
