//! One run of `kanidmd`.

use std::{io, net::SocketAddr, process::ExitStatus, time::Duration};

use futures::future::join_all;
use kaniward_api::{
    layout::Paths,
    version::{Minor, RELOAD_NEEDS_DNS_SINCE},
};
use kaniward_certs::Certificate;
use kaniward_client::{
    agent::{Account, Database},
    kanidm::Server,
    socket::AdminSocket,
};
use rustix::process::{Pid, Signal, kill_process};
use secrecy::ExposeSecret;
use tokio::{
    net::lookup_host,
    process::Child,
    time::{sleep, timeout},
};
use tracing::{info, warn};

use crate::{
    config::{self, Config, Mode},
    kanidmd::Kanidmd,
    settings::Settings,
    tls::{PemFiles, RecentCertificates, ServerTls},
    volume::write_atomically,
    watchdog,
};

/// How long the server gets to stop before it is killed. It must fit into the pod's grace period of 30 s.
const STOP_TIMEOUT: Duration = Duration::from_secs(10);
/// Kanidm never finishes stopping while a supplier's name does not resolve, so it then gets only this long.
const UNRESOLVED_STOP_TIMEOUT: Duration = Duration::from_secs(2);
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);
const OWNER_READ_ONLY: u32 = 0o400;

