//! The next step of a restore. No I/O.

use kaniward_api::{
    annotations::{self, PAUSED},
    backup::{Contents, Phase, RestoreSpec, ToSnapshot},
    rules::{check_restore_target, rival_restore},
    task::{Destination, Origin, Reason, Task},
    version::Minor,
};
use kube::{ResourceExt, api::DynamicObject};
use serde_json::json;

use super::{
    observe::Related,
    progress::progress,
    source::{self, waiting_for},
};
use crate::{
    kanidm::{
        observe::target::writer,
        state::{ClusterState, Node, Pin, Restore},
    },
    operation::{
        Operation, Purpose, Verdict,
        plan::{JobClaims, Lifetime, Planner},
        status::note_progress,
    },
    runtime::Error,
};

/// The steps that only a restore has, in the order in which it takes them.
#[derive(Debug)]
pub enum Step {
    /// From here on, deleting the restore withdraws it.
    AddFinalizer,
    /// Back the current data up. Status says that the servers will be changed only once this has worked.
    BackUp { node: String, domain_uuid: String, file: String },
    /// Store this pin. From here on the servers act on the restore.
    Commit(Box<Pin>),
}

/// Where the restore is once the step, if there is one, has worked.
type Decision = (Verdict, Option<Step>);

/// Why the restore cannot go on with this Kanidm. Once the servers act on it, only another uid counts.
pub fn check_target(operation: &Operation, spec: &RestoreSpec, kanidm: &DynamicObject) -> Option<Verdict> {
    if annotations::is_true(&kanidm.metadata, PAUSED) {
        return Some(Verdict::Paused);
    }
    let is_early = matches!(operation.status.phase, Phase::Pending | Phase::Validating);
    let is_another = kanidm.metadata.uid.as_ref() != Some(&spec.target_ref.uid);
    let finding = check_restore_target(spec, &json!(kanidm)).into_iter().next()?;
    (is_early || is_another).then(|| Verdict::Failed(finding.to_string()))
}

/// The claims that [`decide`] may ask about.
pub fn claims(operation: &Operation, spec: &RestoreSpec, related: &Related) -> Vec<String> {
    let named = spec.source.claim.as_ref().map(|source| source.name.clone());
    let of_backup = related.backup.as_ref().and_then(|backup| backup.claim_name.clone());
    let restored = spec.to_snapshot.as_ref().map(|_| restored_claim(operation));
    [named, of_backup, restored].into_iter().flatten().collect()
}

pub fn decide(
    planner: &mut Planner<'_>,
    spec: &RestoreSpec,
    state: &ClusterState,
    related: &Related,
) -> Result<Decision, Error> {
    match (planner.operation.status.phase, &spec.to_snapshot) {
        (Phase::Pending, _) => Ok(match prepare(planner, spec, state, related) {
            Ok(()) => {
                (Verdict::At(Phase::Validating, "Proving that the file restores".to_owned()), Some(Step::AddFinalizer))
            }
            Err(verdict) => (verdict, None),
        }),
        (_, Some(wanted)) => Ok((restore_to_snapshot(planner, spec, wanted, state)?, None)),
        (Phase::Validating, None) => validate(planner, spec, state),
        (_, None) => {
            let commit = commit(planner.operation, &state.pin)?;
            let committed = commit.clone().map(|pin| ClusterState { pin, ..state.clone() });
            let verdict = progress(committed.as_ref().unwrap_or(state), &epoch(planner.operation), &related.conditions);
            if state.nodes.iter().any(|node| node.reports(|report| report.activity.is_some() && !report.is_retrying)) {
                note_progress(&mut planner.plan.status, planner.operation.now);
            }
            planner.plan.status.replicas_cleared =
                Some(matches!(verdict, Verdict::At(Phase::Resuming | Phase::Completed, _)));
            Ok((verdict, commit.map(|pin| Step::Commit(Box::new(pin)))))
        }
    }
}

