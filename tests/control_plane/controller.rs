//! The children that the controller keeps, and what it reports.

use kaniward_harness::{Installation, TestCertificate, eventually, until};
use serde_json::{Value, json};

use crate::support::*;

#[test]
fn children_follow_the_spec_and_get_none_of_its_metadata() {
    let kubectl = namespace("children");
    let metadata = json!({"labels": {"team": "tracked"}, "annotations": {"argocd.argoproj.io/tracking-id": "tracked"}});
    create(
        &kubectl,
        &kanidm(json!({"metadata": metadata, "spec": {"ingress": {}, "regionIngress": {"region": "eu"}}})),
    );
    let list =
        || kubectl.run("get statefulsets,services,configmaps,ingresses,secrets -o name").unwrap().replace('\n', " ");
    assert_eq!(
        list(),
        "statefulset.apps/idm-main service/idm service/idm-peers configmap/idm-server-config \
         ingress.networking.k8s.io/idm ingress.networking.k8s.io/idm-eu secret/idm-agent-certs "
    );
    assert!(
        !kubectl.get("statefulsets,services,configmaps,ingresses,secrets").unwrap().to_string().contains("tracked")
    );

    kubectl.patch(IDM, &json!({"spec": {"ingress": null, "regionIngress": {"region": "us"}}})).unwrap();
    kubectl.await_condition(IDM, "ChildrenApplied", "Applied").unwrap();
    assert_eq!(kubectl.run("get ingresses -o name").unwrap(), "ingress.networking.k8s.io/idm-us\n");

    kubectl.patch("service/idm", &json!({"spec": {"sessionAffinity": "ClientIP"}})).unwrap();
    kubectl.run("delete configmap idm-server-config").unwrap();
    kubectl.await_that("service/idm", |service| service["spec"]["sessionAffinity"] == "None").unwrap();
    kubectl.await_that("configmap/idm-server-config", |config| config["data"]["idm-main-0.toml"].is_string()).unwrap();
}

#[test]
fn a_converged_kanidm_causes_no_writes() {
    let kubectl = namespace("quiet");
    put_tls_secret(&kubectl, "idm-tls");
    // Kubernetes stores these quantities in another spelling.
    let group = json!({"name": "main", "replicas": 1, "resources": {"requests": {"cpu": "0.5", "memory": "1024Mi"}}});
    create(&kubectl, &kanidm(json!({"spec": {"replicaGroups": [group], "ingress": {}}})));
    kubectl.await_that(IDM, |kanidm| kanidm["status"]["activeServer"].is_string()).unwrap();
    shared().plane.await_passes("quiet").unwrap();
    let before = shared().plane.writes_in("quiet").unwrap();
    assert!(before.contains(&"patch statefulsets/idm-main".to_owned()), "{before:?}");

    shared().plane.await_passes("quiet").unwrap();
    assert_eq!(shared().plane.writes_in("quiet").unwrap(), before);
}

