//! A real kube-apiserver and etcd on loopback. There is no controller manager and no node.

use std::{fs, path::PathBuf, process::Command};

use anyhow::Result;
use axum::http::Method;
use serde_json::Value;

use crate::{Kubectl, Process, Scratch, TestCertificate, free_port, http_get, kubectl, tools, until};

/// Logs the writes of service accounts, which only Kaniward has, and the read with which each pass begins.
const AUDIT_POLICY: &str = "
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - {level: Metadata, userGroups: ['system:serviceaccounts'], verbs: [create, update, patch, delete]}
  - {level: Metadata, userGroups: ['system:serviceaccounts'], verbs: [get], resources: [{group: kaniop.rs, resources: [kanidms]}]}
";

/// A running control plane.
pub struct ControlPlane {
    /// kubectl as the administrator.
    pub kubectl: Kubectl,
    port: u16,
    api_server: Option<Process>,
    command: Command,
    _etcd: Process,
    /// Its files and logs.
    pub scratch: Scratch,
}

impl ControlPlane {
    /// Starts one, and waits until it is ready.
    pub fn start() -> Result<Self> {
        Self::start_with(&[])
    }

    /// The same, with more flags for the API server.
    pub fn start_with(flags: &[String]) -> Result<Self> {
        let scratch = Scratch::new()?;
        let mut etcd = Command::new(tools::find("etcd")?);
        let mut api_server = Command::new(tools::find("kube-apiserver")?);
        let etcd_port = free_port()?;
        let port = free_port()?;

        let clients = format!("http://127.0.0.1:{etcd_port}");
        let peers = format!("http://127.0.0.1:{}", free_port()?);
        etcd.current_dir(scratch.join("")).args(["--data-dir=etcd", "--unsafe-no-fsync"]);
        etcd.args([
            "--listen-client-urls",
            &clients,
            "--advertise-client-urls",
            &clients,
            "--listen-peer-urls",
            &peers,
        ]);
        let mut etcd = Process::spawn(&mut etcd, scratch.join("etcd.log"))?;
        etcd.await_ready(|| http_get(etcd_port, "/version"))?;

        let tls = TestCertificate::new("127.0.0.1")?;
        let token = kaniward_certs::digest([&tls.key]);
        scratch.write("ca.crt", tls.authority)?;
        scratch.write("tls.crt", tls.certificate)?;
        scratch.write("tls.key", tls.key)?;
        scratch.write("tokens.csv", format!("{token},admin,admin,system:masters\n"))?;
        scratch.write("audit.yaml", AUDIT_POLICY)?;
        api_server.current_dir(scratch.join("")).args([
            &format!("--etcd-servers={clients}"),
            &format!("--secure-port={port}"),
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--tls-cert-file=tls.crt",
            "--tls-private-key-file=tls.key",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--service-account-key-file=tls.crt",
            "--service-account-signing-key-file=tls.key",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--audit-policy-file=audit.yaml",
            "--audit-log-path=audit.log",
        ]);
        api_server.args(flags);
        // It must reach the webhook on loopback, whatever proxy the machine has.
        api_server.env("NO_PROXY", "*").env("GOGC", "300");
        let kubectl = Kubectl::new(write_kubeconfig(&scratch, "kubeconfig", port, &token)?)?;
        let mut plane = Self { kubectl, port, api_server: None, command: api_server, _etcd: etcd, scratch };
        plane.restart(|| Ok(())).map(|()| plane)
    }

    /// Kills the API server, and starts it again after `outage`.
    pub fn restart(&mut self, outage: impl FnOnce() -> Result<()>) -> Result<()> {
        self.api_server = None;
        outage()?;
        let started =
            self.api_server.insert(Process::spawn(&mut self.command, self.scratch.join("kube-apiserver.log"))?);
        started.await_ready(|| self.kubectl.request(Method::GET, "/readyz", &Value::Null)?.into_object()).map(drop)
    }

    /// A kubeconfig for a service account.
    pub fn kubeconfig_for(&self, namespace: &str, account: &str) -> Result<PathBuf> {
        let token = self.kubectl.within(namespace).run(&format!("create token {account} --duration=720h"))?;
        write_kubeconfig(&self.scratch, &format!("{account}.kubeconfig"), self.port, token.trim())
    }

    fn requests_in(&self, namespace: &str) -> Result<Vec<Value>> {
        let log = fs::read_to_string(self.scratch.join("audit.log"))?;
        let needle = format!(r#""namespace":"{namespace}""#);
        Ok(log
            .lines()
            .filter(|line| line.contains(&needle))
            .filter_map(|line| serde_json::from_str(line).ok())
            .collect())
    }

    /// For each pass that has begun over a Kanidm in a namespace, whether that still existed.
    pub fn passes_in(&self, namespace: &str) -> Result<Vec<bool>> {
        let reads = self.requests_in(namespace)?.into_iter().filter(|entry| entry["verb"] == "get");
        Ok(reads.map(|entry| entry["responseStatus"]["code"] == 200).collect())
    }

    /// Waits until two whole passes have begun and ended in a namespace that has one Kanidm and no operation.
    pub fn await_passes(&self, namespace: &str) -> Result<()> {
        let before = self.passes_in(namespace)?.len();
        until("two passes", || Ok(self.passes_in(namespace)?.len() >= before + 3))
    }

    /// Every write that a service account has attempted in a namespace, as "verb resource/name".
    pub fn writes_in(&self, namespace: &str) -> Result<Vec<String>> {
        let describe = |entry: Value| {
            format!("{} {}/{}", entry["verb"], entry["objectRef"]["resource"], entry["objectRef"]["name"])
                .replace('"', "")
        };
        Ok(self.requests_in(namespace)?.into_iter().filter(|entry| entry["verb"] != "get").map(describe).collect())
    }
}

fn write_kubeconfig(scratch: &Scratch, name: &str, port: u16, token: &str) -> Result<PathBuf> {
    kubectl::write_kubeconfig(scratch, name, &format!("https://127.0.0.1:{port}"), Some(&scratch.join("ca.crt")), token)
}
