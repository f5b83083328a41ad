//! Each decision, on states built by hand.

mod agents;
mod bootstraps;
mod domains;
mod leaving;
mod refreshes;
mod restores;
mod rollouts;
mod routes;
mod upgrades;
mod volume_losses;

use jiff::{SignedDuration, Timestamp};
use kaniward_api::{KanidmSpec, kanidm::Role};
use kaniward_client::{
    agent::{Database, Handover, Order, Report},
    disk::DiskUsage,
    roster::Link,
};

use super::{upgrade::Gate, *};
use crate::kanidm::state::{Claim, Node, PeerCertificate, PendingOrder, Pin, Pod};

/// A Ready node that holds the domain `uuid`, and has all that it should have mounted.
fn holding(name: &str, uuid: &str) -> Node {
    let database =
        Database { domain_uuid: uuid.to_owned(), domain_name: "idm.example.com".to_owned(), holds_data: true };
    let report = Report {
        has_database: true,
        database: Some(database),
        version: Some("1.10.5".to_owned()),
        ..Report::default()
    };
    let (group, ordinal) = name.split_once('-').unwrap();
    let certificate = Some(PeerCertificate { text: name.to_owned(), host: name.to_owned(), not_after: Timestamp::MAX });
    Node {
        name: name.to_owned(),
        group: group.to_owned(),
        ordinal: ordinal.parse().unwrap(),
        role: if group == "ro" { Role::ReadOnlyReplica } else { Role::WriteReplica },
        wanted: true,
        in_stateful_set: true,
        pod: Some(Pod { uid: name.to_owned(), ready: true, available: true, started: true, ..Pod::default() }),
        claim: Some(Claim { uid: format!("claim of {name}"), bound: true, released: None }),
        terminating_claim: None,
        pending_order: None,
        seed_failure: None,
        report: Ok(report),
        pod_host: name.to_owned(),
        host: name.to_owned(),
        published: certificate.clone(),
        certificate,
        settings: String::new(),
        config: String::new(),
    }
}

pub fn member(name: &str) -> Node {
    holding(name, "x")
}

pub fn empty(name: &str) -> Node {
    holding(name, name).unready().reporting(|report| report.database.as_mut().unwrap().holds_data = false)
}

pub fn silent(name: &str) -> Node {
    Node { report: Err("unreachable".to_owned()), certificate: None, ..empty(name) }
}

/// A member whose volume is a copy from this second.
fn copy(name: &str, second: i64) -> Node {
    let last_served = Timestamp::from_second(second).ok();
    member(name)
        .unready()
        .reporting(|report| (report.suspicion, report.last_served) = (Some("a copy".to_owned()), last_served))
}

impl Node {
    pub fn with_pod(mut self, change: impl FnOnce(&mut Pod)) -> Self {
        change(self.pod.as_mut().unwrap());
        self
    }

    pub fn reporting(mut self, change: impl FnOnce(&mut Report)) -> Self {
        change(self.report.as_mut().unwrap());
        self
    }

    fn unready(self) -> Self {
        self.with_pod(|pod| pod.ready = false).reporting(|report| report.unready = Some("no".to_owned()))
    }

    fn outdated(self) -> Self {
        self.with_pod(|pod| pod.outdated = Some(Outdated::Template))
    }

    pub fn ephemeral(self) -> Self {
        Self { claim: None, ..self }.with_pod(|pod| pod.ephemeral = true)
    }

    fn leaving(self) -> Self {
        Self { wanted: false, ..self }
    }

    /// Only its claim is left.
    fn gone(self) -> Self {
        Self { in_stateful_set: false, pod: None, report: Err(String::new()), ..self.leaving() }
    }

    fn misconfigured(self) -> Self {
        self.reporting(|report| report.running_config = Some("old".to_owned()))
    }

    /// With a database of this many mebibytes, and as many free, on a volume of a gibibyte.
    fn sized(self, database: u64, available: u64) -> Self {
        let disk = DiskUsage {
            capacity: 1 << 30,
            available: available << 20,
            database: database << 20,
            ..DiskUsage::default()
        };
        self.reporting(|report| report.disk = Some(disk))
    }

    fn on(self, version: &str) -> Self {
        self.reporting(|report| report.version = Some(version.to_owned()))
    }
}

pub fn state(pin: Option<&str>, nodes: impl Into<Vec<Node>>) -> ClusterState {
    let mut pin = Pin { uuid: pin.map(str::to_owned), ..Pin::default() };
    pin.history.version = Some("1.10.5".to_owned());
    pin.history.image = Some(String::new());
    pin.history.groups.insert("a".to_owned());
    let mut state = configure(ClusterState {
        domain: "idm.example.com".to_owned(),
        pin,
        nodes: nodes.into(),
        ..ClusterState::default()
    });
    for node in &mut state.nodes {
        if let Ok(report) = &mut node.report {
            report.running_config.get_or_insert_with(|| node.config.clone());
            report.mounted_config.get_or_insert_with(|| node.config.clone());
            report.mounted_roster = Some(state.roster_digest.clone());
            report.pin = state.pin.uuid.clone();
        }
    }
    state
}

fn joining(state: ClusterState) -> ClusterState {
    let link = Link { address: "north:1".to_owned(), certificate: String::new(), pulls: true, supplies: true };
    ClusterState { upstream: Some(link.address.clone()), external: vec![link], ..state }
}

/// What a decision does, or else why it does nothing.
fn outcome(decision: &Decision) -> String {
    let describe = |step: &Step| match &step.action {
        Action::Pin(pin) => format!("pin {}", pin.uuid.as_deref().unwrap_or("nothing")),
        Action::Order { node, order: Order::Refresh { supplier, .. } } => {
            format!("{node} from {}", supplier.address.split(':').next().unwrap())
        }
        Action::Seed { node, seeding } => format!("{node} from a backup of {}", seeding.source),
        action => format!("{} {}", step.reason, action.node().unwrap()),
    };
    match (&decision.steps[..], &decision.blocker) {
        ([], blocker) => blocker.as_ref().map(|blocker| blocker.reason.to_owned()).unwrap_or_default(),
        (steps, _) => steps.iter().map(describe).collect::<Vec<_>>().join(", "),
    }
}

#[track_caller]
fn assert_domain(state: &ClusterState, expected: &str) {
    assert_eq!(outcome(&domain::decide(state)), expected);
}
