//! The status of an identity. Nothing essential is kept only here: a restore drops it.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::common::{BootstrapDelivery, Purpose};
use crate::kanidm::ImageStatus;

/// The fields of [`IdentityStatus`] that every kind has.
pub const COMMON_STATUS_FIELDS: [&str; 5] = ["observedGeneration", "ready", "kanidmRef", "uuid", "conditions"];

/// The reason why a resource that lost its name to another is not Ready.
pub const NAME_TAKEN: &str = "NameTaken";

/// The reason why a resource is not Ready when Kanidm has refused what it asks for.
pub const KANIDM_ERROR: &str = "KanidmError";

/// The observed state of an entry.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct IdentityStatus {
    /// The generation that this status describes.
    pub observed_generation: Option<i64>,
    /// Whether the entry exists and matches the spec.
    pub ready: bool,
    /// The namespace and name of the Kanidm.
    pub kanidm_ref: String,
    /// The entry's identity in Kanidm.
    pub uuid: Option<String>,
    /// Ready, and the conditions that explain it.
    pub conditions: Vec<Condition>,
    /// Its POSIX id.
    pub gid: Option<i64>,
    /// The Secret with the credential reset link that was last asked for.
    pub reset_link_secret: Option<String>,
    /// Whether the person has a password or a passkey: present or absent.
    pub credential_state: Option<String>,
    /// How far the invitation by mail is.
    pub credential_bootstrap: Option<BootstrapStatus>,
    /// The tags of the SSH public keys that came from the spec.
    pub managed_ssh_public_key_tags: Option<Vec<String>>,
    /// The issuer of the client's tokens.
    pub issuer_url: Option<String>,
    /// The Secret with the client's id and secret.
    pub secret_name: Option<String>,
    /// The logo that was last uploaded.
    pub image: Option<ImageStatus>,
    /// The redirect URLs, as Kanidm has them.
    pub origin: Option<Vec<String>>,
    /// The scope map, as Kanidm has it.
    pub scope_map: Option<Vec<String>>,
    /// The supplementary scope map, as Kanidm has it.
    pub sup_scope_map: Option<Vec<String>>,
    /// The claim map, as Kanidm has it.
    pub claims_map: Option<Vec<String>>,
    /// The Secret with the password.
    pub credentials_secret: Option<String>,
    /// The API tokens that are in Secrets.
    pub api_tokens: Option<Vec<ApiTokenStatus>>,
}

impl IdentityStatus {
    /// Whether the resource was last seen with an entry. Kaniop says so in the same way.
    pub fn has_entry(&self) -> bool {
        self.conditions.iter().any(|condition| condition.type_ == "Exists" && condition.status == "True")
    }

    /// Why it is not Ready, if that is known.
    pub fn cause(&self) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.type_ == "Ready" && condition.status != "True")
    }

    /// Whether Kanidm has refused something that its spec asks for.
    pub fn is_refused(&self) -> bool {
        self.conditions.iter().any(|condition| condition.reason == KANIDM_ERROR)
    }

    /// Whether the resource has lost its name to another.
    pub fn is_beaten(&self) -> bool {
        self.conditions.iter().any(|condition| condition.reason == NAME_TAKEN)
    }
}

/// An API token that is in a Secret.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ApiTokenStatus {
    /// What identifies it in the spec.
    pub label: String,
    /// What it may do.
    pub purpose: Purpose,
    /// When it stops working.
    pub expiry: Option<String>,
    /// The Secret.
    pub secret_name: String,
    /// What identifies it in Kanidm.
    pub token_id: String,
}

/// How far a person's invitation is.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct BootstrapStatus {
    /// pending, tokenIssued, or complete once the person has had a credential.
    pub state: Option<String>,
    /// How the link is sent.
    pub delivery_method: Option<BootstrapDelivery>,
    /// When the last mail was queued.
    pub email_queued_at: Option<String>,
    /// When its link stops working.
    pub token_expires_at: Option<String>,
    /// The value of the annotation kaniop.rs/credential-bootstrap-resend-revision that it was sent for.
    pub last_queued_resend_revision: Option<i64>,
    /// Why none can be sent: MailSenderNotConfigured or MissingEmail.
    pub delivery_error: Option<String>,
}
