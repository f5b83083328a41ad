//! What is written on a resource about its entry.
//!
//! Tenants can edit their own annotations, so the controller signs a record with a key that is kept in
//! Kanidm. It then holds wherever the resource and the domain go: through a restore, or a new CRD.

use std::collections::BTreeSet;

use jiff::Timestamp;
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
    /// What Kaniward has put into the entry.
    #[serde(skip_serializing_if = "Applied::is_empty")]
    pub applied: Applied,
    /// The entry's last change of name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub renamed: Option<Rename>,
    /// The last mail with a link that a person was sent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub invitation: Option<Invitation>,
}

/// What Kaniward has put into an entry, and so may take out again. Each item is noted before it is sent.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Applied {
    /// The optional fields that a spec has set, and that have not been withdrawn. With `members`, all members are ours.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub fields: BTreeSet<String>,
    /// Otherwise these are, each by the end of its UUID, so that one which is renamed stays ours.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub members: BTreeSet<String>,
    /// The tags of our SSH keys.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub ssh_tags: BTreeSet<String>,
    /// The SSH keys that a disabled account had added itself, by tag. It gets them back.
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub suspended_ssh_keys: Map,
    /// The expiry that a disabled account had been given in Kanidm. It gets that back too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suspended_expiry: Option<Timestamp>,
}

impl Applied {
    /// Whether it notes nothing.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// A change of an entry's name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rename {
    /// The name that it had.
    pub from: String,
    /// The name that the record is signed for, which a spec no longer gives once the change is reverted.
    pub to: String,
    /// Whom the digests in `sent` were made for, if that is the resource under an earlier name.
    pub subject: Option<String>,
}

/// A mail with a link for setting credentials.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Invitation {
    /// The resend revision that asked for it.
    pub revision: u32,
    /// When Kanidm was asked.
    pub at: Timestamp,
    /// Whether Kanidm is known to have queued it.
    pub is_queued: bool,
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
