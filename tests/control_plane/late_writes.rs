//! A Lease does not fence a request that is under way, so a deposed leader's write can arrive at any later time.

use kaniward_api::names::Names;
use kaniward_harness::Kubectl;
use serde_json::{Value, json};

use crate::{proxied::Proxied, support::*};

const PIN: &str = "idm-domain-pin";
const SET: &str = "statefulset/idm-main";
const INGRESS: &str = "ingress/idm";

fn change(kubectl: &Kubectl, spec: &Value) {
    kubectl.patch(IDM, &json!({"spec": spec})).unwrap();
}

fn await_applied(kubectl: &Kubectl) {
    kubectl.await_condition(IDM, "ChildrenApplied", "Applied").unwrap();
}

/// Pins a domain, as the controller does once a server holds data.
fn pin(kubectl: &Kubectl, domain: &str) {
    let metadata = json!({"name": PIN, "labels": Names("idm").labels()});
    let data = json!({"domain-uuid": domain});
    kubectl.apply(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data})).unwrap();
}

#[test]
fn a_write_of_a_deposed_leader_is_refused_or_put_right() {
    let cluster = Proxied::start();
    let proxy = &cluster.proxy;
    // A pass stops at the write that is held, so each case has a Kanidm of its own.
    let [unpinned, recreated, wanted_again, applied, reported] =
        ["unpinned", "recreated", "wanted-again", "applied", "reported"].map(|name| {
            let kubectl = cluster.namespace(name);
            pin(&kubectl, "first");
            kubectl.create(&kanidm(json!({"spec": {"ingress": {}}}))).unwrap();
            cluster.await_settled(&kubectl);
            kubectl
        });
    let hold = |kubectl: &Kubectl, request: &str, patch: Value| {
        proxy.hold(&kubectl.namespace, request, || drop(kubectl.patch(IDM, &patch).unwrap())).unwrap();
    };
    let release = |kubectl: &Kubectl| proxy.release(&kubectl.namespace).unwrap();
    hold(&unpinned, &format!("PUT secrets/{PIN}"), annotated("kaniop.rs/reinitialize", "first"));
    hold(&recreated, "DELETE ingresses/idm", json!({"spec": {"ingress": null}}));
    hold(&wanted_again, "DELETE ingresses/idm", json!({"spec": {"ingress": null}}));
    hold(&applied, "PATCH statefulsets/idm-main", json!({"spec": {"minReadySeconds": 5}}));
    hold(&reported, "PATCH kanidms/idm/status", json!({"spec": {"minReadySeconds": 5}}));
    change(&wanted_again, &json!({"ingress": {}}));
    cluster.fail_over();

    // The order to give up one domain must not unpin the next.
    unpinned.await_that(&format!("secret/{PIN}"), |secret| secret["data"]["domain-uuid"] == "").unwrap();
    pin(&unpinned, "second");
    assert_eq!(release(&unpinned), 409);
    assert_eq!(unpinned.secret_value(PIN, "domain-uuid").unwrap(), "second");

    // A deletion must not take the successor of the object that it was meant for.
    recreated.await_gone(INGRESS).unwrap();
    change(&recreated, &json!({"ingress": {}}));
    let successor = recreated.await_that(INGRESS, Value::is_object).unwrap();
    assert_eq!(release(&recreated), 409);
    assert_eq!(recreated.get(INGRESS).unwrap()["metadata"]["uid"], successor["metadata"]["uid"]);

    // The rest take effect, and the new leader puts them right although it has already acted on its spec.
    await_applied(&wanted_again);
    let deleted = wanted_again.text(INGRESS, "/metadata/uid").unwrap();
    assert_eq!(release(&wanted_again), 200);
    wanted_again.await_that(INGRESS, |ingress| ingress["metadata"]["uid"] != deleted).unwrap();

    change(&applied, &json!({"minReadySeconds": 9}));
    await_applied(&applied);
    let newer = applied.get(SET).unwrap();
    assert_eq!(newer["spec"]["minReadySeconds"], 9);
    assert_eq!(release(&applied), 200);
    let healed = applied.await_that(SET, |set| set["spec"] == newer["spec"]).unwrap();
    assert!(healed["metadata"]["generation"].as_u64() > newer["metadata"]["generation"].as_u64());

    change(&reported, &json!({"minReadySeconds": 9}));
    await_applied(&reported);
    assert_eq!(release(&reported), 200);
    await_applied(&reported);
}
