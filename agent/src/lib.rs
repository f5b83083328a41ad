//! The supervisor inside each Kanidm pod.
//!
//! It runs `kanidmd` as its child, decides whether the pod is Ready, and takes a few fixed orders from the controller
//! over mutual TLS. All that it needs is mounted, so it works with the operator down, and it never writes into Kanidm's
//! database.
//!
//! Start reading at `supervisor`: it is the one task that changes anything. `routes` passes requests to it, and answers
//! from the `view` that it publishes. `task` is a separate entry point, for the Jobs of backups, restores and repositories.

mod backoff;
mod backup;
mod backup_folder;
mod config;
mod disk;
mod heartbeats;
mod indexes;
mod kanidmd;
mod launch;
mod mounted;
mod process;
pub mod readiness;
mod replication;
mod request;
mod routes;
mod settings;
mod supervisor;
mod task;
mod tls;
mod view;
mod volume;
mod volume_state;
mod watchdog;

use std::io;

use kaniward_server::{bind, probes, serve_http, serve_https};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

pub use launch::{Launch, Options, install};
use settings::Settings;
use supervisor::Supervisor;
pub use task::{perform, work_on_repository};

/// Supervises the server until `stop`, and then stops it.
async fn run(settings: Settings, stop: CancellationToken) -> io::Result<()> {
    let order_listener = bind(settings.listen_address, settings.agent_port).await?;
    let probe_listener = bind(settings.listen_address, settings.probe_port).await?;
    let (order_sender, order_receiver) = mpsc::channel(1);
    let paths = settings.paths.clone();
    let (supervisor, view) = Supervisor::new(settings);

    let live = view.clone();
    let ready = view.clone();
    let tls = view.clone();
    let probes = probes(move || live.borrow().liveness(), move || ready.borrow().readiness());
    let orders = routes::routes(view, order_sender, &paths);
    tokio::join!(
        Box::pin(supervisor.run(order_receiver, stop.clone())),
        serve_http(probe_listener, probes, stop.clone()),
        serve_https(order_listener, || tls.borrow().tls.clone(), orders, stop),
    );
    Ok(())
}
