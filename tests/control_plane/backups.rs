//! Admission of backups and restores, and what ends one before any pod is needed.

use std::process::Command;

use fastrand::Rng;
use kaniward_harness::{Kubectl, Reply, repository};
use serde_json::{Value, json};

use crate::{proxied::Proxied, support::*};

fn restore(kubectl: &Kubectl, name: &str, spec: Value) -> Value {
    let target = json!({"name": "idm", "uid": kubectl.get(IDM).unwrap()["metadata"]["uid"]});
    let spec = patched(json!({"targetRef": target, "source": {"local": {"fileName": "a.json.gz"}}}), spec);
    json!({"apiVersion": "kaniop.rs/v1beta1", "kind": "KanidmRestore", "metadata": {"name": name}, "spec": spec})
}

fn failure(kubectl: &Kubectl, name: &str) -> String {
    kubectl.await_condition(&format!("kanidmrestore/{name}"), "Failed", "Failed").unwrap()
}

#[test]
fn a_restore_has_one_source_inside_its_folder_and_its_target_to_itself() {
    let kubectl = namespace("restores");
    create(&kubectl, &kanidm(json!({})));
    let offer = |name: &str, spec: Value| kubectl.offer("create", &restore(&kubectl, name, spec)).unwrap();
    for path in ["../kanidm.db", "/etc/passwd", "..", "", "a\\b"] {
        assert_denied(
            &offer("a", json!({"source": {"local": {"fileName": path}}})),
            "spec.source.local.fileName",
            "restore-path-invalid",
        );
        let on_claim = json!({"source": {"local": null, "claim": {"name": "a", "fileName": path}}});
        assert_denied(&offer("a", on_claim), "spec.source.claim.fileName", "restore-path-invalid");
    }
    assert_denied(&offer("a", json!({"source": {"backup": {"name": "b"}}})), "spec.source", "value-invalid");

    assert_clean(&offer("first", json!({})));
    assert_denied(&offer("second", json!({})), "spec.targetRef", "restore-in-progress");
    assert_denied(
        &kubectl.offer_patch("kanidmrestore/first", &json!({"spec": {"timeoutSeconds": 5}})).unwrap(),
        "spec",
        "spec-changed",
    );
    kubectl.run("delete kanidmrestore first").unwrap();
    assert_clean(&offer("second", json!({"timeoutSeconds": 1})));
    assert_eq!(
        failure(&kubectl, "second"),
        "Pending took over 1 s. Waiting for idm-main-0: the pod does not exist yet"
    );
}

#[test]
fn a_wrong_uid_or_a_peer_that_is_pulled_from_warns_and_fails() {
    let kubectl = namespace("restore-targets");
    create(&kubectl, &kanidm(json!({})));
    let sample = patched(
        documents("tests/samples/12-restore.yaml").remove(0),
        json!({"metadata": {"namespace": null}, "spec": {"targetRef": {"name": "idm"}}}),
    );
    assert_warned(
        &kubectl.offer("create --validate=strict", &sample).unwrap(),
        "spec.targetRef.uid",
        "restore-target-invalid",
    );
    assert!(failure(&kubectl, "harbour-rewind").contains("has the uid"));

    kubectl.patch(IDM, &with_peer(true)).unwrap();
    assert_warned(
        &kubectl.offer("create", &restore(&kubectl, "pulled", json!({}))).unwrap(),
        "spec.targetRef",
        "restore-target-invalid",
    );
    assert!(failure(&kubectl, "pulled").contains("pulls from the external peer \"north\""));
    assert!(!kubectl.has("jobs").unwrap());
}

