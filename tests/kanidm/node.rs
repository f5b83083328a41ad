//! An agent with a real `kanidmd` on loopback, and a folder for the pod's volumes.

use std::{
    fs::Permissions,
    net::{Ipv4Addr, SocketAddr},
    os::unix::fs::PermissionsExt,
    path::PathBuf,
    process::Command,
};

use anyhow::{Context, ensure};
use jiff::{SignedDuration, Timestamp};
use kaniward_api::layout::Paths;
use kaniward_certs::{Authority, Identity, Purpose};
use kaniward_client::{
    agent::{Account, Agent, Order, Outcome, Report, SERVER_NAME},
    roster::{Link, Roster},
};
use kaniward_harness::{Process, Scratch, TestCertificate, eventually, free_port, http_get};
use secrecy::ExposeSecret;

use crate::client::{Client, block_on};

pub const HOUR: SignedDuration = SignedDuration::from_hours(1);

/// What would be a pod.
pub struct Node {
    pub process: Process,
    pub scratch: Scratch,
    pub authority: Authority,
    pub tls: TestCertificate,
    https: SocketAddr,
    replication: SocketAddr,
    orders: SocketAddr,
    pub probe_port: u16,
}

fn loopback() -> SocketAddr {
    (Ipv4Addr::LOCALHOST, free_port().unwrap()).into()
}

pub fn identity(authority: &Authority, purpose: Purpose) -> String {
    authority.issue(purpose, &[SERVER_NAME.to_owned()], Timestamp::now(), HOUR).unwrap()
}

impl Node {
    pub fn start() -> Self {
        Self::unconfigured().configured()
    }

    /// With a shell script in place of the server program, whose path `script` is given.
    pub fn start_with_program(script: impl FnOnce(&str) -> String) -> Self {
        let scratch = Scratch::new().unwrap();
        let program = scratch.join("kanidmd");
        std::fs::write(&program, format!("#!/bin/sh\n{}\n", script(&std::env::var("KANIDMD").unwrap()))).unwrap();
        std::fs::set_permissions(&program, Permissions::from_mode(0o755)).unwrap();
        Self::running(scratch, program).configured()
    }

    fn configured(self) -> Self {
        self.configure("https://idm.example.com");
        self.await_report(|report| report.database.is_some());
        self
    }

    pub fn unconfigured() -> Self {
        Self::running(Scratch::new().unwrap(), std::env::var_os("KANIDMD").unwrap().into())
    }

    fn running(scratch: Scratch, program: PathBuf) -> Self {
        let orders = loopback();
        let probe_port = free_port().unwrap();
        let paths = Paths::under(scratch.join(""));
        for folder in [&paths.data, &paths.run] {
            std::fs::create_dir_all(folder).unwrap();
        }
        let authority = Authority::generate("agents", Timestamp::now(), HOUR).unwrap();
        scratch.write("kaniward/inbox/ca.crt", authority.certificate.to_pem()).unwrap();
        scratch.write("kaniward/inbox/agent.pem", identity(&authority, Purpose::Server)).unwrap();

        let mut command = Command::new(env!("CARGO_BIN_EXE_kaniward"));
        command
            .args(["agent", "run", "--pod-name=idm-main-0", "--listen-address=127.0.0.1", "--root"])
            .arg(scratch.join(""));
        command.arg("--kanidmd").arg(program);
        command.args([format!("--port={}", orders.port()), format!("--probe-port={probe_port}")]);
        // The agent must keep this from its server.
        command.env("KANIDM_DOMAIN", "other.example.org");
        let process = Process::spawn(&mut command, scratch.join("agent.log")).unwrap();
        let tls = TestCertificate::new("idm.example.com").unwrap();
        let node =
            Self { process, scratch, authority, tls, https: loopback(), replication: loopback(), orders, probe_port };
        node.mount_tls(&node.tls.certificate, &node.tls.key);
        node
    }

    /// Mounts a configuration, and returns its digest.
    pub fn configure(&self, origin: &str) -> String {
        self.configure_with(origin, vec![])
    }

