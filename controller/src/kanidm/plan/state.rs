//! Everything that a decision may depend on.

use jiff::{SignedDuration, Timestamp};
use kaniward_api::{
    kanidm::Role,
    version::{Minor, RELOAD_NEEDS_DNS_SINCE},
};
use kaniward_client::{
    agent::{Database, Report},
    roster::{BackupPlan, Link, Roster},
};

use super::{Blocker, roster, scale};
use crate::kanidm::pin::Pin;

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
    /// Why no domain may be pinned.
    pub pin_blocker: Option<Blocker>,
    /// Why no new domain may be started.
    pub birth_blocker: Option<Blocker>,
    /// Why a new pod could not start, so that a working one must stay.
    pub roll_blocker: Option<Blocker>,
    /// What the agents should be told, and its digest. [`ClusterState::complete`] works these out.
    pub roster: Roster,
    pub roster_digest: String,
}

/// One server.
#[derive(Clone, Debug)]
pub struct Node {
    /// The name of its pod.
    pub name: String,
    pub group: String,
    pub ordinal: i32,
    pub role: Role,
    /// Whether the spec asks for it. If not, it is on its way out.
    pub wanted: bool,
    /// Whether it has a pod, or its StatefulSet would make one.
    pub counted: bool,
    pub pod: Option<Pod>,
    pub claim: Option<Claim>,
    /// What its agent says, or why it could not be asked.
    pub report: Result<Report, String>,
    /// Its name in the cluster's DNS.
    pub pod_host: String,
    /// The name under which it replicates.
    pub host: String,
    /// The replication certificate that it reports.
    pub certificate: Option<PeerCertificate>,
    /// The one in its Secret.
    pub published: Option<PeerCertificate>,
    /// Its `server.toml`, without peers.
    pub settings: String,
    /// A digest of the configuration that it should run. [`ClusterState::complete`] works it out.
    pub config: String,
}

