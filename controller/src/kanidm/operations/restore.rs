//! A KanidmRestore. It proves the file and hands it to a server, and only then writes the restore into the pin.
//! The Kanidm's own pass carries that out (`plan/restore.rs`), and this reports how far it is.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kaniward_api::{
    Finding, Kanidm, KanidmStatus, annotations,
    backup::{Contents, KanidmBackup, OperationStatus, Phase, RESTORE_FINALIZER, RestoreSpec, ToSnapshot},
    decode,
    finding::quote,
    rules::{check_restore, check_restore_target, rival_restore},
    task::{Destination, Origin, Task},
    version::Minor,
};
use kaniward_client::agent::Order;
use kube::{
    Api, ResourceExt,
    api::{ApiResource, DynamicObject},
};
use serde_json::json;

use super::{
    Operation, Target, Verdict, first_error,
    workshop::{agent_of, like_own},
};
use crate::{
    kanidm::{
        pin::{Restore, StoredPin},
        plan::{ClusterState, Node, listed, restore::unquiet},
    },
    runtime::{
        Error,
        kube::{Mode, call, list},
    },
};

pub(super) async fn advance(operation: &mut Operation<'_>) -> Result<Verdict, Error> {
    let failed = |cause: String| Ok(Verdict::Failed(cause));
    let spec: RestoreSpec = match decode(&operation.object.data, "spec") {
        Ok(spec) => spec,
        Err(error) => return failed(Finding::from(error).to_string()),
    };
    if let Some(verdict) = first_error(check_restore(&operation.name(), &spec)) {
        return Ok(verdict);
    }
    let phase = operation.status.phase;
    if phase != Phase::Pending && operation.status.phase_since.is_none() {
        return failed(
            "Kaniop began this restore, and did not finish it. Check the data, and create a new one".to_owned(),
        );
    }
    let Some((kanidm, object)) = operation.kanidm().await? else {
        return failed(format!("Kanidm {} does not exist", quote(&spec.target_ref.name)));
    };
    if is_paused(&kanidm) {
        return Ok(Verdict::Paused);
    }
    let is_early = matches!(phase, Phase::Pending | Phase::Validating);
    let objection = check_restore_target(&spec, &json!(object)).into_iter().next();
    if let Some(finding) = objection.filter(|_| is_early || kanidm.uid().as_ref() != Some(&spec.target_ref.uid)) {
        return failed(finding.to_string());
    }
    operation.status.observed_target_uid = kanidm.uid();

    let mut target = operation.target(&kanidm).await?;
    match (phase, &spec.to_snapshot) {
        (Phase::Pending, _) => prepare(operation, &spec, &target.state).await,
        (_, Some(wanted)) => make_snapshot(operation, wanted, &target).await,
        (Phase::Validating, None) => validate(operation, &target).await,
        _ => {
            commit(operation, &mut target).await?;
            let conditions = decode::<KanidmStatus>(&object.data, "status").unwrap_or_default().conditions;
            let verdict = progress(&target.state, &epoch(operation), &conditions);
            operation.status.replicas_cleared =
                Some(matches!(verdict, Verdict::At(Phase::Resuming | Phase::Completed, _)));
            Ok(verdict)
        }
    }
}

fn is_paused(kanidm: &Kanidm) -> bool {
    annotations::is_true(&kanidm.metadata, annotations::PAUSED)
}

/// Finds the file, and chooses the server. That need not be Ready, but every agent must be able to hear of the restore.
async fn prepare(operation: &mut Operation<'_>, spec: &RestoreSpec, state: &ClusterState) -> Result<Verdict, Error> {
    let wait = |what: String| Ok(Verdict::At(Phase::Pending, format!("Waiting for {what}")));
    let mut claim = None;
    let mut file = spec.source.local.as_ref().map(|local| local.file_name.clone());
    if let Some(source) = &spec.source.claim {
        claim = Some(source.name.clone());
        file = Some(source.file_name.clone());
    } else if let Some(source) = &spec.source.backup {
        let resource = ApiResource::erase::<KanidmBackup>(&());
        let api = Api::<DynamicObject>::namespaced_with(
            operation.context.kube.client.clone(),
            operation.namespace(),
            &resource,
        );
        let Some(backup) = call(api.get_opt(&source.name)).await? else {
            return Ok(Verdict::Failed(format!("KanidmBackup {} does not exist", quote(&source.name))));
        };
        let status: OperationStatus = decode(&backup.data, "status").unwrap_or_default();
        match status.phase {
            Phase::Completed => {
                claim = status.claim_name;
                file = status.file;
                operation.status.contents = status.contents;
            }
            Phase::Failed => {
                return Ok(Verdict::Failed(format!("KanidmBackup {} has failed: {}", source.name, status.message)));
            }
            _ => return wait(format!("KanidmBackup {} to complete", source.name)),
        }
    }
    if let Some(claim) = &claim
        && !operation.has_claim(claim).await?
    {
        return Ok(Verdict::Failed(format!("Claim {} does not exist", quote(claim))));
    }
    operation.status.claim_name = claim;
    operation.status.file = file;

    if spec.to_snapshot.is_none() {
        let others = list(&operation.api(), "").await?;
        let is_ahead = |other: &&DynamicObject| {
            let rank = |each: &DynamicObject| {
                (
                    each.data["status"]["phase"].as_str().is_none_or(|phase| phase == "Pending"),
                    each.creation_timestamp(),
                    each.uid(),
                )
            };
            rank(other) < rank(&operation.object)
        };
        if let Some(finding) = rival_restore(&operation.name(), spec, others.iter().filter(is_ahead)) {
            return Ok(Verdict::Failed(finding.to_string()));
        }
        let Some(first) = state.wanted().next() else {
            return wait("the Kanidm to have a server".to_owned());
        };
        if let Some(deaf) =
            deaf(state).or_else(|| first.report.as_ref().err().map(|why| format!("{}: {why}", first.name)))
        {
            return wait(deaf);
        }
        operation.status.pod_name = Some(first.name.clone());
    }
    set_finalizer(operation, true).await?;
    Ok(Verdict::At(Phase::Validating, "Proving that the file restores".to_owned()))
}

