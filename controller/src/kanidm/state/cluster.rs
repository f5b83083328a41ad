//! The servers of one Kanidm and what is asked of them: everything that a plan may depend on.

use jiff::{SignedDuration, Timestamp};
use kaniward_api::task::TaskResult;
use kaniward_client::roster::{BackupPlan, Link, Roster};

use super::{node::Node, pin::Pin};
use crate::runtime::conditions::Blocker;

#[derive(Clone, Debug, Default)]
pub struct ClusterState {
    pub now: Timestamp,
    /// The DNS name in the spec.
    pub domain: String,
    pub pin: Pin,
    /// Every server that runs or should, the preferred writer first.
    pub nodes: Vec<Node>,
    /// Those that have a volume or a pod left, and should not run.
    pub idle: Vec<Node>,
    /// The peers elsewhere whose certificates are known.
    pub external: Vec<Link>,
    /// The address of the peer whose domain this cluster joins.
    pub upstream: Option<String>,
    /// The scheduled backups.
    pub backup: Option<BackupPlan>,
    /// What the repository in `spec.bootstrap` has, or why that is not known. It is asked only while no volume has data.
    pub repository: Option<Result<TaskResult, Blocker>>,
    /// Whether the Service is to select a single server.
    pub has_active_routing: bool,
    /// The one that it selects now.
    pub active: Option<String>,
    /// Whether `whenScaled` is `Delete`.
    pub deletes_claims: bool,
    /// The value of `kaniop.rs/reinitialize`.
    pub reinitialize: Option<String>,
    /// The value of `kaniop.rs/domain-uuid`.
    pub chosen_domain: Option<String>,
    /// The value of `kaniop.rs/refresh`.
    pub refresh: Option<String>,
    /// The value of `kaniop.rs/replace-volume`.
    pub replace_volume: Option<String>,
    /// How long a volume may be unavailable before it is replaced unasked, if ever.
    pub replace_volume_after: Option<SignedDuration>,
    /// Why no domain may be pinned.
    pub pin_blocker: Option<Blocker>,
    /// Why no new domain may be started.
    pub bootstrap_blocker: Option<Blocker>,
    /// Why a new pod could not start, so that a working one must stay.
    pub roll_blocker: Option<Blocker>,
    /// What the agents should be told, and its digest. `plan::configure` fills these in.
    pub roster: Roster,
    pub roster_digest: String,
}

impl ClusterState {
    /// The node with this name, if it runs or should.
    pub fn node(&self, name: &str) -> Option<&Node> {
        self.nodes.iter().find(|node| node.name == name)
    }

    /// Whether the Service selects this node alone.
    pub fn is_active(&self, node: &Node) -> bool {
        self.active.as_ref() == Some(&node.name)
    }

    /// The nodes that the spec asks for.
    pub fn wanted(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(|node| node.wanted)
    }

    /// The nodes that run, and those that are only a kept claim.
    pub fn with_volumes(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().chain(self.idle.iter().filter(|node| node.claim.is_some()))
    }

    /// Whether a node holds the data of the pinned domain.
    pub fn is_member(&self, node: &Node) -> bool {
        node.data().is_some_and(|data| Some(&data.domain_uuid) == self.pin.uuid.as_ref())
    }

    /// A member whose volume is not thought to be a copy.
    pub fn is_trusted(&self, node: &Node) -> bool {
        self.is_member(node) && node.suspicion().is_none()
    }

    /// The members that their agents call Ready, the preferred writer first.
    pub fn serving(&self) -> impl Iterator<Item = &Node> {
        let is_serving = |node: &Node| node.reports(|report| report.unready.is_none()) && !node.awaits_seed();
        self.nodes.iter().filter(move |node| self.is_trusted(node) && is_serving(node))
    }

    /// Whether a node may be sent writes. A read-only one keeps them to itself, which is fine only if all do.
    pub fn is_writable(&self, node: &Node) -> bool {
        !node.is_read_only() || self.wanted().all(Node::is_read_only)
    }

    /// The node to send writes to.
    pub fn writer(&self) -> Option<&Node> {
        self.serving().find(|node| self.is_writable(node))
    }

    /// The node to back up: one that takes writes, and if there is a choice, not the writer, which a backup would stall.
    pub fn backup_source(&self) -> Option<&Node> {
        self.serving().filter(|node| node.wanted && self.is_writable(node) && !node.is_agentless()).last()
    }

    /// The nodes whose volumes could not be asked. Each may hold the only copy of the data.
    pub fn silent(&self) -> Vec<&Node> {
        self.nodes.iter().filter(|node| node.database().is_none()).collect()
    }

    /// Whether anything could be lost with the node's volume. In doubt, it could.
    pub fn may_hold_data(&self, node: &Node) -> bool {
        match (&node.report, &node.pod) {
            (Ok(report), _) => report.database.as_ref().map_or(report.has_database, |database| database.holds_data),
            (Err(_), Some(pod)) if pod.ephemeral => pod.started && self.pin.uuid.is_some(),
            (Err(_), _) => true,
        }
    }
}
