//! Asking a pod for its report.

use std::net::{IpAddr, SocketAddr};

use k8s_openapi::api::core::v1::Pod;
use kaniward_api::layout::HTTPS_PORT;
use kaniward_certs::Certificate;
use kaniward_client::{
    agent::{Account, Database, Report},
    kanidm::Server,
};
use kube::ResourceExt;
use secrecy::SecretString;

use super::pods;
use crate::{
    kanidm::{agent::Agent, secrets::AgentCertificates},
    runtime::Error,
};

/// A node that has just answered.
#[derive(Clone)]
pub struct ReachedNode {
    /// A pod that another operator made has none.
    pub agent: Option<Agent>,
    pub report: Report,
    pub address: IpAddr,
}

impl ReachedNode {
    pub fn agent(&self) -> Result<&Agent, Error> {
        self.agent.as_ref().ok_or_else(|| Error::Precondition(format!("{} has no agent yet", self.report.pod)))
    }

    /// The server beside the agent, known by the certificate that the agent vouches for.
    pub fn server(&self) -> Result<Server, Error> {
        let parse = |text: &String| Certificate::from_text(text.as_bytes());
        let certificates = self.report.certificates.iter().map(parse).collect::<Result<Vec<_>, _>>()?;
        Ok(Server::new(SocketAddr::new(self.address, HTTPS_PORT), &certificates)?)
    }
}

pub async fn ask_agent(pod: &Pod, certificates: Option<&AgentCertificates>) -> Result<ReachedNode, String> {
    let address = pods::address(pod)?;
    let certificates = certificates.ok_or("there are no certificates for the agent yet")?;
    let ask = async {
        let agent = Agent::new(address, certificates)?;
        let report = agent.report().await?;
        if report.pod.is_empty() {
            return Err(Error::Precondition("it is starting".to_owned()));
        }
        // Addresses are reused, so the answer may come from another pod.
        if report.pod != pod.name_any() {
            return Err(Error::Precondition(format!("its address is now that of {}", report.pod)));
        }
        Ok(ReachedNode { agent: Some(agent), report, address })
    };
    ask.await.map_err(|error| format!("cannot reach the agent: {error}"))
}

/// Asks a server without an agent for what an agent would say. `token` is any that may read the domain.
pub async fn ask_server(
    pod: &Pod,
    certificate: Option<&Certificate>,
    token: Option<&SecretString>,
) -> Result<ReachedNode, String> {
    let address = pods::address(pod)?;
    let certificates = vec![certificate.ok_or("the TLS Secret is unusable")?.to_base64url()];
    let report = Report { pod: pod.name_any(), has_database: true, certificates, ..Report::default() };
    let mut node = ReachedNode { agent: None, report, address };
    let ask = async |server: Server, report: &mut Report| {
        if !server.has_credential(Account::IdmAdmin.name()).await? {
            report.database =
                Some(Database { domain_uuid: String::new(), domain_name: String::new(), holds_data: false });
            report.unready = Some("no admin password is set".to_owned());
        } else if let Some(token) = token {
            let (database, version) = server.domain(token).await?;
            report.database = Some(database);
            report.version = version;
        }
        Ok::<_, Error>(())
    };
    let server = node.server().map_err(|error| error.to_string())?;
    ask(server, &mut node.report)
        .await
        .map_err(|error| format!("it has no agent yet, and its domain cannot be read: {error}"))?;
    Ok(node)
}
