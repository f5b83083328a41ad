//! One server: its pod, its claim, and what its agent reports.

use jiff::{SignedDuration, Timestamp};
use kaniward_api::{
    kanidm::{Role, address},
    layout::AGENT_PORT,
    version::Minor,
};
use kaniward_client::{
    agent::{Database, Report},
    disk::DiskUsage,
};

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
    pub in_stateful_set: bool,
    pub pod: Option<Pod>,
    pub claim: Option<Claim>,
    /// The uid of its claim while that is being deleted, which lasts as long as a pod uses it.
    pub terminating_claim: Option<String>,
    /// An order that this leader has given, and that has not ended.
    pub pending_order: Option<PendingOrder>,
    /// Why no backup could be brought to it, while it is too early to try again.
    pub seed_failure: Option<String>,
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
    /// A digest of the configuration that it should run. `plan::configure` fills it in.
    pub config: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PendingOrder {
    /// With the node whose backup it is to get.
    Seed(String),
    Other,
}

/// What a plan needs to know of a pod.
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
    /// Why it should be replaced, if it should.
    pub outdated: Option<Outdated>,
    /// Its data volume is deleted with it.
    pub ephemeral: bool,
    /// Someone has deleted its claim, which lasts only as long as the pod does.
    pub claim_terminating: bool,
    /// Another operator made it, so it has no agent.
    pub agentless: bool,
    /// Its server container has run at some time.
    pub started: bool,
    /// It was made to take writes, and its labels say so.
    pub labelled_writable: bool,
    /// Its machine is cordoned, so a drain may follow.
    pub cordoned: bool,
    /// It has been given a machine.
    pub scheduled: bool,
    /// Its machine has stopped reporting to the API server.
    pub stranded: bool,
    /// Why it cannot use its claim, in Kubernetes' words where there are any.
    pub volume_fault: Option<String>,
    /// Its StatefulSet would now give it another agent.
    pub other_agent_image: bool,
}

/// Why a pod should be replaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outdated {
    Image,
    Template,
    RestartRequested,
    NeverStarted,
    NoAgent,
    OldAgent,
    VolumeResize,
}

impl Outdated {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Image => "Kanidm's image has changed",
            Self::Template => "the pod template has changed",
            Self::RestartRequested => "someone ran kubectl rollout restart",
            Self::NeverStarted => "it never started, and its StatefulSet has changed since",
            Self::NoAgent => "it has no agent",
            Self::OldAgent => "its agent cannot safely renew the TLS certificate on this version of Kanidm",
            Self::VolumeResize => "its volume grows only when it is mounted again",
        }
    }
}

/// What a plan needs to know of a claim.
#[derive(Clone, Debug, Default)]
pub struct Claim {
    pub uid: String,
    /// One that never had a volume holds nothing.
    pub bound: bool,
    /// The domain that is known to lose nothing with it.
    pub released: Option<String>,
}

/// A replication certificate.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PeerCertificate {
    /// As base64url DER.
    pub text: String,
    /// The one host that it is for.
    pub host: String,
    pub not_after: Timestamp,
}

impl Node {
    /// Where a Job reaches its agent.
    pub fn agent_address(&self) -> String {
        address(&self.pod_host, AGENT_PORT.into())
    }

    /// Whether its agent answered, and its report passes a test.
    pub fn reports(&self, test: impl FnOnce(&Report) -> bool) -> bool {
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

    /// Why its volume seems to be a clone or an older copy.
    pub fn suspicion(&self) -> Option<&str> {
        self.report.as_ref().ok()?.suspicion.as_deref()
    }

    /// Whether its data is from before the last restore.
    pub fn is_superseded(&self) -> bool {
        self.reports(|report| report.superseded)
    }

    /// The mark that the last order left on its volume, which shows that it was carried out.
    pub fn ticket(&self) -> Option<&str> {
        self.report.as_ref().ok()?.ticket.as_deref()
    }

    /// Why its last order failed, while it is too early to give it another.
    pub fn last_failure(&self) -> Option<&str> {
        self.report.as_ref().ok()?.last_failure.as_deref().or(self.seed_failure.as_deref())
    }

    /// How far it is with a refresh or a restore, if one is under way.
    pub fn activity(&self) -> Option<String> {
        let reported = self.report.as_ref().ok().and_then(|report| report.activity.clone());
        match &self.pending_order {
            Some(PendingOrder::Seed(source)) => reported.or_else(|| Some(format!("waiting for a backup of {source}"))),
            _ => reported,
        }
    }

    /// Whether it is carrying out an order, of this leader or of an earlier one.
    pub fn is_busy(&self) -> bool {
        self.pending_order.is_some() || self.reports(|report| report.activity.is_some())
    }

    /// Whether its database is about to be replaced, although it may still serve.
    pub fn awaits_seed(&self) -> bool {
        matches!(self.pending_order, Some(PendingOrder::Seed(_)))
    }

    /// The heartbeat of `other`, as this node has it.
    pub fn beat_of(&self, other: &Self) -> Option<i64> {
        self.report.as_ref().ok()?.beats.get(&other.name).copied()
    }

    pub fn disk(&self) -> Option<&DiskUsage> {
        self.report.as_ref().ok()?.disk.as_ref()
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

    pub fn is_agentless(&self) -> bool {
        self.pod.as_ref().is_some_and(|pod| pod.agentless)
    }

    pub fn is_claim_terminating(&self) -> bool {
        self.pod.as_ref().is_some_and(|pod| pod.claim_terminating)
    }

    /// Whether clients reach it. The agent knows of a change before the kubelet does.
    pub fn is_ready(&self) -> bool {
        self.pod.as_ref().is_some_and(|pod| pod.ready && !pod.terminating)
            && !self.reports(|report| report.unready.is_some())
    }

    pub fn is_available(&self) -> bool {
        self.is_ready() && self.pod.as_ref().is_some_and(|pod| pod.available)
    }

    pub fn is_outdated(&self) -> bool {
        self.pod.as_ref().is_some_and(|pod| pod.outdated.is_some() && !pod.terminating)
    }

    /// Whether its agent is of revision 0, and a new pod would have a newer one and the same volume.
    pub fn has_replaceable_old_agent(&self) -> bool {
        let is_replaceable =
            |pod: &Pod| pod.other_agent_image && !(pod.ephemeral || pod.claim_terminating || pod.agentless);
        self.reports(|report| report.revision == 0) && self.pod.as_ref().is_some_and(is_replaceable)
    }

    /// Whether its server runs another configuration or TLS certificate than it should, until it restarts.
    pub fn runs_old_config(&self) -> bool {
        let is_other = |running: &String| *running != self.config;
        self.reports(|report| report.stale_certificate || report.running_config.as_ref().is_some_and(is_other))
    }

    /// The certificate that its peers should know it by. While it is silent, that is the last one.
    pub fn known_certificate(&self) -> Option<&PeerCertificate> {
        self.certificate.as_ref().filter(|certificate| certificate.host == self.host).or(self.published.as_ref())
    }
}

/// The names of some nodes, for a message.
pub fn names_of<'a>(nodes: impl IntoIterator<Item = &'a Node>) -> String {
    nodes.into_iter().map(|node| node.name.as_str()).collect::<Vec<_>>().join(", ")
}
