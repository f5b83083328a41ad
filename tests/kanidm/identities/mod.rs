//! Identities on a real Kanidm, and what their tests share.

pub mod credentials;
pub mod crowds;
pub mod entries;
pub mod logos;
pub mod mail;
pub mod ownership;
pub mod policies;
pub mod sequences;

use anyhow::ensure;
use kaniward_harness::{Kubectl, eventually, until};
use reqwest::Method;
use serde_json::{Value, json};

use crate::cluster::{PODS, Site, merged, open_to_all};

/// A Kanidm that every namespace may use.
pub fn open_site(name: &str) -> Site {
    let site = Site::new(name);
    site.apply(&open_to_all());
    site.await_ready();
    site
}

impl Site {
    fn identity(&self, kind: &str, name: &str, spec: Value, patch: &Value) -> Value {
        let spec = merged(spec, &json!({"kanidmRef": {"name": "idm", "namespace": self.kanidm_kubectl.namespace}}));
        json!({"apiVersion": "kaniop.rs/v1beta1", "kind": kind, "metadata": {"name": name}, "spec": merged(spec, patch)})
    }

    pub fn person(&self, name: &str, patch: &Value) -> Value {
        self.identity("KanidmPersonAccount", name, json!({"personAttributes": {"displayname": name}}), patch)
    }

    pub fn group(&self, name: &str, patch: &Value) -> Value {
        self.identity("KanidmGroup", name, json!({}), patch)
    }

    pub fn oauth2(&self, name: &str, patch: &Value) -> Value {
        let spec = json!({
            "displayname": name,
            "origin": "https://app.example.com",
            "redirectUrl": ["https://app.example.com/back"],
        });
        self.identity("KanidmOAuth2Client", name, spec, patch)
    }

    pub fn robot(&self, name: &str, patch: &Value) -> Value {
        let spec = json!({"serviceAccountAttributes": {"displayname": name, "entryManagedBy": "idm_admin"}});
        self.identity("KanidmServiceAccount", name, spec, patch)
    }

    /// The policy without which a person cannot have just a password.
    pub fn lenient_policy(&self) -> Value {
        self.group(
            "everyone",
            &json!({"kanidmName": "idm_all_persons", "accountPolicy": {"credentialTypeMinimum": "any"}}),
        )
    }

    /// One call as an administrator, behind Kaniward's back.
    #[track_caller]
    pub fn call_as(&self, account: &str, method: Method, path: &str, body: Option<Value>) -> Value {
        self.as_admin(PODS[0], account, |session| session.call(method, path, body)).unwrap()
    }

    #[track_caller]
    pub fn call(&self, method: Method, path: &str, body: Option<Value>) -> Value {
        self.call_as("idm_admin", method, path, body)
    }

    /// The attributes of an entry such as `person/ada`, or null.
    pub fn entry(&self, path: &str) -> Value {
        self.call(Method::GET, &format!("/v1/{path}"), None)["attrs"].clone()
    }

    #[track_caller]
    pub fn await_entry(&self, path: &str, attribute: &str, expected: &Value) {
        let attempt = || {
            let entry = self.entry(path);
            ensure!(entry[attribute] == *expected, "it is {entry:#}");
            Ok(())
        };
        eventually(&format!("{attribute} of {path}"), attempt).unwrap();
    }

    /// Waits until this many more passes over the Kanidm have begun and ended.
    pub fn await_passes(&self, count: usize) {
        self.await_requests("GET /v1/self", count + 1);
    }

    /// Waits until this many more resyncs of its identities have begun and ended.
    pub fn await_resyncs(&self, count: usize) {
        self.await_requests("GET /v1/oauth2/kaniward-record-key/_basic_secret", count + 1);
    }

    fn await_requests(&self, start: &str, count: usize) {
        let seen = || self.requests().iter().filter(|request| request.starts_with(start)).count();
        let before = seen();
        until(&format!("{count} times {start}"), || {
            std::thread::sleep(std::time::Duration::from_secs(1));
            Ok(seen() >= before + count)
        })
        .unwrap();
    }

    /// The method and path of each request that the first server has logged.
    pub fn requests(&self) -> Vec<String> {
        self.requests_to(PODS[0])
    }

    /// The same, of the last moments.
    pub fn requests_within(&self, time: std::time::Duration) -> Vec<String> {
        self.requests_to(&format!("{} --since={}s", PODS[0], time.as_secs()))
    }

    pub fn requests_to(&self, pod: &str) -> Vec<String> {
        let field = |line: &str, name: &str| Some(line.split_once(name)?.1.split([' ', '|']).next()?.to_owned());
        let request = |line: &str| Some(format!("{} {}", field(line, "method: ")?, field(line, "uri: ")?));
        self.kanidm_kubectl.run(&format!("logs {pod}")).unwrap().lines().filter_map(request).collect()
    }
}

pub fn target(object: &Value) -> String {
    format!("{}/{}", object["kind"].as_str().unwrap(), object["metadata"]["name"].as_str().unwrap())
}

/// Waits for a resource to be Ready, and returns its entry's UUID.
#[track_caller]
pub fn ready(kubectl: &Kubectl, target: &str) -> String {
    kubectl.await_condition(target, "Ready", "Ready").unwrap();
    kubectl.text(target, "/status/uuid").unwrap()
}

/// Applies a resource, and returns its entry's UUID once it is Ready.
#[track_caller]
pub fn applied(kubectl: &Kubectl, object: &Value) -> String {
    kubectl.send("apply", object).unwrap();
    ready(kubectl, &target(object))
}

/// Applies a resource, and returns the message once it is held up for this reason.
#[track_caller]
pub fn held(kubectl: &Kubectl, object: &Value, reason: &str) -> String {
    kubectl.send("apply", object).unwrap();
    kubectl.await_condition(&target(object), "Ready", reason).unwrap()
}
