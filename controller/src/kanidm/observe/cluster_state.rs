//! Turning the objects that were read into the [`ClusterState`] that plans take. No I/O.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::{apps::v1::StatefulSet, core::v1::PersistentVolumeClaim};
use kaniward_api::{
    Kanidm, annotations,
    kanidm::{Direction, ReplicaGroup, Routing},
    layout::ROSTER_FILE,
    names::{self, GROUP_LABEL},
};
use kaniward_certs::Certificate;
use kaniward_client::roster::{BackupPlan, Link, Roster};
use kube::{Resource, ResourceExt};

use super::{
    children::{active_server, replicas},
    claims::{self, is_bound},
    objects::Observed,
    pods,
};
use crate::{
    kanidm::{
        plan,
        render::{self, CERTIFICATE_KEY, GROUP_SPEC},
        secrets::tls::CERTIFICATE_EXPIRED,
        state::{self, ClusterState, Node, Outdated, Ownership, PeerCertificate, TakeoverRecord},
    },
    runtime::{Error, conditions::Blocker, secrets},
};

const DEFAULT_VERSIONS: usize = 7;

/// The groups in the spec, and then those that have left it but still have a StatefulSet, a claim or a pod.
pub fn groups(kanidm: &Kanidm, observed: &Observed) -> Result<Vec<ReplicaGroup>, Error> {
    let mut groups = kanidm.spec.replica_groups.clone();
    let sets = observed.children.stateful_sets()?;
    // Where nothing says how a pod was placed, the first group's way is known to work.
    let first = groups.first().cloned().unwrap_or_default();
    let fallback = ReplicaGroup { role: None, services: None, stateful_set_annotations: None, ..first };
    let claims = observed.claims.iter().map(Resource::meta);
    let pods = observed.pods.values().map(Resource::meta);
    for left in sets.iter().map(Resource::meta).chain(claims).chain(pods) {
        let name = left.labels.as_ref().and_then(|labels| labels.get(GROUP_LABEL));
        if let Some(name) = name.filter(|name| groups.iter().all(|known| known.name != **name)) {
            let recorded = annotations::get(left, GROUP_SPEC).and_then(|json| serde_json::from_str(json).ok());
            let group = recorded.unwrap_or_else(|| fallback.clone());
            groups.push(ReplicaGroup { name: name.clone(), replicas: 0, primary_node: None, ..group });
        }
    }
    Ok(groups)
}

/// The state of the servers at this moment.
pub fn cluster_state(kanidm: &Kanidm, observed: &Observed, now: Timestamp) -> Result<ClusterState, Error> {
    let spec = &kanidm.spec;
    let sets = observed.children.stateful_sets()?;
    let mut groups = groups(kanidm, observed)?;
    groups.sort_by_key(|group| (group.is_read_only(), !group.is_primary()));

    let mut nodes = vec![];
    for group in &groups {
        let set_name = kanidm.names().stateful_set(&group.name);
        let set = sets.iter().find(|set| set.name_any() == set_name);
        for ordinal in 0..ordinal_count(observed, group, &set_name).max(replicas(set)).min(u8::MAX.into()) {
            nodes.push(node(kanidm, observed, group, set, ordinal, now)?);
        }
    }

    let annotation = |key| annotations::get(&kanidm.metadata, key).map(str::to_owned);
    let retention = spec.persistent_volume_claim_retention_policy.as_ref();
    let service = observed.children.service(kanidm.names().0);
    let service = service.filter(|service| Ownership::of(&service.metadata, kanidm).is_writable());
    let state = ClusterState {
        now,
        domain: spec.domain.clone(),
        pin: observed.pin.pin.clone(),
        nodes,
        external: external_links(kanidm, observed),
        upstream: spec.upstream().map(kaniward_api::kanidm::ExternalNode::address),
        backup: spec.backup.as_ref().map(|backup| BackupPlan {
            schedule: backup.schedule.clone(),
            versions: backup.versions.and_then(|versions| versions.try_into().ok()).unwrap_or(DEFAULT_VERSIONS),
            time_zone: backup.time_zone.clone(),
        }),
        repository: spec
            .bootstrap
            .as_ref()
            .filter(|_| spec.upstream().is_none())
            .map(|_| Err(plan::bootstrap::looking())),
        has_active_routing: spec.routing() == Routing::Active,
        active: service.as_ref().and_then(active_server).cloned(),
        deletes_claims: retention.and_then(|policy| policy.when_scaled.as_deref()) == Some("Delete"),
        reinitialize: annotation(annotations::REINITIALIZE),
        chosen_domain: annotation(annotations::DOMAIN_UUID),
        refresh: annotation(annotations::REFRESH),
        replace_volume: annotation(annotations::REPLACE_VOLUME),
        replace_volume_after: spec
            .replace_lost_volume_after_seconds
            .map(|seconds| SignedDuration::from_secs(seconds.into())),
        pin_blocker: observed.admin.adoption_fault(kanidm),
        bootstrap_blocker: unmountable_claims(kanidm, &observed.claims).or_else(|| observed.admin.write_fault()),
        roll_blocker: observed.tls.fault.clone().filter(|fault| fault.reason != CERTIFICATE_EXPIRED),
        ..ClusterState::default()
    };
    Ok(plan::configure(state))
}

