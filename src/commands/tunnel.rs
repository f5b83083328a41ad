//! Reaching a pod, and the agent in it, from outside the cluster, through the API server's port forwarding.

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::{Context, ensure};
use k8s_openapi::api::core::v1::{Pod, Secret};
use kaniward_api::{
    KanidmStatus, decode,
    layout::{AGENT_CA_FILE, AGENT_PORT, OPERATOR_IDENTITY_FILE},
    names::Names,
};
use kaniward_certs::{Certificate, Identity};
use kaniward_client::agent::{Agent, Report};
use kube::{Api, Client, ResourceExt, api::DynamicObject};
use tokio::{io::copy_bidirectional, net::TcpListener};
use tokio_util::task::AbortOnDropHandle;

use super::cluster::explain;

pub struct Tunnel {
    pub agent: Agent,
    pub report: Report,
    _forwarding: AbortOnDropHandle<()>,
}

impl Tunnel {
    /// To the last Ready server, which is the least likely to be the writer.
    pub async fn to_ready_server(client: &Client, kanidm: &DynamicObject) -> anyhow::Result<Self> {
        let status: KanidmStatus = decode(&kanidm.data, "status").unwrap_or_default();
        let ready = status.replica_statuses.iter().rfind(|replica| replica.is_ready());
        Self::open(client, kanidm, &ready.context("the Kanidm has no Ready server")?.pod_name).await
    }

    /// To the first server, which need not be Ready.
    pub async fn to_first_server(client: &Client, kanidm: &DynamicObject) -> anyhow::Result<Self> {
        let status: KanidmStatus = decode(&kanidm.data, "status").unwrap_or_default();
        Self::open(client, kanidm, &status.replica_statuses.first().context("the Kanidm has no server")?.pod_name).await
    }

    async fn open(client: &Client, kanidm: &DynamicObject, pod: &str) -> anyhow::Result<Self> {
        let name = Names(&kanidm.name_any()).agent_secret();
        let secret = Api::<Secret>::default_namespaced(client.clone()).get(&name).await.map_err(explain)?;
        let value =
            |key| secret.data.as_ref().and_then(|data| data.get(key)).map(|value| &value.0[..]).unwrap_or_default();
        let operator = Identity::from_pem(value(OPERATOR_IDENTITY_FILE), value(OPERATOR_IDENTITY_FILE))?;
        let authorities = Certificate::all_from_pem(value(AGENT_CA_FILE))?;

        let (address, forwarding) = forward_port(Api::default_namespaced(client.clone()), pod, AGENT_PORT).await?;
        let agent = Agent::new(address, &operator, &authorities)?;
        let report = agent.report().await.with_context(|| format!("the agent of {pod} does not answer"))?;
        ensure!(report.pod == pod, "the agent of {pod} is still starting");
        Ok(Self { agent, report, _forwarding: forwarding })
    }

    /// A new backup of the server.
    pub async fn export(&self) -> anyhow::Result<Vec<u8>> {
        let domain_uuid = self.report.pin.as_deref().context("the Kanidm has no data")?;
        self.agent.export(domain_uuid).await.with_context(|| format!("{} gives no backup", self.report.pod))
    }
}

/// An address on loopback that leads to a pod's port, until the handle is dropped.
pub async fn forward_port(pods: Api<Pod>, pod: &str, port: u16) -> anyhow::Result<(SocketAddr, AbortOnDropHandle<()>)> {
    // A refusal is reported here, where it can still be told from a connection that broke.
    pods.portforward(pod, &[port]).await.with_context(|| format!("cannot forward a port of pod {pod}"))?.abort();
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    Ok((listener.local_addr()?, AbortOnDropHandle::new(tokio::spawn(forward(listener, pods, pod.to_owned(), port)))))
}

async fn forward(listener: TcpListener, pods: Api<Pod>, pod: String, port: u16) {
    while let Ok((mut local, _)) = listener.accept().await {
        if let Some(mut remote) =
            pods.portforward(&pod, &[port]).await.ok().and_then(|mut ports| ports.take_stream(port))
        {
            tokio::spawn(async move { copy_bidirectional(&mut local, &mut remote).await });
        }
    }
}
