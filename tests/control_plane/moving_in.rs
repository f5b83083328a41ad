//! Moving in from Kaniop 0.21, and back. Its CRDs are stand-ins with its names and versions, which take any field.

use kaniward_harness::{Installation, Kubectl, NAMESPACE, repository};
use serde_json::{Value, json};

use crate::{migration::kaniop_pod, support::*};

const RECORD: &str = "kanidmbackups.v1alpha1.kaniop.rs/kb-1cc8973d";
const FINALIZER: &str = "kanidmbackups.kaniop.rs/finalizer";

fn kaniops_crds() -> Value {
    let stand_in = |crd| {
        let crd = json!(crd);
        let names = &crd["spec"]["names"];
        let version = if names["kind"].as_str().unwrap().starts_with("KanidmBackup") { "v1alpha1" } else { "v1beta1" };
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let version =
            json!({"name": version, "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}});
        let spec = json!({"group": "kaniop.rs", "scope": "Namespaced", "names": names, "versions": [version]});
        json!({"apiVersion": crd["apiVersion"], "kind": crd["kind"], "metadata": {"name": crd["metadata"]["name"]}, "spec": spec})
    };
    json!({"apiVersion": "v1", "kind": "List", "items": kaniward_api::crd::all().into_iter().map(stand_in).collect::<Vec<_>>()})
}

/// The resources that the real 0.21.0 left, with a field from some later release, and more kinds.
fn kaniops_objects() -> Vec<Value> {
    let text = std::fs::read_to_string(repository("tests/samples-0.21/deployed-objects.json")).unwrap();
    let mut objects: Vec<Value> =
        serde_json::from_value(serde_json::from_str::<Value>(&text).unwrap()["items"].take()).unwrap();
    objects.retain(|object| object["apiVersion"].as_str().unwrap().starts_with("kaniop.rs"));
    let record =
        json!({"metadata": {"finalizers": [FINALIZER]}, "status": {"phase": "Ready", "observedGeneration": 1}});
    objects.push(patched(documents("tests/samples-0.21/03-backup.yaml").remove(0), record));
    objects.push(documents("tests/samples-0.21/02-schedule.yaml").remove(0));
    for object in &mut objects {
        object["metadata"].as_object_mut().unwrap().retain(|key, _| ["name", "finalizers"].contains(&key.as_str()));
        object["spec"]["later"] = json!({"levels": [1, 2]});
        object["status"]["later"] = json!("kept");
    }
    objects
}

fn store(kubectl: &Kubectl, object: &Value) {
    kubectl.send("create", object).unwrap();
    kubectl.patch(&format!("{} --subresource=status", target(object)), &json!({"status": object["status"]})).unwrap();
}

fn job(name: &str) -> Value {
    let labels = json!({"app.kubernetes.io/managed-by": "kaniop", "kaniop.rs/operation": "any"});
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "a", "image": "a"}]});
    json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name, "labels": labels}, "spec": {"template": {"spec": pod}}})
}

/// A cluster in which Kaniop runs, with our chart applied and our hooks off until [`start`].
fn under_kaniop(crds: &Value) -> (Installation, Kubectl, Value) {
    let installation = Installation::new(PROGRAM, &[]).unwrap();
    let operator = installation.kubectl();
    let hooks = operator.get("validatingwebhookconfiguration/kaniward mutatingwebhookconfiguration/kaniward").unwrap();
    operator.send("delete", &hooks).unwrap();
    operator.send("apply --server-side --field-manager=kaniop", crds).unwrap();
    operator.run("wait crd --all --for=condition=Established").unwrap();
    operator.send("create", &kaniop_pod()).unwrap();
    let kubectl = operator.new_namespace("identity").unwrap();
    (installation, kubectl, hooks)
}

fn start(installation: &Installation, hooks: &Value) -> kaniward_harness::Replica {
    for hook in hooks["items"].as_array().unwrap() {
        installation
            .kubectl()
            .send("create", &patched(hook.clone(), json!({"metadata": {"resourceVersion": null}})))
            .unwrap();
    }
    installation.start(&[]).unwrap()
}

fn stop_kaniop(kubectl: &Kubectl) {
    kubectl.await_condition(IDM, "Ready", "KaniopRunning").unwrap();
    kubectl.within(NAMESPACE).run("delete pod kaniop-1").unwrap();
}