/// One more than the highest ordinal that the spec asks for, or that has a pod or a claim.
fn ordinal_count(observed: &Observed, group: &ReplicaGroup, set_name: &str) -> i32 {
    let ordinal = |name: &str, stem: &str| name.strip_prefix(stem)?.strip_prefix('-')?.parse::<u8>().ok();
    let pods = observed.pods.keys().filter_map(|pod| ordinal(pod, set_name));
    let claims = observed.claims.iter().filter_map(|claim| ordinal(&claim.name_any(), &names::claim(set_name)));
    pods.chain(claims).map(|ordinal| i32::from(ordinal) + 1).fold(group.replicas, i32::max)
}

fn node(
    kanidm: &Kanidm,
    observed: &Observed,
    group: &ReplicaGroup,
    set: Option<&StatefulSet>,
    ordinal: i32,
    now: Timestamp,
) -> Result<Node, Error> {
    let names = kanidm.names();
    let spec = &kanidm.spec;
    let name = names.pod(&group.name, ordinal);
    let role = group.role.unwrap_or_default();
    let host_in = |service: &str| {
        format!("{name}.{service}.{}.svc.{}", kanidm.namespace().unwrap_or_default(), observed.cluster_domain)
            .to_ascii_lowercase()
    };
    let pod_host = host_in(&names.peer_service());
    let keeps_old_name = observed.pin.pin.history.takeover.as_ref().is_some_and(TakeoverRecord::keeps_old_names);
    let own_host = || if keeps_old_name { host_in(names.0) } else { pod_host.clone() };
    let host = group.templated_host(&name, ordinal, &spec.domain).unwrap_or_else(own_host);
    let refusal = observed.failed_creates.get(&names.stateful_set(&group.name));
    let report = match observed.nodes.get(&name) {
        Some(reached) => reached.as_ref().map(|node| node.report.clone()).map_err(String::clone),
        None => Err(refusal.map_or("the pod does not exist yet", String::as_str).to_owned()),
    };
    let reported = report.as_ref().ok().and_then(|report| report.replication_certificate.as_ref());
    let published = observed.children.secret(&names::certificate_secret(&name));
    let terminating_claim = observed.terminating_claim(&name).and_then(ResourceExt::uid);
    let summarize = |pod| {
        let summary = pods::summarize(pod, set, now);
        let awaits_resize = observed.claim(&name).is_some_and(|claim| claims::awaits_restart(claim, pod, now));
        state::Pod {
            claim_terminating: terminating_claim.is_some(),
            cordoned: observed.cordoned_pods.contains(&name),
            // An agent that answers has its volume, whatever Kubernetes has heard from its machine.
            volume_fault: observed.volume_faults.get(&name).filter(|_| report.is_err()).cloned(),
            outdated: summary.outdated.or(awaits_resize.then_some(Outdated::VolumeResize)),
            ..summary
        }
    };
    let pod = observed.pods.get(&name).map(summarize);
    Ok(Node {
        group: group.name.clone(),
        ordinal,
        role,
        wanted: ordinal < group.replicas,
        in_stateful_set: ordinal < replicas(set) || (set.is_none() && pod.as_ref().is_some_and(|pod| !pod.terminating)),
        claim: observed.claim(&name).filter(|_| spec.persistent_storage().is_some()).map(claims::summarize),
        certificate: reported.and_then(|text| peer_certificate(text.as_bytes())),
        published: secrets::bytes(published.as_ref(), CERTIFICATE_KEY).and_then(peer_certificate),
        settings: render::server_config(spec, role, &host, observed.ip_family)? + &render::base_dn_comment(kanidm),
        config: String::new(),
        pending_order: observed.pending_orders.get(&name).cloned(),
        seed_failure: observed.seed_failures.get(&name).cloned(),
        terminating_claim,
        name,
        pod,
        report,
        pod_host,
        host,
    })
}

