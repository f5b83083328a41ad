//! The field types that several specs, or a spec and the status, share.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The Kanidm that holds the entry.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct KanidmRef {
    /// Its name.
    pub name: String,
    /// Its namespace. The default is this resource's.
    pub namespace: Option<String>,
}

/// What becomes of an entry when its resource is deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[allow(missing_docs)]
pub enum DeletionPolicy {
    Delete,
    Retain,
}

/// The POSIX side of an account.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct PosixAccount {
    /// The user and group id. By default Kanidm picks one.
    pub gidnumber: Option<i64>,
    /// The login shell.
    pub loginshell: Option<String>,
}

/// Replacing a credential at intervals.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Rotation {
    /// Turns it on. The default is false.
    pub enabled: Option<bool>,
    /// The interval. The default is 90.
    pub period_days: Option<i64>,
}

impl Rotation {
    /// The interval in days, if rotation is on.
    pub fn days(self) -> Option<i64> {
        (self.enabled == Some(true)).then(|| self.period_days.unwrap_or(90))
    }
}

/// What an API token may do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs)]
pub enum Purpose {
    #[default]
    Readonly,
    Readwrite,
}

/// How a new person gets the link for setting their credentials.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs)]
pub enum BootstrapDelivery {
    Event,
    Email,
}
