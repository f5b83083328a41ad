//! A store that the lab's pods reach, with TLS from a private CA and a user for each role.

use std::ops::Deref;

use kaniward_harness::{Minio, repository};
use serde_json::{Value, json};

use crate::{
    cluster::{Site, merged},
    operator::{LAB_NODE, LOGO_HOST},
};

pub const MASTER_KEY: &str = "0123456789abcdef0123456789abcdef";
pub const VAULT: &str = "kbr/vault";
pub const NIGHTLY: &str = "kbs/nightly";

pub struct Bucket(Minio);

impl Deref for Bucket {
    type Target = Minio;

    fn deref(&self) -> &Minio {
        &self.0
    }
}

/// A patch for a Kanidm that starts from the repository.
pub fn bootstrapped() -> Value {
    json!({"spec": {"bootstrap": {"repositoryRef": {"name": "vault"}}}})
}

/// One object of `examples/backup-repository.yaml`, with a merge patch on its spec.
fn example(kind: &str, patch: &Value) -> Value {
    let text = std::fs::read_to_string(repository("examples/backup-repository.yaml")).unwrap();
    let objects: Vec<Value> = serde_saphyr::from_multiple(&text).unwrap();
    merged(objects.into_iter().find(|object| object["kind"] == kind).unwrap(), &json!({"spec": patch}))
}

pub fn schedule(patch: &Value) -> Value {
    example("KanidmBackupSchedule", patch)
}

impl Bucket {
    pub fn start() -> Self {
        let minio = Minio::start(LAB_NODE, Some(&LOGO_HOST)).unwrap();
        minio.add_user("put", &["PutObject", "AbortMultipartUpload"]).unwrap();
        minio.add_user("get", &["GetObject", "ListBucket"]).unwrap();
        minio.add_user("prune", &["DeleteObject"]).unwrap();
        Self(minio)
    }

    /// Stores what the repository refers to.
    pub fn put_secrets(site: &Site) {
        for user in ["put", "get", "prune"] {
            site.kubectl.put_secret(user, &Minio::credentials(user)).unwrap();
        }
        site.kubectl.put_secret("vault-key", &json!({"encryption-key": MASTER_KEY})).unwrap();
        let data = json!({"roots.pem": LOGO_HOST.authority});
        site.kubectl
            .apply(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "store-ca"}, "data": data}))
            .unwrap();
    }

    pub fn repository(&self, patch: &Value) -> Value {
        let [writer, reader, deleter] = ["put", "get", "prune"].map(|user| json!({"secretRef": {"name": user}}));
        let own = json!({
            "s3": {"bucket": "backups", "endpoint": self.endpoint, "region": null, "caBundleRef": {"name": "store-ca", "key": "roots.pem"}},
            "authentication": {"writer": writer, "reader": reader, "deleter": deleter},
        });
        merged(example("KanidmBackupRepository", &own), &json!({"spec": patch}))
    }

    /// Applies the repository and all that it refers to.
    pub fn apply(&self, site: &Site, patch: &Value) {
        Self::put_secrets(site);
        site.kubectl.send("apply", &self.repository(patch)).unwrap();
    }

    /// The keys of all manifests.
    pub fn manifests(&self) -> Vec<String> {
        self.keys().unwrap().into_iter().filter(|key| key.ends_with("/manifest.json")).collect()
    }
}

impl Site {
    /// Waits for the schedule to be Ready, and returns the id of its last backup.
    #[track_caller]
    pub fn await_backup(&self) -> String {
        self.kubectl.await_condition(NIGHTLY, "Ready", "BackedUp").unwrap();
        self.kubectl.text(NIGHTLY, "/status/lastBackupId").unwrap()
    }

    /// Runs the schedule's CronJob by hand, as the manual says, and returns the id of that backup.
    #[track_caller]
    pub fn back_up_now(&self) -> String {
        let last = self.await_backup();
        self.run(&format!("create job after-{last} --from=cronjob/nightly-backup"));
        self.kubectl.await_that(NIGHTLY, |schedule| schedule["status"]["lastBackupId"] != last).unwrap();
        self.await_backup()
    }

    /// Deletes the namespace with its volumes, and makes it again with nothing but the TLS Secret.
    pub fn lose_namespace(&self) {
        let name = &self.kubectl.namespace;
        self.run("annotate kanidm --all kaniop.rs/allow-delete=true");
        self.kubectl.delete(&format!("namespace/{name}")).unwrap();
        self.kubectl.await_gone(&format!("namespace/{name}")).unwrap();
        self.kubectl.new_namespace(name).unwrap();
        self.run(&format!("label namespace {name} pod-security.kubernetes.io/enforce=restricted"));
        self.put_tls_secret();
    }
}
