//! Moving clients off an active server that has failed.
//!
//! A pass does that too, but may be minutes into an order. So each Kanidm with standbys has a task for this alone.

use std::{
    collections::HashMap,
    net::SocketAddr,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::future::join_all;
use k8s_openapi::api::core::v1::{ObjectReference, Pod, Service};
use kaniward_api::{
    identity::KanidmKey,
    layout::AGENT_PORT,
    names::{Names, POD_NAME_LABEL},
};
use kube::{Resource, ResourceExt, runtime::events::EventType};
use serde_json::json;
use tokio::{
    net::TcpStream,
    sync::watch,
    time::{MissedTickBehavior, interval, timeout},
};
use tokio_util::task::AbortOnDropHandle;
use tracing::{info, warn};

use super::{
    Pass,
    plan::{ClusterState, routing},
    pods,
};
use crate::{
    identity::Hub,
    runtime::{
        Error,
        kube::{Kube, Mode, call, list},
        locked,
    },
};

/// A pod on a lost machine stays Ready for most of a minute, so the active one is also dialled this often.
const PROBE_PERIOD: Duration = Duration::from_secs(1);
const PROBE_TIMEOUT: Duration = Duration::from_millis(900);
const MISSES_TO_FAIL: u32 = 3;

/// The pod that a Service selects, if it selects a single one.
pub fn active_server(service: &Service) -> Option<&String> {
    service.spec.as_ref()?.selector.as_ref()?.get(POD_NAME_LABEL)
}

/// Makes a Service select another pod, unless it has changed since it was read.
pub async fn activate(kube: &Kube, service: &Service, pod: &str) -> Result<(), Error> {
    let api = kube.api::<Service>(service.metadata.namespace.as_deref().unwrap_or_default());
    let patch = json!({
        "metadata": {"resourceVersion": service.resource_version()},
        "spec": {"selector": {POD_NAME_LABEL: pod}},
    });
    kube.merge(&api, &service.name_any(), &patch, Mode::Real).await.map(drop)
}

/// The tasks of all Kanidms.
#[derive(Default)]
pub struct Failovers(Mutex<HashMap<KanidmKey, Running>>);

struct Running {
    about: ObjectReference,
    /// The servers that may be active, the best first. Any send makes the task look again.
    standbys: watch::Sender<Vec<String>>,
    _task: AbortOnDropHandle<()>,
}

impl Failovers {
    /// Starts, updates or ends the task of one Kanidm.
    pub fn keep(&self, pass: &Pass<'_>, state: &ClusterState) {
        let standbys = routing::standbys(state);
        if state.active.is_none() || standbys.len() < 2 {
            return self.end(&pass.key());
        }
        let about = pass.kanidm.object_ref(&());
        let mut tasks = locked(&self.0);
        if let Some(running) = tasks.get(&pass.key()).filter(|running| running.about.uid == about.uid) {
            running.standbys.send_if_modified(|known| std::mem::replace(known, standbys) != *known);
            return;
        }
        let (sender, receiver) = watch::channel(standbys);
        let task = Failover {
            kube: pass.kube.clone(),
            hub: pass.hub.clone(),
            other_operator: pass.other_operator.clone(),
            key: pass.key(),
            about: about.clone(),
        };
        let task = AbortOnDropHandle::new(tokio::spawn(task.run(receiver)));
        tasks.insert(pass.key(), Running { about, standbys: sender, _task: task });
    }

    pub fn end(&self, kanidm: &KanidmKey) {
        locked(&self.0).remove(kanidm);
    }

    /// Takes the news that a pod or a Service of a Kanidm has changed.
    pub fn wake(&self, kanidm: &KanidmKey) {
        if let Some(running) = locked(&self.0).get(kanidm) {
            running.standbys.send_modify(|_| {});
        }
    }
}

struct Failover {
    kube: Kube,
    hub: Arc<Hub>,
    other_operator: Arc<dyn crate::runtime::other_operator::OtherOperator>,
    key: KanidmKey,
    about: ObjectReference,
}

/// What is known of the active server between two looks at the cluster.
#[derive(Default)]
struct Pulse {
    /// Its agent, if its pod was Ready.
    address: Option<SocketAddr>,
    misses: u32,
}

impl Failover {
    async fn run(self, mut standbys: watch::Receiver<Vec<String>>) {
        let mut pulse = Pulse::default();
        let mut must_look = true;
        let mut ticks = interval(PROBE_PERIOD);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                Ok(()) = standbys.changed() => must_look = true,
                _ = ticks.tick() => if let Some(address) = pulse.address {
                    pulse.misses = if answers(address).await { 0 } else { pulse.misses + 1 };
                    must_look |= pulse.misses > 0 && pulse.misses % MISSES_TO_FAIL == 0;
                },
            }
            if must_look {
                let standbys = standbys.borrow_and_update().clone();
                let outcome = self.look(&standbys, &mut pulse).await;
                must_look = outcome.is_err();
                if let Some(error) = outcome.err().filter(|error| error.code() != Some(409)) {
                    warn!(%error, kanidm = %self.key, "cannot keep the Service on a Ready server");
                }
            }
        }
    }

    async fn look(&self, standbys: &[String], pulse: &mut Pulse) -> Result<(), Error> {
        let services = self.kube.api::<Service>(&self.key.namespace);
        let pods = self.kube.api::<Pod>(&self.key.namespace);
        let selector = Names(&self.key.name).selector();
        let (service, pods) = tokio::try_join!(call(services.get_opt(&self.key.name)), list(&pods, &selector))?;
        let is_ours = |service: &&Service| {
            service.owner_references().iter().any(|owner| Some(&owner.uid) == self.about.uid.as_ref())
        };
        let Some((service, active)) =
            service.as_ref().filter(is_ours).and_then(|service| Some((service, active_server(service)?)))
        else {
            *pulse = Pulse::default();
            return Ok(());
        };
        let ready_at = |name: &String| {
            let pod = pods.iter().find(|pod| pod.name_any() == *name && pods::is_ready(pod))?;
            Some(SocketAddr::new(pods::address(pod).ok()?, AGENT_PORT))
        };
        if pulse.address != ready_at(active) {
            *pulse = Pulse { address: ready_at(active), misses: 0 };
        }
        let why = match pulse.address {
            None => "is not Ready",
            Some(_) if pulse.misses >= MISSES_TO_FAIL => "does not answer",
            Some(_) => return Ok(()),
        };

        let others = standbys.iter().filter(|name| *name != active).filter_map(|name| Some((name, ready_at(name)?)));
        let others: Vec<_> = others.collect();
        let answered = join_all(others.iter().map(|(_, address)| answers(*address))).await;
        let answering = others.iter().zip(answered).find_map(|(other, has_answered)| has_answered.then_some(other));
        // If none answers, the fault may be in our own network, and only the kubelet's word counts.
        let Some((successor, _)) = answering.or(others.first().filter(|_| pulse.address.is_none())) else {
            return Ok(());
        };
        let is_hands_off = self.hub.index.host(&self.key).is_none_or(|host| host.is_paused || host.is_leaving);
        if is_hands_off || self.other_operator.running().await?.is_some() {
            return Ok(());
        }
        activate(&self.kube, service, successor).await?;
        let note = format!("Sending clients to {successor}, as {active} {why}");
        info!(kanidm = %self.key, "{note}");
        self.kube.event(&self.about, EventType::Normal, routing::ACTIVATED, &note).await;
        Ok(())
    }
}

async fn answers(agent: SocketAddr) -> bool {
    matches!(timeout(PROBE_TIMEOUT, TcpStream::connect(agent)).await, Ok(Ok(_)))
}
