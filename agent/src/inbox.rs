//! What the kubelet has mounted for the agent. Any of it may be absent, or change at any time.

use std::{fs, path::Path};

use kaniward_api::layout::{self, Paths};
use kaniward_certs::{Certificate, Identity, digest, tls};
use kaniward_client::{heartbeat::Heartbeats, roster::Entry};
use rustls::ServerConfig;

use crate::config::Config;

/// The mounted files at one moment.
#[derive(Default)]
pub struct Inbox {
    pub config: Option<Config>,
    pub roster_digest: Option<String>,
    /// The pin in force.
    pub pin: Option<String>,
    pub mounted_pin: Option<String>,
    pub heartbeats: Option<Heartbeats>,
    pub heartbeats_digest: Option<String>,
    pub server_tls: Option<Pair>,
    /// The CA of the operator, and the agent's own certificate and key.
    pub agent_tls: Option<Pair>,
}

impl Inbox {
    /// A configuration or pin whose object was deleted stays in force: that must not stop logins.
    pub fn read_again(&self, paths: &Paths, pod: &str) -> Self {
        let text = |name: &str| fs::read_to_string(paths.inbox.join(name)).ok();
        let roster = text(layout::ROSTER_FILE);
        let heartbeats = text(layout::HEARTBEAT_FILE);
        let pin = text(layout::PIN_FILE);
        let config =
            text(&layout::config_file(pod)).zip(roster.as_ref().and_then(|json| serde_json::from_str(json).ok()));
        Self {
            config: config.map(|(settings, roster)| Config::new(pod, settings, roster)).or_else(|| self.config.clone()),
            roster_digest: roster.map(|json| digest([json])),
            pin: pin.clone().or_else(|| self.pin.clone()).filter(|pin| !pin.is_empty()),
            mounted_pin: pin.filter(|pin| !pin.is_empty()),
            heartbeats: heartbeats.as_ref().and_then(|json| serde_json::from_str(json).ok()),
            heartbeats_digest: heartbeats.map(|json| digest([json])),
            server_tls: Pair::read(&paths.tls, "tls.crt", "tls.key"),
            agent_tls: Pair::read(&paths.inbox, layout::AGENT_CA_FILE, layout::AGENT_IDENTITY_FILE),
        }
    }

    /// What the roster says of a pod.
    pub fn entry(&self, pod: &str) -> Option<&Entry> {
        self.config.as_ref()?.roster.entry(pod)
    }
}

/// Two PEM files that belong together.
#[derive(Clone, PartialEq, Eq)]
pub struct Pair {
    pub public: Vec<u8>,
    pub private: Vec<u8>,
}

impl Pair {
    fn read(directory: &Path, public: &str, private: &str) -> Option<Self> {
        Some(Self { public: fs::read(directory.join(public)).ok()?, private: fs::read(directory.join(private)).ok()? })
    }

    pub fn digest(&self) -> String {
        digest([&self.public, &self.private])
    }

    /// The leaf of a chain and its key, if the two match.
    pub fn leaf(&self) -> Result<Certificate, kaniward_certs::Error> {
        Ok(Identity::from_pem(&self.public, &self.private)?.leaf)
    }

    /// The agent's listener, from a CA and an identity.
    pub fn listener(&self) -> Result<ServerConfig, kaniward_certs::Error> {
        tls::mutual_server(
            &Identity::from_pem(&self.private, &self.private)?,
            &Certificate::all_from_pem(&self.public)?,
        )
    }
}
