//! The rules on a KanidmRadiusServer.

use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::Value;

use super::{
    checker::{Checker, PORTS, each},
    containers::check_resources,
    pod::{check_placement, check_spread},
    syntax,
};
use crate::{
    Finding, Findings, Rule,
    finding::quote,
    identity::Target,
    radius::{Authorization, RadiusClient, RadiusService, RadiusSpec},
};

/// It leaves room for the digest in the name of its Secret.
const MAX_NAME: usize = 52;
const MAX_ITEMS: usize = 100;
const VLANS: std::ops::RangeInclusive<i64> = 1..=4094;

/// Everything that is wrong with the spec of a KanidmRadiusServer called `name`.
pub fn check_radius(name: &str, spec: &RadiusSpec) -> Findings {
    let check = &mut Checker::default();
    if name.len() > MAX_NAME || !syntax::DNS_LABEL.accepts(name) || !name.starts_with(char::is_alphabetic) {
        let remedy = format!("Use a letter and then letters, digits and inner hyphens, at most {MAX_NAME} in all");
        check.deny(Rule::NameInvalid, "metadata.name", "it must also be the name of a Service", remedy);
    }
    check.syntax("spec.kanidmRef.name", &spec.kanidm_ref.name, syntax::OBJECT_NAME);
    check.syntax("spec.kanidmRef.namespace", &spec.kanidm_ref.namespace, syntax::DNS_LABEL);
    check_authorization(check, &spec.authorization);
    check_clients(check, &spec.clients);
    check_tls(check, spec);
    check_service(check, &spec.service.clone().unwrap_or_default());
    check.range("spec.tokenRotation.periodDays", spec.token_rotation.and_then(|each| each.period_days), 1..=365);

    check.syntax("spec.image", &spec.image, syntax::IMAGE);
    check.range("spec.replicas", spec.replicas, 1..=100);
    check.pod_metadata("spec.podMetadata", spec.pod_metadata.as_ref());
    check_resources(check, "spec.resources", spec.resources.as_ref());
    check_placement(check, "spec", spec.node_selector.as_ref(), spec.affinity.as_ref(), spec.tolerations.as_ref());
    check_spread(check, "spec", spec.topology_spread_constraints.as_ref());
    std::mem::take(check).finish()
}

/// Denies a move to another Kanidm, which would abandon the account in the first. The specs are JSON, as they may not
/// decode.
pub fn check_radius_transition(namespace: &str, old: &Value, new: &Value) -> Option<Finding> {
    let [was, is] = [old, new].map(|spec| Target::of(namespace, "", spec).kanidm);
    (old.is_object() && was != is).then(|| {
        Finding::error(Rule::EntryChanged, "spec.kanidmRef", format!("its account is in Kanidm {was}"))
            .remedy("Delete this resource, and create another")
    })
}

fn check_length(check: &mut Checker, field: &str, length: usize, least: usize) {
    if !(least..=MAX_ITEMS).contains(&length) {
        check.invalid(field, format!("it has {length} items"), format!("List {least} to {MAX_ITEMS}"));
    }
}

fn check_authorization(check: &mut Checker, authorization: &Authorization) {
    let required = "spec.authorization.requiredGroups";
    let vlans = || each("spec.authorization.groupVlans", &authorization.group_vlans);
    check_length(check, required, authorization.required_groups.len(), 1);
    check_length(check, "spec.authorization.groupVlans", vlans().count(), 0);
    check.range("spec.authorization.defaultVlan", authorization.default_vlan, VLANS);
    for (field, entry) in vlans() {
        check.range(&format!("{field}.vlan"), Some(entry.vlan), VLANS);
    }

    let groups_with_vlans = || vlans().map(|(field, entry)| (format!("{field}.group"), &entry.group));
    check.unique(groups_with_vlans());
    let required = each(required, [&authorization.required_groups]).filter(|(_, group)| !syntax::is_uuid(group));
    for (field, group) in required.chain(groups_with_vlans()).filter(|(_, group)| !group.contains('@')) {
        let problem = format!("{} matches nobody, since Kanidm's module compares whole SPNs", quote(group));
        check.warn(Rule::ValueIgnored, &field, problem, "Write name@domain");
    }
}

