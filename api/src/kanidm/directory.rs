//! What a Kanidm says about its directory: how identities are treated, and the settings of the domain.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::decode;

/// How changes to identities reach the directory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct IdentityPolicy {
    /// With Withdraw, a field that Kaniward set and a spec no longer has goes back to Kanidm's default. The default,
    /// Leave, changes nothing.
    pub omitted_fields: Option<OmittedFields>,
    /// Limits how many entries are deleted. The rest stay usable until someone confirms their deletion.
    pub deletion_brake: Option<DeletionBrake>,
}

impl IdentityPolicy {
    /// Reads the JSON of a Kanidm's spec, the rest of which need not decode.
    pub fn of(spec: &Value) -> Self {
        decode(spec, "identityPolicy").unwrap_or_default()
    }

    /// Whether a field that leaves a spec leaves the entry too.
    pub fn withdraws(&self) -> bool {
        self.omitted_fields == Some(OmittedFields::Withdraw)
    }
}

/// What happens to a field that leaves a spec.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[allow(missing_docs)]
pub enum OmittedFields {
    Leave,
    Withdraw,
}

/// A limit on deletions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DeletionBrake {
    /// The most entries that are deleted in one window. With 0, every deletion must be confirmed.
    pub count: i32,
    /// The length of the window. The default is 60.
    pub window_minutes: Option<i32>,
}

impl DeletionBrake {
    /// The length of the window.
    pub fn window(self) -> jiff::SignedDuration {
        jiff::SignedDuration::from_mins(self.window_minutes.unwrap_or(60).into())
    }
}

/// The settings of the domain. One that was never given is left alone.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DomainSettings {
    /// The LDAP base DN, such as dc=example,dc=com. The default follows the domain. A change restarts each server.
    pub ldap_base_dn: Option<String>,
    /// Whether people can bind to LDAP with their POSIX password. Kanidm's default is true.
    pub allow_posix_password_bind: Option<bool>,
    /// Whether people can have a reset link mailed to them from the login page. Kanidm's default is false.
    pub allow_account_recovery: Option<bool>,
    /// Passwords to refuse beside those that Kanidm comes with. One that leaves this list is allowed again.
    pub password_badlist: Option<Vec<String>>,
}
