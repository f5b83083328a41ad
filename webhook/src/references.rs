//! Rules about the Secrets that a Kanidm depends on.

use futures::future::join_all;
use k8s_openapi::api::core::v1::Secret;
use kaniward_api::{
    Finding, Findings, KanidmSpec, Rule,
    annotations::{self, ADOPT_ADMIN_SECRET},
    finding::quote,
    kanidm::ExternalNode,
    names::Names,
    rules::{MAX_PEERS, peer_certificate, syntax::OBJECT_NAME},
};
use kaniward_certs::Certificate;
use kube::api::ObjectMeta;

use crate::{
    cluster::Cluster,
    review::{Operation, Request},
};

/// Checks each reference that is new or changed. An old one must never block an unrelated edit.
pub async fn check_peer_certificates(
    request: &Request,
    spec: &KanidmSpec,
    old: Option<&KanidmSpec>,
    cluster: &impl Cluster,
) -> Findings {
    let old_peers = old.map(KanidmSpec::external_nodes).unwrap_or_default();
    let is_known = |peer: &ExternalNode| {
        old_peers.iter().any(|old| {
            let was = &old.certificate;
            let is = &peer.certificate;
            was.name == is.name && was.key == is.key && old.is_optional() == peer.is_optional()
        })
    };
    // A bad name or an overlong list is another rule's finding, and must not cause reads.
    let peers = spec.external_nodes().iter().take(MAX_PEERS).enumerate();
    let peers = peers.filter(|(_, peer)| !is_known(peer) && OBJECT_NAME.accepts(&peer.certificate.name));
    let checks: Vec<_> = peers.map(|(index, peer)| check_peer(request, index, peer, cluster)).collect();
    join_all(checks).await.into_iter().flatten().collect()
}

async fn check_peer(request: &Request, index: usize, peer: &ExternalNode, cluster: &impl Cluster) -> Option<Finding> {
    let name = &peer.certificate.name;
    match cluster.secret(&request.namespace, name).await {
        Ok(secret) => {
            let found = peer_certificate(index, peer, &request.namespace, secret.as_ref(), Certificate::from_text);
            found.err().map(|finding| request.warn_if_dry_run(finding))
        }
        Err(unreadable) => {
            let field = format!("spec.externalReplicationNodes[{index}].certificate");
            let finding = unreadable.finding(field, &format!("Secret {}", quote(name)));
            Some(if peer.is_optional() || request.dry_run { finding.into_warning() } else { finding })
        }
    }
}

/// A left-over admin Secret usually means left-over volumes, so taking them needs a decision.
pub async fn check_admin_secret(request: &Request, meta: &ObjectMeta, cluster: &impl Cluster) -> Option<Finding> {
    let is_external = request.object["spec"]["external"].is_object();
    if request.operation != Operation::Create || is_external || annotations::is_true(meta, ADOPT_ADMIN_SECRET) {
        return None;
    }
    let secret = match admin_secret(request, cluster).await {
        Ok(secret) => secret?,
        Err(finding) => return Some(finding),
    };
    // For a Kanidm that exists, the API server's own AlreadyExists is the true answer.
    if annotations::may_use_admin_secret(meta, &secret.metadata)
        || matches!(cluster.kanidm(&request.namespace, request.name()).await, Ok(Some(_)))
    {
        return None;
    }
    let name = quote(&Names(request.name()).admin_secret());
    let problem = format!("Secret {name} already exists in namespace {}", quote(&request.namespace));
    let remedy = format!(
        "To use it and any volumes kept with it, add the annotation {ADOPT_ADMIN_SECRET}: \"true\"; otherwise delete it"
    );
    Some(request.warn_if_dry_run(Finding::error(Rule::AdminSecretExists, "metadata.name", problem).remedy(remedy)))
}

/// The admin Secret that the Kanidm in the request would have.
pub async fn admin_secret(request: &Request, cluster: &impl Cluster) -> Result<Option<Secret>, Finding> {
    let name = Names(request.name()).admin_secret();
    if !OBJECT_NAME.accepts(&name) {
        return Ok(None);
    }
    cluster.secret(&request.namespace, &name).await.map_err(|unreadable| {
        let finding = unreadable.finding("metadata.name", &format!("Secret {}", quote(&name)));
        if request.dry_run { finding.into_warning() } else { finding }
    })
}
