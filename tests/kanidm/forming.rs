//! Several servers become one cluster, and stay one through changes.

use kaniward_certs::Certificate;
use kaniward_harness::{TestCertificate, eventually, until};
use serde_json::json;

use crate::{
    cluster::{ADMIN_SECRET, IDM, PODS, Site, adopting, merged, replicas},
    operator::while_operator_is_down,
};

crate::tests![
    three_servers_form_one_domain,
    so_do_two_with_a_primary_node,
    every_role_gets_the_data_and_a_read_only_node_keeps_its_writes,
    stale_secrets_are_corrected,
    a_cluster_comes_back_over_its_kept_volumes,
    a_new_host_name_brings_a_new_certificate,
    a_renewed_tls_certificate_does_not_halt_replication_beside_a_peer_that_does_not_resolve,
    ; alone: servers_restart_and_catch_up_without_the_operator,
];

fn form(count: usize, primary: bool) {
    let group = json!({"name": "main", "replicas": count, "primaryNode": primary});
    let site = Site::running(&format!("form-{count}-{primary}"), &json!({"spec": {"replicaGroups": [group]}}));
    site.assert_replicates("from");
    assert_eq!(site.events("DomainFounded"), "Starting a new domain on idm-main-0");

    let status = site.kubectl.get(IDM).unwrap()["status"].take();
    assert_eq!(status["replicaColumn"], format!("{count}/{count}"));
    for replica in status["replicaStatuses"].as_array().unwrap() {
        assert_eq!(
            json!([replica["role"], replica["member"], replica["inSync"]]),
            json!(["write_replica", true, true])
        );
        assert!(replica["certificateExpiry"].is_string(), "{replica}");
    }
    site.kubectl.await_that("pdb/idm", |budget| budget["status"]["disruptionsAllowed"] == 1).unwrap();
}

fn three_servers_form_one_domain() {
    form(3, false);
}

fn so_do_two_with_a_primary_node() {
    form(2, true);
}

fn every_role_gets_the_data_and_a_read_only_node_keeps_its_writes() {
    let groups = json!([
        {"name": "read", "replicas": 1, "role": "read_only_replica"},
        {"name": "main", "replicas": 1},
        {"name": "api", "replicas": 1, "role": "write_replica_no_ui", "primaryNode": true},
    ]);
    let site = Site::running("roles", &json!({"spec": {"replicaGroups": groups}}));
    assert_eq!(site.events("DomainFounded"), "Starting a new domain on idm-api-0");
    assert_eq!(site.endpoints(), ["idm-api-0", "idm-main-0"]);
    site.create_person("idm-read-0", "stray");
    for (pod, name) in [("idm-api-0", "later"), ("idm-main-0", "last")] {
        site.create_person(pod, name);
        site.await_everywhere(name);
    }
    assert!(!site.has_person("idm-main-0", "stray").unwrap());
}

fn stale_secrets_are_corrected() {
    let site = Site::new("stale");
    let stale = TestCertificate::new("idm.example.com").unwrap().certificate;
    let stale = Certificate::from_text(stale.as_bytes()).unwrap().to_base64url();
    site.kubectl.put_secret(ADMIN_SECRET, &json!({"ADMIN_PASSWORD": "old", "IDM_ADMIN_PASSWORD": "old"})).unwrap();
    for pod in &PODS[..2] {
        site.kubectl.put_secret(&format!("{pod}-cert"), &json!({"tls.der.b64url": stale})).unwrap();
    }
    let labels = json!({"metadata": {"labels": kaniward_api::names::Names("idm").labels()}});
    site.kubectl.patch("secret/idm-main-0-cert", &labels).unwrap();
    site.apply(&merged(replicas(2), &adopting()));
    let message = site.await_condition("Ready", "ChildRejected");
    assert!(message.starts_with("Secret idm-main-1-cert: it exists and is not this Kanidm's"), "{message}");
    assert_eq!(site.certificate(PODS[1]), stale, "one without our labels may be anyone's");
    site.run("delete secret idm-main-1-cert");
    site.await_ready();
    site.assert_replicates("from");
    for pod in &PODS[..2] {
        assert!(host_of(&site, pod).starts_with(&format!("{pod}.idm-peers.")));
    }
}

fn host_of(site: &Site, pod: &str) -> String {
    Certificate::from_text(site.certificate(pod).as_bytes()).unwrap().hosts.concat()
}

fn a_cluster_comes_back_over_its_kept_volumes() {
    let site = Site::running("kept-pair", &replicas(2));
    let domain = site.domain();
    let password = site.password("idm_admin").unwrap();
    for keeps_secret in [true, false] {
        site.delete();
        if keeps_secret {
            site.apply(&merged(replicas(2), &adopting()));
        } else {
            site.run(&format!("delete secret {ADMIN_SECRET}"));
            site.apply(&replicas(2));
        }
        site.await_ready();
        assert_eq!(site.domain(), domain);
        assert_eq!(site.password("idm_admin").unwrap() == password, keeps_secret);
        site.await_everywhere("witness");
        site.assert_replicates(&format!("secret-{keeps_secret}"));
    }
}

fn a_new_host_name_brings_a_new_certificate() {
    let site = Site::running("hosts", &replicas(2));
    let suffix = format!("{}.svc.cluster.local", site.kubectl.namespace);
    let services = json!({"replicationHostnameTemplate": format!("{{pod_name}}.{suffix}")});
    site.change(&json!({"replicaGroups": [{"name": "main", "replicas": 2, "services": services}]}));
    site.await_ready();
    for pod in &PODS[..2] {
        assert_eq!(host_of(&site, pod), format!("{pod}.{suffix}"));
    }
    site.assert_replicates("from");
}

fn a_renewed_tls_certificate_does_not_halt_replication_beside_a_peer_that_does_not_resolve() {
    let mut site = Site::new("unresolved");
    site.kubectl.put_secret("north", &json!({"cert": site.tls.certificate})).unwrap();
    let certificate = json!({"name": "north", "key": "cert"});
    let peer = json!({"name": "north", "hostname": "north.invalid", "port": 8444, "certificate": certificate});
    site.apply(&merged(replicas(2), &json!({"spec": {"externalReplicationNodes": [peer]}})));
    site.await_ready();

    site.tls = TestCertificate::new("idm.example.com").unwrap();
    site.put_tls_secret();
    for pod in &PODS[..2] {
        eventually("the renewed certificate", || site.client(pod)?.ping()).unwrap();
    }
    site.await_ready();
    site.assert_replicates("from");
}

fn servers_restart_and_catch_up_without_the_operator() {
    Site::running("unattended", &replicas(2)).alone(|site, operator| {
        while_operator_is_down(operator, || {
            site.hold(PODS[0]);
            site.create_person(PODS[1], "meanwhile");
            site.release(PODS[0]);
            site.await_ready_with(PODS[0], "meanwhile");

            site.delete_pods(&PODS[..2]);
            until("both to be Ready", || Ok(PODS[..2].iter().all(|pod| site.is_pod_ready(pod)))).unwrap();
            site.assert_replicates("from");
        });
    });
}
