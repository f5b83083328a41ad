//! One pass over one Kanidm: observe, plan, render, apply, status. Start reading here.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::apps::v1::StatefulSet;
use kaniward_api::{Finding, Kanidm, KanidmStatus, annotations, decode, identity::KanidmKey, rules::check_scale};
use kaniward_metrics::Readings;
use kube::{api::DynamicObject, runtime::events::EventType};
use tokio::time::Instant;

use super::{
    apply::{self, children::LastApplied},
    context::{Context, Pass},
    failover::Failovers,
    finalizer,
    observe::{self, Observed, cluster_state, pods},
    plan::{self, spec},
    provision::{self, mail},
    render,
    secrets::AgentCertificates,
    state::ClusterState,
    status::{self, Outcome, metrics},
    takeover::Takeover,
};
use crate::runtime::{Error, conditions::Blocker, failure::Failure, images::DOWNLOADING};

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
    last_applied: LastApplied,
    provision: provision::Cache,
    /// When status last said that another operator is running.
    stood_down: Option<Instant>,
    /// Its metrics, which are withdrawn when this is dropped.
    status_metrics: Readings,
    lag_metrics: Readings,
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
        if let Some(blocker) = context.other_operator.running().await? {
            context.disconnect(key, &format!("{} is running", context.other_operator.name()));
            return self.stand_down(&object, &stored, &blocker).await.map(|()| Progress::Waiting);
        }
        if object.metadata.deletion_timestamp.is_some() {
            context.disconnect(key, "it is being deleted");
            return Box::pin(finalizer::release(context, &object)).await.map(|()| Progress::Gone);
        }
        if !annotations::is_true(&object.metadata, annotations::PAUSED) {
            object = finalizer::ensure(context, object).await?;
        }

        let now = Timestamp::now();
        let failed =
            |reason, message: String| status::failed(&stored, &object.metadata, &Blocker::new(reason, message), now);
        let (status, progress) = match spec::typed(&object) {
            Ok(kanidm) => {
                // The typed spec has `spec.replicas` folded in, so the warning about it needs the written one.
                let scale_warning = decode(&object.data, "spec").ok().and_then(|written| check_scale(&written));
                match Box::pin(self.converge(&kanidm, &stored, scale_warning, now)).await {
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
        if status == stored {
            return Ok(progress);
        }
        status::write(context, &object, &stored, &status).await?;
        self.cache.status_metrics.publish(metrics::of_status(key, &status, has_backups));
        Ok(if progress == Progress::Waiting { Progress::Moving } else { progress })
    }

    async fn converge(
        &mut self,
        kanidm: &Kanidm,
        stored: &KanidmStatus,
        scale_warning: Option<Finding>,
        now: Timestamp,
    ) -> Result<(KanidmStatus, Progress), Error> {
        let context = self.context;
        let mut observed = Box::pin(Observed::read(context.pass(kanidm), now)).await?;
        let sets = observed.children.stateful_sets()?;

        // A spec that names no image keeps the one that runs, whatever the default of this release is.
        let kanidm = &spec::with_running_image(kanidm, &observed.pin.pin, kanidm.spec.named_image().is_none());
        let mut findings = spec::findings(kanidm, &observed.pin.pin, &sets);
        findings.extend(scale_warning);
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

        // The children come before the plan, since that compares pods with their StatefulSets.
        match &outcome.freeze {
            Some(freeze) => context.disconnect(&pass.key(), &freeze.message),
            None => Box::pin(self.apply_children(pass, &mut observed, &mut outcome, now)).await?,
        }
        let state = cluster_state(pass.kanidm, &observed, now)?;
        outcome.plan = plan::decide(&state);
        self.failovers.update(pass, &state);
        self.cache.lag_metrics.publish(metrics::of_lag(&pass.key(), &state));
        if outcome.freeze.is_none() {
            Box::pin(self.apply_plan(pass, &mut observed, &state, &sets, &mut outcome)).await?;
        }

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
        observed.pin.adopt(pass).await?;
        apply::claims::adopt(pass, &mut observed.claims).await?;
        AgentCertificates::ensure(pass, &mut observed.agent_secret, now).await?;

        let state = cluster_state(pass.kanidm, observed, now)?;
        outcome.upgrade = apply::upgrade::check(pass, observed, &state).await?;
        outcome.seed = apply::snapshots::seed(pass, observed, &state).await?;
        // While a snapshot is awaited, a pod would get an empty claim from its StatefulSet.
        let may_start = outcome.seed.is_none();
        let deployed = spec::with_running_image(pass.kanidm, &state.pin, outcome.upgrade.blocker.is_some());
        let groups = observe::groups(pass.kanidm, observed)?;
        let mut desired = render::desired(&deployed, &pass.context.settings, groups, &state, may_start);
        desired.extend(mail::deployment(pass.kanidm, observed));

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
    ) -> Result<(), Error> {
        // This comes first, since an order may take a while.
        outcome.is_waiting = apply::mounts::sync(pass, observed, state).await?;
        let steps = &outcome.plan.steps;
        for (step, result) in apply::steps::take(pass, observed, steps).await {
            match result {
                Ok(()) => outcome.has_acted = true,
                Err(error) if apply::steps::was_overtaken(step, &error) => outcome.is_waiting = true,
                Err(error) => outcome.failures.push(format!("{}: {error}", step.note)),
            }
        }

        let provisioned = &mut outcome.provisioned;
        Box::pin(provision::run(pass, observed, state, steps, &mut self.cache.provision, provisioned)).await?;
        outcome.failures.append(&mut provisioned.failures);
        outcome.is_waiting |= provisioned.appearance.as_ref().is_some_and(|blocker| blocker.reason == DOWNLOADING);
        match self.takeover.proceed(pass, observed, state).await {
            Ok(has_ended) => outcome.has_acted |= has_ended,
            Err(error) => outcome.failures.push(format!("Taking over: {error}")),
        }
        let scheduled = apply::snapshots::run_schedule(pass, observed, state).await;
        outcome.snapshots = scheduled.unwrap_or_else(|error| Some(apply::snapshots::failed(&error)));

        let claims: Vec<_> = state.wanted().filter_map(|node| observed.claim(&node.name)).collect();
        for claim in &claims {
            apply::claims::note_group(pass, claim, sets).await?;
        }
        outcome.storage = plan::claims::terminating(state).or(apply::claims::grow(pass, &claims).await?);
        Ok(())
    }

    /// Says in status that nothing is done, because another operator is running.
    async fn stand_down(
        &mut self,
        object: &DynamicObject,
        stored: &KanidmStatus,
        blocker: &Blocker,
    ) -> Result<(), Error> {
        let status = status::failed(stored, &object.metadata, blocker, Timestamp::now());
        if status != *stored && self.cache.stood_down.is_none_or(|at| at.elapsed() >= STAND_DOWN_STATUS_PERIOD) {
            self.cache.stood_down = Some(Instant::now());
            status::write(self.context, object, stored, &status).await?;
        }
        Ok(())
    }
}
