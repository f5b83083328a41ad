//! A Kanidm's children end up the same, whatever happens to the controller on the way.

use std::cell::RefCell;

use fastrand::Rng;
use kaniward_harness::{Fault, Installation, Kubectl, NAMESPACE, Proxy, Replica, until};
use serde_json::{Value, json};

use crate::support::*;

const CHILDREN: &str = "statefulsets,services,configmaps,ingresses,poddisruptionbudgets,secrets";

/// One replica behind a proxy. It keeps its name when it is started again, and so its Lease.
struct Rig {
    installation: Installation,
    proxy: Proxy,
    replica: RefCell<Option<Replica>>,
}

impl Rig {
    fn new() -> Self {
        let installation = Installation::new(PROGRAM, &[]).unwrap();
        let rig = Self {
            proxy: Proxy::start(&installation.kubectl(), NAMESPACE).unwrap(),
            installation,
            replica: None.into(),
        };
        rig.restart(&[]);
        rig
    }

    fn restart(&self, arguments: &[&str]) {
        self.replica.take();
        self.proxy.restore();
        let arguments = [&["--pod-name=phoenix"], arguments].concat();
        self.replica.replace(Some(self.installation.start_through(&self.proxy.kubeconfig, &arguments).unwrap()));
    }

    /// Waits for something, and kills the replica if it has been cut off meanwhile.
    fn outlast(&self, what: &str, is_so: impl Fn() -> anyhow::Result<bool>) {
        let attempt = || {
            let is_so = is_so()?;
            if self.proxy.is_silent() {
                self.restart(&["--install-crds=false"]);
            }
            Ok(is_so)
        };
        until(what, attempt).unwrap();
    }

    /// Creates, changes and deletes a Kanidm. Returns its children after each step, and what was deleted.
    fn life(&self, namespace: &str) -> Vec<Value> {
        let kubectl = self.installation.kubectl().new_namespace(namespace).unwrap();
        let groups = |name: &str, count| json!([{"name": name, "replicas": count}]);
        let mut states = vec![];
        for spec in
            [json!({"replicaGroups": groups("main", 2), "ingress": {}}), json!({"replicaGroups": groups("next", 1)})]
        {
            kubectl
                .send("apply", &kanidm(patched(annotated("kaniop.rs/allow-delete", "true"), json!({"spec": spec}))))
                .unwrap();
            self.outlast("the children", || {
                let object = kubectl.get(IDM)?;
                let is_applied = |each: &Value| {
                    each["reason"] == "Applied" && each["observedGeneration"] == object["metadata"]["generation"]
                };
                Ok(object["status"]["conditions"].as_array().is_some_and(|all| all.iter().any(is_applied)))
            });
            states.push(children(&kubectl));
        }
        kubectl.run("delete kanidm idm --wait=false").unwrap();
        self.outlast("the deletion", || Ok(!kubectl.has(IDM)?));
        let mut deletions = self.proxy.writes_in(namespace);
        deletions.retain(|write| write.starts_with("DELETE"));
        deletions.sort();
        [states, vec![children(&kubectl), json!(deletions)]].concat()
    }
}

/// The children without what differs between any two installations.
fn children(kubectl: &Kubectl) -> Value {
    let text = kubectl.run(&format!("get {CHILDREN} -o json")).unwrap().replace(&kubectl.namespace, "NAMESPACE");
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
    let rig = Rig::new();
    let expected = rig.life("undisturbed");
    assert_eq!(
        expected[3],
        json!(["DELETE ingresses/idm", "DELETE poddisruptionbudgets/idm", "DELETE statefulsets/idm-main"])
    );
    for nth in 1.. {
        let namespace = format!("disturbed-{nth}");
        rig.proxy.arm(&namespace, nth, fault);
        assert_eq!(rig.life(&namespace), expected, "write {nth} of {:#?}", rig.proxy.writes_in(&namespace));
        if rig.proxy.disarm() {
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
    let rig = Rig::new();
    // The controller comes back by its timer, with the old object in its cache, unless a pass falls between the two.
    let attempt = |number: u8| {
        let kubectl = rig.installation.kubectl().new_namespace(&format!("reborn-{number}")).unwrap();
        create(&kubectl, &kanidm(annotated("kaniop.rs/allow-delete", "true")));
        kubectl.run("annotate kanidm idm kaniop.rs/paused=true").unwrap();
        kubectl.await_condition(IDM, "Progressing", "Paused").unwrap();
        kubectl.patch(IDM, &json!({"metadata": {"finalizers": null}})).unwrap();
        rig.proxy.hold_watches(true);
        kubectl.send("replace --force", &kanidm(json!({"spec": {"ingress": {}}}))).unwrap();
        let has_fallen_between = || rig.installation.plane.passes_in(&kubectl.namespace).unwrap().contains(&false);
        let is_applied =
            || kubectl.run("get kanidm idm -o jsonpath={.status.conditions}").unwrap().contains("\"Applied\"");
        until("a pass", || Ok(is_applied() || has_fallen_between())).unwrap();
        let was_stale = is_applied();
        rig.proxy.hold_watches(false);
        was_stale.then_some(kubectl)
    };
    let kubectl = (0..20).find_map(attempt).unwrap();
    let uid = kubectl.run("get kanidm idm -o jsonpath={.metadata.uid}").unwrap();
    let owners = kubectl.run(&format!("get {CHILDREN} -o jsonpath={{..ownerReferences[*].uid}}")).unwrap();
    assert_eq!(owners.split(' ').collect::<Vec<_>>(), [uid.as_str(); 6]);
    assert!(rig.proxy.writes_in(&kubectl.namespace).iter().all(|write| !write.starts_with("DELETE")));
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
            last = kanidm(patched(annotated("kaniop.rs/allow-delete", "true"), json!({"spec": spec})));
            create(&walked, &last);
        }
        create(&direct, &last);
        assert_eq!(children(&walked), children(&direct), "seed {seed}");
        for kubectl in [walked, direct] {
            kubectl.run("delete kanidm idm").unwrap();
        }
    }
}
