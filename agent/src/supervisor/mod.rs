//! The one task that owns the server: it starts it, examines it, and carries out orders.
//!
//! This file has the loop. Each file beside it adds one concern to [`Supervisor`], and `state` has their plain data.

mod backups;
mod certificates;
mod orders;
mod peers;
mod refresh;
mod report;
mod restore;
mod state;

use std::{fs, io, process::ExitStatus, sync::Arc, time::Duration};

use jiff::Timestamp;
use kaniward_client::{agent::Database, roster::Entry};
use kaniward_server::Health;
use tokio::{
    sync::{Mutex, mpsc, watch},
    task::JoinSet,
    time::{Instant, sleep},
};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use crate::{
    backoff::Backoff,
    backup::LiveBackup,
    backup_folder,
    config::Mode,
    disk, indexes,
    mounted::MountedFiles,
    process::{Process, StartError},
    readiness,
    request::{Refusal, Request},
    settings::Settings,
    tls::{RecentCertificates, ServerTls},
    view::View,
    volume,
    volume_state::{Location, VolumeState},
};
use backups::{Finished, Requester};
use orders::Execution;
use state::{BackupState, DiskState, OrderFailure, PeerState};

/// How often the mounted files are read.
const TICK: Duration = Duration::from_millis(250);
/// How often a server that answers is examined. Each time adds lines to its log.
const EXAMINATION_PERIOD: Duration = Duration::from_secs(5);
/// How long the kubelet and the Service take to notice that the pod is unready.
const DRAIN_TIME: Duration = Duration::from_secs(3);

pub struct Supervisor {
    settings: Settings,
    view: watch::Sender<View>,
    mounted: MountedFiles,
    volume_state: VolumeState,
    /// The last usable certificate, or why there has been none.
    server_tls: Result<ServerTls, String>,
    process: Option<Process>,
    /// What the server holds, or why that is not known.
    database: Result<Database, String>,
    last_answer: Option<Instant>,
    start_retry: Backoff,
    peers: PeerState,
    backups: BackupState,
    backup_tasks: JoinSet<Finished>,
    backup_turn: Arc<Mutex<()>>,
    disk: DiskState,
    /// How far the current order is, if it may take long.
    activity: Option<String>,
    /// The leaves that the TLS Secret has held. Peers mount the same Secret, so they present one of these.
    certificates: RecentCertificates,
    reload_retry: Backoff,
    last_failure: OrderFailure,
    /// When a Ready server was last stopped, if it has not been Ready since.
    interrupted_at: Option<Instant>,
}

impl Supervisor {
    pub fn new(settings: Settings) -> (Self, watch::Receiver<View>) {
        let starting = "the agent is starting".to_owned();
        let (view, receiver) = watch::channel(View::unready(&starting));
        let supervisor = Self {
            volume_state: VolumeState::load(&settings.paths),
            settings,
            view,
            mounted: MountedFiles::default(),
            server_tls: Err("waiting for tls.crt and tls.key from the TLS Secret".to_owned()),
            process: None,
            database: Err(starting),
            last_answer: None,
            start_retry: Backoff::default(),
            peers: PeerState::default(),
            backups: BackupState::default(),
            backup_tasks: JoinSet::new(),
            backup_turn: Arc::default(),
            disk: DiskState::default(),
            activity: None,
            certificates: RecentCertificates::default(),
            reload_retry: Backoff::default(),
            last_failure: OrderFailure::default(),
            interrupted_at: None,
        };
        (supervisor, receiver)
    }

    pub async fn run(mut self, mut orders: mpsc::Receiver<Request>, stop: CancellationToken) {
        // A restore that was cut short has left a database that nothing will use.
        fs::remove_dir_all(volume::restoring_folder(&self.settings.paths)).ok();
        while !stop.is_cancelled() {
            self.tick().await;
            tokio::select! {
                () = stop.cancelled() => {}
                () = sleep(TICK) => {}
                status = exit_of(&mut self.process) => {
                    let status = status.map_or_else(|error| error.to_string(), |status| status.to_string());
                    self.record_server_failure(format!("the server ended ({status}); the pod's log has the reason"));
                }
                Some(Ok(finished)) = self.backup_tasks.join_next() => self.finish_backup(finished),
                // An order may outlast the pod's grace period. Each is safe to cut short, since a crash could do that too.
                Some(request) = orders.recv() => drop(stop.run_until_cancelled(Box::pin(self.handle(request))).await),
            }
        }
        if self.mark_unready("the pod is stopping") {
            self.drain().await;
            self.flush_to_peers().await;
        }
        self.stop_or_warn("the pod is stopping").await;
    }