#[test]
fn what_kaniop_finished_or_began_is_never_run_and_can_be_deleted() {
    let kubectl = namespace("old-restores");
    create(&kubectl, &kanidm(json!({})));
    for (name, phase) in [("finished", "Completed"), ("begun", "RestoringPrimary")] {
        let stored = json!({"metadata": {"finalizers": ["kanidmrestores.kaniop.rs/finalizer"], "annotations": {"kaniop.rs/paused": "true"}}});
        kubectl.send("create", &patched(restore(&kubectl, name, json!({})), stored)).unwrap();
        kubectl
            .patch(
                &format!("kanidmrestore/{name} --subresource=status"),
                &json!({"status": {"phase": phase, "databaseMutationStarted": true, "observedGeneration": 1}}),
            )
            .unwrap();
        kubectl.run(&format!("annotate kanidmrestore {name} kaniop.rs/paused-")).unwrap();
    }
    assert!(failure(&kubectl, "begun").starts_with("Kaniop began this restore"));
    assert_eq!(
        kubectl.await_that("kanidmrestore/finished", |restore| restore["metadata"]["finalizers"].is_null()).unwrap()["status"],
        json!({"phase": "Completed", "databaseMutationStarted": true, "observedGeneration": 1})
    );
    kubectl.run("delete kanidmrestores --all --timeout=120s").unwrap();
}

/// Deletes an object, and creates it again as a cluster backup does. Returns its status once that is final.
fn bring_back(kubectl: &Kubectl, target: &str, metadata: &Value) -> Value {
    let lost = json!({"status": null, "metadata": {"uid": null, "resourceVersion": null, "finalizers": null}});
    let copy = patched(patched(kubectl.get(target).unwrap(), lost), json!({"metadata": metadata}));
    kubectl.run(&format!("delete {target}")).unwrap();
    kubectl.send("create", &copy).unwrap();
    let has_ended = |object: &Value| object["status"]["phase"] == "Completed" || object["status"]["phase"] == "Failed";
    kubectl.await_that(target, has_ended).unwrap()["status"].take()
}

/// Stores an operation that has completed, and waits until Kaniward has noted that.
fn complete(kubectl: &Kubectl, object: Value, status: Value) -> String {
    let target = target(&object);
    kubectl.send("create", &patched(object, annotated("kaniop.rs/paused", "true"))).unwrap();
    let status = patched(status, json!({"phase": "Completed"}));
    kubectl.patch(&format!("{target} --subresource=status"), &json!({"status": status})).unwrap();
    kubectl.run(&format!("annotate {target} kaniop.rs/paused-")).unwrap();
    kubectl.await_that(&target, |object| object["metadata"]["annotations"]["kaniop.rs/run"].is_string()).unwrap();
    target
}

#[test]
fn what_comes_back_from_a_cluster_backup_does_not_run_again() {
    let kubectl = namespace("copies");
    create(&kubectl, &kanidm(json!({})));
    let from_velero = json!({"labels": {"velero.io/restore-name": "monday"}});

    let target = complete(&kubectl, restore(&kubectl, "rewind", json!({})), json!({}));
    // Another tool leaves no label, and a copy from before the annotation has only the label.
    for metadata in [json!({}), patched(from_velero.clone(), json!({"annotations": null}))] {
        let status = bring_back(&kubectl, &target, &metadata);
        assert_eq!(status["phase"], "Failed");
        assert!(status["message"].as_str().unwrap().starts_with("Nothing was changed: this is a copy"), "{status}");
    }

    let export = json!({"claimName": "first", "file": "first.json.gz", "checksum": "abc", "entryCount": 7});
    let target = complete(&kubectl, documents("examples/backup.yaml").remove(0), export.clone());
    for _ in 0..2 {
        let status = bring_back(&kubectl, &target, &from_velero);
        assert_eq!(status["phase"], "Completed");
        assert_eq!(patched(status.clone(), export.clone()), status);
    }
    assert!(!kubectl.has("jobs,pvc").unwrap());
}

