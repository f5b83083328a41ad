//! One Kanidm server, from the chart to a login.

use kaniward_harness::{TestCertificate, eventually, until};
use serde_json::json;

use crate::{
    cluster::{ADMIN_SECRET, IDM, IMAGE, Site, adopting},
    operator::while_operator_is_down,
};

crate::tests![
    the_admin_secret_logs_in_and_deleting_it_resets_the_passwords,
    changes_reach_a_server_in_place_where_they_can,
    correcting_a_bad_spec_replaces_the_stuck_pod,
    an_adopted_secret_is_tested_and_corrected,
    a_secret_that_another_controller_owns_is_only_reported,
    a_kanidm_comes_back_over_its_kept_volume,
    a_lost_disk_waits_for_a_decision,
    a_pod_with_ephemeral_data_is_never_replaced,
    ; alone: a_server_needs_no_operator_and_outlasts_its_upgrade,
];

const POD: &str = "idm-main-0";

fn the_admin_secret_logs_in_and_deleting_it_resets_the_passwords() {
    let site = Site::running("login", &json!({}));
    let client = site.client("service/idm").unwrap();
    let old = site.password("admin").unwrap();
    client.login(&site.kubectl.secret_value(ADMIN_SECRET, "ADMIN_USERNAME").unwrap(), &old).unwrap();
    assert_eq!(
        site.run("get kanidm idm --no-headers").split_whitespace().take(5).collect::<Vec<_>>(),
        ["idm", "True", "1/1", "idm.example.com", ADMIN_SECRET]
    );

    let versions = || site.versions("kanidms,statefulsets,pods,services,configmaps,secrets");
    site.await_passes(1);
    let before = versions();
    site.await_passes(2);
    assert_eq!(versions(), before, "a converged Kanidm causes no writes");

    site.run(&format!("delete secret {ADMIN_SECRET}"));
    let new = eventually("a new Secret", || site.password("admin")).unwrap();
    assert_ne!(new, old);
    client.login("admin", &new).unwrap();
    site.assert_witness(POD);
}

fn changes_reach_a_server_in_place_where_they_can() {
    let mut site = Site::running("in-place", &json!({}));
    let uid = site.pod_uid(POD);

    site.tls = TestCertificate::new("idm.example.com").unwrap();
    site.put_tls_secret();
    eventually("the renewed certificate", || site.client(POD)?.ping()).unwrap();
    assert_eq!(site.starts(POD), 1);

    site.change(&json!({"origin": "https://idm.example.com:8443"}));
    site.await_ready();
    assert_eq!(site.starts(POD), 2);

    site.run("delete secret idm-agent-certs idm-domain-pin");
    site.change(&json!({"storage": {"volumeClaimTemplate": {"metadata": {"labels": {"new": "label"}}}}}));
    site.await_ready();
    assert_eq!(
        site.run("get statefulset idm-main -o jsonpath={.spec.volumeClaimTemplates[0].metadata.labels.new}"),
        "label"
    );
    assert_eq!(site.pod_uid(POD), uid);

    site.change(&json!({"env": [{"name": "TZ", "value": "Etc/UTC"}]}));
    site.await_ready();
    assert_ne!(site.pod_uid(POD), uid);
    assert!(site.events("PodReplaced").ends_with("which is outdated: the pod template has changed"));
    assert!(site.run("rollout history statefulset idm-main --revision=2").contains("Etc/UTC"));

    site.run("rollout restart statefulset idm-main");
    let why = "Replacing idm-main-0, which is outdated: someone ran kubectl rollout restart";
    until("the pod to be replaced", || Ok(site.events("PodReplaced").contains(why))).unwrap();
    site.await_ready_with(POD, "witness");
    site.assert_witness(POD);
}

