//! Running Kanidm's own upgrade check, when the plan asks for it.

use crate::{
    kanidm::{
        context::Pass,
        observe::{Observed, pods},
        plan::upgrade::{self, Gate},
        state::ClusterState,
    },
    runtime::{Error, conditions::Blocker},
};

/// Whether the image in the spec may be deployed.
#[derive(Default)]
pub struct UpgradeCheck {
    /// Why it may not.
    pub blocker: Option<Blocker>,
    /// The result of Kanidm's check, if that has just run.
    pub passed: Option<bool>,
}

pub async fn check(pass: Pass<'_>, observed: &Observed, state: &ClusterState) -> Result<UpgradeCheck, Error> {
    let sets = observed.children.stateful_sets()?;
    let deployed: Vec<_> =
        sets.iter().filter_map(|set| pods::server_image(set.spec.as_ref()?.template.spec.as_ref()?)).collect();
    let node = match upgrade::gate(state, &pass.kanidm.spec, &deployed) {
        Gate::Open => return Ok(UpgradeCheck::default()),
        Gate::Closed(blocker) => return Ok(UpgradeCheck { blocker: Some(blocker), passed: None }),
        Gate::Ask(node) => node,
    };
    let blocker = match observed.node(node)?.agent()?.upgrade_objections().await {
        Ok(objections) => upgrade::blocker_for(&objections),
        Err(error) => {
            Some(Blocker::new(upgrade::CHECK_FAILED, format!("Cannot run Kanidm's upgrade check on {node}: {error}")))
        }
    };
    if blocker.is_none() {
        let note = format!("Kanidm's upgrade check passed on {node}; rolling out {}", pass.kanidm.spec.image());
        pass.announce("UpgradeStarted", &note).await;
    }
    Ok(UpgradeCheck { passed: Some(blocker.is_none()), blocker })
}