/// A running server that would not hear of a restore, and why.
fn deaf(state: &ClusterState) -> Option<String> {
    let mut running = state.nodes.iter().filter(|node| node.pod.as_ref().is_some_and(|pod| pod.started));
    running.find_map(|node| match &node.report {
        _ if node.is_inherited() => Some(format!("{} to be taken over", node.name)),
        report => Some(format!("{}: {}", node.name, report.as_ref().err()?)),
    })
}

fn task(status: &OperationStatus, kanidm: &Kanidm, state: &ClusterState, to: Destination) -> Task {
    let file = status.file.clone().unwrap_or_default();
    let agents = state.nodes.iter().filter(|node| node.report.is_ok());
    Task {
        kanidm: kanidm.name_any(),
        domain: state.domain.clone(),
        expected: Contents { checksum: status.contents.checksum.clone(), ..Contents::default() },
        from: if status.claim_name.is_some() {
            Origin::File(file)
        } else {
            Origin::Kept(file, agents.map(agent_of).collect())
        },
        to,
    }
}

async fn validate(
    operation: &mut Operation<'_>,
    Target { pass, observed, state }: &Target<'_>,
) -> Result<Verdict, Error> {
    let status = operation.status.clone();
    let Some(node) = state.wanted().find(|node| Some(&node.name) == status.pod_name.as_ref()) else {
        return Ok(Verdict::Failed("The server that was chosen has been scaled away".to_owned()));
    };
    let task = task(&status, pass.kanidm, state, Destination::Server(agent_of(node)));
    if let Some(verdict) = operation.run_task(pass, &task, status.claim_name.as_deref(), None).await? {
        return Ok(verdict);
    }
    if let Some(deaf) = deaf(state) {
        return Ok(Verdict::At(Phase::Validating, format!("Waiting for {deaf}")));
    }
    let made_by = &operation.status.contents.kanidm_version;
    if let Some(running) = node.minor().filter(|running| Some(*running) != Minor::parse(made_by)) {
        return Ok(Verdict::Failed(format!(
            "Kanidm {made_by} made the backup, and {} still runs {running}",
            node.name
        )));
    }
    // Without a member there is nothing to ask. Each database is moved aside or copied in any case.
    if let Some((member, domain_uuid)) = state.writer().zip(state.pin.uuid.clone()) {
        let file = format!("before-{}.json.gz", operation.status.verify_job_name.as_deref().unwrap_or_default());
        let order = Order::BackUp { domain_uuid, file: file.clone() };
        let made = pass.kube.as_leader(observed.contact(&member.name)?.agent()?.order(&order)).await;
        made.map_err(|error| {
            Error::Precondition(format!("Cannot back the current data up on {}: {error}", member.name))
        })?;
        operation.status.safety_backup = Some(file);
    }
    operation.status.database_mutation_started = Some(true);
    Ok(Verdict::At(Phase::Quiescing, "The file restores; stopping the servers".to_owned()))
}

fn epoch(operation: &Operation<'_>) -> String {
    let created = operation.object.creation_timestamp().map(|time| time.0).unwrap_or_default();
    format!("{created:.0}-{}", operation.object.uid().unwrap_or_default())
}

