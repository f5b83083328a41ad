//! One backup of the running server. It takes a while on a large database, so it runs in a task of its own.

use std::{fs, sync::Arc};

use jiff::Timestamp;
use kaniward_api::layout::Paths;
use kaniward_archive::{Backup, CheckedBackup};
use kaniward_client::agent::ReferenceCheck;
use tokio::sync::Mutex;
use tracing::{info, warn};

use crate::{
    backup_folder::{self, ScheduledBackup},
    kanidmd::{Kanidmd, blocking, cannot},
    settings::Settings,
};

/// A backup that is still to be made.
pub struct LiveBackup {
    pub settings: Settings,
    pub domain_uuid: String,
    /// Its name in the backup folder, if it is to be stored.
    pub name: Option<String>,
    /// If it has no name: among how many scheduled backups it is stored, as far as there is room. 0 stores nothing.
    pub copies: usize,
    /// Backups take turns, since each needs several times the database's size in memory.
    pub turn: Arc<Mutex<()>>,
}

pub struct MadeBackup {
    pub file: Vec<u8>,
    pub references: ReferenceCheck,
}

impl LiveBackup {
    pub async fn make(self) -> Result<MadeBackup, String> {
        let _turn = self.turn.lock().await;
        let (checked, file) = Kanidmd::of_server(&self.settings).back_up(CheckedBackup::read).await?;
        if checked.backup.contents.domain_uuid != self.domain_uuid {
            return Err(format!("Kanidm's backup is of domain {}", checked.backup.contents.domain_uuid));
        }
        let made = MadeBackup {
            file,
            references: ReferenceCheck { at: Timestamp::now(), dangling: checked.dangling_references },
        };
        let paths = self.settings.paths;
        let Self { name, domain_uuid, copies, .. } = self;
        blocking(move || {
            if let Some(name) = name {
                store(&paths, &name, &made.file)?;
            } else if copies > 0 {
                // Whoever asked has another place for it, which a full volume must not keep it from.
                match store(&paths, &backup_folder::scheduled_name(made.references.at), &made.file) {
                    Ok(()) => rotate(&paths, &domain_uuid, copies),
                    Err(why) => warn!(why, "cannot keep a copy of the backup"),
                }
            }
            Ok(made)
        })
        .await
    }

    /// Makes it, and then deletes the scheduled backups beyond the newest `versions`.
    pub async fn make_and_rotate(self, versions: usize) -> Result<ReferenceCheck, String> {
        let paths = self.settings.paths.clone();
        let domain_uuid = self.domain_uuid.clone();
        let references = self.make().await?.references;
        blocking(move || {
            rotate(&paths, &domain_uuid, versions);
            Ok(references)
        })
        .await
    }
}

fn store(paths: &Paths, name: &str, file: &[u8]) -> Result<(), String> {
    backup_folder::store(paths, name, file).map_err(cannot("write to", &paths.backups()))?;
    info!(name, "made a backup");
    Ok(())
}

fn rotate(paths: &Paths, domain_uuid: &str, versions: usize) {
    let is_own = |file: &[u8]| domain_of(file).map(|found| found == domain_uuid);
    if let Err(error) = backup_folder::rotate(paths, versions, is_own) {
        warn!(%error, "cannot delete old backups");
    }
}

/// The time of the newest good scheduled backup of a domain.
pub async fn newest_scheduled(paths: Paths, domain_uuid: String) -> Option<Timestamp> {
    let now = Timestamp::now();
    let is_good = move |ScheduledBackup { time, path }: &ScheduledBackup| {
        *time <= now && fs::read(path).is_ok_and(|file| domain_of(&file).as_ref() == Some(&domain_uuid))
    };
    let newest = blocking(move || Ok(backup_folder::scheduled(&paths).into_iter().find(is_good)));
    Some(newest.await.ok()??.time)
}

fn domain_of(file: &[u8]) -> Option<String> {
    Some(Backup::read(file).ok()?.contents.domain_uuid)
}
