//! Making backups, on a schedule or on request, and restoring one.
//!
//! Kanidm's own schedule is not used: it starts over at each reload, and runs on an empty node too.

use std::{fs, path::Path, time::Duration};

use jiff::Timestamp;
use kaniward_archive::{Backup, CheckedBackup};
use kaniward_certs::sha256;
use kaniward_client::agent::ReferenceCheck;
use tokio::task::block_in_place;
use tracing::{info, warn};

use super::Supervisor;
use crate::{
    backup_folder::{self, ScheduledBackup},
    kanidmd::{Kanidmd, cannot},
    request::{Refusal, failed},
    volume,
};

const FIRST_RETRY: Duration = Duration::from_secs(15);

fn domain_of(file: &[u8]) -> Option<String> {
    Some(Backup::read(file).ok()?.contents.domain_uuid)
}

impl Supervisor {
    /// Makes the scheduled backup. Only a Ready server that takes writes does, so that the backups of an empty or
    /// outdated node cannot rotate good ones away.
    pub(super) async fn back_up_if_due(&mut self) {
        let is_writer = self.own_entry().is_some_and(|entry| !entry.read_only);
        let plan = self.mounted.config.as_ref().and_then(|config| config.roster.backup.clone());
        let Some((plan, domain)) = plan.zip(self.mounted.pin.clone()).filter(|_| is_writer && self.health().is_ok())
        else {
            return;
        };
        let paths = self.settings.paths.clone();
        let now = Timestamp::now();
        if self.backups.domain_uuid.as_ref() != Some(&domain) {
            let is_good = |ScheduledBackup { time, path }: &ScheduledBackup| {
                *time <= now && fs::read(path).is_ok_and(|file| domain_of(&file).as_ref() == Some(&domain))
            };
            let newest = block_in_place(|| backup_folder::scheduled(&paths).into_iter().find(is_good));
            self.backups.domain_uuid = Some(domain.clone());
            self.backups.last = newest.map(|backup| backup.time);
        }
        if !self.backups.retry.is_over() || !self.backups.is_due(&plan.schedule, now) {
            return;
        }
        self.backups.failure =
            self.back_up(&domain, &backup_folder::scheduled_name(now)).await.err().map(|why| why.to_string());
        if let Some(why) = &self.backups.failure {
            warn!(why, "cannot make the scheduled backup");
            return self.backups.retry.fail(FIRST_RETRY);
        }
        self.backups.last = Some(now);
        self.backups.retry.reset();
        let is_own = |file: &[u8]| domain_of(file).map(|found| found == domain);
        if let Err(error) = block_in_place(|| backup_folder::rotate(&paths, plan.versions, is_own)) {
            warn!(%error, "cannot delete old backups");
        }
    }

    /// Makes a backup of the running server, if it is in this domain, and notes its dangling references.
    pub(super) async fn export(&mut self, domain_uuid: &str) -> Result<Vec<u8>, Refusal> {
        self.server_in_domain(domain_uuid).await?;
        let kanidmd = Kanidmd::of_server(&self.settings);
        let (checked, file) = kanidmd.back_up(CheckedBackup::read).await.map_err(failed)?;
        self.backups.references = Some(ReferenceCheck { at: Timestamp::now(), dangling: checked.dangling_references });
        Ok(file)
    }

    pub(super) async fn back_up(&mut self, domain_uuid: &str, name: &str) -> Result<(), Refusal> {
        let file = self.export(domain_uuid).await?;
        let paths = &self.settings.paths;
        block_in_place(|| backup_folder::store(paths, name, &file))
            .map_err(cannot("write to", &paths.backups()))
            .map_err(failed)?;
        info!(name, "made a backup");
        Ok(())
    }

    /// Restores the staged backup. The new database is built and read back beside the old one, which is only then moved
    /// aside.
    pub(super) async fn restore(&mut self, epoch: String, checksum: &str) -> Result<(), Refusal> {
        if self.epoch() != Some(&epoch) || self.volume_state.record.ticket.as_ref() == Some(&epoch) {
            return Err(Refusal::Stale("that restore is not under way here".to_owned()));
        }
        let paths = self.settings.paths.clone();
        let program = self.settings.kanidmd.clone();
        let staged = backup_folder::staged(&paths);
        let scratch = volume::agent_folder(&paths).join("restoring");
        let file = fs::read(&staged).ok().filter(|file| sha256(file) == checksum);
        let file = file.ok_or_else(|| failed("the backup that was proven is no longer on its volume"))?;
        let backup = block_in_place(|| Backup::read(&file)).map_err(failed)?;
        self.stop_server("it is being restored").await.map_err(failed)?;

        let build = async {
            fs::remove_dir_all(&scratch).ok();
            fs::create_dir_all(&scratch).map_err(cannot("create", &scratch))?;
            Kanidmd::offline(&program, &backup.domain_name, &scratch, &scratch)?.restore(&backup, &file).await
        };
        let outcome = match build.await {
            Ok(()) => self.swap_in(&scratch, &epoch).await,
            Err(why) => Err(failed(why)),
        };
        fs::remove_dir_all(&scratch).ok();
        outcome?;

        fs::remove_file(staged).ok();
        info!(domain = backup.contents.domain_uuid, "restored the database");
        Ok(())
    }

    async fn swap_in(&mut self, scratch: &Path, epoch: &String) -> Result<(), Refusal> {
        self.read_mounted_files();
        if self.epoch() != Some(epoch) {
            return Err(Refusal::Stale("the restore was withdrawn".to_owned()));
        }
        self.set_aside().await?;
        // With an empty epoch, a crash from here on leaves the database superseded, and the controller sends the order
        // again.
        self.volume_state.reset(false, Some(String::new()), None);
        volume::move_in(&self.settings.paths, scratch).map_err(failed)?;
        self.accept_new_database(Some(epoch.clone()));
        Ok(())
    }
}