#[test]
fn a_restore_waits_while_its_kanidm_is_paused_and_its_deadline_waits_too() {
    let kubectl = namespace("paused-target");
    create(&kubectl, &kanidm(json!({})));
    kubectl.run("annotate kanidm idm kaniop.rs/paused=true").unwrap();
    kubectl.send("create", &restore(&kubectl, "patient", json!({"timeoutSeconds": 1}))).unwrap();
    let message = kubectl.await_condition("kanidmrestore/patient", "Progressing", "Pending").unwrap();
    assert!(message.contains("kaniop.rs/paused"), "{message}");

    // This one outlasts the other's deadline, waiting for a server.
    let clock = patched(documents("examples/backup.yaml").remove(0), json!({"spec": {"timeoutSeconds": 4}}));
    let name = kubectl.send("create -o name", &clock).unwrap().stdout;
    kubectl.await_condition(name.trim(), "Failed", "Failed").unwrap();
    assert_eq!(kubectl.get("kanidmrestore/patient").unwrap()["status"]["message"], message);

    kubectl.run("annotate kanidm idm kaniop.rs/paused-").unwrap();
    assert!(failure(&kubectl, "patient").ends_with("the pod does not exist yet"));
}

#[test]
fn a_status_that_cannot_be_read_is_reported() {
    let kubectl = namespace("unreadable-restores");
    create(&kubectl, &kanidm(json!({})));
    kubectl
        .send("create", &patched(restore(&kubectl, "odd", json!({})), annotated("kaniop.rs/paused", "true")))
        .unwrap();
    // The API server takes any number of decimals.
    let status = json!({"status": {"phaseSince": "2026-01-01T00:00:00.1234567890Z"}});
    kubectl.patch("kanidmrestore/odd --subresource=status", &status).unwrap();
    assert!(await_event(&kubectl, "InvalidStatus").contains("status.phaseSince"));
}

#[test]
fn a_new_reference_to_a_missing_snapshot_is_denied_and_no_stateful_set_names_one() {
    const FIELD: &str = "spec.storage.volumeClaimTemplate.spec.dataSource";
    let kubectl = namespace("data-source");
    let from = |name: &str| {
        let source = json!({"apiGroup": "snapshot.storage.k8s.io", "kind": "VolumeSnapshot", "name": name});
        kanidm(json!({"spec": {"storage": {"volumeClaimTemplate": {"spec": {"dataSource": source}}}}}))
    };
    assert_denied(&kubectl.offer("create", &from("absent")).unwrap(), FIELD, "snapshot-missing");
    assert_warned(&kubectl.offer("create --dry-run=server", &from("absent")).unwrap(), FIELD, "snapshot-missing");
    let spec = &kanidm(json!({}))["spec"]["storage"]["volumeClaimTemplate"]["spec"];
    let metadata = json!({"name": "kanidm-data-idm-main-0"});
    kubectl
        .send(
            "create",
            &json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": spec}),
        )
        .unwrap();
    create(&kubectl, &from("$(latest)"));
    assert!(kubectl.has("pvc -l kanidm.kaniop.rs/cluster=idm").unwrap(), "a claim made in advance is taken on");
    let set = kubectl.get("statefulset/idm-main").unwrap();
    assert!(set["spec"]["replicas"] == 1 && !set.to_string().contains("dataSource"), "{set}");
}

#[test]
fn the_examples_and_what_an_import_prints_are_admitted() {
    let kubectl = namespace("imported");
    let import = |file: &str| Reply::from(Command::new(PROGRAM).arg("import").arg(repository(file)).output().unwrap());
    let imported = import("tests/samples/directory.ldif");
    assert_eq!(kubectl.feed("create -f -", &imported.stdout).unwrap().stdout.lines().count(), 5, "{imported:?}");
    assert!(import("examples/kanidm.yaml").stderr.contains("kanidm.yaml, read as CSV: row "));

    for example in documents("examples/backup.yaml") {
        kubectl.send("create --validate=strict", &example).unwrap();
    }
    let onto_itself =
        patched(documents("examples/backup.yaml").remove(0), json!({"spec": {"claimName": "kanidm-data-idm-main-0"}}));
    assert_denied(&kubectl.offer("create", &onto_itself).unwrap(), "spec.claimName", "value-invalid");
}

