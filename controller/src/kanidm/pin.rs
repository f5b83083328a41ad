//! The record of which domain a cluster is, kept in a Secret that the Kanidm owns.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kaniward_api::{layout::PIN_FILE, version::Minor};
use serde::{Deserialize, Serialize};

use super::{Pass, children::Ownership, secrets, takeover::Takeover};
use crate::runtime::{Error, kube::Mode};

const HISTORY_KEY: &str = "history.json";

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
    /// Kaniop ran the domain first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub takeover: Option<Takeover>,
    /// Names the last restore. A later one sorts later.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub epoch: Option<String>,
    /// That restore, until a server holds its data.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restore: Option<Restore>,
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

/// How often a password has been refused, and when last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Refusal {
    pub count: u32,
    pub at: Timestamp,
}

impl History {
    pub fn minor(&self) -> Option<Minor> {
        Minor::parse(self.version.as_deref()?)
    }
}

/// The pin, with the Secret that it was read from.
pub struct StoredPin {
    pub pin: Pin,
    secret: Option<Secret>,
}

impl StoredPin {
    pub async fn fetch(pass: &Pass<'_>) -> Result<Self, Error> {
        Self::read(pass, super::observe::secret(pass, pass.kanidm.names().domain_secret()).await?)
    }

    pub fn read(pass: &Pass<'_>, secret: Option<Secret>) -> Result<Self, Error> {
        // One that awaits garbage collection speaks of volumes that may be gone.
        let is_current = |secret: &&Secret| {
            matches!(Ownership::of(&secret.metadata, pass.kanidm), Ownership::Ours | Ownership::Orphan)
        };
        let current = secret.as_ref().filter(is_current);
        let history =
            secrets::bytes(current, HISTORY_KEY).map(serde_json::from_slice).transpose().map_err(|error| {
                Error::Precondition(format!(
                    "{HISTORY_KEY} in Secret {} is damaged: {error}",
                    pass.kanidm.names().domain_secret()
                ))
            })?;
        let uuid = secrets::text(current, PIN_FILE).filter(|uuid| !uuid.is_empty());
        Ok(Self { pin: Pin { uuid, history: history.unwrap_or_default() }, secret })
    }

    /// Stores `pin`, unless the Secret has changed since it was read.
    pub async fn write(&mut self, pass: &Pass<'_>, pin: Pin) -> Result<(), Error> {
        let data =
            [(PIN_FILE, pin.uuid.clone().unwrap_or_default()), (HISTORY_KEY, serde_json::to_string(&pin.history)?)];
        let secret = secrets::labelled(pass.kanidm, pass.kanidm.names().domain_secret(), "domain-pin", data);
        let secret = secrets::owned(pass.kanidm, secret, self.secret.as_ref())?;
        self.secret = Some(pass.kube.put(&pass.kube.api(pass.namespace), &secret, Mode::Real).await?);
        self.pin = pin;
        Ok(())
    }

    /// Takes over a Secret that a restore left without an owner, or that a deleted Kanidm left.
    pub async fn adopt(&mut self, pass: &Pass<'_>) -> Result<(), Error> {
        match &self.secret {
            Some(secret) if Ownership::of(&secret.metadata, pass.kanidm) != Ownership::Ours => {
                self.write(pass, self.pin.clone()).await
            }
            _ => Ok(()),
        }
    }
}
