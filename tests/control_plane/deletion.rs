//! The guard on DELETE, from the policy and from the webhook.

use kaniward_harness::{Installation, Kubectl, eventually, until};
use serde_json::json;

use crate::support::*;

const CONSENT: &str = "metadata.annotations[kaniop.rs/allow-delete]";
const RULE: &str = "replace-force-prohibited";

/// The finding that denies a deletion, and who gave it.
fn denial(kubectl: &Kubectl, arguments: &str) -> (String, String) {
    let reply = kubectl.attempt(arguments, "").unwrap();
    assert_denied(&reply, CONSENT, RULE);
    let (giver, finding) = reply.stderr.split_once(CONSENT).unwrap();
    (giver.to_owned(), finding.to_owned())
}

#[test]
fn force_leaves_a_kanidm_intact_until_the_command_in_the_message_is_run() {
    let kubectl = namespace("force");
    let uid = create(&kubectl, &kanidm(json!({})))["metadata"]["uid"].clone();

    assert_denied(&kubectl.offer("replace --force", &kanidm(json!({}))).unwrap(), CONSENT, RULE);
    // Consent in the manifest comes too late: the DELETE is sent first.
    assert_denied(
        &kubectl.offer("replace --force", &kanidm(annotated("kaniop.rs/allow-delete", "true"))).unwrap(),
        CONSENT,
        RULE,
    );
    let mistyped = kanidm(json!({"spec": {"replicaGroups": [{"name": "main", "replicas": "two"}]}}));
    assert_denied(
        &kubectl.offer("apply --force", &mistyped).unwrap(),
        "spec.replicaGroups[0].replicas",
        "decode-failed",
    );
    // Only the schema objects to this one, with the 422 that makes kubectl delete.
    let incomplete = kanidm(json!({"spec": {"volumes": [{"emptyDir": {}}]}}));
    assert_denied(&kubectl.offer("apply --force", &incomplete).unwrap(), CONSENT, RULE);
    denial(&kubectl, "delete --raw /apis/kaniop.rs/v1beta1/namespaces/force/kanidms");
    assert_eq!(kubectl.get(IDM).unwrap()["metadata"]["uid"], uid);

    let (_, finding) = denial(&kubectl, "delete kanidm idm");
    kubectl.run(finding.split('`').nth(1).unwrap().strip_prefix("kubectl ").unwrap()).unwrap();
    kubectl.run("delete kanidm idm").unwrap();
    assert!(!kubectl.has(IDM).unwrap());
}

#[test]
fn the_policy_holds_while_kaniward_is_down_and_says_what_the_webhook_says() {
    let installation = Installation::new(PROGRAM, &[]).unwrap();
    let mut replica = installation.start(&[]).unwrap();
    let [kubectl, doomed, consenting] = ["guarded", "doomed", "consenting"].map(|name| {
        let kubectl = installation.kubectl().new_namespace(name).unwrap();
        create(&kubectl, &kanidm(json!({})));
        kubectl
    });
    let deletions = [
        "delete kanidm idm",
        "delete crd kanidms.kaniop.rs",
        "delete --raw /apis/apiextensions.k8s.io/v1/customresourcedefinitions",
    ];
    replica.process.terminate().unwrap();
    doomed.run("delete namespace doomed --wait=false").unwrap();
    let passes_policy =
        || Ok(doomed.attempt("delete kanidm idm --dry-run=server", "")?.stderr.contains("failed calling webhook"));
    until("the policy to see the namespace go", passes_policy).unwrap();

    let from_policy = deletions.map(|arguments| denial(&kubectl, arguments));
    assert!(from_policy.iter().all(|(giver, _)| giver.contains("ValidatingAdmissionPolicy")));
    let refused = kubectl.offer_patch(IDM, &json!({"spec": {"logLevel": "debug"}})).unwrap();
    assert!(refused.stderr.contains("failed calling webhook"), "changes must fail closed: {refused:?}");
    kubectl.patch(IDM, &json!({"metadata": {"finalizers": null}})).unwrap();

    let _replica = installation.start(&[]).unwrap();
    kubectl.run("delete validatingadmissionpolicybinding kaniward-delete-guard").unwrap();
    for (arguments, (_, expected)) in deletions.into_iter().zip(from_policy) {
        let from_webhook =
            || Some(denial(&kubectl, arguments)).filter(|(giver, _)| giver.contains("admission webhook"));
        let (_, finding) =
            eventually("the policy to lapse", || from_webhook().ok_or(anyhow::anyhow!("it has not"))).unwrap();
        assert_eq!(finding, expected);
    }
    doomed.run("delete kanidm idm").unwrap();

    // Nobody decided about this Kanidm when its CRD went, so its claim stays whatever it says.
    consenting
        .patch(IDM, &json!({"spec": {"persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"}}}))
        .unwrap();
    put_claim(&consenting);
    kubectl.run("annotate crd kanidms.kaniop.rs kaniop.rs/allow-delete=true").unwrap();
    kubectl.run("delete crd kanidms.kaniop.rs --timeout=120s").unwrap();
    assert!(consenting.get(CLAIM).unwrap()["metadata"]["deletionTimestamp"].is_null());
}

#[test]
fn a_chart_value_turns_the_guard_off() {
    let installation = Installation::new(PROGRAM, &["deleteGuard.enabled=false"]).unwrap();
    let _replica = installation.start(&[]).unwrap();
    let kubectl = installation.kubectl();
    create(&kubectl, &kanidm(json!({})));
    kubectl.run("delete kanidm idm").unwrap();
    kubectl.run("delete crd kanidms.kaniop.rs").unwrap();
    assert!(!kubectl.has("crd/kanidms.kaniop.rs").unwrap());
}

#[test]
fn claims_and_the_admin_secret_go_together_and_only_on_request() {
    for (policy, kept) in [("Retain", true), ("Delete", false)] {
        let kubectl = namespace(&format!("when-deleted-{kept}"));
        let spec = json!({"spec": {"persistentVolumeClaimRetentionPolicy": {"whenDeleted": policy}}});
        let stored = create(&kubectl, &patched(kanidm(spec), annotated("kaniop.rs/allow-delete", "true")));
        put_claim(&kubectl);
        let marker = json!({"kaniop.rs/instance-id": stored["metadata"]["uid"]});
        let metadata = json!({
            "name": "idm-admin-passwords",
            "labels": kaniward_api::names::Names("idm").labels(),
            "annotations": marker,
        });
        kubectl.send("create", &json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata})).unwrap();
        let retention = &kubectl.get("statefulset/idm-main").unwrap()["spec"]["persistentVolumeClaimRetentionPolicy"];
        assert_eq!(*retention, json!({"whenDeleted": "Retain", "whenScaled": "Retain"}));

        kubectl.run("delete kanidm idm").unwrap();
        assert_eq!(kubectl.get(CLAIM).unwrap()["metadata"]["deletionTimestamp"].is_null(), kept, "{policy}");
        assert_eq!(kubectl.has("secret/idm-admin-passwords").unwrap(), kept, "{policy}");
    }
}

const CLAIM: &str = "pvc/kanidm-data-idm-main-0";

/// The claim that a StatefulSet controller would have made.
fn put_claim(kubectl: &Kubectl) {
    let metadata =
        json!({"name": "kanidm-data-idm-main-0", "labels": kaniward_api::names::Names("idm").group_labels("main")});
    let spec = &kanidm(json!({}))["spec"]["storage"]["volumeClaimTemplate"]["spec"];
    kubectl
        .send(
            "create",
            &json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": spec}),
        )
        .unwrap();
}
