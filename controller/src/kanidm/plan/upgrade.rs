//! Keeping a new minor version from the StatefulSets until the running one is ready for it.
//!
//! Holding back only the pods would not do: any pod that is deleted would come back upgraded.

use kaniward_api::{KanidmSpec, rules::check_version, version::Minor};

use crate::{
    kanidm::state::{ClusterState, Node, names_of},
    runtime::conditions::Blocker,
};

#[derive(Debug, PartialEq, Eq)]
pub enum Gate<'a> {
    Open,
    /// It opens if Kanidm's own check passes on this node.
    Ask(&'a str),
    Closed(Blocker),
}

pub const REFUSED: &str = "VersionIncompatible";
pub const CHECK_FAILED: &str = "UpgradeCheckFailed";

/// `deployed` holds the image of each StatefulSet.
pub fn gate<'a>(state: &'a ClusterState, spec: &KanidmSpec, deployed: &[&str]) -> Gate<'a> {
    let Some(running) = state.pin.history.minor().filter(|_| spec.disable_upgrade_checks != Some(true)) else {
        return Gate::Open;
    };
    if let Some(finding) = check_version(Some(running), spec).filter(kaniward_api::Finding::is_error) {
        return Gate::Closed(Blocker::new(REFUSED, finding.to_string()));
    }
    if let Some(blocker) = no_room(state).filter(|_| !deployed.is_empty() && !deployed.contains(&spec.image())) {
        return Gate::Closed(blocker);
    }
    let Some(wanted) = Minor::of_image(spec.image()).filter(|wanted| *wanted > running) else {
        return Gate::Open;
    };
    // Once a pod may have migrated, closing again would give it an image that cannot start.
    if deployed.iter().any(|image| Minor::of_image(image) == Some(wanted)) {
        return Gate::Open;
    }
    // Different minors do not replicate, so every node must have caught up or left beforehand.
    let is_set =
        |node: &&Node| node.wanted && node.is_ready() && state.is_trusted(node) && node.minor() == Some(running);
    let awaited: Vec<_> = state.nodes.iter().filter(|node| !is_set(node)).collect();
    if let Some(writer) = state.writer().filter(|_| awaited.is_empty()) {
        return Gate::Ask(&writer.name);
    }
    let what = if awaited.is_empty() { "a server".to_owned() } else { names_of(awaited) };
    let message = format!(
        "The upgrade to {wanted} waits for {what} to be Ready on {running}, or gone. \
         disableUpgradeChecks overrides that"
    );
    Gate::Closed(Blocker::new("UpgradeWaiting", message))
}

/// A server does not start under another version before it has copied its database.
fn no_room(state: &ClusterState) -> Option<Blocker> {
    let message = |node: &Node| {
        let disk = node.disk()?;
        let why = disk.check_room(disk.database).err()?;
        Some(format!("The new image waits for room to copy the database of {}: {why}", node.name))
    };
    Blocker::joined("NoRoomToUpgrade", state.wanted().filter_map(message))
}

/// What follows from Kanidm's own check.
pub fn blocker_for(objections: &[String]) -> Option<Blocker> {
    let message = format!(
        "Kanidm's upgrade check objects: {}. Correct those entries, or set disableUpgradeChecks",
        objections.join("; ")
    );
    (!objections.is_empty()).then(|| Blocker::new(CHECK_FAILED, message))
}
