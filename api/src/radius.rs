//! KanidmRadiusServer: FreeRADIUS with Kanidm's module.

use k8s_openapi::{
    api::core::v1::{Affinity, LocalObjectReference, ResourceRequirements, Toleration, TopologySpreadConstraint},
    apimachinery::pkg::apis::meta::v1::{Condition, Time},
};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    PodMetadata,
    backup::Named,
    identity::{KanidmKey, KanidmRef, Rotation},
    names::Map,
    repository::KeyRef,
};

/// The finalizer that keeps a deleted resource until its account is gone.
pub const FINALIZER: &str = "kanidmradiusservers.kaniop.rs/finalizer";
/// The annotation whose every new value replaces the token once.
pub const ROTATE_TOKEN: &str = "kaniop.rs/radius-rotate-token";
/// The port on which the pods, and by default the Service, take requests.
pub const PORT: i32 = 1812;

/// RADIUS servers that check logins against a Kanidm.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "kaniop.rs",
    version = "v1beta1",
    kind = "KanidmRadiusServer",
    shortname = "krs",
    category = "kaniop",
    namespaced,
    status = "RadiusStatus",
    doc = "RADIUS servers that check logins against a Kanidm.",
    attr = "allow(missing_docs)",
    printcolumn = r#"{"name": "Kanidm", "type": "string", "jsonPath": ".spec.kanidmRef.name"}"#,
    printcolumn = r#"{"name": "Ready", "type": "boolean", "jsonPath": ".status.ready"}"#,
    printcolumn = r#"{"name": "Endpoint", "type": "string", "jsonPath": ".status.endpoint"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct RadiusSpec {
    /// The Kanidm. It cannot be changed.
    pub kanidm_ref: KanidmRef,
    /// The image. The default is kanidm/radius with the tag of a Kanidm that runs kanidm/server. Otherwise it is required.
    pub image: Option<String>,
    /// Secrets for pulling it.
    pub image_pull_secrets: Option<Vec<LocalObjectReference>>,
    /// How many pods to run. The default is 2.
    pub replicas: Option<i32>,
    /// Who may log in, and to which VLAN.
    pub authorization: Authorization,
    /// The access points and switches that may ask.
    pub clients: Vec<RadiusClient>,
    /// The certificate that EAP shows to users' devices.
    pub radius_tls: RadiusTls,
    /// How the servers trust Kanidm. The default is by the image's public CAs.
    pub kanidm_tls: Option<KanidmTls>,
    /// The Service.
    pub service: Option<RadiusService>,
    /// Replaces the servers' API token at intervals. A token then expires after two of them.
    pub token_rotation: Option<Rotation>,
    /// Labels and annotations for the pods.
    pub pod_metadata: Option<PodMetadata>,
    /// Compute resources.
    pub resources: Option<ResourceRequirements>,
    /// Labels that a pod's node must have.
    pub node_selector: Option<Map>,
    /// Scheduling constraints.
    pub affinity: Option<Affinity>,
    /// Taints to tolerate.
    pub tolerations: Option<Vec<Toleration>>,
    /// How to spread the pods.
    pub topology_spread_constraints: Option<Vec<TopologySpreadConstraint>>,
}

impl RadiusSpec {
    /// The Kanidm of a resource in this namespace.
    pub fn kanidm(&self, namespace: &str) -> KanidmKey {
        let namespace = self.kanidm_ref.namespace.as_deref().unwrap_or(namespace);
        KanidmKey { namespace: namespace.to_owned(), name: self.kanidm_ref.name.clone() }
    }

    /// How many pods to run.
    pub fn replicas(&self) -> i32 {
        self.replicas.unwrap_or(2)
    }

    /// The CAs by which the servers trust Kanidm.
    pub fn ca_bundle(&self) -> Option<&CaBundleRef> {
        self.kanidm_tls.as_ref()?.ca_bundle_ref.as_ref()
    }
}

/// Who may log in, and to which VLAN.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Authorization {
    /// A user must be in one of these groups, each given as name@domain or by its UUID.
    pub required_groups: Vec<String>,
    /// The VLAN of a user whose groups have none. The default is 1.
    pub default_vlan: Option<i32>,
    /// The VLANs of groups.
    pub group_vlans: Option<Vec<GroupVlan>>,
}

/// The VLAN of a group's members.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct GroupVlan {
    /// The group, as name@domain.
    pub group: String,
    /// Its VLAN, from 1 to 4094.
    pub vlan: i32,
}

/// An access point or a switch, or a network of them.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RadiusClient {
    /// Its name in the log.
    pub name: String,
    /// Its address or network, as the pods see it.
    pub ipaddr: String,
    /// A Secret with its shared secret: 16 to 255 letters, digits, "-" and "_".
    pub shared_secret_ref: KeyRef,
}

/// A Secret with a certificate and its key.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RadiusTls {
    /// The Secret.
    pub secret_ref: Named,
    /// The key of the PEM certificate and its chain. The default is tls.crt.
    pub cert_key: Option<String>,
    /// The key of the private key. The default is tls.key.
    pub private_key_key: Option<String>,
    /// The key of the CA, if there is one.
    pub ca_key: Option<String>,
}

impl RadiusTls {
    /// The key of the certificate.
    pub fn cert_key(&self) -> &str {
        self.cert_key.as_deref().unwrap_or("tls.crt")
    }

    /// The key of the private key.
    pub fn private_key_key(&self) -> &str {
        self.private_key_key.as_deref().unwrap_or("tls.key")
    }
}

/// How the servers trust Kanidm.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct KanidmTls {
    /// PEM certificates.
    pub ca_bundle_ref: Option<CaBundleRef>,
}

/// A key of a ConfigMap or a Secret.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct CaBundleRef {
    /// The object's kind. The default is ConfigMap.
    pub kind: Option<BundleKind>,
    /// Its name.
    pub name: String,
    /// The key.
    pub key: String,
}

/// What holds a bundle of CAs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[allow(missing_docs)]
pub enum BundleKind {
    ConfigMap,
    Secret,
}

/// The Service of RADIUS servers.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RadiusService {
    /// ClusterIP, NodePort or LoadBalancer. The default is ClusterIP.
    #[serde(rename = "type")]
    pub type_: Option<String>,
    /// Its UDP port. The default is 1812.
    pub port: Option<i32>,
    /// Cluster or Local. Only with Local do the pods see a client's own address.
    pub external_traffic_policy: Option<String>,
    /// Its annotations.
    pub annotations: Option<Map>,
}

/// The state of RADIUS servers.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RadiusStatus {
    /// The same as the condition Ready.
    pub ready: bool,
    /// The generation that this status describes.
    pub observed_generation: Option<i64>,
    /// Ready, IdentityReady, ConfigurationReady, Available, Exposed and Rotating.
    pub conditions: Vec<Condition>,
    /// Where clients reach the Service: host:port, or *:port for a node port.
    pub endpoint: Option<String>,
    /// The API token that new pods get.
    pub token_id: Option<String>,
    /// When that was issued.
    pub token_issued_at: Option<Time>,
    /// Older tokens, which are revoked once no pod has them.
    pub retiring_token_ids: Vec<String>,
    /// The Secret with the configuration and that token.
    pub config_secret_name: Option<String>,
    /// The Deployment.
    pub deployment_name: Option<String>,
    /// The Service.
    pub service_name: Option<String>,
    /// How many pods there are.
    pub replicas: i32,
    /// How many of them are Ready.
    pub ready_replicas: i32,
}
