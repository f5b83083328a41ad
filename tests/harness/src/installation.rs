//! Kaniward on a control plane without nodes: the real chart, with local processes as its pods.
//!
//! They get the Deployment's arguments and the ServiceAccount's token, so the chart's hooks, policy
//! and RBAC are what is tested. Only the Service differs: it points at loopback.

use std::{
    collections::BTreeMap,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::{
    ControlPlane, Kubectl, Process, Reply, balancer::Balancer, eventually, free_port, http_get, repository, tools,
    until,
};

/// The namespace and the name of the release.
pub const NAMESPACE: &str = "kaniward";

/// The Lease of the replicas, as a target for kubectl.
pub const LEASE: &str = "lease/kaniop-leader";

/// Shortens the Lease of a leader that can no longer renew it, and waits until another replica has taken it.
pub fn expire_lease(kubectl: &Kubectl, leader: &str) -> Result<()> {
    until("another replica to lead", || {
        let lease = kubectl.get(LEASE)?;
        let is_held = lease["spec"]["holderIdentity"] == leader;
        if is_held {
            let metadata = json!({"resourceVersion": lease["metadata"]["resourceVersion"]});
            kubectl.patch(LEASE, &json!({"metadata": metadata, "spec": {"leaseDurationSeconds": 1}}))?;
        }
        Ok(!is_held)
    })
}

/// The chart without its hooks, as `helm template` renders it with these `--set` values or flags.
pub fn render_chart(values: &[&str]) -> Result<String> {
    render("--no-hooks", values)
}

/// The migration's hooks.
pub fn render_hooks(values: &[&str]) -> Result<String> {
    render("--show-only=templates/migration.yaml", values)
}

fn render(part: &str, values: &[&str]) -> Result<String> {
    let mut helm = Command::new(tools::find("helm")?);
    helm.args(["template", NAMESPACE, "--namespace", NAMESPACE, part, "--kube-version=1.34.0"])
        .arg(repository("charts/kaniward"));
    let reply = Reply::from(
        helm.args(
            values
                .iter()
                .map(|value| if value.starts_with("--") { (*value).to_owned() } else { format!("--set={value}") }),
        )
        .output()?,
    );
    ensure!(reply.ok, "helm template: {}", reply.stderr);
    Ok(reply.stdout)
}

/// Runs helm on the cluster and in the namespace of a kubectl, and returns what it printed.
pub fn helm<'a>(kubectl: &Kubectl, arguments: impl IntoIterator<Item = &'a str>) -> Result<String> {
    let mut helm = Command::new(tools::find("helm")?);
    helm.env("KUBECONFIG", &kubectl.kubeconfig).args(arguments).args(["--namespace", &kubectl.namespace]);
    let reply = Reply::from(helm.output()?);
    ensure!(reply.ok, "helm: {}", reply.stderr);
    Ok(reply.stdout)
}

/// A control plane with the chart applied.
pub struct Installation {
    /// The control plane.
    pub plane: ControlPlane,
    program: PathBuf,
    arguments: Vec<String>,
    kubeconfig: PathBuf,
    balancer: Balancer,
}

/// One `kaniward run`.
pub struct Replica {
    /// Its name in the Lease.
    pub name: String,
    /// Its HTTPS port.
    pub webhook_port: u16,
    /// Its plain HTTP port.
    pub probe_port: u16,
    /// The process.
    pub process: Process,
}

