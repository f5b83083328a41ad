//! Making the cluster's objects match the rendered ones.

use std::collections::HashMap;

use futures::future::try_join_all;
use k8s_openapi::api::{
    apps::v1::{Deployment, StatefulSet},
    core::v1::{ConfigMap, Secret, Service},
    networking::v1::Ingress,
    policy::v1::PodDisruptionBudget,
};
use kaniward_api::{
    GROUP, Kanidm, annotations,
    names::{FIELD_MANAGER, REPLICA_LABEL, selector},
};
use kaniward_certs::digest;
use kube::{
    Api, ResourceExt,
    api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ObjectMeta},
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{
    Pass,
    render::{CLAIM_TEMPLATE_HASH, Child},
};
use crate::runtime::{
    Error,
    kube::{Mode, call, list},
};

const GATEWAY_GROUP: &str = "gateway.networking.k8s.io";
const SECRET: &str = "Secret";
const SERVICE: &str = "Service";
const DEPLOYMENT: &str = "Deployment";

/// Whose an existing object is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ownership {
    Ours,
    /// It has our labels and no controller, as after a restore.
    Orphan,
    /// It belonged to a deleted Kanidm of the same name.
    Predecessor,
    Foreign,
}

impl Ownership {
    pub fn of(object: &ObjectMeta, kanidm: &Kanidm) -> Self {
        let controller = object.owner_references.iter().flatten().find(|owner| owner.controller == Some(true));
        let has_label =
            |(key, value): (String, String)| object.labels.as_ref().and_then(|labels| labels.get(&key)) == Some(&value);
        match controller {
            Some(owner) if Some(&owner.uid) == kanidm.metadata.uid.as_ref() => Self::Ours,
            Some(owner)
                if owner.api_version.starts_with(GROUP)
                    && owner.kind == "Kanidm"
                    && owner.name == kanidm.name_any() =>
            {
                Self::Predecessor
            }
            None if [kanidm.names().labels(), kanidm.names().mail_sender_labels()]
                .into_iter()
                .any(|labels| labels.into_iter().all(has_label)) =>
            {
                Self::Orphan
            }
            _ => Self::Foreign,
        }
    }
}

/// For each child, a digest of what was applied and what the API server made of it.
///
/// Comparing a rendering with a stored object would mean knowing every default and normalisation.
#[derive(Default)]
pub struct Applied(HashMap<String, String>);

fn fingerprint(desired: &Value, live: &DynamicObject) -> String {
    let meta = &live.metadata;
    let stored =
        json!([meta.uid, meta.labels, meta.annotations, meta.owner_references, live.data["spec"], live.data["data"]]);
    digest([desired.to_string(), stored.to_string()])
}

/// The objects of one kind that carry a Kanidm's labels.
struct Shelf {
    resource: ApiResource,
    api: Api<DynamicObject>,
    objects: Vec<DynamicObject>,
}

/// What could not be made to match.
#[derive(Default)]
pub struct Outcome {
    /// In the API server's words, where it gave any.
    pub failures: Vec<String>,
    /// Kinds that are wanted, but that the cluster does not serve.
    pub unserved: Vec<String>,
    pub changed: bool,
}

/// The children that exist.
pub struct Children(Vec<Shelf>);

impl Children {
    pub async fn read(pass: &Pass<'_>) -> Result<Self, Error> {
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
        let shelf = async |resource: ApiResource| {
            let api = Api::namespaced_with(pass.kube.client.clone(), pass.namespace, &resource);
            let names = pass.kanidm.names();
            let mut selector =
                if resource.kind == DEPLOYMENT { selector(&names.mail_sender_labels()) } else { names.selector() };
            // Only the published certificates are rendered. The other Secrets hold what cannot be made again.
            if resource.kind == SECRET {
                selector = format!("{selector},{REPLICA_LABEL}");
            }
            let objects = list(&api, &selector).await?;
            Ok::<_, Error>(Shelf { resource, api, objects })
        };
        try_join_all(resources.into_iter().map(shelf)).await.map(Self)
    }

    /// The StatefulSets, as they are after [`Self::sync`] if that has run.
    pub fn stateful_sets(&self) -> Result<Vec<StatefulSet>, Error> {
        Ok(self.of_kind("StatefulSet").map(typed).collect::<Result<_, _>>()?)
    }

    /// The mail sender's.
    pub fn deployment(&self) -> Option<Deployment> {
        typed(self.of_kind(DEPLOYMENT).next()?).ok()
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
        self.0.iter().filter(move |shelf| shelf.resource.kind == kind).flat_map(|shelf| &shelf.objects)
    }

    /// Applies `wanted` in order, then removes our children that are not among them.
    ///
    /// One rejected child does not hold up the others, and is never deleted for having been rejected.
    pub async fn sync(&mut self, pass: &Pass<'_>, wanted: &[Child], applied: &mut Applied) -> Outcome {
        let mut outcome = Outcome::default();
        let mut record = |kind: &str, name: &str, result: Result<bool, Error>| match result {
            Ok(changed) => outcome.changed |= changed,
            Err(error) => outcome.failures.push(format!("{kind} {name}: {error}")),
        };
        for child in wanted {
            match self.0.iter_mut().find(|shelf| shelf.resource.kind == child.kind) {
                Some(shelf) => record(child.kind, &child.name, shelf.apply(pass, child, applied).await),
                None => outcome.unserved.push(child.kind.to_owned()),
            }
        }
        for shelf in &self.0 {
            let kind = &shelf.resource.kind;
            for object in &shelf.objects {
                let name = object.name_any();
                let is_wanted = wanted.iter().any(|child| child.kind == kind && child.name == name);
                let is_ours = Ownership::of(&object.metadata, pass.kanidm) == Ownership::Ours;
                if !is_wanted && is_ours && object.metadata.deletion_timestamp.is_none() {
                    record(kind, &name, shelf.remove(pass, object, applied).await);
                }
            }
        }
        outcome
    }
}

