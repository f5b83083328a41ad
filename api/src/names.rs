//! Names and labels of the objects that belong to a Kanidm. They are public interface.

use std::collections::BTreeMap;

use jiff::{Timestamp, civil::DateTime};

/// Our finalizer on a Kanidm.
pub const FINALIZER: &str = "kanidms.kaniop.rs/finalizer";
/// The field manager of everything written for a Kanidm.
pub const FIELD_MANAGER: &str = "kanidms.kaniop.rs";
/// The label whose value is the name of the Kanidm.
pub const CLUSTER_LABEL: &str = "kanidm.kaniop.rs/cluster";
/// The label whose value is the name of the replica group.
pub const GROUP_LABEL: &str = "kanidm.kaniop.rs/replica-group";
/// The label whose value is the name of the pod that a Service or Secret is for.
pub const REPLICA_LABEL: &str = "kanidm.kaniop.rs/replica";
/// The label, `"true"`, on a pod that was made to take writes.
pub const WRITABLE_LABEL: &str = "kanidm.kaniop.rs/writable";
/// The label that a StatefulSet gives each pod, with the pod's name.
pub const POD_NAME_LABEL: &str = "statefulset.kubernetes.io/pod-name";
/// The label that says what one of our Secrets is for.
pub const SECRET_TYPE_LABEL: &str = "kaniop.rs/secret-type";
/// The key of the taint that Kanidm pods tolerate by default.
pub const DEDICATED_TAINT: &str = "kaniop.rs/dedicated";
/// The key of the token in the Secret [`Names::audit_secret`].
pub const AUDIT_TOKEN_KEY: &str = "token";
/// The key there of the certificates that the servers may present, as base64url DER, one a line.
pub const AUDIT_CERTIFICATES_KEY: &str = "certificates";

/// Labels or annotations.
pub type Map = BTreeMap<String, String>;

/// The names derived from the name of one Kanidm.
#[derive(Clone, Copy, Debug)]
pub struct Names<'a>(pub &'a str);

impl Names<'_> {
    /// The labels on every child.
    pub fn labels(self) -> Map {
        [
            ("app.kubernetes.io/name", "kanidm"),
            ("app.kubernetes.io/instance", self.0),
            ("app.kubernetes.io/managed-by", "kaniop-kanidm"),
            (CLUSTER_LABEL, self.0),
        ]
        .map(|(key, value)| (key.to_owned(), value.to_owned()))
        .into()
    }

    /// The labels of a group's StatefulSet, pods and claims. They are its selector.
    pub fn group_labels(self, group: &str) -> Map {
        let mut labels = self.labels();
        labels.insert(GROUP_LABEL.to_owned(), group.to_owned());
        labels
    }

    /// A label selector for every child.
    pub fn selector(self) -> String {
        selector(&self.labels())
    }

    /// The StatefulSet of a group.
    pub fn stateful_set(self, group: &str) -> String {
        format!("{}-{group}", self.0)
    }

    /// One pod of a group.
    pub fn pod(self, group: &str, ordinal: i32) -> String {
        format!("{}-{group}-{ordinal}", self.0)
    }

    /// The headless Service that gives each pod a name, Ready or not.
    pub fn peer_service(self) -> String {
        format!("{}-peers", self.0)
    }

    /// The Ingress of a region.
    pub fn region_ingress(self, region: &str) -> String {
        format!("{}-{region}", self.0)
    }

    /// The ConfigMap with each pod's `server.toml`.
    pub fn server_config(self) -> String {
        format!("{}-server-config", self.0)
    }

    /// The Secret with the passwords of `admin` and `idm_admin`.
    pub fn admin_secret(self) -> String {
        format!("{}-admin-passwords", self.0)
    }

    /// The Secret that pins the domain.
    pub fn domain_secret(self) -> String {
        format!("{}-domain-pin", self.0)
    }

    /// The Secret with the certificates between the operator and the agents.
    pub fn agent_secret(self) -> String {
        format!("{}-agent-certs", self.0)
    }

    /// The Secret with the API tokens of the operator and of the heartbeats.
    pub fn token_secret(self) -> String {
        format!("{}-api-tokens", self.0)
    }

    /// The Secret with the read-only API token that `audit`, `export` and `plan --live` use.
    pub fn audit_secret(self) -> String {
        format!("{}-audit-token", self.0)
    }

    /// The mail sender's Deployment, and its account in Kanidm.
    pub fn mail_sender(self) -> String {
        format!("{}-mail-sender", self.0)
    }

    /// The Secret with the mail sender's configuration and token.
    pub fn mail_sender_secret(self) -> String {
        format!("{}-mail-sender-config", self.0)
    }

    /// The labels of the mail sender's objects. The Service must not select its pod.
    pub fn mail_sender_labels(self) -> Map {
        let mut labels = self.labels();
        labels.insert("app.kubernetes.io/name".to_owned(), "kanidm-mail-sender".to_owned());
        labels.insert("mail-sender".to_owned(), self.0.to_owned());
        labels
    }

    /// The server's TLS Secret, unless the spec names another.
    pub fn default_tls_secret(self) -> String {
        format!("{}-tls", self.0)
    }

    /// The region Ingress's TLS Secret, unless the spec names another.
    pub fn default_region_tls_secret(self) -> String {
        format!("{}-region-tls", self.0)
    }
}

/// A label selector for what has all of `labels`.
pub fn selector(labels: &Map) -> String {
    labels.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(",")
}

/// The data claim of a pod.
pub fn claim(pod: &str) -> String {
    format!("{}-{pod}", crate::layout::DATA_VOLUME)
}

/// The Secret that publishes the replication certificate of a pod.
pub fn certificate_secret(pod: &str) -> String {
    format!("{pod}-cert")
}

/// The name of a CronJob or a Deployment that does a task for a resource, and the start of its Jobs' names.
///
/// A CronJob's name has at most 52 characters, so a long one gives way to a checksum of it.
pub fn task_object(resource: &str, task: &str) -> String {
    if resource.len() + task.len() < 52 {
        return format!("{resource}-{task}");
    }
    let checksum = resource.bytes().fold(0u32, |sum, byte| sum.wrapping_mul(31).wrapping_add(byte.into()));
    format!("{}-{checksum:08x}-{task}", format!("{resource:.30}").trim_end_matches(['-', '.']))
}

const EXPORT_TIME_FORMAT: &str = "%Y%m%dT%H%M%SZ";

/// The files of a KanidmBackup, without their ending. With the time in it, none replaces another on the same claim.
pub fn export_stem(backup: &str, time: Timestamp) -> String {
    format!("{backup}-{}", time.strftime(EXPORT_TIME_FORMAT))
}

/// Whether a KanidmBackup of this name wrote the file. Such files sort by age.
pub fn is_export_of(backup: &str, file: &str) -> bool {
    let time = file.strip_prefix(backup).and_then(|rest| rest.strip_prefix('-')?.strip_suffix(".json.gz"));
    time.is_some_and(|time| DateTime::strptime(EXPORT_TIME_FORMAT, time).is_ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_export_is_known_by_the_whole_name_of_its_backup() {
        let file = format!("{}.json.gz", export_stem("nightly-2", Timestamp::UNIX_EPOCH));
        assert_eq!(file, "nightly-2-19700101T000000Z.json.gz");
        assert_eq!(["nightly-2", "nightly", "other"].map(|backup| is_export_of(backup, &file)), [true, false, false]);
    }
}
