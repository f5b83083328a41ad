//! Carrying out a restore that has been written into the pin.
//!
//! That begins a new epoch, and a server whose data is from an earlier one cuts itself off. Once all have,
//! one restores the file. The others are then refreshed from it, like any copy.

use kaniward_client::agent::Order;

use super::{
    bootstrap,
    step::{Action, Decision},
};
use crate::{
    kanidm::state::{ClusterState, History, Node, Pin, names_of},
    runtime::conditions::Blocker,
};

pub const RESTORING: &str = "Restoring";

/// The servers that may still have clients or peers. A pod that has yet to start will mount the new epoch first.
pub fn still_serving(state: &ClusterState) -> Vec<&Node> {
    let is_quiet = |node: &Node| {
        node.pod.as_ref().is_none_or(|pod| !pod.started)
            || node.reports(|report| report.quiet && report.epoch == state.pin.history.epoch)
    };
    state.nodes.iter().chain(&state.idle).filter(|node| !is_quiet(node)).collect()
}

/// Nothing if no restore is under way. If one is, nothing else may happen.
pub fn decide(state: &ClusterState) -> Option<Decision> {
    let history = &state.pin.history;
    let (restore, epoch) = history.restore.as_ref().zip(history.epoch.as_ref())?;
    let wait = |what: String| {
        Some(Blocker::new(RESTORING, format!("A backup is being restored on {}: {what}", restore.node)).into())
    };
    let node = state.node(&restore.node);
    if let Some(node) = node.filter(|node| node.ticket() == Some(epoch)) {
        let mut history =
            History { restore: None, joined: false, domain: Some(state.domain.clone()), ..history.clone() };
        // The passwords are those of the backup now.
        history.refused.clear();
        history.resets.clear();
        // An annotation that once gave this domain up must not do so again.
        history.retired.retain(|retired| *retired != restore.domain_uuid);
        history.retired.extend(state.reinitialize.clone().filter(|given_up| *given_up == restore.domain_uuid));
        let note = format!("Pinned domain {}, which was restored on {}", restore.domain_uuid, node.name);
        return Some(
            Action::Pin(Pin { uuid: Some(restore.domain_uuid.clone()), history })
                .because("DomainRestored", note)
                .into(),
        );
    }
    // An order that is under way may yet succeed, so it is not withdrawn from under the agent.
    if let Some(node) = node.filter(|node| node.is_busy()) {
        return wait(node.activity().unwrap_or_else(|| "waiting for its agent".to_owned()));
    }
    // No resource would withdraw a bootstrap that has failed. Its epoch stays, so that the repository is asked anew.
    let failure = match node {
        // The change may be the cure, such as more memory.
        Some(node) => node.last_failure().or(node.is_outdated().then_some("its pod is to be replaced first")),
        None => Some("it has been scaled away"),
    };
    if let Some(failure) = failure.filter(|_| history.current_bootstrap().is_some()) {
        let history = History { restore: None, bootstrap: None, ..history.clone() };
        let note = format!("{} cannot restore the backup: {failure}", restore.node);
        return Some(Action::Pin(Pin { history, ..state.pin.clone() }).because(bootstrap::BLOCKED, note).into());
    }
    if restore.withdrawn {
        let history = History { restore: None, epoch: Some(restore.earlier_epoch.clone()), ..history.clone() };
        let note = "The restore was given up; the servers go on with the data that they had";
        return Some(Action::Pin(Pin { history, ..state.pin.clone() }).because("RestoreWithdrawn", note).into());
    }
    let Some(node) = node else {
        return wait("it has been scaled away".to_owned());
    };
    match (&still_serving(state)[..], &node.report, node.last_failure()) {
        (awaited @ [_, ..], ..) => wait(format!("waiting for {} to stop serving", names_of(awaited.iter().copied()))),
        (_, Err(why), _) => wait(why.clone()),
        // The agent of release 0.1 refuses a restore that `database verify` objects to, as it does on Kanidm 1.11.
        // The staged file stays on the volume while the pod is replaced.
        _ if node.has_replaceable_old_agent() => {
            let note = format!("Replacing {}, whose agent is too old to restore every backup", node.name);
            Some(Action::Replace { node: node.name.clone() }.because(RESTORING, note).into())
        }
        (_, _, Some(last_failure)) => wait(last_failure.to_owned()),
        _ => {
            let order = Order::Restore { epoch: epoch.clone(), checksum: restore.checksum.clone() };
            Some(Action::order(node, order).because(RESTORING, format!("Restoring a backup on {}", node.name)).into())
        }
    }
}
