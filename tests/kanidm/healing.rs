//! Lost disks, and passwords that are changed behind Kaniward's back.

use kaniward_harness::until;
use serde_json::json;

use crate::cluster::{ADMIN_SECRET, IDM, PODS, Site, replicas};

crate::tests![
    a_lost_disk_is_refilled_from_a_peer,
    with_no_peer_up_it_waits_and_then_heals,
    with_every_disk_lost_it_waits_for_a_decision,
    a_password_changed_by_hand_is_repaired_or_reported,
    a_refresh_can_be_asked_for_once,
];

fn a_lost_disk_is_refilled_from_a_peer() {
    let group = json!({"name": "main", "replicas": 3, "primaryNode": true});
    let site = Site::running("disk", &json!({"spec": {"replicaGroups": [group]}}));
    let domain = site.domain();
    let password = site.password("idm_admin").unwrap();
    for pod in [PODS[0], PODS[2]] {
        site.lose_disk(pod);
        site.await_ready_with(pod, "witness");
        site.await_ready();
    }
    site.await_everywhere("witness");
    site.assert_replicates("from");
    assert_eq!((site.domain(), site.password("idm_admin").unwrap()), (domain, password));
}

fn with_no_peer_up_it_waits_and_then_heals() {
    let site = Site::running("no-peer", &replicas(2));
    let domain = site.domain();
    let password = site.password("idm_admin").unwrap();
    site.hold(PODS[1]);
    site.lose_disk(PODS[0]);
    let message = site.await_condition("Ready", "WaitingToRefresh");
    assert_eq!(message, "idm-main-0 must be refreshed, as it is empty, and waits for idm-main-1");
    assert!(!site.is_pod_ready(PODS[0]));

    site.release(PODS[1]);
    site.await_ready_with(PODS[0], "witness");
    site.await_ready();
    assert_eq!((site.domain(), site.password("idm_admin").unwrap()), (domain, password));
}

fn with_every_disk_lost_it_waits_for_a_decision() {
    let site = Site::running("all-lost", &replicas(2));
    let domain = site.domain();
    let password = site.password("idm_admin").unwrap();
    site.run("delete pvc --all --wait=false");
    site.delete_pods(&PODS[..2]);
    assert!(site.await_condition("Ready", "DataLost").contains(&format!("kaniop.rs/reinitialize: {domain}")));
    assert!(!site.is_pod_ready(PODS[0]) && !site.is_pod_ready(PODS[1]));
    assert_eq!(site.password("idm_admin").unwrap(), password);

    site.run(&format!("annotate kanidm idm kaniop.rs/reinitialize={domain}"));
    site.await_ready();
    assert_ne!(site.domain(), domain);
    site.assert_replicates("from");
}

fn a_password_changed_by_hand_is_repaired_or_reported() {
    let site = Site::running("by-hand", &replicas(2));
    let old = site.password("idm_admin").unwrap();
    site.recover_by_hand(PODS[1], "idm_admin");
    until("the repair", || Ok(site.password("idm_admin")? != old)).unwrap();
    site.await_everywhere("witness");

    site.change(&json!({"adminPasswords": "Report"}));
    site.await_condition("AdminPasswordsValid", "Tested");
    let stored = site.password("idm_admin").unwrap();
    let chosen = site.recover_by_hand(PODS[0], "idm_admin");
    assert!(site.await_condition("AdminPasswordsValid", "AdminPasswordsNeeded").contains("for idm_admin"));
    site.await_ready();
    assert_eq!(site.password("idm_admin").unwrap(), stored);
    site.client(PODS[1]).unwrap().login("idm_admin", &chosen).unwrap();

    let supplied = json!({"stringData": {"IDM_ADMIN_PASSWORD": chosen}});
    site.kubectl.patch(&format!("secret/{ADMIN_SECRET}"), &supplied).unwrap();
    site.await_condition("AdminPasswordsValid", "Tested");
}

fn a_refresh_can_be_asked_for_once() {
    let site = Site::running("refresh", &replicas(2));
    site.run(&format!("annotate {IDM} kaniop.rs/refresh={}", site.pod_uid(PODS[0])));
    until("the refresh", || Ok(site.events("NodeRefreshed").contains("kaniop.rs/refresh asks"))).unwrap();
    site.await_ready_with(PODS[0], "witness");
    site.await_ready();
    site.assert_replicates("from");
    assert_eq!(site.run("logs idm-main-0").matches("/before-refresh-").count(), 1);
}
