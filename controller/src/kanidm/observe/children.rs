//! The children of a Kanidm as they exist: the objects of each kind that it renders, found by its labels.

use futures::future::try_join_all;
use k8s_openapi::api::{
    apps::v1::{Deployment, StatefulSet},
    core::v1::{ConfigMap, Secret, Service},
    networking::v1::Ingress,
    policy::v1::PodDisruptionBudget,
};
use kaniward_api::{
    Kanidm,
    names::{POD_NAME_LABEL, REPLICA_LABEL, selector},
};
use kube::{
    ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind},
};
use serde::de::DeserializeOwned;

use crate::{
    kanidm::{context::Pass, render::BUDGET},
    runtime::Error,
};

const GATEWAY_GROUP: &str = "gateway.networking.k8s.io";
const SECRET: &str = "Secret";
pub const SERVICE: &str = "Service";
const DEPLOYMENT: &str = "Deployment";

/// The children of one kind.
#[derive(Clone)]
pub struct ChildKind {
    pub resource: ApiResource,
    pub objects: Vec<DynamicObject>,
}

/// One item for each kind that the cluster serves.
#[derive(Clone)]
pub struct Children(pub Vec<ChildKind>);

impl Children {
    pub async fn read(pass: Pass<'_>) -> Result<Self, Error> {
        let mut resources = vec![
            ApiResource::erase::<ConfigMap>(&()),
            ApiResource::erase::<Service>(&()),
            ApiResource::erase::<Secret>(&()),
            ApiResource::erase::<StatefulSet>(&()),
            ApiResource::erase::<Deployment>(&()),
            ApiResource::erase::<Ingress>(&()),
            ApiResource::erase::<PodDisruptionBudget>(&()),
        ];
        resources.extend(gateway_resources(pass).await?);
        let read_kind = async |resource: ApiResource| {
            let names = pass.kanidm.names();
            let selector = match resource.kind.as_str() {
                DEPLOYMENT => selector(&names.mail_sender_labels()),
                // Only the published certificates are rendered. The other Secrets hold what cannot be made again.
                SECRET => format!("{},{REPLICA_LABEL}", names.selector()),
                // Ours must not stand beside one of the user's.
                BUDGET => String::new(),
                _ => names.selector(),
            };
            let objects = pass.untyped(&resource).list(&selector).await?;
            Ok::<_, Error>(ChildKind { resource, objects })
        };
        try_join_all(resources.into_iter().map(read_kind)).await.map(Self)
    }

    /// Reads those of the Gateway API again, which no watch reports on.
    pub async fn read_unwatched(&mut self, pass: Pass<'_>) -> Result<(), Error> {
        for kind in self.0.iter_mut().filter(|kind| kind.resource.group == GATEWAY_GROUP && !kind.objects.is_empty()) {
            kind.objects = pass.untyped(&kind.resource).list(&pass.kanidm.names().selector()).await?;
        }
        Ok(())
    }

    /// The StatefulSets, with whatever this pass has applied.
    pub fn stateful_sets(&self) -> Result<Vec<StatefulSet>, Error> {
        Ok(self.of_kind("StatefulSet").map(typed).collect::<Result<_, _>>()?)
    }

    /// The mail sender's Deployment.
    pub fn deployment(&self) -> Option<Deployment> {
        typed(self.of_kind(DEPLOYMENT).next()?).ok()
    }

    /// Every PodDisruptionBudget in the namespace.
    pub fn budgets(&self) -> Vec<PodDisruptionBudget> {
        self.of_kind(BUDGET).flat_map(typed).collect()
    }

    pub fn service(&self, name: &str) -> Option<Service> {
        typed(self.of_kind(SERVICE).find(|service| service.name_any() == name)?).ok()
    }

    /// A published certificate.
    pub fn secret(&self, name: &str) -> Option<Secret> {
        typed(self.of_kind(SECRET).find(|secret| secret.name_any() == name)?).ok()
    }

    /// A file of the pods' ConfigMap.
    pub fn mounted_file(&self, kanidm: &Kanidm, file: &str) -> Option<&str> {
        let name = kanidm.names().server_config();
        self.of_kind("ConfigMap").find(|map| map.name_any() == name)?.data["data"][file].as_str()
    }

    fn of_kind(&self, kind: &str) -> impl Iterator<Item = &DynamicObject> {
        self.0.iter().filter(move |each| each.resource.kind == kind).flat_map(|each| &each.objects)
    }
}

/// The pod that a Service selects, if it selects a single one.
pub fn active_server(service: &Service) -> Option<&String> {
    service.spec.as_ref()?.selector.as_ref()?.get(POD_NAME_LABEL)
}

pub fn replicas(set: Option<&StatefulSet>) -> i32 {
    set.and_then(|set| set.spec.as_ref()?.replicas).unwrap_or(0)
}

fn typed<K: DeserializeOwned>(object: &DynamicObject) -> Result<K, serde_json::Error> {
    serde_json::to_value(object).and_then(serde_json::from_value)
}

/// The Gateway API kinds that are served now: their CRDs may come and go while we run.
async fn gateway_resources(pass: Pass<'_>) -> Result<Vec<ApiResource>, Error> {
    let groups = pass.context.kube.api_groups().await?;
    let served = groups.into_iter().filter(|group| group.name == GATEWAY_GROUP).flat_map(|group| group.versions);
    let mut found: Vec<ApiResource> = vec![];
    // Versions are listed best first. The fields that we write are the same in these three.
    for version in
        served.filter(|version| ["v1", "v1beta1", "v1alpha3"].contains(&version.version.as_str())).collect::<Vec<_>>()
    {
        for resource in pass.context.kube.api_resources(&version.group_version).await? {
            let is_new = found.iter().all(|known| known.kind != resource.kind);
            if is_new && ["httproutes", "backendtlspolicies"].contains(&resource.name.as_str()) {
                let kind = GroupVersionKind::gvk(GATEWAY_GROUP, &version.version, &resource.kind);
                found.push(ApiResource::from_gvk_with_plural(&kind, &resource.name));
            }
        }
    }
    Ok(found)
}
