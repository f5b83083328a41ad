//! Starting from a repository's backup, or from the database on a claim, while no volume has data.
//!
//! A Job finds the backup and hands it to the first server. From there on it is a restore like any other.

use k8s_openapi::api::core::v1::Pod;
use kaniward_api::{
    pods::has_ended,
    task::{self, TaskResult, Wanted},
};
use kaniward_certs::digest;
use kube::ResourceExt;

use super::{
    domain::{self, CLAIMS_UNASKED},
    step::{Action, Decision},
};
use crate::{
    kanidm::state::{Bootstrap, ClusterState, History, Node, Pin, Restore},
    runtime::conditions::Blocker,
};

pub const BOOTSTRAPPING: &str = "Bootstrapping";
pub const BLOCKED: &str = "BootstrapBlocked";

const EPOCH_SUFFIX: &str = "-bootstrap";

/// The state of a repository that has not answered yet.
pub fn looking() -> Blocker {
    Blocker::new(BOOTSTRAPPING, "No volume has data, so the repository is being searched for a backup")
}

/// The node that is to get the backup, if the domain waits for nothing but the repository's answer.
pub fn waiting_node(state: &ClusterState) -> Option<&Node> {
    let is_waiting = state.repository.is_some()
        && state.pin.history.restore.is_none()
        && domain::decide(state).blocker == Some(looking());
    state.wanted().next().filter(|_| is_waiting)
}

/// The claim is as old as the move to Kaniward, so it is no way back from a later loss.
pub fn may_use_claim(pin: &Pin) -> bool {
    pin.uuid.is_none() && pin.history.retired.is_empty()
}

/// A pod that has not ended, and can write to a claim.
pub fn writer_of(claim: &str, pods: &[Pod]) -> Option<String> {
    let can_write = |pod: &&Pod| {
        let volumes = pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten());
        let mut claims = volumes.filter_map(|volume| volume.persistent_volume_claim.as_ref());
        !has_ended(pod) && claims.any(|source| source.claim_name == claim && source.read_only != Some(true))
    };
    pods.iter().find(can_write).map(ResourceExt::name_any)
}

/// What to ask the repository. `annotation` is the value of `kaniop.rs/bootstrap-from`.
pub fn request(state: &ClusterState, node: &Node, own_uid: String, annotation: Option<&str>) -> task::Bootstrap {
    let history = &state.pin.history;
    // An annotation that stays in Git must not lead a later bootstrap to the same writer's backups, which are old by then.
    // Every attempt begins a new epoch, even one that fails.
    let consent_code = format!("{:.6}", digest([&own_uid, history.epoch.as_deref().unwrap_or_default()]));
    let chosen = annotation.and_then(|value| value.split_once('/')).filter(|(_, code)| *code == consent_code);
    let wanted = Wanted {
        domain: state.domain.clone(),
        domain_uuid: state.pin.uuid.clone().or(state.chosen_domain.clone()),
        retired: history.retired.clone(),
        writer_uid: chosen.map(|(uid, _)| uid.to_owned()),
        ..Wanted::default()
    };
    let needs_trial =
        history.bootstrap.is_none() && history.epoch.as_ref().is_some_and(|epoch| epoch.ends_with(EPOCH_SUFFIX));
    task::Bootstrap { wanted, own_uid, consent_code, server: node.agent_address(), needs_trial }
}

/// For a Kanidm whose servers have all said that they hold no data. Nothing if no repository has any either.
pub fn decide(state: &ClusterState) -> Option<Decision> {
    let answer = state.repository.as_ref()?;
    let node = state.wanted().next()?;
    if let Some(blocker) = state.bootstrap_blocker.as_ref().filter(|blocker| blocker.reason == CLAIMS_UNASKED) {
        return Some(blocker.clone().into());
    }
    if node.is_outdated() {
        return Some(Blocker::new(domain::WAITING, format!("Waiting for {} to be replaced", node.name)).into());
    }
    if let Some(failure) = node.last_failure() {
        return Some(Blocker::new(BLOCKED, format!("{} cannot restore the backup: {failure}", node.name)).into());
    }
    let TaskResult { contents, stored, damaged, claim, .. } = match answer {
        Ok(found) => found.clone(),
        Err(blocker) => return Some(blocker.clone().into()),
    };
    let backup = stored?;
    // Like that of any restore, it starts with a time, so that a later one sorts later.
    let epoch = format!("{:.0}{EPOCH_SUFFIX}", state.now);
    let bootstrap =
        Bootstrap { epoch: epoch.clone(), backup_id: backup.id, made_at: backup.created_at, damaged, claim };
    let note = format!("No volume has data, so {} is restored on {}", source(&bootstrap), node.name);
    let restore = Restore {
        node: node.name.clone(),
        checksum: contents.checksum,
        domain_uuid: contents.domain_uuid,
        earlier_epoch: epoch.clone(),
        withdrawn: false,
    };
    let history =
        History { restore: Some(restore), epoch: Some(epoch), bootstrap: Some(bootstrap), ..state.pin.history.clone() };
    Some(Action::Pin(Pin { history, ..state.pin.clone() }).because(BOOTSTRAPPING, note).into())
}

fn source(bootstrap: &Bootstrap) -> String {
    match &bootstrap.claim {
        Some(claim) => format!("the database of {:.0} on claim {claim}", bootstrap.made_at),
        None => format!("backup {} of {:.0}", bootstrap.backup_id, bootstrap.made_at),
    }
}

/// What the condition `Bootstrapped` says, once the data has come from a repository: all is well, or what was lost.
pub fn outcome(pin: &Pin) -> Option<Result<String, Blocker>> {
    let bootstrap = pin.history.current_bootstrap().filter(|_| pin.history.restore.is_none())?;
    let restored = format!("The data is that of {}", source(bootstrap));
    Some(if bootstrap.damaged.is_empty() {
        Ok(restored)
    } else {
        Err(Blocker::new(
            "OlderBackupRestored",
            format!("{restored}, and later changes are lost. {}", bootstrap.damaged.join(". ")),
        ))
    })
}