    async fn handle(&mut self, request: Request) {
        match request {
            // An order whose caller has given up is dropped: it may be out of date, and nobody would store its result.
            Request::Order { reply, .. } if reply.is_closed() => {}
            Request::Order { order, reply } => {
                let execution = self.execute(order).await;
                self.publish();
                match execution {
                    Ok(Execution::Background(backup)) => self.start_backup(backup, Requester::Order(reply)),
                    Ok(Execution::Done(outcome)) => drop(reply.send(Ok(outcome))),
                    Err(refusal) => drop(reply.send(Err(refusal))),
                }
            }
            Request::Export { domain_uuid, keep, reply } => {
                let backup = async {
                    self.health().map_err(Refusal::Stale)?;
                    self.prepare_backup(domain_uuid, None).await
                };
                match backup.await {
                    Ok(backup) => self.start_backup(LiveBackup { copies: keep, ..backup }, Requester::Export(reply)),
                    Err(refusal) => drop(reply.send(Err(refusal))),
                }
            }
        }
    }

    /// Brings the server in line with the mounted files, and publishes its state.
    async fn tick(&mut self) {
        self.read_mounted_files();
        if self.disk.measured_at.is_none_or(|at| at.elapsed() >= EXAMINATION_PERIOD) {
            self.disk = DiskState { usage: disk::usage(&self.settings.paths).ok(), measured_at: Some(Instant::now()) };
        }
        let mode = self.mode();
        if self.process.as_ref().is_some_and(|process| process.mode != mode) {
            self.stop_or_warn("the server is restarting").await;
        }
        if self.process.is_none() && self.start_retry.is_over() {
            self.start_server(mode).await;
        }
        if self.database.is_err() || self.last_answer.is_none_or(|last| last.elapsed() >= EXAMINATION_PERIOD) {
            self.examine().await;
        }
        self.renew_served_certificate().await;
        self.watch_peers().await;
        self.publish();
        self.back_up_if_due().await;
    }

    /// What the roster says of this pod.
    fn own_entry(&self) -> Option<&Entry> {
        self.mounted.config.as_ref()?.roster.entry(&self.settings.pod)
    }

    fn epoch(&self) -> Option<&String> {
        self.mounted.config.as_ref()?.roster.epoch.as_ref()
    }

    /// Whether its data is from before the last restore.
    fn is_superseded(&self) -> bool {
        let record = &self.volume_state.record;
        !record.empty && self.epoch().is_some_and(|epoch| *epoch != record.epoch)
    }

    /// Why the node must be kept from clients and peers. Being superseded is never stored, so that a restore that is
    /// withdrawn leaves no trace on the volume.
    fn suspicion(&self) -> Option<&str> {
        self.volume_state
            .record
            .suspicion
            .as_deref()
            .or(self.is_superseded().then_some("its data is from before a restore"))
    }

    fn join_epoch(&mut self) {
        if let Some(epoch) = self.epoch().cloned() {
            self.volume_state.change(|record| record.epoch = epoch);
        }
    }

    fn mode(&self) -> Mode {
        if self.suspicion().is_some() {
            Mode::Isolated
        } else if self.own_entry().is_some_and(|entry| entry.leaving) {
            Mode::Leaving
        } else {
            Mode::Serving
        }
    }

    fn health(&self) -> Health {
        let database = self.database.as_ref().map_err(String::clone)?;
        readiness::check(database, self.mounted.pin.as_deref(), self.suspicion())?;
        if self.mode() == Mode::Leaving {
            return Err("it is leaving the cluster".to_owned());
        }
        self.peers.sync.health()
    }

