//! Taking over what Kaniop deployed.

mod kaniop;

use kaniward_api::kaniop::{CORRECTED_CRD, LEGACY_CRD};
use kaniward_harness::{Kubectl, Scratch, eventually, helm, repository, until};
use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    backups::{
        bucket::{Bucket, schedule},
        coming_back::put_kaniops,
    },
    cluster::{ADMIN_SECRET, IDM, IMAGE, PODS, Site, merged, replicas},
    identities::{held, ready, target},
    operator::{RESYNC, install},
};
use kaniop::{APPLY, sample};

crate::tests![
    one_server_keeps_its_data_passwords_secrets_and_version,
    replication_goes_on_while_three_servers_are_replaced,
    an_empty_replica_is_filled,
    the_way_back_keeps_the_data_and_so_does_a_second_move,
    backups_carry_on_and_one_from_before_the_move_restores,
    a_server_on_ephemeral_storage_is_managed_and_never_replaced,
    ; alone: one_helm_upgrade_moves_a_release_with_the_legacy_crd,
];

impl Site {
    fn hand_over(&self) {
        self.run(&format!("annotate {IDM} kaniop.rs/paused-"));
    }

    fn await_takeover(&self) -> String {
        let message = self.await_condition("TakenOver", "TakenOver");
        self.await_ready();
        message
    }

    fn uids(&self, targets: &str) -> String {
        self.run(&format!("get {targets} -o jsonpath={{..metadata.uid}}"))
    }
}

/// Stores an identity with the finalizer and the status that Kaniop gives it.
fn managed_by_kaniop(kubectl: &Kubectl, object: &Value) {
    create_with_finalizer(kubectl, object);
    // Kaniward would stand down beside a real Kaniop. Here it runs, and its first status must not land on Kaniop's.
    kubectl.await_that(&target(object), |stored| stored["status"].is_object()).unwrap();
    write_kaniops_status(kubectl, object);
}

fn create_with_finalizer(kubectl: &Kubectl, object: &Value) {
    let kind = kaniward_api::identity::Kind::named(object["kind"].as_str().unwrap()).unwrap();
    eventually("the CRD", || {
        kubectl.send("create", &merged(object.clone(), &json!({"metadata": {"finalizers": [kind.finalizer()]}})))
    })
    .unwrap();
}

fn write_kaniops_status(kubectl: &Kubectl, object: &Value) {
    let status = json!({"status": sample("KanidmPersonAccount")["status"]});
    kubectl.patch(&format!("{} --subresource=status", target(object)), &status).unwrap();
}

