//! What a plan is made of.

use kaniward_client::agent::{Database, Order};

use crate::{
    kanidm::state::{Node, Pin},
    runtime::conditions::Blocker,
};

/// Something to do, and why. It is announced in an Event once it is done.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step {
    pub action: Action,
    /// The reason of the Event.
    pub reason: &'static str,
    /// The message of the Event.
    pub note: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(clippy::large_enum_variant, reason = "a pass has a handful")]
pub enum Action {
    /// Store this pin.
    Pin(Pin),
    /// Set the admin passwords on an empty node, which makes it the one that holds data.
    Bootstrap { node: String },
    /// Give an order to a node's agent.
    Order { node: String, order: Order },
    /// Have a member make a backup, bring that to a node, and order it to start from it.
    Seed { node: String, seeding: Seeding },
    /// Delete a node's claim and its pod, so that its StatefulSet makes both anew.
    ReplaceVolume { node: String },
    /// Delete a pod, so that its StatefulSet makes an up-to-date one.
    Replace { node: String },
    /// Make the Service select this node's pod alone.
    Activate { node: String },
    /// Note on a node's claim which domain loses nothing with it, or remove that note.
    MarkClaim { node: String, released: Option<String> },
    /// Delete the claim of a node that has left.
    DeleteClaim { node: String },
}

/// All of an [`Order::Seed`] that is known before there is a backup.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Seeding {
    /// The node to back up.
    pub source: String,
    /// What the other node must hold.
    pub database: Database,
    pub domain_uuid: String,
    pub epoch: Option<String>,
    pub ticket: Option<String>,
}

impl Action {
    pub(super) fn order(node: &Node, order: Order) -> Self {
        Self::Order { node: node.name.clone(), order }
    }

    pub fn node(&self) -> Option<&str> {
        match self {
            Self::Pin(_) => None,
            Self::Bootstrap { node }
            | Self::Order { node, .. }
            | Self::Seed { node, .. }
            | Self::ReplaceVolume { node }
            | Self::Replace { node }
            | Self::Activate { node }
            | Self::MarkClaim { node, .. }
            | Self::DeleteClaim { node } => Some(node),
        }
    }

    /// The node whose server this stops, if only for a moment.
    pub fn stops(&self) -> Option<&str> {
        match self {
            Self::Order { order: Order::CheckReferences { .. }, .. } => None,
            Self::Order { node, .. }
            | Self::Seed { node, .. }
            | Self::ReplaceVolume { node }
            | Self::Replace { node } => Some(node),
            _ => None,
        }
    }

    /// The node whose agent this keeps busy.
    pub fn orders(&self) -> Option<&str> {
        matches!(self, Self::Order { .. } | Self::Seed { .. }).then(|| self.node())?
    }

    pub(super) fn because(self, reason: &'static str, note: impl Into<String>) -> Step {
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
