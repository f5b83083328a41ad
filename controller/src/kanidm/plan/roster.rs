//! What the agents are told about each other.

use jiff::SignedDuration;
use kaniward_api::{
    kanidm::{ReplicaState, address},
    layout::{HTTPS_PORT, REPLICATION_PORT},
};
use kaniward_client::roster::{Entry, Roster};

use super::scale;
use crate::kanidm::state::{ClusterState, Node};

/// Kanidm's certificates last four years. A month leaves time to pass a new one to other clusters.
const RENEW_BEFORE: SignedDuration = SignedDuration::from_hours(30 * 24);

pub fn build(state: &ClusterState) -> Roster {
    let has_successor = scale::has_successor(state);
    let entry = |node: &Node| Entry {
        pod: node.name.clone(),
        https: address(&node.pod_host, HTTPS_PORT.into()),
        replication: address(&node.host, REPLICATION_PORT.into()),
        certificate: node.known_certificate().map(|certificate| certificate.text.clone()),
        read_only: node.is_read_only(),
        leaving: !node.wanted && has_successor,
        claim: node.claim.as_ref().map(|claim| claim.uid.clone()),
    };
    Roster {
        nodes: state.nodes.iter().map(entry).collect(),
        external: state.external.clone(),
        epoch: state.pin.history.epoch.clone(),
        backup: state.backup.clone(),
    }
}

/// The roster as it is mounted.
pub fn text(roster: &Roster) -> String {
    serde_json::json!(roster).to_string()
}

/// Why a node needs a new certificate.
pub fn certificate_fault(state: &ClusterState, node: &Node) -> Option<ReplicaState> {
    let certificate = node.certificate.as_ref()?;
    if certificate.host == node.host {
        (certificate.not_after.duration_since(state.now) < RENEW_BEFORE).then_some(ReplicaState::CertificateExpiring)
    } else {
        Some(ReplicaState::CertificateHostInvalid)
    }
}
