//! The kind KanidmServiceAccount.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    common::{DeletionPolicy, KanidmRef, PosixAccount, Purpose, Rotation},
    status::IdentityStatus,
};
use crate::names::Map;

/// The desired state of a service account. A field that it never had is left alone.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "kaniop.rs",
    version = "v1beta1",
    kind = "KanidmServiceAccount",
    plural = "kanidmserviceaccounts",
    shortname = "kanidmsa",
    category = "kaniop",
    namespaced,
    status = "IdentityStatus",
    doc = "The account of a program in Kanidm.",
    attr = "allow(missing_docs)",
    printcolumn = r#"{"name": "Kanidm", "type": "string", "jsonPath": ".status.kanidmRef"}"#,
    printcolumn = r#"{"name": "GID", "type": "integer", "jsonPath": ".status.gid"}"#,
    printcolumn = r#"{"name": "Valid", "type": "string", "jsonPath": ".status.conditions[?(@.type == 'Valid')].status"}"#,
    printcolumn = r#"{"name": "Ready", "type": "boolean", "jsonPath": ".status.ready"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct ServiceAccountSpec {
    /// The Kanidm that holds the entry. It cannot be changed.
    pub kanidm_ref: KanidmRef,
    /// The entry's name. The default is this resource's. Changing it needs renamedFrom.
    pub kanidm_name: Option<String>,
    /// The name that the entry had. It is renamed, and keeps its UUID, credentials and memberships.
    pub renamed_from: Option<String>,
    /// What deleting this resource does to the entry. By default it is deleted only if it was created for it.
    pub deletion_policy: Option<DeletionPolicy>,
    /// What the account is.
    pub service_account_attributes: ServiceAccountAttributes,
    /// Makes it a POSIX account, even if empty.
    pub posix_attributes: Option<PosixAccount>,
    /// Locks the account and takes its SSH keys away, for as long as this is true.
    pub disabled: Option<bool>,
    /// SSH public keys, by tag. Keys that were added in Kanidm under other tags stay.
    pub ssh_public_keys: Option<Map>,
    /// All its API tokens; any other is revoked. Omitting it deletes their Secrets.
    pub api_tokens: Option<Vec<ApiToken>>,
    /// Whether Kanidm makes it a password, which is kept in a Secret. The default is false.
    pub generate_credentials: Option<bool>,
    /// Replaces that password at intervals.
    pub credentials_rotation: Option<Rotation>,
    /// Replaces the API tokens at intervals.
    pub api_token_rotation: Option<Rotation>,
}

/// What a service account is.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ServiceAccountAttributes {
    /// The name that is shown.
    pub displayname: String,
    /// The name or SPN of its manager. For Kaniward to set its validity and credentials, that must be idm_admin or a
    /// group that idm_admin is in.
    pub entry_managed_by: String,
    /// Mail addresses, the primary one first.
    pub mail: Option<Vec<String>>,
    /// When the account starts to work, as an RFC 3339 time.
    pub account_valid_from: Option<String>,
    /// When it stops working, as an RFC 3339 time.
    pub account_expire: Option<String>,
}

/// An API token. Any change but one of ldap issues a new one.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ApiToken {
    /// What identifies it.
    pub label: String,
    /// What it may do. The default is readonly.
    pub purpose: Option<Purpose>,
    /// When it stops working, as an RFC 3339 time. The default is never.
    pub expiry: Option<String>,
    /// The Secret that holds it. The default is this resource's name, the label and api-token, joined by hyphens.
    pub secret_name: Option<String>,
    /// Adds the keys url, baseDn, bindDn and ca.crt to that Secret, even if empty. The token is the bind password.
    pub ldap: Option<LdapBind>,
}

/// How an application reaches LDAP.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LdapBind {
    /// The ldaps:// URL. The default host is the Service if the certificate is for that, and otherwise the origin's.
    pub url: Option<String>,
}

impl ApiToken {
    /// Its Secret, for the account called `resource`.
    pub fn secret_name(&self, resource: &str) -> String {
        self.secret_name.clone().unwrap_or_else(|| format!("{resource}-{}-api-token", self.label))
    }
}

/// The Secret with the password of the account called `resource`.
pub fn password_secret_name(resource: &str) -> String {
    format!("{resource}-kanidm-service-account-credentials")
}
