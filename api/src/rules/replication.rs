//! Replica groups and external peers.

use std::net::Ipv6Addr;

use k8s_openapi::api::core::v1::Secret;

use super::{
    checker::{Checker, PORTS, each},
    syntax,
};
use crate::{
    Finding, KanidmSpec, Rule,
    finding::quote,
    kanidm::{Direction, ExternalNode, ReplicaGroup, address},
    layout::REPLICATION_PORT,
    names::Names,
};

const MAX_GROUPS: usize = 100;
/// How many external peers a Kanidm may have.
pub const MAX_PEERS: usize = 100;
/// Every server is configured with every other, so connections grow with the square.
const MAX_REPLICAS: i32 = 100;
/// A pod's revision label is this name, a hyphen and up to 10 characters, and holds at most 63.
const MAX_STATEFUL_SET_NAME: usize = 52;

const GROUPS: &str = "spec.replicaGroups";
const PEERS: &str = "spec.externalReplicationNodes";

pub(super) fn check(check: &mut Checker, name: &str, spec: &KanidmSpec) {
    let groups = || each(GROUPS, [&spec.replica_groups]);
    let peers = || each(PEERS, &spec.external_replication_nodes);

    if !(1..=MAX_GROUPS).contains(&spec.replica_groups.len()) {
        let problem = if spec.replica_groups.is_empty() { "there is no group" } else { "there are too many groups" };
        check.deny(Rule::GroupCount, GROUPS, problem, format!("List 1 to {MAX_GROUPS}"));
    }
    check.with_rule(Rule::GroupDuplicate, |check| {
        check.unique(groups().map(|(field, group)| (format!("{field}.name"), &group.name)));
    });
    for (field, group) in groups() {
        check_group(check, &field, Names(name), group, &spec.domain);
    }

    if spec.external_nodes().len() > MAX_PEERS {
        check.deny(Rule::PeerInvalid, PEERS, "there are too many peers", format!("List at most {MAX_PEERS}"));
    }
    check.with_rule(Rule::PeerDuplicate, |check| {
        check.unique(peers().map(|(field, peer)| (format!("{field}.name"), &peer.name)));
        let own = groups().take(MAX_GROUPS).flat_map(|(field, group)| {
            let field = format!("{field}.services.replicationHostnameTemplate");
            let host = |ordinal| group.templated_host(&Names(name).pod(&group.name, ordinal), ordinal, &spec.domain);
            let hosts: Vec<_> = (0..group.replicas.min(MAX_REPLICAS)).filter_map(host).collect();
            hosts.into_iter().map(move |host| (field.clone(), address(&host, REPLICATION_PORT.into())))
        });
        check.unique(own.chain(peers().map(|(field, peer)| (format!("{field}.hostname"), peer.address()))));
    });
    for (field, peer) in peers() {
        check.with_rule(Rule::PeerInvalid, |check| check_peer(check, &field, peer));
    }

    let primaries = groups().filter(|(_, group)| group.is_primary()).map(|(field, _)| format!("{field}.primaryNode"));
    let upstreams =
        peers().filter(|(_, peer)| peer.is_upstream()).map(|(field, _)| format!("{field}.automaticRefresh"));
    for field in primaries.chain(upstreams).skip(1) {
        check.deny(
            Rule::PrimaryAmbiguous,
            &field,
            "the domain already has another source",
            "Keep at most one primaryNode or automaticRefresh",
        );
    }
}

