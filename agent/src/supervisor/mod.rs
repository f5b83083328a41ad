//! The one task that owns the server: it starts it, examines it, and carries out orders.

mod backups;
mod certificates;
mod orders;
mod peers;
mod view;

use std::{io, process::ExitStatus, sync::Arc, time::Duration};

use jiff::Timestamp;
use kaniward_client::agent::Database;
use kaniward_server::Health;
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, sleep},
};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

pub use orders::Refusal;
pub use view::View;

use crate::{
    Settings,
    config::Mode,
    inbox::Inbox,
    indexes,
    process::{Process, ServerTls, StartError},
    provenance::{Place, Provenance},
    readiness,
    routes::Envelope,
    volume,
};

/// How often the mounted files are read.
const TICK: Duration = Duration::from_millis(250);
/// How often a server that answers is examined. Each time adds lines to its log.
const EXAMINATION_PERIOD: Duration = Duration::from_secs(5);
const MAX_DELAY: Duration = Duration::from_secs(30);
/// How long the kubelet and the Service take to notice that the pod is unready.
const DRAIN_TIME: Duration = Duration::from_secs(3);

/// Failures in a row, and when the next attempt is due.
#[derive(Default)]
struct Backoff {
    failures: u32,
    until: Option<Instant>,
}

impl Backoff {
    fn fail(&mut self, first_delay: Duration) {
        self.until = Some(Instant::now() + MAX_DELAY.min(first_delay * 2_u32.pow(self.failures.min(8))));
        self.failures = self.failures.saturating_add(1);
    }

    fn is_over(&self) -> bool {
        self.until.is_none_or(|until| Instant::now() >= until)
    }
}

pub struct Supervisor {
    settings: Settings,
    view: watch::Sender<View>,
    inbox: Inbox,
    provenance: Provenance,
    /// The last usable certificate, or why there has been none.
    server_tls: Result<ServerTls, String>,
    process: Option<Process>,
    /// What the server holds, or why that is not known.
    database: Result<Database, String>,
    last_answer: Option<Instant>,
    starts: Backoff,
    peers: peers::Peers,
    backups: backups::Backups,
    certificates: certificates::Certificates,
    /// Why the last order failed, and when another may be tried.
    last_failure: (String, Backoff),
    /// When a Ready server was last stopped, if it has not been Ready since.
    interrupted: Option<Instant>,
}

impl Supervisor {
    pub fn new(settings: Settings) -> (Self, watch::Receiver<View>) {
        let starting = "the agent is starting".to_owned();
        let (view, receiver) = watch::channel(View::unready(&starting));
        let supervisor = Self {
            provenance: Provenance::load(&settings.paths),
            settings,
            view,
            inbox: Inbox::default(),
            server_tls: Err("waiting for tls.crt and tls.key from the TLS Secret".to_owned()),
            process: None,
            database: Err(starting),
            last_answer: None,
            starts: Backoff::default(),
            peers: peers::Peers::default(),
            backups: backups::Backups::default(),
            certificates: certificates::Certificates::default(),
            last_failure: Default::default(),
            interrupted: None,
        };
        (supervisor, receiver)
    }

    pub async fn run(mut self, mut orders: mpsc::Receiver<Envelope>, stop: CancellationToken) {
        while !stop.is_cancelled() {
            self.tend().await;
            tokio::select! {
                () = stop.cancelled() => {}
                () = sleep(TICK) => {}
                status = exit_of(&mut self.process) => {
                    let status = status.map_or_else(|error| error.to_string(), |status| status.to_string());
                    self.note_failure(format!("the server ended ({status}); the pod's log has the reason"));
                }
                Some(envelope) = orders.recv() => self.open(envelope).await,
            }
        }
        if self.withdraw("the pod is stopping") {
            self.drain().await;
            self.bid_farewell().await;
        }
        if let Err(error) = self.stop_server("the pod is stopping").await {
            warn!(%error, "cannot stop the server");
        }
    }

