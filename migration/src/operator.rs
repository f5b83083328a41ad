//! Stopping Kaniop. If it saw a person go, it would delete the account.

use k8s_openapi::api::{apps::v1::Deployment, core::v1::Pod};
use kaniward_api::kaniop::{OPERATOR_PODS, is_kaniward, is_live_operator};
use kube::{Api, ResourceExt, core::Selector};
use serde_json::json;

use crate::{
    Error, Migration,
    cluster::{call, list, merge},
    error::refuse,
    marker::Marker,
};

pub const ORIGINAL_REPLICAS: &str = "originalReplicas";

/// Kaniop's live pods.
struct OperatorPods {
    /// Those of the Deployment that the user named.
    own: Vec<Pod>,
    /// Any others with Kaniop's labels.
    others: Vec<Pod>,
}

fn replicas(deployment: &Deployment) -> i32 {
    deployment.spec.as_ref().and_then(|spec| spec.replicas).unwrap_or(1)
}

impl Migration {
    fn deployments(&self) -> Api<Deployment> {
        Api::namespaced(self.client.clone(), &self.operator_namespace)
    }

    /// Fails if Kaniward's Deployment is to get the name of another. Its selector could not be changed.
    pub async fn check_name(&self, own_deployment: &str) -> Result<(), Error> {
        let taken = self.foreign_deployment(own_deployment).await?.map(|_| {
            format!("Deployment {own_deployment} is not Kaniward's. Remove nameOverride and fullnameOverride")
        });
        refuse("the upgrade would fail halfway", taken.as_slice())
    }

    pub(crate) async fn operator(&self) -> Result<Option<Deployment>, Error> {
        self.foreign_deployment(&self.operator_deployment).await
    }

    async fn foreign_deployment(&self, name: &str) -> Result<Option<Deployment>, Error> {
        let found = call("read Kaniop's Deployment", self.deployments().get_opt(name)).await?;
        Ok(found
            .filter(|deployment| !is_kaniward(deployment.spec.as_ref().and_then(|spec| spec.template.spec.as_ref()))))
    }

    async fn live_pods(&self, api: &Api<Pod>, selector: &str) -> Result<Vec<Pod>, Error> {
        let mut pods = list("Kaniop's pods", api, selector).await?;
        pods.retain(is_live_operator);
        Ok(pods)
    }

    async fn operator_pods(&self) -> Result<OperatorPods, Error> {
        let selector = self.operator().await?.and_then(|deployment| Selector::try_from(deployment.spec?.selector).ok());
        let own = match selector {
            Some(selector) => {
                self.live_pods(&Api::namespaced(self.client.clone(), &self.operator_namespace), &selector.to_string())
                    .await?
            }
            None => vec![],
        };
        let mut others = self.live_pods(&Api::all(self.client.clone()), OPERATOR_PODS).await?;
        others.retain(|other| own.iter().all(|pod| pod.uid() != other.uid()));
        Ok(OperatorPods { own, others })
    }

    /// Names each Kaniop that scaling the Deployment would not stop.
    pub(crate) async fn stray_operators(&self) -> Result<Vec<String>, Error> {
        let describe = |pod: Pod| {
            let namespace = pod.namespace().unwrap_or_default();
            let name = pod.name_any();
            format!(
                "Kaniop runs in pod {namespace}/{name}. Name its Deployment with --operator-deployment and --operator-namespace"
            )
        };
        Ok(self
            .operator_pods()
            .await?
            .others
            .into_iter()
            .filter(|pod| pod.metadata.deletion_timestamp.is_none())
            .map(describe)
            .collect())
    }

    pub(crate) async fn is_operator_stopped(&self) -> Result<bool, Error> {
        let OperatorPods { own, others } = self.operator_pods().await?;
        Ok(own.is_empty()
            && others.is_empty()
            && self.operator().await?.as_ref().is_none_or(|deployment| replicas(deployment) == 0))
    }

    pub(crate) async fn stop_operator(&self, marker: &mut Marker) -> Result<(), Error> {
        if let Some(count) = self.operator().await?.as_ref().map(replicas).filter(|count| *count > 0) {
            marker.set([(ORIGINAL_REPLICAS, count.to_string())]).await?;
            self.scale_operator(0).await?;
        }
        self.wait("Kaniop's pods to go. Does a self-healing sync scale it up again?", async || {
            self.is_operator_stopped().await
        })
        .await
    }

    pub(crate) async fn scale_operator(&self, count: i32) -> Result<(), Error> {
        if self.operator().await?.is_some_and(|deployment| replicas(&deployment) != count) {
            merge("scale", &self.deployments(), &self.operator_deployment, json!({"spec": {"replicas": count}}))
                .await?;
        }
        Ok(())
    }
}
