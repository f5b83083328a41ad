//! The kind KanidmGroup.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    common::{DeletionPolicy, KanidmRef},
    status::IdentityStatus,
};

/// The desired state of a group. A field that it never had is left alone.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "kaniop.rs",
    version = "v1beta1",
    kind = "KanidmGroup",
    plural = "kanidmgroups",
    shortname = "kg",
    category = "kaniop",
    namespaced,
    status = "IdentityStatus",
    doc = "A group in Kanidm.",
    attr = "allow(missing_docs)",
    printcolumn = r#"{"name": "Kanidm", "type": "string", "jsonPath": ".status.kanidmRef"}"#,
    printcolumn = r#"{"name": "ManagedBy", "type": "string", "jsonPath": ".spec.entryManagedBy"}"#,
    printcolumn = r#"{"name": "GID", "type": "integer", "jsonPath": ".status.gid"}"#,
    printcolumn = r#"{"name": "Ready", "type": "boolean", "jsonPath": ".status.ready"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct GroupSpec {
    /// The Kanidm that holds the entry. It cannot be changed.
    pub kanidm_ref: KanidmRef,
    /// The entry's name. The default is this resource's. Changing it needs renamedFrom.
    pub kanidm_name: Option<String>,
    /// The name that the entry had. It is renamed, and keeps its UUID, credentials and memberships.
    pub renamed_from: Option<String>,
    /// What deleting this resource does to the entry. By default it is deleted only if it was created for it.
    pub deletion_policy: Option<DeletionPolicy>,
    /// What it is for. An empty text removes the description.
    pub description: Option<String>,
    /// The name or SPN of the group or account that may edit its members.
    pub entry_managed_by: Option<String>,
    /// The names or SPNs of its members. Any other is removed, unless membersPolicy is Additive.
    pub members: Option<Vec<String>>,
    /// With Additive, members that were added in Kanidm stay, and only those that leave members go. The default is Exact.
    pub members_policy: Option<MembersPolicy>,
    /// Mail addresses, the primary one first.
    pub mail: Option<Vec<String>>,
    /// Makes it a POSIX group, even if empty.
    pub posix_attributes: Option<PosixGroup>,
    /// Rules for its members' accounts. A key that is omitted here goes back to Kanidm's default for this group.
    pub account_policy: Option<AccountPolicy>,
}

impl GroupSpec {
    /// Whether it may have members that it does not list.
    pub fn is_additive(&self) -> bool {
        self.members_policy == Some(MembersPolicy::Additive)
    }
}

/// The most members that an additive group may list. Each is noted in an annotation, which has room for 256 KiB.
pub const MAX_ADDITIVE_MEMBERS: usize = 5000;

/// What happens to members that a group does not list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[allow(missing_docs)]
pub enum MembersPolicy {
    Exact,
    Additive,
}

/// The POSIX side of a group.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PosixGroup {
    /// The group id. By default Kanidm picks one.
    pub gidnumber: Option<i64>,
}

/// Rules for accounts. Of those that apply to an account, Kanidm takes the strictest.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AccountPolicy {
    /// How many seconds a session lasts.
    pub auth_session_expiry: Option<i64>,
    /// How many seconds a session may write after a login; at most 3600.
    pub privilege_expiry: Option<i64>,
    /// The weakest credential that is allowed.
    pub credential_type_minimum: Option<CredentialType>,
    /// The shortest password that is allowed.
    pub password_minimum_length: Option<i64>,
    /// The most entries that a search may return.
    pub limit_search_max_results: Option<i64>,
    /// The most entries that a search may test.
    pub limit_search_max_filter_test: Option<i64>,
    /// The CAs that must attest passkeys, as the JSON that Kanidm's fido-mds-tool writes.
    pub webauthn_attestation_ca_list: Option<String>,
    /// Whether the primary password may stand in for the POSIX and LDAP one.
    pub allow_primary_cred_fallback: Option<bool>,
}

/// A strength of credential.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum CredentialType {
    Any,
    Mfa,
    Passkey,
    AttestedPasskey,
}
