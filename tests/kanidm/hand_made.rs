//! Starting from the claim of a server that ran without any operator.

use std::fs;

use kaniward_harness::until;
use serde_json::{Value, json};

use crate::cluster::{IDM, IMAGE, PODS, Site, merged, replicas};

crate::tests![a_claim_of_any_name_is_proven_copied_and_left_as_it_was];

const CLAIM: &str = "data-sso-0";

fn old_server() -> [Value; 2] {
    let settings = [
        ("DOMAIN", "idm.example.com"),
        ("ORIGIN", "https://idm.example.com"),
        ("DB_PATH", "/data/old.db"),
        ("TLS_CHAIN", "/tls/tls.crt"),
        ("TLS_KEY", "/tls/tls.key"),
        ("BINDADDRESS", "[::]:8443"),
    ];
    let container = json!({
        "name": "server",
        "image": *IMAGE,
        "env": settings.map(|(name, value)| json!({"name": format!("KANIDM_{name}"), "value": value})),
        "volumeMounts": [{"name": "data", "mountPath": "/data"}, {"name": "tls", "mountPath": "/tls"}],
        "readinessProbe": {"httpGet": {"path": "/status", "port": 8443, "scheme": "HTTPS"}, "periodSeconds": 1},
    });
    let volumes = json!([
        {"name": "data", "persistentVolumeClaim": {"claimName": CLAIM}},
        {"name": "tls", "secret": {"secretName": "idm-tls"}},
    ]);
    let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    [
        json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": CLAIM}, "spec": claim}),
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "sso-0"}, "spec": {"containers": [container], "volumes": volumes}}),
    ]
}

fn await_blocked(site: &Site, cause: &str) {
    until(cause, || Ok(site.await_condition("Ready", "BootstrapBlocked").contains(cause))).unwrap();
    assert!(site.kubectl.get(IDM).unwrap()["status"]["domainUuid"].is_null());
}

fn a_claim_of_any_name_is_proven_copied_and_left_as_it_was() {
    let site = Site::new("hand-made");
    let enforce = format!("label namespace {} --overwrite pod-security.kubernetes.io/enforce", site.kubectl.namespace);
    // The old server runs as root.
    site.run(&format!("{enforce}=baseline"));
    for object in old_server() {
        site.kubectl.send("create", &object).unwrap();
    }
    until("the old server", || Ok(site.is_pod_ready("sso-0"))).unwrap();
    let password = site.recover_by_hand("sso-0", "idm_admin");
    site.client("sso-0").unwrap().login("idm_admin", &password).unwrap().create_person("witness").unwrap();
    site.run(&format!("{enforce}=restricted"));

    let source = |name| json!({"bootstrap": {"claim": {"name": name}}});
    site.apply(&merged(replicas(2), &json!({"spec": source("typo")})));
    await_blocked(&site, "claim typo: it does not exist");
    site.change(&source(CLAIM));
    await_blocked(&site, "pod sso-0 can still write to it");
    site.run("delete pod sso-0 --grace-period=1");
    let files = || {
        let files = fs::read_dir(site.volume(CLAIM)).unwrap().flatten();
        files.map(|file| (file.path(), fs::read(file.path()).ok())).collect::<std::collections::BTreeMap<_, _>>()
    };
    let before = files();
    await_blocked(&site, "Set spec.bootstrap.claim.path");

    site.change(&json!({"bootstrap": {"claim": {"path": "old.db"}}}));
    assert!(site.await_condition("Bootstrapped", "Restored").contains(CLAIM));
    site.await_ready();
    site.await_condition("AdminPasswordsValid", "Tested");
    site.assert_witness(PODS[1]);
    assert!(files() == before, "the old claim has changed");

    // The claim is stale by now, so it is no way back from a loss.
    site.change(&replicas(0)["spec"]);
    site.kubectl.await_gone(&format!("pod/{} pod/{}", PODS[0], PODS[1])).unwrap();
    site.run("delete pvc -l kanidm.kaniop.rs/cluster=idm");
    site.change(&replicas(1)["spec"]);
    site.await_condition("Ready", "DataLost");
    site.await_condition("Stalled", "DataLost");
}
