//! The guards on what is everyone's: Argo CD's Applications, namespaces, and getting out of the way.

use kaniward_api::kaniop::CORRECTED_CRD;
use kaniward_harness::{Installation, Kubectl, Reply, eventually, repository, until};
use serde_json::{Value, json};

use crate::{migration::kaniop_pod, support::*};

const OPTIONS: &str = "spec.syncPolicy.syncOptions";
const SYNC: &str = "operation.sync";
const FORCE: &str = "replace-force-prohibited";

/// Makes Applications storable, and creates the examples' `kaniward` with these resources in its status.
fn application(kubectl: &Kubectl, name: &str, resources: &Value) {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let spec = json!({
        "group": "argoproj.io", "scope": "Namespaced", "names": {"kind": "Application", "plural": "applications"},
        "versions": [{"name": "v1alpha1", "served": true, "storage": true, "schema": schema}],
    });
    let metadata = json!({"name": "applications.argoproj.io"});
    kubectl.send("apply", &json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": metadata, "spec": spec})).unwrap();
    let patch = json!({"metadata": {"name": name, "namespace": null}, "status": {"resources": resources}});
    let application = patched(documents("examples/gitops/argocd-one-application.yaml").remove(0), patch);
    eventually("the CRD", || kubectl.send("create", &application)).unwrap();
}

fn try_out(kubectl: &Kubectl, name: &str, patch: &Value) -> Reply {
    kubectl.offer_patch(&format!("application/{name} --dry-run=server"), patch).unwrap()
}

fn with_option(option: &str) -> Value {
    json!({"spec": {"syncPolicy": {"syncOptions": ["ServerSideApply=true", option]}}})
}

fn syncing(sync: &Value, automated: bool) -> Value {
    json!({"operation": {"sync": sync, "initiatedBy": {"automated": automated}}})
}

fn idm() -> Value {
    json!([{"group": "kaniop.rs", "kind": "Kanidm", "name": "idm"}])
}

#[test]
fn an_application_that_manages_ours_cannot_newly_replace_or_force() {
    let kubectl = namespace("applications");
    let other = json!([{"group": "apps", "kind": "Deployment", "namespace": "shop", "name": "kaniward"}]);
    let dangers = [
        (OPTIONS, with_option("Replace=true")),
        (SYNC, syncing(&json!({"syncStrategy": {"hook": {"force": true}}}), false)),
        (SYNC, syncing(&json!({"syncStrategy": {"apply": {"force": true}}}), false)),
        (SYNC, syncing(&json!({"syncOptions": ["Replace=true"]}), false)),
    ];
    application(&kubectl, "unrelated", &other);
    for (name, resources) in [
        ("kanidm", idm()),
        (
            "crd",
            json!([{"group": "apiextensions.k8s.io", "kind": "CustomResourceDefinition", "name": "kanidms.kaniop.rs"}]),
        ),
        (
            "operator",
            json!([{"kind": "Namespace"}, {"group": "apps", "kind": "Deployment", "namespace": "kaniward", "name": "kaniward"}]),
        ),
    ] {
        application(&kubectl, name, &resources);
        for (field, patch) in &dangers {
            assert_denied(&try_out(&kubectl, name, patch), field, FORCE);
            assert_clean(&try_out(&kubectl, "unrelated", patch));
        }
    }
    for harmless in [
        with_option("ApplyOutOfSyncOnly=true"),
        syncing(&json!({"resources": idm()}), false),
        syncing(&json!({"resources": other, "syncOptions": ["Replace=true"]}), false),
        syncing(&json!({"dryRun": true, "syncOptions": ["Replace=true"]}), false),
    ] {
        assert_clean(&try_out(&kubectl, "kanidm", &harmless));
    }

    // One that had the option before it managed anything of ours.
    kubectl.patch("application/unrelated", &with_option("Replace=true")).unwrap();
    assert_clean(&kubectl.offer_patch("application/unrelated", &json!({"status": {"resources": idm()}})).unwrap());
    assert_warned(
        &try_out(&kubectl, "unrelated", &syncing(&json!({"syncOptions": ["Replace=true"]}), true)),
        SYNC,
        FORCE,
    );
    assert_clean(&try_out(&kubectl, "unrelated", &with_option("Prune=true")));
}

#[test]
fn while_the_migration_is_pending_no_manual_sync_skips_its_hooks() {
    let installation = Installation::new(PROGRAM, &[]).unwrap();
    let kubectl = installation.kubectl();
    kubectl.send("create", &documents("tests/samples/legacy-person-crd.yaml")[0]).unwrap();
    let _replica = installation.start(&[]).unwrap();
    application(&kubectl, "app", &idm());
    for (field, patch) in [
        (SYNC, syncing(&json!({"resources": idm()}), false)),
        (SYNC, syncing(&json!({"syncStrategy": {"apply": {}}}), false)),
        (OPTIONS, with_option("ApplyOutOfSyncOnly=true")),
    ] {
        assert_denied(&try_out(&kubectl, "app", &patch), field, "migration-pending");
    }
    assert_clean(&try_out(&kubectl, "app", &syncing(&json!({"resources": idm()}), true)));
    assert_clean(&try_out(&kubectl, "app", &syncing(&json!({"prune": true}), false)));
}

#[test]
fn a_namespace_with_a_kanidm_stays_until_the_command_in_the_message_is_run() {
    let kubectl = namespace("occupied");
    create(&kubectl, &kanidm(json!({})));
    let reply = kubectl.attempt("delete namespace occupied --wait=false", "").unwrap();
    assert_denied(&reply, "metadata.name", FORCE);
    assert!(reply.stderr.contains(r#"it holds Kanidm "idm""#), "{reply:?}");
    kubectl.run(reply.stderr.split('`').nth(1).unwrap().strip_prefix("kubectl ").unwrap()).unwrap();
    kubectl.run("delete namespace occupied --wait=false").unwrap();
}

#[test]
fn with_kaniward_stopped_others_go_on_and_the_documented_command_opens_everything() {
    let installation = Installation::new(PROGRAM, &[]).unwrap();
    let mut replica = installation.start(&[]).unwrap();
    let kubectl = installation.kubectl();
    create(&kubectl, &kanidm(json!({})));
    replica.process.terminate().unwrap();

    let calls = || -> Vec<String> {
        let is_call =
            |line: &&str| line.starts_with("apiserver_admission_webhook_request_total") && line.contains("kaniward");
        kubectl.run("get --raw /metrics").unwrap().lines().filter(is_call).map(str::to_owned).collect()
    };
    let before = calls();
    kubectl.put_secret("unrelated", &json!({"a": "b"})).unwrap();
    application(&kubectl, "unrelated", &json!([{"kind": "Service", "name": "shop"}]));
    assert_clean(&try_out(&kubectl, "unrelated", &with_option("Replace=true")));
    kubectl.run("delete crd applications.argoproj.io").unwrap();
    kubectl.new_namespace("unrelated").unwrap().run("label namespace unrelated a=b").unwrap();
    assert!(!before.is_empty() && calls() == before, "a webhook was called: {:#?}", calls());
    kubectl.run("delete namespace unrelated --wait=false").unwrap();

    let change = || kubectl.offer_patch(IDM, &json!({"spec": {"logLevel": "debug"}})).unwrap();
    assert!(change().stderr.contains("failed calling webhook"));
    let manual = std::fs::read_to_string(repository("docs/operations.md")).unwrap();
    let command =
        manual.lines().find(|line| line.starts_with("kubectl delete validatingwebhookconfiguration")).unwrap();
    kubectl.run(command.strip_prefix("kubectl ").unwrap()).unwrap();
    until("the hooks to lapse", || Ok(change().ok)).unwrap();
    assert_denied(
        &kubectl.attempt("delete kanidm idm", "").unwrap(),
        "metadata.annotations[kaniop.rs/allow-delete]",
        FORCE,
    );
}

#[test]
fn nothing_is_changed_while_kaniop_runs() {
    let installation = Installation::new(PROGRAM, &[]).unwrap();
    let kubectl = installation.kubectl();
    let [operators, tenant] = ["operators", "tenant"].map(|name| kubectl.new_namespace(name).unwrap());
    kubectl.run("create clusterrolebinding kaniop --clusterrole=kaniward --serviceaccount=operators:kaniward").unwrap();
    for kubectl in [&operators, &tenant] {
        kubectl.run("create serviceaccount kaniward").unwrap();
        kubectl.send("create", &kaniop_pod()).unwrap();
    }
    let kaniops = json!({"metadata": {"name": CORRECTED_CRD}, "spec": {"names": {"plural": "kanidmpersonaccounts"}}});
    kubectl.send("create", &patched(documents("tests/samples/legacy-person-crd.yaml").remove(0), kaniops)).unwrap();
    let is_crd_ours = || kubectl.get(&format!("crd/{CORRECTED_CRD}")).unwrap()["metadata"]["annotations"].is_object();
    let _replica = installation.start(&[]).unwrap();
    let home = kubectl.new_namespace("home").unwrap();
    home.send("create", &kanidm(json!({}))).unwrap();
    home.feed("create -f -", &std::fs::read_to_string(repository("examples/identities.yaml")).unwrap()).unwrap();
    assert!(home.await_condition(IDM, "Ready", "KaniopRunning").unwrap().contains("operators/kaniop-1"));
    // The audit log has a request only some time after its effect can be seen.
    installation.plane.await_passes("home").unwrap();
    let writes = installation.plane.writes_in("home").unwrap();
    assert_eq!(
        writes.iter().filter(|write| !write.contains("events")).collect::<Vec<_>>(),
        ["patch kanidms/idm"],
        "only the status"
    );

    assert!(!is_crd_ours());

    // The tenant's pod stays, and stops nothing.
    operators.run("delete pod kaniop-1").unwrap();
    home.await_condition(IDM, "ChildrenApplied", "Applied").unwrap();
    home.await_that("person", |persons| persons["items"][0]["status"].is_object()).unwrap();
    assert!(is_crd_ours());
}
