//! The reconcilers, the Lease and the installation of the CRDs.

mod connection;
mod identity;
mod kanidm;
mod kaniop;
mod runtime;
#[cfg(test)]
mod testing;

use std::sync::Arc;

use futures::{FutureExt, future};
use kaniward_index::Index;
use kube::Client;
use tokio_util::sync::CancellationToken;

pub use runtime::{Error, Settings, crds::install_crds, images::Images, lease::Election};

use kaniop::{KaniopIdentities, KaniopOperator};
use runtime::kube::Kube;

/// Runs the controllers whenever this replica leads, until `stop`.
pub async fn run(
    client: Client,
    election: Election,
    index: Index,
    settings: Settings,
    stop: CancellationToken,
) -> Result<(), Error> {
    let replica = election.identity.clone();
    let lead = |leadership| {
        let kube = Kube::new(client.clone(), leadership, &replica);
        let kaniop = Arc::new(KaniopOperator::new(client.clone(), index.clone(), &settings));
        let prior_owner = Arc::new(KaniopIdentities { backups: kube.namespaced(&settings.namespace) });
        let hub = identity::Hub::new(kube.clone(), settings.clone(), index.clone(), kaniop.clone(), prior_owner);
        let kanidms = kanidm::run(kube, settings.clone(), hub.clone(), kaniop);
        future::select(Box::pin(kanidms), Box::pin(hub.run())).map(drop)
    };
    election.run(lead, stop).await
}
