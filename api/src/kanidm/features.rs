//! Optional features around the server: backups, appearance and mail.

use k8s_openapi::api::core::v1::{Affinity, ResourceRequirements, Toleration};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{PodMetadata, backup::Named, names::Map, repository::KeyRef};

/// Scheduled backups.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Backup {
    /// When to back up: cron with 5 or 7 fields, or @hourly, @daily or @weekly.
    pub schedule: String,
    /// The zone of the schedule, such as Europe/Oslo. The default is UTC.
    pub time_zone: Option<String>,
    /// How many backups to keep. The default is 7.
    pub versions: Option<i64>,
}

/// Where the data comes from while no volume has any.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Bootstrap {
    /// A KanidmBackupRepository. Its newest good backup of this domain is restored. If it has none, a new domain starts.
    pub repository_ref: Option<Named>,
    /// A claim with the database of a server that ran without Kaniward. It is only read, and only if the repository has
    /// no backup and this Kanidm has never had data.
    pub claim: Option<DatabaseClaim>,
}

/// A claim that holds a stopped server's database.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct DatabaseClaim {
    /// The claim, in this namespace.
    pub name: String,
    /// The path of the database from the root of its volume. The default is kanidm.db.
    pub path: Option<String>,
}

impl DatabaseClaim {
    /// The path of the database from the root of its volume.
    pub fn path(&self) -> &str {
        self.path.as_deref().unwrap_or("kanidm.db")
    }
}

/// The PodDisruptionBudget of the servers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct DisruptionBudget {
    /// Whether to make one. The default is true, which still makes none if another budget selects the pods.
    pub enabled: Option<bool>,
}

/// Scheduled volume snapshots.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Snapshots {
    /// Whether to take them. The default is false.
    pub enabled: Option<bool>,
    /// The time between two, and before the first. The default is 60.
    pub period_minutes: Option<i64>,
    /// How many ready ones to keep. The default is 7.
    pub snapshots_retained: Option<i64>,
    /// Their class. The default is the cluster's.
    pub volume_snapshot_class_name: Option<String>,
}

impl Snapshots {
    /// Whether to take them.
    pub fn is_enabled(&self) -> bool {
        self.enabled == Some(true)
    }
}

/// The name and logo on Kanidm's pages.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DomainAppearance {
    /// The name of the site.
    pub display_name: Option<String>,
    /// The logo.
    pub image: Option<Image>,
}

/// An image to download.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Image {
    /// The https:// URL of a PNG, JPEG, GIF, SVG or WebP file of at most 256 KiB.
    pub url: String,
}

/// Kanidm's mail sender.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MailSender {
    /// The smtp:// or smtps:// URL of the relay.
    pub relay: String,
    /// The login for the relay.
    pub credentials_secret: MailCredentials,
    /// The sender's address, without a name.
    pub from_address: String,
    /// The address for replies. The default is fromAddress.
    pub reply_to_address: Option<String>,
    /// How often to look for queued mail. The default is 5.
    pub queue_poll_interval_seconds: Option<i32>,
    /// How long to wait for the relay. The default is 15.
    pub connect_timeout_seconds: Option<i32>,
    /// The image. The default is the tools image that matches the server's.
    pub image: Option<String>,
    /// A ConfigMap with the PEM certificates by which it trusts Kanidm. The default is ca.crt of the TLS Secret.
    pub ca_bundle_ref: Option<KeyRef>,
    /// Labels and annotations for its pod. The default is spec.podMetadata.
    pub pod_metadata: Option<PodMetadata>,
    /// Compute resources.
    pub resources: Option<ResourceRequirements>,
    /// Labels that the pod's node must have.
    pub node_selector: Option<Map>,
    /// Scheduling constraints.
    pub affinity: Option<Affinity>,
    /// Taints to tolerate.
    pub tolerations: Option<Vec<Toleration>>,
}

/// A Secret with a user name and a password.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MailCredentials {
    /// The name of the Secret.
    pub name: String,
    /// The key of the user name. The default is username.
    pub username_key: Option<String>,
    /// The key of the password. The default is password.
    pub password_key: Option<String>,
}

impl MailSender {
    /// Its image, beside a server that runs `server_image`.
    pub fn image(&self, server_image: &str) -> String {
        // A digest would be the server's.
        let tagged = server_image.split('@').next().unwrap_or_default();
        let derived = || match tagged.rsplit_once("/server:") {
            Some((repository, tag)) => format!("{repository}/tools:{tag}"),
            None => format!("{tagged}-tools"),
        };
        self.image.clone().unwrap_or_else(derived)
    }
}
