//! The certificates for mutual TLS between the controller and the agents.
//!
//! Each Kanidm has a CA of its own, whose key is thrown away once it has signed one certificate for
//! the agents and one for the controller. Servers mount only the first, which cannot give orders.

use jiff::{SignedDuration, Timestamp};
use kaniward_api::layout::{AGENT_CA_FILE, AGENT_IDENTITY_FILE, OPERATOR_IDENTITY_FILE};
use kaniward_certs::{Authority, Certificate, Identity, Purpose};
use kaniward_client::agent::SERVER_NAME;

use super::child::{ChildSecret, labelled};
use crate::{
    kanidm::context::Pass,
    runtime::{Error, secrets},
};

const LIFETIME: SignedDuration = SignedDuration::from_hours(365 * 24);

pub struct AgentCertificates {
    pub operator: Identity,
    pub authority: Certificate,
}

impl AgentCertificates {
    /// Nothing if the Secret is absent or damaged.
    pub fn of(secret: &ChildSecret) -> Option<Self> {
        let bytes = |key| secrets::bytes(secret.stored(), key);
        let identity = |key| bytes(key).and_then(|pem| Identity::from_pem(pem, pem).ok());
        identity(AGENT_IDENTITY_FILE)?;
        let authority = Certificate::from_text(bytes(AGENT_CA_FILE)?).ok()?;
        Some(Self { operator: identity(OPERATOR_IDENTITY_FILE)?, authority })
    }

    /// Makes new certificates if the stored ones are unusable, old, or were made for another Kanidm.
    ///
    /// No overlap is needed: until the new ones reach a pod, it serves on and merely takes no orders.
    pub async fn ensure(pass: Pass<'_>, secret: &mut ChildSecret, now: Timestamp) -> Result<(), Error> {
        let is_good = |stored: Self| !secret.needs_adoption(pass.kanidm) && !stored.authority.is_due(now);
        if Self::of(secret).is_some_and(is_good) {
            return Ok(());
        }
        let authority = Authority::generate("kaniward agents", now, LIFETIME)?;
        let data = [
            (AGENT_CA_FILE, authority.certificate.to_pem()),
            (AGENT_IDENTITY_FILE, authority.issue(Purpose::Server, &[SERVER_NAME.to_owned()], now, LIFETIME)?),
            (OPERATOR_IDENTITY_FILE, authority.issue(Purpose::Client, &[], now, LIFETIME)?),
        ];
        secret.write(pass, labelled(pass.kanidm, "agent-certs", data)).await
    }
}