#[test]
fn the_move_keeps_every_field_and_record_and_can_be_undone() {
    let (installation, kubectl, hooks) = under_kaniop(&kaniops_crds());
    let objects = kaniops_objects();
    for object in &objects {
        store(&kubectl, object);
    }
    for name in ["kaniop-backup-delete-kb-1", "rewind-source-prep"] {
        kubectl.send("create", &job(name)).unwrap();
    }
    let restore = patched(
        documents("tests/samples-0.21/04-restore.yaml").remove(0),
        json!({"status": {"phase": "SafetyBackup"}}),
    );
    store(&kubectl, &restore);
    let report = kaniward(&kubectl, "migrate --dry-run", "");
    let (blockers, changes) = report.stderr.split_once("What the move changes").unwrap();
    assert!(!report.ok && blockers.contains("It is SafetyBackup. Let Kaniop finish it"), "{report:#?}");
    assert!(changes.contains(" and 4 more: spec.later: Kaniward has no such field"), "{changes}");
    assert!(changes.contains("KanidmBackup identity/kb-1cc8973d: It stays"), "{changes}");

    let replica = start(&installation, &hooks);
    assert_eq!(kubectl.get(RECORD).unwrap()["metadata"]["finalizers"], json!([FINALIZER]));
    assert!(kubectl.has("job/kaniop-backup-delete-kb-1").unwrap());
    stop_kaniop(&kubectl);
    assert!(kubectl.await_condition(IDM, "SpecValid", "Warnings").unwrap().contains("spec.later"));
    assert!(kubectl.await_condition(&target(&restore), "Stalled", "Failed").unwrap().contains("Kaniop began"));
    for warned in ["kg/team", "kbr/vault"] {
        assert!(kubectl.await_condition(warned, "WarningFree", "Warnings").unwrap().contains("has no effect"));
    }
    kubectl.await_gone("job/kaniop-backup-delete-kb-1").unwrap();
    kubectl.await_that(RECORD, |record| record["metadata"]["finalizers"].is_null()).unwrap();
    assert!(kubectl.has("job/rewind-source-prep").unwrap());

    for object in &objects {
        let reply = kubectl.attempt(&format!("label {} written=again", target(object)), "").unwrap();
        assert_warned(&reply, "spec.later", "field-unknown");
        let stored = kubectl.get(&target(object)).unwrap();
        assert_eq!(patched(stored["spec"].clone(), object["spec"].clone()), stored["spec"]);
        assert_eq!(stored["status"]["later"], "kept", "{}", target(object));
    }
    let typo = kubectl.offer_patch("kg/team", &json!({"spec": {"descripton": "a"}})).unwrap();
    assert_denied(&typo, "spec.descripton", "field-unknown");
    let report = kaniward(&kubectl, "migrate --dry-run", "");
    assert!(report.ok && report.stdout.contains("Nothing blocks the move"), "{report:#?}");

    drop(replica);
    kubectl.send("apply --server-side --force-conflicts --field-manager=kaniop", &kaniops_crds()).unwrap();
    assert_eq!(kubectl.get(RECORD).unwrap()["status"]["phase"], "Ready");
}

#[test]
fn a_crd_that_cannot_be_applied_is_named_and_stops_no_other_controller() {
    const SCHEDULES: &str = "kanidmbackupschedules.kaniop.rs";
    let mut crds = kaniops_crds();
    let schedules = crds["items"].as_array_mut().unwrap().iter_mut().find(|crd| crd["metadata"]["name"] == SCHEDULES);
    schedules.unwrap()["spec"]["versions"][0]["name"] = json!("v2");
    let (installation, kubectl, hooks) = under_kaniop(&crds);
    kubectl.send("create", &kanidm(json!({}))).unwrap();
    let report = kaniward(&kubectl, "migrate --dry-run", "");
    assert!(
        !report.ok && report.stderr.contains(&format!("CRD {SCHEDULES}: It has stored objects as v2")),
        "{report:#?}"
    );

    let replica = start(&installation, &hooks);
    stop_kaniop(&kubectl);
    let message = kubectl.await_condition(IDM, "CrdsInstalled", "CrdRefused").unwrap();
    assert!(message.contains(SCHEDULES) && message.contains("storedVersions"), "{message}");
    assert_eq!(await_event(&kubectl, "CrdRefused"), message);
    kubectl.await_condition(IDM, "ChildrenApplied", "Applied").unwrap();

    // A replica that starts now must not wait for that CRD either.
    drop(replica);
    let _replica = installation.start(&[]).unwrap();
    kubectl.run(&format!("annotate crd {SCHEDULES} kaniop.rs/allow-delete=true")).unwrap();
    kubectl.run(&format!("delete crd {SCHEDULES}")).unwrap();
    kubectl.await_that(IDM, |kanidm| !kanidm["status"].to_string().contains("CrdRefused")).unwrap();
    assert!(kubectl.has(&format!("crd/{SCHEDULES}")).unwrap());
}