#[test]
fn a_missing_tls_secret_and_a_missing_snapshot_crd_are_named() {
    let kubectl = namespace("conditions");
    let group = json!({"name": "main", "replicas": 1, "primaryNode": true});
    create(
        &kubectl,
        &kanidm(json!({"spec": {"tlsSecretName": "cert", "replicaGroups": [group], "snapshots": {"enabled": true}}})),
    );
    assert_eq!(kubectl.await_condition(IDM, "Ready", "TlsSecretMissing").unwrap(), r#"Secret "cert" does not exist"#);
    assert_eq!(await_event(&kubectl, "TlsSecretMissing"), r#"Secret "cert" does not exist"#);
    assert!(kubectl.await_condition(IDM, "SnapshotsWorking", "CrdMissing").unwrap().contains("VolumeSnapshot"));

    kubectl.put_secret("cert", &json!({"tls.crt": "x", "tls.key": "y"})).unwrap();
    kubectl.await_condition(IDM, "TlsSecretReady", "TlsSecretInvalid").unwrap();
    put_tls_secret(&kubectl, "cert");
    kubectl.await_condition(IDM, "TlsSecretReady", "Usable").unwrap();

    let table = kubectl.run("get idm").unwrap();
    let words: Vec<_> = table.split_whitespace().collect();
    assert_eq!(
        words[..10],
        ["NAME", "READY", "REPLICAS", "DOMAIN", "SECRET", "AGE", "idm", "False", "0/1", "idm.example.com"]
    );
}

#[test]
fn a_rejected_child_is_reported_and_kept() {
    let kubectl = namespace("rejected");
    create(&kubectl, &kanidm(json!({})));
    let before = kubectl.get("statefulset/idm-main").unwrap();

    // No rule of ours knows about this one. The new claim size would have the StatefulSet made anew.
    let spec = json!({
        "volumes": [{"name": "extra", "hostPath": {"path": "/a", "type": "Folder"}}],
        "storage": {"volumeClaimTemplate": {"spec": {"resources": {"requests": {"storage": "2Gi"}}}}},
        "ingress": {},
    });
    kubectl.patch(IDM, &json!({"spec": spec})).unwrap();
    let message = kubectl.await_condition(IDM, "Ready", "ChildRejected").unwrap();
    assert!(
        message.starts_with("StatefulSet idm-main: ") && message.contains(r#"Unsupported value: "Folder""#),
        "{message}"
    );
    assert_eq!(kubectl.get("statefulset/idm-main").unwrap(), before);
    assert!(kubectl.has("ingress/idm").unwrap(), "the other children go ahead");

    // A StatefulSet that is only edited keeps its valid pods too.
    let kubectl = namespace("rejected-edit");
    create(&kubectl, &kanidm(json!({})));
    let before = kubectl.get("statefulset/idm-main").unwrap();
    kubectl.patch(IDM, &json!({"spec": {"volumes": spec["volumes"]}})).unwrap();
    let message = kubectl.await_condition(IDM, "Ready", "ChildRejected").unwrap();
    assert!(message.contains(r#"Unsupported value: "Folder""#), "{message}");
    assert_eq!(kubectl.get("statefulset/idm-main").unwrap(), before);
}

#[test]
fn a_certificate_for_another_host_is_named_in_status_and_a_metric() {
    let kubectl = namespace("wrong-host");
    put_tls_secret(&kubectl, "idm-tls");
    create(&kubectl, &kanidm(json!({})));
    let series = r#"kaniop_tls_certificate_wrong_host{namespace="wrong-host",kanidm="idm",host="other.example.org"} 1"#;

    let wrong = TestCertificate::new("other.example.org").unwrap();
    kubectl.put_secret("idm-tls", &json!({"tls.crt": wrong.certificate, "tls.key": wrong.key})).unwrap();
    let message = kubectl.await_condition(IDM, "TlsSecretReady", "TlsCertificateWrongHost").unwrap();
    assert!(message.ends_with("is for other.example.org, not idm.example.com"), "{message}");
    until("the metric", || Ok(shared_metrics().contains(series))).unwrap();

    put_tls_secret(&kubectl, "idm-tls");
    until("the metric to go", || Ok(!shared_metrics().contains(series))).unwrap();
}

#[test]
fn a_count_that_overrides_the_manifest_is_warned_of_when_it_is_set_and_while_it_lasts() {
    let kubectl = namespace("overridden");
    create(&kubectl, &kanidm(json!({})));
    let scaled = kubectl.attempt("scale kanidm idm --replicas=2", "").unwrap();
    assert_warned(&scaled, "spec.replicaGroups[0].replicas", "value-ignored");
    let message = kubectl.await_condition(IDM, "SpecValid", "Warnings").unwrap();
    assert!(message.contains("1 has no effect while spec.replicas is 2"), "{message}");

    kubectl.patch(IDM, &json!({"spec": {"replicas": null}})).unwrap();
    kubectl.await_condition(IDM, "SpecValid", "Valid").unwrap();
}

#[test]
fn a_paused_kanidm_is_only_observed() {
    let kubectl = namespace("paused");
    create(&kubectl, &kanidm(json!({})));
    kubectl.patch(IDM, &patched(annotated("kaniop.rs/paused", "true"), json!({"spec": {"ingress": {}}}))).unwrap();
    kubectl.await_condition(IDM, "Progressing", "Paused").unwrap();
    assert!(!kubectl.has("ingress/idm").unwrap());

    kubectl.run("annotate kanidm idm kaniop.rs/paused-").unwrap();
    kubectl.await_that("ingress/idm", Value::is_object).unwrap();
}

#[test]
fn gateway_objects_appear_once_their_crds_do() {
    let installation = Installation::new(PROGRAM, &[]).unwrap();
    let _replica = installation.start(&[]).unwrap();
    let kubectl = installation.kubectl();
    let gateway = json!({
        "parentRefs": [{"name": "front"}],
        "backendTlsPolicy": {"validation": {"wellKnownCaCertificates": "System"}},
    });
    create(&kubectl, &kanidm(json!({"spec": {"gateway": gateway}})));
    let message = kubectl.await_condition(IDM, "GatewayApiAvailable", "CrdMissing").unwrap();
    assert!(message.contains("HTTPRoute") && message.contains("BackendTLSPolicy"), "{message}");

    for (kind, plural, version) in
        [("HTTPRoute", "httproutes", "v1"), ("BackendTLSPolicy", "backendtlspolicies", "v1alpha3")]
    {
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let crd = json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{plural}.gateway.networking.k8s.io"), "annotations": {"api-approved.kubernetes.io": "unapproved"}},
            "spec": {
                "group": "gateway.networking.k8s.io",
                "scope": "Namespaced",
                "names": {"kind": kind, "plural": plural},
                "versions": [{"name": version, "served": true, "storage": true, "schema": schema}],
            },
        });
        kubectl.send("create", &crd).unwrap();
    }
    kubectl.await_condition(IDM, "GatewayApiAvailable", "Served").unwrap();
    assert_eq!(
        kubectl.get("httproute/idm").unwrap()["spec"]["rules"][0]["backendRefs"],
        json!([{"name": "idm", "port": 8443, "weight": 1}])
    );
    let validation = &kubectl.get("backendtlspolicy/idm").unwrap()["spec"]["validation"];
    assert_eq!(*validation, json!({"hostname": "idm.example.com", "wellKnownCACertificates": "System"}));

    kubectl.patch(IDM, &json!({"spec": {"gateway": null}})).unwrap();
    kubectl.await_gone("httproute/idm").unwrap();
    kubectl.await_gone("backendtlspolicy/idm").unwrap();
}

#[test]
fn what_got_past_admission_is_reported_and_can_be_fixed() {
    let installation = Installation::new(PROGRAM, &[]).unwrap();
    let _replica = installation.start(&[]).unwrap();
    let kubectl = installation.kubectl();
    let hooks = "validatingwebhookconfiguration/kaniward mutatingwebhookconfiguration/kaniward";
    let scope = |selector: Value| {
        let patch = json!([{"op": "replace", "path": "/webhooks/0/objectSelector", "value": selector}]);
        kubectl.run(&format!("patch {hooks} --type=json -p {patch}")).unwrap();
    };
    scope(json!({"matchLabels": {"nothing": "matches"}}));
    let marker = annotated("argocd.argoproj.io/sync-options", "Replace=true");
    eventually("the hooks to lapse", || {
        kubectl.send("create", &patched(kanidm(json!({"spec": {"minReadySeconds": -1}})), marker.clone()))
    })
    .unwrap();
    let undecodable = json!({
        "metadata": {"name": "odd"},
        "spec": {"containers": [{"name": "kanidm", "livenessProbe": {"tcpSocket": {"port": 1_i64 << 40}}}]},
    });
    eventually("the hooks to lapse", || kubectl.send("create", &kanidm(undecodable.clone()))).unwrap();
    scope(json!({}));
    installation.await_admission().unwrap();

    assert!(
        kubectl
            .await_condition(IDM, "Ready", "InvalidSpec")
            .unwrap()
            .contains("spec.minReadySeconds: -1 is out of range")
    );
    assert!(!kubectl.has("statefulset/idm-main").unwrap());
    assert!(kubectl.await_condition("kanidm/odd", "Ready", "InvalidSpec").unwrap().ends_with("[decode-failed]"));

    let unrelated = kubectl.offer_patch(IDM, &json!({"spec": {"logLevel": "debug"}})).unwrap();
    assert_warned(&unrelated, "spec.minReadySeconds", "value-invalid");
    assert_warned(&unrelated, "metadata.annotations[argocd.argoproj.io/sync-options]", "replace-force-prohibited");
    assert_denied(
        &kubectl.offer_patch(IDM, &json!({"spec": {"minReadySeconds": -2}})).unwrap(),
        "spec.minReadySeconds",
        "value-invalid",
    );
    assert_clean(&kubectl.offer("replace", &kanidm(json!({}))).unwrap());
    kubectl.await_condition(IDM, "ChildrenApplied", "Applied").unwrap();
}