    fn configure_with(&self, origin: &str, external: Vec<Link>) -> String {
        let paths = Paths::under(self.scratch.join(""));
        let config = toml::to_string(&serde_json::json!({
            "version": "2",
            "domain": "idm.example.com",
            "origin": origin,
            // The pages are not part of the binary.
            "role": "WriteReplicaNoUI",
            "bindaddress": self.https,
            "db_path": paths.database(),
            "adminbindpath": paths.socket(),
            "tls_chain": paths.served_chain(),
            "tls_key": paths.served_key(),
            "replication": {"origin": format!("repl://{}", self.replication), "bindaddress": self.replication, "task_poll_interval": 1},
        }));
        let config = config.unwrap();
        let roster = Roster { external, ..Roster::default() };
        self.scratch.write("kaniward/inbox/idm-main-0.toml", &config).unwrap();
        self.scratch.write("kaniward/inbox/roster.json", serde_json::json!(roster).to_string()).unwrap();
        roster.config_digest("idm-main-0", &config)
    }

    /// Mounts the pin of its own domain, which makes it Ready if it has a password.
    pub fn pin(&self) {
        self.scratch.write("kaniward/inbox/domain-uuid", self.domain()).unwrap();
        self.await_readiness("ok");
    }

    /// Mounts a roster that says that a restore has begun.
    pub fn begin_epoch(&self, epoch: &str) {
        let roster = Roster { epoch: Some(epoch.to_owned()), ..Roster::default() };
        self.scratch.write("kaniward/inbox/roster.json", serde_json::json!(roster).to_string()).unwrap();
    }

    /// How a peer links to it.
    pub fn link(&self) -> Link {
        let certificate = self.await_report(|report| report.database.is_some()).replication_certificate.unwrap();
        Link { address: self.replication.to_string(), certificate, pulls: false, supplies: true }
    }

    /// Restarts it so that `consumer` may pull from it.
    pub fn supply(&self, consumer: &Self) {
        self.restart_with(consumer.link());
    }

    /// The same, and so that it pulls from `peer` in turn.
    pub fn replicate_with(&self, peer: &Self) {
        self.restart_with(Link { pulls: true, ..peer.link() });
    }

    fn restart_with(&self, link: Link) {
        let config = self.configure_with("https://idm.example.com", vec![link]);
        self.order(&Order::Restart { config }).unwrap();
        self.domain();
    }

    pub fn order(&self, order: &Order) -> Result<Outcome, String> {
        block_on(self.agent().order(order)).map_err(|error| error.to_string())
    }

    /// The folders on its volume that hold a database, without their times.
    pub fn kept(&self) -> Vec<String> {
        let folders = std::fs::read_dir(self.scratch.join("data/kaniward")).unwrap().map(Result::unwrap);
        let kept = folders.filter(|folder| folder.path().join("kanidm.db").exists());
        kept.map(|folder| folder.file_name().to_string_lossy().split("-2").next().unwrap().to_owned()).collect()
    }

    pub fn mount_tls(&self, certificate: &str, key: &str) {
        self.scratch.write("etc/kanidm/tls/tls.crt", certificate).unwrap();
        self.scratch.write("etc/kanidm/tls/tls.key", key).unwrap();
    }

    pub fn agent_as(&self, caller: &str) -> Agent {
        let caller = Identity::from_pem(caller.as_bytes(), caller.as_bytes()).unwrap();
        Agent::new(self.orders, &caller, std::slice::from_ref(&self.authority.certificate)).unwrap()
    }

    pub fn agent(&self) -> Agent {
        self.agent_as(&identity(&self.authority, Purpose::Client))
    }

    pub fn await_report(&self, test: impl Fn(&Report) -> bool) -> Report {
        let attempt = || {
            let report = block_on(self.agent().report())?;
            ensure!(test(&report), "{report:#?}");
            Ok(report)
        };
        eventually("the report", attempt).unwrap()
    }

    pub fn domain(&self) -> String {
        self.await_report(|report| report.database.is_some()).database.unwrap().domain_uuid
    }

    pub fn recover(&self) -> String {
        block_on(self.agent().recover_account(Account::IdmAdmin, &self.domain())).unwrap().expose_secret().to_owned()
    }

    pub fn client(&self) -> Client {
        Client::new(self.https, &self.tls, None).unwrap()
    }

    pub fn await_readiness(&self, expected: &str) {
        let attempt = || {
            let answer = http_get(self.probe_port, "/readyz").unwrap_or_else(|error| error.to_string());
            answer.starts_with(expected).then_some(()).context(answer)
        };
        eventually(expected, attempt).unwrap();
    }

    pub fn starts(&self) -> usize {
        self.process.output().matches("started the server").count()
    }
}
