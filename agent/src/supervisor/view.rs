//! What the supervisor last found, for the probes and the controller.

use std::{sync::Arc, time::Duration};

use kaniward_certs::Certificate;
use kaniward_client::agent::{REVISION, Report};
use kaniward_server::Health;
use rustls::ServerConfig;
use tokio::time::Instant;

use super::Supervisor;
use crate::{config::Mode, inbox::Pair};

/// A server that once answered and has been silent this long is hung. A first start has no limit,
/// since a migration must not be cut short.
const HUNG_AFTER: Duration = Duration::from_mins(2);
/// How long other restarts wait for this one. It may need one of them in order to catch up.
const RESUME_TIME: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct View {
    pub report: Report,
    /// The agent's own listener.
    pub tls: Option<Arc<ServerConfig>>,
    pub(super) last_answer: Option<Instant>,
}

impl View {
    pub(super) fn unready(reason: &str) -> Self {
        let report = Report { unready: Some(reason.to_owned()), revision: REVISION, ..Report::default() };
        Self { report, tls: None, last_answer: None }
    }

    pub fn readiness(&self) -> Health {
        self.report.unready.clone().map_or(Ok(()), Err)
    }

    pub fn liveness(&self) -> Health {
        match self.last_answer {
            Some(last) if last.elapsed() > HUNG_AFTER => Err("the server has stopped answering".to_owned()),
            _ => Ok(()),
        }
    }
}

impl Supervisor {
    pub(super) fn report(&self) -> Report {
        let process = self.process.as_ref();
        let record = &self.provenance.record;
        let health = self.health();
        // What a refresh brings in is not the node's until it has been checked.
        let is_refreshing = process.is_some_and(|process| matches!(process.mode, Mode::Refreshing(_)));
        let unready = if is_refreshing { Some("it is being refreshed".to_owned()) } else { health.err() };
        let could_serve = self.is_member() && process.is_some_and(|process| process.mode == Mode::Serving);
        Report {
            pod: self.settings.pod.clone(),
            resuming: unready.is_some()
                && self.interrupted.is_some_and(|at| at.elapsed() < RESUME_TIME || self.starts.failures > 0),
            unready,
            // In doubt there is one: the controller deletes pods that have none.
            has_database: self.settings.paths.database().try_exists().unwrap_or(true),
            database: self.database.clone().ok().filter(|_| !is_refreshing),
            pin: self.inbox.mounted_pin.clone(),
            mounted_config: self.inbox.config.as_ref().map(|config| config.digest.clone()),
            running_config: process.map(|process| process.config_digest.clone()),
            mounted_roster: self.inbox.roster_digest.clone(),
            mounted_heartbeats: self.inbox.heartbeats_digest.clone(),
            mounted_tls: self.inbox.server_tls.as_ref().map(Pair::digest),
            certificates: process
                .iter()
                .flat_map(|process| &process.certificates)
                .map(Certificate::to_base64url)
                .collect(),
            replication_certificate: process
                .and_then(|process| process.identity.as_ref())
                .map(Certificate::to_base64url),
            version: process.map(|process| process.version.clone()),
            suspicion: self.suspicion().map(str::to_owned),
            last_served: record.last_served,
            ticket: record.ticket.clone(),
            beats: self.peers.beats(&self.settings.pod, record.suspicion.is_some()),
            in_sync: could_serve.then(|| self.peers.watch.health().is_ok()),
            lag_seconds: self.peers.watch.lag().as_secs(),
            handover: self.peers.handover(),
            last_failure: (!self.last_failure.1.is_over()).then(|| self.last_failure.0.clone()),
            failing: self.starts.failures > 0,
            epoch: self.epoch().cloned(),
            data_epoch: Some(record.epoch.clone()).filter(|epoch| !epoch.is_empty()),
            superseded: self.is_superseded(),
            quiet: record.empty || process.is_none_or(|process| process.mode == Mode::Isolated),
            last_backup: self.backups.last(),
            backup_failure: self.backups.failure.clone(),
            revision: REVISION,
            stale_certificate: process.is_some_and(|process| process.stale_certificate),
            references: self.backups.references.clone(),
            references_asked: self.backups.references_asked,
        }
    }
}
