//! The supervisor's dealings with the other nodes: when to look at them, and what follows.

use std::{collections::BTreeMap, time::Duration};

use jiff::{SignedDuration, Timestamp};
use kaniward_api::version::Minor;
use kaniward_client::agent::Handover;
use tokio::time::Instant;
use tracing::debug;

use super::{EXAMINATION_PERIOD, Supervisor};
use crate::{
    config::Mode,
    readiness,
    sync::{Vantage, Watch},
};

const UNSETTLED_PERIOD: Duration = Duration::from_millis(500);
/// A volume that has not served for this long looks harder for its peers before it serves alone.
const STALE_AFTER: SignedDuration = SignedDuration::from_hours(1);
/// After this a leaving node goes without a handover. Its claim is then kept.
const HANDOVER_TIMEOUT: Duration = Duration::from_mins(2);

#[derive(Default)]
pub struct Peers {
    pub watch: Watch,
    /// The heartbeats that this node has.
    beats: BTreeMap<String, i64>,
    /// Its own, as the volume had it before this agent wrote any.
    found_beat: Option<i64>,
    has_beaten_alone: bool,
    /// The database is known not to be an older copy: it has served, or was just put there.
    pub vouched_for: bool,
    last_look: Option<Instant>,
    leaving_since: Option<Instant>,
    /// The beat that was written after the last client had gone, and whether a peer has it.
    last_word: Option<(i64, bool)>,
}

impl Peers {
    /// Forgets what held for the previous run of the server.
    pub fn start_over(&mut self) {
        let Self { found_beat, vouched_for, leaving_since, .. } = *self;
        *self = Self { found_beat, vouched_for, leaving_since, ..Self::default() };
    }

    /// A copy may have served for a moment before it was found out, and that must not make it look the newest.
    pub fn beats(&self, pod: &str, is_suspect: bool) -> BTreeMap<String, i64> {
        let found = self.found_beat.filter(|_| is_suspect && self.beats.contains_key(pod));
        self.beats.clone().into_iter().chain(found.map(|beat| (pod.to_owned(), beat))).collect()
    }

    pub fn handover(&self) -> Option<Handover> {
        self.leaving_since.map(|since| match self.last_word {
            Some((_, true)) => Handover::Done,
            _ if since.elapsed() >= HANDOVER_TIMEOUT => Handover::Abandoned,
            _ => Handover::Pending,
        })
    }
}

impl Supervisor {
    pub(super) fn is_member(&self) -> bool {
        self.database.as_ref().is_ok_and(|database| readiness::judge(database, self.inbox.pin.as_deref(), None).is_ok())
    }

    /// Nothing if there are no heartbeats.
    fn vantage(&self) -> Option<Vantage<'_>> {
        let process = self.process.as_ref()?;
        Some(Vantage {
            pod: &self.settings.pod,
            local: &process.https,
            certificates: &self.certificates.recent,
            roster: &self.inbox.config.as_ref()?.roster,
            heartbeats: self.inbox.heartbeats.as_ref()?,
        })
    }

    pub(super) async fn watch_peers(&mut self) {
        let mut peers = std::mem::take(&mut self.peers);
        let is_leaving = self.mode() == Mode::Leaving;
        peers.leaving_since = is_leaving.then(|| peers.leaving_since.unwrap_or_else(Instant::now));

        let is_unsettled = self.mode() != Mode::Isolated && peers.watch.is_unsettled();
        let period = if is_unsettled { UNSETTLED_PERIOD } else { EXAMINATION_PERIOD };
        if self.is_member() && peers.last_look.is_none_or(|last| last.elapsed() >= period) {
            let witness = self.look(&mut peers).await;
            let rollback = witness.map(|peer| format!("{peer} has changes that it made and has since lost"));
            if let Some(reason) = self.borrowed_identity().or(rollback).filter(|_| !peers.vouched_for) {
                self.provenance.suspect(reason);
            }
            peers.last_look = Some(Instant::now());
        }
        self.peers = peers;
    }

    /// Shows a clone even if the database was copied without the agent's record.
    fn borrowed_identity(&self) -> Option<String> {
        let hosts = &self.process.as_ref()?.identity.as_ref()?.hosts;
        let is_named =
            |address: &str| address.rsplit_once(':').is_some_and(|(host, _)| hosts.iter().any(|own| own == host));
        let owner = self.inbox.config.as_ref()?.roster.nodes.iter().find(|entry| is_named(&entry.replication))?;
        (owner.pod != self.settings.pod).then(|| format!("its database is a clone of that of {}", owner.pod))
    }

    /// Returns a peer that shows this node to have been rolled back.
    async fn look(&self, peers: &mut Peers) -> Option<String> {
        let process = self.process.as_ref()?;
        let Some(vantage) = self.vantage() else {
            peers.watch.pass();
            return None;
        };
        if vantage.roster.nodes.len() == 1 {
            peers.watch.pass();
            // One beat is enough to show that this volume has moved on from any kept claim.
            if !peers.has_beaten_alone && process.mode == Mode::Serving {
                let own = vantage.look().await.ok()?.own;
                peers.found_beat.get_or_insert(own.of(vantage.pod));
                peers.has_beaten_alone = own.read_only || vantage.beat(&own).await.is_some();
            }
            return None;
        }
        let picture = vantage.look().await.inspect_err(|error| debug!(%error, "cannot read the heartbeats")).ok()?;
        peers.beats.clone_from(&picture.own.values);
        peers.found_beat.get_or_insert(picture.own.of(vantage.pod));
        if let Some(witness) = picture.witness_of_rollback().filter(|_| !peers.vouched_for) {
            return Some(witness.to_owned());
        }
        match (&process.mode, peers.last_word) {
            (Mode::Serving, _) => {
                let is_stale = self
                    .provenance
                    .record
                    .last_served
                    .is_some_and(|at| Timestamp::now().duration_since(at) > STALE_AFTER);
                peers.watch.update(&vantage, picture, Minor::parse(&process.version), is_stale).await;
                peers.vouched_for |= peers.watch.health().is_ok() && self.borrowed_identity().is_none();
            }
            (Mode::Leaving, None) => peers.last_word = vantage.beat(&picture.own).await.map(|beat| (beat, false)),
            (Mode::Leaving, Some((beat, _))) => peers.last_word = Some((beat, vantage.is_delivered(&picture, beat))),
            (Mode::Isolated | Mode::Refreshing(_), _) => {}
        }
        None
    }

    pub(super) async fn bid_farewell(&self) {
        if let Some(vantage) = self.vantage() {
            vantage.bid_farewell().await;
        }
    }
}
