//! The objects of a KanidmRadiusServer: reading them, and making them match.

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{Pod, PodSpec, Secret, Service},
};
use kaniward_api::{annotations, names::selector, pods::has_ended, radius::RadiusSpec};
use kube::{
    Resource, ResourceExt,
    api::{ApiResource, DeleteParams, DynamicObject, ObjectMeta},
};
use secrecy::SecretString;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{
    Pass,
    inputs::Inputs,
    render::{self, CONFIG_FILE, CONTAINER, MANAGED_BY, ROTATION_REQUEST, TOKEN_ID, TOKEN_KEY, UID_LABEL},
};
use crate::runtime::{
    Error, apply,
    conditions::Blocker,
    failure::Failure,
    kube::Mode,
    owned::{Owned, has_owner},
    secrets,
};

const FIELD_MANAGER: &str = "kanidmradiusservers.kaniop.rs";

/// An API token that we hold.
#[derive(Clone)]
pub struct Credential {
    pub token: SecretString,
    pub token_id: String,
    /// The value of the annotation that it was issued for.
    pub rotation_request: Option<String>,
}

/// A Secret with a configuration.
pub struct Config {
    pub metadata: ObjectMeta,
    pub credential: Credential,
}

impl Config {
    fn of(secret: Secret) -> Option<Self> {
        let credential = Credential {
            token: secrets::credential(Some(&secret), TOKEN_KEY)?,
            token_id: annotations::get(&secret.metadata, TOKEN_ID)?.to_owned(),
            rotation_request: annotations::get(&secret.metadata, ROTATION_REQUEST).map(str::to_owned),
        };
        Some(Self { metadata: secret.metadata, credential })
    }
}

/// Those that have the resource's uid among their labels.
pub struct Children {
    pub deployment: Option<Deployment>,
    pub service: Option<Service>,
    pub configs: Vec<Config>,
    /// The pods that have not ended.
    pods: Vec<Pod>,
}

impl Children {
    pub async fn read(pass: &Pass<'_>) -> Result<Self, Error> {
        let kube = &pass.context.kube;
        let namespace = pass.namespace();
        let labels = selector(&render::selector(&pass.owner.uid));
        let own_name = |metadata: &ObjectMeta| metadata.name.as_ref() == Some(&pass.owner.name);
        let deployments = kube.namespaced::<Deployment>(namespace).list(&labels).await?;
        let services = kube.namespaced::<Service>(namespace).list(&labels).await?;
        let secrets = kube.namespaced::<Secret>(namespace).list(&labels).await?;
        let mut pods = kube.namespaced::<Pod>(namespace).list(&labels).await?;
        pods.retain(|pod| !has_ended(pod));
        let owned = secrets.into_iter().filter(|secret| has_owner(&secret.metadata, Some(&pass.owner.uid)));
        Ok(Self {
            deployment: deployments.into_iter().find(|deployment| own_name(&deployment.metadata)),
            service: services.into_iter().find(|service| own_name(&service.metadata)),
            configs: owned.filter_map(Config::of).collect(),
            pods,
        })
    }

    fn template(&self) -> Option<&PodSpec> {
        self.deployment.as_ref()?.spec.as_ref()?.template.spec.as_ref()
    }

    pub fn image(&self) -> Option<&str> {
        self.template()?.containers.iter().find(|container| container.name == CONTAINER)?.image.as_deref()
    }

    /// The configuration that new pods get.
    pub fn deployed(&self) -> Option<&Config> {
        let name = mounted_config(self.template()?)?;
        self.configs.iter().find(|config| config.metadata.name.as_ref() == Some(name))
    }

    pub fn has_pods(&self) -> bool {
        !self.pods.is_empty()
    }

    pub fn has_pod_with(&self, token_id: &str) -> bool {
        self.pods.iter().any(|pod| annotations::get(&pod.metadata, TOKEN_ID) == Some(token_id))
    }

    /// Whether every pod has the deployed configuration, so that none will be made with another.
    pub fn has_rolled_out(&self) -> bool {
        let deployed = self.template().and_then(mounted_config);
        self.is_available() && self.pods.iter().all(|pod| pod.spec.as_ref().and_then(mounted_config) == deployed)
    }

    /// Whether the Deployment has all its pods, up to date and available.
    pub fn is_available(&self) -> bool {
        self.deployment.as_ref().is_some_and(|deployment| {
            let status = deployment.status.clone().unwrap_or_default();
            let wanted = deployment.spec.as_ref().and_then(|spec| spec.replicas);
            status.observed_generation == deployment.metadata.generation
                && [status.replicas, status.updated_replicas, status.available_replicas] == [wanted; 3]
        })
    }

    /// Why a pod is not running, if one says.
    pub fn pod_fault(&self) -> Option<String> {
        self.pods.iter().find_map(|pod| {
            let mut statuses = pod.status.as_ref()?.container_statuses.iter().flatten();
            let waiting = statuses.find_map(|status| status.state.as_ref()?.waiting.as_ref()?.message.clone());
            Some(format!(
                "{}: {}",
                pod.name_any(),
                waiting.or_else(|| crate::kanidm::observe::pods::why_unscheduled(pod))?
            ))
        })
    }

    pub fn is_orphaned(&self) -> bool {
        self.deployment.as_ref().is_some_and(|deployment| deployment.owner_references().is_empty())
    }

