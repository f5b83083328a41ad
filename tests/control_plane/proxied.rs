//! An installation whose leader reaches the API server through a proxy, at which tests inject faults.

use std::cell::RefCell;

use anyhow::Result;
use kaniward_harness::{Installation, Kubectl, NAMESPACE, Proxy, Replica, expire_lease, until};
use serde_json::{Value, json};

use crate::support::*;

const LEADER: &str = "proxied";

/// The leader, and a follower that alone serves admission. No fault at the proxy can fail a request of the test's.
pub struct Proxied {
    pub proxy: Proxy,
    leader: RefCell<Option<Replica>>,
    _follower: Replica,
    installation: Installation,
}

impl Proxied {
    pub fn start() -> Self {
        let installation = Installation::new(PROGRAM, &[]).unwrap();
        // Held from the start, so that the follower cannot get it first.
        let lease = json!({
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {"name": "kaniop-leader"},
            "spec": {"holderIdentity": LEADER, "leaseDurationSeconds": 3600},
        });
        installation.kubectl().create(&lease).unwrap();
        let follower = installation.start(&[]).unwrap();
        let proxy = Proxy::start(&installation.kubectl(), NAMESPACE).unwrap();
        let proxied = Self { proxy, leader: None.into(), _follower: follower, installation };
        proxied.restart_leader();
        proxied
    }

    pub fn namespace(&self, name: &str) -> Kubectl {
        self.installation.kubectl().new_namespace(name).unwrap()
    }

    /// Kills the leader and starts another, which has the same name and so keeps the Lease.
    fn restart_leader(&self) {
        self.leader.take();
        self.proxy.restore();
        let arguments = [&format!("--pod-name={LEADER}"), LONG_LEASE, "--install-crds=false"];
        let leader = self.installation.spawn_outside_service(&self.proxy.kubeconfig, &arguments).unwrap();
        self.leader.replace(Some(leader));
    }

    /// Cuts the leader off, and waits until the follower leads.
    pub fn fail_over(&self) {
        self.proxy.silence();
        expire_lease(&self.installation.kubectl(), LEADER).unwrap();
    }

    /// Waits until two whole passes have begun and ended, whoever leads.
    pub fn await_passes(&self, kubectl: &Kubectl) {
        self.installation.plane.await_passes(&kubectl.namespace).unwrap();
    }

    /// Waits until something is so and no write is under way. A leader that has been cut off is restarted.
    pub fn await_with_restarts(&self, what: &str, is_so: impl Fn() -> Result<bool>) {
        let attempt = || {
            let is_done = is_so()? && self.proxy.is_idle();
            let is_silent = self.proxy.is_silent();
            if is_silent {
                self.restart_leader();
            }
            Ok(is_done && !is_silent)
        };
        until(what, attempt).unwrap();
    }

    /// Waits until the Kanidm's spec is applied and the leader has nothing left to write.
    pub fn await_settled(&self, kubectl: &Kubectl) {
        self.await_with_restarts("the children", || {
            let object = kubectl.get(IDM)?;
            let is_applied = |each: &Value| {
                each["reason"] == "Applied" && each["observedGeneration"] == object["metadata"]["generation"]
            };
            Ok(object["status"]["conditions"].as_array().is_some_and(|all| all.iter().any(is_applied)))
        });
        self.await_with_restarts("a pass that writes nothing", || {
            Ok(ends_with_idle_pass(&self.proxy.requests_in(&kubectl.namespace)))
        });
    }
}

/// Whether, since the last write, a pass has begun, has looked at the children, and has been followed by the next.
fn ends_with_idle_pass(requests: &[String]) -> bool {
    let mut reads = requests.iter().rev().take_while(|request| request.starts_with("GET "));
    ["GET kanidms/idm", "GET statefulsets", "GET kanidms/idm"].iter().all(|step| reads.any(|read| read == step))
}
