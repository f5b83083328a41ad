//! What stops a run, and that it is found while the persons are still there.

use super::*;

#[test]
fn every_obstacle_is_named_before_anything_changes() {
    let legacy = Legacy::new();
    let finalizers = json!({"metadata": {"finalizers": [Kind::Person.finalizer(), "example.com/hold"]}});
    assert!(legacy.patch(LEGACY_CRD, "a/ada", "", &finalizers).ok);
    assert!(legacy.patch(LEGACY_CRD, "a/bob", "", &json!({"spec": {"personAttributes": {"shoeSize": 9}}})).ok);
    assert!(legacy.patch(LEGACY_CRD, "b/ada", "", &json!({"spec": {"credentialsTokenTtl": "long"}})).ok);
    let rule = json!({
        "apiGroups": ["kaniop.rs"],
        "apiVersions": ["*"],
        "resources": ["kanidmpersonaccounts"],
        "operations": ["CREATE"],
    });
    let hook = json!({
        "name": "validate-kanidm-person.kaniop.rs", "admissionReviewVersions": ["v1"], "sideEffects": "None", "rules": [rule],
        "clientConfig": {"service": {"namespace": NAMESPACE, "name": "absent"}},
    });
    let kind = "ValidatingWebhookConfiguration";
    let hooks = json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": kind,
        "metadata": {"name": "kaniop-webhook"},
        "webhooks": [hook],
    });
    legacy.kubectl.send("create", &hooks).unwrap();
    let stray = legacy.kubectl.within("b");
    stray.run(&format!("create serviceaccount {NAMESPACE}")).unwrap();
    stray.send("create", &kaniop_pod()).unwrap();

    let persons = legacy.persons(LEGACY_CRD);
    for arguments in ["--dry-run", ""] {
        let message = legacy.fail(arguments);
        for expected in [
            "a/ada: it has the finalizer example.com/hold",
            "b/ada: spec.credentialsTokenTtl",
            "kubectl delete validatingwebhookconfiguration kaniop-webhook",
            "Kaniop runs in pod b/kaniop-1",
        ] {
            assert!(message.contains(expected), "{message}");
        }
    }
    assert!(legacy.fail("--own-deployment=kaniop").contains("Remove nameOverride and fullnameOverride"));
    legacy.assert_untouched(&persons);
    assert_eq!(legacy.installation.plane.writes_in(NAMESPACE).unwrap(), [""; 0]);
}

#[test]
fn our_own_deployment_is_never_stopped_and_a_damaged_backup_keeps_no_other_out() {
    let legacy = Legacy::new();
    let mut ours = legacy.kubectl.get("deployment/kaniward").unwrap();
    legacy.kubectl.run("delete deployment kaniop").unwrap();
    ours["metadata"] = json!({"name": "kaniop"});
    legacy.kubectl.send("create", &ours).unwrap();
    legacy.advance_to("LegacyCRDDeleted");
    assert_eq!(legacy.replicas(), "2");

    let backups = legacy.kubectl.get(BACKUPS).unwrap()["items"].take();
    let is_bobs = |secret: &&Value| secret["metadata"]["annotations"]["kaniop.rs/migration-source"] == "a/bob";
    let name = backups.as_array().unwrap().iter().find(is_bobs).unwrap()["metadata"]["name"].as_str().unwrap();
    let text = legacy.kubectl.secret_value(name, "object.json").unwrap().replace("3600", "1");
    legacy.kubectl.patch(&format!("secret/{name}"), &json!({"stringData": {"object.json": text}})).unwrap();
    assert!(legacy.fail("").contains("the checksum of a/bob does not match"));
    assert_eq!(legacy.persons(CORRECTED_CRD).into_keys().collect::<Vec<_>>(), ["a/ada", "b/ada"]);
    assert!(!legacy.kubectl.has(FREEZE).unwrap());
    assert!(legacy.fail("verify").contains("Run `kaniward migrate` first"));
}

#[test]
fn a_tenant_cannot_pass_for_the_migration() {
    let kubectl = namespace("impostor");
    kubectl.run("create role persons --verb=create --resource=kanidmpersonaccounts.kaniop.rs").unwrap();
    kubectl.run("create rolebinding persons --role=persons --user=tenant").unwrap();
    // Its display name breaks a rule.
    let create = |user: &str| {
        kubectl
            .offer(&format!("create --as={user} --field-manager=kaniward-migration"), &person("impostor", "ada"))
            .unwrap()
    };
    until("the role", || Ok(create("tenant").stderr.contains("webhook"))).unwrap();
    assert_denied(&create("tenant"), "spec.personAttributes.displayname", "value-invalid");
    assert_clean(&create("admin --as-group=system:masters"));
}
