//! What is filled in, and what survives the ways in which tools write a resource.

use kaniward_api::{kanidm::DEFAULT_IMAGE, names::FINALIZER};
use serde_json::json;

use crate::support::*;

#[test]
fn filled_values_survive_every_way_of_applying_the_plain_manifest() {
    let kubectl = namespace("carry-over");
    let first = create(&kubectl, &kanidm(json!({"spec": {"image": "kanidm/server:1.10.4"}})));
    assert_eq!(first["spec"]["origin"], "https://idm.example.com");
    assert_eq!(first["spec"]["securityContext"]["runAsNonRoot"], true);

    for verb in ["apply", "replace", "apply --server-side", "replace"] {
        let reply = kubectl.send(&format!("{verb} -o json"), &kanidm(json!({}))).unwrap();
        let stored: serde_json::Value = serde_json::from_str(&reply.stdout).unwrap();
        assert_eq!(stored["spec"], first["spec"], "{verb}");
        assert_eq!(stored["metadata"]["generation"], 1, "{verb}");
        assert_eq!(stored["metadata"]["finalizers"], json!([FINALIZER]), "{verb}");
        assert_eq!(stored["metadata"]["annotations"]["kaniop.rs/instance-id"], first["metadata"]["uid"], "{verb}");
    }
}

#[test]
fn a_deliberate_removal_of_the_finalizer_holds() {
    let kubectl = namespace("finalizer");
    create(&kubectl, &kanidm(json!({})));
    // The change of spec makes sure that the mutating hook is called.
    let patch = json!({"metadata": {"finalizers": null}, "spec": {"logLevel": "debug"}});
    let stored = kubectl.patch(IDM, &patch).unwrap();
    assert_eq!(json!([stored["spec"]["logLevel"], stored["metadata"]["finalizers"]]), json!(["debug", null]));
}

#[test]
fn a_new_kanidm_is_pinned_and_its_pod_passes_the_restricted_standard() {
    let kubectl = namespace("restricted");
    kubectl.run("label namespace restricted pod-security.kubernetes.io/enforce=restricted").unwrap();
    kubectl.run("create serviceaccount default").unwrap();
    assert_eq!(create(&kubectl, &kanidm(json!({"spec": {"storage": null}})))["spec"]["image"], DEFAULT_IMAGE);

    let spec = &kubectl.get("statefulset/idm-main").unwrap()["spec"]["template"]["spec"];
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "trial"}, "spec": spec});
    assert_clean(&kubectl.offer("create --dry-run=server", &pod).unwrap());
    let as_root =
        kubectl.offer("create --dry-run=server", &patched(pod, json!({"spec": {"securityContext": null}}))).unwrap();
    assert!(as_root.stderr.contains("violates PodSecurity"), "the standard must be in force: {as_root:?}");
}

#[test]
fn an_adopting_kanidm_gets_the_recorded_image_and_user() {
    let kubectl = namespace("recorded");
    kubectl.put_secret("idm-admin-passwords", &json!({})).unwrap();
    let record =
        json!({"kaniop.rs/image": "kanidm/server:1.9.4", "kaniop.rs/security-context": r#"{"runAsUser":4100}"#});
    kubectl.patch("secret/idm-admin-passwords", &json!({"metadata": {"annotations": record}})).unwrap();

    let spec = &create(&kubectl, &kanidm(annotated("kaniop.rs/adopt-admin-secret", "true")))["spec"];
    assert_eq!(spec["image"], "kanidm/server:1.9.4");
    assert_eq!(spec["securityContext"], json!({"runAsUser": 4100}));
}
