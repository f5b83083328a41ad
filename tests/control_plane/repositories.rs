//! Repositories, schedules and records: their admission, and what the controllers make of them before any pod runs.

use serde_json::{Value, json};

use crate::support::*;

#[expect(clippy::needless_pass_by_value, reason = "callers write the patch in place")]
fn example(index: usize, spec: Value) -> Value {
    patched(documents("examples/backup-repository.yaml").remove(index), json!({"spec": spec}))
}

#[test]
fn kaniops_manifests_are_admitted_and_stored_whole() {
    let kubectl = namespace("backup-samples");
    for file in ["01-repository", "02-schedule", "03-backup", "04-restore"] {
        for mut object in documents(&format!("tests/samples-0.21/{file}.yaml")) {
            // One at a time, since the restores are alternatives for one Kanidm.
            let checked = kaniward(&kubectl, "check -", &object.to_string());
            assert!(checked.ok, "{checked:#?}");
            object["metadata"]["namespace"] = json!(kubectl.namespace);
            let reply = kubectl.offer("create --validate=strict", &object).unwrap();
            assert!(reply.ok, "{reply:#?}");
            assert_eq!(kubectl.get(&target(&object)).unwrap()["spec"], object["spec"]);
            if object["kind"] == "KanidmRestore" {
                kubectl.await_condition(&target(&object), "Failed", "Failed").unwrap();
            }
        }
    }
    // The API server has taken each Job, with its tokens and Secrets.
    for name in ["vault", "cloud", "bench", "plain"] {
        kubectl
            .await_that(&format!("kbr/{name}"), |found| {
                found["status"]["conditions"][0]["message"]
                    .as_str()
                    .is_some_and(|message| message.contains("has no pod yet"))
            })
            .unwrap();
    }
}

#[test]
fn a_request_and_a_record_keep_their_fields_through_either_version_and_a_record_can_go() {
    let kubectl = namespace("two-meanings");
    let record =
        patched(documents("tests/samples-0.21/03-backup.yaml").remove(0), json!({"metadata": {"namespace": null}}));
    let request = documents("examples/backup.yaml").remove(0);
    for (object, reason) in [(&record, "RepositoryNotFound"), (&request, "Pending")] {
        assert_clean(&kubectl.offer("create", object).unwrap());
        kubectl.await_condition(&target(object), "Ready", reason).unwrap();
        let name = object["metadata"]["name"].as_str().unwrap();
        let status = kubectl.get(&target(object)).unwrap()["status"].take();
        for version in ["v1alpha1", "v1beta1"] {
            let versioned = format!("kanidmbackups.{version}.kaniop.rs/{name}");
            kubectl.run(&format!("label {versioned} through={version} --overwrite")).unwrap();
            let stored = kubectl.get(&versioned).unwrap();
            assert_eq!((&stored["spec"], &stored["status"]), (&object["spec"], &status), "{versioned}");
        }
    }
    let changed =
        kubectl.offer_patch("kanidmbackups.v1alpha1.kaniop.rs/kb-1cc8973d", &json!({"spec": {"backupId": "other"}}));
    assert_denied(&changed.unwrap(), "spec", "spec-changed");
    let elsewhere =
        patched(record.clone(), json!({"metadata": {"name": "b"}, "spec": {"manifestKey": "a/../manifest.json"}}));
    assert_denied(&kubectl.offer("create", &elsewhere).unwrap(), "spec.manifestKey", "value-invalid");
    kubectl.delete(&target(&record)).unwrap();
    kubectl.await_gone(&target(&record)).unwrap();
    assert_eq!(kubectl.list("jobs").unwrap(), [Value::Null; 0]);
}

