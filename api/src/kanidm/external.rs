//! A server that runs somewhere else.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How to reach a server that Kaniward does not run.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct External {
    /// The https URL of one server, such as https://idm1.example.com:8443. No redirect is followed.
    pub url: String,
    /// A read-write API token of a service account in idm_admins and idm_recycle_bin_admins. The default key is token.
    pub token_secret_ref: SecretKey,
    /// PEM certificates to trust beside the public CAs. The default key is ca.crt.
    pub ca_secret_ref: Option<SecretKey>,
}

/// One key of a Secret in the same namespace.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct SecretKey {
    /// The name of the Secret.
    pub name: String,
    /// The key.
    pub key: Option<String>,
}

impl External {
    /// The Secret and the key of the token.
    pub fn token(&self) -> (&str, &str) {
        (&self.token_secret_ref.name, self.token_secret_ref.key.as_deref().unwrap_or("token"))
    }

    /// The Secret and the key of the CA.
    pub fn authority(&self) -> Option<(&str, &str)> {
        self.ca_secret_ref.as_ref().map(|secret| (secret.name.as_str(), secret.key.as_deref().unwrap_or("ca.crt")))
    }
}
