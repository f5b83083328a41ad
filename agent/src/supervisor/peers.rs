//! When the supervisor checks the other nodes, and what it concludes from their heartbeats.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use kaniward_api::version::Minor;
use tokio::time::Instant;
use tracing::debug;

use super::{
    EXAMINATION_PERIOD, Supervisor,
    state::{FinalBeat, PeerState},
};
use crate::{
    config::Mode,
    readiness,
    replication::{Age, HeartbeatClient},
};

const UNSETTLED_PERIOD: Duration = Duration::from_millis(500);
/// A node whose volume has not served for this long waits longer for its peers before it serves alone.
const STALE_AFTER: SignedDuration = SignedDuration::from_hours(1);

impl Supervisor {
    pub(super) fn is_member(&self) -> bool {
        self.database
            .as_ref()
            .is_ok_and(|database| readiness::check(database, self.mounted.pin.as_deref(), None).is_ok())
    }

    /// `None` until the server runs and the heartbeat token is mounted.
    fn heartbeat_client(&self) -> Option<HeartbeatClient<'_>> {
        let process = self.process.as_ref()?;
        Some(HeartbeatClient {
            pod: &self.settings.pod,
            local: &process.https,
            certificates: self.certificates.as_slice(),
            roster: &self.mounted.config.as_ref()?.roster,
            heartbeats: self.mounted.heartbeats.as_ref()?,
        })
    }

    pub(super) async fn watch_peers(&mut self) {
        let mut peers = std::mem::take(&mut self.peers);
        let is_leaving = self.mode() == Mode::Leaving;
        peers.leaving_since = is_leaving.then(|| peers.leaving_since.unwrap_or_else(Instant::now));

        let is_unsettled = self.mode() != Mode::Isolated && peers.sync.is_unsettled();
        let period = if is_unsettled { UNSETTLED_PERIOD } else { EXAMINATION_PERIOD };
        if self.is_member() && peers.last_check.is_none_or(|last| last.elapsed() >= period) {
            let peer_ahead = self.check_peers(&mut peers).await;
            let rollback = peer_ahead.map(|peer| format!("{peer} has changes that it made and has since lost"));
            if let Some(reason) = self.clone_by_certificate().or(rollback).filter(|_| !peers.is_trusted) {
                self.volume_state.suspect(reason);
            }
            peers.last_check = Some(Instant::now());
        }
        self.peers = peers;
    }

    fn age(&self) -> Age {
        let record = &self.volume_state.record;
        if record.is_behind {
            Age::Seed
        } else if record.last_served.is_some_and(|at| Timestamp::now().duration_since(at) > STALE_AFTER) {
            Age::Stale
        } else {
            Age::Recent
        }
    }

    /// Detects a clone by its replication certificate, which names the pod that it was made for. This works even if the
    /// database was copied without the agent's record.
    fn clone_by_certificate(&self) -> Option<String> {
        let hosts = &self.process.as_ref()?.identity.as_ref()?.hosts;
        let is_named =
            |address: &str| address.rsplit_once(':').is_some_and(|(host, _)| hosts.iter().any(|own| own == host));
        let owner = self.mounted.config.as_ref()?.roster.nodes.iter().find(|entry| is_named(&entry.replication))?;
        (owner.pod != self.settings.pod).then(|| format!("its database is a clone of that of {}", owner.pod))
    }

    /// Reads the heartbeats, and updates `peers`. Returns a peer that shows this node to have been rolled back, if one
    /// does.
    async fn check_peers(&self, peers: &mut PeerState) -> Option<String> {
        let process = self.process.as_ref()?;
        let Some(client) = self.heartbeat_client() else {
            peers.sync.assume_in_sync();
            return None;
        };
        if client.roster.nodes.len() == 1 {
            peers.sync.assume_in_sync();
            // A single node writes one heartbeat, which shows later that its volume is newer than the kept claims of
            // removed nodes.
            if !peers.has_written_solo_beat && process.mode == Mode::Serving {
                let own = client.read_all().await.ok()?.own;
                peers.initial_beat.get_or_insert(own.of(client.pod));
                peers.has_written_solo_beat = own.read_only || client.write_own_beat(&own).await.is_some();
            }
            return None;
        }
        let cluster = client.read_all().await.inspect_err(|error| debug!(%error, "cannot read the heartbeats")).ok()?;
        peers.beats.clone_from(&cluster.own.values);
        peers.initial_beat.get_or_insert(cluster.own.of(client.pod));
        if let Some(peer_ahead) = cluster.peer_showing_rollback().filter(|_| !peers.is_trusted) {
            return Some(peer_ahead.to_owned());
        }
        match (&process.mode, peers.final_beat) {
            (Mode::Serving, _) => {
                peers.sync.update(&client, cluster, Minor::parse(&process.version), self.age()).await;
                peers.is_trusted |= peers.sync.health().is_ok() && self.clone_by_certificate().is_none();
            }
            (Mode::Leaving, None) => {
                let written = client.write_own_beat(&cluster.own).await;
                peers.final_beat = written.map(|value| FinalBeat { value, is_delivered: false });
            }
            (Mode::Leaving, Some(FinalBeat { value, .. })) => {
                peers.final_beat = Some(FinalBeat { value, is_delivered: client.is_delivered(&cluster, value) });
            }
            (Mode::Isolated | Mode::Refreshing(_), _) => {}
        }
        None
    }

    pub(super) async fn flush_to_peers(&self) {
        if let Some(client) = self.heartbeat_client() {
            client.flush_to_peers().await;
        }
    }
}
