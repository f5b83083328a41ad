//! Deciding what to do: plain functions of the spec, what was observed, and the time.

pub mod domain;
pub mod references;
pub mod refresh;
pub mod restore;
pub mod rollout;
pub mod roster;
pub mod routing;
pub mod scale;
#[cfg(test)]
mod simulation;
pub mod snapshots;
mod state;
#[cfg(test)]
mod tests;
pub mod upgrade;

use kaniward_client::agent::Order;

pub use state::{Claim, ClusterState, Node, PeerCertificate, Pod};

use super::pin::Pin;
pub use crate::runtime::conditions::Blocker;

/// What to do now, and what is still wrong in each concern.
#[derive(Default)]
pub struct Plan {
    pub steps: Vec<Step>,
    pub domain: Option<Blocker>,
    pub refresh: Option<Blocker>,
    pub rollout: Option<Blocker>,
    pub scale: Option<Blocker>,
}

pub fn decide(state: &ClusterState) -> Plan {
    let mut plan = decide_for_servers(state);
    // Clients move first.
    plan.steps.splice(..0, routing::decide(state, &plan.steps));
    plan
}

fn decide_for_servers(state: &ClusterState) -> Plan {
    if let Some(Decision { steps, blocker }) = restore::decide(state) {
        return Plan { steps, domain: blocker, ..Plan::default() };
    }
    let [domain, refresh, rollout, scale] =
        [domain::decide, refresh::decide, rollout::decide, scale::decide].map(|decide| decide(state));
    // A change of domain makes what was observed useless for anything else.
    let mut steps = domain.steps;
    if steps.is_empty() {
        // A refresh restarts the server anyway. One that waits gets every other step, which it may need.
        let is_free = |step: &Step| refresh.steps.iter().all(|other| other.action.node() != step.action.node());
        steps.extend(scale.steps.into_iter().chain(rollout.steps.into_iter().filter(is_free)));
        steps.extend(refresh.steps);
    }
    if steps.is_empty() {
        steps.extend(references::decide(state));
    }
    Plan { steps, domain: domain.blocker, refresh: refresh.blocker, rollout: rollout.blocker, scale: scale.blocker }
}

/// Something to do, and why. It is announced in an Event once it is done.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step {
    pub action: Action,
    pub reason: &'static str,
    pub note: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(clippy::large_enum_variant, reason = "a pass has a handful")]
pub enum Action {
    /// Store this pin.
    Pin(Pin),
    /// Set the admin passwords on an empty node, which makes it the one that holds data.
    Found { node: String },
    /// Give an order to a node's agent.
    Order { node: String, order: Order },
    /// Delete a pod, so that its StatefulSet makes an up-to-date one.
    Replace { node: String },
    /// Make the Service select this node's pod alone.
    Activate { node: String },
    /// Note on a node's claim which domain loses nothing with it, or remove that note.
    Mark { node: String, released: Option<String> },
    /// Delete the claim of a node that has left.
    DeleteClaim { node: String },
}

impl Action {
    fn order(node: &Node, order: Order) -> Self {
        Self::Order { node: node.name.clone(), order }
    }

    pub fn node(&self) -> Option<&str> {
        match self {
            Self::Pin(_) => None,
            Self::Found { node }
            | Self::Order { node, .. }
            | Self::Replace { node }
            | Self::Activate { node }
            | Self::Mark { node, .. }
            | Self::DeleteClaim { node } => Some(node),
        }
    }

    /// The node whose server this stops, if only for a moment.
    pub fn stops(&self) -> Option<&str> {
        match self {
            Self::Order { order: Order::CheckReferences { .. }, .. } => None,
            Self::Order { node, .. } | Self::Replace { node } => Some(node),
            _ => None,
        }
    }

    fn because(self, reason: &'static str, note: impl Into<String>) -> Step {
        Step { action: self, reason, note: note.into() }
    }
}

/// The next steps in one concern, and what is still wrong with it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Decision {
    pub steps: Vec<Step>,
    pub blocker: Option<Blocker>,
}

impl From<Blocker> for Decision {
    fn from(blocker: Blocker) -> Self {
        Self { steps: vec![], blocker: Some(blocker) }
    }
}

impl From<Step> for Decision {
    fn from(step: Step) -> Self {
        Self { blocker: Some(Blocker::new(step.reason, &step.note)), steps: vec![step] }
    }
}

/// Names for a message.
pub fn listed<'a>(nodes: impl IntoIterator<Item = &'a Node>) -> String {
    nodes.into_iter().map(|node| node.name.as_str()).collect::<Vec<_>>().join(", ")
}
