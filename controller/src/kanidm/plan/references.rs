//! Finding the entry that makes every refresh fail. Kanidm gives no reason, and only a backup shows it.

use jiff::SignedDuration;
use kaniward_client::agent::{Order, ReferenceCheck};

use super::{Action, Hold, Node, Step, World};

/// A check costs the server a backup, so it is rare unless someone is waiting to see a cure work.
const AFTER_FAILED_REFRESH: SignedDuration = SignedDuration::from_hours(1);
const WHILE_DANGLING: SignedDuration = SignedDuration::from_mins(10);

/// The newest check that a serving node has made, for whatever reason.
pub fn last_check(world: &World) -> Option<&ReferenceCheck> {
    world.serving().filter_map(|node| node.report.as_ref().ok()?.references.as_ref()).max_by_key(|check| check.at)
}

pub fn hold(check: &ReferenceCheck) -> Option<Hold> {
    Hold::joined("DanglingReferences", &check.dangling)
}

pub fn decide(world: &World) -> Option<Step> {
    let last = last_check(world);
    let has_failed_refresh = world.wanted().any(|node| node.setback().is_some());
    let period = match last {
        Some(check) if !check.dangling.is_empty() => WHILE_DANGLING,
        _ if has_failed_refresh => AFTER_FAILED_REFRESH,
        _ => return None,
    };
    // One that has failed counts too, or it would be repeated at every pass.
    let asked = world.serving().filter_map(|node| node.report.as_ref().ok()?.references_asked);
    if asked.chain(last.map(|check| check.at)).any(|at| world.now.duration_since(at) < period) {
        return None;
    }
    // A backup stalls writes, so it is made away from the clients and from ours if it can be.
    let able = world.serving().filter(|node: &&Node| node.says(|report| report.revision > 0));
    let node = able.max_by_key(|node| !world.is_active(node))?;
    let order = Order::CheckReferences { domain_uuid: world.pin.uuid.clone()? };
    let note = format!("Looked on {} for references to entries that are gone", node.name);
    Some(Action::order(node, order).because("ReferencesChecked", note))
}
