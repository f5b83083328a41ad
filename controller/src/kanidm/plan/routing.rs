//! Which servers stand behind the Service. A login lives in one server's memory, so clients must not be moved lightly.

use std::cmp::Reverse;

use kaniward_api::kanidm::Role;

use super::step::{Action, Step};
use crate::kanidm::state::{ClusterState, Node, TakeoverRecord};

/// The pods that the Service selects.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Endpoints {
    #[default]
    All,
    /// Those with the label that says that they take writes.
    Writable,
    /// Those of one replica group.
    Group(String),
    /// Only this one.
    Pod(String),
}

/// What the Service should select before any step is taken. Only a step moves it from one active server to another.
pub fn endpoints(state: &ClusterState) -> Endpoints {
    // Servers that are being taken over still find each other through this Service.
    if state.pin.history.takeover.as_ref().is_some_and(TakeoverRecord::keeps_old_names) {
        return Endpoints::All;
    }
    let best = || best(state, &[]);
    if state.has_active_routing {
        let active = state.active.clone().or_else(|| best().map(|node| node.name.clone()));
        return active.map_or(Endpoints::All, Endpoints::Pod);
    }
    if state.nodes.iter().all(|node| state.is_writable(node)) {
        return Endpoints::All;
    }
    // A pod keeps the labels that it was made with, and none is patched or replaced for this.
    let is_labelled = |node: &Node| node.pod.as_ref().is_none_or(|pod| pod.labelled_writable != node.is_read_only());
    match best() {
        Some(node) if !state.nodes.iter().all(is_labelled) => Endpoints::Group(node.group.clone()),
        _ => Endpoints::Writable,
    }
}

/// The move to another active server, if one is strictly better. `steps` are those that are about to be taken.
pub fn decide(state: &ClusterState, steps: &[Step]) -> Option<Step> {
    let active = state.active.as_ref().filter(|_| state.has_active_routing)?;
    let best = best(state, steps)?;
    let current = candidates(state).find(|node| node.name == *active);
    let why = match current.map(|node| Fitness::of(state, node, steps)) {
        None => "is gone or takes no writes",
        Some(fitness) if fitness >= Fitness::of(state, best, steps) => return None,
        Some(Fitness { is_ready: false, .. }) => "is not Ready",
        Some(Fitness { is_staying: false, .. }) => "is about to stop",
        Some(Fitness { has_pages: false, .. }) => "has no login pages",
        Some(_) => "is on a cordoned node",
    };
    let note = format!("Sending clients to {}, as {active} {why}", best.name);
    Some(Action::Activate { node: best.name.clone() }.because(ACTIVATED, note))
}

/// The reason of the Event for a change of active server.
pub const ACTIVATED: &str = "ServerActivated";

/// The servers that could take over from the active one, the best first.
pub fn standbys(state: &ClusterState) -> Vec<String> {
    let mut nodes: Vec<_> = candidates(state).collect();
    nodes.sort_by_key(|node| Reverse(Fitness::of(state, node, &[])));
    nodes.into_iter().map(|node| node.name.clone()).collect()
}

fn candidates(state: &ClusterState) -> impl Iterator<Item = &Node> {
    state.nodes.iter().filter(|node| state.is_writable(node))
}

/// Of equals, the preferred writer.
fn best<'a>(state: &'a ClusterState, steps: &[Step]) -> Option<&'a Node> {
    candidates(state).min_by_key(|node| Reverse(Fitness::of(state, node, steps)))
}

/// How good a server is for clients. Each field outweighs those after it.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts")]
struct Fitness {
    is_ready: bool,
    is_staying: bool,
    has_pages: bool,
    is_uncordoned: bool,
}

impl Fitness {
    fn of(state: &ClusterState, node: &Node, steps: &[Step]) -> Self {
        // A pod on a lost machine stays Ready for a while. One missed report is no reason to leave it, though.
        let may_be_alive = node.report.is_ok() || state.is_active(node);
        if !node.is_ready() || !may_be_alive {
            return Self::default();
        }
        Self {
            is_ready: true,
            is_staying: node.wanted
                && !node.awaits_seed()
                && steps.iter().all(|step| step.action.stops() != Some(&node.name)),
            has_pages: node.role != Role::WriteReplicaNoUi,
            is_uncordoned: node.pod.as_ref().is_some_and(|pod| !pod.cordoned),
        }
    }
}
