//! One pass over one Kanidm: observe, plan, render, apply, status. Start reading here.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::apps::v1::StatefulSet;
use kaniward_api::{
    Findings, Kanidm, KanidmSpec, KanidmStatus, annotations, decode,
    identity::KanidmKey,
    rules::{check_scale, check_stored_fields},
};
use kaniward_metrics::Readings;
use kube::{ResourceExt, api::DynamicObject, runtime::events::EventType};
use tokio::time::Instant;

use super::{
    apply::{self, children::LastApplied, orders::Orders},
    brake,
    context::{Context, Pass},
    external,
    failover::Failovers,
    finalizer,
    observe::{self, Observed, Stored, cluster_state, pods},
    plan::{self, Seeding, Step, spec},
    provision::{self, mail},
    render,
    secrets::AgentCertificates,
    state::ClusterState,
    status::{self, Outcome, STEP_FAILED, metrics},
    takeover::Takeover,
};
use crate::runtime::{
    Error,
    conditions::{Blocker, UNTESTED},
    failure::Failure,
    images::DOWNLOADING,
};

/// Another operator writes the status too, and the two must not take turns without pause.
const STAND_DOWN_STATUS_PERIOD: Duration = Duration::from_mins(1);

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

/// What is remembered of one Kanidm between passes. It saves work; losing it loses nothing.
#[derive(Default)]
pub struct Cache {
    /// What the last pass read, if it found all well and no watch has reported a change since.
    pub unchanged: Option<Stored>,
    last_applied: LastApplied,
    orders: Orders,
    provision: provision::Cache,
    /// Why and when status last said that nothing is done because of another operator.
    stood_down: Option<(&'static str, Instant)>,
    /// Its metrics, which are withdrawn when this is dropped.
    status_metrics: Readings,
    report_metrics: Readings,
}

/// One pass, before its Kanidm has been read.
pub struct Reconciler<'a> {
    pub context: &'a Context,
    pub takeover: &'a dyn Takeover,
    pub failovers: &'a Failovers,
    pub cache: &'a mut Cache,
}