#[test]
fn each_fault_is_denied_at_its_field() {
    let kubectl = namespace("repository-faults");
    let workload = |name: &str| json!({"secretRef": null, "workloadIdentity": {"serviceAccountName": name}});
    let gcs = json!({"bucket": "b"});
    let repositories = [
        (json!({"s3": null}), "spec"),
        (json!({"gcs": gcs}), "spec"),
        (json!({"s3": {"bucket": "s3://b/folder"}}), "spec.s3.bucket"),
        (json!({"s3": {"prefix": "a/../b"}}), "spec.s3.prefix"),
        (json!({"s3": {"region": "a.example.com/"}}), "spec.s3.region"),
        (json!({"s3": {"endpoint": "http://store.example.com"}}), "spec.s3.endpoint"),
        (json!({"s3": {"endpoint": "store.example.com"}}), "spec.s3.endpoint"),
        (json!({"authentication": {"reader": {"workloadIdentity": {}}}}), "spec.authentication.reader"),
        (
            json!({"authentication": {"writer": workload("a"), "reader": workload("b")}}),
            "reader.workloadIdentity.serviceAccountName",
        ),
        (
            json!({"s3": null, "gcs": gcs, "authentication": {"writer": workload("a")}}),
            "writer.workloadIdentity.useMetadataServer",
        ),
        (json!({"encryption": {"keyRef": null}}), "spec.encryption.keyRef"),
        (json!({"encryption": {"mode": "providerManaged"}}), "spec.encryption.keyRef"),
        (
            json!({"encryption": {"mode": "age", "keyRef": null, "recipients": ["AGE-SECRET-KEY-1"]}}),
            "spec.encryption.recipients[0]",
        ),
    ];
    for (patch, field) in repositories {
        let reply = kubectl.offer("create", &example(0, patch)).unwrap();
        assert_denied(&reply, field, "repository-invalid");
        assert!(!reply.stderr.contains("SECRET-KEY"));
    }
    for (patch, field, rule) in [
        (json!({"schedule": "nightly"}), "spec.schedule", "cron-invalid"),
        (json!({"drill": {"schedule": "0 0 L * *"}}), "spec.drill.schedule", "cron-invalid"),
        (json!({"timeZone": "Oslo"}), "spec.timeZone", "value-invalid"),
        (json!({"retention": {"keepLast": 0}}), "spec.retention.keepLast", "value-invalid"),
        (json!({"retention": {"minAge": "1w"}}), "spec.retention.minAge", "value-invalid"),
    ] {
        assert_denied(&kubectl.offer("create", &example(1, patch)).unwrap(), field, rule);
    }
    let restore = |spec: Value| patched(documents("examples/backup.yaml").remove(1), json!({"spec": spec}));
    let from = |source: Value| restore(json!({"source": {"backup": null, "repository": source}}));
    for (object, field, rule) in [
        (from(json!({"name": "vault"})), "spec.source.repository", "value-invalid"),
        (
            from(json!({"name": "vault", "before": "2026-03-14 09:00"})),
            "spec.source.repository.before",
            "value-invalid",
        ),
        (restore(json!({"safetyBackup": {"skip": true}})), "break-glass-reason]", "break-glass-missing"),
        (
            kanidm(json!({"spec": {"backup": {"schedule": "@daily", "timeZone": "Local"}}})),
            "spec.backup.timeZone",
            "value-invalid",
        ),
    ] {
        assert_denied(&kubectl.offer("create", &object).unwrap(), field, rule);
    }
}

#[test]
fn a_schedule_keeps_its_children_in_line_and_leaves_those_of_others_alone() {
    let kubectl = namespace("schedule-children");
    create(&kubectl, &kanidm(json!({})));
    kubectl.send("create", &example(0, json!({}))).unwrap();
    kubectl.run("create cronjob nightly-drill --image=theirs --schedule=@daily").unwrap();
    kubectl.send("create", &example(1, json!({"schedule": "30 0 3 * * 7", "timeZone": "europe/oslo"}))).unwrap();
    assert_eq!(
        kubectl.await_condition("kbs/nightly", "Ready", "Waiting").unwrap(),
        r#"Waiting for Kanidm "idm" to have data"#
    );

    let owner = json!({"apiVersion": "kaniop.rs/v1beta1", "kind": "Kanidm", "name": "idm", "uid": kubectl.text(IDM, "/metadata/uid").unwrap(), "controller": true});
    let metadata = json!({"name": "idm-domain-pin", "ownerReferences": [owner]});
    kubectl
        .apply(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"domain-uuid": "x"}}))
        .unwrap();
    let message = kubectl.await_condition("kbs/nightly", "Ready", "ReconcileFailed").unwrap();
    assert_eq!(message, "CronJob nightly-drill exists and is not this schedule's. Remove or rename it");
    assert_eq!(kubectl.text("cronjob/nightly-drill", "/spec/schedule").unwrap(), "@daily");
    let spec = kubectl.get("cronjob/nightly-backup").unwrap()["spec"].take();
    assert_eq!((&spec["schedule"], &spec["timeZone"]), (&json!("0 3 * * 0"), &json!("Europe/Oslo")));
    assert!(spec.to_string().contains(r#""--delay-seconds=30","--jitter-seconds=60""#));

    kubectl.patch("cronjob/nightly-backup", &json!({"spec": {"suspend": true}})).unwrap();
    kubectl.await_that("cronjob/nightly-backup", |found| found["spec"]["suspend"] == false).unwrap();
    assert!(kubectl.has("deployment/nightly-responder").unwrap());
    kubectl.patch("kbs/nightly", &json!({"spec": {"suspend": true, "schedule": "@hourly"}})).unwrap();
    kubectl.await_gone("deployment/nightly-responder").unwrap();
    assert_eq!(kubectl.get("cronjob/nightly-backup").unwrap()["spec"]["suspend"], true);
    kubectl.delete("kbr/vault").unwrap();
    kubectl.await_gone("cronjob/nightly-backup").unwrap();
    assert!(kubectl.has("cronjob/nightly-drill").unwrap());
}
