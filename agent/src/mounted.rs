//! What the kubelet has mounted for the agent. Any of it may be absent, or change at any time.

use std::fs;

use kaniward_api::layout::{self, Paths};
use kaniward_certs::digest;
use kaniward_client::heartbeat::Heartbeats;

use crate::{config::Config, tls::PemFiles};

/// The mounted files at one moment.
#[derive(Default)]
pub struct MountedFiles {
    pub config: Option<Config>,
    pub roster_digest: Option<String>,
    /// The pin in force: the mounted one, or the last that was seen if its file has gone.
    pub pin: Option<String>,
    pub mounted_pin: Option<String>,
    pub heartbeats: Option<Heartbeats>,
    pub heartbeats_digest: Option<String>,
    pub server_tls: Option<PemFiles>,
    /// The CA of the operator, and the agent's own certificate and key.
    pub agent_tls: Option<PemFiles>,
}

impl MountedFiles {
    /// Reads every file again. If the configuration or the pin has gone, the last one stays in force, because deleting
    /// a ConfigMap or a Secret must not stop logins.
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
            server_tls: PemFiles::read(&paths.tls, "tls.crt", "tls.key"),
            agent_tls: PemFiles::read(&paths.inbox, layout::AGENT_CA_FILE, layout::AGENT_IDENTITY_FILE),
        }
    }
}
