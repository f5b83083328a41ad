//! All that a pass knows of a Kanidm: its stored objects, and what its agents say.

use std::collections::BTreeMap;

use futures::future::join_all;
use jiff::Timestamp;
use k8s_openapi::api::{
    apps::v1::StatefulSet,
    core::v1::{PersistentVolumeClaim, Pod},
};
use kaniward_api::{Finding, kanidm::IpFamily, names};
use kaniward_certs::Certificate;
use kube::ResourceExt;

use super::{
    children::{Children, replicas},
    events,
    nodes::{self, ReachedNode},
    pods,
    stored::Stored,
    volumes,
};
use crate::{
    kanidm::{
        context::Pass,
        secrets::{AdminSecret, AgentCertificates, ChildSecret, StoredPin, TokenSecret, tls::TlsSecret},
        state::PendingOrder,
    },
    runtime::{Error, conditions::Blocker},
};

/// The objects of one Kanidm, as they are now. A pass keeps them up to date with its own writes.
pub struct Observed {
    pub children: Children,
    pub pods: BTreeMap<String, Pod>,
    /// The names of the pods whose Kubernetes node is cordoned.
    pub cordoned_pods: Vec<String>,
    /// The DNS domain of the Kubernetes cluster.
    pub cluster_domain: String,
    /// Its address family.
    pub ip_family: IpFamily,
    /// The claims that are not being deleted.
    pub claims: Vec<PersistentVolumeClaim>,
    /// The others. Each lasts only as long as its pod.
    pub terminating_claims: Vec<PersistentVolumeClaim>,
    /// For each pod that cannot use its claim, the reason.
    pub volume_faults: BTreeMap<String, String>,
    pub pin: StoredPin,
    pub admin: AdminSecret,
    pub agent_secret: ChildSecret,
    pub tokens: TokenSecret,
    /// The token with which the command line reads the directory.
    pub audit: ChildSecret,
    /// The mail sender's configuration.
    pub mail: ChildSecret,
    pub tls: TlsSecret,
    /// For each external peer, its certificate or why there is none.
    pub peer_certificates: Vec<Result<Certificate, Finding>>,
    /// For each pod, what it answered, or why it could not be reached.
    pub nodes: BTreeMap<String, Result<ReachedNode, String>>,
    /// For each StatefulSet that lacks a pod, the API server's reason for refusing it.
    pub failed_creates: BTreeMap<String, String>,
    /// For each node, the order that is under way. Only a pass over the Kanidm itself fills this in, and the next.
    pub pending_orders: BTreeMap<String, PendingOrder>,
    /// For each node, why no backup could be brought to it a moment ago.
    pub seed_failures: BTreeMap<String, String>,
}

impl Observed {
    pub async fn read(pass: Pass<'_>, now: Timestamp) -> Result<Self, Error> {
        let stored = Box::pin(Stored::read(pass)).await?;
        Box::pin(Self::complete(pass, stored, now)).await
    }

    /// Adds to the stored objects what the agents say, and why anything is stuck.
    pub async fn complete(pass: Pass<'_>, stored: Stored, now: Timestamp) -> Result<Self, Error> {
        let Stored {
            children,
            pods,
            mut claims,
            pin,
            admin,
            agent_secret,
            tokens,
            audit,
            mail,
            tls,
            peer_certificates,
            ..
        } = stored;
        let pods: BTreeMap<_, _> = pods.into_iter().map(|pod| (pod.name_any(), pod)).collect();
        let volume_faults = volume_faults(pass, &pods, &claims, now).await;
        let terminating_claims = claims.extract_if(.., |claim| claim.metadata.deletion_timestamp.is_some()).collect();
        let tls = TlsSecret::read(&pass.kanidm.tls_secret_name(), tls.as_ref(), now);
        let tokens = TokenSecret(tokens);

        let certificates = AgentCertificates::of(&agent_secret);
        let token = tokens.operator_token();
        let ask = async |pod| {
            if pods::is_agentless(pod) {
                nodes::ask_server(pod, tls.leaf.as_ref(), token.as_ref()).await
            } else {
                nodes::ask_agent(pod, certificates.as_ref()).await
            }
        };
        let mut calls = vec![];
        for pod in pods.values() {
            calls.push(ask(pod));
        }
        let answers = join_all(calls).await;
        Ok(Self {
            failed_creates: failed_creates(pass, &children.stateful_sets()?, &pods).await,
            pending_orders: BTreeMap::new(),
            seed_failures: BTreeMap::new(),
            nodes: pods.keys().cloned().zip(answers).collect(),
            cordoned_pods: pods.values().filter(|pod| pass.context.is_cordoned(pod)).map(Pod::name_any).collect(),
            cluster_domain: pass.context.settings.cluster_domain.clone(),
            ip_family: pass.context.settings.ip_family,
            children,
            pods,
            claims,
            terminating_claims,
            volume_faults,
            pin,
            admin,
            agent_secret,
            tokens,
            audit,
            mail,
            tls,
            peer_certificates,
        })
    }

