//! The objects of one Kanidm as the API server has them, and for how long they need not be read again.

use std::time::Duration;

use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod, Secret};
use kaniward_api::{Finding, rules::peer_certificate};
use kaniward_certs::Certificate;
use kube::ResourceExt;
use tokio::time::Instant;

use super::children::Children;
use crate::{
    kanidm::{
        context::Pass,
        secrets::{self, AdminSecret, ChildSecret, StoredPin},
    },
    runtime::Error,
};

/// For how many resyncs one read serves a settled Kanidm. This bounds the harm of a watch that has silently stopped.
const RESYNCS_PER_READ: u32 = 15;

#[derive(Clone)]
pub struct Stored {
    pub children: Children,
    pub pods: Vec<Pod>,
    pub claims: Vec<PersistentVolumeClaim>,
    pub pin: StoredPin,
    pub admin: AdminSecret,
    pub agent_secret: ChildSecret,
    pub tokens: ChildSecret,
    pub audit: ChildSecret,
    pub mail: ChildSecret,
    pub tls: Option<Secret>,
    pub peer_certificates: Vec<Result<Certificate, Finding>>,
    kanidm_version: Option<String>,
    read_at: Instant,
}

impl Stored {
    pub async fn read(pass: Pass<'_>) -> Result<Self, Error> {
        let read_at = Instant::now();
        let names = pass.kanidm.names();
        let selector = names.selector();
        let pod_api = pass.api::<Pod>();
        let claim_api = pass.api::<PersistentVolumeClaim>();
        let tls_name = pass.kanidm.tls_secret_name();
        let (children, pods, claims, pin, admin, agent_secret, tokens, audit, mail, tls, peer_certificates) = tokio::try_join!(
            Children::read(pass),
            pod_api.list(&selector),
            claim_api.list(&selector),
            StoredPin::read(pass),
            AdminSecret::read(pass),
            ChildSecret::read(pass, names.agent_secret()),
            ChildSecret::read(pass, names.token_secret()),
            ChildSecret::read(pass, names.audit_secret()),
            ChildSecret::read(pass, names.mail_sender_secret()),
            secrets::read(pass, &tls_name),
            peer_certificates(pass),
        )?;
        Ok(Self {
            children,
            pods,
            claims,
            pin,
            admin,
            agent_secret,
            tokens,
            audit,
            mail,
            tls,
            peer_certificates,
            kanidm_version: pass.kanidm.resource_version(),
            read_at,
        })
    }

    /// Whether they can serve another pass, given that no watch has reported a change to any of them.
    pub fn is_reusable(&self, pass: Pass<'_>) -> bool {
        let lifetime: Duration = pass.context.settings.kanidm_resync * RESYNCS_PER_READ;
        self.kanidm_version == pass.kanidm.resource_version() && self.read_at.elapsed() < lifetime
    }
}

async fn peer_certificates(pass: Pass<'_>) -> Result<Vec<Result<Certificate, Finding>>, Error> {
    let mut found = vec![];
    for (index, peer) in pass.kanidm.spec.external_nodes().iter().enumerate() {
        let secret = secrets::read(pass, &peer.certificate.name).await?;
        found.push(peer_certificate(index, peer, pass.namespace(), secret.as_ref(), Certificate::from_text));
    }
    Ok(found)
}
