//! Services, Ingresses and Gateway API objects.

use kaniward_api::{
    Kanidm,
    kanidm::{BackendTlsPolicy, Gateway, ReplicaGroup, Routing, expand_template},
    layout::{AGENT_PORT, HTTPS_PORT, LDAP_PORT, REPLICATION_PORT},
    names::{GROUP_LABEL, Map, POD_NAME_LABEL, REPLICA_LABEL, WRITABLE_LABEL},
};
use serde_json::{Value, json};

use super::child::Child;
use crate::kanidm::plan::routing::Endpoints;

pub fn services(kanidm: &Kanidm, endpoints: &Endpoints) -> [Child; 2] {
    let names = kanidm.names();
    let spec = &kanidm.spec;
    let options = spec.service.clone().unwrap_or_default();
    // By number, so that renaming a port cannot cut off pods that have yet to be replaced.
    let port = |name: &str, port| json!({"name": name, "port": port, "targetPort": port, "protocol": "TCP"});
    let ldap = |name| json!({"name": name, "port": spec.ldap_port(), "targetPort": LDAP_PORT, "protocol": "TCP"});
    let narrower = match endpoints {
        Endpoints::All => None,
        Endpoints::Writable => Some((WRITABLE_LABEL, "true")),
        Endpoints::Group(group) => Some((GROUP_LABEL, group.as_str())),
        Endpoints::Pod(pod) => Some((POD_NAME_LABEL, pod.as_str())),
    };
    let mut selector = names.labels();
    selector.extend(narrower.map(|(key, value)| (key.to_owned(), value.to_owned())));
    // The steps of a login must reach one server. AWS's load balancers refuse affinity where it is not needed.
    let affinity = if spec.routing() == Routing::Active { "None" } else { "ClientIP" };
    let clients = json!({
        "metadata": {"labels": options.additional_labels, "annotations": options.annotations},
        "spec": {
            "type": options.type_,
            "selector": selector,
            "sessionAffinity": affinity,
            "ports": [port(spec.port_name(), HTTPS_PORT), spec.ldap_port_name.as_ref().map(ldap)],
        },
    });
    // A pod that is not Ready must still be found by the peers that will make it so.
    let peers = json!({"spec": {
        "clusterIP": "None",
        "publishNotReadyAddresses": true,
        "selector": names.labels(),
        // A mesh lets only the listed ports through, and takes the protocol from the start of a name.
        "ports": [port("https", HTTPS_PORT), port("tls-replication", REPLICATION_PORT), port("tls-agent", AGENT_PORT)],
    }});
    [
        Child::new(kanidm, "Service", names.0.to_owned(), clients),
        Child::new(kanidm, "Service", names.peer_service(), peers),
    ]
}

/// A way in for each pod's peers in other clusters.
pub fn pod_services(kanidm: &Kanidm, group: &ReplicaGroup) -> Vec<Child> {
    let names = kanidm.names();
    let Some(options) = &group.services else {
        return vec![];
    };
    let service = |ordinal: i32| {
        let pod = names.pod(&group.name, ordinal);
        let expand = |(key, template): (&String, &String)| {
            (key.clone(), expand_template(template, &pod, ordinal, &kanidm.spec.domain))
        };
        let annotations: Option<Map> =
            options.annotations_template.as_ref().map(|templates| templates.iter().map(expand).collect());
        let mut labels = options.additional_labels.clone().unwrap_or_default();
        let mut selector = names.group_labels(&group.name);
        labels.extend(selector.clone().into_iter().chain([(REPLICA_LABEL.to_owned(), pod.clone())]));
        selector.insert("apps.kubernetes.io/pod-index".to_owned(), ordinal.to_string());
        let port = json!({
            "name": kanidm.spec.port_name(),
            "port": REPLICATION_PORT,
            "targetPort": REPLICATION_PORT,
            "protocol": "TCP",
        });
        let object = json!({
            "metadata": {"labels": labels, "annotations": annotations},
            "spec": {"type": "LoadBalancer", "publishNotReadyAddresses": true, "selector": selector, "ports": [port]},
        });
        Child::new(kanidm, "Service", pod, object)
    };
    (0..group.replicas).map(service).collect()
}