    pub fn node(&self, name: &str) -> Result<&ReachedNode, Error> {
        let node = self.nodes.get(name).and_then(|node| node.as_ref().ok());
        node.ok_or_else(|| Error::Precondition(format!("the agent of {name} cannot be reached")))
    }

    pub fn claim(&self, node: &str) -> Option<&PersistentVolumeClaim> {
        let name = names::claim(node);
        self.claims.iter().find(|claim| claim.metadata.name.as_ref() == Some(&name))
    }

    pub fn terminating_claim(&self, node: &str) -> Option<&PersistentVolumeClaim> {
        self.terminating_claims.iter().find(|claim| claim.name_any() == names::claim(node))
    }

    /// That someone else has a Secret with the name of one that the pods cannot do without.
    pub fn name_taken(&self) -> Option<&Blocker> {
        self.pin.secret.not_ours().or(self.agent_secret.not_ours())
    }
}

/// A StatefulSet has no condition for a pod that it cannot create, only an Event.
async fn failed_creates(
    pass: Pass<'_>,
    sets: &[StatefulSet],
    pods: &BTreeMap<String, Pod>,
) -> BTreeMap<String, String> {
    let mut failures = BTreeMap::new();
    for set in sets {
        if (0..replicas(Some(set))).all(|ordinal| pods.contains_key(&format!("{}-{ordinal}", set.name_any()))) {
            continue;
        }
        let failure =
            events::last_failure(events::about(pass, &set.metadata).await, &["FailedCreate"], &["SuccessfulCreate"]);
        failures.extend(failure.map(|message| (set.name_any(), message)));
    }
    failures
}

async fn volume_faults(
    pass: Pass<'_>,
    pods: &BTreeMap<String, Pod>,
    claims: &[PersistentVolumeClaim],
    now: Timestamp,
) -> BTreeMap<String, String> {
    let mut faults = BTreeMap::new();
    for (name, pod) in pods {
        let Some(claim) = claims.iter().find(|claim| claim.name_any() == names::claim(name)) else {
            continue;
        };
        let events = if volumes::is_stuck(pod, now) { events::about(pass, &pod.metadata).await } else { vec![] };
        faults.extend(volumes::fault(pod, claim, events, now).map(|fault| (name.clone(), fault)));
    }
    faults
}

#[cfg(test)]
impl Observed {
    /// A namespace that has nothing but a usable TLS Secret.
    pub fn nothing() -> Self {
        Self {
            children: Children(vec![]),
            pods: BTreeMap::new(),
            cordoned_pods: vec![],
            cluster_domain: "cluster.local".to_owned(),
            ip_family: IpFamily::Ipv4,
            claims: vec![],
            terminating_claims: vec![],
            pin: StoredPin { pin: <_>::default(), secret: ChildSecret::absent() },
            admin: AdminSecret(None),
            agent_secret: ChildSecret::absent(),
            tokens: TokenSecret(ChildSecret::absent()),
            audit: ChildSecret::absent(),
            mail: ChildSecret::absent(),
            tls: TlsSecret { digest: None, fault: None, leaf: None, authority: None, chain: None },
            peer_certificates: vec![],
            nodes: BTreeMap::new(),
            failed_creates: BTreeMap::new(),
            volume_faults: BTreeMap::new(),
            pending_orders: BTreeMap::new(),
            seed_failures: BTreeMap::new(),
        }
    }
}
