//! Volume snapshots, through a provisioner that copies the files.

use reqwest::Method;
use serde_json::{Value, json};

use super::provisioner::{CLASS, Provisioner};
use crate::cluster::{IDM, PODS, Site, merged, replicas};

crate::tests![
    a_cluster_rolls_back_to_its_latest_snapshot,
    a_backup_from_a_clone_becomes_a_snapshot_that_a_new_cluster_starts_from
];

fn starting_from(source: Option<&str>) -> Value {
    let source =
        source.map(|name| json!({"apiGroup": "snapshot.storage.k8s.io", "kind": "VolumeSnapshot", "name": name}));
    json!({"spec": {"storage": {"volumeClaimTemplate": {"spec": {"storageClassName": CLASS, "dataSource": source}}}}})
}

impl Site {
    fn start_with_witness(&self, patch: &Value) {
        self.apply(patch);
        self.await_ready();
        self.create_person(PODS[0], "witness");
        self.await_everywhere("witness");
    }

    fn sources(&self) -> String {
        self.run("get pvc -l app.kubernetes.io/name=kanidm -o jsonpath={.items[*].spec.dataSource.name}")
    }
}

fn a_cluster_rolls_back_to_its_latest_snapshot() {
    let site = Site::new("rollback");
    let _provisioner = Provisioner::start(&site.kubectl);
    site.start_with_witness(&merged(replicas(2), &starting_from(Some("$(latest)"))));
    let theirs = json!({
        "metadata": {"name": "theirs"},
        "spec": {"source": {"persistentVolumeClaimName": "kanidm-data-idm-main-0"}},
    });
    site.kubectl
        .send("create", &merged(theirs, &json!({"apiVersion": "snapshot.storage.k8s.io/v1", "kind": "VolumeSnapshot"})))
        .unwrap();

    site.change(&json!({"snapshots": {"enabled": true, "periodMinutes": 1, "snapshotsRetained": 1}}));
    let only_ready = |other_than: &Value| {
        let is_alone = |list: &Value| {
            list["items"][1].is_null()
                && list["items"][0]["status"]["readyToUse"] == true
                && list["items"][0]["metadata"]["name"] != *other_than
        };
        site.kubectl.await_that("volumesnapshots -l kanidm.kaniop.rs/cluster=idm", is_alone).unwrap()["items"][0]["metadata"]["name"].take()
    };
    let first = only_ready(&Value::Null);
    site.create_person(PODS[0], "between");
    let latest = only_ready(&first);
    site.change(&json!({"snapshots": {"enabled": false}}));
    site.call(Method::DELETE, "/v1/person/witness", None);
    site.create_person(PODS[0], "intruder");

    // The rollback of the manual.
    site.change(&json!({"replicas": 0}));
    site.run("delete pvc -l kanidm.kaniop.rs/cluster=idm");
    site.change(&json!({"replicas": null}));
    site.await_ready();
    assert_eq!(site.sources(), latest, "only the first claim");
    for pod in &PODS[..2] {
        assert_eq!(
            ["witness", "between", "intruder"].map(|name| site.has_person(pod, name).unwrap()),
            [true, true, false]
        );
    }
    site.assert_replicates("after");
    site.delete();
    assert_eq!(
        site.run("get volumesnapshots -o jsonpath={.items[*].metadata.name}"),
        format!("{} theirs", latest.as_str().unwrap())
    );
}

fn a_backup_from_a_clone_becomes_a_snapshot_that_a_new_cluster_starts_from() {
    let site = Site::new("cloned");
    let _provisioner = Provisioner::start(&site.kubectl);
    site.start_with_witness(&starting_from(None));
    let domain = site.domain();
    let message =
        site.fail(&Site::backup("unlucky", &json!({"volumeSnapshotClassName": "broken", "timeoutSeconds": 15})));
    assert!(message.contains("Snapshotting took over") && message.ends_with("the driver is on strike"), "{message}");
    site.complete(&Site::backup("quiet", &json!({"volumeSnapshotClassName": "any"})));
    assert_eq!(site.run("get pvc quiet-clone -o jsonpath={.spec.resources.requests.storage}"), "2Gi");

    site.create_person(PODS[0], "later");
    site.complete(&merged(
        site.restore("golden", &json!({"backup": {"name": "quiet"}})),
        &json!({"spec": {"toSnapshot": {}}}),
    ));
    assert!(site.has_person(PODS[0], "later").unwrap(), "the target is left as it is");
    site.run("delete kanidmbackups,kanidmrestores --all");
    site.kubectl.await_gone("pvc/quiet-clone pvc/golden-restored volumesnapshot/quiet-clone").unwrap();

    site.change(&json!({"persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"}}));
    site.delete();
    site.apply(&merged(replicas(2), &starting_from(Some("golden"))));
    site.await_ready();
    assert_eq!((site.domain(), site.sources()), (domain, "golden".to_owned()));
    for pod in &PODS[..2] {
        assert_eq!(["witness", "later"].map(|name| site.has_person(pod, name).unwrap()), [true, false]);
    }
    assert!(site.kubectl.has(&format!("{IDM} pvc/quiet-backup")).unwrap());
}
