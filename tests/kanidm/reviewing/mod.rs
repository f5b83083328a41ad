//! Plans, audits, exports and the trail, against a real directory.

pub mod existing;
pub mod proof;

use kaniward_harness::{Kubectl, Reply, until};
use serde_json::{Value, json};

use crate::cluster::Site;

pub fn list(objects: &[Value]) -> Value {
    json!({"apiVersion": "v1", "kind": "List", "items": objects})
}

pub fn attempt(kubectl: &Kubectl, arguments: &str, input: &str) -> Reply {
    kubectl.plugin(env!("CARGO_BIN_EXE_kaniward").as_ref(), arguments, input).unwrap()
}

impl Site {
    /// Runs a command that must succeed, and returns its output.
    #[track_caller]
    pub fn kaniward(&self, arguments: &str, input: &str) -> String {
        let reply = attempt(&self.kubectl, arguments, input);
        assert!(reply.ok, "{arguments}: {reply:#?}");
        reply.stdout
    }

    /// Waits until every identity in the namespace is Ready with its present spec.
    #[track_caller]
    fn await_identities(&self) {
        let is_settled = |each: &Value| {
            each["status"]["ready"] == true
                && each["status"]["observedGeneration"] == each["metadata"]["generation"]
                && each["metadata"]["deletionTimestamp"].is_null()
        };
        until("every identity", || Ok(self.kubectl.list("person,kg,oauth2,kanidmsa")?.iter().all(is_settled))).unwrap();
    }
}
