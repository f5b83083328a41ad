//! Making backups, on a schedule or on request, and restoring one.
//!
//! Kanidm's own schedule is not used: it starts over at each reload, and runs on an empty node too.

use std::{fs, path::Path, time::Duration};

use jiff::Timestamp;
use kaniward_api::schedule::Schedule;
use kaniward_archive::Backup;
use kaniward_certs::sha256;
use kaniward_client::agent::ReferenceCheck;
use tokio::task::block_in_place;
use tracing::{info, warn};

use super::{Backoff, Refusal, Supervisor, orders::failed};
use crate::{
    kanidmd::{Kanidmd, cannot},
    shelf, volume,
};

const FIRST_RETRY: Duration = Duration::from_secs(15);

#[derive(Default)]
pub struct Backups {
    /// The newest scheduled backup that is good, and the domain for which that was found out.
    last: Option<(String, Option<Timestamp>)>,
    /// When the next is due, and the schedule and last backup that this follows from.
    next: Option<(String, Timestamp, Option<Timestamp>)>,
    pub failure: Option<String>,
    retry: Backoff,
    /// What the last backup of any kind showed.
    pub references: Option<ReferenceCheck>,
    pub references_asked: Option<Timestamp>,
}

impl Backups {
    pub fn last(&self) -> Option<Timestamp> {
        self.last.as_ref()?.1
    }

    /// One that was missed is made up for, and the first is made at once.
    fn is_due(&mut self, schedule: &str, now: Timestamp) -> bool {
        let Some(last) = self.last() else {
            return true;
        };
        if self.next.as_ref().is_none_or(|(known, after, _)| known != schedule || *after != last) {
            self.next = Some((
                schedule.to_owned(),
                last,
                Schedule::parse(schedule).ok().and_then(|schedule| schedule.next_after(last)),
            ));
        }
        self.next.as_ref().and_then(|next| next.2).is_some_and(|next| next <= now)
    }
}

fn domain_of(file: &[u8]) -> Option<String> {
    Some(Backup::read(file).ok()?.contents.domain_uuid)
}

impl Supervisor {
    /// Only a Ready server that takes writes makes them, so an empty or stale one rotates nothing away.
    pub(super) async fn keep_schedule(&mut self) {
        let is_writer = self.inbox.entry(&self.settings.pod).is_some_and(|entry| !entry.read_only);
        let plan = self.inbox.config.as_ref().and_then(|config| config.roster.backup.clone());
        let Some((plan, domain)) = plan.zip(self.inbox.pin.clone()).filter(|_| is_writer && self.health().is_ok())
        else {
            return;
        };
        let paths = self.settings.paths.clone();
        let now = Timestamp::now();
        if self.backups.last.as_ref().is_none_or(|(known, _)| *known != domain) {
            let is_good = |(time, path): &(Timestamp, _)| {
                *time <= now && fs::read(path).is_ok_and(|file| domain_of(&file).as_ref() == Some(&domain))
            };
            let newest = block_in_place(|| shelf::scheduled(&paths).into_iter().find(is_good));
            self.backups.last = Some((domain.clone(), newest.map(|(time, _)| time)));
        }
        if !self.backups.retry.is_over() || !self.backups.is_due(&plan.schedule, now) {
            return;
        }
        self.backups.failure =
            self.back_up(&domain, &shelf::scheduled_name(now)).await.err().map(|why| why.to_string());
        if let Some(why) = &self.backups.failure {
            warn!(why, "cannot make the scheduled backup");
            return self.backups.retry.fail(FIRST_RETRY);
        }
        self.backups.last = Some((domain.clone(), Some(now)));
        self.backups.retry = Backoff::default();
        let is_own = |file: &[u8]| domain_of(file).map(|found| found == domain);
        if let Err(error) = block_in_place(|| shelf::rotate(&paths, plan.versions, is_own)) {
            warn!(%error, "cannot delete old backups");
        }
    }

    /// A good backup of this domain, from the running server.
    pub(super) async fn export(&mut self, domain_uuid: &str) -> Result<Vec<u8>, Refusal> {
        self.server_in(domain_uuid).await?;
        let kanidmd = Kanidmd { program: &self.settings.kanidmd, config: self.settings.paths.config() };
        let (backup, file) = kanidmd.back_up().await.map_err(failed)?;
        self.backups.references = Some(ReferenceCheck { at: Timestamp::now(), dangling: backup.dangling_references() });
        Ok(file)
    }

    pub(super) async fn back_up(&mut self, domain_uuid: &str, name: &str) -> Result<(), Refusal> {
        let file = self.export(domain_uuid).await?;
        let paths = &self.settings.paths;
        block_in_place(|| shelf::store(paths, name, &file))
            .map_err(cannot("write to", &paths.backups()))
            .map_err(failed)?;
        info!(name, "made a backup");
        Ok(())
    }

    /// The new database is built and read back beside the old one, which is then moved aside.
    pub(super) async fn restore(&mut self, epoch: String, checksum: &str) -> Result<(), Refusal> {
        if self.epoch() != Some(&epoch) || self.provenance.record.ticket.as_ref() == Some(&epoch) {
            return Err(Refusal::Stale("that restore is not under way here".to_owned()));
        }
        let paths = self.settings.paths.clone();
        let program = self.settings.kanidmd.clone();
        let staged = shelf::staged(&paths);
        let workshop = volume::home(&paths).join("restoring");
        let file = fs::read(&staged).ok().filter(|file| sha256(file) == checksum);
        let file = file.ok_or_else(|| failed("the backup that was proven is no longer on its volume"))?;
        let backup = block_in_place(|| Backup::read(&file)).map_err(failed)?;
        self.stop_server("it is being restored").await.map_err(failed)?;

        let build = async {
            fs::remove_dir_all(&workshop).ok();
            fs::create_dir_all(&workshop).map_err(cannot("create", &workshop))?;
            Kanidmd::offline(&program, &backup.domain_name, &workshop, &workshop)?.restore(&backup, &file).await
        };
        let outcome = match build.await {
            Ok(()) => self.swap(&workshop, &epoch).await,
            Err(why) => Err(failed(why)),
        };
        fs::remove_dir_all(&workshop).ok();
        outcome?;

        fs::remove_file(staged).ok();
        info!(domain = backup.contents.domain_uuid, "restored the database");
        Ok(())
    }

    async fn swap(&mut self, workshop: &Path, epoch: &String) -> Result<(), Refusal> {
        self.read_inbox();
        if self.epoch() != Some(epoch) {
            return Err(Refusal::Stale("the restore was withdrawn".to_owned()));
        }
        self.set_aside().await?;
        // After a crash from here on, the database counts as superseded, and the order comes again.
        self.provenance.reset(false, Some(String::new()), None);
        volume::move_in(&self.settings.paths, workshop).map_err(failed)?;
        self.take_as_own(Some(epoch.clone()));
        Ok(())
    }
}