fn one_server_keeps_its_data_passwords_secrets_and_version() {
    let everyone =
        json!({"image": "kanidm/server:latest", "imagePullPolicy": "IfNotPresent", "personNamespaceSelector": {}});
    let site = Site::by_kaniop("inherited", 1, &everyone);
    let tenant = site.neighbour("inherited-tenant");
    for name in ["ada", "boss", "leaver"] {
        site.create_person(PODS[0], name);
    }
    let attributes =
        json!({"name": ["app"], "displayname": ["app"], "oauth2_rs_origin_landing": ["https://app.example.com/"]});
    site.call(Method::POST, "/v1/oauth2/_basic", Some(json!({"attrs": attributes})));
    let attributes = json!({"name": ["robot"], "displayname": ["robot"], "entry_managed_by": ["idm_admin"]});
    site.call(Method::POST, "/v1/service_account", Some(json!({"attrs": attributes})));
    let request = json!({"label": "read", "expiry": null, "read_write": false, "compact": false});
    let credentials = [
        (
            "oauth2/app",
            "app-kanidm-oauth2-credentials",
            "CLIENT_SECRET",
            site.call(Method::GET, "/v1/oauth2/app/_basic_secret", None),
        ),
        (
            "kanidmsa/robot",
            "robot-read-api-token",
            "token",
            site.call(Method::POST, "/v1/service_account/robot/_api_token", Some(request)),
        ),
    ];
    managed_by_kaniop(&site.kubectl, &site.oauth2("app", &json!({})));
    managed_by_kaniop(&site.kubectl, &site.robot("robot", &json!({"apiTokens": [{"label": "read"}]})));
    for (owner, name, key, value) in &credentials {
        let secret =
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": {*key: value}});
        site.kubectl.send(APPLY, &site.owned(secret, owner)).unwrap();
    }
    for name in ["ada", "leaver"] {
        managed_by_kaniop(&tenant.kubectl, &site.person(name, &json!({})));
    }
    tenant.run("delete person leaver --wait=false");
    let kept = site.uids("pvc/kanidm-data-idm-main-0 service/idm");
    let password = site.password("admin").unwrap();

    let set_password = |password: &str| {
        site.kubectl
            .patch(&format!("secret/{ADMIN_SECRET}"), &json!({"stringData": {"ADMIN_PASSWORD": password}}))
            .unwrap()
    };
    set_password("wrong");
    let everything = || site.uids("statefulsets,pods,services,secrets,configmaps");
    let before = everything();
    site.hand_over();
    assert!(site.await_condition("Ready", "TakeoverBlocked").contains("no working password for admin"));
    assert_eq!(everything(), before);
    set_password(&password);

    assert!(site.await_takeover().contains(&format!("kanidm/server:latest is held at {}", *IMAGE)));
    assert_eq!(site.run("get pod idm-main-0 -o jsonpath={.spec.containers[0].image}"), *IMAGE);
    assert_eq!(
        (site.uids("pvc/kanidm-data-idm-main-0 service/idm"), site.password("admin").unwrap()),
        (kept, password)
    );
    site.assert_witness(PODS[0]);
    let left_overs =
        "-o jsonpath={.items[0].metadata.ownerReferences}{.items[1].metadata.ownerReferences}{..annotations.stale}";
    assert_eq!(site.run(&format!("get secret/{ADMIN_SECRET} pvc/kanidm-data-idm-main-0 service/idm {left_overs}")), "");
    for (owner, name, key, value) in &credentials {
        ready(&site.kubectl, owner);
        assert_eq!(site.secret(name, key), *value);
    }
    assert!(site.accepts(credentials[1].3.as_str().unwrap()));

    managed_by_kaniop(&tenant.kubectl, &site.person("boss", &json!({})));
    held(&tenant.kubectl, &site.person("boss", &json!({"credentialsTokenTtl": 60})), "EntryExists");
    ready(&tenant.kubectl, "person/ada");
    tenant.run("delete person --all");
    assert_eq!(["ada", "leaver", "boss"].map(|name| site.has_person(PODS[0], name).unwrap()), [false, false, true]);
}

fn replication_goes_on_while_three_servers_are_replaced() {
    let site = Site::by_kaniop("inherited-three", 3, &json!({}));
    let claims = site.uids("pvc");
    let certificate = site.certificate(PODS[0]);
    let first = site.pod_uid(PODS[0]);
    site.kubectl.put_secret("north", &json!({"cert": certificate})).unwrap();
    let peer = json!({
        "name": "north",
        "hostname": "north.invalid",
        "port": 8444,
        "type": "allow-pull",
        "certificate": {"name": "north", "key": "cert"},
    });
    // The roll halts at a pod that cannot go, and the smaller size must wait for its end.
    site.change(&merged(replicas(2)["spec"].take(), &json!({"externalReplicationNodes": [peer]})));
    site.kubectl
        .patch(&format!("pod/{}", PODS[1]), &json!({"metadata": {"finalizers": ["example.com/hold"]}}))
        .unwrap();
    site.hand_over();
    site.kubectl
        .await_that(&format!("pod/{}", PODS[1]), |pod| pod["metadata"]["deletionTimestamp"].is_string())
        .unwrap();
    assert!(site.await_condition("TakenOver", "TakingOver").contains(PODS[0]));
    for (from, to) in [(PODS[2], PODS[0]), (PODS[0], PODS[2])] {
        site.create_person(from, from);
        site.await_person(to, from);
    }
    assert_eq!(site.pod_uid(PODS[0]), first);
    site.release(PODS[1]);

    site.await_takeover();
    assert!(site.await_takeover().contains("External peers must now know idm-main-0 as idm-main-0.idm-peers."));
    site.kubectl.await_gone(&format!("pod/{} endpointslice/idm-takeover", PODS[2])).unwrap();
    site.await_ready();
    assert_eq!(site.uids("pvc"), claims);
    assert_ne!(site.certificate(PODS[0]), certificate);
    assert_ne!(site.run("get service idm -o jsonpath={.spec.clusterIP}"), "None");
    assert_eq!(site.events("NodeRefreshed"), "");
    site.assert_replicates("after");
}