    async fn open(&mut self, envelope: Envelope) {
        match envelope {
            // An order whose caller has given up may be stale, and nobody would store its result.
            Envelope::Order(_, reply) if reply.is_closed() => {}
            Envelope::Order(order, reply) => {
                let outcome = self.carry_out(order).await;
                self.publish();
                reply.send(outcome).ok();
            }
            Envelope::Export(domain_uuid, reply) => {
                let outcome = async {
                    self.health().map_err(Refusal::Stale)?;
                    self.export(&domain_uuid).await
                };
                reply.send(outcome.await).ok();
            }
        }
    }

    async fn tend(&mut self) {
        self.read_inbox();
        let mode = self.mode();
        if self.process.as_ref().is_some_and(|process| process.mode != mode)
            && let Err(error) = self.stop_server("the server is restarting").await
        {
            warn!(%error, "cannot stop the server");
        }
        if self.process.is_none() && self.starts.is_over() {
            self.start_server(mode).await;
        }
        if self.database.is_err() || self.last_answer.is_none_or(|last| last.elapsed() >= EXAMINATION_PERIOD) {
            self.examine().await;
        }
        self.renew_served_certificate().await;
        self.watch_peers().await;
        self.publish();
        self.keep_schedule().await;
    }

    fn epoch(&self) -> Option<&String> {
        self.inbox.config.as_ref()?.roster.epoch.as_ref()
    }

    fn is_superseded(&self) -> bool {
        let record = &self.provenance.record;
        !record.empty && self.epoch().is_some_and(|epoch| *epoch != record.epoch)
    }

    /// Why it must be kept from clients and peers. A restore that is withdrawn leaves no trace.
    fn suspicion(&self) -> Option<&str> {
        self.provenance
            .record
            .suspicion
            .as_deref()
            .or(self.is_superseded().then_some("its data is from before a restore"))
    }

    fn join_epoch(&mut self) {
        if let Some(epoch) = self.epoch().cloned() {
            self.provenance.change(|record| record.epoch = epoch);
        }
    }

    fn mode(&self) -> Mode {
        if self.suspicion().is_some() {
            Mode::Isolated
        } else if self.inbox.entry(&self.settings.pod).is_some_and(|entry| entry.leaving) {
            Mode::Leaving
        } else {
            Mode::Serving
        }
    }

    fn health(&self) -> Health {
        let database = self.database.as_ref().map_err(String::clone)?;
        readiness::judge(database, self.inbox.pin.as_deref(), self.suspicion())?;
        if self.mode() == Mode::Leaving {
            return Err("it is leaving the cluster".to_owned());
        }
        self.peers.watch.health()
    }

    fn read_inbox(&mut self) {
        let inbox = self.inbox.read_again(&self.settings.paths, &self.settings.pod);
        if let Some(pair) = inbox.server_tls.as_ref().filter(|_| inbox.server_tls != self.inbox.server_tls) {
            match (pair.leaf(), &self.server_tls) {
                (Ok(leaf), _) => {
                    self.certificates.note(leaf.clone());
                    self.server_tls = Ok(ServerTls { pair: pair.clone(), leaf });
                }
                (Err(error), Ok(_)) => {
                    warn!(%error, "the TLS Secret is unusable; keeping the last good certificate");
                }
                (Err(error), Err(_)) => self.server_tls = Err(format!("the TLS Secret is unusable: {error}")),
            }
        }
        if let Some(pair) = inbox.agent_tls.as_ref().filter(|_| inbox.agent_tls != self.inbox.agent_tls) {
            match pair.listener() {
                Ok(listener) => self.view.send_modify(|view| view.tls = Some(Arc::new(listener))),
                Err(error) => warn!(%error, "the agent's certificates are unusable"),
            }
        }
        self.inbox = inbox;

        if let Some(config) = &self.inbox.config {
            let claim = self.inbox.entry(&self.settings.pod).and_then(|entry| entry.claim.clone());
            let has_peers = config.roster.nodes.len() > 1 || !config.links.is_empty();
            self.provenance.verify(Place::observe(&self.settings.paths, &self.settings.pod, claim), has_peers);
        }
        // Whatever is put there from now on belongs to this epoch.
        if self.provenance.record.empty {
            self.join_epoch();
        }
    }

