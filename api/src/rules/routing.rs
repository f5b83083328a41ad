//! Ports, the Service, Ingresses, the Gateway API and trusted proxies.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::{
    checker::{Checker, PORTS, each},
    syntax,
};
use crate::{
    KanidmSpec, Rule,
    finding::quote,
    kanidm::{
        BackendTlsPolicy, Gateway, ProxyProtocol, ProxyTrust, ReplicaGroup, Routing, TrustedProxies, parse_network,
    },
    layout,
};

pub(super) fn check(check: &mut Checker, spec: &KanidmSpec) {
    check.syntax("spec.tlsSecretName", &spec.tls_secret_name, syntax::OBJECT_NAME);
    for (field, name) in [("spec.portName", &spec.port_name), ("spec.ldapPortName", &spec.ldap_port_name)] {
        check.syntax(field, name, syntax::PORT_NAME);
        if name.as_deref() == Some(layout::REPLICATION_PORT_NAME) {
            check.invalid(field, "this is the name of the replication port", "Choose another");
        }
    }
    if let Some(port) = spec.service.as_ref().and_then(|service| service.ldap_port) {
        let field = "spec.service.ldapPort";
        check.range(field, Some(port), PORTS);
        if port == i32::from(layout::HTTPS_PORT) {
            check.invalid(field, "HTTPS has that port", "Use 636, or omit it");
        }
        if spec.ldap_port_name.is_none() {
            check.warn(Rule::ValueIgnored, field, "LDAPS is off", "Set ldapPortName");
        }
    }
    if spec.ldap_port_name.as_deref() == Some(spec.port_name()) {
        let problem = format!("{} is the name of the HTTPS port", quote(spec.port_name()));
        check.invalid("spec.ldapPortName", problem, "Choose another, such as ldaps");
    }

    if let Some(service) = &spec.service {
        check.one_of("spec.service.type", &service.type_, &["ClusterIP", "NodePort", "LoadBalancer"]);
        check.annotations("spec.service.annotations", service.annotations.as_ref());
        check.labels("spec.service.additionalLabels", service.additional_labels.as_ref());
    }
    if let Some(ingress) = &spec.ingress {
        check.annotations("spec.ingress.annotations", ingress.annotations.as_ref());
        check.syntax("spec.ingress.ingressClassName", &ingress.ingress_class_name, syntax::OBJECT_NAME);
        check.syntax("spec.ingress.tlsSecretName", &ingress.tls_secret_name, syntax::OBJECT_NAME);
        let hosts = || each("spec.ingress.extraTlsHosts", &ingress.extra_tls_hosts);
        hosts().for_each(|(field, host)| check.syntax(&field, host, syntax::WILDCARD_HOST));
        check.unique(hosts().map(|(field, host)| (field, host.to_ascii_lowercase())));
    }
    if let Some(ingress) = &spec.region_ingress {
        check.syntax("spec.regionIngress.region", &ingress.region, syntax::DNS_NAME);
        check.annotations("spec.regionIngress.annotations", ingress.annotations.as_ref());
        check.syntax("spec.regionIngress.ingressClassName", &ingress.ingress_class_name, syntax::OBJECT_NAME);
        check.syntax("spec.regionIngress.tlsSecretName", &ingress.tls_secret_name, syntax::OBJECT_NAME);
    }
    if let Some(gateway) = &spec.gateway {
        check_gateway(check, gateway);
    }
    if let Some(proxies) = &spec.trusted_proxies {
        check_proxies(check, proxies, spec);
    }
    check_writers(check, spec);
}

/// A Kanidm with only read-only servers is admitted, since it may be a site that only answers lookups.
fn check_writers(check: &mut Checker, spec: &KanidmSpec) {
    let running = || spec.replica_groups.iter().filter(|group| group.replicas > 0);
    if spec.routing() == Routing::Active && running().next().is_some() && running().all(ReplicaGroup::is_read_only) {
        let problem = "every server is read-only, so a credential that someone changes here stays on one server";
        check.warn(
            Rule::ValueIgnored,
            "spec.replicaGroups",
            problem,
            "Give a group a write role if people log in here",
        );
    }
}

