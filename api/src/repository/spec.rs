//! KanidmBackupRepository: a bucket, and the credentials and keys for it.

use std::{fmt, time::Duration};

use k8s_openapi::{
    api::core::v1::{EnvVar, LocalObjectReference},
    apimachinery::pkg::apis::meta::v1::{Condition, Time},
};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::parse_age;
use crate::backup::Named;

/// Where backups are kept, and how. Set exactly one of s3, gcs and azure.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "kaniop.rs",
    version = "v1alpha1",
    kind = "KanidmBackupRepository",
    plural = "kanidmbackuprepositories",
    shortname = "kbr",
    category = "kaniop",
    namespaced,
    status = "RepositoryStatus",
    doc = "A bucket for backups. Deleting this resource erases nothing in it.",
    attr = "allow(missing_docs)",
    printcolumn = r#"{"name": "Location", "type": "string", "jsonPath": ".status.location"}"#,
    printcolumn = r#"{"name": "Ready", "type": "string", "jsonPath": ".status.conditions[?(@.type=='Ready')].status"}"#,
    printcolumn = r#"{"name": "Reason", "type": "string", "jsonPath": ".status.conditions[?(@.type=='Ready')].reason"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct RepositorySpec {
    /// A bucket in S3, or in a store with its API.
    pub s3: Option<S3>,
    /// A bucket in Google Cloud Storage.
    pub gcs: Option<Gcs>,
    /// A container in Azure Blob Storage.
    pub azure: Option<Azure>,
    /// Who writes, reads and deletes.
    pub authentication: Authentication,
    /// How backups are encrypted. The default is not at all.
    pub encryption: Option<Encryption>,
    /// Limits on transfers.
    pub limits: Option<Limits>,
    /// Variables for the pods that reach the store, such as HTTPS_PROXY.
    pub env: Option<Vec<EnvVar>>,
    /// Secrets with which those pods pull Kaniward's image.
    pub image_pull_secrets: Option<Vec<LocalObjectReference>>,
    /// Labels and annotations for those pods. Where a Kanidm sets the same key, that counts.
    pub pod_metadata: Option<crate::PodMetadata>,
}

/// A bucket in S3.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct S3 {
    /// Its name.
    pub bucket: String,
    /// The folder in it. The default is its root.
    pub prefix: Option<String>,
    /// The store's URL, without the bucket. The default is AWS's for the region.
    pub endpoint: Option<String>,
    /// Its region. The default is us-east-1.
    pub region: Option<String>,
    /// Name the bucket in the path rather than in the host. Most stores outside a cloud need that.
    pub force_path_style: Option<bool>,
    /// Allow an http:// endpoint.
    pub insecure: Option<bool>,
    /// A ConfigMap with PEM certificates to trust, beside the public CAs.
    pub ca_bundle_ref: Option<KeyRef>,
}

/// A bucket in Google Cloud Storage.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Gcs {
    /// Its name.
    pub bucket: String,
    /// The folder in it. The default is its root.
    pub prefix: Option<String>,
}

/// A container in Azure Blob Storage.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Azure {
    /// The storage account.
    pub account: String,
    /// The container.
    pub container: String,
    /// The folder in it. The default is its root.
    pub prefix: Option<String>,
    /// The account's https:// URL. The default is that in the public cloud.
    pub endpoint: Option<String>,
}

/// One key of an object in the same namespace.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct KeyRef {
    /// The object's name.
    pub name: String,
    /// The key.
    pub key: String,
}

/// The credentials of each role. They may all be the same.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct Authentication {
    /// It puts objects.
    pub writer: Credentials,
    /// It lists and gets them.
    pub reader: Credentials,
    /// It deletes them. Without one, nothing is pruned.
    pub deleter: Option<Credentials>,
}

/// What something is done to the store as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Role {
    Writer,
    Reader,
    Deleter,
}

impl Role {
    /// Every role.
    pub const ALL: [Self; 3] = [Self::Writer, Self::Reader, Self::Deleter];
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Writer => "writer",
            Self::Reader => "reader",
            Self::Deleter => "deleter",
        })
    }
}

/// The credentials of one role. Set exactly one.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Credentials {
    /// A Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, with GOOGLE_SERVICE_ACCOUNT_KEY, or with
    /// AZURE_STORAGE_ACCOUNT_KEY or AZURE_STORAGE_SAS_TOKEN.
    pub secret_ref: Option<Named>,
    /// The identity that the cloud gives a ServiceAccount.
    pub workload_identity: Option<WorkloadIdentity>,
}

/// The identity that the cloud gives a ServiceAccount.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WorkloadIdentity {
    /// The ServiceAccount, which must be the same for every role. The default is that of the namespace.
    pub service_account_name: Option<String>,
    /// For S3: mount a token for this audience, rather than use one that the platform injects.
    pub audience: Option<String>,
    /// For S3: the role to assume with the token, rather than the one that the platform injects.
    pub role_arn: Option<String>,
    /// Allow asking the node's metadata address for credentials. GKE needs that.
    pub use_metadata_server: Option<bool>,
}