impl Reconciler<'_> {
    /// Deals with a Kanidm that is gone, going or unreadable, converges any other, and writes its status.
    pub async fn run(&mut self, key: &KanidmKey) -> Result<Progress, Error> {
        let context = self.context;
        let Some(mut object) = context.kanidms(&key.namespace).get(&key.name).await? else {
            context.disconnect(key, "it does not exist");
            return Ok(Progress::Gone);
        };
        let stored: KanidmStatus = decode(&object.data, "status").unwrap_or_default();
        let has_backups = object.data["spec"]["backup"].is_object();
        // The metrics are published now too, so that a pass that ends early leaves no series absent or behind.
        self.cache.status_metrics.publish(metrics::of_status(key, &stored, has_backups));
        if context.index.check().is_err() {
            return Ok(Progress::Waiting);
        }
        let other_operator = match context.other_operator.running().await {
            // The status must not go on naming an operator that may have gone.
            Err(error) if !matches!(error, Error::NotLeader) && !error.is_conflict() => Some(Blocker::new(
                "ReconcileFailed",
                format!("Taking over from {}: {error}", context.other_operator.name()),
            )),
            other => other?,
        };
        if let Some(blocker) = other_operator {
            context.disconnect(key, &format!("{} may be running", context.other_operator.name()));
            return self.stand_down(&object, &stored, &blocker).await.map(|()| Progress::Waiting);
        }
        if object.metadata.deletion_timestamp.is_some() {
            context.disconnect(key, "it is being deleted");
            return Box::pin(finalizer::release(context, &object)).await.map(|()| Progress::Gone);
        }
        let is_paused = annotations::is_true(&object.metadata, annotations::PAUSED);
        let finalized = if is_paused { Ok(()) } else { finalizer::ensure(context, &mut object).await };
        if finalized.as_ref().is_err_and(Error::is_conflict) {
            return Ok(Progress::Moving);
        }

        let now = Timestamp::now();
        let failed =
            |reason, message: String| status::failed(&stored, &object.metadata, &Blocker::new(reason, message), now);
        let (mut status, mut progress) = match spec::typed(&object) {
            Ok(ref kanidm @ Kanidm { spec: KanidmSpec { external: Some(ref external), .. }, .. }) => {
                let status = Box::pin(external::converge(context.pass(kanidm), external, &stored, now)).await?;
                let is_ready = status.conditions.iter().all(|condition| condition.status == "True");
                (status, if is_ready { Progress::Settled } else { Progress::Waiting })
            }
            Ok(kanidm) => {
                // The typed spec has `spec.replicas` folded in and no unknown field, so these need the written one.
                let mut warnings = check_stored_fields("Kanidm", &object.data);
                warnings.extend(decode(&object.data, "spec").ok().and_then(|written| check_scale(&written)));
                match Box::pin(self.converge(&kanidm, &stored, warnings, finalized, now)).await {
                    Err(error @ (Error::Rejected(_) | Error::Precondition(_))) if !error.is_conflict() => {
                        (failed("ReconcileFailed", error.to_string()), Progress::Waiting)
                    }
                    other => other?,
                }
            }
            Err(finding) => {
                context.disconnect(key, "its spec is invalid");
                (failed("InvalidSpec", finding.to_string()), Progress::Settled)
            }
        };
        status::note_crds(context, &object.metadata, &stored, &mut status, now);
        if Box::pin(brake::settle(context, key, &object, &stored, &mut status, now)).await {
            progress = Progress::Moving;
        }
        if status == stored {
            return Ok(progress);
        }
        self.cache.status_metrics.publish(metrics::of_status(key, &status, has_backups));
        status::write(context, &object, &stored, &status).await?;
        Ok(if progress == Progress::Waiting { Progress::Moving } else { progress })
    }

    async fn converge(
        &mut self,
        kanidm: &Kanidm,
        stored: &KanidmStatus,
        warnings: Findings,
        finalized: Result<(), Error>,
        now: Timestamp,
    ) -> Result<(KanidmStatus, Progress), Error> {
        let context = self.context;
        let ended_orders = self.cache.orders.collect().await;
        announce(context.pass(kanidm), &ended_orders).await;
        let mut reused = self.cache.unchanged.take().filter(|objects| objects.is_reusable(context.pass(kanidm)));
        if let Some(objects) = &mut reused {
            objects.children.read_unwatched(context.pass(kanidm)).await?;
        }
        let is_live = reused.is_none();
        let objects = match reused {
            Some(objects) => objects,
            None => Box::pin(Stored::read(context.pass(kanidm))).await?,
        };
        let mut observed = Box::pin(Observed::complete(context.pass(kanidm), objects.clone(), now)).await?;
        self.cache.orders.describe(&mut observed);
        let sets = observed.children.stateful_sets()?;

        // A spec that names no image keeps the one that runs, whatever the default of this release is.
        let kanidm = &spec::with_running_image(kanidm, &observed.pin.pin, kanidm.spec.named_image().is_none());
        let mut findings = spec::findings(kanidm, &observed.pin.pin, &sets);
        findings.extend(warnings);
        findings.extend(spec::check_pod_network(kanidm, observed.pods.values().flat_map(pods::address)));
        let mut freeze = annotations::is_true(&kanidm.metadata, annotations::PAUSED)
            .then(Blocker::paused)
            .or_else(|| self.takeover.unfinished(kanidm))
            .or_else(|| spec::invalid(&findings))
            .or_else(|| observed.name_taken().cloned());
        if freeze.is_none() {
            let logins = &mut self.cache.provision.logins;
            match self.takeover.begin(context.pass(kanidm), &mut observed, logins, now).await {
                Ok(false) => {}
                Ok(true) => return Ok((stored.clone(), Progress::Moving)),
                Err(Failure::Blocked(blocker)) => freeze = Some(blocker),
                Err(Failure::Transient(cause)) => return Err(Error::Precondition(cause)),
            }
        }
        let kanidm = &spec::during_takeover(kanidm, observed.pin.pin.history.takeover.as_ref());
        let pass = context.pass(kanidm);
        let mut outcome = Outcome::new(freeze, findings, stored);
        outcome.note("Adding the finalizer", finalized);
        note_steps(&mut outcome, ended_orders);

        // The children come before the plan, since that compares pods with their StatefulSets.
        match &outcome.freeze {
            Some(freeze) => context.disconnect(&pass.key(), &freeze.message),
            None => Box::pin(self.apply_children(pass, &mut observed, &mut outcome, now)).await?,
        }
        let mut state = cluster_state(pass.kanidm, &observed, now)?;
        if let Some(node) = plan::bootstrap::waiting_node(&state).filter(|_| outcome.freeze.is_none()) {
            state.repository = Some(Box::pin(apply::bootstrap::ask(pass, &state, node)).await);
        }
        let is_asked_for = |seeding: &Seeding| seeding.ticket.is_none() || seeding.ticket == state.refresh;
        self.cache.orders.retain_seeds(|seeding| outcome.freeze.is_none() && is_asked_for(seeding));
        outcome.plan = plan::decide(&state);
        // A step may destroy something, so it is left to the next pass, which reads everything live.
        if !is_live && !outcome.plan.steps.is_empty() {
            return Ok((stored.clone(), Progress::Moving));
        }
        self.failovers.update(pass, &state);
        self.cache.report_metrics.publish(metrics::of_reports(&pass.key(), &state));
        if outcome.freeze.is_none() {
            Box::pin(self.apply_plan(pass, &mut observed, &state, &sets, &mut outcome)).await;
        }
        outcome.is_waiting |= !self.cache.orders.is_empty();

        outcome.directory = context.identities.resync_fault(&pass.key());
        outcome.takeover = self.takeover.progress(kanidm, &state);
        let status = status::build(kanidm, &observed, &state, &outcome, stored);
        let progress = if outcome.has_acted {
            Progress::Moving
        } else if outcome.is_waiting || !status::is_settled(&status) {
            Progress::Waiting
        } else {
            Progress::Settled
        };
        self.cache.unchanged = (progress == Progress::Settled && outcome.minor_failures.is_empty()).then_some(objects);
        Ok((status, progress))
    }

    /// Renders the children for the servers that should run, and applies them.
    async fn apply_children(
        &mut self,
        pass: Pass<'_>,
        observed: &mut Observed,
        outcome: &mut Outcome,
        now: Timestamp,
    ) -> Result<(), Error> {
        outcome.note("Adopting the pin", observed.pin.adopt(pass).await);
        outcome.note("Labelling the claims", apply::claims::adopt(pass, &mut observed.claims).await);
        let certificates = AgentCertificates::ensure(pass, &mut observed.agent_secret, now).await;
        outcome.note("Storing the agents' certificates", certificates);

        let state = cluster_state(pass.kanidm, observed, now)?;
        outcome.upgrade = apply::upgrade::check(pass, observed, &state).await?;
        outcome.seed = apply::snapshots::seed(pass, observed, &state).await.unwrap_or_else(|error| {
            Some(Blocker::new(STEP_FAILED, format!("Making the first claim from its snapshot: {error}")))
        });
        // While a snapshot is awaited, a pod would get an empty claim from its StatefulSet.
        let may_start = outcome.seed.is_none();
        let deployed = spec::with_running_image(pass.kanidm, &state.pin, outcome.upgrade.blocker.is_some());
        let groups = observe::groups(pass.kanidm, observed)?;
        let mut desired = render::desired(&deployed, &pass.context.settings, groups, &state, may_start);
        desired.extend(mail::deployment(pass, observed));
        outcome.other_budget = plan::budget::other(pass.kanidm, &observed.children.budgets(), &desired, &observed.pods);
        desired.retain(|child| child.kind != render::BUDGET || outcome.other_budget.is_none());

        outcome.children =
            apply::children::sync(pass, &mut observed.children, &desired, &mut self.cache.last_applied).await;
        outcome.has_acted |= outcome.children.changed;
        for node in plan::scale::abandoned(&state).filter(|_| outcome.children.changed) {
            let note =
                format!("{} leaves without proof that a peer has its last changes, so its claim is kept", node.name);
            let type_ = if node.is_read_only() { EventType::Normal } else { EventType::Warning };
            pass.event(type_, "LeftWithoutHandover", &note).await;
        }
        Ok(())
    }

    /// Takes the plan's steps, and then sees to all that does not disturb a server.
    async fn apply_plan(
        &mut self,
        pass: Pass<'_>,
        observed: &mut Observed,
        state: &ClusterState,
        sets: &[StatefulSet],
        outcome: &mut Outcome,
    ) {
        let steps = outcome.plan.steps.clone();
        let results = apply::steps::take(pass, observed, state, &mut self.cache.orders, &steps).await;
        announce(pass, &results).await;
        // A step that was refused or left out has stopped no server, so it is no reason to avoid the writer.
        let has_worked = |step: &Step| results.iter().any(|(other, result)| other == step && result.is_ok());
        let taken: Vec<_> = steps.into_iter().filter(|step| has_worked(step) || self.cache.orders.has(step)).collect();
        note_steps(outcome, results);

        let provisioned = &mut outcome.provisioned;
        Box::pin(provision::run(pass, observed, state, &taken, &mut self.cache.provision, provisioned)).await;
        outcome.failures.append(&mut provisioned.failures);
        outcome.minor_failures.append(&mut provisioned.minor_failures);
        outcome.is_waiting |= provisioned.appearance.as_ref().is_some_and(|blocker| blocker.reason == DOWNLOADING);
        outcome.is_waiting |= pass.kanidm.spec.domain_settings.is_some()
            && provisioned.settings.as_ref().is_some_and(|blocker| blocker.reason == UNTESTED);

        let mounts = apply::mounts::sync(pass, observed, state).await;
        outcome.is_waiting |= mounts.is_any_behind;
        for (pod, error) in mounts.failures {
            outcome.minor_failures.push(format!("Annotating {pod}, so that its files are updated at once: {error}"));
        }
        let has_ended = outcome.note("Taking over", self.takeover.proceed(pass, observed, state).await);
        outcome.has_acted |= has_ended == Some(true);
        let scheduled = apply::snapshots::run_schedule(pass, observed, state).await;
        outcome.snapshots = scheduled.unwrap_or_else(|error| Some(apply::snapshots::failed(&error)));

        let claims: Vec<_> = state.wanted().filter_map(|node| observed.claim(&node.name)).collect();
        for claim in &claims {
            if let Err(error) = apply::claims::note_group(pass, claim, sets).await {
                outcome.minor_failures.push(format!("Noting the group on claim {}: {error}", claim.name_any()));
            }
        }
        if let Err(error) = apply::claims::keep_from_argo_cd(pass, &observed.claims).await {
            outcome.minor_failures.push(format!("Annotating a claim for Argo CD: {error}"));
        }
        outcome.storage = plan::claims::terminating(state).or(apply::claims::grow(pass, &claims).await);
    }

    /// Says in status that nothing is done, because another operator is running.
    async fn stand_down(
        &mut self,
        object: &DynamicObject,
        stored: &KanidmStatus,
        blocker: &Blocker,
    ) -> Result<(), Error> {
        let status = status::failed(stored, &object.metadata, blocker, Timestamp::now());
        let is_due =
            |(reason, at): (&str, Instant)| reason != blocker.reason || at.elapsed() >= STAND_DOWN_STATUS_PERIOD;
        if status != *stored && self.cache.stood_down.is_none_or(is_due) {
            self.cache.stood_down = Some((blocker.reason, Instant::now()));
            status::write(self.context, object, stored, &status).await?;
        }
        Ok(())
    }
}

/// Records an Event for each step that has worked.
async fn announce(pass: Pass<'_>, results: &[(Step, Result<(), Error>)]) {
    for (step, _) in results.iter().filter(|(_, result)| result.is_ok()) {
        pass.announce(step.reason, &step.note).await;
    }
}

fn note_steps(outcome: &mut Outcome, results: Vec<(Step, Result<(), Error>)>) {
    for (step, result) in results {
        match result {
            Ok(()) => outcome.has_acted = true,
            Err(error) if apply::steps::was_overtaken(&step, &error) => outcome.is_waiting = true,
            Err(error) => outcome.failures.push(format!("{}: {error}", step.note)),
        }
    }
}