fn check_group(check: &mut Checker, field: &str, names: Names<'_>, group: &ReplicaGroup, domain: &str) {
    let at = |name: &str| format!("{field}.{name}");
    check.with_rule(Rule::NameInvalid, |check| check.syntax(&at("name"), &group.name, syntax::DNS_LABEL));
    let set = names.stateful_set(&group.name);
    if set.len() > MAX_STATEFUL_SET_NAME {
        check.deny(
            Rule::NameTooLong,
            &at("name"),
            format!("StatefulSet {} has {} characters and could not create pods", quote(&set), set.len()),
            format!("Shorten the group's or the Kanidm's name to reach {MAX_STATEFUL_SET_NAME}"),
        );
    }
    check.range(&at("replicas"), Some(group.replicas), 0..=MAX_REPLICAS.into());
    if group.is_primary() && group.is_read_only() {
        let remedy = "Give the group a write role, or make another group primary";
        check.deny(Rule::PrimaryReadOnly, &at("primaryNode"), "a read-only replica cannot be primary", remedy);
    }
    check.annotations(&at("statefulSetAnnotations"), group.stateful_set_annotations.as_ref());

    let Some(services) = &group.services else {
        return;
    };
    check.annotations(&at("services.annotationsTemplate"), services.annotations_template.as_ref());
    check.labels(&at("services.additionalLabels"), services.additional_labels.as_ref());
    let host = group.templated_host(&names.pod(&group.name, 0), 0, domain);
    check.syntax(&at("services.replicationHostnameTemplate"), &host, syntax::PEER_HOST);
    check_dialled_host(check, &at("services.replicationHostnameTemplate"), host.as_deref().unwrap_or_default());
}

/// Checks the hosts of the peers that are pulled from. Any other host is never dialled: it is only a key in Kanidm's
/// configuration.
pub(super) fn check_suppliers(check: &mut Checker, spec: &KanidmSpec) {
    for (field, peer) in each(PEERS, &spec.external_replication_nodes) {
        if peer.direction != Some(Direction::AllowPull) {
            let field = format!("{field}.hostname");
            check.with_rule(Rule::PeerInvalid, |check| check_dialled_host(check, &field, &peer.hostname));
        }
    }
}

fn check_dialled_host(check: &mut Checker, field: &str, host: &str) {
    if host.parse::<Ipv6Addr>().is_ok() {
        let problem = format!("Kanidm cannot replicate with the IPv6 address {}", quote(host));
        check.invalid(field, problem, "Use a DNS name with an AAAA record");
    }
}

fn check_peer(check: &mut Checker, field: &str, peer: &ExternalNode) {
    let at = |name: &str| format!("{field}.{name}");
    if peer.name.is_empty() {
        check.invalid(&at("name"), "it is empty", "Name the peer");
    }
    check.syntax(&at("hostname"), &peer.hostname, syntax::PEER_HOST);
    check.range(&at("port"), Some(peer.port), PORTS);
    check.syntax(&at("certificate.name"), &peer.certificate.name, syntax::OBJECT_NAME);
    check.syntax(&at("certificate.key"), &peer.certificate.key, syntax::SECRET_KEY);
    if peer.is_upstream() && peer.direction == Some(Direction::AllowPull) {
        let problem = "this cluster never pulls from an allow-pull peer, so it cannot refresh from it";
        check.invalid(&at("automaticRefresh"), problem, "Use type mutual-pull or pull");
    }
}

/// Reads the certificate of the peer at `index` from its Secret, with `parse`.
///
/// The finding for one that cannot be had only warns if the reference is optional.
pub fn peer_certificate<T, E>(
    index: usize,
    peer: &ExternalNode,
    namespace: &str,
    secret: Option<&Secret>,
    parse: impl FnOnce(&[u8]) -> Result<T, E>,
) -> Result<T, Finding> {
    let name = quote(&peer.certificate.name);
    let key = quote(&peer.certificate.key);
    let value = secret.map(|secret| secret.data.as_ref().and_then(|data| data.get(&peer.certificate.key)));
    let (problem, remedy) = match value.map(|value| value.map(|value| parse(&value.0))) {
        Some(Some(Ok(certificate))) => return Ok(certificate),
        Some(Some(Err(_))) => (
            format!("key {key} of Secret {name} does not hold a certificate"),
            "Store the peer's replication certificate there, as base64url DER or PEM",
        ),
        Some(None) => {
            (format!("Secret {name} has no key {key}"), "Add it first, name another key, or set optional: true")
        }
        None => (
            format!("Secret {name} does not exist in namespace {}", quote(namespace)),
            "Create it first, or set optional: true",
        ),
    };
    let rule = Rule::ReplicationSecretMissing;
    let field = format!("{PEERS}[{index}].certificate");
    Err(if peer.is_optional() {
        Finding::warning(rule, field, problem).remedy("The peer is left out until its certificate is there")
    } else {
        Finding::error(rule, field, problem).remedy(remedy)
    })
}
