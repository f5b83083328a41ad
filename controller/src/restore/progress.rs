//! Which phase a restore is at, once it is in the pin and the Kanidm's own pass carries it out. No I/O.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kaniward_api::backup::Phase;

use crate::{
    kanidm::{
        plan::restore::still_serving,
        state::{ClusterState, Node, names_of},
    },
    operation::Verdict,
};

/// How far the Kanidm is with the restore that began this epoch.
pub fn progress(state: &ClusterState, epoch: &str, conditions: &[Condition]) -> Verdict {
    let ready = conditions.iter().find(|condition| condition.type_ == "Ready");
    let cause = ready.map_or("The Kanidm has no status", |ready| &ready.message).to_owned();
    let is_restored = |node: &Node| node.ticket() == Some(epoch);
    let lacks_data = |node: &&Node| !state.is_trusted(node) || !node.is_available();
    if state.pin.history.epoch.as_deref() != Some(epoch) {
        Verdict::Failed("The Kanidm has given up its pin, or begun another restore".to_owned())
    } else if state.pin.history.restore.is_some() {
        match &still_serving(state)[..] {
            _ if state.nodes.iter().any(is_restored) => {
                Verdict::At(Phase::Verifying, "Pinning the restored domain".to_owned())
            }
            [] => Verdict::At(Phase::RestoringPrimary, cause),
            awaited => Verdict::At(
                Phase::Quiescing,
                format!("Waiting for {} to stop serving", names_of(awaited.iter().copied())),
            ),
        }
    } else if state.wanted().any(|node| lacks_data(&node)) {
        Verdict::At(
            Phase::RebuildingReplicas,
            format!("Waiting for {}. {cause}", names_of(state.wanted().filter(lacks_data))),
        )
    } else if !state.nodes.iter().any(is_restored) {
        Verdict::Failed("The restored server lost its volume, so the servers may hold the earlier data".to_owned())
    } else if ready.is_some_and(|ready| ready.status == "True") {
        let is_lacking = |each: &&Condition| {
            ["AdminPasswordsValid", "Managed"].contains(&each.type_.as_str()) && each.status != "True"
        };
        let lacks = conditions.iter().filter(is_lacking).map(|each| each.message.as_str());
        Verdict::At(
            Phase::Completed,
            ["Every server is Ready with the restored data"].into_iter().chain(lacks).collect::<Vec<_>>().join(". "),
        )
    } else {
        Verdict::At(Phase::Resuming, cause)
    }
}
