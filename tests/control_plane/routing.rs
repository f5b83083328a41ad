//! Which pod the Service selects. The test plays the kubelet, and an agent on loopback for each pod.

use std::{
    net::{IpAddr, Ipv4Addr},
    sync::{Arc, LazyLock},
};

use axum::{Json, Router, routing::get};
use kaniward_api::layout::AGENT_PORT;
use kaniward_certs::{Certificate, Identity, tls};
use kaniward_client::agent::{REPORT_PATH, REVISION, Report};
use kaniward_harness::{Kubectl, until};
use serde_json::{Value, json};
use tokio::runtime::Runtime;
use tokio_util::task::AbortOnDropHandle;

use crate::support::*;

const PODS: [&str; 2] = ["idm-main-0", "idm-main-1"];
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

/// The agent's port is fixed, so each pod of each test process gets an address of its own.
fn address(host: u8) -> IpAddr {
    let [.., high, low] = std::process::id().to_be_bytes();
    Ipv4Addr::new(127, high.max(1), low, host).into()
}

fn start_agent(kubectl: &Kubectl, pod: &str, address: IpAddr) -> AbortOnDropHandle<()> {
    let [authority, identity] =
        ["ca.crt", "agent.pem"].map(|key| kubectl.secret_value("idm-agent-certs", key).unwrap());
    let identity = Identity::from_pem(identity.as_bytes(), identity.as_bytes()).unwrap();
    let config =
        Arc::new(tls::mutual_server(&identity, &Certificate::all_from_pem(authority.as_bytes()).unwrap()).unwrap());
    let report = Report { pod: pod.to_owned(), revision: REVISION, ..Report::default() };
    let routes = Router::new().route(REPORT_PATH, get(async move || Json(report)));
    let listener = RUNTIME.block_on(kaniward_server::bind(Some(address), AGENT_PORT)).unwrap();
    let serve = kaniward_server::serve_https(listener, move || Some(config.clone()), routes, <_>::default());
    AbortOnDropHandle::new(RUNTIME.spawn(serve))
}

pub fn create_pod(kubectl: &Kubectl, name: &str) {
    let mut pod = kubectl.get("statefulset/idm-main").unwrap()["spec"]["template"].take();
    let claim = json!({"name": "kanidm-data", "persistentVolumeClaim": {"claimName": format!("kanidm-data-{name}")}});
    pod["spec"]["volumes"].as_array_mut().unwrap().push(claim);
    let own = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": {"nodeName": name}});
    kubectl.send("create", &patched(pod, own)).unwrap();
}

pub fn set_ready(kubectl: &Kubectl, pod: &str, address: IpAddr, is_ready: bool) {
    let state = json!({"running": {}});
    let container =
        json!({"name": "kanidm", "image": "a", "imageID": "", "ready": is_ready, "restartCount": 0, "state": state});
    let ready = json!({"type": "Ready", "status": if is_ready { "True" } else { "False" }});
    let status =
        json!({"podIP": address, "podIPs": [{"ip": address}], "conditions": [ready], "containerStatuses": [container]});
    kubectl.patch(&format!("pod/{pod} --subresource=status"), &json!({"status": status})).unwrap();
}

fn selected(kubectl: &Kubectl) -> Value {
    kubectl.get("service/idm").unwrap()["spec"]["selector"]["statefulset.kubernetes.io/pod-name"].take()
}

#[track_caller]
fn await_move(kubectl: &Kubectl, to: &str, why: &str) {
    let note = format!("Sending clients to {to}, as {why}");
    let events = || kubectl.get("events --field-selector=reason=ServerActivated");
    until(&note, || Ok(selected(kubectl) == to && events()?.to_string().contains(&note))).unwrap();
}

#[track_caller]
fn assert_stays(kubectl: &Kubectl, pod: &str) {
    shared().plane.await_passes(&kubectl.namespace).unwrap();
    assert_eq!(selected(kubectl), pod);
}

#[test]
fn the_service_follows_a_server_that_is_unready_cordoned_or_lost_and_no_other_change() {
    let kubectl = namespace("active");
    kubectl.run("create serviceaccount default").unwrap();
    let spec = json!({"ingress": {}, "replicaGroups": [{"name": "main", "replicas": 2}]});
    create(&kubectl, &kanidm(json!({"spec": spec})));
    assert_eq!(selected(&kubectl), PODS[0]);
    let addresses = [address(1), address(2)];
    let mut agents = vec![];
    for (pod, address) in PODS.into_iter().zip(addresses) {
        agents.push(start_agent(&kubectl, pod, address));
        create_pod(&kubectl, pod);
        set_ready(&kubectl, pod, address, true);
    }
    assert_stays(&kubectl, PODS[0]);

    set_ready(&kubectl, PODS[0], addresses[0], false);
    await_move(&kubectl, PODS[1], "idm-main-0 is not Ready");
    set_ready(&kubectl, PODS[0], addresses[0], true);
    assert_stays(&kubectl, PODS[1]);

    let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": PODS[1]}});
    kubectl.send("create", &node).unwrap();
    kubectl.run(&format!("cordon {}", PODS[1])).unwrap();
    await_move(&kubectl, PODS[0], "idm-main-1 is on a cordoned node");

    kubectl.run("annotate kanidm idm kaniop.rs/paused=true").unwrap();
    kubectl.await_condition(IDM, "Progressing", "Paused").unwrap();
    set_ready(&kubectl, PODS[0], addresses[0], false);
    assert_stays(&kubectl, PODS[0]);
    set_ready(&kubectl, PODS[0], addresses[0], true);
    kubectl.run("annotate kanidm idm kaniop.rs/paused-").unwrap();

    // Its machine is lost, and no kubelet is left to say so.
    drop(agents.remove(0));
    await_move(&kubectl, PODS[1], "idm-main-0 does not answer");
    assert_stays(&kubectl, PODS[1]);

    kubectl.patch(IDM, &json!({"spec": {"service": {"routing": "Affinity"}}})).unwrap();
    kubectl.await_that("service/idm", |service| service["spec"]["sessionAffinity"] == "ClientIP").unwrap();
    assert_eq!(selected(&kubectl), Value::Null);
}

#[test]
fn without_a_proxy_the_service_keeps_its_affinity_and_leaves_read_only_servers_out() {
    let kubectl = namespace("affinity");
    create(&kubectl, &kanidm(json!({})));
    let service = || kubectl.get("service/idm").unwrap()["spec"].take();
    assert_eq!(service()["sessionAffinity"], "ClientIP");
    assert_eq!(service()["selector"], json!(kaniward_api::names::Names("idm").labels()));

    let groups = json!([{"name": "main", "replicas": 1}, {"name": "read", "replicas": 1, "role": "read_only_replica"}]);
    create(&kubectl, &kanidm(json!({"spec": {"replicaGroups": groups}})));
    let is_selected = |set: &str| {
        let labels = kubectl.get(set).unwrap()["spec"]["template"]["metadata"]["labels"].take();
        patched(labels.clone(), service()["selector"].take()) == labels
    };
    assert_eq!(["statefulset/idm-main", "statefulset/idm-read"].map(is_selected), [true, false]);
}