fn check_proxies(check: &mut Checker, proxies: &TrustedProxies, spec: &KanidmSpec) {
    if let Some(https) = &proxies.https {
        const FIELD: &str = "spec.trustedProxies.https.cidrs";
        check_ranges(check, FIELD, https);
        let loopback: [IpAddr; 2] = [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
        if let Some(range) = loopback.into_iter().find_map(|address| https.range_that_blocks(address)) {
            let problem =
                format!("{range} includes loopback, from where the agent connects without the PROXY protocol");
            check.invalid(FIELD, problem, "List only the addresses of the proxies");
        }
    }
    if let Some(ldap) = &proxies.ldap {
        check_ranges(check, "spec.trustedProxies.ldap.cidrs", ldap);
        if ldap.protocol == ProxyProtocol::XForwardedFor {
            check.invalid("spec.trustedProxies.ldap.protocol", "LDAP has no headers", "Use ProxyV1 or ProxyV2");
        }
        if spec.ldap_port_name.is_none() {
            check.warn(Rule::ValueIgnored, "spec.trustedProxies.ldap", "LDAPS is off", "Set ldapPortName");
        }
    }
}

fn check_ranges(check: &mut Checker, field: &str, trust: &ProxyTrust) {
    if trust.cidrs.is_empty() {
        check.invalid(field, "no proxy is listed", "List the addresses that they connect from");
    }
    for (field, text) in each(field, [&trust.cidrs]) {
        match parse_network(text) {
            None => {
                let problem = format!("{} is neither an address nor a range", quote(text));
                check.invalid(&field, problem, "Use a form such as 10.0.0.0/8");
            }
            Some(network) if network != network.trunc() => {
                let problem = format!("{} has bits set beyond its prefix", quote(text));
                let remedy = format!("Use {} for the range, or {} for one address", network.trunc(), network.addr());
                check.invalid(&field, problem, remedy);
            }
            Some(_) => {}
        }
    }
}

fn check_gateway(check: &mut Checker, gateway: &Gateway) {
    if gateway.parent_refs.is_empty() {
        check.invalid("spec.gateway.parentRefs", "the route has no parent", "List at least one Gateway");
    }
    for (field, parent) in each("spec.gateway.parentRefs", [&gateway.parent_refs]) {
        check.syntax(&format!("{field}.name"), &parent.name, syntax::OBJECT_NAME);
        check.syntax(&format!("{field}.namespace"), &parent.namespace, syntax::DNS_LABEL);
        check.syntax(&format!("{field}.sectionName"), &parent.section_name, syntax::OBJECT_NAME);
        check.range(&format!("{field}.port"), parent.port, PORTS);
    }
    for (field, host) in each("spec.gateway.hostnames", &gateway.hostnames) {
        check.syntax(&field, host, syntax::WILDCARD_HOST);
    }
    check.annotations("spec.gateway.annotations", gateway.annotations.as_ref());
    if let Some(policy) = &gateway.backend_tls_policy {
        check_backend_policy(check, policy);
    }
}

fn check_backend_policy(check: &mut Checker, policy: &BackendTlsPolicy) {
    let at = |name: &str| format!("spec.gateway.backendTlsPolicy.{name}");
    let validation = &policy.validation;
    check.annotations(&at("annotations"), policy.annotations.as_ref());
    check.syntax(&at("validation.hostname"), &validation.hostname, syntax::DNS_NAME);
    let has_references = validation.ca_certificate_refs.as_ref().is_some_and(|list| !list.is_empty());
    if has_references == validation.well_known_ca_certificates.is_some() {
        let remedy = "Set either caCertificateRefs or wellKnownCaCertificates";
        check.invalid(&at("validation"), "it needs exactly one source of trust", remedy);
    }
}
