//! Deciding what to do: plain functions of the spec, what was observed, and the time. No I/O.
//!
//! [`decide`] combines the concerns that act on servers. The other modules each answer one question of a pass.

pub mod accounts;
pub mod appearance;
pub mod bootstrap;
pub mod budget;
pub mod claims;
pub mod deletion;
pub mod domain;
pub mod failover;
pub mod mounts;
pub mod passwords;
pub mod references;
pub mod refresh;
pub mod restore;
pub mod rollout;
pub mod roster;
pub mod routing;
pub mod scale;
pub mod settings;
#[cfg(test)]
mod simulation;
pub mod snapshots;
pub mod spec;
mod step;
#[cfg(test)]
pub mod tests;
pub mod upgrade;
pub mod volumes;

use kaniward_api::version::RELOAD_NEEDS_DNS_SINCE;

pub use step::{Action, Decision, Seeding, Step};

use super::state::{ClusterState, Node, Outdated};
use crate::runtime::conditions::Blocker;

/// What to do now, and what is still wrong in each concern.
#[derive(Default)]
pub struct Plan {
    pub steps: Vec<Step>,
    pub domain: Option<Blocker>,
    pub refresh: Option<Blocker>,
    pub rollout: Option<Blocker>,
    pub scale: Option<Blocker>,
    pub volumes: Option<Blocker>,
}

/// Sorts `nodes` into those that should run and the idle ones, and configures the former.
pub fn configure(mut state: ClusterState) -> ClusterState {
    state.nodes.sort_by_key(|node| !node.wanted);
    let counts: Vec<_> = state.nodes.iter().map(|node| scale::replicas(&state, &node.group)).collect();
    for (node, count) in std::mem::take(&mut state.nodes).into_iter().zip(counts) {
        if node.ordinal < count { state.nodes.push(node) } else { state.idle.push(node) }
    }
    state.roster = roster::build(&state);
    state.roster_digest = kaniward_certs::digest([roster::text(&state.roster)]);
    for node in &mut state.nodes {
        node.config = state.roster.config_digest(&node.name, &node.settings);
        let pulls = state.roster.links(&node.name).iter().any(|link| link.pulls);
        let reloads_unsafely =
            pulls && node.has_replaceable_old_agent() && node.minor() >= Some(RELOAD_NEEDS_DNS_SINCE);
        // The agent of release 0.1 would reload a renewed certificate, which can halt replication on this version.
        if let Some(pod) = &mut node.pod {
            pod.outdated = pod.outdated.or(reloads_unsafely.then_some(Outdated::OldAgent));
        }
    }
    state
}

/// The next steps for the servers.
pub fn decide(state: &ClusterState) -> Plan {
    let mut plan = decide_for_servers(state);
    // An agent takes one order at a time, and what it reports meanwhile is no basis for the next.
    let is_busy = |name: &str| state.node(name).is_some_and(Node::is_busy);
    plan.steps.retain(|step| !step.action.orders().is_some_and(is_busy));
    // Clients are moved before any step can stop the server that they use.
    plan.steps.splice(..0, routing::decide(state, &plan.steps));
    plan
}

fn decide_for_servers(state: &ClusterState) -> Plan {
    if let Some(Decision { steps, blocker }) = restore::decide(state) {
        return Plan { steps, domain: blocker, ..Plan::default() };
    }
    let [domain, refresh, rollout, scale, volumes] =
        [domain::decide, refresh::decide, rollout::decide, scale::decide, volumes::decide].map(|decide| decide(state));
    // A change of domain, or the start of a restore, makes what was observed useless for anything else. A note in the pin's history does not.
    let is_note = |step: &Step| matches!(&step.action, Action::Pin(pin) if pin.uuid == state.pin.uuid && pin.history.restore.is_none());
    let mut steps = domain.steps;
    if steps.iter().all(is_note) {
        // A refresh restarts the server anyway, so a node that gets one is not also rolled.
        let is_free = |step: &Step| refresh.steps.iter().all(|other| other.action.node() != step.action.node());
        let mut others: Vec<_> = scale.steps.into_iter().chain(rollout.steps.into_iter().filter(is_free)).collect();
        others.extend(refresh.steps);
        if !steps.is_empty() {
            // Pods and claims go only once the history is stored. Healing goes on even if that is refused.
            others.retain(|step| step.action.orders().is_some());
        }
        for replacement in volumes.steps {
            // It counts on the servers that are Ready staying so.
            others.retain(|step| step.action.node() != replacement.action.node() && !stops_ready_server(state, step));
            others.push(replacement);
        }
        steps.extend(others);
    }
    if steps.is_empty() {
        steps.extend(references::decide(state));
    }
    Plan {
        steps,
        domain: domain.blocker,
        refresh: refresh.blocker,
        rollout: rollout.blocker,
        scale: scale.blocker,
        volumes: volumes.blocker,
    }
}

fn stops_ready_server(state: &ClusterState, step: &Step) -> bool {
    state.nodes.iter().any(|node| step.action.stops() == Some(&node.name) && node.is_ready())
}