impl Installation {
    /// Starts a control plane and applies the chart. No replica of `program` runs yet.
    pub fn new(program: impl AsRef<Path>, values: &[&str]) -> Result<Self> {
        let plane = ControlPlane::start()?;
        let balancer = Balancer::start()?;
        let mut objects: Vec<Value> = serde_saphyr::from_multiple(&render_chart(values)?)?;
        for object in &mut objects {
            if object["kind"] == "Service" {
                object["spec"] = json!({"type": "ExternalName", "externalName": "127.0.0.1"});
            }
            for hook in object.get_mut("webhooks").and_then(Value::as_array_mut).into_iter().flatten() {
                hook["clientConfig"]["service"]["port"] = json!(balancer.port);
            }
        }
        let deployment =
            objects.iter().find(|object| object["kind"] == "Deployment").context("the chart has no Deployment")?;
        let mut arguments: Vec<String> =
            serde_json::from_value(deployment["spec"]["template"]["spec"]["containers"][0]["args"].clone())?;
        arguments.retain(|argument| !argument.contains("port="));

        // kubectl applies to one namespace at a time.
        let mut by_namespace = BTreeMap::<_, Vec<_>>::new();
        for object in &objects {
            by_namespace.entry(object["metadata"]["namespace"].as_str().unwrap_or(NAMESPACE)).or_default().push(object);
        }
        for (namespace, items) in by_namespace {
            let kubectl = plane.kubectl.new_namespace(namespace)?;
            kubectl.send("apply --server-side", &json!({"apiVersion": "v1", "kind": "List", "items": items}))?;
        }
        let kubeconfig = plane.kubeconfig_for(NAMESPACE, NAMESPACE)?;
        Ok(Self { plane, program: program.as_ref().to_owned(), arguments, kubeconfig, balancer })
    }

    /// kubectl as the administrator, in Kaniward's namespace.
    pub fn kubectl(&self) -> Kubectl {
        self.plane.kubectl.within(NAMESPACE)
    }

    /// Starts a replica with more arguments, without waiting for it.
    pub fn spawn(&self, arguments: &[&str]) -> Result<Replica> {
        self.spawn_through(&self.kubeconfig, arguments)
    }

    fn spawn_through(&self, kubeconfig: &Path, arguments: &[&str]) -> Result<Replica> {
        let replica = self.spawn_outside_service(kubeconfig, arguments)?;
        self.balancer.add(replica.webhook_port, replica.probe_port);
        Ok(replica)
    }

    /// Starts a replica that gets no admission requests, so that cutting it off fails no request of the test's.
    pub fn spawn_outside_service(&self, kubeconfig: &Path, arguments: &[&str]) -> Result<Replica> {
        let webhook_port = free_port()?;
        let probe_port = free_port()?;
        let name = format!("kaniward-{webhook_port}");
        let mut command = Command::new(&self.program);
        // Flags are also variables, and the caller's environment is not a pod's.
        command
            .arg0("kaniward")
            .env_clear()
            .env("KUBECONFIG", kubeconfig)
            .env("POD_NAMESPACE", NAMESPACE)
            .env("POD_NAME", &name);
        let flag = |argument: &str| argument.split('=').next().unwrap_or_default().to_owned();
        let charts = self.arguments.iter().filter(|own| arguments.iter().all(|given| flag(given) != flag(own)));
        command.args(charts).args(arguments).args(["--listen-address=127.0.0.1", "--shutdown-delay=1s"]);
        command.args([format!("--webhook-port={webhook_port}"), format!("--port={probe_port}")]);
        let process = Process::spawn(&mut command, self.plane.scratch.join(format!("{name}.log")))?;
        Ok(Replica { name, webhook_port, probe_port, process })
    }

    /// Starts a replica, and waits until the API server gets answers.
    pub fn start(&self, arguments: &[&str]) -> Result<Replica> {
        self.start_through(&self.kubeconfig, arguments)
    }

    /// The same, with another way to the API server.
    pub fn start_through(&self, kubeconfig: &Path, arguments: &[&str]) -> Result<Replica> {
        let mut replica = self.spawn_through(kubeconfig, arguments)?;
        replica.process.await_ready(|| http_get(replica.probe_port, "/readyz"))?;
        self.await_admission()?;
        Ok(replica)
    }

    /// Waits until a request passes through both webhooks.
    pub fn await_admission(&self) -> Result<()> {
        let spec = json!({"domain": "example.com", "replicaGroups": [{"name": "a", "replicas": 1}]});
        let probe =
            json!({"apiVersion": "kaniop.rs/v1beta1", "kind": "Kanidm", "metadata": {"name": "probe"}, "spec": spec});
        eventually("admission to work", || {
            // This is cheap to repeat. The tests use kubectl, which must also find the kind in discovery.
            self.kubectl().dry_run(&probe)?.into_object()?;
            let reply = self.kubectl().send("create --dry-run=server -o json", &probe)?;
            ensure!(
                reply.stdout.contains("origin") && reply.stderr.contains("storage-ephemeral"),
                "a webhook was not called"
            );
            Ok(())
        })
    }
}