#[test]
fn kaniops_newer_manifests_are_admitted_and_the_api_server_takes_their_children() {
    let home = namespace("radius-samples");
    let tenant = namespace("radius-tenant");
    let place = |mut object: Value| {
        let kubectl = if object["metadata"]["namespace"] == "network" { &tenant } else { &home };
        object["metadata"]["namespace"] = json!(kubectl.namespace);
        if let Some(namespace) = object.pointer_mut("/spec/kanidmRef/namespace") {
            *namespace = json!(home.namespace);
        }
        (kubectl, object)
    };
    let samples = |file: &str| documents(&format!("tests/samples-0.21/{file}.yaml")).into_iter().map(place);
    for (kubectl, object) in samples("07-kanidm").chain(samples("06-identities")) {
        kubectl.send("create", &object).unwrap();
        let stored = kubectl.get(&target(&object)).unwrap()["spec"].take();
        assert_eq!(patched(stored.clone(), object["spec"].clone()), stored);
    }
    home.await_condition("kanidm/quay", "ChildrenApplied", "Applied").unwrap();
    for (kubectl, object) in samples("05-radius") {
        assert_denied(&kubectl.offer("create", &object).unwrap(), "spec.kanidmRef", "namespace-not-selected");
        kubectl.run(&format!("label namespace {} example.com/radius=allowed", kubectl.namespace)).unwrap();
        kaniward_harness::eventually("the label", || kubectl.send("create", &object)).unwrap();
        assert!(kubectl.await_condition(&target(&object), "Ready", "SecretMissing").unwrap().contains("-eap"));
    }
    let moved = tenant.offer_patch("krs/dockside", &json!({"spec": {"kanidmRef": {"name": "jetty"}}})).unwrap();
    assert_denied(&moved, "spec.kanidmRef", "entry-changed");

    // While no server is Ready, the pods go on with the token that they have.
    let tls = kaniward_harness::TestCertificate::new("wifi.example.com").unwrap();
    tenant
        .put_secret(
            "dockside-eap",
            &json!({"chain.pem": tls.certificate, "private.pem": tls.key, "issuer.pem": tls.authority}),
        )
        .unwrap();
    tenant.put_secret("quay-root-ca", &json!({"roots.pem": tls.authority})).unwrap();
    tenant
        .put_secret("dockside-devices", &json!({"switches": "a".repeat(16), "access-points": "b".repeat(16)}))
        .unwrap();
    store_kaniops_radius_children(&tenant);
    tenant.await_condition("krs/dockside", "IdentityReady", "KanidmUnavailable").unwrap();
    let service = tenant.await_that("service/dockside", |service| service["spec"]["type"] == "LoadBalancer").unwrap();
    assert_eq!(service["spec"]["ports"][0]["port"], 11812);
    let deployment = tenant.get("deployment/dockside").unwrap();
    let pod = &deployment["spec"]["template"]["spec"];
    assert_eq!(
        (&deployment["spec"]["replicas"], &pod["tolerations"][0]["key"]),
        (&json!(3), &json!("example.com/edge"))
    );
    let config = pod["volumes"][0]["projected"]["sources"][0]["secret"]["name"].as_str().unwrap();
    let settings: toml::Table = tenant.secret_value(config, "radius.toml").unwrap().parse().unwrap();
    assert_eq!(settings["auth_token"].as_str(), Some("kaniops"));
    assert_eq!(settings["radius_clients"][1]["ipaddr"].as_str(), Some("2001:db8:40::/64"));
}

fn store_kaniops_radius_children(kubectl: &Kubectl) {
    let uid = kubectl.text("krs/dockside", "/metadata/uid").unwrap();
    let labels = json!({"app.kubernetes.io/name": "kanidm-radius", "kaniop.rs/radius-uid": uid});
    let owner = json!({"apiVersion": "kaniop.rs/v1beta1", "kind": "KanidmRadiusServer", "name": "dockside", "uid": uid, "controller": true});
    let metadata = |name| json!({"name": name, "labels": labels, "ownerReferences": [owner], "annotations": {"kaniop.rs/radius-token-id": "1"}});
    let source =
        json!({"secret": {"name": "dockside-0123456789", "items": [{"key": "radius.toml", "path": "radius.toml"}]}});
    let pod = json!({
        "containers": [{"name": "kanidm-radius", "image": "kanidm/radius:1.11.2"}],
        "volumes": [{"name": "radius-data", "projected": {"sources": [source]}}],
    });
    let spec = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}});
    for object in [
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata("dockside-0123456789"), "stringData": {"auth_token": "kaniops"}}),
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata("dockside"), "spec": spec}),
    ] {
        kubectl.send("apply --server-side --field-manager=kanidmradiusservers.kaniop.rs", &object).unwrap();
    }
}
