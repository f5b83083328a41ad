//! Replacing outdated pods, and restarting servers in place for a new configuration or certificate.

use jiff::SignedDuration;
use kaniward_client::agent::Order;

use super::{
    roster::certificate_fault,
    step::{Action, Decision, Step},
};
use crate::{
    kanidm::state::{ClusterState, Node, names_of},
    runtime::conditions::Blocker,
};

/// The reason of a blocker that only a person can lift, and that leaves the server usable.
pub const CHANGE_WAITING: &str = "ChangeWaiting";
/// How long the kubelet may take to agree with an agent that is Ready. Beyond that, it has other reasons.
const PROBE_DELAY: SignedDuration = SignedDuration::from_mins(1);

/// How long the successor of a pod without an agent gets to come into sync. After that, holding a database is enough.
const CATCH_UP: SignedDuration = SignedDuration::from_secs(45);

pub fn decide(state: &ClusterState) -> Decision {
    // Nothing is lost by disturbing a node that serves nobody.
    let idle = state.nodes.iter().filter(|node| !is_serving(node));
    let mut steps: Vec<_> = idle
        .filter_map(|node| replacement(state, node).or_else(|| renewal(state, node)).or_else(|| restart(node)))
        .collect();

    // The preferred writer and then the active server go last, so that writes and clients move only once.
    // `state.nodes` has the preferred writer first.
    let mut in_turn: Vec<_> = state.nodes.iter().rev().filter(|node| node.is_ready()).collect();
    in_turn.sort_by_key(|node| state.is_active(node));
    let serving = || in_turn.iter().copied();
    let mut next = None;
    let is_calm = steps.is_empty() && !state.nodes.iter().any(Node::is_busy);
    if is_calm && state.wanted().all(Node::is_available) {
        next = serving().find_map(|node| replacement(state, node));
    } else if is_calm && state.wanted().all(has_rolled) {
        next = serving().filter(|node| node.is_agentless()).find_map(|node| replacement(state, node));
    }
    // This never waits for a node that is down or empty, which may need the restart to get well.
    if next.is_none() && !state.nodes.iter().any(is_resuming) {
        // Each renewal changes the configuration of all the others, so those come first.
        next = serving().find_map(|node| renewal(state, node)).or_else(|| serving().find_map(restart));
    }
    steps.extend(next);
    Decision { steps, blocker: blocker(state) }
}

/// Whether a takeover may go on past a node. If replication was broken, only agents on its peers can mend it.
pub fn has_rolled(node: &Node) -> bool {
    let has_tried =
        node.pod.as_ref().is_some_and(|pod| !pod.agentless && pod.unready_for.min(pod.running_for) >= CATCH_UP);
    node.is_available() || (has_tried && node.database().is_some())
}

fn blocker(state: &ClusterState) -> Option<Blocker> {
    let is_behind = |node: &&Node| {
        (node.is_outdated() && !would_lose_data(state, node))
            || node.runs_old_config()
            || certificate_fault(state, node).is_some()
    };
    let behind: Vec<_> = state.wanted().filter(is_behind).collect();
    if behind.is_empty() {
        let stuck: Vec<_> = state.wanted().filter(|node| would_lose_data(state, node)).collect();
        let message = format!(
            "A change is waiting: replacing {} would erase every account on it, since its volume goes with it. \
             Delete the pod to accept that",
            names_of(stuck.iter().copied())
        );
        return (!stuck.is_empty()).then(|| Blocker::new(CHANGE_WAITING, message));
    }
    let down: Vec<_> = state.wanted().filter(|node| !node.is_available()).collect();
    let mut message = format!("Bringing {} up to date", names_of(behind.iter().copied()));
    if !down.is_empty() && behind.iter().any(|node| node.is_outdated() && node.is_ready()) {
        message = format!("{message}. No Ready pod is replaced until {} is available", names_of(down));
    }
    state.roll_blocker.clone().or(Some(Blocker::new("RollingOut", message)))
}

/// Whether a node is out of the Service after a restart of our own making: for the moment, or
/// because its new settings do not work, and would stop the next one too.
fn is_resuming(node: &Node) -> bool {
    let is_unnoticed = node.pod.as_ref().is_some_and(|pod| !pod.ready && pod.unready_for < PROBE_DELAY);
    let is_about_to_stop = node.is_ready() && node.is_busy();
    let is_coming_back = node.reports(|report| report.resuming || (report.unready.is_none() && is_unnoticed));
    node.wanted && (is_about_to_stop || is_coming_back)
}

fn is_serving(node: &Node) -> bool {
    node.is_ready() || (is_resuming(node) && !node.reports(|report| report.failing))
}

/// Whether replacing an outdated pod would erase its volume.
fn would_lose_data(state: &ClusterState, node: &Node) -> bool {
    node.is_outdated() && (node.is_ephemeral() || node.is_claim_terminating()) && state.may_hold_data(node)
}

fn replacement(state: &ClusterState, node: &Node) -> Option<Step> {
    // An agent that answers has a server worth keeping until a new pod can start.
    let has_server = node.is_ready() || node.database().is_some();
    let is_leaving =
        !node.wanted && (has_server || node.reports(|report| report.running_config.is_some() && !report.failing));
    let must_stay = would_lose_data(state, node) || is_leaving || (has_server && state.roll_blocker.is_some());
    let why = node.pod.as_ref()?.outdated?.describe();
    let note = format!("Replacing {}, which is outdated: {why}", node.name);
    (node.is_outdated() && !must_stay).then(|| Action::Replace { node: node.name.clone() }.because("PodReplaced", note))
}

/// Whether the kubelet has mounted the configuration that the node should run.
fn has_arrived(node: &Node) -> bool {
    node.reports(|report| report.mounted_config.as_ref() == Some(&node.config))
}

fn renewal(state: &ClusterState, node: &Node) -> Option<Step> {
    certificate_fault(state, node)
        .filter(|_| has_arrived(node) && node.last_failure().is_none() && node.database().is_some())?;
    let old = node.certificate.as_ref()?;
    let why =
        if old.host == node.host { format!("expires at {}", old.not_after) } else { format!("is for {}", old.host) };
    let order = Order::RenewCertificate { config: node.config.clone(), certificate: old.text.clone() };
    let others = if state.external.is_empty() { "" } else { ". Other clusters will need the new one" };
    let note = format!("Renewing the replication certificate of {}, which {why}{others}", node.name);
    Some(Action::order(node, order).because("CertificateRenewed", note))
}

fn restart(node: &Node) -> Option<Step> {
    // A server that is starting may be migrating its database.
    (node.runs_old_config() && has_arrived(node) && node.database().is_some()).then(|| {
        let note = format!("Restarting {} in place with its new configuration or TLS certificate", node.name);
        Action::order(node, Order::Restart { config: node.config.clone() }).because("ServerRestarted", note)
    })
}