fn backups_carry_on_and_one_from_before_the_move_restores() {
    let bucket = Bucket::start();
    let site = Site::by_kaniop("inherited-backups", 1, &json!({}));
    let first = site.pod_uid(PODS[0]);
    let sidecar = json!({"name": "data-mover-transport", "image": "lab.local/busybox:1", "restartPolicy": "Always"});
    let pod = json!({"initContainers": [sidecar], "terminationGracePeriodSeconds": 2});
    site.kubectl.patch("statefulset/idm-main", &json!({"spec": {"template": {"spec": pod}}})).unwrap();
    until("the sidecar", || Ok(site.is_pod_ready(PODS[0]) && site.pod_uid(PODS[0]) != first)).unwrap();

    // What a restore from the bucket leaves: the decrypted file, and an admin Secret with two labels.
    let file = site.export_by_hand(PODS[0]);
    let payload = site.volume("kanidm-data-idm-main-0").join("source-payload.json.gz");
    std::fs::write(&payload, &file).unwrap();
    let labels = json!({"app.kubernetes.io/name": null, "app.kubernetes.io/instance": null, "app.kubernetes.io/managed-by": null});
    site.kubectl
        .patch(&format!("secret/{ADMIN_SECRET}"), &json!({"metadata": {"labels": labels, "ownerReferences": null}}))
        .unwrap();

    let uid = site.kubectl.text(IDM, "/metadata/uid").unwrap();
    let manifest = format!("{}/manifest.json", put_kaniops(&bucket, &uid, "2026-03-14T01:25:00Z", &file));
    let spec = json!({"backupId": uid, "kanidmRef": {"name": "idm", "uid": uid}, "repositoryRef": {"name": "vault"}, "manifestKey": manifest});
    let metadata = json!({"name": "kb-earlier", "finalizers": ["kanidmbackups.kaniop.rs/finalizer"]});
    bucket.apply(&site, &json!({}));
    let keeps_one = json!({"retention": {"keepLast": 1, "daily": 0, "weekly": 0, "monthly": 0, "minAge": "0h"}});
    for object in [
        schedule(&keeps_one),
        json!({"apiVersion": "kaniop.rs/v1alpha1", "kind": "KanidmBackup", "metadata": metadata, "spec": spec}),
    ] {
        site.kubectl.send("create", &object).unwrap();
    }
    site.create_person(PODS[0], "later");

    site.hand_over();
    site.await_takeover();
    site.await_condition("AdminPasswordsValid", "Tested");
    assert_eq!(site.run("get pod idm-main-0 -o jsonpath={.spec.initContainers[*].name}"), "kaniward-agent");
    assert!(!payload.exists());
    let options = "-o jsonpath={..annotations.argocd\\.argoproj\\.io/sync-options}";
    assert_eq!(
        site.run(&format!("get secret/{ADMIN_SECRET} pvc/kanidm-data-idm-main-0 {options}")),
        ["Prune=false,Delete=false"; 2].join(" ")
    );
    site.await_backup();
    assert_eq!(site.events("BackupFailed"), "");
    assert!(bucket.manifests().len() == 2 && bucket.manifests().contains(&manifest));

    site.complete(&site.restore("rewind", &json!({"backupRef": {"name": "kb-earlier"}})));
    site.assert_witness(PODS[0]);
    assert!(!site.has_person(PODS[0], "later").unwrap());
    site.run("delete kanidmbackup kb-earlier");
    assert!(bucket.manifests().contains(&manifest));
}

fn the_way_back_keeps_the_data_and_so_does_a_second_move() {
    let site = Site::by_kaniop("returning", 1, &json!({}));
    site.hand_over();
    site.await_takeover();
    site.create_person(PODS[0], "meanwhile");

    // The pause stands in for stopping Kaniward.
    site.run(&format!("annotate {IDM} kaniop.rs/paused=true"));
    site.await_condition("Progressing", "Paused");
    site.run("delete statefulsets,services,poddisruptionbudgets -l kanidm.kaniop.rs/cluster=idm");
    site.kubectl.await_gone(&format!("pod/{}", PODS[0])).unwrap();
    let set = kaniop::stateful_set(&site.kubectl.get(IDM).unwrap()["spec"], 1);
    site.kubectl.send(APPLY, &site.owned(set, IDM)).unwrap();
    until("Kaniop's pod", || Ok(site.is_pod_ready(PODS[0]))).unwrap();
    site.assert_witness(PODS[0]);

    let kaniops = site.pod_uid(PODS[0]);
    site.hand_over();
    site.kubectl.await_that(&format!("pod/{}", PODS[0]), |pod| pod["metadata"]["uid"] != kaniops).unwrap();
    site.await_takeover();
    site.await_person(PODS[0], "meanwhile");
}