fn typed<K: DeserializeOwned>(object: &DynamicObject) -> Result<K, serde_json::Error> {
    serde_json::to_value(object).and_then(serde_json::from_value)
}

impl Shelf {
    fn key(&self, name: &str) -> String {
        format!("{}/{name}", self.resource.kind)
    }

    /// Returns whether anything changed.
    async fn apply(&mut self, pass: &Pass<'_>, child: &Child, applied: &mut Applied) -> Result<bool, Error> {
        let mut desired = child.object.clone();
        desired["apiVersion"] = json!(self.resource.api_version);
        let live = match self.objects.iter().find(|object| object.name_any() == child.name) {
            Some(live) => Some(live.clone()),
            None => call(self.api.get_opt(&child.name)).await?,
        };
        let before = live.as_ref().map(|live| fingerprint(&desired, live));
        if let Some(live) = &live {
            if Ownership::of(&live.metadata, pass.kanidm) == Ownership::Foreign {
                return Err(Error::Precondition("it exists and is not this Kanidm's. Remove or rename it".to_owned()));
            }
            if live.metadata.deletion_timestamp.is_some() {
                return Err(Error::Precondition("it is being deleted, and will be created again".to_owned()));
            }
            if applied.0.get(&self.key(&child.name)) == before.as_ref() {
                return Ok(false);
            }
            let claim_template = desired["metadata"]["annotations"][CLAIM_TEMPLATE_HASH].as_str();
            if claim_template != annotations::get(&live.metadata, CLAIM_TEMPLATE_HASH) {
                return self.make_way(pass, live, desired).await;
            }
        }
        let mut request = desired.clone();
        // A failover may have moved the Service since it was read, and must not be undone.
        if let Some(live) = live.as_ref().filter(|_| child.kind == SERVICE) {
            request["metadata"]["resourceVersion"] = json!(live.resource_version());
        }
        let stored = match pass.kube.apply(&self.api, &child.name, FIELD_MANAGER, &request).await {
            Err(error) if error.code() == Some(409) && child.kind == SERVICE => return Ok(true),
            outcome => outcome?,
        };
        let after = fingerprint(&desired, &stored);
        let changed = before.as_ref() != Some(&after);
        applied.0.insert(self.key(&child.name), after);
        self.objects.retain(|object| object.name_any() != child.name);
        self.objects.push(stored);
        Ok(changed)
    }

    /// Neither a claim template nor Kaniop's way of managing pods can be edited, so the StatefulSet is made anew.
    async fn make_way(&mut self, pass: &Pass<'_>, live: &DynamicObject, desired: Value) -> Result<bool, Error> {
        // The API server validates first, so "already exists" means that it would take the new one.
        match pass.kube.put(&self.api, &serde_json::from_value(desired)?, Mode::DryRun).await {
            Err(error) if error.code() != Some(409) => return Err(error),
            _ => {}
        }
        pass.kube.delete(&self.api, &live.name_any(), live.uid(), DeleteParams::orphan()).await?;
        self.objects.retain(|object| object.uid() != live.uid());
        let note =
            format!("Recreating StatefulSet {}, which cannot be edited; its pods and claims stay", live.name_any());
        pass.announce("StatefulSetRecreated", &note).await;
        Ok(true)
    }

    async fn remove(&self, pass: &Pass<'_>, object: &DynamicObject, applied: &mut Applied) -> Result<bool, Error> {
        let name = object.name_any();
        pass.kube.delete(&self.api, &name, object.uid(), DeleteParams::background()).await?;
        applied.0.remove(&self.key(&name));
        pass.announce(
            "ChildRemoved",
            &format!("Removed {} {name}, which the spec no longer asks for", self.resource.kind),
        )
        .await;
        Ok(true)
    }
}

/// The Gateway API kinds that are served now: their CRDs may come and go while we run.
async fn gateway_resources(pass: &Pass<'_>) -> Result<Vec<ApiResource>, Error> {
    let groups = call(pass.kube.client.list_api_groups()).await?.groups;
    let served = groups.into_iter().filter(|group| group.name == GATEWAY_GROUP).flat_map(|group| group.versions);
    let mut found: Vec<ApiResource> = vec![];
    // Versions are listed best first. The fields that we write are the same in these three.
    for version in
        served.filter(|version| ["v1", "v1beta1", "v1alpha3"].contains(&version.version.as_str())).collect::<Vec<_>>()
    {
        for resource in call(pass.kube.client.list_api_group_resources(&version.group_version)).await?.resources {
            let is_new = found.iter().all(|known| known.kind != resource.kind);
            if is_new && ["httproutes", "backendtlspolicies"].contains(&resource.name.as_str()) {
                let kind = GroupVersionKind::gvk(GATEWAY_GROUP, &version.version, &resource.kind);
                found.push(ApiResource::from_gvk_with_plural(&kind, &resource.name));
            }
        }
    }
    Ok(found)
}
