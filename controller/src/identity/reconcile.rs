//! One pass over one resource, from start to status, and what follows when it fails.

use std::{sync::Arc, time::Duration};

use kaniward_index::{Key, Lane};
use kube::ResourceExt;
use tracing::{Instrument, debug, debug_span, warn};

use super::{
    attributes, controller::Controller, credentials, deletion, history, managed::Managed, memory::Memory, ownership,
    pass::Pass, preconditions, status,
};
use crate::runtime::{
    backoff::Backoff,
    conditions::Blocker,
    failure::{Failure, unless_transient},
    locked,
};

const RETRY: Backoff = Backoff { first: Duration::from_millis(250), factor: 2, max: Duration::from_secs(30) };
/// How many failures in a row are worth a status. Fewer come with every restart of a server.
const REPORTED_AFTER: u32 = 4;
/// How many are worth a condition on the Kanidm. They take about eight seconds.
const STALLED_AFTER: u32 = 6;

/// Whether a pass has learnt anything for the status.
enum Status {
    Write,
    Leave,
}

/// Returns when to come again, unless a change or the resync comes first.
pub async fn reconcile(controller: &Arc<Controller>, key: &Key, lane: Lane) -> Option<Duration> {
    let memory = locked(&controller.memories).remove(key);
    let identity = controller.index.get(key)?;
    let memory = memory.filter(|memory| memory.uid == identity.metadata.uid).unwrap_or_default();
    // The watch will bring the newer version. An index that is not whole yet may lack a competitor for the name.
    let is_superseded = identity.resource_version().is_some_and(|version| memory.superseded.contains(&version));
    if is_superseded || controller.index.check().is_err() {
        locked(&controller.memories).insert(key.clone(), memory);
        return None;
    }

    let name = identity.kind.controller();
    let span = debug_span!("reconcile", controller = name, namespace = identity.namespace(), name = identity.name());
    let memory = Memory { uid: identity.uid(), superseded: vec![], ..memory };
    let mut pass = Pass::new(controller.clone(), identity, lane, memory);
    let requeue_after = match kaniward_metrics::reconcile(name, Box::pin(run(&mut pass))).instrument(span).await {
        Ok(()) => {
            pass.memory.failures = 0;
            locked(&controller.stalled).remove(key);
            pass.requeue_after.into_iter().chain(pass.memory.refusals.next_try()).min()
        }
        Err(failure) => Some(note_failure(&mut pass, failure).await),
    };
    if !pass.memory.is_empty() {
        locked(&controller.memories).insert(key.clone(), pass.memory);
    }
    requeue_after
}

async fn run(pass: &mut Pass) -> Result<(), Failure> {
    if pass.controller.other_operator.running().await?.is_some() {
        return Ok(());
    }
    let outcome = if pass.identity.is_terminating() {
        Box::pin(deletion::finalize(pass)).await.map(|()| Status::Leave)
    } else {
        Box::pin(converge(pass)).await
    };
    match unless_transient(outcome)? {
        Ok(Status::Leave) => return Ok(()),
        Ok(Status::Write) => {}
        Err(blocker) => pass.report.halt(blocker),
    }
    pass.write_status().await
}

/// Makes the entry and the Secrets of a resource match its spec.
async fn converge(pass: &mut Pass) -> Result<Status, Failure> {
    let identity = pass.identity.clone();
    let kanidm = &identity.target.kanidm;
    let spec = preconditions::check_spec(&identity, &mut pass.report)?;
    let index = &pass.controller.index;
    let access = index.access(identity.kind, identity.namespace(), kanidm);
    let Some(access) = preconditions::check_access(&identity, access, index.host(kanidm).is_some())? else {
        return Ok(Status::Leave);
    };
    let directory = match pass.controller.directory(kanidm) {
        Some(Ok(directory)) => directory,
        // Rewriting thousands of Ready statuses for each outage would tell nobody anything new.
        Some(Err(blocker)) if !status::is_settled(&identity) => return Err(blocker.into()),
        _ => return Ok(Status::Leave),
    };

    if directory.is_reserved(&identity.target.entry)
        || spec.renamed_from().is_some_and(|name| directory.is_reserved(&name))
    {
        return Err(Blocker::new("EntryReserved", "Kaniward's API token is this account's. Choose another name").into());
    }

    let mut managed = ownership::claim(pass, &directory, spec, access).await?;
    let applied = history::begin(&mut managed, spec).await?;
    let are_attributes_done = attributes::maintain(&mut managed).await?;
    if credentials::rota::may_skip(&managed) {
        return Ok(Status::Leave);
    }
    // If they fail now, the next pass must not take them to be in order.
    managed.pass.memory.credentials_inputs = None;
    Box::pin(credentials::maintain(&mut managed, spec)).await?;
    credentials::rota::note(&mut managed);
    if are_attributes_done && credentials::WITHDRAWING.iter().all(|condition| managed.pass.report.holds(condition)) {
        history::finish(&mut managed, spec, applied).await?;
    }
    let Managed { entry, desired, .. } = managed;
    pass.report.describe_entry(identity.kind, &desired, &entry, directory.hides_validity(&entry), pass.now);
    Ok(Status::Write)
}

/// Counts a failed pass, reports it if it has lasted, and returns when to try again.
async fn note_failure(pass: &mut Pass, failure: Failure) -> Duration {
    let (Failure::Transient(cause) | Failure::Blocked(Blocker { message: cause, .. })) = failure;
    let failures = pass.memory.failures.saturating_add(1);
    pass.memory.failures = failures;
    debug!(resource = %pass.identity, cause, "cannot reconcile");
    if failures >= STALLED_AFTER {
        locked(&pass.controller.stalled)
            .insert(pass.identity.key(), (pass.identity.target.kanidm.clone(), cause.clone()));
    }
    if failures == REPORTED_AFTER && !status::is_settled(&pass.identity) {
        warn!(resource = %pass.identity, cause, "cannot reconcile");
        pass.report.halt(Blocker::new("Retrying", cause));
        pass.write_status().await.ok();
    }
    RETRY.delay(failures)
}
