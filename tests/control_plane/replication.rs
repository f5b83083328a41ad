//! Scaling, versions and claims, as far as they show without pods.

use serde_json::json;

use crate::support::*;

#[test]
fn kubectl_scale_meets_the_same_rules_and_survives_a_replace() {
    let kubectl = namespace("scale");
    create(&kubectl, &kanidm(json!({})));
    assert!(!kubectl.has("pdb/idm").unwrap(), "a budget for one pod protects nothing");
    assert_denied(&kubectl.attempt("scale kanidm/idm --replicas=101", "").unwrap(), "spec.replicas", "value-invalid");
    assert_clean(&kubectl.attempt("scale kanidm/idm --replicas=1", "").unwrap());
    kubectl.run("scale kanidm/idm --replicas=3").unwrap();
    kubectl.await_that("statefulset/idm-main", |set| set["spec"]["replicas"] == 3).unwrap();
    kubectl.await_that("pdb/idm", |budget| budget["spec"]["maxUnavailable"] == 1).unwrap();

    let replaced = kubectl.offer("replace", &kanidm(json!({}))).unwrap();
    assert_warned(&replaced, "spec.replicaGroups[0].replicas", "value-ignored");
    assert_eq!(kubectl.get(IDM).unwrap()["spec"]["replicas"], 3);

    kubectl.send("create", &kanidm(json!({"metadata": {"name": "fleeting"}, "spec": {"storage": null}}))).unwrap();
    for count in [0, 2] {
        let reply = kubectl.attempt(&format!("scale kanidm/fleeting --replicas={count}"), "").unwrap();
        assert_denied(&reply, "spec.replicas", "replication-needs-storage");
    }
}

#[test]
fn an_image_is_judged_against_the_version_that_has_run() {
    let kubectl = namespace("versions");
    let image = |tag: &str| json!({"spec": {"image": format!("kanidm/server:{tag}")}});
    assert_denied(&kubectl.offer("create", &kanidm(image("1.8.0"))).unwrap(), "spec.image", "version-unsupported");
    create(&kubectl, &kanidm(image("1.9.4")));
    let has_run = |version: &str| {
        let history = json!({"version": version, "image": format!("kanidm/server:{version}")}).to_string();
        let data = json!({"domain-uuid": "pinned", "history.json": history});
        let metadata = json!({"name": "idm-domain-pin", "labels": kaniward_api::names::Names("idm").labels()});
        let pin = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data});
        kubectl.send("apply --server-side --force-conflicts", &pin).unwrap();
        kubectl.await_that(IDM, |kanidm| kanidm["status"]["version"]["server"] == version).unwrap();
    };

    has_run("1.9.4");
    assert_denied(&kubectl.offer_patch(IDM, &image("1.11.1")).unwrap(), "spec.image", "version-skipped");
    assert_clean(&kubectl.offer_patch(IDM, &image("1.10.5")).unwrap());
    kubectl.await_condition(IDM, "Progressing", "UpgradeWaiting").unwrap();
    assert!(kubectl.run("get statefulset/idm-main -o json").unwrap().contains("kanidm/server:1.9.4"));
    assert_denied(&kubectl.offer_patch(IDM, &image("1.11.1")).unwrap(), "spec.image", "version-skipped");
    assert_clean(&kubectl.offer_patch(IDM, &image("1.9.4")).unwrap());

    assert_clean(&kubectl.offer_patch(IDM, &image("1.10.5")).unwrap());
    has_run("1.10.5");
    assert_denied(&kubectl.offer_patch(IDM, &image("1.9.4")).unwrap(), "spec.image", "version-downgrade");
    let forced = patched(image("1.9.4"), json!({"spec": {"disableUpgradeChecks": true}}));
    assert_clean(&kubectl.offer_patch(IDM, &forced).unwrap());
}

#[test]
fn claims_grow_where_their_class_allows_it() {
    let kubectl = namespace("growth");
    let size = |size: &str| json!({"resources": {"requests": {"storage": size}}});
    create(&kubectl, &kanidm(json!({"spec": {"replicas": 2}})));
    let labels = &kubectl.get("statefulset/idm-main").unwrap()["metadata"]["labels"];
    for (ordinal, (class, expands)) in [("elastic", true), ("rigid", false)].into_iter().enumerate() {
        let name = format!("kanidm-data-idm-main-{ordinal}");
        let spec = json!({"storageClassName": class, "volumeName": class, "accessModes": ["ReadWriteOnce"]});
        let objects = json!({"apiVersion": "v1", "kind": "List", "items": [
            {
                "apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": class},
                "provisioner": "example.com/disk", "allowVolumeExpansion": expands,
            },
            {
                "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name, "labels": labels},
                "spec": patched(spec, size("1Gi")),
            },
        ]});
        kubectl.send("create", &objects).unwrap();
        let bound = json!({"status": {"phase": "Bound", "capacity": {"storage": "1Gi"}}});
        kubectl.patch(&format!("pvc/{name} --subresource=status"), &bound).unwrap();
    }

    kubectl.patch(IDM, &json!({"spec": {"storage": {"volumeClaimTemplate": {"spec": size("2Gi")}}}})).unwrap();
    assert_eq!(
        kubectl.await_condition(IDM, "StorageSized", "CannotGrow").unwrap(),
        "Claim kanidm-data-idm-main-1 stays at 1Gi: its storage class does not allow expansion"
    );
    assert_eq!(kubectl.run("get pvc -o jsonpath={.items[*].spec.resources.requests.storage}").unwrap(), "2Gi 1Gi");
}
