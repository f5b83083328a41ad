//! Admission of the identity kinds, and what their controller does while no Kanidm runs.

use kaniward_api::identity::Kind;
use kaniward_harness::{Kubectl, Reply, eventually};
use serde_json::{Value, json};

use crate::support::*;

const PERSON: &str = "KanidmPersonAccount";
const ARGO: &str = "argocd.argoproj.io/sync-options";
const ARGO_FIELD: &str = "metadata.annotations[argocd.argoproj.io/sync-options]";

fn identity(kind: &str, name: &str, patch: Value) -> Value {
    let spec = patched(documents("tests/samples/identity-faults.yaml")[0][kind].take(), patch);
    json!({"apiVersion": "kaniop.rs/v1beta1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

/// Offers an object on dry runs until the index has caught up, and then for real.
fn offer_once_known(kubectl: &Kubectl, object: &Value, rule: &str) -> Reply {
    let is_known = |reply: Reply| if rule.is_empty() { reply.stderr.is_empty() } else { reply.stderr.contains(rule) };
    kaniward_harness::until("the index", || Ok(is_known(kubectl.offer("create --dry-run=server", object)?))).unwrap();
    kubectl.offer("create", object).unwrap()
}

#[test]
fn every_fault_in_the_table_is_a_403_with_its_field_and_rule() {
    let kubectl = namespace("identity-faults");
    for kind in Kind::ALL.map(Kind::name) {
        for case in documents("tests/samples/identity-faults.yaml")[1][kind].as_array().unwrap() {
            let object =
                identity(kind, case["name"].as_str().unwrap_or("ada"), case.get("spec").cloned().unwrap_or(json!({})));
            assert_denied(
                &kubectl.offer("create", &object).unwrap(),
                case["field"].as_str().unwrap(),
                case["rule"].as_str().unwrap(),
            );
        }
    }
}

#[test]
fn kaniops_samples_are_stored_as_sent_and_wait_for_their_kanidm() {
    let kubectl = namespace("identity-samples");
    for sample in ["07-persons", "08-groups", "09-oauth2-confidential", "10-oauth2-public", "11-service-accounts"] {
        for sent in documents(&format!("tests/samples/{sample}.yaml")) {
            let sent =
                patched(sent, json!({"metadata": {"namespace": null}, "spec": {"kanidmRef": {"name": "absent"}}}));
            assert_warned(
                &kubectl.offer("apply --validate=strict", &sent).unwrap(),
                "spec.kanidmRef",
                "kanidm-missing",
            );
            let target = format!("{}/{}", sent["kind"].as_str().unwrap(), sent["metadata"]["name"].as_str().unwrap());
            assert!(kubectl.await_condition(&target, "Ready", "KanidmMissing").unwrap().contains("/absent"));
            assert_eq!(kubectl.get(&target).unwrap()["spec"], sent["spec"]);
        }
    }
    for (kind, columns) in [
        ("person", "NAME KANIDM GID VALID READY AGE"),
        ("kg", "NAME KANIDM MANAGEDBY GID READY AGE"),
        ("oauth2", "NAME KANIDM PUBLIC SECRET READY ISSUER AGE"),
        ("kanidmsa", "NAME KANIDM GID VALID READY AGE"),
    ] {
        let table = kubectl.run(&format!("get {kind}")).unwrap();
        assert_eq!(table.lines().next().unwrap().split_whitespace().collect::<Vec<_>>().join(" "), columns);
    }
}

#[test]
fn a_name_belongs_to_one_resource_of_any_kind_and_stays_its_own() {
    let kubectl = namespace("names");
    create(&kubectl, &kanidm(json!({})));
    assert_clean(&offer_once_known(&kubectl, &identity(PERSON, "ada", json!({})), ""));
    let namesake = identity("KanidmGroup", "team", json!({"kanidmName": "ADA"}));
    assert_denied(&offer_once_known(&kubectl, &namesake, "entry-name-taken"), "spec.kanidmName", "entry-name-taken");
    assert!(kubectl.offer("create", &identity(PERSON, "ada", json!({}))).unwrap().stderr.contains("AlreadyExists"));

    let change = |spec: Value| kubectl.offer_patch("person/ada", &json!({"spec": spec})).unwrap();
    assert_denied(&change(json!({"kanidmName": "eve"})), "spec.kanidmName", "entry-changed");
    assert_denied(&change(json!({"kanidmRef": {"name": "other"}})), "spec.kanidmRef", "entry-changed");
    assert_clean(&change(json!({"kanidmName": "ada", "kanidmRef": {"namespace": "names"}})));
    kubectl.await_condition("person/ada", "Ready", "KanidmUnavailable").unwrap();
}

#[test]
fn what_kaniop_said_of_an_invalid_name_does_not_pass_to_its_correction() {
    let kubectl = namespace("inherited-name");
    let paused = patched(
        identity(PERSON, "ada", json!({"kanidmName": "ada@idm.example.com"})),
        annotated("kaniop.rs/paused", "true"),
    );
    kubectl.send("create --field-manager=kaniward-migration", &paused).unwrap();
    let exists = json!({
        "type": "Exists",
        "status": "True",
        "reason": "Exists",
        "message": "",
        "lastTransitionTime": "2026-01-01T00:00:00Z",
    });
    kubectl.await_condition("person/ada", "Ready", "Paused").unwrap();
    kubectl.patch("person/ada --subresource=status", &json!({"status": {"conditions": [exists]}})).unwrap();
    let rename = || kubectl.offer_patch("person/ada", &json!({"spec": {"kanidmName": "boss"}})).unwrap();
    assert_denied(&rename(), "spec.kanidmName", "entry-changed");
    kubectl.run("annotate person ada kaniop.rs/paused-").unwrap();
    kubectl.await_condition("person/ada", "Exists", "InvalidSpec").unwrap();
    assert!(rename().ok);
}

#[test]
fn a_tenant_gets_only_what_the_kanidm_grants() {
    let home = namespace("landlord");
    let tenant = namespace("tenant");
    let selector = json!({"matchExpressions": [{"key": "team", "operator": "In", "values": ["a"]}]});
    create(&home, &kanidm(json!({"spec": {"groupNamespaceSelector": selector}})));
    let group = |name: &str| {
        identity("KanidmGroup", "team", json!({"kanidmName": name, "kanidmRef": {"namespace": "landlord"}}))
    };
    assert_denied(
        &offer_once_known(&tenant, &group("team"), "not-selected"),
        "spec.kanidmRef",
        "namespace-not-selected",
    );

    tenant.run("label namespace tenant team=a").unwrap();
    assert_denied(&offer_once_known(&tenant, &group("idm_admins"), "built-in"), "spec.kanidmName", "entry-built-in");
    home.patch(IDM, &json!({"spec": {"adoptionNamespaceSelector": {}}})).unwrap();
    assert_clean(&offer_once_known(&tenant, &group("idm_admins"), ""));

    tenant.run("label namespace tenant team-").unwrap();
    tenant.await_condition("kg/team", "Ready", "ResourceNotWatched").unwrap();
    assert_warned(
        &tenant.offer_patch("kg/team", &json!({"spec": {"members": []}})).unwrap(),
        "spec.kanidmRef",
        "namespace-not-selected",
    );
}

#[test]
fn the_second_half_of_a_forced_replace_gets_in() {
    let kubectl = namespace("argo");
    create(&kubectl, &kanidm(json!({})));
    let plain = identity(PERSON, "ada", json!({}));
    let marker = annotated(ARGO, "Replace=true,Force=true");
    kubectl.send("create", &plain).unwrap();
    assert_denied(&kubectl.offer_patch("person/ada", &marker).unwrap(), ARGO_FIELD, "replace-force-prohibited");
    for _ in 0..5 {
        let reply = kubectl.offer("replace --force", &patched(plain.clone(), marker.clone())).unwrap();
        assert_warned(&reply, ARGO_FIELD, "replace-force-prohibited");
    }
}

#[test]
fn bookkeeping_survives_a_replace_and_holds_up_no_namespace() {
    let kubectl = namespace("bookkeeping");
    let plain = identity(PERSON, "ada", json!({}));
    let record = r#"{"created":false} signature"#;
    let finalizers = json!([Kind::Person.finalizer()]);
    create(&kubectl, &kanidm(json!({})));
    let stored = json!({"metadata": {"finalizers": finalizers, "annotations": {"kaniop.rs/entry": record}}});
    kubectl.send("create", &patched(plain.clone(), stored)).unwrap();
    eventually("the replace", || kubectl.send("replace", &plain)).unwrap();
    let metadata = kubectl.get("person/ada").unwrap()["metadata"].take();
    assert_eq!((&metadata["finalizers"], &metadata["annotations"]["kaniop.rs/entry"]), (&finalizers, &json!(record)));

    assert_warned(&kubectl.attempt("delete person ada --wait=false", "").unwrap(), "spec.deletionPolicy", "entry-kept");
    let waiting = |person: &Value| person["status"].to_string().contains("Cannot delete the entry");
    kubectl.await_that("person/ada", waiting).unwrap();
    kubectl.run("annotate kanidm idm kaniop.rs/allow-delete=true").unwrap();
    kubectl.run("delete namespace bookkeeping --wait=false").unwrap();
    kubectl.await_gone("person/ada").unwrap();
}
