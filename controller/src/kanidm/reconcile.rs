//! One pass over one Kanidm: observe, decide, act, report.

use std::time::Duration;

use jiff::Timestamp;
use kaniward_api::{
    Finding, Kanidm, KanidmSpec, KanidmStatus, annotations, decode, identity::KanidmKey, kanidm::ReplicaGroup, layout,
    names::Map, rules::check_scale,
};
use kube::{Resource, api::DynamicObject, runtime::events::EventType};
use tokio::time::Instant;

use super::{
    Context, Memory, Pass, act,
    agents::AgentAccess,
    claims, finalize, inside, kanidms, mail,
    observe::Observed,
    plan::{self, Blocker, Node, roster, routing, scale},
    pods, readings, render, snapshots, spec,
    status::{self, Assessment},
    survey, takeover,
    upgrade::Clearance,
};
use crate::runtime::{
    Error,
    failure::Failure,
    images::DOWNLOADING,
    kube::{Kube, call},
};

const PROTEST_PAUSE: Duration = Duration::from_mins(1);

/// How a pass left things.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    Gone,
    /// Something was done, or has changed.
    Moving,
    /// Something is awaited.
    Waiting,
    Settled,
}

pub async fn reconcile(context: &Context, namespace: &str, name: &str, memory: &mut Memory) -> Result<Progress, Error> {
    let Context { kube, hub, .. } = context;
    let key = KanidmKey { namespace: namespace.to_owned(), name: name.to_owned() };
    let withhold = |why: &str| hub.connect(&key, Err(inside::unavailable(&key, why)));
    let Some(mut object) = call(kanidms(kube, namespace).get_opt(name)).await? else {
        withhold("it does not exist");
        return Ok(Progress::Gone);
    };
    // Also now, so that a pass that ends early or fails leaves no series absent or behind.
    let (stored, has_backups): (KanidmStatus, _) =
        (decode(&object.data, "status").unwrap_or_default(), object.data["spec"]["backup"].is_object());
    memory.state.publish(readings::of_status(&key, &stored, has_backups));
    if hub.index.check().is_err() {
        return Ok(Progress::Waiting);
    }
    if let Some(pod) = context.other_operator.running().await? {
        withhold(pod.summary);
        return protest(kube, namespace, &object, &stored, &pod.blocker, memory).await.map(|()| Progress::Waiting);
    }
    if object.metadata.deletion_timestamp.is_some() {
        withhold("it is being deleted");
        let kanidm = typed(&object).ok();
        let pass = kanidm.as_ref().map(|kanidm| context.pass(kanidm));
        finalize::release(kube, namespace, &object, pass.as_ref()).await?;
        return Ok(Progress::Gone);
    }
    // A paused Kanidm is not written to either.
    if !annotations::is_true(&object.metadata, annotations::PAUSED) {
        object = finalize::enrol(kube, namespace, object).await?;
    }

    let now = Timestamp::now();
    let (status, progress) = match typed(&object) {
        Ok(kanidm) => {
            let overridden = decode(&object.data, "spec").ok().and_then(|written| check_scale(&written));
            match Box::pin(converge(&context.pass(&kanidm), memory, &stored, overridden, now)).await {
                Ok(outcome) => outcome,
                Err(error @ (Error::Rejected(_) | Error::Precondition(_))) if error.code() != Some(409) => (
                    status::failed(&stored, &object.metadata, "ReconcileFailed", &error.to_string(), now),
                    Progress::Waiting,
                ),
                Err(error) => return Err(error),
            }
        }
        Err(finding) => {
            withhold("its spec is invalid");
            (status::failed(&stored, &object.metadata, "InvalidSpec", &finding.to_string(), now), Progress::Settled)
        }
    };

    if status == stored {
        return Ok(progress);
    }
    status::write(kube, namespace, &object, &stored, &status).await?;
    memory.state.publish(readings::of_status(&key, &status, has_backups));
    Ok(if progress == Progress::Waiting { Progress::Moving } else { progress })
}

