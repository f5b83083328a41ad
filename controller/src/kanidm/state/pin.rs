//! The pin: which domain a cluster is, and what must be remembered with that. It is a stored format.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use kaniward_api::version::Minor;
use serde::{Deserialize, Serialize};

/// The identity of the cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pin {
    /// The domain UUID. It is only ever taken from a node that holds data.
    pub uuid: Option<String>,
    pub history: History,
}

/// What must not be forgotten about the pin. Unknown fields are ignored and absent ones default.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct History {
    /// The DNS name of the pinned domain.
    pub domain: Option<String>,
    /// The domain was pinned on storage that goes with its pod, so its loss is no accident.
    pub ephemeral: bool,
    /// The domain was taken from another cluster, which has the passwords.
    pub joined: bool,
    /// The newest version that has opened the domain, and its image.
    pub version: Option<String>,
    pub image: Option<String>,
    /// The groups that take writes and last served the domain.
    pub groups: BTreeSet<String>,
    /// Domains that were given up on request.
    pub retired: Vec<String>,
    /// Digests of passwords that Kanidm refused, and when. Trying them often could lock the account.
    pub refused: BTreeMap<String, Refusal>,
    /// When the admin passwords were lately reset.
    pub resets: Vec<Timestamp>,
    /// Another operator ran the domain first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub takeover: Option<TakeoverRecord>,
    /// Names the last restore. A later one sorts later.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub epoch: Option<String>,
    /// That restore, until a server holds its data.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restore: Option<Restore>,
    /// The last restore that `spec.bootstrap` has caused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bootstrap: Option<Bootstrap>,
    /// When scheduled snapshots were enabled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub snapshots_since: Option<Timestamp>,
}

/// A backup that has been proven, and waits on a server's volume.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Restore {
    pub node: String,
    pub checksum: String,
    pub domain_uuid: String,
    /// What to go back to if it is withdrawn.
    pub earlier_epoch: String,
    /// Its resource has failed or gone.
    pub withdrawn: bool,
}

/// The backup that a Kanidm without data has started from.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Bootstrap {
    /// The epoch that it began.
    pub epoch: String,
    pub backup_id: String,
    pub made_at: Timestamp,
    /// The newer backups that were passed over, each with its damage.
    pub damaged: Vec<String>,
    /// The claim that the data came from instead.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub claim: Option<String>,
}

/// What was running when the servers were taken over from another operator.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TakeoverRecord {
    /// Identities that are older than this may have been that operator's.
    pub at: Timestamp,
    /// The image that was running, with its version for a floating tag.
    pub image: String,
    /// The floating image in the spec, for which `image` stands in.
    pub held: Option<String>,
    /// The size of each group, until the last pod has been replaced.
    pub rolling: Option<BTreeMap<String, i32>>,
    /// Whether the servers replicated under names in the client Service, which was headless.
    pub renames: bool,
}

impl TakeoverRecord {
    /// Whether the servers still go by the names that they were found under.
    pub fn keeps_old_names(&self) -> bool {
        self.renames && self.rolling.is_some()
    }
}

/// How often a password has been refused, and when last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Refusal {
    pub count: u32,
    pub at: Timestamp,
}

impl History {
    /// The bootstrap that began the current epoch, if one did.
    pub fn current_bootstrap(&self) -> Option<&Bootstrap> {
        self.bootstrap.as_ref().filter(|bootstrap| Some(&bootstrap.epoch) == self.epoch.as_ref())
    }

    pub fn minor(&self) -> Option<Minor> {
        Minor::parse(self.version.as_deref()?)
    }
}
