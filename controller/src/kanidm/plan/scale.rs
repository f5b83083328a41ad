//! How many pods each group runs, and what becomes of the claims of those that go.

use jiff::SignedDuration;
use kaniward_api::names;
use kaniward_client::agent::Handover;

use super::step::{Action, Decision};
use crate::{
    kanidm::state::{ClusterState, Node},
    runtime::conditions::Blocker,
};

/// How long a leaving pod that does not answer is waited for. It may only be restarting.
const SILENCE: SignedDuration = SignedDuration::from_secs(30);

/// Whether a node that stays has the data and can take the clients, so that others may leave.
pub fn has_successor(state: &ClusterState) -> bool {
    state.wanted().any(|node| {
        state.is_trusted(node) && node.is_ready() && state.is_writable(node) && !node.is_claim_terminating()
    })
}

/// Whether kept claims must be asked, since nothing that runs is known to hold the data.
fn is_searching(state: &ClusterState) -> bool {
    let mut running = state.nodes.iter().filter(|node| node.wanted || node.in_stateful_set);
    state.pin.uuid.is_none() || running.all(|node| node.database().is_some() && !state.is_member(node))
}

/// Whether a stopped node must run again to hand its changes over: it was the last to serve before a scale
/// to zero, and the groups that have come since may hold only an older state.
pub fn must_run_again(state: &ClusterState, node: &Node) -> bool {
    let last = &state.pin.history.groups;
    let is_left_out = last.contains(&node.group) && !state.wanted().any(|wanted| last.contains(&wanted.group));
    is_left_out && node.ordinal == 0 && !node.in_stateful_set && !node.is_read_only()
}

/// What has become of the changes on a node that is told to leave.
fn handover(state: &ClusterState, node: &Node) -> Handover {
    match (&node.report, node.database()) {
        (_, Some(database)) if !database.holds_data => Handover::Done,
        (_, Some(_)) if !state.is_trusted(node) => Handover::Abandoned,
        _ if node.is_read_only() => Handover::Abandoned,
        (Ok(report), _) if report.suspicion.is_some() => Handover::Abandoned,
        (Ok(report), _) => report.handover.unwrap_or(Handover::Pending),
        (Err(_), _) if node.pod.as_ref().is_some_and(|pod| pod.unready_for < SILENCE) => Handover::Pending,
        (Err(_), _) => Handover::Abandoned,
    }
}

/// What a node's claim should be marked with. The mark is set before the pod goes, since the
/// knowledge that nothing is lost would go with it.
fn release<'a>(state: &'a ClusterState, node: &Node) -> Option<&'a String> {
    let is_done = !node.wanted && has_successor(state) && handover(state, node) == Handover::Done;
    state.pin.uuid.as_ref().filter(|_| is_done && state.deletes_claims)
}

/// Whether a node should have a pod.
fn stays(state: &ClusterState, node: &Node) -> bool {
    let has_volume =
        node.claim.as_ref().is_some_and(|claim| claim.bound) || (node.is_ephemeral() && state.may_hold_data(node));
    if node.wanted {
        true
    } else if !has_volume || state.wanted().next().is_none() {
        // Scaling to zero is a request to stop, and every claim is kept.
        false
    } else if must_run_again(state, node) {
        true
    } else if has_successor(state) {
        let is_unmarked = node
            .claim
            .as_ref()
            .zip(release(state, node))
            .is_some_and(|(claim, mark)| claim.released.as_ref() != Some(mark));
        node.in_stateful_set && (handover(state, node) == Handover::Pending || is_unmarked)
    } else {
        node.in_stateful_set || is_searching(state)
    }
}

/// The count for a group's StatefulSet, which can only drop its highest ordinals.
pub fn replicas(state: &ClusterState, group: &str) -> i32 {
    let highest = state.nodes.iter().rev().find(|node| node.group == group && stays(state, node));
    highest.map_or(0, |node| node.ordinal + 1)
}

pub fn decide(state: &ClusterState) -> Decision {
    let marks = state.nodes.iter().filter_map(|node| {
        let claim = node.claim.as_ref()?;
        let mark = release(state, node);
        let action = Action::MarkClaim { node: node.name.clone(), released: mark.cloned() };
        (claim.released.as_ref() != mark).then(|| match mark {
            Some(_) => action.because("ClaimReleased", format!("Nothing is only on the claim of {}", node.name)),
            None => action.because("ClaimRetained", format!("Keeping the claim of {} after all", node.name)),
        })
    });
    let is_spare = |node: &&Node| {
        let is_released =
            node.claim.as_ref().is_some_and(|claim| claim.released.is_some() && claim.released == state.pin.uuid);
        is_released && state.deletes_claims && has_successor(state) && !node.in_stateful_set && node.pod.is_none()
    };
    let deletions = state.idle.iter().filter(is_spare).map(|node| {
        let note = format!("Deleting claim {}, as whenScaled asks", names::claim(&node.name));
        Action::DeleteClaim { node: node.name.clone() }.because("ClaimDeleted", note)
    });

    let why = if has_successor(state) {
        "until a server that stays has its changes"
    } else {
        "until another server has the data"
    };
    let leaving = state.nodes.iter().filter(|node| !node.wanted).map(|node| format!("{} runs {why}", node.name));
    Decision { steps: marks.chain(deletions).collect(), blocker: Blocker::joined("ReplicasLeaving", leaving) }
}

/// The nodes that are being stopped without proof that their last changes have reached a peer.
pub fn abandoned(state: &ClusterState) -> impl Iterator<Item = &Node> {
    let is_abandoned =
        |node: &&Node| node.in_stateful_set && has_successor(state) && handover(state, node) == Handover::Abandoned;
    state.idle.iter().filter(is_abandoned).filter(|node| node.claim.as_ref().is_some_and(|claim| claim.bound))
}