fn correcting_a_bad_spec_replaces_the_stuck_pod() {
    let site = Site::new("stuck");
    site.apply(&json!({"spec": {"storage": null, "securityContext": {}}}));
    assert!(site.await_condition("ReplicaFailure", "FailedCreate").contains("violates PodSecurity"));

    let restricted = json!({"runAsNonRoot": true, "runAsUser": 4100, "seccompProfile": {"type": "RuntimeDefault"}});
    site.change(&json!({"securityContext": restricted, "image": "kanidm/absent:1.10.5", "imagePullPolicy": "Never", "tlsSecretName": "absent"}));
    site.await_replica_message(POD, "kanidm/absent:1.10.5");

    site.change(&json!({"image": *IMAGE, "imagePullPolicy": null}));
    site.await_replica_message(POD, "waiting for tls.crt and tls.key");
    assert!(site.await_condition("Ready", "TlsSecretMissing").contains("\"absent\""));

    site.change(&json!({"tlsSecretName": null}));
    site.await_ready();
    assert!(!site.has_person(POD, "witness").unwrap());
}

fn an_adopted_secret_is_tested_and_corrected() {
    let site = Site::new("adopted");
    site.kubectl
        .put_secret(ADMIN_SECRET, &json!({"ADMIN_PASSWORD": "wrong", "IDM_ADMIN_PASSWORD": "wrong", "NOTE": "kept"}))
        .unwrap();
    site.apply(&adopting());
    site.await_ready();
    site.create_person(POD, "witness");
    assert_eq!(site.kubectl.secret_value(ADMIN_SECRET, "NOTE").unwrap(), "kept");

    let admin = site.password("admin").unwrap();
    let typo = "a typo";
    site.kubectl
        .patch(&format!("secret/{ADMIN_SECRET}"), &json!({"stringData": {"IDM_ADMIN_PASSWORD": typo}}))
        .unwrap();
    until("the reset", || Ok(site.password("idm_admin")? != typo)).unwrap();
    site.assert_witness(POD);
    assert_eq!(site.password("admin").unwrap(), admin, "a password that works is left alone");
}

fn a_secret_that_another_controller_owns_is_only_reported() {
    let site = Site::new("owned");
    site.run("create configmap vault");
    let uid = &site.kubectl.get("configmap/vault").unwrap()["metadata"]["uid"];
    let owner = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "vault", "uid": uid, "controller": true});
    site.kubectl.put_secret(ADMIN_SECRET, &json!({"IDM_ADMIN_PASSWORD": "wrong"})).unwrap();
    site.kubectl.patch(&format!("secret/{ADMIN_SECRET}"), &json!({"metadata": {"ownerReferences": [owner]}})).unwrap();
    site.apply(&adopting());

    assert!(site.await_condition("Ready", "AdminSecretManagedElsewhere").contains("ConfigMap vault"));
    site.await_replica_message(POD, "no admin password is set");
    assert!(!site.is_pod_ready(POD));

    let passwords = ["admin", "idm_admin"].map(|account| site.recover_by_hand(POD, account));
    site.await_condition("AdminPasswordsValid", "AdminSecretManagedElsewhere");
    assert_eq!(site.password("idm_admin").unwrap(), "wrong");
    site.kubectl
        .put_secret(ADMIN_SECRET, &json!({"ADMIN_PASSWORD": passwords[0], "IDM_ADMIN_PASSWORD": passwords[1]}))
        .unwrap();
    site.await_ready();

    // External Secrets may write it without owning it.
    let labels = json!({"reconcile.external-secrets.io/managed": "true"});
    let stale =
        json!({"metadata": {"ownerReferences": null, "labels": labels}, "stringData": {"ADMIN_PASSWORD": "stale"}});
    site.kubectl.patch(&format!("secret/{ADMIN_SECRET}"), &stale).unwrap();
    assert!(site.await_condition("AdminPasswordsValid", "AdminSecretManagedElsewhere").contains("External Secrets"));
    assert_eq!(site.password("admin").unwrap(), "stale");
}

