//! What the command line tells an agent.

use std::{net::IpAddr, path::PathBuf};

use kaniward_api::layout::Paths;

/// How to run one agent.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The name of the pod.
    pub pod: String,
    /// Where the volumes are.
    pub paths: Paths,
    /// The server program.
    pub kanidmd: PathBuf,
    /// The address to listen on; every one if absent.
    pub listen_address: Option<IpAddr>,
    /// The port for orders.
    pub agent_port: u16,
    /// The port for probes.
    pub probe_port: u16,
}
