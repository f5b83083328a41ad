//! What the tests have in common.

use std::{ops::Deref, sync::LazyLock};

use kaniward_harness::{Installation, Kubectl, Replica, Reply, TestCertificate, repository};
use serde_json::{Value, json};

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_kaniward");
pub const IDM: &str = "kanidm/idm";
/// A replica with this flag keeps the Lease however slow the machine is, until the test takes it away.
pub const LONG_LEASE: &str = "--leader-election-lease-ttl-seconds=3600";

/// One installation for all the tests that leave it as it is. Each takes a namespace of its own.
static SHARED: LazyLock<(Installation, Replica)> = LazyLock::new(|| {
    let installation = Installation::new(PROGRAM, &[]).unwrap();
    let replica = installation.start(&[]).unwrap();
    (installation, replica)
});

pub fn shared() -> &'static Installation {
    &SHARED.0
}

pub fn shared_metrics() -> String {
    kaniward_harness::http_get(SHARED.1.probe_port, "/metrics").unwrap()
}

/// A kubectl for a namespace of the shared installation, which is emptied when the test ends.
pub struct Namespace(Kubectl);

pub fn namespace(name: &str) -> Namespace {
    Namespace(shared().kubectl().new_namespace(name).unwrap())
}

impl Deref for Namespace {
    type Target = Kubectl;

    fn deref(&self) -> &Kubectl {
        &self.0
    }
}

impl Drop for Namespace {
    /// Without pods these kinds never settle, so the controller would poll them for the rest of the suite.
    fn drop(&mut self) {
        for object in self.list("kanidmrestores,kanidmbackups,kbs,kbr,krs,kanidms").unwrap_or_default() {
            self.patch(&target(&object), &annotated("kaniop.rs/allow-delete", "true")).ok();
            self.delete(&target(&object)).ok();
        }
    }
}

/// An object's kind and name, as kubectl takes them.
pub fn target(object: &Value) -> String {
    format!("{}/{}", object["kind"].as_str().unwrap(), object["metadata"]["name"].as_str().unwrap())
}

pub fn documents(path: &str) -> Vec<Value> {
    serde_saphyr::from_multiple(&std::fs::read_to_string(repository(path)).unwrap()).unwrap()
}

/// The example, a Kanidm called `idm`, with a merge patch.
pub fn kanidm(patch: Value) -> Value {
    patched(documents("examples/kanidm.yaml").remove(0), patch)
}

#[expect(clippy::needless_pass_by_value, reason = "callers write the patch in place")]
pub fn patched(mut object: Value, patch: Value) -> Value {
    json_patch::merge(&mut object, &patch);
    object
}

pub fn annotated(key: &str, value: &str) -> Value {
    json!({"metadata": {"annotations": {key: value}}})
}

/// A spec with one peer, whose certificate is the key `cert` of the Secret `peer-cert`.
pub fn with_peer(optional: bool) -> Value {
    let certificate = json!({"name": "peer-cert", "key": "cert", "optional": optional});
    json!({"spec": {"externalReplicationNodes": [{"name": "north", "hostname": "north.example.com", "port": 8444, "certificate": certificate}]}})
}

pub fn put_tls_secret(kubectl: &Kubectl, name: &str) {
    let tls = TestCertificate::new("idm.example.com").unwrap();
    kubectl.put_secret(name, &json!({"tls.crt": tls.certificate, "tls.key": tls.key})).unwrap();
}

/// Creates the Kanidm, and waits until the controller has been over it.
pub fn create(kubectl: &Kubectl, object: &Value) -> Value {
    kubectl.send("apply", object).unwrap();
    kubectl.await_condition(IDM, "ChildrenApplied", "Applied").unwrap();
    kubectl.get(IDM).unwrap()
}

fn has_finding(line: &str, field: &str, rule: &str) -> bool {
    line.contains(&format!("{field}: ")) && line.ends_with(&format!("[{rule}]"))
}

#[track_caller]
pub fn assert_denied(reply: &Reply, field: &str, rule: &str) {
    let found = reply.stderr.lines().any(|line| !line.starts_with("Warning") && has_finding(line, field, rule));
    assert!(
        !reply.ok && found && reply.stderr.contains("(Forbidden)"),
        "expected a 403 from {rule} at {field}: {reply:#?}"
    );
}

#[track_caller]
pub fn assert_warned(reply: &Reply, field: &str, rule: &str) {
    let found = reply.stderr.lines().any(|line| line.starts_with("Warning") && has_finding(line, field, rule));
    assert!(reply.ok && found, "expected a warning from {rule} at {field}: {reply:#?}");
}

#[track_caller]
pub fn assert_clean(reply: &Reply) {
    assert!(reply.ok && reply.stderr.is_empty(), "expected no finding: {reply:#?}");
}

/// Runs the program as a user would, on the cluster and in the namespace of a kubectl.
pub fn kaniward(kubectl: &Kubectl, arguments: &str, input: &str) -> Reply {
    kubectl.plugin(PROGRAM.as_ref(), arguments, input).unwrap()
}

/// Waits for an Event with this reason, and returns its message.
pub fn await_event(kubectl: &Kubectl, reason: &str) -> String {
    let events = kubectl
        .await_that(&format!("events --field-selector=reason={reason}"), |events| events["items"][0].is_object())
        .unwrap();
    events["items"][0]["message"].as_str().unwrap().to_owned()
}