/// Says why nothing happens. Kaniop writes the status too, and the two must not take turns without pause.
async fn protest(
    kube: &Kube,
    namespace: &str,
    object: &DynamicObject,
    stored: &KanidmStatus,
    blocker: &Blocker,
    memory: &mut Memory,
) -> Result<(), Error> {
    let status = status::failed(stored, &object.metadata, blocker.reason, &blocker.message, Timestamp::now());
    if status != *stored && memory.last_protest.is_none_or(|at| at.elapsed() >= PROTEST_PAUSE) {
        memory.last_protest = Some(Instant::now());
        status::write(kube, namespace, object, stored, &status).await?;
    }
    Ok(())
}

pub fn typed(object: &DynamicObject) -> Result<Kanidm, Finding> {
    Ok(Kanidm {
        metadata: object.metadata.clone(),
        spec: decode::<KanidmSpec>(&object.data, "spec")?.scaled(),
        status: None,
    })
}

/// `overridden` is the warning about `spec.replicas`, which the pass's spec no longer shows.
async fn converge(
    pass: &Pass<'_>,
    memory: &mut Memory,
    stored: &KanidmStatus,
    overridden: Option<Finding>,
    now: Timestamp,
) -> Result<(KanidmStatus, Progress), Error> {
    let mut observed = Box::pin(Observed::read(pass, now)).await?;
    let sets = observed.children.stateful_sets()?;
    let pass = &Pass { kanidm: &spec::with_running_image(pass.kanidm, &observed.pin.pin), ..*pass };
    let mut findings = spec::findings(pass.kanidm, &observed.pin.pin, &sets);
    findings.extend(overridden);
    findings.extend(spec::check_pod_network(pass.kanidm, observed.pods.values().flat_map(pods::address)));
    let freeze = spec::freeze(pass.kanidm, &findings).or_else(|| observed.name_taken.clone());
    let mut assessment = Assessment::new(freeze, findings, stored);
    let is_rolling = observed.pin.pin.history.takeover.as_ref().is_some_and(|takeover| takeover.rolling.is_some());
    if assessment.freeze.is_none() && !is_rolling && sets.iter().any(takeover::is_kaniops) {
        match Box::pin(takeover::begin(pass, &mut observed, &mut memory.sessions, now)).await {
            Ok(()) => return Ok((stored.clone(), Progress::Moving)),
            Err(Failure::Blocked(blocker)) => assessment.freeze = Some(blocker),
            Err(Failure::Transient(cause)) => return Err(Error::Precondition(cause)),
        }
    }
    let pass = &Pass { kanidm: &takeover::in_force(pass.kanidm, observed.pin.pin.history.takeover.as_ref()), ..*pass };
    let is_frozen = assessment.freeze.is_some();

    if let Some(freeze) = &assessment.freeze {
        pass.hub.connect(&pass.key(), Err(inside::unavailable(&pass.key(), &freeze.message)));
    }

    let mut access = None;
    if !is_frozen {
        observed.pin.adopt(pass).await?;
        claims::adopt(pass, &mut observed.claims).await?;
        access = AgentAccess::ensure(pass, observed.agent_secret.as_ref(), now).await?;
        Box::pin(sync_children(pass, &mut observed, memory, &mut assessment, now)).await?;
    }

    // Built after the children are in place, since pods are compared with their StatefulSets.
    let state = survey::state(pass, &observed, now)?;
    assessment.plan = plan::decide(&state);
    pass.failovers.keep(pass, &state);
    memory.lag.publish(readings::of_lag(&pass.key(), &state));
    let mut is_waiting = false;
    if !is_frozen {
        // First, since an order may take a while.
        is_waiting = act::hasten_mounts(pass, &observed, &state, access.as_ref(), now).await?;
        for (step, outcome) in act::carry_out(pass, &mut observed, &assessment.plan.steps).await {
            match outcome {
                Ok(()) => assessment.acted = true,
                // The agent has moved on since it was asked, and the next pass starts from there.
                Err(Error::Kanidm(kaniward_client::Error::Status { status: 409, .. })) => is_waiting = true,
                // So has the Service, in a failover.
                Err(error) if error.code() == Some(409) && step.reason == routing::ACTIVATED => is_waiting = true,
                Err(error) => assessment.failures.push(format!("{}: {error}", step.note)),
            }
        }
        Box::pin(inside::maintain(pass, &mut observed, &state, memory, &mut assessment)).await?;
        match takeover::proceed(pass, &mut observed, &state).await {
            Ok(has_ended) => assessment.acted |= has_ended,
            Err(error) => assessment.failures.push(format!("Taking over: {error}")),
        }
        is_waiting |= assessment.appearance.blocker.as_ref().is_some_and(|blocker| blocker.reason == DOWNLOADING);
        let taken = snapshots::maintain(pass, &mut observed, &state).await;
        assessment.snapshots = taken.unwrap_or_else(|error| Some(Blocker::new("SnapshotFailed", error.to_string())));
        let claims: Vec<_> = state.wanted().filter_map(|node| observed.claim(&node.name)).collect();
        for claim in &claims {
            claims::note_group(pass, claim, &sets).await?;
        }
        assessment.storage = claims::doomed(&state).or(claims::grow(pass, claims).await?);
    }

    assessment.directory = pass.hub.resync_fault(&pass.key());
    let status = status::build(pass.kanidm, &observed, &state, &assessment, stored, now);
    let progress = if assessment.acted {
        Progress::Moving
    } else if is_waiting || !status::is_settled(&status) {
        Progress::Waiting
    } else {
        Progress::Settled
    };
    Ok((status, progress))
}

