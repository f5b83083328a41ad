//! The routes, given reviews that a real API server sent. `cargo capture-reviews` records them again.

mod properties;

use axum::{
    body::{Body, to_bytes},
    http::{Request, StatusCode},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::api::core::v1::Secret;
use kaniward_api::{kanidm::DEFAULT_IMAGE, names::FINALIZER};
use serde_json::{Value, json};
use tower::ServiceExt;

use crate::{
    Policy,
    cluster::{Cluster, Unreadable},
    routes::routes,
};

#[derive(Clone, Default)]
struct Fake {
    secrets: Vec<Secret>,
    terminating: bool,
    down: bool,
}

impl Fake {
    fn read<T>(&self, value: T) -> Result<T, Unreadable> {
        if self.down { Err(Unreadable("the API server did not answer within 4s".to_owned())) } else { Ok(value) }
    }
}

impl Cluster for Fake {
    async fn secret(&self, _: &str, name: &str) -> Result<Option<Secret>, Unreadable> {
        self.read(self.secrets.iter().find(|secret| secret.metadata.name.as_deref() == Some(name)).cloned())
    }

    async fn kanidm(&self, _: &str, _: &str) -> Result<Option<Value>, Unreadable> {
        self.read(None)
    }

    async fn list(&self, _: &kube::api::ApiResource, _: &str) -> Result<Vec<kube::api::DynamicObject>, Unreadable> {
        self.read(vec![])
    }

    async fn is_migration_pending(&self, _: &str) -> Result<bool, Unreadable> {
        self.read(false)
    }

    async fn is_terminating(&self, _: &str) -> Result<bool, Unreadable> {
        self.read(self.terminating)
    }
}

const DOWN: Fake = Fake { secrets: vec![], terminating: false, down: true };

/// A captured review, with a merge patch on its request.
fn review(name: &str, patch: &Value) -> Value {
    let path = format!("{}/../tests/reviews/{name}.json", env!("CARGO_MANIFEST_DIR"));
    let mut review: Value = serde_json::from_str(&std::fs::read_to_string(path).unwrap()).unwrap();
    json_patch::merge(&mut review["request"], patch);
    review
}

async fn post(cluster: Fake, path: &str, content_type: &str, body: impl Into<Body>) -> (StatusCode, String) {
    let request = Request::post(path).header("content-type", content_type).body(body.into()).unwrap();
    let response = routes(cluster, kaniward_index::Index::new().0, Policy { delete_guard: true, ..Policy::default() })
        .oneshot(request)
        .await
        .unwrap();
    (response.status(), String::from_utf8(to_bytes(response.into_body(), usize::MAX).await.unwrap().into()).unwrap())
}

async fn answer(cluster: Fake, path: &str, review: &Value) -> Value {
    let (status, body) = post(cluster, path, "application/json; charset=utf-8", review.to_string()).await;
    assert_eq!(status, StatusCode::OK, "{body}");
    let response = serde_json::from_str::<Value>(&body).unwrap()["response"].take();
    assert_eq!(response["uid"], review["request"]["uid"]);
    response
}

async fn denial(cluster: Fake, review: &Value) -> String {
    let response = answer(cluster, "/validate", review).await;
    assert_eq!((&response["allowed"], &response["status"]["code"]), (&json!(false), &json!(403)), "{response}");
    assert_eq!(response["status"]["reason"], "Forbidden");
    response["status"]["message"].as_str().unwrap().to_owned()
}

async fn warnings(cluster: Fake, review: &Value) -> Vec<String> {
    let response = answer(cluster, "/validate", review).await;
    assert_eq!(response["allowed"], true, "{response}");
    serde_json::from_value(response["warnings"].clone()).unwrap_or_default()
}

/// The object after our patch, which must leave nothing for a second call to do.
async fn mutated(review: &Value) -> Value {
    let mut again = review.clone();
    if let Some(patch) = answer(Fake::default(), "/mutate", review).await["patch"].as_str() {
        let patch: json_patch::Patch = serde_json::from_slice(&BASE64_STANDARD.decode(patch).unwrap()).unwrap();
        json_patch::patch(&mut again["request"]["object"], &patch).unwrap();
    }
    assert_eq!(answer(Fake::default(), "/mutate", &again).await.get("patch"), None);
    again["request"]["object"].take()
}

#[tokio::test]
async fn one_reply_lists_every_fault() {
    let message =
        denial(Fake::default(), &review("create", &json!({"object": {"spec": {"minReadySeconds": -1}}}))).await;
    assert_eq!(
        message,
        "spec.minReadySeconds: -1 is out of range. Use 0 or more. [value-invalid]\n\
         spec.externalReplicationNodes[0].certificate: Secret \"peer-cert\" does not exist in namespace \"identity\". \
         Create it first, or set optional: true. [replication-secret-missing]"
    );
}

#[tokio::test]
async fn a_dry_run_warns_of_a_missing_secret() {
    let warnings = warnings(Fake::default(), &review("dry-run-apply", &json!({}))).await;
    assert!(matches!(&warnings[..], [only] if only.contains("so the real request will be denied")), "{warnings:?}");
}

#[tokio::test]
async fn an_update_that_keeps_its_references_reads_nothing() {
    assert_eq!(warnings(DOWN, &review("update", &json!({}))).await, [""; 0]);
}

#[tokio::test]
async fn an_unreadable_cluster_is_said_to_be_so() {
    for name in ["create", "delete-collection"] {
        let message = denial(DOWN, &review(name, &json!({}))).await;
        assert!(
            message.contains("did not answer") && message.ends_with("A retry may work. [cluster-unreadable]"),
            "{message}"
        );
    }
}

#[tokio::test]
async fn a_restored_kanidm_may_use_its_own_secret_and_no_other() {
    let with_marker = |id: &str| {
        let metadata = json!({"name": "idm-admin-passwords", "annotations": {"kaniop.rs/instance-id": id}});
        Fake { secrets: vec![serde_json::from_value(json!({"metadata": metadata})).unwrap()], ..Fake::default() }
    };
    let restored = review("create", &json!({"object": {"spec": {"externalReplicationNodes": null}}}));
    assert_eq!(warnings(with_marker("first-uid"), &restored).await, [""; 0]);
    assert!(denial(with_marker("another"), &restored).await.ends_with("[admin-secret-exists]"));
}

#[tokio::test]
async fn a_deletion_needs_consent_on_the_stored_object() {
    let collection = review("delete-collection", &json!({}));
    assert_eq!(collection["request"].get("name"), None);
    assert!(
        denial(Fake::default(), &collection)
            .await
            .contains("`kubectl annotate kanidm idm -n identity kaniop.rs/allow-delete=true --overwrite --field-manager=flux-client-side-apply`")
    );
    assert!(
        denial(Fake::default(), &review("delete-crd", &json!({})))
            .await
            .contains("`kubectl annotate crd kanidms.kaniop.rs ")
    );

    let consent = json!({"oldObject": {"metadata": {"annotations": {"kaniop.rs/allow-delete": "true"}}}});
    assert!(warnings(DOWN, &review("delete-collection", &consent)).await.is_empty());
    assert!(warnings(Fake { terminating: true, ..Fake::default() }, &collection).await.is_empty());
    assert!(
        warnings(DOWN, &review("delete-crd", &json!({"oldObject": {"spec": {"group": "example.com"}}})))
            .await
            .is_empty()
    );
}

#[tokio::test]
async fn user_text_cannot_make_flux_delete() {
    let spec = json!({"origin": "it is immutable field", "replicaGroups": [{"name": "a", "replicas": 1}]});
    let mistyped = json!({"logLevel": "is\nimmutable\tfield"});
    for spec in [spec, mistyped] {
        let message = denial(Fake::default(), &review("update", &json!({"object": {"spec": spec}}))).await;
        assert!(message.contains("is_immutable_field"), "{message}");
    }
}

#[tokio::test]
async fn a_new_kanidm_is_completed() {
    let spec = &mutated(&review("create-mutate", &json!({}))).await["spec"];
    assert_eq!((&spec["image"], &spec["origin"]), (&json!(DEFAULT_IMAGE), &json!("https://idm.example.com")));
    assert_eq!(spec["securityContext"]["runAsUser"], 389);
}

#[tokio::test]
async fn a_replace_keeps_what_was_filled_in_and_our_bookkeeping() {
    let replace = review("replace-mutate", &json!({"object": {"metadata": {"finalizers": ["example.com/other"]}}}));
    let object = mutated(&replace).await;
    for field in ["image", "origin", "securityContext"] {
        assert_eq!(object["spec"][field], replace["request"]["oldObject"]["spec"][field]);
    }
    assert_eq!(object["metadata"]["finalizers"], json!(["example.com/other", FINALIZER]));
    assert_eq!(object["metadata"]["annotations"]["kaniop.rs/instance-id"], "first-uid");
}

#[tokio::test]
async fn a_kanidm_that_was_stored_without_an_image_keeps_the_version_that_it_runs() {
    let stored = json!({"spec": {"image": null}, "status": {"version": {"imageTag": "1.10.5"}}});
    let replace = review("replace-mutate", &json!({"oldObject": stored}));
    assert_eq!(mutated(&replace).await["spec"]["image"], "kanidm/server:1.10.5");
}

#[tokio::test]
async fn the_origin_of_a_domain_that_could_never_start_follows_its_correction() {
    let stored = json!({"spec": {"domain": "10-0-0-1.example.com", "origin": "https://10-0-0-1.example.com"}});
    let replace = review("replace-mutate", &json!({"oldObject": stored}));
    assert_eq!(mutated(&replace).await["spec"]["origin"], "https://idm.example.com");
}

#[tokio::test]
async fn a_kanidm_that_ran_as_root_is_not_given_a_user() {
    let replace = review("replace-mutate", &json!({"oldObject": {"spec": {"securityContext": null}}}));
    assert_eq!(mutated(&replace).await["spec"].get("securityContext"), None);
}

#[tokio::test]
async fn a_deliberate_removal_of_the_finalizer_holds_even_if_the_spec_does_not_decode() {
    let broken = json!({"spec": {"logLevel": 7}});
    for patch in [json!({}), json!({"object": broken, "oldObject": broken})] {
        let removal = review("remove-finalizer-mutate", &patch);
        assert_eq!(mutated(&removal).await, removal["request"]["object"]);
        warnings(DOWN, &removal).await;
    }
}

#[tokio::test]
async fn an_object_that_cannot_be_judged_is_denied_under_its_uid() {
    let cases = [
        (json!({"object": {"spec": {"replicaGroups": [{"name": 1}]}}}), "spec.replicaGroups[0].name: invalid type"),
        (json!({"object": {"metadata": {"annotations": []}}}), "metadata.annotations: invalid type"),
        (json!({"object": "text"}), "metadata: invalid type"),
        (json!({"kind": {"group": "", "kind": "Pod"}}), "kind: Kaniward has no rules for \"Pod\""),
    ];
    for (patch, expected) in cases {
        for path in ["/validate", "/mutate"] {
            let response = answer(Fake::default(), path, &review("create", &patch)).await;
            assert!(response["status"]["message"].as_str().unwrap().starts_with(expected), "{path}: {response}");
        }
    }
}

#[tokio::test]
async fn a_denial_counts_the_errors_that_it_has_no_room_for() {
    let groups: Vec<_> = (0..1000).map(|number| json!({"name": format!("!{number}"), "replicas": 1})).collect();
    let request = review("create", &json!({"object": {"spec": {"replicaGroups": groups}}}));
    let response = answer(Fake::default(), "/validate", &request).await;
    let message = response["status"]["message"].as_str().unwrap();
    let (shown, last) = message.rsplit_once('\n').unwrap();
    let rest: usize = last.split_once(" more did not fit").unwrap().0.parse().unwrap();
    assert!(message.len() < 33 << 10 && shown.contains("!0") && shown.lines().count() + rest >= 1000, "{message}");
}

#[tokio::test]
async fn what_is_not_a_review_gets_a_status_and_a_reason() {
    const JSON: &str = "application/json";
    let good = review("create", &json!({})).to_string();
    let cases = [
        (JSON, "{".to_owned(), 400, "the body is not an AdmissionReview"),
        (JSON, "[".repeat(100_000), 400, "the body is not an AdmissionReview"),
        (JSON, good.replace("admission.k8s.io/v1", "admission.k8s.io/v1beta1"), 400, "only admission.k8s.io/v1"),
        (JSON, r#"{"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}"#.to_owned(), 400, "has no request"),
        (JSON, review("create", &json!({"uid": "u".repeat(129)})).to_string(), 400, "the uid is over 128 bytes"),
        ("text/plain", good.clone(), 415, "must be application/json"),
        (JSON, " ".repeat(8 << 20) + &good, 413, "over 8 MiB"),
        (JSON, " ".repeat(7 << 20) + &good, 200, "replication-secret-missing"),
    ];
    for (content_type, body, status, reason) in cases {
        let (actual, reply) = post(Fake::default(), "/validate", content_type, body).await;
        assert!(actual == status && reply.contains(reason), "{actual}: {reply}");
    }
}
