//! A Kanidm's children end up the same, whatever happens to the controller on the way.

use fastrand::Rng;
use kaniward_harness::{Fault, Kubectl};
use serde_json::{Value, json};

use crate::{proxied::Proxied, support::*};

const CHILDREN: &str = "statefulsets,services,configmaps,ingresses,poddisruptionbudgets,secrets";

/// Creates, changes and deletes a Kanidm. Returns its children after each step, and what was deleted.
fn create_change_and_delete(cluster: &Proxied, namespace: &str) -> Vec<Value> {
    let kubectl = cluster.namespace(namespace);
    let groups = |name: &str, count| json!([{"name": name, "replicas": count}]);
    let mut states = vec![];
    for spec in
        [json!({"replicaGroups": groups("main", 2), "ingress": {}}), json!({"replicaGroups": groups("next", 1)})]
    {
        kubectl.apply(&kanidm(patched(annotated("kaniop.rs/allow-delete", "true"), json!({"spec": spec})))).unwrap();
        cluster.await_settled(&kubectl);
        states.push(children(&kubectl));
    }
    kubectl.delete(IDM).unwrap();
    cluster.await_with_restarts("the deletion", || Ok(!kubectl.has(IDM)?));
    [states, vec![children(&kubectl), json!(deletions(cluster, &kubectl))]].concat()
}

fn deletions(cluster: &Proxied, kubectl: &Kubectl) -> Vec<String> {
    let mut writes = cluster.proxy.writes_in(&kubectl.namespace);
    writes.retain(|write| write.starts_with("DELETE"));
    writes.sort();
    writes
}

/// The children without what differs between any two installations.
fn children(kubectl: &Kubectl) -> Value {
    let text = kubectl.get(CHILDREN).unwrap().to_string().replace(&kubectl.namespace, "NAMESPACE");
    let describe = |object: &Value| {
        let meta = &object["metadata"];
        let spec = patched(object["spec"].clone(), json!({"clusterIP": null, "clusterIPs": null}));
        let data = if object["kind"] == "Secret" { &Value::Null } else { &object["data"] };
        json!([
            object["kind"],
            meta["name"],
            meta["labels"],
            meta["annotations"],
            meta["ownerReferences"][0]["name"],
            spec,
            data
        ])
    };
    serde_json::from_str::<Value>(&text).unwrap()["items"].as_array().unwrap().iter().map(describe).collect()
}

fn for_every_write(fault: Fault) {
    let cluster = Proxied::start();
    let expected = create_change_and_delete(&cluster, "undisturbed");
    assert_eq!(
        expected[3],
        json!(["DELETE ingresses/idm", "DELETE poddisruptionbudgets/idm", "DELETE statefulsets/idm-main"])
    );
    for nth in 1.. {
        let namespace = format!("disturbed-{nth}");
        cluster.proxy.arm(&namespace, nth, fault);
        let outcome = create_change_and_delete(&cluster, &namespace);
        assert_eq!(outcome, expected, "write {nth} of {:#?}", cluster.proxy.writes_in(&namespace));
        if cluster.proxy.disarm() {
            return assert!(nth > 12, "there were only {nth} writes");
        }
    }
}

#[test]
fn a_kill_after_any_write_changes_no_outcome() {
    for_every_write(Fault::Silence);
}

#[test]
fn a_failure_of_any_write_changes_no_outcome() {
    for_every_write(Fault::Failure);
}

#[test]
fn a_stale_view_costs_a_kanidm_that_was_created_again_no_child() {
    let cluster = Proxied::start();
    let proxy = &cluster.proxy;
    let kubectl = cluster.namespace("recreated");
    let uid = |object: Value| object["metadata"]["uid"].as_str().unwrap().to_owned();
    let old = uid(kubectl.create(&kanidm(annotated("kaniop.rs/allow-delete", "true"))).unwrap());
    cluster.await_settled(&kubectl);

    // A pass begins for the old Kanidm in the cache, and its first read arrives only when that has been replaced.
    proxy.hold(&kubectl.namespace, "GET kanidms/idm", || proxy.hold_watches(true)).unwrap();
    kubectl.patch(IDM, &json!({"metadata": {"finalizers": null}})).unwrap();
    kubectl.delete(IDM).unwrap();
    let new = uid(kubectl.create(&kanidm(json!({"spec": {"ingress": {}}}))).unwrap());
    assert_eq!(proxy.release(&kubectl.namespace).unwrap(), 200);
    cluster.await_settled(&kubectl);
    assert!(proxy.has_delivered_kanidm(&old) && !proxy.has_delivered_kanidm(&new), "the cache must still be stale");

    let assert_adopted = || {
        let children = kubectl.list(CHILDREN).unwrap();
        let owners = children.iter().flat_map(|child| child["metadata"]["ownerReferences"].as_array().unwrap());
        assert_eq!(owners.map(|owner| owner["uid"].as_str().unwrap()).collect::<Vec<_>>(), [new.as_str(); 6]);
        assert_eq!(deletions(&cluster, &kubectl), [""; 0]);
    };
    assert_adopted();

    // The news of the old one's deletion comes late, and must not be taken for the new one's.
    proxy.hold_watches(false);
    cluster.await_with_restarts("the cache to catch up", || Ok(proxy.has_delivered_kanidm(&new)));
    cluster.await_passes(&kubectl);
    assert_adopted();
}

#[test]
fn any_sequence_of_specs_ends_where_the_last_alone_would() {
    let group = |name: &str, count: u8| json!({"name": name, "replicas": count});
    let choices = [
        (
            "replicaGroups",
            vec![json!([group("main", 1)]), json!([group("main", 3), group("more", 1)]), json!([group("more", 2)])],
        ),
        (
            "ingress",
            vec![Value::Null, json!({}), json!({"annotations": {"a": "b"}, "extraTlsHosts": ["a.example.com"]})],
        ),
        ("regionIngress", vec![Value::Null, json!({"region": "eu"}), json!({"region": "us"})]),
        ("service", vec![Value::Null, json!({"annotations": {"a": "b"}, "additionalLabels": {"c": "d"}})]),
        ("ldapPortName", vec![Value::Null, json!("ldap")]),
        ("portName", vec![Value::Null, json!("web")]),
        ("env", vec![Value::Null, json!([{"name": "A", "value": "b"}])]),
        ("minReadySeconds", vec![Value::Null, json!(5)]),
        ("containers", vec![Value::Null, json!([{"name": "sidecar", "image": "a"}])]),
    ];
    for seed in 0..4 {
        let mut rng = Rng::with_seed(seed);
        let [walked, direct] = ["walked", "direct"].map(|name| namespace(&format!("{name}-{seed}")));
        let mut last = Value::Null;
        for _ in 0..5 {
            let spec: Value =
                choices.iter().map(|(field, values)| (*field, rng.choice(values).unwrap().clone())).collect();
            last = kanidm(json!({"spec": spec}));
            create(&walked, &last);
        }
        create(&direct, &last);
        assert_eq!(children(&walked), children(&direct), "seed {seed}");
    }
}
