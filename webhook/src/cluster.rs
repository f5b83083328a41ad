//! The few things that rules read from the cluster. They are read live: a Secret may be
//! milliseconds old when the object that needs it arrives.

use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Secret};
use kaniward_api::{Finding, Kanidm, Rule, kaniop};
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, ListParams},
};
use serde_json::Value;

/// A request makes at most two reads in a row, and the API server waits 10 s for the answer.
const READ_TIMEOUT: Duration = Duration::from_secs(4);

/// A read that failed.
#[derive(Clone, Debug)]
pub struct Unreadable(pub String);

impl Unreadable {
    pub(crate) fn finding(&self, field: impl Into<String>, what: &str) -> Finding {
        let problem = format!("Kaniward could not read {what}: {}", self.0);
        Finding::error(Rule::ClusterUnreadable, field, problem).remedy("A retry may work")
    }
}

/// Where the rules look things up.
pub trait Cluster: Clone + Send + Sync + 'static {
    /// One Secret.
    fn secret(&self, namespace: &str, name: &str) -> impl Future<Output = Result<Option<Secret>, Unreadable>> + Send;
    /// As JSON, since a stored one may not decode.
    fn kanidm(&self, namespace: &str, name: &str) -> impl Future<Output = Result<Option<Value>, Unreadable>> + Send;
    /// A kind that the cluster does not serve has no objects.
    fn list(
        &self,
        kind: &ApiResource,
        namespace: &str,
    ) -> impl Future<Output = Result<Vec<DynamicObject>, Unreadable>> + Send;
    /// Whether persons have yet to reach their corrected CRD. The marker is in `namespace`.
    fn is_migration_pending(&self, namespace: &str) -> impl Future<Output = Result<bool, Unreadable>> + Send;
    /// Whether a namespace is being deleted.
    fn is_terminating(&self, namespace: &str) -> impl Future<Output = Result<bool, Unreadable>> + Send;
}

impl Cluster for Client {
    async fn secret(&self, namespace: &str, name: &str) -> Result<Option<Secret>, Unreadable> {
        in_time(Api::namespaced(self.clone(), namespace).get_opt(name)).await
    }

    async fn kanidm(&self, namespace: &str, name: &str) -> Result<Option<Value>, Unreadable> {
        let api = Api::<DynamicObject>::namespaced_with(self.clone(), namespace, &ApiResource::erase::<Kanidm>(&()));
        Ok(in_time(api.get_opt(name)).await?.map(|kanidm| serde_json::json!(kanidm)))
    }

    async fn list(&self, kind: &ApiResource, namespace: &str) -> Result<Vec<DynamicObject>, Unreadable> {
        let read = async {
            match Api::namespaced_with(self.clone(), namespace, kind).list(&ListParams::default()).await {
                Err(kube::Error::Api(status)) if status.code == 404 => Ok(vec![]),
                found => found.map(|list| list.items),
            }
        };
        in_time(read).await
    }

    async fn is_migration_pending(&self, namespace: &str) -> Result<bool, Unreadable> {
        let crds = Api::all(self.clone());
        let maps = Api::<ConfigMap>::namespaced(self.clone(), namespace);
        let params = ListParams::default().labels(&kaniop::migration_selector());
        let (legacy, markers) =
            tokio::try_join!(in_time(crds.get_opt(kaniop::LEGACY_CRD)), in_time(maps.list(&params)))?;
        let mut phases = markers.iter().filter_map(|marker| marker.data.as_ref()?.get("phase"));
        Ok(legacy.as_ref().is_some_and(kaniop::is_established) || phases.any(|phase| phase != "Completed"))
    }

    async fn is_terminating(&self, namespace: &str) -> Result<bool, Unreadable> {
        let namespace = in_time(Api::<Namespace>::all(self.clone()).get_metadata_opt(namespace)).await?;
        Ok(namespace.is_some_and(|namespace| namespace.metadata.deletion_timestamp.is_some()))
    }
}

async fn in_time<T>(read: impl Future<Output = kube::Result<T>>) -> Result<T, Unreadable> {
    match tokio::time::timeout(READ_TIMEOUT, read).await {
        Ok(Ok(value)) => Ok(value),
        Ok(Err(kube::Error::Api(status))) => Err(Unreadable(status.message)),
        Ok(Err(error)) => Err(Unreadable(error.to_string())),
        Err(_) => Err(Unreadable(format!("the API server did not answer within {READ_TIMEOUT:?}"))),
    }
}
