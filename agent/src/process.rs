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
use tokio::{
    net::lookup_host,
    process::Child,
    time::{sleep, timeout},
};
use tracing::{info, warn};

use crate::{
    Settings,
    config::{self, Config, Mode},
    inbox::Pair,
    kanidmd::Kanidmd,
    volume::write_whole,
};

/// Inside the pod's grace period of 30 s.
const STOP_TIMEOUT: Duration = Duration::from_secs(10);
/// Kanidm never finishes stopping while a supplier's name does not resolve, so it then gets only this long.
const HOPELESS_STOP_TIMEOUT: Duration = Duration::from_secs(2);
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);
const PRIVATE: u32 = 0o400;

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

/// A TLS pair that is known to be usable.
#[derive(Clone)]
pub struct ServerTls {
    pub pair: Pair,
    pub leaf: Certificate,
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
    /// What it may be presenting, newest last: a reload is not confirmed.
    pub certificates: Vec<Certificate>,
    tls: Pair,
    /// It should present another certificate, and cannot safely be told to.
    pub stale_certificate: bool,
    suppliers: Vec<String>,
    /// What the last examination found.
    known: Option<Database>,
}

impl Process {
    /// The version of the server program, such as `1.10.5`.
    pub async fn version(settings: &Settings) -> Result<String, StartError> {
        kanidmd(settings).version().await.map_err(|error| cannot_run(settings, error))
    }

    pub fn start(
        settings: &Settings,
        config: &Config,
        mode: Mode,
        tls: &ServerTls,
        version: String,
    ) -> Result<Self, StartError> {
        let paths = &settings.paths;
        let known = config.known()?;
        let certificates = vec![tls.leaf.clone()];
        let https = Server::new(known.local_address(), &certificates)?;
        write_whole(&paths.config(), config.render(&mode)?.as_bytes(), PRIVATE).map_err(StartError::Stage)?;
        stage_tls(paths, &tls.pair).map_err(StartError::Stage)?;

        let child = kanidmd(settings).command().arg("server").spawn().map_err(|error| cannot_run(settings, error))?;
        info!(version, "started the server");
        Ok(Self {
            child,
            address: known.local_address(),
            https,
            socket: AdminSocket(paths.socket()),
            suppliers: config.suppliers(&mode),
            mode,
            config_digest: config.digest.clone(),
            domain_name: known.domain,
            version,
            identity: None,
            certificates,
            tls: tls.pair.clone(),
            stale_certificate: false,
            known: None,
        })
    }

    /// Asks the server what it holds.
    pub async fn examine(&mut self) -> Result<Database, kaniward_client::Error> {
        let domain = self.socket.domain().await?;
        if self.identity.is_none() {
            self.identity = Some(self.socket.replication_certificate().await?);
        }
        // A password cannot be unset, and asking fills Kanidm's log.
        let holds_data =
            if self.known.as_ref().is_some_and(|known| known.holds_data && known.domain_uuid == domain.uuid) {
                self.https.ping().await.map(|()| true)?
            } else {
                self.https.has_credential(Account::IdmAdmin.name()).await?
            };
        Ok(self.known.insert(Database { domain_uuid: domain.uuid, domain_name: domain.name, holds_data }).clone())
    }

    pub fn presents(&self, tls: &ServerTls) -> bool {
        self.tls == tls.pair
    }

    /// A reload waits for the task of each supplier, and one whose name does not resolve never ends.
    pub async fn peer_that_blocks_reload(&self) -> Option<String> {
        if Minor::parse(&self.version).is_some_and(|minor| minor < RELOAD_NEEDS_DNS_SINCE) {
            return None;
        }
        first_unresolved(&self.suppliers).await
    }

    /// Makes the server present `tls`.
    pub async fn present(&mut self, paths: &Paths, tls: &ServerTls) -> Result<(), StartError> {
        stage_tls(paths, &tls.pair).map_err(StartError::Stage)?;
        self.socket.reload().await?;
        self.certificates = self.certificates.pop().into_iter().chain([tls.leaf.clone()]).collect();
        self.https = Server::new(self.address, &self.certificates)?;
        self.tls = tls.pair.clone();
        info!(not_after = %tls.leaf.not_after, "reloaded the TLS certificate");
        Ok(())
    }

    pub fn is_alive(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    pub async fn exited(&mut self) -> io::Result<ExitStatus> {
        self.child.wait().await
    }

    /// Returns only when the process is gone, so that its files can be moved.
    pub async fn stop(mut self) -> io::Result<()> {
        if let Some(pid) = self.child.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
            kill_process(pid, Signal::TERM)?;
        }
        let patience = async {
            let is_hopeless = first_unresolved(&self.suppliers).await.is_some();
            sleep(if is_hopeless { HOPELESS_STOP_TIMEOUT } else { STOP_TIMEOUT }).await;
        };
        tokio::select! {
            status = self.child.wait() => return status.map(drop),
            () = patience => {}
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

fn kanidmd(settings: &Settings) -> Kanidmd<'_> {
    Kanidmd { program: &settings.kanidmd, config: settings.paths.config() }
}

/// The server reads copies, so that it never sees a half-updated, bad or deleted Secret.
fn stage_tls(paths: &Paths, pair: &Pair) -> io::Result<()> {
    write_whole(&paths.served_chain(), &pair.public, PRIVATE)?;
    write_whole(&paths.served_key(), &pair.private, PRIVATE)
}
