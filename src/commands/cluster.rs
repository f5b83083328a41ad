//! Reaching the cluster as kubectl would, with errors that say what to do.

use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use kube::{
    Api, Client, Config, Resource,
    api::{ApiResource, DynamicObject},
    config::{KubeConfigOptions, Kubeconfig},
};
use tokio::time::{Instant, sleep};

use crate::cli::ClusterOptions;

/// How often a command that waits looks again.
const POLL: Duration = Duration::from_millis(500);

impl ClusterOptions {
    /// The cluster and the namespace that kubectl would use, or else those of this pod.
    pub async fn config(&self) -> anyhow::Result<Config> {
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        let mut config = match (&self.kubeconfig, &self.context) {
            (None, None) => Config::infer().await.context("cannot find a cluster: set KUBECONFIG, or run in a pod")?,
            (file, _) => {
                let stored = file.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from)?;
                let config = Config::from_custom_kubeconfig(stored, &options).await;
                config.context("cannot use that context; `kubectl config get-contexts` lists them")?
            }
        };
        if let Some(namespace) = &self.namespace {
            config.default_namespace.clone_from(namespace);
        }
        Ok(config)
    }

    /// A client that gives up soon, since a person is waiting.
    pub async fn client(&self) -> anyhow::Result<Client> {
        let mut config = self.config().await?;
        config.default_retry = false;
        config.connect_timeout = Some(Duration::from_secs(10));
        config.read_timeout = Some(Duration::from_mins(1));
        Ok(Client::try_from(config)?)
    }
}

/// Objects stay untyped, so that a spec that does not decode cannot hide a status.
pub fn api<K: Resource<DynamicType = ()>>(client: &Client) -> Api<DynamicObject> {
    Api::default_namespaced_with(client.clone(), &ApiResource::erase::<K>(&()))
}

/// Turns an error into the API server's own message, or into advice if there was none.
pub fn explain(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) if status.code == 404 && status.details.is_none() => {
            anyhow!("this cluster does not have Kaniward's CRDs. Install Kaniward, or choose another with --context")
        }
        kube::Error::Api(status) if status.code == 403 => Forbidden(status.message).into(),
        kube::Error::Api(status) => anyhow!("{}", status.message),
        other => {
            let cause = anyhow::Error::from(other).root_cause().to_string();
            anyhow!("cannot reach the cluster: {cause}. Check that `kubectl version` can")
        }
    }
}

/// A refusal by the API server, in its words.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Forbidden(String);

pub async fn get<K: Resource<DynamicType = ()>>(client: &Client, name: &str) -> anyhow::Result<DynamicObject> {
    let kind = K::kind(&());
    let plural = K::plural(&());
    let namespace = client.default_namespace();
    api::<K>(client).get(name).await.map_err(|error| match error {
        kube::Error::Api(status) if status.code == 404 && status.details.is_some() => {
            anyhow!("there is no {kind} {name:?} in namespace {namespace:?}. `kubectl get {plural} -A` lists them")
        }
        other => explain(other),
    })
}

/// Reads an object that is being waited for. Until the deadline, a fault of the API server only delays that.
pub async fn poll<K: Resource<DynamicType = ()>>(
    client: &Client,
    name: &str,
    deadline: Instant,
) -> anyhow::Result<DynamicObject> {
    loop {
        sleep(POLL).await;
        match api::<K>(client).get(name).await {
            Err(kube::Error::Api(status)) if status.code < 429 => bail!(status.message),
            Err(_) if Instant::now() < deadline => {}
            outcome => return outcome.map_err(explain),
        }
    }
}
