//! The top level of a Kanidm's spec.

use k8s_openapi::{
    api::core::v1::{
        Container, EnvVar, HostAlias, LocalObjectReference, PodDNSConfig, PodSecurityContext, Volume, VolumeMount,
    },
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    directory::{DomainSettings, IdentityPolicy},
    external::External,
    features::{Backup, Bootstrap, DisruptionBudget, DomainAppearance, MailSender, Snapshots},
    replication::{ExternalNode, ReplicaGroup},
    routing::{Gateway, Ingress, RegionIngress, Service, TrustedProxies},
    status::KanidmStatus,
    storage::{RetentionPolicy, Storage},
};
use crate::PodMetadata;

/// The desired state of a Kanidm domain and its servers.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "kaniop.rs",
    version = "v1beta1",
    kind = "Kanidm",
    plural = "kanidms",
    shortname = "idm",
    category = "kaniop",
    namespaced,
    status = "KanidmStatus",
    scale(spec_replicas_path = ".spec.replicas", status_replicas_path = ".status.firstGroupReplicas"),
    doc = "A Kanidm identity domain, and the servers that hold it.",
    attr = "allow(missing_docs)",
    printcolumn = r#"{"name": "Ready", "type": "string", "jsonPath": ".status.conditions[?(@.type == 'Ready')].status"}"#,
    printcolumn = r#"{"name": "Replicas", "type": "string", "jsonPath": ".status.replicaColumn"}"#,
    printcolumn = r#"{"name": "Domain", "type": "string", "jsonPath": ".spec.domain"}"#,
    printcolumn = r#"{"name": "Secret", "type": "string", "jsonPath": ".status.secretName"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct KanidmSpec {
    /// The DNS name of the domain, such as idm.example.com. It cannot be changed.
    pub domain: String,
    /// The public URL. Its host is the domain or below it. Filled in as https:// and the domain.
    pub origin: Option<String>,
    /// A server that runs elsewhere, of which only the identities are managed. It cannot be added or removed later.
    pub external: Option<External>,
    /// The servers. Each group is one StatefulSet. It is required unless external is set.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub replica_groups: Vec<ReplicaGroup>,
    /// Overrides the count of the first group, until it is removed. This is what `kubectl scale` sets.
    pub replicas: Option<i32>,
    /// Replication peers outside this resource.
    pub external_replication_nodes: Option<Vec<ExternalNode>>,
    /// What to do when the admin Secret has no working password. The default is Reset, or Report if
    /// the domain was joined, where a reset could lock the other side out.
    pub admin_passwords: Option<PasswordPolicy>,
    /// The server image. Filled in once with the newest tested Kanidm, and kept if later omitted.
    pub image: Option<String>,
    /// When to pull the server image: Always, IfNotPresent or Never.
    pub image_pull_policy: Option<String>,
    /// Secrets for pulling the pod's images, Kaniward's own among them.
    pub image_pull_secrets: Option<Vec<LocalObjectReference>>,
    /// Turns off the checks on a change of Kanidm version.
    pub disable_upgrade_checks: Option<bool>,
    /// How much the server logs. The default is info.
    pub log_level: Option<LogLevel>,
    /// The name of port 8443. The default is https.
    pub port_name: Option<String>,
    /// Turns LDAPS on, and names its port, 3636.
    pub ldap_port_name: Option<String>,
    /// The Secret with the server's tls.crt and tls.key. The default is ingress.tlsSecretName, or
    /// else this resource's name followed by -tls.
    pub tls_secret_name: Option<String>,
    /// The address family to listen on. The default is that of Kaniward's own pod.
    pub ip_family: Option<IpFamily>,
    /// Environment variables for the server. Those for settings that this spec controls are ignored.
    pub env: Option<Vec<EnvVar>>,
    /// The namespaces whose OAuth2 clients may refer to this Kanidm. The default is its own; {} is all.
    pub oauth2_client_namespace_selector: Option<LabelSelector>,
    /// The namespaces whose groups may refer to this Kanidm. The default is its own; {} is all.
    pub group_namespace_selector: Option<LabelSelector>,
    /// The namespaces whose persons may refer to this Kanidm. The default is its own; {} is all.
    pub person_namespace_selector: Option<LabelSelector>,
    /// The namespaces whose service accounts may refer to this Kanidm. The default is its own; {} is all.
    pub service_account_namespace_selector: Option<LabelSelector>,
    /// The namespaces whose RADIUS servers may refer to this Kanidm, and so read every RADIUS password. The default is its
    /// own; {} is all.
    pub radius_server_namespace_selector: Option<LabelSelector>,
    /// The other namespaces that may also manage built-in entries, and take over entries that already exist. The
    /// default is none.
    pub adoption_namespace_selector: Option<LabelSelector>,
    /// How changes to identities reach the directory.
    pub identity_policy: Option<IdentityPolicy>,
    /// The LDAP base DN, POSIX binds, self-service recovery and the password badlist.
    pub domain_settings: Option<DomainSettings>,
    /// Scheduled backups, to /data/backups on each server that takes writes.
    pub backup: Option<Backup>,
    /// Where the data comes from while no volume has any. At any other time it has no effect, so it can stay.
    pub bootstrap: Option<Bootstrap>,
    /// Scheduled snapshots of one server's volume.
    pub snapshots: Option<Snapshots>,
    /// Where the database is kept. The default is an emptyDir, which is lost with the pod.
    pub storage: Option<Storage>,
    /// What happens to claims that are no longer used. The default is to keep them.
    pub persistent_volume_claim_retention_policy: Option<RetentionPolicy>,
    /// Replaces a server's volume once it has been unavailable for this long, if another server is Ready with the data.
    /// The default is to wait for the annotation kaniop.rs/replace-volume.
    pub replace_lost_volume_after_seconds: Option<i32>,
    /// Labels and annotations for every pod of this Kanidm. A change replaces the servers' pods, one at a time.
    pub pod_metadata: Option<PodMetadata>,
    /// Replaces podMetadata for the pods of backups, restores and schedules.
    pub job_pod_metadata: Option<PodMetadata>,
    /// The PodDisruptionBudget, which exists while there are two servers or more.
    pub pod_disruption_budget: Option<DisruptionBudget>,
    /// More volumes for the pod.
    pub volumes: Option<Vec<Volume>>,
    /// More mounts for the container kanidm.
    pub volume_mounts: Option<Vec<VolumeMount>>,
    /// More containers. One named kanidm is a merge patch on the server's container.
    pub containers: Option<Vec<Container>>,
    /// More init containers. One named kaniward-agent is a merge patch on the one that installs the agent.
    pub init_containers: Option<Vec<Container>>,
    /// The pod's security context. A new Kanidm gets one that meets the restricted Pod Security Standard.
    pub security_context: Option<PodSecurityContext>,
    /// The pod's DNS policy.
    pub dns_policy: Option<String>,
    /// The pod's DNS settings.
    pub dns_config: Option<PodDNSConfig>,
    /// Entries for the pod's hosts file.
    pub host_aliases: Option<Vec<HostAlias>>,
    /// Sets the DNS policy ClusterFirstWithHostNet. The pod does not join the host's network.
    pub host_network: Option<bool>,
    /// The pod's runtime class.
    pub runtime_class_name: Option<String>,
    /// Whether the pod gets a service account token. The default is false: Kanidm needs none.
    pub automount_service_account_token: Option<bool>,
    /// Whether the pod uses the host's user namespace.
    pub host_users: Option<bool>,
    /// Whether the pod gets environment variables for Services. The default is false.
    pub enable_service_links: Option<bool>,
    /// How long a pod must be Ready before it counts as available.
    pub min_ready_seconds: Option<i32>,
    /// The Service that clients use.
    pub service: Option<Service>,
    /// Creates an Ingress for the domain, even if empty.
    pub ingress: Option<Ingress>,
    /// Creates a second Ingress for one region below the domain.
    pub region_ingress: Option<RegionIngress>,
    /// Creates a Gateway API HTTPRoute.
    pub gateway: Option<Gateway>,
    /// The proxies that may tell Kanidm a client's address, for its log.
    pub trusted_proxies: Option<TrustedProxies>,
    /// The name and logo on Kanidm's pages.
    pub domain_appearance: Option<DomainAppearance>,
    /// Runs Kanidm's mail sender.
    pub mail_sender: Option<MailSender>,
}

/// What to do about an admin password that does not work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[allow(missing_docs)]
pub enum PasswordPolicy {
    Reset,
    Report,
}

/// How much the server logs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs)]
pub enum LogLevel {
    Trace,
    Debug,
    #[default]
    Info,
}

/// An address family.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs)]
pub enum IpFamily {
    #[default]
    Ipv4,
    Ipv6,
}
