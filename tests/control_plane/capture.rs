//! `cargo capture-reviews`: records what a real API server sends, for the webhook's unit tests.

use std::{
    net::Ipv4Addr,
    sync::{Arc, mpsc},
};

use axum::{Json, Router, extract::Path, routing::post};
use base64::{Engine, prelude::BASE64_STANDARD};
use kaniward_api::names::FINALIZER;
use kaniward_certs::{Identity, tls};
use kaniward_harness::{ControlPlane, Kubectl, TestCertificate, eventually, repository};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::support::*;

type Recording = mpsc::Receiver<(String, Value)>;

/// Registers a webhook that admits everything, and passes on each review with its phase.
fn record(kubectl: &Kubectl, runtime: &tokio::runtime::Runtime) -> Recording {
    let (sender, recording) = mpsc::channel();
    let admit = async move |Path(phase): Path<String>, Json(review): Json<Value>| {
        let response = json!({"uid": review["request"]["uid"], "allowed": true});
        sender.send((phase, review)).unwrap();
        Json(json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}))
    };
    let certificate = TestCertificate::new("127.0.0.1").unwrap();
    let resolver = Arc::new(tls::Resolver::default());
    resolver.set(&Identity::from_pem(certificate.certificate.as_bytes(), certificate.key.as_bytes()).unwrap());
    let config = Arc::new(tls::server(resolver).unwrap());
    let listener = runtime.block_on(kaniward_server::bind(Some(Ipv4Addr::LOCALHOST.into()), 0)).unwrap();
    let address = listener.local_addr().unwrap();
    let app = Router::new().route("/{phase}", post(admit));
    runtime.spawn(kaniward_server::serve_https(listener, move || Some(config.clone()), app, CancellationToken::new()));

    for (kind, phase) in [("Mutating", "mutate"), ("Validating", "validate")] {
        let hook = json!({
            "name": "recorder.kaniop.rs",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "clientConfig": {"url": format!("https://{address}/{phase}"), "caBundle": BASE64_STANDARD.encode(&certificate.authority)},
            "rules": [{"apiGroups": ["kaniop.rs", "apiextensions.k8s.io"], "apiVersions": ["*"], "resources": ["*"], "operations": ["*"]}],
        });
        let kind = format!("{kind}WebhookConfiguration");
        kubectl.send("create", &json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": "recorder"}, "webhooks": [hook]})).unwrap();
    }
    recording
}

#[test]
#[ignore = "rewrites tests/reviews; run it with `cargo capture-reviews`"]
fn capture_reviews() {
    let plane = ControlPlane::start().unwrap();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let kubectl = plane.kubectl.new_namespace("identity").unwrap();
    kubectl.send("create", &json!(kaniward_api::crd::all()[0])).unwrap();
    let recording = record(&kubectl, &runtime);
    let plain = kanidm(json!({}));
    eventually("both hooks", || {
        kubectl.send("create --dry-run=server", &plain)?;
        anyhow::ensure!(recording.try_iter().count() == 2);
        Ok(())
    })
    .unwrap();

    let save = |name: &str, phase: &str, arguments: &str, input: &Value| {
        kubectl.feed(arguments, &input.to_string()).unwrap();
        let reviews: Vec<_> = recording.try_iter().collect();
        let (_, mut review) = reviews.into_iter().find(|(sent_to, _)| sent_to == phase).unwrap();
        // A CRD's schema is large, and no rule reads it.
        if let Some(versions) = review.pointer_mut("/request/oldObject/spec/versions") {
            *versions = json!([]);
        }
        std::fs::write(repository(&format!("tests/reviews/{name}.json")), format!("{review:#}\n")).unwrap();
    };
    let patch = "patch kanidm idm --type=merge --patch-file=/dev/stdin";
    let running = json!({
        "metadata": {"finalizers": [FINALIZER], "annotations": {"kaniop.rs/instance-id": "first-uid"}},
        "spec": {"image": "kanidm/server:1.10.4", "origin": "https://idm.example.com:8443", "securityContext": {"runAsUser": 4100}},
    });
    save("create-mutate", "mutate", "create --dry-run=server -f -", &plain);
    save("dry-run-apply", "validate", "apply --server-side --dry-run=server -f -", &kanidm(with_peer(false)));
    save("create", "validate", "create -f -", &patched(kanidm(with_peer(false)), running));
    save("update", "validate", patch, &json!({"spec": {"logLevel": "debug"}}));
    save("replace-mutate", "mutate", "replace --dry-run=server -f -", &plain);
    save("remove-finalizer-mutate", "mutate", patch, &json!({"metadata": {"finalizers": null}}));
    save(
        "delete-collection",
        "validate",
        "delete --raw /apis/kaniop.rs/v1beta1/namespaces/identity/kanidms",
        &Value::Null,
    );
    save("delete-crd", "validate", "delete crd kanidms.kaniop.rs", &Value::Null);
}