/// Finds the file, and chooses the server. That need not be Ready, but every agent must be able to hear of the restore.
fn prepare(
    planner: &mut Planner<'_>,
    spec: &RestoreSpec,
    state: &ClusterState,
    related: &Related,
) -> Result<(), Verdict> {
    source::find(planner, spec, related)?;
    if let Some(name) = source::safety_repository(spec) {
        planner.repository(name)?;
    }
    if spec.to_snapshot.is_some() {
        return Ok(());
    }
    // Of several restores, one that has begun goes first, and then the oldest.
    let rank = |each: &DynamicObject| {
        let is_pending = each.data["status"]["phase"].as_str().is_none_or(|phase| phase == "Pending");
        (is_pending, each.creation_timestamp(), each.uid())
    };
    let ahead = related.restores.iter().filter(|other| rank(other) < rank(&planner.operation.object));
    if let Some(finding) = rival_restore(&planner.operation.name(), spec, ahead) {
        return Err(Verdict::Failed(finding.to_string()));
    }
    let first = state.wanted().next().ok_or_else(|| waiting_for("the Kanidm to have a server"))?;
    let first_is_silent = || first.report.as_ref().err().map(|why| format!("{}: {why}", first.name));
    if let Some(awaited) = unreachable_server(state).or_else(first_is_silent) {
        return Err(waiting_for(&awaited));
    }
    planner.plan.status.pod_name = Some(first.name.clone());
    Ok(())
}

/// A running server that would not hear of a restore, and why.
fn unreachable_server(state: &ClusterState) -> Option<String> {
    let mut running = state.nodes.iter().filter(|node| node.pod.as_ref().is_some_and(|pod| pod.started));
    running.find_map(|node| match &node.report {
        _ if node.is_agentless() => Some(format!("{} to be taken over", node.name)),
        report => Some(format!("{}: {}", node.name, report.as_ref().err()?)),
    })
}

/// Has a Job prove the file and put it somewhere. Returns the verdict until that has worked.
fn run_task(
    planner: &mut Planner<'_>,
    spec: &RestoreSpec,
    state: &ClusterState,
    to: Destination,
    data: Option<String>,
) -> Result<Option<Verdict>, Error> {
    let status = &planner.operation.status;
    let from = match source::origin(planner, spec, state) {
        Ok(from) => from,
        Err(verdict) => return Ok(Some(verdict)),
    };
    let task = Task {
        kanidm: planner.kanidm.name_any(),
        domain: state.domain.clone(),
        expected: Contents { checksum: status.contents.checksum.clone(), ..Contents::default() },
        from,
        to,
    };
    planner.run_task(task, JobClaims { archive: status.claim_name.clone(), data })
}

fn validate(planner: &mut Planner<'_>, spec: &RestoreSpec, state: &ClusterState) -> Result<Decision, Error> {
    let Some(node) = state.wanted().find(|node| Some(&node.name) == planner.operation.status.pod_name.as_ref()) else {
        return Ok((Verdict::Failed("The server that was chosen has been scaled away".to_owned()), None));
    };
    if let Some(verdict) = run_task(planner, spec, state, Destination::Server(node.agent_address()), None)? {
        return Ok((verdict, None));
    }
    if let Some(awaited) = unreachable_server(state) {
        return Ok((Verdict::At(Phase::Validating, format!("Waiting for {awaited}")), None));
    }
    let made_by = &planner.plan.status.contents.kanidm_version;
    if let Some(running) = node.minor().filter(|running| Some(*running) != Minor::parse(made_by)) {
        let cause = format!("Kanidm {made_by} made the backup, and {} still runs {running}", node.name);
        return Ok((Verdict::Failed(cause), None));
    }
    // Without a member there is nothing to back up. Each database is moved aside or copied in any case.
    let skips = spec.safety_backup.as_ref().is_some_and(|safety| safety.skip == Some(true));
    let mut step = None;
    match (state.writer().zip(state.pin.uuid.clone()).filter(|_| !skips), source::safety_repository(spec)) {
        (None, _) => {}
        (Some((member, domain_uuid)), None) => {
            let file = format!("before-{}.json.gz", planner.operation.job_name(Purpose::Main));
            step = Some(Step::BackUp { node: member.name.clone(), domain_uuid, file });
        }
        (Some((member, domain_uuid)), Some(repository)) => {
            if let Some(verdict) = save_to_repository(planner, repository, member, domain_uuid)? {
                return Ok((verdict, None));
            }
        }
    }
    if step.is_none() {
        planner.plan.status.database_mutation_started = Some(true);
    }
    Ok((Verdict::At(Phase::Quiescing, "The file restores; stopping the servers".to_owned()), step))
}

