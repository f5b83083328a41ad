//! Putting together the report that the controller reads.

use std::time::Duration;

use kaniward_certs::Certificate;
use kaniward_client::agent::{REVISION, Report};

use super::Supervisor;
use crate::{config::Mode, tls::PemFiles};

/// How long other restarts wait for this server to be Ready again. There is a limit, because it may need a peer to
/// restart before it can catch up.
const RESUME_TIME: Duration = Duration::from_secs(30);

impl Supervisor {
    pub(super) fn report(&self) -> Report {
        let process = self.process.as_ref();
        let record = &self.volume_state.record;
        let health = self.health();
        // What a refresh brings in is not the node's until it has been checked.
        let is_refreshing = process.is_some_and(|process| matches!(process.mode, Mode::Refreshing(_)));
        let unready = if is_refreshing { Some("it is being refreshed".to_owned()) } else { health.err() };
        let could_serve = self.is_member() && process.is_some_and(|process| process.mode == Mode::Serving);
        Report {
            pod: self.settings.pod.clone(),
            resuming: unready.is_some()
                && self.interrupted_at.is_some_and(|at| at.elapsed() < RESUME_TIME || self.start_retry.is_failing()),
            unready,
            // If that cannot be found out, say that there is one: the controller deletes pods that have none.
            has_database: self.settings.paths.database().try_exists().unwrap_or(true),
            database: self.database.clone().ok().filter(|_| !is_refreshing),
            pin: self.mounted.mounted_pin.clone(),
            mounted_config: self.mounted.config.as_ref().map(|config| config.digest.clone()),
            running_config: process.map(|process| process.config_digest.clone()),
            mounted_roster: self.mounted.roster_digest.clone(),
            mounted_heartbeats: self.mounted.heartbeats_digest.clone(),
            mounted_tls: self.mounted.server_tls.as_ref().map(PemFiles::digest),
            certificates: process
                .iter()
                .flat_map(|process| process.certificates.as_slice())
                .map(Certificate::to_base64url)
                .collect(),
            replication_certificate: process
                .and_then(|process| process.identity.as_ref())
                .map(Certificate::to_base64url),
            version: process.map(|process| process.version.clone()),
            suspicion: self.suspicion().map(str::to_owned),
            last_served: record.last_served,
            ticket: record.ticket.clone(),
            beats: self.peers.reported_beats(&self.settings.pod, record.suspicion.is_some()),
            in_sync: could_serve.then(|| self.peers.sync.health().is_ok()),
            lag_seconds: self.peers.sync.lag().as_secs(),
            handover: self.peers.handover(),
            last_failure: (!self.last_failure.retry.is_over()).then(|| self.last_failure.reason.clone()),
            failing: self.start_retry.is_failing(),
            epoch: self.epoch().cloned(),
            data_epoch: Some(record.epoch.clone()).filter(|epoch| !epoch.is_empty()),
            superseded: self.is_superseded(),
            quiet: record.empty || process.is_none_or(|process| process.mode == Mode::Isolated),
            last_backup: self.backups.last,
            backup_failure: self.backups.failure.clone(),
            revision: REVISION,
            stale_certificate: process.is_some_and(|process| process.stale_certificate),
            references: self.backups.references.clone(),
            references_asked: self.backups.references_asked,
            activity: self.activity.clone(),
            is_retrying: self.last_failure.retry.is_failing(),
            has_failed_refresh: self.last_failure.was_refresh,
            disk: self.disk.usage,
        }
    }
}
