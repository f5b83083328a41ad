//! The controllers, which run in the replica that holds the Lease.
//!
//! Each module uses only those below it:
//!
//! ```text
//! kaniop             the takeover; the others know only that some operator ran before
//! repository         repositories, their schedules, and records of their backups
//! radius             RADIUS servers
//! polling            the controller that those two share
//! backup, restore    on top of `operation`, which has what they share
//! kanidm             the servers
//! identity           persons, groups, OAuth2 clients and service accounts
//! connection         the way into one directory
//! runtime            the Lease, the way to the API server, conditions, retries and finalizers
//! ```

mod backup;
mod connection;
mod identity;
mod kanidm;
mod kaniop;
mod operation;
mod polling;
mod radius;
mod repository;
mod restore;
mod runtime;
#[cfg(test)]
mod testing;

use std::sync::Arc;

use kaniward_index::Index;
use kube::{Client, runtime::reflector::store::Writer};
use tokio_util::sync::CancellationToken;

pub use kanidm::preview::{Impact, preview};
pub use kaniop::{assessment, install_crds};
pub use runtime::{Error, Settings, crds::PendingCrds, images::Images, lease::Election};

use kaniop::{KaniopIdentities, KaniopOperator, KaniopServers};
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
    let term = |leadership| {
        let kube = Kube::new(client.clone(), settings.scope.clone(), leadership, &replica);
        let kaniop = KaniopOperator::new(client.clone(), kube.clone(), index.clone(), settings.clone());
        lead(kube, settings.clone(), index.clone(), Arc::new(kaniop))
    };
    election.run(term, stop).await
}

/// One term as the leader. It ends only if a controller does.
async fn lead(kube: Kube, settings: Settings, index: Index, kaniop: Arc<KaniopOperator>) {
    let prior_owner = Arc::new(KaniopIdentities { backups: kube.namespaced(&settings.namespace) });
    let identities =
        identity::Controller::new(kube.clone(), settings.clone(), index.clone(), kaniop.clone(), prior_owner);
    let cordons = Writer::default();
    let context = Arc::new(kanidm::Context {
        kube,
        settings,
        index,
        identities: identities.clone(),
        other_operator: kaniop.clone(),
        cordons: cordons.as_reader(),
        cluster_id: tokio::sync::OnceCell::new(),
    });
    tokio::select! {
        () = Box::pin(kanidm::run(context.clone(), Box::new(KaniopServers), cordons)) => {}
        () = Box::pin(operation::run::<backup::Backups>(context.clone())) => {}
        () = Box::pin(operation::run::<restore::Restores>(context.clone())) => {}
        () = Box::pin(repository::run(context.clone())) => {}
        () = Box::pin(polling::run::<radius::RadiusServers>(context)) => {}
        () = Box::pin(kaniop.tidy_up()) => {}
        () = Box::pin(identities.run()) => {}
    }
}
