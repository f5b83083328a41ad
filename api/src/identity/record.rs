//! What is written on a resource about its entry.
//!
//! Tenants can edit their own annotations, so the controller signs a record with a key that is kept in
//! Kanidm. It then holds wherever the resource and the domain go: through a restore, or a new CRD.

use serde::{Deserialize, Serialize};

use crate::names::Map;

/// Which entry is a resource's own. Unknown fields are ignored and absent ones default.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Record {
    /// The entry. It is absent while one is being made whose UUID only Kanidm can choose.
    pub uuid: Option<String>,
    /// Whether the entry was made for the resource, rather than found.
    pub created: bool,
    /// The uid of the resource when this was written.
    pub uid: String,
    /// Whether `revive: "false"` was already on the resource while it had this entry. If so, the annotation was about
    /// an earlier entry, and does not apply to this one.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub declined: bool,
    /// Whether the record was rebuilt from the list of owners in Kanidm, and `sent` has yet to be. Until then, a password
    /// that the account has is taken for the result of the one in its Secret.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub recovered: bool,
    /// Keyed digests of values that were sent and cannot be read back, such as passwords.
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub sent: Map,
}

impl Record {
    /// Its JSON and its signature, which a space separates.
    pub fn split(text: &str) -> Option<(&str, &str)> {
        text.rsplit_once(' ')
    }

    /// Reads a record without checking its signature. It may be forged, so use it for a warning and nothing more.
    pub fn unverified(text: &str) -> Option<Self> {
        serde_json::from_str(Self::split(text)?.0).ok()
    }
}
