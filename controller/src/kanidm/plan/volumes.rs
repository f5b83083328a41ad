//! Giving up a volume that is lost, and telling when one is running out of room.

use kaniward_api::{annotations::REPLACE_VOLUME, names};

use super::step::{Action, Decision};
use crate::{
    kanidm::state::{ClusterState, Node},
    runtime::conditions::Blocker,
};

/// The reason while a pod cannot use its claim.
pub const UNAVAILABLE: &str = "VolumeUnavailable";
/// The reason while the annotation names a claim that cannot be spared. The servers may be perfectly usable.
pub const REFUSED: &str = "ReplacementRefused";
pub const REPLACED: &str = "VolumeReplaced";

/// At most one volume is given up in a pass, since the next would count on a server that is about to be empty.
pub fn decide(state: &ClusterState) -> Decision {
    let wanted: Vec<_> = state.wanted().filter_map(|node| Some((node, why_replace(state, node)?))).collect();
    if let Some((node, why)) = wanted.iter().find(|(node, _)| check_spare(state, node).is_ok()) {
        let note = format!("Replacing claim {} and its pod, as {why}", names::claim(&node.name));
        return Action::ReplaceVolume { node: node.name.clone() }.because(REPLACED, note).into();
    }
    let is_refused = wanted.iter().any(|(node, _)| is_named(state, node));
    let messages = state.wanted().filter_map(|node| describe(state, node));
    Decision { steps: vec![], blocker: Blocker::joined(if is_refused { REFUSED } else { UNAVAILABLE }, messages) }
}

/// The uid of the claim that could be replaced. One that is being deleted counts until its pod has let go of it.
fn claim_uid(node: &Node) -> Option<&String> {
    let is_held = node.pod.as_ref().is_some_and(|pod| pod.scheduled && (!pod.terminating || pod.stranded));
    node.claim.as_ref().map(|claim| &claim.uid).or(node.terminating_claim.as_ref().filter(|_| is_held))
}

fn is_named(state: &ClusterState, node: &Node) -> bool {
    claim_uid(node).is_some_and(|uid| state.replace_volume.as_ref() == Some(uid))
}

fn why_replace(state: &ClusterState, node: &Node) -> Option<String> {
    if is_named(state, node) {
        return Some(format!("{REPLACE_VOLUME} asks for it"));
    }
    let pod = node.pod.as_ref().filter(|_| claim_uid(node).is_some())?;
    let limit = state.replace_volume_after.filter(|limit| pod.unready_for >= *limit)?;
    Some(format!("it has been unavailable for {} s: {}", limit.as_secs(), pod.volume_fault.as_ref()?))
}

/// Checks that a node's claim cannot hold the only copy of anything, as far as that can be known.
fn check_spare(state: &ClusterState, node: &Node) -> Result<(), &'static str> {
    if node.database().is_some_and(|database| !database.holds_data) {
        return Ok(());
    }
    let keeps_data = |other: &&Node| {
        other.name != node.name
            && other.is_ready()
            && state.is_trusted(other)
            && other.claim.is_some()
            && !other.is_busy()
    };
    let holders: Vec<_> = state.wanted().filter(keeps_data).collect();
    // A server that is only restarting, or has missed one report, is about to say what it holds.
    let is_lost =
        node.pod.as_ref().is_some_and(|pod| pod.volume_fault.is_some()) || node.reports(|report| report.failing);
    match node.data() {
        _ if holders.is_empty() => Err("no other server is Ready with the data"),
        None if is_lost => Ok(()),
        Some(_) if !state.is_member(node) => Err("it holds another domain"),
        data if data.is_none() || node.reports(|report| report.beats.is_empty()) => {
            Err("its server has yet to say what it holds")
        }
        _ if holders.iter().all(|holder| holder.beat_of(node) < node.beat_of(node)) => {
            Err("it has changes that no other server has")
        }
        _ => Ok(()),
    }
}

/// What is wrong with a node's claim, and the cure.
fn describe(state: &ClusterState, node: &Node) -> Option<String> {
    let uid = claim_uid(node)?;
    let claim = names::claim(&node.name);
    let fault = node.pod.as_ref().and_then(|pod| pod.volume_fault.as_ref());
    let fault = fault.map(|fault| format!("{} cannot use claim {claim}: {}. ", node.name, fault.trim_end_matches('.')));
    match check_spare(state, node) {
        Ok(()) => Some(format!("{}If the volume is gone for good, annotate with {REPLACE_VOLUME}: {uid}", fault?)),
        Err(_) if fault.is_none() && !is_named(state, node) => None,
        Err(why) => Some(format!(
            "{}Claim {claim} is not replaced while it may hold the only copy: {why}",
            fault.unwrap_or_default()
        )),
    }
}

/// Names the volumes that will soon have no room for a copy of their database, and what uses it.
pub fn low_space(state: &ClusterState) -> Option<Blocker> {
    let message = |node: &Node| {
        let disk = node.disk().filter(|disk| disk.is_low())?;
        Some(format!("The volume of {} is nearly full: {}", node.name, disk.describe()))
    };
    let is_unknown = state.nodes.iter().all(|node| node.disk().is_none());
    Blocker::joined("DiskNearlyFull", state.nodes.iter().filter_map(message)).or(is_unknown.then(Blocker::untested))
}
