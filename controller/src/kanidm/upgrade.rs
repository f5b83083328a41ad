//! Deciding which server image the StatefulSets get, with Kanidm's own check where it is needed.

use kaniward_api::Kanidm;
use kaniward_client::agent::Order;

use super::{
    Pass,
    observe::Observed,
    plan::{
        Blocker, ClusterState,
        upgrade::{self, Gate},
    },
    pods,
};
use crate::runtime::Error;

/// Whether the image in the spec may be deployed.
#[derive(Default)]
pub struct Clearance {
    /// Why it may not.
    pub blocker: Option<Blocker>,
    /// The result of Kanidm's check, if that has just run.
    pub passed: Option<bool>,
}

impl Clearance {
    pub async fn seek(pass: &Pass<'_>, observed: &Observed, state: &ClusterState) -> Result<Self, Error> {
        let sets = observed.children.stateful_sets()?;
        let deployed: Vec<_> =
            sets.iter().filter_map(|set| pods::server_image(set.spec.as_ref()?.template.spec.as_ref()?)).collect();
        let node = match upgrade::gate(state, &pass.kanidm.spec, &deployed) {
            Gate::Open => return Ok(Self::default()),
            Gate::Closed(blocker) => return Ok(Self { blocker: Some(blocker), passed: None }),
            Gate::Ask(node) => node,
        };
        let blocker = match observed.contact(node)?.agent()?.order(&Order::CheckUpgrade).await {
            Ok(outcome) => upgrade::judge(&outcome.objections),
            Err(error) => Some(Blocker::new(
                upgrade::CHECK_FAILED,
                format!("Cannot run Kanidm's upgrade check on {node}: {error}"),
            )),
        };
        if blocker.is_none() {
            let note = format!("Kanidm's upgrade check passed on {node}; rolling out {}", pass.kanidm.spec.image());
            pass.announce("UpgradeStarted", &note).await;
        }
        Ok(Self { passed: Some(blocker.is_none()), blocker })
    }

    /// The Kanidm to render: as it is, or with the image that last ran.
    pub fn apply(&self, kanidm: &Kanidm, state: &ClusterState) -> Kanidm {
        match state.pin.history.image.as_ref().filter(|_| self.blocker.is_some()) {
            Some(image) => Kanidm { spec: kanidm.spec.clone().with_image(image), ..kanidm.clone() },
            None => kanidm.clone(),
        }
    }
}
