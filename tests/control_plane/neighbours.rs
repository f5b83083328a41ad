//! Living beside users' budgets, the cluster autoscaler, Argo CD, Flux and External Secrets.

use serde_json::{Value, json};

use crate::support::*;

fn three_servers(more: &Value) -> Value {
    patched(kanidm(json!({"spec": {"replicaGroups": [{"name": "main", "replicas": 3}]}})), json!({"spec": more}))
}

#[test]
fn our_budget_yields_to_any_other_on_the_pods_and_can_be_turned_off() {
    let kubectl = namespace("budgets");
    create(&kubectl, &three_servers(&json!({"podMetadata": {"labels": {"team": "identity"}}})));
    let touch = |value| kubectl.patch(IDM, &annotated("example.com/touch", value)).unwrap();
    for name in ["theirs", "idm"] {
        kubectl.await_that("pdb/idm", |budget| budget["metadata"]["ownerReferences"].is_array()).unwrap();
        let spec = json!({"selector": {"matchLabels": {"team": "identity"}}, "minAvailable": 2});
        let budget =
            json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": name}, "spec": spec});
        kubectl.send(if name == "idm" { "replace" } else { "create" }, &budget).unwrap();
        touch(name);
        let yielded = format!("yields to {name}");
        kubectl.await_that(IDM, |kanidm| kanidm["status"].to_string().contains(&yielded)).unwrap();
        let budgets = kubectl.list("pdb").unwrap();
        assert!(budgets.len() == 1 && budgets[0]["spec"] == spec, "{budgets:#?}");
        kubectl.delete(&format!("pdb/{name}")).unwrap();
        touch("gone");
    }
    kubectl.await_that("pdb/idm", Value::is_object).unwrap();
    kubectl.patch(IDM, &json!({"spec": {"podDisruptionBudget": {"enabled": false}}})).unwrap();
    kubectl.await_gone("pdb/idm").unwrap();
}

#[test]
fn pod_metadata_is_added_and_replaces_nothing_of_ours() {
    const EVICTABLE: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes";
    let kubectl = namespace("pod-metadata");
    let template = || kubectl.get("statefulset/idm-main").unwrap()["spec"]["template"]["metadata"].take();
    create(&kubectl, &kanidm(json!({})));
    let before = template();
    assert_eq!(before["annotations"][EVICTABLE], "kaniward-bin");

    let metadata =
        json!({"labels": {"team": "a", "app.kubernetes.io/name": "sso"}, "annotations": {EVICTABLE: "cache"}});
    let reply = kubectl.offer_patch(IDM, &json!({"spec": {"podMetadata": metadata}})).unwrap();
    assert_warned(&reply, "spec.podMetadata.labels", "value-ignored");
    kubectl.await_condition(IDM, "ChildrenApplied", "Applied").unwrap();
    let after = template();
    assert_eq!(after["labels"], patched(before["labels"].clone(), json!({"team": "a"})));
    assert_eq!(after["annotations"][EVICTABLE], "kaniward-bin,cache");
    assert_ne!(after["annotations"]["kanidm.kaniop.rs/pod-hash"], before["annotations"]["kanidm.kaniop.rs/pod-hash"]);
}

#[test]
fn claims_are_kept_from_argo_cd_unless_their_user_says_otherwise() {
    const SYNC: &str = "argocd.argoproj.io/sync-options";
    let kubectl = namespace("argo-keeps");
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let cases = [(0, json!({}), "Prune=false,Delete=false"), (1, json!({SYNC: "Prune=confirm"}), "Prune=confirm")];
    for (ordinal, annotations, _) in &cases {
        let metadata = json!({"name": format!("kanidm-data-idm-main-{ordinal}"), "annotations": annotations});
        kubectl
            .create(&json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": spec}))
            .unwrap();
    }
    create(&kubectl, &three_servers(&json!({})));
    for (ordinal, _, expected) in cases {
        let is_ignored = |claim: &Value| {
            claim["metadata"]["annotations"]["argocd.argoproj.io/compare-options"] == "IgnoreExtraneous"
        };
        let claim = kubectl.await_that(&format!("pvc/kanidm-data-idm-main-{ordinal}"), is_ignored).unwrap();
        assert_eq!(claim["metadata"]["annotations"][SYNC], expected);
    }
}

#[test]
fn flux_sees_a_new_resource_as_in_progress_and_a_failed_one_as_stalled() {
    let kubectl = namespace("kstatus");
    let new = kubectl.create(&kanidm(json!({}))).unwrap();
    assert_eq!(new["status"], json!({"observedGeneration": -1}));
    assert!(
        !kubectl
            .await_that(IDM, |found| found["status"]["observedGeneration"] == 1)
            .unwrap()
            .to_string()
            .contains("Stalled")
    );

    let spec = json!({"targetRef": {"name": "absent", "uid": "1"}, "source": {"local": {"fileName": "a.json.gz"}}});
    let restore =
        json!({"apiVersion": "kaniop.rs/v1beta1", "kind": "KanidmRestore", "metadata": {"name": "a"}, "spec": spec});
    assert_eq!(kubectl.create(&restore).unwrap()["status"], json!({"observedGeneration": -1}));
    assert!(kubectl.await_condition(&target(&restore), "Stalled", "Failed").unwrap().contains("does not exist"));
}

#[test]
fn the_command_in_a_denial_works_and_is_not_recorded_as_kubectls() {
    let kubectl = namespace("lasting-consent");
    create(&kubectl, &kanidm(json!({})));
    let denial = kubectl.attempt("delete kanidm idm", "").unwrap().stderr;
    kubectl.run(denial.split('`').nth(1).unwrap().strip_prefix("kubectl ").unwrap()).unwrap();
    let stored: Value =
        serde_json::from_str(&kubectl.run("get kanidm idm -o json --show-managed-fields").unwrap()).unwrap();
    let managers = stored["metadata"]["managedFields"].as_array().unwrap().iter();
    let owners: Vec<_> =
        managers.filter(|entry| entry.to_string().contains("allow-delete")).map(|entry| &entry["manager"]).collect();
    assert_eq!(owners, ["flux-client-side-apply"]);
    kubectl.run("delete kanidm idm").unwrap();
}
