//! What the controller tells every agent about the cluster. Agents of older releases read it too.

use kaniward_certs::digest;
use serde::{Deserialize, Serialize};

/// Every server of one Kanidm, and its peers elsewhere.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Roster {
    /// The servers, with the preferred writer first.
    pub nodes: Vec<Entry>,
    /// The peers outside this Kanidm.
    pub external: Vec<Link>,
    /// Names the last restore. Data from before it must reach neither clients nor peers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub epoch: Option<String>,
    /// The scheduled backups.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backup: Option<BackupPlan>,
}

/// When to back up, and how many files to keep.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BackupPlan {
    /// In cron's form.
    pub schedule: String,
    /// How many to keep.
    pub versions: usize,
    /// The zone of the schedule, if that is not UTC.
    #[serde(default, rename = "timeZone", skip_serializing_if = "Option::is_none")]
    pub time_zone: Option<String>,
}

/// One server.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Entry {
    /// The name of its pod.
    pub pod: String,
    /// Its HTTPS host and port.
    pub https: String,
    /// Its replication host and port.
    pub replication: String,
    /// Its replication certificate, as base64url DER, once that is known.
    pub certificate: Option<String>,
    /// Whether it only pulls, so that what is written on it stays there.
    pub read_only: bool,
    /// Whether it should stop serving and hand its changes over.
    pub leaving: bool,
    /// The uid of its claim.
    pub claim: Option<String>,
}

/// A replication agreement, as one side sees it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Link {
    /// The peer's replication host and port.
    pub address: String,
    /// The peer's certificate, as base64url DER.
    pub certificate: String,
    /// Whether this side pulls from the peer.
    pub pulls: bool,
    /// Whether the peer may pull from this side.
    pub supplies: bool,
}

impl Entry {
    /// How the other servers link to it. It may pull from any of them, a read-only one included,
    /// so that the last copy of the data can refill the rest wherever it is.
    pub fn link(&self) -> Option<Link> {
        let certificate = self.certificate.clone()?;
        Some(Link { address: self.replication.clone(), certificate, pulls: !self.read_only, supplies: true })
    }
}

impl Roster {
    /// The entry of a pod.
    pub fn entry(&self, pod: &str) -> Option<&Entry> {
        self.nodes.iter().find(|entry| entry.pod == pod)
    }

    /// The peers of a pod, in an order that a change of preferred writer does not alter.
    pub fn links(&self, pod: &str) -> Vec<Link> {
        let local = self.nodes.iter().filter(|entry| entry.pod != pod).filter_map(Entry::link);
        let mut links: Vec<_> = local.chain(self.external.iter().cloned()).collect();
        links.sort_by(|a, b| a.address.cmp(&b.address));
        links
    }

    /// A digest of all that a pod's server reads at start: its own settings, and its peers.
    pub fn config_digest(&self, pod: &str, settings: &str) -> String {
        let describe = |link: Link| format!("{} {} {} {}", link.address, link.certificate, link.pulls, link.supplies);
        digest([settings.to_owned()].into_iter().chain(self.links(pod).into_iter().map(describe)))
    }
}
