//! What the supervisor remembers between two ticks about orders, backups and peers. No I/O.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use kaniward_api::schedule::{Schedule, time_zone};
use kaniward_client::{
    agent::{Handover, ReferenceCheck},
    disk::DiskUsage,
    roster::BackupPlan,
};
use tokio::time::Instant;

use crate::{backoff::Backoff, replication::SyncState};

/// After this a leaving node stops waiting for a peer to confirm its last changes. Its claim is then kept.
const HANDOVER_TIMEOUT: Duration = Duration::from_mins(2);

/// Why the last order that interrupts the server failed, and when the controller may send another.
#[derive(Default)]
pub struct OrderFailure {
    pub reason: String,
    pub was_refresh: bool,
    pub retry: Backoff,
}

#[derive(Default)]
pub struct BackupState {
    /// The domain for which the backup folder was last searched.
    pub domain_uuid: Option<String>,
    /// The time of the newest good scheduled backup of that domain.
    pub last: Option<Timestamp>,
    next: Option<NextBackup>,
    pub failure: Option<String>,
    pub retry: Backoff,
    /// The dangling references in the last backup, scheduled or not.
    pub references: Option<ReferenceCheck>,
    pub references_asked: Option<Timestamp>,
}

/// When a backup is due, with what that was worked out from, so that the schedule is not parsed on every tick.
struct NextBackup {
    plan: BackupPlan,
    after: Timestamp,
    due: Option<Timestamp>,
}

impl BackupState {
    /// Whether to make a scheduled backup now. The first is made at once, and a missed one is made up for.
    pub fn is_due(&mut self, plan: &BackupPlan, now: Timestamp) -> bool {
        let Some(last) = self.last else {
            return true;
        };
        if self.next.as_ref().is_none_or(|next| next.plan != *plan || next.after != last) {
            let schedule = Schedule::parse(&plan.schedule).ok().zip(time_zone(plan.time_zone.as_deref()));
            let due = schedule.and_then(|(schedule, zone)| schedule.in_zone(zone).next_after(last));
            self.next = Some(NextBackup { plan: plan.clone(), after: last, due });
        }
        self.next.as_ref().and_then(|next| next.due).is_some_and(|due| due <= now)
    }
}

#[derive(Default)]
pub struct PeerState {
    pub sync: SyncState,
    /// Each pod's heartbeat, as this node has it.
    pub beats: BTreeMap<String, i64>,
    /// This node's own heartbeat as the volume had it, before this agent wrote any.
    pub initial_beat: Option<i64>,
    /// Whether this run of a server without peers has written its one heartbeat.
    pub has_written_solo_beat: bool,
    /// The database is known not to be an older copy: it has served, or an order has just put it there.
    pub is_trusted: bool,
    pub last_check: Option<Instant>,
    pub leaving_since: Option<Instant>,
    pub final_beat: Option<FinalBeat>,
}

/// The heartbeat that a leaving node writes after its last client has gone. A peer that has it has every change.
#[derive(Clone, Copy)]
pub struct FinalBeat {
    pub value: i64,
    pub is_delivered: bool,
}

impl PeerState {
    /// Forgets what was true only of the previous run of the server.
    pub fn start_over(&mut self) {
        let Self { initial_beat, is_trusted, leaving_since, .. } = *self;
        *self = Self { initial_beat, is_trusted, leaving_since, ..Self::default() };
    }

    /// The heartbeats to report. A suspected copy reports the one that it was found with: it may have served for a
    /// moment before it was detected, and those beats must not make it look like the newest node.
    pub fn reported_beats(&self, pod: &str, is_suspect: bool) -> BTreeMap<String, i64> {
        let initial = self.initial_beat.filter(|_| is_suspect && self.beats.contains_key(pod));
        self.beats.clone().into_iter().chain(initial.map(|beat| (pod.to_owned(), beat))).collect()
    }

    pub fn handover(&self) -> Option<Handover> {
        self.leaving_since.map(|since| match self.final_beat {
            Some(FinalBeat { is_delivered: true, .. }) => Handover::Done,
            _ if since.elapsed() >= HANDOVER_TIMEOUT => Handover::Abandoned,
            _ => Handover::Pending,
        })
    }
}

/// The last measurement of the data volume.
#[derive(Default)]
pub struct DiskState {
    pub usage: Option<DiskUsage>,
    pub measured_at: Option<Instant>,
}
