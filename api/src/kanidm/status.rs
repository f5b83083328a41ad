//! What the controller last saw. Nothing essential is kept only here: a restore drops it.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{directory::DomainSettings, replication::Role};

/// The observed state of a Kanidm.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[serde(default)]
pub struct KanidmStatus {
    /// The generation that this status describes.
    pub observed_generation: Option<i64>,
    /// How many pods exist.
    pub replicas: usize,
    /// How many of those are in the first group, which `kubectl scale` acts on.
    pub first_group_replicas: usize,
    /// How many pods are Ready.
    pub available_replicas: usize,
    /// How many of the wanted pods are absent or not Ready.
    pub unavailable_replicas: usize,
    /// How many pods match the current spec.
    pub updated_replicas: usize,
    /// Available and wanted pods, for the Replicas column.
    pub replica_column: String,
    /// The Secret with the admin passwords, once it exists.
    pub secret_name: Option<String>,
    /// The pinned identity of the domain. A node with any other is not a member.
    pub domain_uuid: Option<String>,
    /// Ready, and the conditions that explain it.
    pub conditions: Vec<Condition>,
    /// The state of each server.
    pub replica_statuses: Vec<ReplicaStatus>,
    /// The Kanidm that is running.
    pub version: Option<VersionStatus>,
    /// When the newest good scheduled backup was made.
    pub last_backup_time: Option<Time>,
    /// When the certificate in the TLS Secret expires.
    pub tls_certificate_expiry: Option<Time>,
    /// The hosts that it is for.
    pub tls_certificate_hosts: Option<Vec<String>>,
    /// The pod that the Service leads to, with service.routing: Active.
    pub active_server: Option<String>,
    /// The logo that was last uploaded.
    pub domain_appearance_image: Option<ImageStatus>,
    /// The settings that Kaniward has given the domain.
    pub domain_settings: Option<DomainSettings>,
    /// The mail sender, if the spec asks for one.
    pub mail_sender: Option<MailSenderStatus>,
}

/// The state of one server.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[serde(default)]
pub struct ReplicaStatus {
    /// The pod.
    pub pod_name: String,
    /// Its StatefulSet.
    pub statefulset_name: String,
    /// Whether it serves clients.
    pub state: ReplicaState,
    /// Why it does not.
    pub message: Option<String>,
    /// What it does.
    pub role: Role,
    /// Whether it holds the pinned domain. Absent while it cannot be asked.
    pub member: Option<bool>,
    /// Whether it exchanges changes with its peers. Absent unless it is a member that serves or could.
    pub in_sync: Option<bool>,
    /// When its replication certificate expires.
    pub certificate_expiry: Option<Time>,
    /// The Kanidm that it runs. Absent while it cannot be asked.
    pub version: Option<String>,
    /// Since when it has been behind its peers, while it is out of sync.
    pub lagging_since: Option<Time>,
}

impl ReplicaStatus {
    /// Whether it serves clients. Its state may name a fault of its certificate instead.
    pub fn is_ready(&self) -> bool {
        self.message.is_none()
    }
}

/// Whether a server serves clients.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[allow(missing_docs)]
pub enum ReplicaState {
    Ready,
    #[default]
    Pending,
    CertificateExpiring,
    CertificateHostInvalid,
}

/// The Kanidm that is running.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[serde(default)]
pub struct VersionStatus {
    /// The tag of its image.
    pub image_tag: String,
    /// The newest version that has opened the database. Upgrades are judged against it.
    pub server: String,
    /// What Kanidm's own check says of the upgrade that is waiting: passed or failed.
    pub upgrade_check_result: Option<String>,
    /// Whether the image in the spec may follow: compatible or incompatible.
    pub compatibility_result: String,
}

/// An image that was uploaded to Kanidm.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ImageStatus {
    /// Where it came from.
    pub url: String,
    /// The ETag that it came with.
    pub etag: Option<String>,
    /// Its Last-Modified header.
    pub last_modified: Option<String>,
    /// Its size in bytes.
    pub content_length: usize,
    /// Its SHA-256, in hex.
    pub content_hash: String,
    /// Kanidm's own digest of it, which shows when someone replaces it there.
    pub stored_hash: String,
}

/// The mail sender.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct MailSenderStatus {
    /// Its account in Kanidm.
    pub service_account_name: String,
    /// The Secret with its API token.
    pub token_secret_name: String,
    /// Its Deployment.
    pub deployment_name: String,
    /// The Secret with its configuration, which is the same one. There is no ConfigMap.
    pub config_map_name: String,
    /// What identifies the token in Kanidm.
    pub token_id: Option<String>,
    /// Whether its pod is up to date and running.
    pub ready: bool,
}
