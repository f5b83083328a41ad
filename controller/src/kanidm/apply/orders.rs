//! Orders that are under way. One can take minutes, so each runs in a task of its own while the passes go on.
//!
//! Losing these tasks loses nothing: an agent finishes what it has begun, and reports that to the next leader.

use std::{collections::BTreeMap, time::Duration};

use kaniward_certs::sha256;
use kaniward_client::agent::{Order, Seed};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    kanidm::{
        agent::Agent,
        observe::Observed,
        plan::{Action, Seeding, Step},
        state::PendingOrder,
    },
    runtime::{Error, kube::Kube},
};

/// Each attempt costs a serving member a backup.
const SEED_RETRY: Duration = Duration::from_secs(30);

/// Those of one Kanidm, by node.
#[derive(Default)]
pub struct Orders {
    running: BTreeMap<String, Running>,
    seed_failures: BTreeMap<String, SeedFailure>,
}

struct Running {
    step: Step,
    started: Instant,
    task: AbortOnDropHandle<Result<(), Error>>,
}

struct SeedFailure {
    cause: String,
    until: Instant,
}

impl Orders {
    /// Starts a step that gives an order to `node`.
    pub fn start(&mut self, kube: &Kube, observed: &Observed, node: &str, step: &Step) -> Result<(), Error> {
        let kube = kube.clone();
        let agent = observed.node(node)?.agent()?.clone();
        let task = match step.action.clone() {
            Action::Order { order, .. } => tokio::spawn(async move { agent.order(&kube, &order).await }),
            Action::Seed { seeding, .. } => {
                let source = observed.node(&seeding.source)?.agent()?.clone();
                tokio::spawn(seed(kube, source, agent, seeding))
            }
            _ => return Err(Error::Precondition("that step is not an order".to_owned())),
        };
        let running = Running { step: step.clone(), started: Instant::now(), task: AbortOnDropHandle::new(task) };
        self.running.insert(node.to_owned(), running);
        Ok(())
    }

    /// Removes those that have ended, and returns how each went. A pass must do this before it observes anything, or it
    /// could take a report from the middle of an order for its result.
    pub async fn collect(&mut self) -> Vec<(Step, Result<(), Error>)> {
        self.seed_failures.retain(|_, failure| Instant::now() < failure.until);
        let ended: Vec<_> = self.running.extract_if(.., |_, running| running.task.is_finished()).collect();
        let mut results = vec![];
        for (node, Running { step, started, task }) in ended {
            let result = task.await.unwrap_or_else(|error| Err(Error::Precondition(error.to_string())));
            match (&step.action, &result) {
                (Action::Seed { .. }, Err(error)) if !has_moved_on(error) => {
                    let until = Instant::now() + SEED_RETRY.max(started.elapsed());
                    self.seed_failures.insert(node, SeedFailure { cause: error.to_string(), until });
                }
                _ => results.push((step, result)),
            }
        }
        results
    }

    /// Gives up each seed that is no longer wanted. An agent that has its order already finishes it.
    pub fn retain_seeds(&mut self, is_wanted: impl Fn(&Seeding) -> bool) {
        self.running.retain(|_, running| match &running.step.action {
            Action::Seed { seeding, .. } => is_wanted(seeding),
            _ => true,
        });
    }

    /// Whether this step is under way.
    pub fn has(&self, step: &Step) -> bool {
        self.running.values().any(|running| running.step == *step)
    }

    pub fn is_empty(&self) -> bool {
        self.running.is_empty()
    }

    /// Adds what only this leader knows to what was observed.
    pub fn describe(&self, observed: &mut Observed) {
        for (node, running) in &self.running {
            let pending = match &running.step.action {
                Action::Seed { seeding, .. } => PendingOrder::Seed(seeding.source.clone()),
                _ => PendingOrder::Other,
            };
            observed.pending_orders.insert(node.clone(), pending);
        }
        for (node, failure) in &self.seed_failures {
            observed.seed_failures.insert(node.clone(), failure.cause.clone());
        }
    }
}

/// Whether an agent refused only because its state has changed, or its server is stopping.
pub fn has_moved_on(error: &Error) -> bool {
    matches!(error, Error::Kanidm(kaniward_client::Error::Status { status: 409 | 503, .. }))
}

/// The file passes through the controller, since the certificate in a server's pod cannot ask an agent for anything.
async fn seed(kube: Kube, source: Agent, target: Agent, seeding: Seeding) -> Result<(), Error> {
    let file = match source.export(&seeding.domain_uuid).await {
        Err(error) if !has_moved_on(&error) => {
            return Err(Error::Precondition(format!("cannot get a backup from {}: {error}", seeding.source)));
        }
        file => file?,
    };
    let seed = Seed { domain_uuid: seeding.domain_uuid, epoch: seeding.epoch, checksum: sha256(&file) };
    target.stage_seed(&kube, file).await?;
    target.order(&kube, &Order::Seed { database: seeding.database, seed, ticket: seeding.ticket }).await
}
