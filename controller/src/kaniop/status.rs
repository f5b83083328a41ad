//! What a Kanidm's status says of its takeover. No I/O.

use kaniward_api::{Kanidm, kanidm::address, layout::REPLICATION_PORT, names};

use super::plan::awaited;
use crate::{
    kanidm::{
        state::{ClusterState, names_of},
        takeover::TAKING_OVER,
    },
    runtime::conditions::Blocker,
};

/// What is left to do, if anything, and else what the user must know.
pub fn progress(kanidm: &Kanidm, state: &ClusterState) -> Option<Result<String, Blocker>> {
    let takeover = state.pin.history.takeover.as_ref()?;
    if takeover.rolling.is_some() {
        let message = format!(
            "Waiting for {} to run with an agent. Changes of size and minor version wait too",
            names_of(awaited(state))
        );
        return Some(Err(Blocker::new(TAKING_OVER, message)));
    }
    let mut notes = vec![format!("Taken over from Kaniop at {:.0}", takeover.at)];
    if let Some(floating) = takeover.held.as_ref().filter(|_| kanidm.spec.image() == takeover.image) {
        notes.push(format!("{floating} is held at {}, until spec.image changes", takeover.image));
    }
    let renamed =
        state.wanted().filter(|node| takeover.renames && node.host == node.pod_host && !state.external.is_empty());
    notes.extend(renamed.map(|node| {
        let address = address(&node.host, REPLICATION_PORT.into());
        let secret = names::certificate_secret(&node.name);
        format!("External peers must now know {} as {address}, by the new certificate in Secret {secret}", node.name)
    }));
    Some(Ok(notes.join(". ")))
}