async fn sync_children(
    pass: &Pass<'_>,
    observed: &mut Observed,
    memory: &mut Memory,
    assessment: &mut Assessment,
    now: Timestamp,
) -> Result<(), Error> {
    let state = survey::state(pass, observed, now)?;
    assessment.upgrade = Clearance::seek(pass, observed, &state).await?;
    assessment.seed = snapshots::seed(pass, observed, &state).await?;
    // A pod would get an empty claim from its StatefulSet.
    let may_start = assessment.seed.is_none();

    let running = |group: ReplicaGroup| {
        let replicas =
            i32::try_from(state.nodes.iter().filter(|node| may_start && node.group == group.name).count()).ok()?;
        let is_listed = pass.kanidm.spec.replica_groups.iter().any(|listed| listed.name == group.name);
        (is_listed || replicas > 0).then_some(ReplicaGroup { replicas, ..group })
    };
    let groups: Vec<_> = survey::groups(pass, observed)?.into_iter().filter_map(running).collect();
    let mut files: Map =
        state.nodes.iter().map(|node| (layout::config_file(&node.name), node.settings.clone())).collect();
    files.insert(layout::ROSTER_FILE.to_owned(), roster::text(&state.roster));
    let cleared = assessment.upgrade.apply(pass.kanidm, &state);
    let mut wanted = render::children(&cleared, pass.settings, &groups, &files, &routing::endpoints(&state));
    let publish =
        |node: &Node| Some(render::certificate_secret(pass.kanidm, &node.name, &node.known_certificate()?.text));
    wanted.extend(state.with_volumes().filter_map(publish));
    wanted.extend(mail::deployment(pass.kanidm, observed));

    assessment.children = observed.children.sync(pass, &wanted, &mut memory.applied).await;
    assessment.acted |= assessment.children.changed;
    for node in scale::abandoned(&state).filter(|_| assessment.children.changed) {
        let note = format!("{} leaves without proof that a peer has its last changes, so its claim is kept", node.name);
        let type_ = if node.is_read_only() { EventType::Normal } else { EventType::Warning };
        pass.kube.event(&pass.kanidm.object_ref(&()), type_, "LeftWithoutHandover", &note).await;
    }
    Ok(())
}
