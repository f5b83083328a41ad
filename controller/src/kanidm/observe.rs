//! Reading the cluster and the agents.

use std::collections::BTreeMap;

use futures::future::join_all;
use jiff::Timestamp;
use k8s_openapi::api::{
    apps::v1::StatefulSet,
    core::v1::{Event, PersistentVolumeClaim, Pod, Secret},
};
use kaniward_api::{Finding, names, rules::peer_certificate};
use kaniward_certs::Certificate;
use kube::{ResourceExt, api::ListParams};

use super::{
    Pass,
    admin_secret::AdminSecret,
    agents::{AgentAccess, Contact},
    children::Children,
    pin::StoredPin,
    plan::Blocker,
    pods, secrets, takeover,
    tls_secret::TlsSecret,
    tokens::Tokens,
};
use crate::runtime::{
    Error,
    kube::{call, list},
};

/// The objects of one Kanidm, as they are now.
pub struct Observed {
    pub children: Children,
    pub pods: BTreeMap<String, Pod>,
    /// Those that are not being deleted.
    pub claims: Vec<PersistentVolumeClaim>,
    /// The names of the others. Each lasts only as long as its pod.
    pub doomed_claims: Vec<String>,
    pub pin: StoredPin,
    pub admin: AdminSecret,
    pub agent_secret: Option<Secret>,
    pub tokens: Tokens,
    /// The mail sender's configuration.
    pub mail: Option<Secret>,
    pub tls: TlsSecret,
    /// That someone else has a Secret with the name of one that the pods cannot do without.
    pub name_taken: Option<Blocker>,
    /// For each external peer, its certificate or why there is none.
    pub peer_certificates: Vec<Result<Certificate, Finding>>,
    /// For each pod, its agent, or why it could not be reached.
    pub contacts: BTreeMap<String, Result<Contact, String>>,
    /// For each StatefulSet that lacks a pod, the API server's reason for refusing it.
    pub refusals: BTreeMap<String, String>,
}

impl Observed {
    pub async fn read(pass: &Pass<'_>, now: Timestamp) -> Result<Self, Error> {
        let names = pass.kanidm.names();
        let selector = pass.kanidm.names().selector();
        let pods = pass.kube.api::<Pod>(pass.namespace);
        let claims = pass.kube.api::<PersistentVolumeClaim>(pass.namespace);
        let tls_name = pass.kanidm.tls_secret_name();
        let (children, pods, mut claims, pin, admin, agent_secret, tokens, mail, tls, peer_certificates) = tokio::try_join!(
            Children::read(pass),
            list(&pods, &selector),
            list(&claims, &selector),
            secret(pass, names.domain_secret()),
            secret(pass, names.admin_secret()),
            secret(pass, names.agent_secret()),
            secret(pass, names.token_secret()),
            secret(pass, names.mail_sender_secret()),
            secret(pass, tls_name.clone()),
            peer_certificates(pass),
        )?;
        let doomed = claims.extract_if(.., |claim| claim.metadata.deletion_timestamp.is_some());
        let doomed_claims = doomed.map(|claim| claim.name_any()).collect();
        let pods: BTreeMap<_, _> = pods.into_iter().map(|pod| (pod.name_any(), pod)).collect();
        let name_taken =
            [&pin, &agent_secret].into_iter().find_map(|found| secrets::not_ours(pass.kanidm, found.as_ref()));
        let access = AgentAccess::read(agent_secret.as_ref());
        let tls = TlsSecret::read(&tls_name, tls.as_ref(), now);
        let tokens = Tokens::read(pass.kanidm, tokens);
        let token = tokens.operator();
        let ask = async |pod| {
            if takeover::is_inherited(pod) {
                takeover::contact(pod, tls.leaf.as_ref(), token.as_ref()).await
            } else {
                contact(pod, access.as_ref()).await
            }
        };
        let mut calls = vec![];
        for pod in pods.values() {
            calls.push(ask(pod));
        }
        let contacts = join_all(calls).await;
        Ok(Self {
            refusals: refusals(pass, &children.stateful_sets()?, &pods).await?,
            contacts: pods.keys().cloned().zip(contacts).collect(),
            pin: StoredPin::read(pass, pin)?,
            admin: AdminSecret(admin),
            tls,
            name_taken,
            children,
            pods,
            claims,
            doomed_claims,
            agent_secret,
            tokens,
            mail,
            peer_certificates,
        })
    }

    pub fn contact(&self, node: &str) -> Result<&Contact, Error> {
        let contact = self.contacts.get(node).and_then(|contact| contact.as_ref().ok());
        contact.ok_or_else(|| Error::Precondition(format!("the agent of {node} cannot be reached")))
    }

    pub fn claim(&self, node: &str) -> Option<&PersistentVolumeClaim> {
        let name = names::claim(node);
        self.claims.iter().find(|claim| claim.metadata.name.as_ref() == Some(&name))
    }
}

pub async fn secret(pass: &Pass<'_>, name: String) -> Result<Option<Secret>, Error> {
    // A name that no Secret can have is reported as the fault in the spec that it is.
    if !kaniward_api::rules::syntax::OBJECT_NAME.accepts(&name) {
        return Ok(None);
    }
    call(pass.kube.api(pass.namespace).get_opt(&name)).await
}

async fn peer_certificates(pass: &Pass<'_>) -> Result<Vec<Result<Certificate, Finding>>, Error> {
    let mut found = vec![];
    for (index, peer) in pass.kanidm.spec.external_nodes().iter().enumerate() {
        let secret = secret(pass, peer.certificate.name.clone()).await?;
        found.push(peer_certificate(index, peer, pass.namespace, secret.as_ref(), Certificate::from_text));
    }
    Ok(found)
}

async fn contact(pod: &Pod, access: Option<&AgentAccess>) -> Result<Contact, String> {
    let address = pods::address(pod)?;
    let access = access.ok_or("there are no certificates for the agent yet")?;
    access.contact(&pod.name_any(), address).await.map_err(|error| format!("cannot reach the agent: {error}"))
}

/// A StatefulSet has no condition for a pod that it cannot create, only an Event.
async fn refusals(
    pass: &Pass<'_>,
    sets: &[StatefulSet],
    pods: &BTreeMap<String, Pod>,
) -> Result<BTreeMap<String, String>, Error> {
    let mut refusals = BTreeMap::new();
    for set in sets {
        let replicas = set.spec.as_ref().and_then(|spec| spec.replicas).unwrap_or(0);
        if (0..replicas).all(|ordinal| pods.contains_key(&format!("{}-{ordinal}", set.name_any()))) {
            continue;
        }
        let params = ListParams::default().fields(&format!("involvedObject.uid={}", set.uid().unwrap_or_default()));
        let events = call(pass.kube.api::<Event>(pass.namespace).list(&params)).await?.items.into_iter();
        let attempts =
            events.filter(|event| matches!(event.reason.as_deref(), Some("FailedCreate" | "SuccessfulCreate")));
        let last = attempts
            .max_by_key(|event| (event.last_timestamp.clone(), event.reason.as_deref() == Some("FailedCreate")));
        if let Some(Event { message: Some(message), .. }) =
            last.filter(|event| event.reason.as_deref() == Some("FailedCreate"))
        {
            refusals.insert(set.name_any(), message);
        }
    }
    Ok(refusals)
}