fn a_kanidm_comes_back_over_its_kept_volume() {
    let user =
        json!({"runAsNonRoot": true, "runAsUser": 4100, "fsGroup": 4100, "seccompProfile": {"type": "RuntimeDefault"}});
    let site = Site::running("kept", &json!({"spec": {"securityContext": user}}));
    let domain = site.domain();
    let password = site.password("idm_admin").unwrap();
    let assert_same = || {
        site.await_ready();
        assert_eq!(site.domain(), domain);
        site.assert_witness(POD);
    };

    // As Velero restores: everything but uids, owners and status, and the Secrets first.
    let mut backup = site.kubectl.get(&format!("secret/{ADMIN_SECRET} secret/idm-domain-pin {IDM}")).unwrap();
    for object in backup["items"].as_array_mut().unwrap() {
        json_patch::merge(
            object,
            &json!({"status": null, "metadata": {"uid": null, "resourceVersion": null, "ownerReferences": null}}),
        );
    }
    site.delete();
    site.run(&format!("delete secret {ADMIN_SECRET}"));
    site.kubectl.send("create", &backup).unwrap();
    assert_same();

    site.delete();
    let denied = site.kubectl.offer("apply", &Site::manifest(&json!({}))).unwrap();
    assert!(denied.stderr.contains("[admin-secret-exists]"), "{denied:?}");
    site.apply(&adopting());
    assert_same();
    assert_eq!(site.kubectl.get(IDM).unwrap()["spec"]["securityContext"], user);
    assert_eq!(site.password("idm_admin").unwrap(), password);

    site.delete();
    site.run(&format!("delete secret {ADMIN_SECRET}"));
    site.apply(&json!({}));
    assert_same();
}

fn a_lost_disk_waits_for_a_decision() {
    let site = Site::running("lost", &json!({}));
    let domain = site.domain();
    let password = site.password("idm_admin").unwrap();
    site.lose_disk(POD);
    assert!(site.await_condition("Ready", "DataLost").contains(&format!("kaniop.rs/reinitialize: {domain}")));
    assert!(!site.is_pod_ready(POD));
    assert_eq!(site.password("idm_admin").unwrap(), password);

    site.run(&format!("annotate kanidm idm kaniop.rs/reinitialize={domain}"));
    site.await_ready();
    assert_ne!(site.domain(), domain);
    assert!(!site.has_person(POD, "witness").unwrap());
}

fn a_pod_with_ephemeral_data_is_never_replaced() {
    let site = Site::running("ephemeral", &json!({"spec": {"storage": null}}));
    let uid = site.pod_uid(POD);
    let domain = site.domain();
    site.change(&json!({"storage": Site::manifest(&json!({}))["spec"]["storage"], "logLevel": "debug"}));
    assert!(site.await_condition("Progressing", "ChangeWaiting").contains("would erase every account"));
    site.await_ready();
    assert_eq!(site.pod_uid(POD), uid);
    site.assert_witness(POD);

    site.delete_pods(&[POD]);
    site.kubectl
        .await_that(IDM, |kanidm| kanidm["status"]["domainUuid"].as_str().is_some_and(|new| new != domain))
        .unwrap();
    site.await_ready();
    assert!(!site.has_person(POD, "witness").unwrap());
}

fn a_server_needs_no_operator_and_outlasts_its_upgrade() {
    Site::running("alone", &json!({})).alone(|site, operator| {
        while_operator_is_down(operator, || {
            site.delete_pods(&[POD]);
            until("the pod to be Ready", || Ok(site.is_pod_ready(POD))).unwrap();
            site.assert_witness(POD);
        });

        let uid = site.pod_uid(POD);
        let arguments = &operator.get("deployment/kaniward").unwrap()["spec"]["template"]["spec"]["containers"][0]["args"];
        let index = arguments.as_array().unwrap().iter().position(|argument| argument.as_str().unwrap().starts_with("--agent-image=")).unwrap();
        let patch = json!([{"op": "replace", "path": format!("/spec/template/spec/containers/0/args/{index}"), "value": "--agent-image=kaniward:next"}]);
        operator.run(&format!("patch deployment kaniward --type=json -p {patch}")).unwrap();
        let updated = site.kubectl.await_that("statefulset/idm-main", |set| set["spec"]["template"]["spec"]["initContainers"][0]["image"] == "kaniward:next");
        operator.run("rollout undo deployment kaniward").unwrap();
        operator.run("rollout status deployment kaniward").unwrap();
        updated.unwrap();
        site.await_ready();
        assert_eq!(site.pod_uid(POD), uid);
    });
}