    /// The Secret comes first, since it is the only place that has a new token.
    pub async fn apply(
        &mut self,
        pass: &Pass<'_>,
        spec: &RadiusSpec,
        inputs: &Inputs,
        credential: &Credential,
    ) -> Result<(), Failure> {
        let secret: Secret =
            serde_json::from_value(render::config(&pass.owner, spec, inputs, credential)?).map_err(Error::from)?;
        let name = secret.name_any();
        if self.configs.iter().all(|config| config.metadata.name != secret.metadata.name) {
            let stored = pass
                .context
                .kube
                .managing(FIELD_MANAGER)
                .namespaced(pass.namespace())
                .create(&secret, Mode::Real)
                .await?;
            self.configs.extend(Config::of(stored));
        }
        let deployment = render::deployment(&pass.owner, spec, inputs, &name, &credential.token_id);
        self.deployment = Some(apply_child(pass, deployment).await?);
        self.service = Some(apply_child(pass, render::service(&pass.owner, spec)).await?);
        Ok(())
    }

    pub async fn delete_unused_configs(&self, pass: &Pass<'_>) -> Result<(), Error> {
        let Some(deployed) = self.deployed().filter(|_| self.has_rolled_out()) else {
            return Ok(());
        };
        for config in self.configs.iter().filter(|config| config.metadata.uid != deployed.metadata.uid) {
            let api = pass.context.kube.namespaced::<Secret>(pass.namespace());
            api.delete(&config.metadata, DeleteParams::default()).await?;
        }
        Ok(())
    }

    pub async fn delete_deployment(&self, pass: &Pass<'_>) -> Result<(), Error> {
        let Some(deployment) = &self.deployment else {
            return Ok(());
        };
        let api = pass.context.kube.namespaced::<Deployment>(pass.namespace());
        api.delete(&deployment.metadata, DeleteParams::background()).await
    }
}

/// The name of the Secret from which a pod has its configuration.
fn mounted_config(pod: &PodSpec) -> Option<&String> {
    let sources = pod.volumes.iter().flatten().filter_map(|volume| volume.projected.as_ref()?.sources.as_ref());
    let mut secrets = sources.flatten().filter_map(|source| source.secret.as_ref());
    // Without items it has every key, and no other Secret of the volume can do without them.
    let config = secrets
        .find(|secret| secret.items.as_ref().is_none_or(|items| items.iter().any(|item| item.path == CONFIG_FILE)));
    config.map(|secret| &secret.name)
}

async fn apply_child<K: Resource<DynamicType = ()> + DeserializeOwned>(
    pass: &Pass<'_>,
    object: Value,
) -> Result<K, Failure> {
    let resource = ApiResource::erase::<K>(&());
    let api = pass.context.kube.untyped(pass.namespace(), &resource);
    let name = pass.owner.name.clone();
    // A cluster backup brings it back with our labels, and without an owner.
    let is_ours = |found: &ObjectMeta| {
        let manager = found.labels.as_ref().and_then(|labels| labels.get(MANAGED_BY.0));
        let is_left_over = found.owner_references.iter().flatten().next().is_none()
            && manager.is_some_and(|name| name == MANAGED_BY.1);
        has_owner(found, Some(&pass.owner.uid)) || is_left_over
    };
    let stored = api.get(&name).await?;
    let target = Owned::verify(name, stored, is_ours)
        .map_err(|taken| Blocker::new("ChildRejected", taken.message(&resource.kind, "this resource's")))?;
    // The selector of a Deployment cannot be edited, and names the uid of the earlier resource.
    let is_inherited = |stored: &&DynamicObject| {
        stored.data["spec"]["selector"]["matchLabels"][UID_LABEL].as_str().is_some_and(|uid| uid != pass.owner.uid)
    };
    if let Some(inherited) = target.stored().filter(is_inherited) {
        api.delete(&inherited.metadata, DeleteParams::background()).await?;
    }
    let stored = apply::if_changed(&api, &target, FIELD_MANAGER, object).await?;
    Ok(serde_json::from_value(json!(stored)).map_err(Error::from)?)
}

#[cfg(test)]
pub mod tests {
    use super::*;
    use crate::testing::from_json;

    /// A Secret that is named after its token.
    pub fn config(token_id: &str, request: Option<&str>) -> Config {
        let credential = Credential {
            token: "".into(),
            token_id: token_id.to_owned(),
            rotation_request: request.map(str::to_owned),
        };
        Config { metadata: from_json(json!({"name": token_id})), credential }
    }

    /// An available Deployment, whose pods have these tokens.
    pub fn children(stored: &[&str], deployed: &str, pods: &[&str]) -> Children {
        let pod = |token_id: &str| {
            let source = json!({"secret": {"name": token_id, "items": [{"key": CONFIG_FILE, "path": CONFIG_FILE}]}});
            let spec = json!({"volumes": [{"projected": {"sources": [source]}}]});
            json!({"metadata": {"annotations": {TOKEN_ID: token_id}}, "spec": spec})
        };
        Children {
            deployment: Some(from_json(json!({"spec": {"template": pod(deployed)}}))),
            service: None,
            configs: stored.iter().map(|token_id| config(token_id, None)).collect(),
            pods: pods.iter().map(|token_id| from_json(pod(token_id))).collect(),
        }
    }
}