#[derive(Clone, Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts")]
pub struct Pod {
    pub uid: String,
    /// The server's image.
    pub image: String,
    pub ready: bool,
    /// How long it has not been Ready.
    pub unready_for: SignedDuration,
    /// How long its server container has been running.
    pub running_for: SignedDuration,
    /// Ready for `minReadySeconds`.
    pub available: bool,
    pub terminating: bool,
    /// Its StatefulSet would now make a different one.
    pub outdated: bool,
    /// Its data volume goes with it.
    pub ephemeral: bool,
    /// So does its claim, which someone has deleted.
    pub doomed: bool,
    /// Kaniop made it, so it has no agent.
    pub inherited: bool,
    /// Its server container has run at some time.
    pub started: bool,
    /// It was made to take writes, and its labels say so.
    pub labelled_writable: bool,
    /// Its machine is cordoned, so a drain may follow.
    pub cordoned: bool,
    /// Its StatefulSet would now give it another agent.
    pub other_agent_image: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Claim {
    pub uid: String,
    /// One that never had a volume holds nothing.
    pub bound: bool,
    /// The domain that is known to lose nothing with it.
    pub released: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PeerCertificate {
    /// As base64url DER.
    pub text: String,
    /// The one host that it is for.
    pub host: String,
    pub not_after: Timestamp,
}

impl ClusterState {
    /// Sorts `nodes` into those that should run and the idle ones, and configures the former.
    pub fn complete(mut self) -> Self {
        self.nodes.sort_by_key(|node| !node.wanted);
        let counts: Vec<_> = self.nodes.iter().map(|node| scale::replicas(&self, &node.group)).collect();
        for (node, count) in std::mem::take(&mut self.nodes).into_iter().zip(counts) {
            if node.ordinal < count { self.nodes.push(node) } else { self.idle.push(node) }
        }
        self.roster = roster::build(&self);
        self.roster_digest = kaniward_certs::digest([roster::text(&self.roster)]);
        for node in &mut self.nodes {
            node.config = self.roster.config_digest(&node.name, &node.settings);
            let pulls = self.roster.links(&node.name).iter().any(|link| link.pulls);
            let reloads_unsafely = pulls && node.has_first_agent() && node.minor() >= Some(RELOAD_NEEDS_DNS_SINCE);
            if let Some(pod) = &mut node.pod {
                pod.outdated |= reloads_unsafely;
            }
        }
        self
    }

    pub fn is_active(&self, node: &Node) -> bool {
        self.active.as_ref() == Some(&node.name)
    }

    pub fn wanted(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(|node| node.wanted)
    }

    /// The nodes that run, and those that are only a kept claim.
    pub fn with_volumes(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().chain(self.idle.iter().filter(|node| node.claim.is_some()))
    }

    pub fn is_member(&self, node: &Node) -> bool {
        node.data().is_some_and(|data| Some(&data.domain_uuid) == self.pin.uuid.as_ref())
    }

    /// A member whose volume is not thought to be a copy.
    pub fn is_trusted(&self, node: &Node) -> bool {
        self.is_member(node) && node.suspicion().is_none()
    }

    /// The members that their agents call Ready, the preferred writer first.
    pub fn serving(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(|node| self.is_trusted(node) && node.says(|report| report.unready.is_none()))
    }

    /// Whether a node's changes reach every other, or none's do.
    pub fn is_writable(&self, node: &Node) -> bool {
        !node.is_read_only() || self.wanted().all(Node::is_read_only)
    }

    /// The node to send writes to.
    pub fn writer(&self) -> Option<&Node> {
        self.serving().find(|node| self.is_writable(node))
    }

    /// The node to back up: one that takes writes, and if there is a choice, not the one that gets ours.
    pub fn backup_source(&self) -> Option<&Node> {
        self.serving().filter(|node| node.wanted && self.is_writable(node) && !node.is_inherited()).last()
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

impl Node {
    /// Whether its agent answered, and its report passes a test.
    pub fn says(&self, test: impl FnOnce(&Report) -> bool) -> bool {
        self.report.as_ref().is_ok_and(test)
    }

    /// What is in its database, if its server could be asked.
    pub fn database(&self) -> Option<&Database> {
        self.report.as_ref().ok()?.database.as_ref()
    }

    /// The same, if anything has been put there.
    pub fn data(&self) -> Option<&Database> {
        self.database().filter(|database| database.holds_data)
    }

    pub fn suspicion(&self) -> Option<&str> {
        self.report.as_ref().ok()?.suspicion.as_deref()
    }

    /// Whether its data is from before the last restore.
    pub fn is_superseded(&self) -> bool {
        self.says(|report| report.superseded)
    }

    pub fn ticket(&self) -> Option<&str> {
        self.report.as_ref().ok()?.ticket.as_deref()
    }

    /// Why it is too early to give it another order.
    pub fn last_failure(&self) -> Option<&str> {
        self.report.as_ref().ok()?.last_failure.as_deref()
    }

    pub fn last_served(&self) -> Option<Timestamp> {
        self.report.as_ref().ok()?.last_served
    }

    pub fn version(&self) -> Option<&str> {
        self.report.as_ref().ok()?.version.as_deref()
    }

    pub fn minor(&self) -> Option<Minor> {
        Minor::parse(self.version()?)
    }

    pub fn is_read_only(&self) -> bool {
        self.role == Role::ReadOnlyReplica
    }

    pub fn is_ephemeral(&self) -> bool {
        self.pod.as_ref().is_some_and(|pod| pod.ephemeral)
    }

    pub fn is_inherited(&self) -> bool {
        self.pod.as_ref().is_some_and(|pod| pod.inherited)
    }

    pub fn is_doomed(&self) -> bool {
        self.pod.as_ref().is_some_and(|pod| pod.doomed)
    }

    /// Whether clients reach it. The agent knows of a change before the kubelet does.
    pub fn is_ready(&self) -> bool {
        self.pod.as_ref().is_some_and(|pod| pod.ready && !pod.terminating)
            && !self.says(|report| report.unready.is_some())
    }

    pub fn is_available(&self) -> bool {
        self.is_ready() && self.pod.as_ref().is_some_and(|pod| pod.available)
    }

    pub fn is_outdated(&self) -> bool {
        self.pod.as_ref().is_some_and(|pod| pod.outdated && !pod.terminating)
    }

    /// Whether its agent is of revision 0, and a new pod would have a newer one and the same volume.
    pub fn has_first_agent(&self) -> bool {
        let is_replaceable = |pod: &Pod| pod.other_agent_image && !(pod.ephemeral || pod.doomed || pod.inherited);
        self.says(|report| report.revision == 0) && self.pod.as_ref().is_some_and(is_replaceable)
    }

    /// Whether its server runs another configuration or TLS certificate than it should, until it restarts.
    pub fn runs_old_config(&self) -> bool {
        let is_other = |running: &String| *running != self.config;
        self.says(|report| report.stale_certificate || report.running_config.as_ref().is_some_and(is_other))
    }

    /// The certificate that its peers should know it by. While it is silent, that is the last one.
    pub fn known_certificate(&self) -> Option<&PeerCertificate> {
        self.certificate.as_ref().filter(|certificate| certificate.host == self.host).or(self.published.as_ref())
    }
}