/// Writes the restore into the pin, unless that has been done. From here on the servers act on it.
async fn commit(operation: &Operation<'_>, Target { pass, observed, state }: &mut Target<'_>) -> Result<(), Error> {
    let mut pin = observed.pin.pin.clone();
    let status = &operation.status;
    if pin.history.epoch == Some(epoch(operation)) || status.phase != Phase::Quiescing {
        return Ok(());
    }
    if pin.history.restore.is_some() {
        return Err(Error::Precondition("Another restore is under way".to_owned()));
    }
    let earlier_epoch = pin.history.epoch.replace(epoch(operation)).unwrap_or_default();
    let Contents { checksum, domain_uuid, .. } = status.contents.clone();
    pin.history.restore = Some(Restore {
        node: status.pod_name.clone().unwrap_or_default(),
        checksum,
        domain_uuid,
        earlier_epoch,
        withdrawn: false,
    });
    observed.pin.write(pass, pin.clone()).await?;
    state.pin = pin;
    Ok(())
}

/// How far the Kanidm is with the restore that began this epoch.
fn progress(state: &ClusterState, epoch: &str, conditions: &[Condition]) -> Verdict {
    let ready = conditions.iter().find(|condition| condition.type_ == "Ready");
    let cause = ready.map_or("The Kanidm has no status", |ready| &ready.message).to_owned();
    let is_restored = |node: &Node| node.ticket() == Some(epoch);
    let lacks_data = |node: &&Node| !state.is_trusted(node) || !node.is_available();
    if state.pin.history.epoch.as_deref() != Some(epoch) {
        Verdict::Failed("The Kanidm has given up its pin, or begun another restore".to_owned())
    } else if state.pin.history.restore.is_some() {
        match &unquiet(state)[..] {
            _ if state.nodes.iter().any(is_restored) => {
                Verdict::At(Phase::Verifying, "Pinning the restored domain".to_owned())
            }
            [] => Verdict::At(Phase::RestoringPrimary, cause),
            awaited => Verdict::At(
                Phase::Quiescing,
                format!("Waiting for {} to stop serving", listed(awaited.iter().copied())),
            ),
        }
    } else if state.wanted().any(|node| lacks_data(&node)) {
        Verdict::At(
            Phase::RebuildingReplicas,
            format!("Waiting for {}. {cause}", listed(state.wanted().filter(lacks_data))),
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

async fn make_snapshot(
    operation: &mut Operation<'_>,
    wanted: &ToSnapshot,
    Target { pass, state, .. }: &Target<'_>,
) -> Result<Verdict, Error> {
    let status = operation.status.clone();
    let claim = format!("{}-restored", operation.name());
    if status.phase == Phase::Validating {
        operation.ensure_claim(pass, &claim, like_own(pass).unwrap_or_default(), true).await?;
        let task = task(&status, pass.kanidm, state, Destination::Volume);
        let verdict = operation.run_task(pass, &task, status.claim_name.as_deref(), Some(&claim)).await?;
        operation.status.restore_job_name.clone_from(&operation.status.verify_job_name);
        return Ok(
            verdict.unwrap_or(Verdict::At(Phase::Snapshotting, format!("The file is restored on claim {claim}")))
        );
    }
    let name = wanted.name.clone().unwrap_or_else(|| operation.name());
    let snapshot = operation.snapshot(pass, &name, &claim, wanted.volume_snapshot_class_name.as_ref(), false).await?;
    Ok(snapshot.err().unwrap_or(Verdict::At(Phase::Completed, format!("VolumeSnapshot {name} is ready"))))
}

/// Lets a restore go that has ended or is being deleted. If no server was restored yet, all return to their data.
///
/// Returns whether it has gone, which a pause can keep it from.
pub(super) async fn release(operation: &Operation<'_>) -> Result<bool, Error> {
    if !operation.object.finalizers().iter().any(|finalizer| finalizer == RESTORE_FINALIZER) {
        return Ok(true);
    }
    if operation.status.database_mutation_started == Some(true)
        && let Some((kanidm, _)) = operation.kanidm().await?
    {
        let pass = operation.context.pass(&kanidm);
        let mut stored = StoredPin::fetch(&pass).await?;
        let mut pin = stored.pin.clone();
        if let Some(restore) =
            pin.history.restore.as_mut().filter(|_| stored.pin.history.epoch == Some(epoch(operation)))
        {
            if is_paused(&kanidm) {
                return Ok(false);
            }
            restore.withdrawn = true;
            stored.write(&pass, pin).await?;
        }
    }
    set_finalizer(operation, false).await.map(|()| true)
}

async fn set_finalizer(operation: &Operation<'_>, is_set: bool) -> Result<(), Error> {
    let mut finalizers = operation.object.finalizers().to_vec();
    finalizers.retain(|finalizer| finalizer != RESTORE_FINALIZER);
    finalizers.extend(is_set.then(|| RESTORE_FINALIZER.to_owned()));
    let patch = json!({"metadata": {"resourceVersion": operation.object.resource_version(), "finalizers": finalizers}});
    operation.context.kube.merge(&operation.api(), &operation.name(), &patch, Mode::Real).await.map(drop)
}
