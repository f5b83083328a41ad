//! Replacing the database with a backup: the one of a restore, or a peer's, as a seed.
//!
//! Either way the new database is built and read back beside the old one, which is only then moved aside.

use std::{fs, path::Path};

use kaniward_archive::{Backup, ServerIdentity};
use kaniward_certs::sha256;
use kaniward_client::agent::{Database, Seed};
use tokio::task::block_in_place;
use tracing::{info, warn};
use uuid::Uuid;

use super::Supervisor;
use crate::{
    backup_folder,
    kanidmd::{Kanidmd, cannot},
    request::{Refusal, failed},
    volume::{self, Keep},
    volume_state::Record,
};

/// A database that is to take the place of the node's own.
struct Replacement<'a> {
    backup: &'a Backup,
    file: &'a [u8],
    /// The epoch that must still be the current one when it does.
    epoch: Option<&'a String>,
    keep_old: Keep,
    ticket: Option<String>,
    /// Whether it lacks changes that its peers have.
    is_behind: bool,
}

fn read_staged(path: &Path, checksum: &str) -> Result<Vec<u8>, Refusal> {
    let file = fs::read(path).ok().filter(|file| sha256(file) == checksum);
    file.ok_or_else(|| failed("the backup that was sent is no longer on its volume"))
}

impl Supervisor {
    pub(super) async fn restore(&mut self, epoch: String, checksum: &str) -> Result<(), Refusal> {
        if self.epoch() != Some(&epoch) || self.volume_state.record.ticket.as_ref() == Some(&epoch) {
            return Err(Refusal::Stale("that restore is not under way here".to_owned()));
        }
        let staged = backup_folder::staged(&self.settings.paths);
        let file = read_staged(&staged, checksum)?;
        self.report_activity("checking the backup");
        let backup = block_in_place(|| Backup::read(&file)).map_err(failed)?;
        self.stop_server("it is being restored").await.map_err(failed)?;
        let ticket = Some(epoch.clone());
        self.replace(Replacement {
            backup: &backup,
            file: &file,
            epoch: Some(&epoch),
            keep_old: Keep::Always,
            ticket,
            is_behind: false,
        })
        .await?;
        fs::remove_file(staged).ok();
        info!(domain = backup.contents.domain_uuid, "restored the database");
        Ok(())
    }

    /// Starts over from a peer's backup, as a server that has never existed before.
    pub(super) async fn seed(&mut self, old: &Database, seed: &Seed, ticket: Option<String>) -> Result<(), Refusal> {
        // The file is used once at most, since the changes that it lacks are kept for a week only.
        let staged = backup_folder::staged_seed(&self.settings.paths);
        let file = read_staged(&staged, &seed.checksum);
        fs::remove_file(staged).ok();
        self.check_holds(old).await?;
        self.check_epoch(seed.epoch.as_ref())?;
        let file = file?;

        self.report_activity("checking the backup");
        let backup = block_in_place(|| Backup::read(&file)).map_err(failed)?;
        if backup.contents.domain_uuid != seed.domain_uuid {
            return Err(failed(format!(
                "the backup is of domain {}, not {}",
                backup.contents.domain_uuid, seed.domain_uuid
            )));
        }
        self.stop_for_refill().await?;
        let mut identity = self.own_identity().await;
        identity.uuid = Uuid::new_v4().to_string();
        let file =
            block_in_place(|| identity.stamp(&file)).map_err(|why| failed(format!("cannot use the backup: {why}")))?;

        let keep_old = Keep::when_replaced(old, &seed.domain_uuid);
        self.replace(Replacement {
            backup: &backup,
            file: &file,
            epoch: seed.epoch.as_ref(),
            keep_old,
            ticket,
            is_behind: true,
        })
        .await?;
        info!(entries = backup.contents.entry_count, server = identity.uuid, "seeded the database");
        Ok(())
    }

    /// The node keeps its replication certificate, so that its peers need not restart to learn another.
    async fn own_identity(&self) -> ServerIdentity {
        match Kanidmd::of_server(&self.settings).back_up(ServerIdentity::read).await {
            Ok((identity, _)) => identity,
            Err(why) => {
                warn!(why, "cannot read the replication key, so the server will make a new one");
                ServerIdentity::default()
            }
        }
    }

    fn check_epoch(&mut self, expected: Option<&String>) -> Result<(), Refusal> {
        self.read_mounted_files();
        if self.epoch() == expected {
            Ok(())
        } else {
            Err(Refusal::Stale("a restore has begun, or has been withdrawn".to_owned()))
        }
    }

    /// The server must have been stopped.
    async fn replace(&mut self, new: Replacement<'_>) -> Result<(), Refusal> {
        self.report_activity(format!("restoring and indexing {} entries", new.backup.contents.entry_count));
        let folder = volume::restoring_folder(&self.settings.paths);
        let outcome = async {
            self.build(&new, &folder).await.map_err(failed)?;
            self.check_epoch(new.epoch)?;
            self.set_aside(new.keep_old).await?;
            // With an empty epoch, a crash from here on leaves the database superseded if there has been a restore, and
            // the controller sends the order again.
            self.volume_state.reset(Record { is_behind: new.is_behind, ..Record::default() }, Some(String::new()));
            volume::move_in(&self.settings.paths, &folder).map_err(failed)?;
            self.accept_new_database(new.ticket, new.is_behind);
            Ok(())
        };
        let outcome = outcome.await;
        fs::remove_dir_all(&folder).ok();
        outcome
    }

    async fn build(&self, new: &Replacement<'_>, folder: &Path) -> Result<(), String> {
        fs::remove_dir_all(folder).ok();
        fs::create_dir_all(folder).map_err(cannot("create", folder))?;
        let kanidmd = Kanidmd::offline(&self.settings.kanidmd, &new.backup.domain_name, folder, folder)?;
        kanidmd.restore(new.backup, new.file).await
    }
}