/// How backups are encrypted.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Encryption {
    /// With providerManaged and providerKms, S3 encrypts. With clientSide and age, Kaniward does.
    pub mode: EncryptionMode,
    /// For providerKms: the KMS key.
    pub key_id: Option<String>,
    /// For clientSide: a Secret with 32 bytes, or their base64, under encryption-key.
    pub key_ref: Option<Named>,
    /// For age: the public keys. Each can open every backup.
    pub recipients: Option<Vec<String>>,
    /// Secrets whose values are age identities or earlier master keys. They are used only to read, and may be absent
    /// until a restore needs them.
    pub decryption_key_refs: Option<Vec<Named>>,
}

/// Who encrypts, and with what.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[allow(missing_docs)]
pub enum EncryptionMode {
    ProviderManaged,
    ProviderKms,
    ClientSide,
    Age,
}

/// Limits on transfers.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Limits {
    /// The highest average rate of an upload. The default is no limit.
    pub max_upload_bytes_per_second: Option<i64>,
    /// The highest average rate of a download. The default is no limit.
    pub max_download_bytes_per_second: Option<i64>,
    /// How many parts of 8 MiB are uploaded at once. The default is 4.
    pub max_concurrent_parts: Option<i32>,
    /// How long the backup from before a restore is kept at least, such as 45d. The default is 720h.
    pub safety_backup_min_retention: Option<String>,
}

/// What the last check of the store found.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RepositoryStatus {
    /// The generation that this status describes.
    pub observed_generation: Option<i64>,
    /// Ready and Prunable.
    pub conditions: Vec<Condition>,
    /// The bucket and the prefix, as a URL.
    pub location: Option<String>,
    /// When the last check ended.
    pub last_check_time: Option<Time>,
}

impl RepositorySpec {
    /// The folder in the bucket, without slashes around it.
    pub fn prefix(&self) -> &str {
        let s3 = self.s3.as_ref().map(|s3| &s3.prefix);
        let gcs = self.gcs.as_ref().map(|gcs| &gcs.prefix);
        let azure = self.azure.as_ref().map(|azure| &azure.prefix);
        s3.or(gcs).or(azure).and_then(Option::as_deref).unwrap_or_default().trim_matches('/')
    }

    /// The bucket and the prefix, as a URL.
    pub fn location(&self) -> String {
        let s3 = self.s3.as_ref().map(|s3| format!("s3://{}", s3.bucket));
        let gcs = self.gcs.as_ref().map(|gcs| format!("gs://{}", gcs.bucket));
        let azure = self.azure.as_ref().map(|azure| format!("az://{}", azure.container));
        format!("{}/{}", s3.or(gcs).or(azure).unwrap_or_default(), self.prefix())
    }

    /// The credentials of a role, if it has any.
    pub fn credentials(&self, role: Role) -> Option<&Credentials> {
        match role {
            Role::Writer => Some(&self.authentication.writer),
            Role::Reader => Some(&self.authentication.reader),
            Role::Deleter => self.authentication.deleter.as_ref(),
        }
    }

    /// The workload identity of a role, if it has one.
    pub fn workload_identity(&self, role: Role) -> Option<&WorkloadIdentity> {
        self.credentials(role)?.workload_identity.as_ref()
    }

    /// The Secret with the credentials of a role, if it has one.
    pub fn credentials_secret(&self, role: Role) -> Option<&str> {
        Some(&self.credentials(role)?.secret_ref.as_ref()?.name)
    }

    /// The Secret with the master key for new backups, if there is one.
    pub fn key_secret(&self) -> Option<&str> {
        Some(&self.encryption.as_ref()?.key_ref.as_ref()?.name)
    }

    /// The Secrets with keys that are used only to read.
    pub fn decryption_secrets(&self) -> impl Iterator<Item = &str> {
        let named = self.encryption.iter().flat_map(|encryption| encryption.decryption_key_refs.iter().flatten());
        named.map(|secret| secret.name.as_str())
    }

    /// Every Secret that it names.
    pub fn secrets(&self) -> impl Iterator<Item = &str> {
        let credentials = Role::ALL.into_iter().filter_map(|role| self.credentials_secret(role));
        credentials.chain(self.key_secret()).chain(self.decryption_secrets())
    }

    /// Where its own CAs are, if it has any.
    pub fn ca_bundle(&self) -> Option<&KeyRef> {
        self.s3.as_ref()?.ca_bundle_ref.as_ref()
    }

    /// How many parts are uploaded at once.
    pub fn concurrent_parts(&self) -> usize {
        let set = self.limits.as_ref().and_then(|limits| limits.max_concurrent_parts);
        set.and_then(|parts| parts.try_into().ok()).unwrap_or(4).max(1)
    }

    /// How long the backup from before a restore is kept at least.
    pub fn safety_retention(&self) -> Duration {
        let set = self.limits.as_ref().and_then(|limits| limits.safety_backup_min_retention.as_deref());
        set.and_then(parse_age).unwrap_or(Duration::from_hours(720))
    }
}
