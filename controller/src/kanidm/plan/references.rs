//! Finding the entry that makes every refresh fail. Kanidm gives no reason, and only a backup shows it.

use jiff::SignedDuration;
use kaniward_client::agent::{Order, ReferenceCheck};

use super::step::{Action, Step};
use crate::{
    kanidm::state::{ClusterState, Node},
    runtime::conditions::Blocker,
};

/// A check costs the server a backup, so it is rare unless someone is waiting to see a cure work.
const AFTER_FAILED_REFRESH: SignedDuration = SignedDuration::from_hours(1);
const WHILE_DANGLING: SignedDuration = SignedDuration::from_mins(10);

/// The newest check that a serving node has made, for whatever reason.
pub fn last_check(state: &ClusterState) -> Option<&ReferenceCheck> {
    state.serving().filter_map(|node| node.report.as_ref().ok()?.references.as_ref()).max_by_key(|check| check.at)
}

pub fn blocker(check: &ReferenceCheck) -> Option<Blocker> {
    Blocker::joined("DanglingReferences", &check.dangling)
}

pub fn decide(state: &ClusterState) -> Option<Step> {
    let last = last_check(state);
    let has_failed_refresh = state.wanted().any(|node| node.last_failure().is_some());
    let period = match last {
        Some(check) if !check.dangling.is_empty() => WHILE_DANGLING,
        _ if has_failed_refresh => AFTER_FAILED_REFRESH,
        _ => return None,
    };
    // One that has failed counts too, or it would be repeated at every pass.
    let asked = state.serving().filter_map(|node| node.report.as_ref().ok()?.references_asked);
    if asked.chain(last.map(|check| check.at)).any(|at| state.now.duration_since(at) < period) {
        return None;
    }
    // A backup stalls writes, so a server that is neither the active one nor our writer is preferred.
    let able = state.serving().filter(|node: &&Node| node.reports(|report| report.revision > 0));
    let node = able.max_by_key(|node| !state.is_active(node))?;
    let order = Order::CheckReferences { domain_uuid: state.pin.uuid.clone()? };
    let note = format!("Looked on {} for references to entries that are gone", node.name);
    Some(Action::order(node, order).because("ReferencesChecked", note))
}