    async fn start_server(&mut self, mode: Mode) {
        let (config, tls) = match (&self.inbox.config, &self.server_tls) {
            (Some(config), Ok(tls)) => (config, tls),
            (None, _) => return self.database = Err("waiting for the server's configuration".to_owned()),
            (_, Err(reason)) => return self.database = Err(reason.clone()),
        };
        let start = async {
            let version = Process::version(&self.settings).await?;
            let prepare = || {
                // Only the order that began a refresh may leave it unfinished.
                if !matches!(mode, Mode::Refreshing(_)) {
                    volume::undo_refresh(&self.settings.paths)?;
                }
                volume::prepare_for(&version, self.provenance.record.empty, &self.settings.paths, Timestamp::now())
            };
            tokio::task::block_in_place(prepare).map_err(StartError::PrepareVolume)?;
            indexes::ensure(&self.settings, &config.known()?.domain, &version).await;
            Process::start(&self.settings, config, mode, tls, version)
        };
        match start.await {
            Ok(process) => {
                self.process = Some(process);
                self.peers.start_over();
                // After a failure, its cause is worth more than the news of another attempt.
                if self.starts.failures == 0 {
                    self.database = Err("the server is starting".to_owned());
                }
            }
            Err(error) => self.note_failure(error.to_string()),
        }
    }

    /// Makes the pod unready. Returns whether it was Ready.
    fn withdraw(&mut self, reason: &str) -> bool {
        let was_ready = self.view.borrow().readiness().is_ok();
        if was_ready && self.provenance.record.suspicion.is_none() {
            self.interrupted = Some(Instant::now());
            self.provenance.change(|record| record.last_served = Some(Timestamp::now()));
        }
        self.database = Err(reason.to_owned());
        self.last_answer = None;
        self.publish();
        was_ready
    }

    /// Serves on while clients move to another server, if there is one.
    async fn drain(&self) {
        if self.peers.watch.has_company {
            sleep(DRAIN_TIME).await;
        }
    }

    async fn stop_server(&mut self, reason: &str) -> io::Result<()> {
        if self.withdraw(reason) {
            self.drain().await;
        }
        match self.process.take() {
            Some(process) => process.stop().await,
            None => Ok(()),
        }
    }

    fn note_failure(&mut self, reason: String) {
        self.process = None;
        self.database = Err(reason);
        self.last_answer = None;
        self.starts.fail(TICK);
    }

    async fn examine(&mut self) {
        let Some(process) = &mut self.process else {
            return;
        };
        match process.examine().await {
            Ok(database) => {
                let is_empty = !database.holds_data;
                let is_final = !matches!(process.mode, Mode::Refreshing(_));
                self.database = Ok(database);
                self.last_answer = Some(Instant::now());
                self.starts = Backoff::default();
                let served = self.health().ok().map(|()| Timestamp::now());
                if is_final {
                    self.provenance.change(|record| {
                        record.empty = is_empty;
                        record.last_served = served.or(record.last_served);
                    });
                }
            }
            Err(error) if self.last_answer.is_some() => {
                self.database = Err(format!("the server does not answer: {error}"));
            }
            Err(_) => {}
        }
    }

    fn publish(&mut self) {
        let report = self.report();
        if report.unready.is_none() {
            self.interrupted = None;
        }
        self.view.send_modify(|view| {
            match &report.unready {
                unchanged if *unchanged == view.report.unready => {}
                Some(reason) => info!(reason, "not ready"),
                None => info!("ready"),
            }
            view.report = report;
            view.last_answer = self.last_answer;
        });
    }
}

async fn exit_of(process: &mut Option<Process>) -> io::Result<ExitStatus> {
    match process {
        Some(process) => process.exited().await,
        None => std::future::pending().await,
    }
}
