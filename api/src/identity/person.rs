//! The kind KanidmPersonAccount.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    common::{BootstrapDelivery, DeletionPolicy, KanidmRef, PosixAccount},
    status::IdentityStatus,
};
use crate::names::Map;

/// The desired state of a person. A field that it never had is left alone.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "kaniop.rs",
    version = "v1beta1",
    kind = "KanidmPersonAccount",
    plural = "kanidmpersonaccounts",
    shortname = "person",
    category = "kaniop",
    namespaced,
    status = "IdentityStatus",
    doc = "The account of a person in Kanidm.",
    attr = "allow(missing_docs)",
    printcolumn = r#"{"name": "Kanidm", "type": "string", "jsonPath": ".status.kanidmRef"}"#,
    printcolumn = r#"{"name": "GID", "type": "integer", "jsonPath": ".status.gid"}"#,
    printcolumn = r#"{"name": "Valid", "type": "string", "jsonPath": ".status.conditions[?(@.type == 'Valid')].status"}"#,
    printcolumn = r#"{"name": "Ready", "type": "boolean", "jsonPath": ".status.ready"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct PersonSpec {
    /// The Kanidm that holds the entry. It cannot be changed.
    pub kanidm_ref: KanidmRef,
    /// The entry's name. The default is this resource's. Changing it needs renamedFrom.
    pub kanidm_name: Option<String>,
    /// The name that the entry had. It is renamed, and keeps its UUID, credentials and memberships.
    pub renamed_from: Option<String>,
    /// What deleting this resource does to the entry. By default it is deleted only if it was created for it.
    pub deletion_policy: Option<DeletionPolicy>,
    /// Who the person is.
    pub person_attributes: PersonAttributes,
    /// Makes it a POSIX account, even if empty.
    pub posix_attributes: Option<PosixAccount>,
    /// Locks the account and takes its SSH keys away, for as long as this is true.
    pub disabled: Option<bool>,
    /// SSH public keys, by tag. Keys that were added in Kanidm under other tags stay.
    pub ssh_public_keys: Option<Map>,
    /// With email, Kanidm mails a person who has no credential a link to set one. The default, event, sends nothing.
    pub credential_bootstrap_delivery: Option<BootstrapDelivery>,
    /// How many seconds a credential reset link lasts. The default is 3600, and Kanidm keeps it within 300 to 86400.
    pub credentials_token_ttl: Option<i64>,
    /// A Secret key with the password, which is set whenever that value changes.
    pub password_secret_ref: Option<SecretKeyRef>,
    /// The same for the POSIX password. It needs posixAttributes.
    pub posix_password_secret_ref: Option<SecretKeyRef>,
}

impl PersonSpec {
    /// How many seconds a credential reset link lasts.
    pub fn link_seconds(&self) -> i64 {
        self.credentials_token_ttl.unwrap_or(3600)
    }
}

/// Who a person is.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PersonAttributes {
    /// The name that is shown.
    pub displayname: String,
    /// The name in official documents.
    pub legalname: Option<String>,
    /// Mail addresses, the primary one first.
    pub mail: Option<Vec<String>>,
    /// When the account starts to work, as an RFC 3339 time.
    pub account_valid_from: Option<String>,
    /// When it stops working, as an RFC 3339 time.
    pub account_expire: Option<String>,
}

/// One key of a Secret in the same namespace.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SecretKeyRef {
    /// The name of the Secret.
    pub name: String,
    /// The key. The default is password.
    pub key: Option<String>,
}