/// A backup or a restore called `once` for each way in which one stops without a pod, and the words that it stops with.
fn operations(kubectl: &Kubectl) -> Vec<(Value, &'static str)> {
    let backup = |patch| {
        patched(patched(documents("examples/backup.yaml").remove(0), json!({"metadata": {"name": "once"}})), patch)
    };
    let restore = |spec| restore(kubectl, "once", spec);
    let export = json!({"claimName": "first", "file": "first.json.gz", "checksum": "abc"});
    vec![
        (backup(json!({})), "Waiting for a Ready server"),
        (backup(json!({"spec": {"targetRef": {"name": "absent"}}})), "Waiting for Kanidm \"absent\" to exist"),
        (
            backup(annotated("kaniop.rs/run", &json!({"uid": "earlier", "export": export}).to_string())),
            "which wrote first.json.gz",
        ),
        (restore(json!({})), "the pod does not exist yet"),
        (
            restore(json!({"source": {"local": null, "backup": {"name": "absent"}}})),
            "KanidmBackup \"absent\" does not exist",
        ),
        (
            restore(json!({"source": {"local": null, "claim": {"name": "absent", "fileName": "a"}}})),
            "Claim \"absent\" does not exist",
        ),
    ]
}

/// Waits until an operation has stopped with these words, and returns its status without times and uids.
fn await_outcome(kubectl: &Kubectl, object: &Value, words: &str) -> Value {
    let has_stopped = |object: &Value| object["status"]["message"].as_str().is_some_and(|text| text.contains(words));
    let mut stored = kubectl.await_that(&target(object), has_stopped).unwrap();
    for condition in stored["status"]["conditions"].as_array_mut().unwrap() {
        condition["lastTransitionTime"].take();
    }
    let status = patched(stored["status"].take(), json!({"phaseSince": null, "observedTargetUid": null}));
    json!([status, stored["metadata"]["finalizers"], stored["metadata"]["annotations"]["kaniop.rs/run"].is_string()])
}

fn remove(kubectl: &Kubectl, object: &Value) {
    kubectl.delete(&target(object)).unwrap();
    kubectl.await_gone(&target(object)).unwrap();
}

#[test]
fn a_failed_write_changes_the_outcome_of_no_backup_or_restore() {
    let cluster = Proxied::start();
    let outcomes = |name: &str| -> Vec<_> {
        let kubectl = cluster.namespace(name);
        kubectl.create(&kanidm(json!({}))).unwrap();
        let run = |(object, words): (Value, &str)| {
            kubectl.create(&object).unwrap();
            let outcome = await_outcome(&kubectl, &object, words);
            remove(&kubectl, &object);
            outcome
        };
        operations(&kubectl).into_iter().map(run).collect()
    };
    cluster.proxy.fail_first_attempts("disturbed");
    assert_eq!(outcomes("disturbed"), outcomes("undisturbed"));
    let failures = cluster.proxy.failures_in("disturbed");
    for path in ["kanidmbackups/once", "kanidmbackups/once/status", "kanidmrestores/once", "kanidmrestores/once/status"]
    {
        assert!(failures.contains(&format!("PATCH {path}")), "{failures:#?}");
    }
}

/// Their specs cannot be edited, so a sequence is one of deletions and creations under the same name.
#[test]
fn any_sequence_of_backups_and_restores_ends_where_the_last_alone_would() {
    let [walked, direct] = ["operations-walked", "operations-direct"].map(|name| {
        let kubectl = namespace(name);
        kubectl.create(&kanidm(json!({}))).unwrap();
        kubectl
    });
    let choices = operations(&walked);
    for (seed, (last, words)) in operations(&direct).into_iter().enumerate() {
        let mut rng = Rng::with_seed(seed as u64);
        for _ in 0..4 {
            let (object, words) = rng.choice(&choices).unwrap();
            walked.create(object).unwrap();
            // The others go while the controller is at work on them.
            if rng.bool() {
                await_outcome(&walked, object, words);
            }
            remove(&walked, object);
        }
        let [after_others, alone] = [(&walked, &choices[seed].0), (&direct, &last)].map(|(kubectl, object)| {
            kubectl.create(object).unwrap();
            let outcome = await_outcome(kubectl, object, words);
            remove(kubectl, object);
            outcome
        });
        assert_eq!(after_others, alone, "seed {seed}");
    }
}