    fn read_mounted_files(&mut self) {
        let mounted = self.mounted.read_again(&self.settings.paths, &self.settings.pod);
        if let Some(files) = mounted.server_tls.as_ref().filter(|_| mounted.server_tls != self.mounted.server_tls) {
            match (files.leaf(), &self.server_tls) {
                (Ok(leaf), _) => {
                    self.certificates.push(leaf.clone());
                    self.reload_retry.reset();
                    self.server_tls = Ok(ServerTls { files: files.clone(), leaf });
                }
                (Err(error), Ok(_)) => {
                    warn!(%error, "the TLS Secret is unusable; keeping the last good certificate");
                }
                (Err(error), Err(_)) => self.server_tls = Err(format!("the TLS Secret is unusable: {error}")),
            }
        }
        if let Some(files) = mounted.agent_tls.as_ref().filter(|_| mounted.agent_tls != self.mounted.agent_tls) {
            match files.listener() {
                Ok(listener) => self.view.send_modify(|view| view.tls = Some(Arc::new(listener))),
                Err(error) => warn!(%error, "the agent's certificates are unusable"),
            }
        }
        self.mounted = mounted;

        if let Some(config) = &self.mounted.config {
            let claim = self.own_entry().and_then(|entry| entry.claim.clone());
            let has_peers = config.roster.nodes.len() > 1 || !config.links.is_empty();
            self.volume_state.verify(Location::observe(&self.settings.paths, &self.settings.pod, claim), has_peers);
        }
        // Whatever data an empty node gets from now on belongs to the current epoch.
        if self.volume_state.record.empty {
            self.join_epoch();
        }
    }

    async fn start_server(&mut self, mode: Mode) {
        let (config, tls) = match (&self.mounted.config, &self.server_tls) {
            (Some(config), Ok(tls)) => (config, tls),
            (None, _) => return self.database = Err("waiting for the server's configuration".to_owned()),
            (_, Err(reason)) => return self.database = Err(reason.clone()),
        };
        let start = async {
            let version = Process::version(&self.settings).await?;
            let prepare = || {
                // A refresh that is still unfinished at any other start was cut short, so the old database is put back.
                if !matches!(mode, Mode::Refreshing(_)) {
                    volume::undo_refresh(&self.settings.paths)?;
                }
                volume::prepare_for(&version, self.volume_state.record.empty, &self.settings.paths, Timestamp::now())
            };
            tokio::task::block_in_place(prepare).map_err(StartError::PrepareVolume)?;
            indexes::ensure(&self.settings, &config.endpoint()?.domain, &version).await;
            Process::start(&self.settings, config, mode, tls, version)
        };
        match start.await {
            Ok(process) => {
                self.process = Some(process);
                self.peers.start_over();
                // After a failure the report keeps its cause, which says more than "starting" does.
                if !self.start_retry.is_failing() {
                    self.database = Err("the server is starting".to_owned());
                }
            }
            Err(error) => self.record_server_failure(error.to_string()),
        }
    }

    /// Makes the pod unready. Returns whether it was Ready.
    fn mark_unready(&mut self, reason: &str) -> bool {
        let was_ready = self.view.borrow().readiness().is_ok();
        if was_ready && self.volume_state.record.suspicion.is_none() {
            self.interrupted_at = Some(Instant::now());
            self.volume_state.change(|record| record.last_served = Some(Timestamp::now()));
        }
        self.database = Err(reason.to_owned());
        self.last_answer = None;
        self.publish();
        was_ready
    }

    /// Keeps serving while clients move to another server, if there is one.
    async fn drain(&self) {
        if self.peers.sync.has_live_peer {
            sleep(DRAIN_TIME).await;
        }
    }

    async fn stop_server(&mut self, reason: &str) -> io::Result<()> {
        // A backup has the database open too, and the caller may be about to move it.
        self.backup_tasks.shutdown().await;
        if self.mark_unready(reason) {
            self.drain().await;
        }
        match self.process.take() {
            Some(process) => process.stop().await,
            None => Ok(()),
        }
    }

    async fn stop_or_warn(&mut self, reason: &str) {
        if let Err(error) = self.stop_server(reason).await {
            warn!(%error, "cannot stop the server");
        }
    }

    fn record_server_failure(&mut self, reason: String) {
        self.process = None;
        self.database = Err(reason);
        self.last_answer = None;
        self.start_retry.fail(TICK);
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
                self.start_retry.reset();
                let served = self.health().ok().map(|()| Timestamp::now());
                if is_final {
                    self.volume_state.change(|record| {
                        record.empty = is_empty;
                        record.is_behind &= served.is_none();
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
            self.interrupted_at = None;
            if self.view.borrow().report.unready.is_some() {
                backup_folder::remove_restore_payload(&self.settings.paths);
            }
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
