//! Backups and restores of real data, and what their tests share.

pub mod bench;
pub mod bucket;
pub mod coming_back;
pub mod ldif;
pub mod on_loopback;
mod provisioner;
pub mod repositories;
pub mod restoring;
pub mod snapshots;

use std::{fs, path::PathBuf};

use serde_json::{Value, json};

use crate::{
    cluster::{IDM, Site, merged},
    identities::target,
};

impl Site {
    pub fn backup(name: &str, patch: &Value) -> Value {
        let spec = merged(json!({"targetRef": {"name": "idm"}}), patch);
        json!({"apiVersion": "kaniop.rs/v1beta1", "kind": "KanidmBackup", "metadata": {"name": name}, "spec": spec})
    }

    pub fn restore(&self, name: &str, source: &Value) -> Value {
        let spec = json!({
            "targetRef": {"name": "idm", "uid": self.kubectl.get(IDM).unwrap()["metadata"]["uid"]},
            "source": source,
        });
        json!({"apiVersion": "kaniop.rs/v1beta1", "kind": "KanidmRestore", "metadata": {"name": name}, "spec": spec})
    }

    /// Waits for a backup or a restore to end in this phase, and returns its status.
    #[track_caller]
    pub fn await_end(&self, object: &Value, phase: &str) -> Value {
        let has_ended =
            |object: &Value| object["status"]["phase"] == "Completed" || object["status"]["phase"] == "Failed";
        let status = self.kubectl.await_that(&target(object), has_ended).unwrap()["status"].take();
        assert_eq!(status["phase"], phase, "{status:#}");
        status
    }

    #[track_caller]
    pub fn complete(&self, object: &Value) -> Value {
        self.kubectl.send("create", object).unwrap();
        self.await_end(object, "Completed")
    }

    /// The message with which it fails.
    #[track_caller]
    fn fail(&self, object: &Value) -> String {
        self.kubectl.send("create", object).unwrap();
        self.await_end(object, "Failed")["message"].as_str().unwrap().to_owned()
    }

    /// Where the lab keeps a claim's files.
    pub fn volume(&self, claim: &str) -> PathBuf {
        let volume = self.run(&format!("get pvc {claim} -o jsonpath={{.spec.volumeName}}"));
        self.run(&format!("get pv {volume} -o jsonpath={{.spec.local.path}}")).into()
    }

    /// A file that a backup's status names.
    fn exported(&self, status: &Value, field: &str) -> Vec<u8> {
        fs::read(self.volume(status["claimName"].as_str().unwrap()).join(status[field].as_str().unwrap())).unwrap()
    }
}
