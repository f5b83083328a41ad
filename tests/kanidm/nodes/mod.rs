//! Three Kanidm servers and Kaniward on three worker nodes, behind Traefik, and the faults that a node can have.

pub mod chaos;
pub mod failures;

use std::{collections::BTreeSet, process::Command, time::Duration};

use anyhow::Result;
use kaniward_harness::{Kubectl, LEASE, eventually, repository, until};
use serde_json::{Value, json};

use crate::{
    browser::Browser,
    cluster::{PODS, Site, merged, replicas},
    traefik::Traefik,
};

const WORKERS: [&str; 3] = ["worker-1", "worker-2", "worker-3"];

fn lab(arguments: &[&str]) {
    assert!(Command::new(repository("tests/lab/lab")).args(arguments).status().unwrap().success(), "lab {arguments:?}");
}

/// Runs one of the lab's commands for a worker, such as `kill`.
fn on_worker(command: &str, worker: &str) {
    lab(&[command, worker.trim_start_matches("worker-")]);
}

struct Cluster<'a> {
    site: &'a Site,
    operator: &'a Kubectl,
    traefik: Traefik,
    password: String,
}

/// Runs a test while no other does, since it takes nodes away from under every pod.
fn on_workers(name: &str, test: impl FnOnce(&Cluster<'_>)) {
    Site::new(name).alone(|site, operator| {
        lab(&["workers"]);
        let on_a_worker = json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": WORKERS}]});
        let affinity = json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [on_a_worker]}}});
        operator.patch("deployment/kaniward", &json!({"spec": {"template": {"spec": {"affinity": affinity}}}})).unwrap();
        spread_operator(operator);

        let (traefik, annotations) = site.start_traefik();
        let storage = json!({"volumeClaimTemplate": {"spec": {"storageClassName": "node-local"}}});
        let spec = json!({"ingress": {}, "service": {"annotations": annotations}, "storage": storage});
        let manifest = Site::manifest(&merged(replicas(3), &json!({"spec": spec})));
        eventually("admission", || site.kubectl.send("apply", &manifest)).unwrap();
        site.await_ready();
        site.create_person(PODS[0], "witness");
        site.await_everywhere("witness");
        let cluster = Cluster { site, operator, traefik, password: site.password("admin").unwrap() };
        assert_eq!(BTreeSet::from(PODS.map(|pod| cluster.node_of(pod))).len(), 3, "the servers share a node");
        eventually("the route", || cluster.log_in()).unwrap();
        test(&cluster);
    });
}

/// Waits until Kaniward's two replicas run on different nodes. Kubernetes only prefers that, and a drain undoes it.
fn spread_operator(operator: &Kubectl) {
    let attempt = || {
        operator.run("rollout status deployment/kaniward")?;
        let pods = operator.list("pods")?;
        let [first, second] = &pods[..] else {
            return Ok(false);
        };
        let is_spread = first["spec"]["nodeName"] != second["spec"]["nodeName"];
        if !is_spread {
            operator.run(&format!("delete pod {}", first["metadata"]["name"].as_str().unwrap()))?;
        }
        Ok(is_spread)
    };
    until("Kaniward to be on two nodes", attempt).unwrap();
}

impl Cluster<'_> {
    fn log_in(&self) -> Result<()> {
        Browser::new(self.traefik.address, &self.site.tls.certificate).log_in("admin", &self.password)
    }

    /// The same without waiting long, since a proxy does wait for a server whose node has died.
    fn try_to_log_in(&self) -> Result<()> {
        let timeout = Duration::from_secs(3);
        Browser::giving_up_after(timeout, self.traefik.address, &self.site.tls.certificate)
            .log_in("admin", &self.password)
    }

    fn node_of(&self, pod: &str) -> String {
        self.site.kubectl.text(&format!("pod/{pod}"), "/spec/nodeName").unwrap()
    }

    /// The pod that the Service selects.
    fn active(&self) -> String {
        self.site.kubectl.text("service/idm", "/spec/selector/statefulset.kubernetes.io~1pod-name").unwrap()
    }

    fn leader(&self) -> String {
        self.operator.text(LEASE, "/spec/holderIdentity").unwrap_or_default()
    }

    fn is_node_ready(&self, worker: &str) -> bool {
        let is_ready = |each: &Value| each["type"] == "Ready" && each["status"] == "True";
        let node = self.site.kubectl.get(&format!("node/{worker}")).unwrap();
        node["status"]["conditions"].as_array().unwrap().iter().any(is_ready)
    }

    fn drain(&self, worker: &str) {
        self.site.run(&format!("drain {worker} --delete-emptydir-data --timeout=180s"));
    }

    /// Waits until every server is Ready and has a write that is made now, and a login works.
    #[track_caller]
    fn await_whole(&self, marker: &str) {
        until("every node", || Ok(WORKERS.iter().all(|worker| self.is_node_ready(worker)))).unwrap();
        let write = || {
            let pod = self.active();
            if !self.site.has_person(&pod, marker)? {
                self.site.as_admin(&pod, "idm_admin", |session| session.create_person(marker))?;
            }
            Ok(())
        };
        eventually("a write", write).unwrap();
        for pod in PODS {
            self.site.await_person(pod, marker);
        }
        self.site.await_ready();
        until("every pod", || Ok(PODS.iter().all(|pod| self.site.is_pod_ready(pod)))).unwrap();
        eventually("a login", || self.log_in()).unwrap();
    }
}

impl Drop for Cluster<'_> {
    /// Leaves the nodes fit for the next test, also if this one has failed.
    fn drop(&mut self) {
        for worker in WORKERS {
            on_worker("reconnect", worker);
            on_worker("start", worker);
            self.site.kubectl.run(&format!("uncordon {worker}")).ok();
        }
    }
}
