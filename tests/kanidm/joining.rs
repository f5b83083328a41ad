//! Two Kanidms that share a domain. Each namespace stands for a cluster.

use kaniward_harness::until;
use serde_json::{Value, json};

use crate::cluster::{ADMIN_SECRET, IDM, PODS, Site, merged, replicas};

crate::tests![
    joining_by_pull_takes_the_upstreams_passwords,
    joining_by_mutual_pull_with_reset_needs_nobody,
    a_cluster_with_a_domain_joins_only_when_it_gives_that_up,
    a_missing_peer_secret_stops_nothing,
];

/// An external node for the first server of `site`, whose certificate is in the Secret `peer`.
fn peer(site: &Site, type_: &str, join: bool) -> Value {
    json!({
        "name": "other",
        "hostname": format!("idm-main-0.idm-peers.{}.svc.cluster.local", site.kubectl.namespace),
        "port": 8444,
        "type": type_,
        "automaticRefresh": join,
        "certificate": {"name": "peer", "key": "cert"},
    })
}

fn introduce(site: &Site, to: &Site) {
    to.kubectl.put_secret("peer", &json!({"cert": site.certificate(PODS[0])})).unwrap();
}

/// Applies `patch` on the joiner with the upstream as its peer, and then lets it in.
fn link(joiner: &Site, upstream: &Site, types: [&str; 2], patch: Value) {
    introduce(upstream, joiner);
    joiner.apply(&merged(patch, &json!({"spec": {"externalReplicationNodes": [peer(upstream, types[0], true)]}})));
    introduce(joiner, upstream);
    upstream.change(&json!({"externalReplicationNodes": [peer(joiner, types[1], false)]}));
}

fn supply_passwords(from: &Site, to: &Site) {
    let [admin, idm_admin] = ["admin", "idm_admin"].map(|account| from.password(account).unwrap());
    to.kubectl.put_secret(ADMIN_SECRET, &json!({"ADMIN_PASSWORD": admin, "IDM_ADMIN_PASSWORD": idm_admin})).unwrap();
    to.run(&format!("annotate {IDM} kaniop.rs/adopt-admin-secret=true --overwrite"));
}

fn joining_by_pull_takes_the_upstreams_passwords() {
    let upstream = Site::running("pulled", &replicas(1));
    let joiner = upstream.neighbour("pulling");
    let password = upstream.password("idm_admin").unwrap();
    link(&joiner, &upstream, ["pull", "allow-pull"], replicas(1));
    joiner.await_ready();
    assert_eq!(joiner.domain(), upstream.domain());
    assert!(joiner.await_condition("AdminPasswordsValid", "AdminPasswordsNeeded").contains("that was joined"));
    joiner.await_condition("Managed", "NoApiToken");

    supply_passwords(&upstream, &joiner);
    joiner.await_condition("Managed", "ApiTokenValid");
    joiner.await_condition("AdminPasswordsValid", "Tested");
    upstream.create_person(PODS[0], "later");
    joiner.await_everywhere("later");
    assert_eq!(joiner.password("idm_admin").unwrap(), password);
}

fn joining_by_mutual_pull_with_reset_needs_nobody() {
    let upstream = Site::running("north", &json!({"spec": {"adminPasswords": "Report"}}));
    let joiner = upstream.neighbour("south");
    link(&joiner, &upstream, ["mutual-pull"; 2], merged(replicas(2), &json!({"spec": {"adminPasswords": "Reset"}})));
    joiner.await_condition("Managed", "ApiTokenValid");
    joiner.await_ready();
    joiner.await_everywhere("witness");
    joiner.assert_replicates("from");

    upstream.await_condition("AdminPasswordsValid", "AdminPasswordsNeeded");
    supply_passwords(&joiner, &upstream);
    upstream.await_person(PODS[0], "from-idm-main-1");
    upstream.await_condition("Managed", "ApiTokenValid");
    let accounts = [&upstream, &joiner].map(|site| site.kubectl.secret_value("idm-api-tokens", "operator-account"));
    assert_ne!(accounts[0].as_ref().unwrap(), accounts[1].as_ref().unwrap());
}

fn a_cluster_with_a_domain_joins_only_when_it_gives_that_up() {
    let upstream = Site::running("senior", &replicas(1));
    let joiner = upstream.neighbour("junior");
    joiner.apply(&replicas(1));
    joiner.await_ready();
    let own = joiner.domain();
    link(&joiner, &upstream, ["mutual-pull"; 2], replicas(1));
    assert!(joiner.await_condition("Joined", "HoldsOwnDomain").ends_with(&format!("reinitialize: {own}")));
    upstream.await_ready();
    joiner.await_ready();
    assert_eq!(joiner.domain(), own);

    joiner.run(&format!("annotate {IDM} kaniop.rs/reinitialize={own}"));
    joiner.await_condition("Joined", "Joined");
    assert_eq!(joiner.domain(), upstream.domain());
    joiner.await_condition("AdminPasswordsValid", "AdminPasswordsNeeded");
    supply_passwords(&upstream, &joiner);
    joiner.create_person(PODS[0], "junior");
    upstream.await_person(PODS[0], "junior");
    upstream.assert_witness(PODS[0]);
}

fn a_missing_peer_secret_stops_nothing() {
    let upstream = Site::running("steady", &replicas(1));
    let joiner = upstream.neighbour("shaken");
    link(&joiner, &upstream, ["mutual-pull"; 2], replicas(2));
    joiner.await_ready();
    supply_passwords(&upstream, &joiner);
    joiner.await_condition("Managed", "ApiTokenValid");

    // Admission never sees what happens to a Secret afterwards.
    joiner.kubectl.put_secret("peer", &json!({"cert": "no certificate"})).unwrap();
    joiner.await_condition("PeerCertificatesReady", "PeerCertificateMissing");
    joiner.run("delete secret peer");
    joiner.delete_pods(&["idm-main-0"]);
    joiner.lose_disk(PODS[1]);
    upstream.create_person(PODS[0], "meanwhile");
    joiner.await_ready_with(PODS[1], "witness");
    joiner.await_everywhere("meanwhile");

    // A certificate that is well formed, and another's.
    joiner.kubectl.put_secret("peer", &json!({"cert": joiner.certificate(PODS[1])})).unwrap();
    joiner.await_condition("PeerCertificatesReady", "Found");
    joiner.await_ready();
    upstream.create_person(PODS[0], "unheard");
    joiner.kubectl.put_secret("right", &json!({"cert": upstream.certificate(PODS[0])})).unwrap();
    let corrected = merged(peer(&upstream, "mutual-pull", true), &json!({"certificate": {"name": "right"}}));
    joiner.change(&json!({"externalReplicationNodes": [corrected]}));
    until("a server to be Ready", || Ok(joiner.is_pod_ready(PODS[0]) || joiner.is_pod_ready(PODS[1]))).unwrap();
    joiner.await_everywhere("unheard");
    joiner.await_ready();
}
