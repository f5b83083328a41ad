//! The reconcilers, the Lease and the installation of the CRDs.

mod caller;
mod conditions;
mod crds;
#[cfg(test)]
mod hostile;
mod identity;
mod images;
mod kanidm;
mod kube_api;
mod lease;
#[cfg(test)]
mod released;
mod rival;
mod secrets;
mod setback;

use std::{
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use futures::{FutureExt, future};
use kaniward_index::Index;
use kube::Client;
use tokio_util::sync::CancellationToken;

pub use crds::install_crds;
pub use images::Images;
pub use lease::Election;

/// What the controllers need to know about their installation.
#[derive(Clone, Debug)]
pub struct Settings {
    /// Kaniward's own namespace.
    pub namespace: String,
    /// Whether [`install_crds`] left some of Kaniop's in place.
    pub owes_crds: bool,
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
    /// How long after its deletion an identity gets its entry back unasked.
    pub revive_window: Duration,
    /// Where logos come from.
    pub images: Images,
}

/// A step that failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The API server said no.
    #[error("{}", .0.message)]
    Rejected(Box<kube::core::Status>),
    /// The API server could not be asked.
    #[error("the API server did not answer: {0}")]
    Unreachable(String),
    /// This replica no longer leads, so it must not write.
    #[error("this replica is no longer the leader")]
    NotLeader,
    /// Kanidm or an agent could not do what was asked.
    #[error(transparent)]
    Kanidm(#[from] kaniward_client::Error),
    /// A certificate could not be made or read.
    #[error(transparent)]
    Certificates(#[from] kaniward_certs::Error),
    /// An object did not have the expected form.
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    /// Something is not as the step needs it to be.
    #[error("{0}")]
    Precondition(String),
    /// The controllers ended by themselves, which they never should.
    #[error("the controllers stopped")]
    Stopped,
}

impl Error {
    fn code(&self) -> Option<u16> {
        match self {
            Self::Rejected(status) => Some(status.code),
            _ => None,
        }
    }
}

/// Runs the controllers whenever this replica leads, until `stop`.
pub async fn run(
    client: Client,
    election: Election,
    index: Index,
    settings: Settings,
    stop: CancellationToken,
) -> Result<(), Error> {
    let identity = election.identity.clone();
    let lead = |leadership| {
        let kube = kube_api::Kube::new(client.clone(), leadership, &identity);
        let hub = identity::Hub::new(kube.clone(), settings.clone(), index.clone());
        let kanidms = kanidm::run(kube, settings.clone(), hub.clone());
        let identities = hub.run();
        future::select(Box::pin(kanidms), Box::pin(identities)).map(drop)
    };
    election.run(lead, stop).await
}

/// A panic elsewhere ends the process, so there is no need to spread it.
fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