fn peer_certificate(text: &[u8]) -> Option<PeerCertificate> {
    let certificate = Certificate::from_text(text).ok()?;
    Some(PeerCertificate {
        text: certificate.to_base64url(),
        not_after: certificate.not_after,
        host: certificate.hosts.into_iter().next()?,
    })
}

/// A required peer whose Secret is gone or damaged keeps the certificate that it had, so that a
/// mishap with a Secret neither restarts the servers nor cuts replication.
fn external_links(kanidm: &Kanidm, observed: &Observed) -> Vec<Link> {
    let mounted = observed.children.mounted_file(kanidm, ROSTER_FILE);
    let earlier: Roster = mounted.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
    let links = kanidm.spec.external_nodes().iter().zip(&observed.peer_certificates).filter_map(|(peer, found)| {
        let address = peer.address();
        let direction = peer.direction.unwrap_or_default();
        let certificate = match found {
            Ok(certificate) => certificate.to_base64url(),
            Err(_) if peer.is_optional() => return None,
            Err(_) => earlier.external.iter().find(|link| link.address == address)?.certificate.clone(),
        };
        Some(Link {
            address,
            certificate,
            pulls: direction != Direction::AllowPull,
            supplies: direction != Direction::Pull,
        })
    });
    links.collect()
}

/// Names the kept claims that may hold data and cannot be asked, since pods on ephemeral storage do not mount them.
fn unmountable_claims(kanidm: &Kanidm, claims: &[PersistentVolumeClaim]) -> Option<Blocker> {
    let kept = claims.iter().filter(|claim| is_bound(claim) && kanidm.spec.persistent_storage().is_none());
    let message = |claim: &PersistentVolumeClaim| {
        format!("The kept claim {} may hold data. Use storage.volumeClaimTemplate, or delete it", claim.name_any())
    };
    Blocker::joined(plan::domain::CLAIMS_UNASKED, kept.map(message))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{from_json, kanidm, second};

    #[test]
    fn a_kept_claim_is_a_node_even_if_its_group_has_left_the_spec() {
        let claim = |pod: &str| {
            let metadata = json!({"name": names::claim(pod), "labels": {GROUP_LABEL: pod.split('-').nth(1)}});
            from_json(json!({"metadata": metadata, "spec": {"volumeName": "v"}}))
        };
        let cases =
            [(vec![], "idm-a-0"), (vec!["idm-a-1"], "idm-a-0 idm-a-1"), (vec!["idm-old-0"], "idm-a-0 idm-old-0")];
        for (pods, expected) in cases {
            let observed = Observed { claims: pods.into_iter().map(claim).collect(), ..Observed::nothing() };
            let state = cluster_state(&kanidm(json!({})), &observed, second(0)).unwrap();
            assert_eq!(state::names_of(&state.nodes).replace(',', ""), expected);
            assert_eq!(state::names_of(state.wanted()), "idm-a-0");
            assert_eq!(state.bootstrap_blocker, None);
        }
        let observed = Observed { claims: vec![claim("idm-a-0")], ..Observed::nothing() };
        let ephemeral = cluster_state(&kanidm(json!({"spec": {"storage": null}})), &observed, second(0)).unwrap();
        assert_eq!(ephemeral.bootstrap_blocker.unwrap().reason, "ClaimsUnasked");
    }
}
