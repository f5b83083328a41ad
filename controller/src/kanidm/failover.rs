//! Moving clients off an active server that has failed.
//!
//! A pass does that too, but may be waiting for a slow call. So each Kanidm with standbys has a task for this alone.

use std::{
    collections::HashMap,
    net::SocketAddr,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::future::join_all;
use k8s_openapi::api::core::v1::{ObjectReference, Pod, Service};
use kaniward_api::{identity::KanidmKey, layout::AGENT_PORT, names::Names};
use kube::{Resource, ResourceExt, runtime::events::EventType};
use tokio::{
    net::TcpStream,
    sync::watch,
    time::{MissedTickBehavior, interval, timeout},
};
use tokio_util::task::AbortOnDropHandle;
use tracing::{info, warn};

use super::{
    apply::service::activate,
    context::{Context, Pass},
    observe::{children::active_server, pods},
    plan::{
        failover::{Fault, MISSES_TO_FAIL, Standby, successor},
        routing,
    },
    state::ClusterState,
};
use crate::runtime::{Error, locked, owned::has_owner};

/// A pod on a lost machine stays Ready for most of a minute, so the active one is also dialled this often.
const PROBE_PERIOD: Duration = Duration::from_secs(1);
const PROBE_TIMEOUT: Duration = Duration::from_millis(900);

/// The tasks of all Kanidms.
pub struct Failovers {
    context: Arc<Context>,
    tasks: Mutex<HashMap<KanidmKey, Running>>,
}

struct Running {
    kanidm_uid: Option<String>,
    /// The servers that may be active, the best first. Any send makes the task check again.
    standbys: watch::Sender<Vec<String>>,
    _task: AbortOnDropHandle<()>,
}

impl Failovers {
    pub fn new(context: Arc<Context>) -> Self {
        Self { context, tasks: Mutex::default() }
    }

    /// Starts, updates or ends the task of one Kanidm.
    pub fn update(&self, pass: Pass<'_>, state: &ClusterState) {
        let standbys = routing::standbys(state);
        if state.active.is_none() || standbys.len() < 2 {
            return self.end(&pass.key());
        }
        let kanidm_uid = pass.kanidm.uid();
        let mut tasks = locked(&self.tasks);
        if let Some(running) = tasks.get(&pass.key()).filter(|running| running.kanidm_uid == kanidm_uid) {
            running.standbys.send_if_modified(|known| std::mem::replace(known, standbys) != *known);
            return;
        }
        let (sender, receiver) = watch::channel(standbys);
        let task = Failover { context: self.context.clone(), key: pass.key(), kanidm: pass.kanidm.object_ref(&()) };
        let task = AbortOnDropHandle::new(tokio::spawn(task.run(receiver)));
        tasks.insert(pass.key(), Running { kanidm_uid, standbys: sender, _task: task });
    }

    pub fn end(&self, kanidm: &KanidmKey) {
        locked(&self.tasks).remove(kanidm);
    }

    /// Makes the task check again, since a pod or a Service of its Kanidm has changed.
    pub fn wake(&self, kanidm: &KanidmKey) {
        if let Some(running) = locked(&self.tasks).get(kanidm) {
            running.standbys.send_modify(|_| {});
        }
    }
}

struct Failover {
    context: Arc<Context>,
    key: KanidmKey,
    kanidm: ObjectReference,
}

/// The probe of the active server.
#[derive(Default)]
struct Probe {
    /// Its agent, if its pod was Ready at the last check.
    address: Option<SocketAddr>,
    misses: u32,
}

impl Failover {
    async fn run(self, mut standbys: watch::Receiver<Vec<String>>) {
        let mut probe = Probe::default();
        let mut must_check = true;
        let mut ticks = interval(PROBE_PERIOD);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                Ok(()) = standbys.changed() => must_check = true,
                _ = ticks.tick() => if let Some(address) = probe.address {
                    probe.misses = if answers(address).await { 0 } else { probe.misses + 1 };
                    must_check |= probe.misses > 0 && probe.misses % MISSES_TO_FAIL == 0;
                },
            }
            if must_check {
                let standbys = standbys.borrow_and_update().clone();
                let outcome = self.check(&standbys, &mut probe).await;
                must_check = outcome.is_err();
                if let Some(error) = outcome.err().filter(|error| !error.is_conflict()) {
                    warn!(%error, kanidm = %self.key, "cannot keep the Service on a Ready server");
                }
            }
        }
    }

    /// Reads the Service and the pods, and moves the Service if its server has failed.
    async fn check(&self, standbys: &[String], probe: &mut Probe) -> Result<(), Error> {
        let Context { kube, index, other_operator, .. } = &*self.context;
        let service_api = kube.namespaced::<Service>(&self.key.namespace);
        let pod_api = kube.namespaced::<Pod>(&self.key.namespace);
        let selector = Names(&self.key.name).selector();
        let (service, pods) = tokio::try_join!(service_api.get(&self.key.name), pod_api.list(&selector))?;
        let service = service.filter(|service| has_owner(&service.metadata, self.kanidm.uid.as_deref()));
        let Some((service, active)) = service.as_ref().and_then(|service| Some((service, active_server(service)?)))
        else {
            *probe = Probe::default();
            return Ok(());
        };
        let address = ready_agent(&pods, active);
        if probe.address != address {
            *probe = Probe { address, misses: 0 };
        }
        let Some(fault) = Fault::of(address.is_some(), probe.misses) else {
            return Ok(());
        };

        let mut probes = vec![];
        for name in standbys.iter().filter(|name| *name != active) {
            probes.extend(ready_agent(&pods, name).map(|address| probe_standby(name, address)));
        }
        let Some(next) = successor(fault, &join_all(probes).await) else {
            return Ok(());
        };
        let is_hands_off = index.host(&self.key).is_none_or(|host| host.is_paused || host.is_terminating);
        if is_hands_off || other_operator.running().await?.is_some() {
            return Ok(());
        }
        activate(kube, service, next).await?;
        let note = format!("Sending clients to {next}, as {active} {}", fault.describe());
        info!(kanidm = %self.key, "{note}");
        kube.event(&self.kanidm, EventType::Normal, routing::ACTIVATED, &note).await;
        Ok(())
    }
}

/// Where the agent of a pod listens, if the pod is Ready.
fn ready_agent(pods: &[Pod], name: &str) -> Option<SocketAddr> {
    let pod = pods.iter().find(|pod| pod.name_any() == name && pods::is_ready(pod))?;
    Some(SocketAddr::new(pods::address(pod).ok()?, AGENT_PORT))
}

async fn probe_standby(name: &str, agent: SocketAddr) -> Standby<'_> {
    Standby { name, answers: answers(agent).await }
}

async fn answers(agent: SocketAddr) -> bool {
    matches!(timeout(PROBE_TIMEOUT, TcpStream::connect(agent)).await, Ok(Ok(_)))
}