fn an_empty_replica_is_filled() {
    let site = Site::by_kaniop("inherited-empty", 2, &json!({}));
    // Its peer has automatic_refresh towards it, and would be wiped if it learnt the new certificate.
    site.lose_disk(PODS[0]);
    until("it to pass for Ready", || Ok(site.is_pod_ready(PODS[0]))).unwrap();
    site.hand_over();
    site.await_takeover();
    site.await_everywhere("witness");
}

fn a_server_on_ephemeral_storage_is_managed_and_never_replaced() {
    let site = Site::by_kaniop("inherited-ephemeral", 1, &json!({"storage": null}));
    let pod = site.pod_uid(PODS[0]);
    site.change(&json!({"image": IMAGE.replace("kanidm/", "absent.invalid/"), "imagePullPolicy": "Never"}));
    site.hand_over();
    site.kubectl
        .await_that(IDM, |kanidm| kanidm["status"].to_string().contains("is not present with pull policy"))
        .unwrap();
    assert!(!site.kubectl.has("secret/idm-domain-pin").unwrap());
    site.change(&json!({"image": *IMAGE}));
    site.await_condition("Progressing", "ChangeWaiting");
    site.await_ready();
    crate::identities::applied(&site.kubectl, &site.person("ada", &json!({})));
    assert_eq!(site.pod_uid(PODS[0]), pod);
    site.assert_witness(PODS[0]);
}

/// Puts a stand-in for Kaniop's chart in place of our release, with the legacy CRD.
fn go_back_to_kaniop(operator: &Kubectl) {
    operator.run(&format!("annotate crd/{CORRECTED_CRD} kaniop.rs/allow-delete=true")).unwrap();
    operator.run(&format!("delete crd/{CORRECTED_CRD}")).unwrap();
    helm(operator, ["uninstall", "kaniward", "--wait"]).unwrap();
    operator.await_that("pods", |pods| pods["items"] == json!([])).unwrap();

    let labels = json!({"app.kubernetes.io/name": "kaniop", "app.kubernetes.io/component": "operator"});
    let pod =
        json!({"terminationGracePeriodSeconds": 3, "containers": [{"name": "kaniop", "image": "lab.local/busybox:1"}]});
    let spec = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}});
    let deployment =
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "kaniward-kaniop"}, "spec": spec});
    let chart = Scratch::new().unwrap();
    for folder in ["crds", "templates"] {
        std::fs::create_dir(chart.join(folder)).unwrap();
    }
    chart.write("Chart.yaml", "{apiVersion: v2, name: kaniop, version: 0.10.2}").unwrap();
    chart.write("templates/deployment.yaml", deployment.to_string()).unwrap();
    std::fs::copy(repository("tests/samples/legacy-person-crd.yaml"), chart.join("crds/person.yaml")).unwrap();
    helm(operator, ["install", "kaniward", chart.join("").to_str().unwrap(), "--wait"]).unwrap();
}

fn one_helm_upgrade_moves_a_release_with_the_legacy_crd() {
    let mut site = Site::by_kaniop("moving", 1, &json!({"personNamespaceSelector": {}}));
    let tenant = site.neighbour("moving-tenant");
    site.alone(|site, operator| {
        // kubectl remembers which plural it saw.
        let forget = || std::fs::remove_dir_all(operator.kubeconfig.with_extension("cache")).unwrap();
        go_back_to_kaniop(operator);
        forget();
        site.hand_over();
        let uuid = site.entry("person/witness")["uuid"][0].take();
        let witness = site.person("witness", &json!({}));
        create_with_finalizer(&tenant.kubectl, &witness);
        write_kaniops_status(&tenant.kubectl, &witness);

        install(operator, RESYNC);
        forget();
        assert!(!operator.has(&format!("crd/{LEGACY_CRD} deployment/kaniward-kaniop")).unwrap());
        assert!(!operator.has("secrets -l kaniop.rs/migration").unwrap());
        assert_eq!(
            operator.run("get configmap kaniop-person-crd-migration -o jsonpath={.data.phase}").unwrap(),
            "Completed"
        );
        site.await_takeover();
        assert_eq!(ready(&tenant.kubectl, "person/witness"), uuid);
        tenant.run("delete person witness");
        assert!(!site.has_person(PODS[0], "witness").unwrap(), "it counts as created");
    });
}