/// Has a second Job store the current data, since that repository may need another identity than the source's.
fn save_to_repository(
    planner: &mut Planner<'_>,
    name: &str,
    member: &Node,
    domain_uuid: String,
) -> Result<Option<Verdict>, Error> {
    let repository = match planner.repository(name) {
        Ok(repository) => repository,
        Err(verdict) => return Ok(Some(verdict)),
    };
    let task = Task {
        kanidm: planner.kanidm.name_any(),
        domain: planner.kanidm.spec.domain.clone(),
        expected: Contents { domain_uuid: domain_uuid.clone(), ..Contents::default() },
        from: Origin::Server(member.agent_address()),
        to: Destination::Repository(Box::new((repository, writer(planner.kanidm, domain_uuid, Reason::RestoreSafety)))),
    };
    Ok(match planner.run_job(Purpose::SafetyBackup, task, JobClaims::default())? {
        Ok(result) => {
            planner.plan.status.safety_backup_id = result.stored.map(|backup| backup.id);
            None
        }
        Err(Verdict::Failed(cause)) => Some(Verdict::Failed(format!("Cannot back the current data up: {cause}"))),
        Err(verdict) => Some(verdict),
    })
}

/// The epoch that this restore begins. It starts with a time, so that a later one sorts later.
pub fn epoch(operation: &Operation) -> String {
    let created = operation.object.creation_timestamp().map(|time| time.0).unwrap_or_default();
    format!("{created:.0}-{}", operation.uid())
}

/// The pin with this restore in it, unless that has been written.
fn commit(operation: &Operation, pin: &Pin) -> Result<Option<Pin>, Error> {
    let status = &operation.status;
    if pin.history.epoch == Some(epoch(operation)) || status.phase != Phase::Quiescing {
        return Ok(None);
    }
    if pin.history.restore.is_some() {
        return Err(Error::Precondition("Another restore is under way".to_owned()));
    }
    let mut pin = pin.clone();
    pin.history.restore = Some(Restore {
        node: status.pod_name.clone().unwrap_or_default(),
        checksum: status.contents.checksum.clone(),
        domain_uuid: status.contents.domain_uuid.clone(),
        earlier_epoch: pin.history.epoch.replace(epoch(operation)).unwrap_or_default(),
        withdrawn: false,
    });
    Ok(Some(pin))
}

/// The pin with this restore marked as withdrawn, if the servers are still carrying it out.
pub fn withdrawal(operation: &Operation, pin: &Pin) -> Option<Pin> {
    let mut pin = Some(pin.clone()).filter(|pin| pin.history.epoch == Some(epoch(operation)))?;
    pin.history.restore.as_mut()?.withdrawn = true;
    Some(pin)
}

fn restored_claim(operation: &Operation) -> String {
    format!("{}-restored", operation.name())
}

/// Restores the file on a claim of its own, and takes a snapshot of that. No server is touched.
fn restore_to_snapshot(
    planner: &mut Planner<'_>,
    spec: &RestoreSpec,
    wanted: &ToSnapshot,
    state: &ClusterState,
) -> Result<Verdict, Error> {
    let claim = restored_claim(planner.operation);
    if planner.operation.status.phase == Phase::Validating {
        planner.ensure_claim(&claim, planner.servers_claim_spec().unwrap_or_default(), Lifetime::Owned)?;
        planner.plan.status.restore_job_name = Some(planner.operation.job_name(Purpose::Main));
        let restored = Verdict::At(Phase::Snapshotting, format!("The file is restored on claim {claim}"));
        return Ok(run_task(planner, spec, state, Destination::Volume, Some(claim))?.unwrap_or(restored));
    }
    let name = wanted.name.clone().unwrap_or_else(|| planner.operation.name());
    let snapshot = planner.ensure_snapshot(&name, claim, wanted.volume_snapshot_class_name.clone(), Lifetime::Kept)?;
    Ok(snapshot.err().unwrap_or(Verdict::At(Phase::Completed, format!("VolumeSnapshot {name} is ready"))))
}