pub fn ingresses(kanidm: &Kanidm) -> Vec<Child> {
    let names = kanidm.names();
    let spec = &kanidm.spec;
    let ingress = |name,
                   annotations: &Option<Map>,
                   class: &Option<String>,
                   host: &str,
                   other_hosts: &[String],
                   secret: String| {
        let backend = json!({"service": {"name": names.0, "port": {"name": spec.port_name()}}});
        let others = other_hosts.iter().map(String::as_str).filter(|other| *other != host);
        let hosts: Vec<_> = [host].into_iter().chain(others).collect();
        let object = json!({
            "metadata": {"annotations": annotations},
            "spec": {
                "ingressClassName": class,
                "rules": [{"host": host, "http": {"paths": [{"path": "/", "pathType": "Prefix", "backend": backend}]}}],
                "tls": [{"hosts": hosts, "secretName": secret}],
            },
        });
        Child::new(kanidm, "Ingress", name, object)
    };

    let main = spec.ingress.as_ref().map(|main| {
        let secret = main.tls_secret_name.clone().unwrap_or_else(|| names.default_tls_secret());
        let extra = main.extra_tls_hosts.as_deref().unwrap_or_default();
        ingress(names.0.to_owned(), &main.annotations, &main.ingress_class_name, &spec.domain, extra, secret)
    });
    let region = spec.region_ingress.as_ref().map(|region| {
        let secret = region.tls_secret_name.clone().unwrap_or_else(|| names.default_region_tls_secret());
        let name = names.region_ingress(&region.region);
        let host = format!("{}.{}", region.region, spec.domain);
        ingress(
            name,
            &region.annotations,
            &region.ingress_class_name,
            &host,
            std::slice::from_ref(&spec.domain),
            secret,
        )
    });
    main.into_iter().chain(region).collect()
}

pub fn gateway(kanidm: &Kanidm) -> Vec<Child> {
    let Some(gateway) = &kanidm.spec.gateway else {
        return vec![];
    };
    let child = |kind, object| Child::new(kanidm, kind, kanidm.names().0.to_owned(), object);
    let policy =
        gateway.backend_tls_policy.as_ref().map(|policy| child("BackendTLSPolicy", backend_policy(kanidm, policy)));
    [child("HTTPRoute", route(kanidm, gateway))].into_iter().chain(policy).collect()
}

fn route(kanidm: &Kanidm, gateway: &Gateway) -> Value {
    let everything = || json!([{"backendRefs": [{"name": kanidm.names().0, "port": HTTPS_PORT, "weight": 1}]}]);
    json!({
        "metadata": {"annotations": gateway.annotations},
        "spec": {
            "parentRefs": gateway.parent_refs,
            "hostnames": gateway.hostnames.clone().unwrap_or_else(|| vec![kanidm.spec.domain.clone()]),
            "rules": gateway.rules.as_ref().map_or_else(everything, |rules| json!(rules)),
        },
    })
}

fn backend_policy(kanidm: &Kanidm, policy: &BackendTlsPolicy) -> Value {
    let validation = &policy.validation;
    let authorities = validation.ca_certificate_refs.iter().flatten().map(|reference| {
        let group = reference.group.as_deref();
        let kind = reference.kind.as_deref();
        json!({"name": reference.name, "group": group.unwrap_or_default(), "kind": kind.unwrap_or("Secret")})
    });
    json!({
        "metadata": {"annotations": policy.annotations},
        "spec": {
            "targetRefs": [{"group": "", "kind": "Service", "name": kanidm.names().0, "sectionName": kanidm.spec.port_name()}],
            "validation": {
                "hostname": validation.hostname.as_ref().unwrap_or(&kanidm.spec.domain),
                "wellKnownCACertificates": validation.well_known_ca_certificates,
                "caCertificateRefs": Some(authorities.collect::<Vec<_>>()).filter(|list| !list.is_empty()),
            },
        },
    })
}