/// Why the server is not running.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("cannot run {0}: {1}. Is this a Kanidm server image?")]
    Run(String, io::Error),
    #[error(transparent)]
    Config(#[from] config::Error),
    #[error("cannot write the server's files: {0}")]
    Stage(io::Error),
    #[error("cannot prepare the data volume: {0}")]
    PrepareVolume(io::Error),
    #[error(transparent)]
    Client(#[from] kaniward_client::Error),
}

/// A running server.
pub struct Process {
    child: Child,
    address: SocketAddr,
    pub https: Server,
    pub socket: AdminSocket,
    pub mode: Mode,
    pub config_digest: String,
    pub domain_name: String,
    pub version: String,
    /// Its replication certificate, once it has answered.
    pub identity: Option<Certificate>,
    /// The certificates that it may be presenting. Kanidm does not confirm a reload, so the previous one stays
    /// possible.
    pub certificates: RecentCertificates,
    tls: PemFiles,
    /// The TLS Secret has a newer certificate, and a reload is not safe. See [`Self::peer_that_blocks_reload`].
    pub stale_certificate: bool,
    suppliers: Vec<String>,
    /// What the last examination found.
    last_found: Option<Database>,
}

impl Process {
    /// The version of the server program, such as `1.10.5`.
    pub async fn version(settings: &Settings) -> Result<String, StartError> {
        Kanidmd::of_server(settings).version().await.map_err(|error| cannot_run(settings, error))
    }

    pub fn start(
        settings: &Settings,
        config: &Config,
        mode: Mode,
        tls: &ServerTls,
        version: String,
    ) -> Result<Self, StartError> {
        let paths = &settings.paths;
        let endpoint = config.endpoint()?;
        let mut certificates = RecentCertificates::default();
        certificates.push(tls.leaf.clone());
        let https = Server::new(endpoint.local_address(), certificates.as_slice())?;
        write_atomically(&paths.config(), config.render(&mode)?.as_bytes(), OWNER_READ_ONLY)
            .map_err(StartError::Stage)?;
        stage_tls(paths, &tls.files).map_err(StartError::Stage)?;

        let child = Kanidmd::of_server(settings)
            .command()
            .arg("server")
            .spawn()
            .map_err(|error| cannot_run(settings, error))?;
        info!(version, "started the server");
        Ok(Self {
            child,
            address: endpoint.local_address(),
            https,
            socket: AdminSocket(paths.socket()),
            suppliers: config.suppliers(&mode),
            mode,
            config_digest: config.digest.clone(),
            domain_name: endpoint.domain,
            version,
            identity: None,
            certificates,
            tls: tls.files.clone(),
            stale_certificate: false,
            last_found: None,
        })
    }

    /// Asks the server what it holds.
    pub async fn examine(&mut self) -> Result<Database, kaniward_client::Error> {
        let domain = self.socket.domain().await?;
        if self.identity.is_none() {
            self.identity = Some(self.socket.replication_certificate().await?);
        }
        // A password cannot be unset, so once one is found a ping is enough. Asking each time would fill Kanidm's log.
        let holds_data =
            if self.last_found.as_ref().is_some_and(|last| last.holds_data && last.domain_uuid == domain.uuid) {
                self.https.ping().await.map(|()| true)?
            } else {
                self.https.has_credential(Account::IdmAdmin.name()).await?
            };
        Ok(self.last_found.insert(Database { domain_uuid: domain.uuid, domain_name: domain.name, holds_data }).clone())
    }

    pub fn presents(&self, tls: &ServerTls) -> bool {
        self.tls == tls.files
    }

    /// A supplier whose name does not resolve. Kanidm's reload waits for the replication task of each supplier, and
    /// that one's would never end.
    pub async fn peer_that_blocks_reload(&self) -> Option<String> {
        if Minor::parse(&self.version).is_some_and(|minor| minor < RELOAD_NEEDS_DNS_SINCE) {
            return None;
        }
        first_unresolved(&self.suppliers).await
    }

    /// Makes the server present `tls`.
    pub async fn present(&mut self, paths: &Paths, tls: &ServerTls) -> Result<(), StartError> {
        stage_tls(paths, &tls.files).map_err(StartError::Stage)?;
        self.socket.reload().await?;
        self.certificates.push(tls.leaf.clone());
        self.https = Server::new(self.address, self.certificates.as_slice())?;
        self.tls = tls.files.clone();
        info!(not_after = %tls.leaf.not_after, "reloaded the TLS certificate");
        Ok(())
    }

    pub fn is_alive(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    pub async fn exited(&mut self) -> io::Result<ExitStatus> {
        self.child.wait().await
    }

    pub fn id(&self) -> Option<u32> {
        self.child.id()
    }

    /// Returns only when the process is gone, so that its files can be moved.
    pub async fn stop(mut self) -> io::Result<()> {
        let suppliers = std::mem::take(&mut self.suppliers);
        let deadline = async {
            let cannot_finish = first_unresolved(&suppliers).await.is_some();
            sleep(if cannot_finish { UNRESOLVED_STOP_TIMEOUT } else { STOP_TIMEOUT }).await;
        };
        self.terminate(deadline).await
    }

    /// Stops the server once it has finished what it is doing, however long that takes. Kanidm does not exit before a
    /// refresh that is under way has been committed or has failed.
    pub async fn stop_when_done(self) -> io::Result<()> {
        let deadline = watchdog::stalled(self.id());
        self.terminate(deadline).await
    }

    async fn terminate(mut self, deadline: impl Future<Output = ()>) -> io::Result<()> {
        if let Some(pid) = self.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
            kill_process(pid, Signal::TERM)?;
        }
        tokio::select! {
            status = self.child.wait() => return status.map(drop),
            () = deadline => {}
        }
        warn!("the server did not stop in time; killing it");
        self.child.kill().await
    }
}

async fn first_unresolved(addresses: &[String]) -> Option<String> {
    let lookups = addresses.iter().map(|address| timeout(LOOKUP_TIMEOUT, lookup_host(address)));
    let mut outcomes = addresses.iter().zip(join_all(lookups).await);
    outcomes.find(|(_, outcome)| !matches!(outcome, Ok(Ok(_)))).map(|(address, _)| address.clone())
}

fn cannot_run(settings: &Settings, error: io::Error) -> StartError {
    StartError::Run(settings.kanidmd.display().to_string(), error)
}

/// Copies the chain and the key for the server, so that it never sees a Secret that is half updated, bad or deleted.
fn stage_tls(paths: &Paths, files: &PemFiles) -> io::Result<()> {
    write_atomically(&paths.served_chain(), &files.public, OWNER_READ_ONLY)?;
    write_atomically(&paths.served_key(), files.private.expose_secret(), OWNER_READ_ONLY)
}
