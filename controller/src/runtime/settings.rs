//! The settings that every controller shares.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use kaniward_api::kanidm::IpFamily;
use kaniward_index::Scope;

use super::{crds::PendingCrds, images::Images};

/// What the controllers need to know about their installation.
#[derive(Clone, Debug)]
pub struct Settings {
    /// Kaniward's own namespace.
    pub namespace: String,
    /// The namespaces that it works in.
    pub scope: Scope,
    /// What [`crate::install_crds`] has left to be done.
    pub pending_crds: Arc<Mutex<PendingCrds>>,
    /// Whether the platform gives each pod its user, and refuses one that names another.
    pub platform_assigns_users: bool,
    /// The cluster's address family, for a Kanidm that names none.
    pub ip_family: IpFamily,
    /// The image that carries the agent: Kaniward's own.
    pub agent_image: String,
    /// When to pull it.
    pub agent_image_pull_policy: Option<String>,
    /// The DNS domain of the cluster.
    pub cluster_domain: String,
    /// How often a settled Kanidm is looked at. No watch tells us what happens inside its servers.
    pub kanidm_resync: Duration,
    /// How often every directory is read again.
    pub identity_resync: Duration,
    /// How many identities there is memory for.
    pub max_identities: usize,
    /// How long after its deletion an identity gets its entry back unasked.
    pub revive_window: Duration,
    /// Whether an external Kanidm may be at a loopback, link-local or private address.
    pub allow_private_external_hosts: bool,
    /// Where logos come from.
    pub images: Images,
}
