//! The only way from a reconciler to an agent. An order that changes something first checks the Lease.

use std::net::{IpAddr, SocketAddr};

use kaniward_api::layout::AGENT_PORT;
use kaniward_client::agent::{self, Account, Order, Report};
use secrecy::SecretString;

use super::secrets::AgentCertificates;
use crate::runtime::{Error, kube::Kube};

#[derive(Clone)]
pub struct Agent(agent::Agent);

impl Agent {
    pub fn new(address: IpAddr, certificates: &AgentCertificates) -> Result<Self, Error> {
        let authorities = std::slice::from_ref(&certificates.authority);
        Ok(Self(agent::Agent::new(SocketAddr::new(address, AGENT_PORT), &certificates.operator, authorities)?))
    }

    pub async fn report(&self) -> Result<Report, Error> {
        Ok(self.0.report().await?)
    }

    /// What Kanidm's own check has against the next minor version.
    pub async fn upgrade_objections(&self) -> Result<Vec<String>, Error> {
        Ok(self.0.order(&Order::CheckUpgrade).await?.objections)
    }

    /// Gives an order, and waits until it is carried out.
    pub async fn order(&self, kube: &Kube, order: &Order) -> Result<(), Error> {
        kube.as_leader(self.0.order(order)).await.map(drop)
    }

    /// A new backup of the domain `domain_uuid`.
    pub async fn export(&self, domain_uuid: &str) -> Result<Vec<u8>, Error> {
        Ok(self.0.export(domain_uuid).await?)
    }

    /// Uploads the file for an [`Order::Seed`].
    pub async fn stage_seed(&self, kube: &Kube, file: Vec<u8>) -> Result<(), Error> {
        kube.as_leader(self.0.stage_seed(file)).await
    }

    /// Gives an account in the domain `domain_uuid` a new password.
    pub async fn recover_account(
        &self,
        kube: &Kube,
        account: Account,
        domain_uuid: &str,
    ) -> Result<SecretString, Error> {
        kube.as_leader(self.0.recover_account(account, domain_uuid)).await
    }

    /// Removes a file that `kaniward restore` has uploaded.
    pub async fn delete_upload(&self, kube: &Kube, id: u64) -> Result<(), Error> {
        kube.as_leader(self.0.delete_upload(id)).await
    }

    /// Replaces the file that was staged for a restore with an empty one.
    pub async fn discard_staged(&self, kube: &Kube) -> Result<(), Error> {
        kube.as_leader(self.0.stage(vec![])).await
    }
}
