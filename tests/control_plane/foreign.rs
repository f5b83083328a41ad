//! Someone else's objects that have a name which Kaniward derives.

use kaniward_harness::{Installation, Kubectl, http_get, until};
use serde_json::{Value, json};

use crate::support::*;

/// Creates a Kanidm beside an object, and checks that passes over it leave the object as it is.
fn assert_left_alone(kubectl: &Kubectl, target: &str, reason: &str, words: &str) {
    let before = kubectl.get(target).unwrap();
    kubectl.send("create", &kanidm(json!({}))).unwrap();
    let message = kubectl.await_condition(IDM, "Ready", reason).unwrap();
    assert!(message.starts_with(words), "{message}");
    shared().plane.await_passes(&kubectl.namespace).unwrap();
    assert_eq!(kubectl.get(target).unwrap(), before);

    kubectl.run(&format!("delete {target}")).unwrap();
    kubectl.await_condition(IDM, "Ready", "TlsSecretMissing").unwrap();
}

#[test]
fn a_child_is_left_alone_and_named() {
    let kubectl = namespace("foreign");
    kubectl.run("create service clusterip idm --tcp=80").unwrap();
    assert_left_alone(&kubectl, "service/idm", "ChildRejected", "Service idm: it exists and is not this Kanidm's");
}

#[test]
fn a_secret_is_left_alone_and_named() {
    for name in ["idm-api-tokens", "idm-agent-certs", "idm-domain-pin"] {
        let kubectl = namespace(&format!("foreign-{name}"));
        kubectl.put_secret(name, &json!({"theirs": "kept", "history.json": "not ours to read"})).unwrap();
        let words = format!("Secret {name} exists and is not this Kanidm's");
        assert_left_alone(&kubectl, &format!("secret/{name}"), "SecretNotOurs", &words);
    }
}

#[test]
fn a_job_with_the_name_in_a_backups_status_is_not_deleted() {
    let kubectl = namespace("foreign-job");
    kubectl.run("create job theirs --image=theirs").unwrap();
    let backup = patched(documents("examples/backup.yaml").remove(0), annotated("kaniop.rs/paused", "true"));
    let target = format!("kanidmbackup/{}", backup["metadata"]["name"].as_str().unwrap());
    kubectl.send("create", &backup).unwrap();
    let status = json!({"phase": "Completed", "phaseSince": "2026-01-01T00:00:00Z", "verifyJobName": "theirs"});
    kubectl.patch(&format!("{target} --subresource=status"), &json!({"status": status})).unwrap();
    // Each note is put right by a pass, and the second pass begins only when the first has ended.
    for _ in 0..2 {
        kubectl.run(&format!("annotate {target} kaniop.rs/paused- kaniop.rs/run-")).unwrap();
        kubectl.await_that(&target, |backup| backup["metadata"]["annotations"]["kaniop.rs/run"].is_string()).unwrap();
    }
    assert_eq!(kubectl.get("job/theirs").unwrap()["metadata"]["deletionTimestamp"], Value::Null);
}

#[test]
fn a_secret_with_the_name_of_the_webhooks_ca_is_left_alone_and_named() {
    let installation = Installation::new(PROGRAM, &[]).unwrap();
    let kubectl = installation.kubectl();
    kubectl.put_secret("kaniward-ca", &json!({"tls.key": "theirs"})).unwrap();
    let replica = installation.spawn(&[]).unwrap();
    until("the refusal", || Ok(replica.process.output().contains("Secret kaniward-ca exists and is not"))).unwrap();
    assert_eq!(kubectl.secret_value("kaniward-ca", "tls.key").unwrap(), "theirs");

    kubectl.run("delete secret kaniward-ca").unwrap();
    installation.await_admission().unwrap();

    // While there is an installation of its own: a watch that is refused is counted.
    let rules = kubectl.get("clusterrole/kaniward").unwrap()["rules"].take();
    let is_kept = |rule: &&Value| rule["resources"] != json!(["nodes"]);
    let rules: Vec<_> = rules.as_array().unwrap().iter().filter(is_kept).collect();
    kubectl.patch("clusterrole/kaniward", &json!({"rules": rules})).unwrap();
    // A watch that began before the API server knew of the change would never be refused.
    let question = "auth can-i watch nodes --as=system:serviceaccount:kaniward:kaniward";
    until("the right to lapse", || Ok(kubectl.attempt(question, "")?.stdout.starts_with("no"))).unwrap();
    // Under the same name, the next replica need not wait for the Lease.
    let name = format!("--pod-name={}", replica.name);
    drop(replica);
    let replica = installation.start(&[&name]).unwrap();
    let series = r#"kaniop_watch_errors_total{kind="Node"}"#;
    until("the metric", || Ok(http_get(replica.probe_port, "/metrics")?.contains(series))).unwrap();
    until("the log line", || Ok(replica.process.output().contains("cannot watch"))).unwrap();
}
