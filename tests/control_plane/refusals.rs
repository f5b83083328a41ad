//! A write that is refused holds up no other, and status names it.

use std::{collections::BTreeSet, net::Ipv4Addr};

use kaniward_harness::{Kubectl, REFUSAL, until};
use serde_json::json;

use crate::{
    proxied::Proxied,
    routing::{create_pod, set_ready},
    support::*,
};

const STATUS: &str = "PATCH kanidms/idm/status";

/// A Kanidm with a claim that was made in advance. Its servers get pods once they have a StatefulSet.
fn begin(cluster: &Proxied, namespace: &str) -> Kubectl {
    let kubectl = cluster.namespace(namespace);
    kubectl.run("create serviceaccount default").unwrap();
    let spec =
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "2Gi"}}, "volumeName": "v"});
    let metadata = json!({"name": "kanidm-data-idm-main-0"});
    kubectl
        .create(&json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": spec}))
        .unwrap();
    let spec = json!({"replicaGroups": [{"name": "main", "replicas": 2}], "ingress": {}});
    kubectl.create(&kanidm(json!({"spec": spec}))).unwrap();
    kubectl
}

fn start_pods(kubectl: &Kubectl) {
    until("the StatefulSet", || kubectl.has("statefulset/idm-main")).unwrap();
    for pod in ["idm-main-0", "idm-main-1"] {
        create_pod(kubectl, pod);
        set_ready(kubectl, pod, Ipv4Addr::LOCALHOST.into(), false);
    }
}

#[test]
fn each_write_in_turn_is_refused_and_all_others_still_happen() {
    let cluster = Proxied::start();
    let writes = |kubectl: &Kubectl| BTreeSet::from_iter(cluster.proxy.writes_in(&kubectl.namespace));
    let undisturbed = begin(&cluster, "undisturbed");
    start_pods(&undisturbed);
    until("the pods to be annotated", || Ok(writes(&undisturbed).contains("PATCH pods/idm-main-1"))).unwrap();
    cluster.await_settled(&undisturbed);
    let all = writes(&undisturbed);
    assert!(all.len() > 10, "{all:#?}");

    // A policy, a quota and RBAC all answer 403, and a webhook that is down gives 500. A timeout gives 504, which the
    // client sends again for many seconds, so that is tried for one write only.
    let timeout = "PATCH services/idm".to_owned();
    let cases = all.iter().zip([403, 500].into_iter().cycle()).chain([(&timeout, 504)]);
    for (index, (refused, status)) in cases.enumerate() {
        let cause = if status == 504 { "Service idm: " } else { REFUSAL };
        let namespace = format!("refused-{index}");
        cluster.proxy.refuse(&namespace, refused, status).unwrap();
        let kubectl = begin(&cluster, &namespace);
        let has_pods = refused != "PATCH statefulsets/idm-main";
        if has_pods {
            start_pods(&kubectl);
        }
        let is_expected = |write: &&String| *write != refused && (has_pods || !write.starts_with("PATCH pods/"));
        let expected: BTreeSet<_> = all.iter().filter(is_expected).cloned().collect();
        until(&format!("all but {refused}"), || Ok(writes(&kubectl).is_superset(&expected))).unwrap();
        if refused == STATUS {
            assert!(await_event(&kubectl, "StatusNotWritten").contains(REFUSAL));
        } else {
            kubectl.await_that(IDM, |kanidm| kanidm["status"]["conditions"].to_string().contains(cause)).unwrap();
        }
        cluster.proxy.disarm();
        kubectl.patch(IDM, &annotated("kaniop.rs/allow-delete", "true")).unwrap();
        until(refused, || Ok(writes(&kubectl).contains(refused))).unwrap();
        kubectl.delete(IDM).unwrap();
    }
}