fn check_clients(check: &mut Checker, clients: &Vec<RadiusClient>) {
    check_length(check, "spec.clients", clients.len(), 1);
    let mut networks = vec![];
    for (field, client) in each("spec.clients", [clients]) {
        // The image copies the name and the address into FreeRADIUS's configuration as they stand.
        check.syntax(&format!("{field}.name"), &client.name, syntax::RADIUS_CLIENT_NAME);
        check.key_ref(&format!("{field}.sharedSecretRef"), Some(&client.shared_secret_ref));
        let field = format!("{field}.ipaddr");
        let network = client.ipaddr.parse().ok().or_else(|| client.ipaddr.parse::<IpAddr>().ok().map(IpNet::from));
        if let Some(network) = network.filter(|network| network.prefix_len() > 0) {
            networks.push((field, network.trunc().to_string()));
        } else {
            let problem = format!("{} is not an address or a network", quote(&client.ipaddr));
            check.invalid(&field, problem, "Use one such as 192.0.2.17 or 198.51.100.0/26, and not /0");
        }
    }
    check.unique(networks);
    check.unique(each("spec.clients", [clients]).map(|(field, client)| (format!("{field}.name"), &client.name)));
}

fn check_tls(check: &mut Checker, spec: &RadiusSpec) {
    let tls = &spec.radius_tls;
    check.syntax("spec.radiusTls.secretRef.name", &tls.secret_ref.name, syntax::OBJECT_NAME);
    for (name, key) in [("certKey", &tls.cert_key), ("privateKeyKey", &tls.private_key_key), ("caKey", &tls.ca_key)] {
        check.syntax(&format!("spec.radiusTls.{name}"), key, syntax::SECRET_KEY);
    }
    if let Some(bundle) = spec.ca_bundle() {
        check.syntax("spec.kanidmTls.caBundleRef.name", &bundle.name, syntax::OBJECT_NAME);
        check.syntax("spec.kanidmTls.caBundleRef.key", &bundle.key, syntax::SECRET_KEY);
    }
}

fn check_service(check: &mut Checker, service: &RadiusService) {
    let policy = "spec.service.externalTrafficPolicy";
    check.one_of("spec.service.type", &service.type_, &["ClusterIP", "NodePort", "LoadBalancer"]);
    check.range("spec.service.port", service.port, PORTS);
    check.one_of(policy, &service.external_traffic_policy, &["Cluster", "Local"]);
    check.annotations("spec.service.annotations", service.annotations.as_ref());
    if service.external_traffic_policy.is_some() && service.type_.as_deref().is_none_or(|type_| type_ == "ClusterIP") {
        check.invalid(policy, "a ClusterIP Service has no external traffic", "Remove it, or set another type");
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn client(name: &str, address: &str) -> Value {
        json!({"name": name, "ipaddr": address, "sharedSecretRef": {"name": "devices", "key": "ap"}})
    }

    #[test]
    fn each_fault_is_found_at_its_field() {
        let cases = [
            (json!({}), ""),
            (json!({"clients": []}), "spec.clients"),
            (json!({"clients": [client("a }\nclient b", "10.0.0.1")]}), "spec.clients[0].name"),
            (json!({"clients": [client("a", "0.0.0.0/0")]}), "spec.clients[0].ipaddr"),
            (json!({"clients": [client("a", "ap.example.com")]}), "spec.clients[0].ipaddr"),
            (json!({"clients": [client("a", "10.0.0.1/24"), client("b", "10.0.0.9/24")]}), "spec.clients[1].ipaddr"),
            (json!({"clients": [client("a", "10.0.0.1"), client("a", "fd00::/64")]}), "spec.clients[1].name"),
            (json!({"authorization": {"requiredGroups": []}}), "spec.authorization.requiredGroups"),
            (json!({"authorization": {"requiredGroups": ["crew"]}}), "spec.authorization.requiredGroups[0]"),
            (json!({"authorization": {"defaultVlan": 4095}}), "spec.authorization.defaultVlan"),
            (json!({"service": {"externalTrafficPolicy": "Local"}}), "spec.service.externalTrafficPolicy"),
            (json!({"tokenRotation": {"periodDays": 0}}), "spec.tokenRotation.periodDays"),
        ];
        for (patch, expected) in cases {
            let mut spec = json!({
                "kanidmRef": {"name": "idm"},
                "authorization": {"requiredGroups": ["crew@example.com"]},
                "clients": [client("ap", "192.0.2.17")],
                "radiusTls": {"secretRef": {"name": "eap"}},
            });
            json_patch::merge(&mut spec, &patch);
            let findings = check_radius("wifi", &serde_json::from_value(spec).unwrap());
            assert_eq!(findings.into_iter().map(|finding| finding.field).collect::<String>(), expected, "{patch}");
        }
    }

    #[test]
    fn spelling_out_the_namespace_is_no_move() {
        let old = json!({"kanidmRef": {"name": "idm"}});
        let to = |namespace| json!({"kanidmRef": {"name": "idm", "namespace": namespace}});
        assert_eq!(check_radius_transition("home", &old, &to("home")), None);
        assert_eq!(check_radius_transition("home", &old, &to("away")).unwrap().rule, Rule::EntryChanged);
    }
}
