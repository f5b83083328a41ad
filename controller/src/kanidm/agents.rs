//! Reaching the agents and the servers of one Kanidm.
//!
//! Each Kanidm has a CA of its own, whose key is thrown away once it has signed one certificate for
//! the agents and one for the operator. Servers mount only the first, which cannot give orders.

use std::net::{IpAddr, SocketAddr};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Secret;
use kaniward_api::layout::{AGENT_CA_FILE, AGENT_IDENTITY_FILE, AGENT_PORT, HTTPS_PORT, OPERATOR_IDENTITY_FILE};
use kaniward_certs::{Authority, Certificate, Identity, Purpose};
use kaniward_client::{
    agent::{Agent, Report, SERVER_NAME},
    kanidm::Server,
};

use super::{Pass, children::Ownership, secrets};
use crate::runtime::{Error, kube::Mode};

const LIFETIME: SignedDuration = SignedDuration::from_hours(365 * 24);

/// The operator's credentials towards the agents.
pub struct AgentAccess {
    operator: Identity,
    pub authority: Certificate,
}

impl AgentAccess {
    /// Nothing if the Secret is absent or damaged.
    pub fn read(secret: Option<&Secret>) -> Option<Self> {
        let identity = |key| secrets::bytes(secret, key).and_then(|pem| Identity::from_pem(pem, pem).ok());
        identity(AGENT_IDENTITY_FILE)?;
        let authority = Certificate::from_text(secrets::bytes(secret, AGENT_CA_FILE)?).ok()?;
        Some(Self { operator: identity(OPERATOR_IDENTITY_FILE)?, authority })
    }

    /// Makes new certificates if the stored ones are unusable, old, or not this Kanidm's own.
    ///
    /// No overlap is needed: until the new ones reach a pod, it serves on and merely takes no orders.
    pub async fn ensure(pass: &Pass<'_>, stored: Option<&Secret>, now: Timestamp) -> Result<Option<Self>, Error> {
        let is_ours = stored.is_some_and(|secret| Ownership::of(&secret.metadata, pass.kanidm) == Ownership::Ours);
        if let Some(access) = Self::read(stored).filter(|access| is_ours && !access.authority.is_due(now)) {
            return Ok(Some(access));
        }
        let authority = Authority::generate("kaniward agents", now, LIFETIME)?;
        let data = [
            (AGENT_CA_FILE, authority.certificate.to_pem()),
            (AGENT_IDENTITY_FILE, authority.issue(Purpose::Server, &[SERVER_NAME.to_owned()], now, LIFETIME)?),
            (OPERATOR_IDENTITY_FILE, authority.issue(Purpose::Client, &[], now, LIFETIME)?),
        ];
        let secret = secrets::labelled(pass.kanidm, pass.kanidm.names().agent_secret(), "agent-certs", data);
        let secret = secrets::owned(pass.kanidm, secret, stored)?;
        let secret = pass.kube.put(&pass.kube.api(pass.namespace), &secret, Mode::Real).await?;
        Ok(Self::read(Some(&secret)))
    }

    /// Asks the agent of a pod for its report.
    pub async fn contact(&self, pod: &str, address: IpAddr) -> Result<Contact, Error> {
        let agent =
            Agent::new(SocketAddr::new(address, AGENT_PORT), &self.operator, std::slice::from_ref(&self.authority))?;
        let report = agent.report().await?;
        if report.pod != pod {
            return Err(Error::Precondition(format!("its address is now that of {}", report.pod)));
        }
        Ok(Contact { agent: Some(agent), report, address })
    }
}

/// A node that has just answered.
#[derive(Clone)]
pub struct Contact {
    /// A pod that Kaniop made has none.
    pub agent: Option<Agent>,
    pub report: Report,
    pub address: IpAddr,
}

impl Contact {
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
