//! Starting backups, on a schedule or on request, and taking note of how they end.
//!
//! They run beside the loop, which goes on writing heartbeats and answering the probes. Kanidm's own schedule is not
//! used: it starts over at each reload, and runs on an empty node too.

use std::time::Duration;

use jiff::Timestamp;
use kaniward_client::agent::{Outcome, ReferenceCheck};
use tracing::warn;

use super::Supervisor;
use crate::{
    backup::{self, LiveBackup, MadeBackup},
    backup_folder,
    request::{Refusal, ReplySender},
};

const FIRST_RETRY: Duration = Duration::from_secs(15);
/// A backup slows the server down, so one that keeps failing may take no more than about a tenth of the time.
const PAUSE_PER_ATTEMPT: u32 = 10;

/// What a task beside the loop has come back with.
pub(super) enum Finished {
    Search { domain_uuid: String, newest: Option<Timestamp> },
    Scheduled { started: Timestamp, outcome: Result<ReferenceCheck, String> },
    Requested { outcome: Result<MadeBackup, String>, requester: Requester },
}

/// Who waits for a backup.
pub(super) enum Requester {
    Order(ReplySender<Outcome>),
    /// It wants the file.
    Export(ReplySender<Vec<u8>>),
}

impl Supervisor {
    /// A backup of the running server, if that is in this domain.
    pub(super) async fn prepare_backup(
        &mut self,
        domain_uuid: String,
        name: Option<String>,
    ) -> Result<LiveBackup, Refusal> {
        self.server_in_domain(&domain_uuid).await?;
        Ok(LiveBackup { settings: self.settings.clone(), domain_uuid, name, copies: 0, turn: self.backup_turn.clone() })
    }

    pub(super) fn start_backup(&mut self, backup: LiveBackup, requester: Requester) {
        self.backup_tasks.spawn(async { Finished::Requested { outcome: backup.make().await, requester } });
    }

    /// Starts the scheduled backup. Only a Ready server that takes writes does, so that the backups of an empty or
    /// outdated node cannot rotate good ones away.
    pub(super) async fn back_up_if_due(&mut self) {
        let is_writer = self.own_entry().is_some_and(|entry| !entry.read_only);
        let may_start = is_writer && self.health().is_ok() && self.backup_tasks.is_empty();
        let plan = self.mounted.config.as_ref().and_then(|config| config.roster.backup.clone());
        let Some((plan, domain_uuid)) = plan.zip(self.mounted.pin.clone()).filter(|_| may_start) else {
            return;
        };
        if self.backups.domain_uuid.as_ref() != Some(&domain_uuid) {
            let search = backup::newest_scheduled(self.settings.paths.clone(), domain_uuid.clone());
            self.backup_tasks.spawn(async { Finished::Search { domain_uuid, newest: search.await } });
            return;
        }
        let started = Timestamp::now();
        if !self.backups.retry.is_over() || !self.backups.is_due(&plan, started) {
            return;
        }
        if let Ok(backup) = self.prepare_backup(domain_uuid, Some(backup_folder::scheduled_name(started))).await {
            let made = backup.make_and_rotate(plan.versions);
            self.backup_tasks.spawn(async move { Finished::Scheduled { started, outcome: made.await } });
        }
    }

    pub(super) fn finish_backup(&mut self, finished: Finished) {
        match finished {
            Finished::Search { domain_uuid, newest } => {
                self.backups.domain_uuid = Some(domain_uuid);
                self.backups.last = newest;
            }
            Finished::Scheduled { started, outcome: Ok(references) } => {
                self.backups.references = Some(references);
                self.backups.last = Some(started);
                self.backups.failure = None;
                self.backups.retry.reset();
            }
            Finished::Scheduled { started, outcome: Err(why) } => {
                warn!(why, "cannot make the scheduled backup");
                self.backups.failure = Some(why);
                self.backups.retry.fail(FIRST_RETRY);
                self.backups
                    .retry
                    .postpone(Timestamp::now().duration_since(started).unsigned_abs() * PAUSE_PER_ATTEMPT);
            }
            Finished::Requested { outcome, requester } => {
                if let Ok(made) = &outcome {
                    self.backups.references = Some(made.references.clone());
                }
                // The requester may read the report next.
                self.publish();
                let outcome = outcome.map_err(Refusal::Failed);
                match requester {
                    Requester::Order(reply) => drop(reply.send(outcome.map(|_| Outcome::default()))),
                    Requester::Export(reply) => drop(reply.send(outcome.map(|made| made.file))),
                }
            }
        }
    }
}
