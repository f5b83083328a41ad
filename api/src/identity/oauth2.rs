//! The kind KanidmOAuth2Client.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    common::{DeletionPolicy, KanidmRef, Rotation},
    status::IdentityStatus,
};
use crate::{kanidm::Image, names::Map};

/// The key of the client's name in its Secret.
pub const CLIENT_ID_KEY: &str = "CLIENT_ID";
/// The key of its secret.
pub const CLIENT_SECRET_KEY: &str = "CLIENT_SECRET";
/// The key of the URL that its tokens name as their issuer.
pub const ISSUER_URL_KEY: &str = "ISSUER_URL";

/// The desired state of an OAuth2 client. A field that it never had is left alone.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "kaniop.rs",
    version = "v1beta1",
    kind = "KanidmOAuth2Client",
    plural = "kanidmoauth2clients",
    shortname = "oauth2",
    category = "kaniop",
    namespaced,
    status = "IdentityStatus",
    doc = "An application that logs people in through Kanidm.",
    attr = "allow(missing_docs)",
    printcolumn = r#"{"name": "Kanidm", "type": "string", "jsonPath": ".status.kanidmRef"}"#,
    printcolumn = r#"{"name": "Public", "type": "string", "jsonPath": ".spec.public"}"#,
    printcolumn = r#"{"name": "Secret", "type": "string", "jsonPath": ".status.secretName"}"#,
    printcolumn = r#"{"name": "Ready", "type": "boolean", "jsonPath": ".status.ready"}"#,
    printcolumn = r#"{"name": "Issuer", "type": "string", "jsonPath": ".status.issuerUrl"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct OAuth2ClientSpec {
    /// The Kanidm that holds the entry. It cannot be changed.
    pub kanidm_ref: KanidmRef,
    /// The entry's name. The default is this resource's. Changing it needs renamedFrom.
    pub kanidm_name: Option<String>,
    /// The name that the entry had. It is renamed, and keeps its UUID, credentials and memberships.
    pub renamed_from: Option<String>,
    /// What deleting this resource does to the entry. By default it is deleted only if it was created for it.
    pub deletion_policy: Option<DeletionPolicy>,
    /// The name that is shown.
    pub displayname: String,
    /// What it is for. An empty text removes the description.
    pub description: Option<String>,
    /// The URL to which Kanidm's list of applications links.
    pub origin: String,
    /// Every URL to which a login may return.
    pub redirect_url: Vec<String>,
    /// Whether it cannot keep a secret, and so gets none. The default is false. It cannot be changed.
    pub public: Option<bool>,
    /// Every group that may log in, with the scopes that its members may ask for.
    pub scope_map: Option<Vec<ScopeMapping>>,
    /// Scopes that members of a group get without asking.
    pub sup_scope_map: Option<Vec<ScopeMapping>>,
    /// Every custom claim.
    pub claim_map: Option<Vec<Claim>>,
    /// Whether a redirect URL must match exactly. A new client starts with true.
    pub strict_redirect_url: Option<bool>,
    /// Whether preferred_username is the name rather than the SPN.
    pub prefer_short_username: Option<bool>,
    /// Whether a login may return to localhost. Only for a public client.
    pub allow_localhost_redirect: Option<bool>,
    /// Whether it may log in without PKCE. Only for a confidential client.
    pub allow_insecure_client_disable_pkce: Option<bool>,
    /// Whether tokens are signed with RS256 rather than ES256.
    pub jwt_legacy_crypto_enable: Option<bool>,
    /// Whether people are spared the consent page. Kanidm allows that only for a confidential client.
    pub disable_consent_prompt: Option<bool>,
    /// How many seconds a refresh token lasts. Kanidm's default is 16 hours.
    pub refresh_token_expiry: Option<i64>,
    /// The name of its Secret. The default is this resource's name followed by -kanidm-oauth2-credentials.
    pub secret_name: Option<String>,
    /// Replaces the client secret at intervals.
    pub secret_rotation: Option<Rotation>,
    /// More labels, annotations and keys for the Secret. Kaniward's own win.
    pub secret_template: Option<SecretTemplate>,
    /// More keys for the Secret, with the same values.
    pub secret_key_aliases: Option<SecretKeyAliases>,
    /// The logo.
    pub image: Option<Image>,
}

impl OAuth2ClientSpec {
    /// Whether it has no secret.
    pub fn is_public(&self) -> bool {
        self.public == Some(true)
    }

    /// Its Secret, for the client called `resource`.
    pub fn secret_name(&self, resource: &str) -> String {
        self.secret_name.clone().unwrap_or_else(|| client_secret_name(resource))
    }
}

/// The scopes of one group.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ScopeMapping {
    /// The name or SPN of the group.
    pub group: String,
    /// Its scopes.
    pub scopes: Vec<String>,
}

/// A custom claim.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Claim {
    /// Its name in a token.
    pub name: String,
    /// Its values, by group.
    pub values_map: Vec<ClaimValues>,
    /// How several values are written. The default is array.
    pub join_strategy: Option<JoinStrategy>,
}

/// The values that a claim has for the members of one group.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClaimValues {
    /// The name or SPN of the group.
    pub group: String,
    /// The values.
    pub values: Vec<String>,
}

/// How several values of a claim are written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs)]
pub enum JoinStrategy {
    Csv,
    Ssv,
    #[default]
    Array,
}

/// Additions to a Secret.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SecretTemplate {
    /// Labels.
    pub labels: Option<Map>,
    /// Annotations.
    pub annotations: Option<Map>,
    /// Keys, in whose values $(CLIENT_ID), $(CLIENT_SECRET), $(ISSUER_URL), $(DISCOVERY_URL), $(AUTHORIZATION_URL),
    /// $(TOKEN_URL) and $(USERINFO_URL) are filled in.
    pub data: Option<Map>,
}

/// More keys for a client's Secret.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SecretKeyAliases {
    /// Keys that repeat CLIENT_ID.
    pub client_id: Option<Vec<String>>,
    /// Keys that repeat CLIENT_SECRET.
    pub client_secret: Option<Vec<String>>,
}

/// The default Secret of the client called `resource`.
pub fn client_secret_name(resource: &str) -> String {
    format!("{resource}-kanidm-oauth2-credentials")
}
