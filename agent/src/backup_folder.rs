//! The backup folder on the data volume. Scheduled backups are named as Kanidm's own schedule names them, so the files
//! from before a takeover from Kaniop are rotated too.

use std::{fs, io, path::PathBuf};

use jiff::Timestamp;
use kaniward_api::{kaniop::RESTORE_PAYLOAD, layout::Paths};
use tracing::{info, warn};

use crate::{
    disk::{self, agent_folder},
    volume::write_atomically,
};

pub fn scheduled_name(time: Timestamp) -> String {
    format!("backup-{time:.0}.json.gz")
}

/// The file that the next restore is to use.
pub fn staged(paths: &Paths) -> PathBuf {
    agent_folder(paths).join("staged-backup")
}

/// The peer's backup that the node is to start from.
pub fn staged_seed(paths: &Paths) -> PathBuf {
    agent_folder(paths).join("staged-seed")
}

/// Deletes the decrypted backup that a restore under Kaniop has left. Call it only while the server has the data.
pub fn remove_restore_payload(paths: &Paths) {
    match fs::remove_file(paths.data.join(RESTORE_PAYLOAD)) {
        Ok(()) => info!(file = RESTORE_PAYLOAD, "deleted the decrypted backup that Kaniop had left"),
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        Err(error) => warn!(file = RESTORE_PAYLOAD, %error, "cannot delete the decrypted backup that Kaniop has left"),
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct ScheduledBackup {
    pub time: Timestamp,
    pub path: PathBuf,
}

/// The scheduled backups, the newest first.
pub fn scheduled(paths: &Paths) -> Vec<ScheduledBackup> {
    let dated = |path: PathBuf| {
        let time = path.file_name()?.to_str()?.strip_prefix("backup-")?.strip_suffix(".json.gz")?.parse().ok()?;
        Some(ScheduledBackup { time, path })
    };
    let files = fs::read_dir(paths.backups()).into_iter().flatten().flatten();
    let mut all: Vec<_> = files.filter_map(|file| dated(file.path())).collect();
    all.sort_by(|a, b| b.cmp(a));
    all
}

pub fn store(paths: &Paths, name: &str, file: &[u8]) -> io::Result<()> {
    disk::check_room(paths, file.len() as u64)?;
    fs::create_dir_all(paths.backups())?;
    write_atomically(&paths.backups().join(name), file, 0o640)
}

/// Deletes the scheduled backups that are older than the newest `versions` good ones of this domain. Those of another
/// domain always stay. `is_own` returns `None` for a file that is not a good backup.
pub fn rotate(paths: &Paths, versions: usize, is_own: impl Fn(&[u8]) -> Option<bool>) -> io::Result<()> {
    let mut kept = 0;
    for ScheduledBackup { path, .. } in scheduled(paths) {
        match is_own(&fs::read(&path)?) {
            Some(false) => {}
            verdict if kept < versions.max(1) => kept += usize::from(verdict.is_some()),
            _ => fs::remove_file(path)?,
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::volume::tests::{at, volume};

    #[test]
    fn only_the_oldest_scheduled_backups_of_this_domain_go() {
        let (_root, paths) = volume();
        for (name, text) in
            [("backup-1970-01-01T00:00:02.123456789Z.json.gz", "Kaniop's"), ("by-hand.json.gz", "by hand")]
        {
            store(&paths, name, text.as_bytes()).unwrap();
        }
        for (second, text) in [(1, "foreign"), (3, "old"), (4, "newer"), (5, "bad"), (6, "foreign"), (7, "newest")] {
            store(&paths, &scheduled_name(at(second)), text.as_bytes()).unwrap();
        }
        rotate(&paths, 2, |file| (file != b"bad").then_some(file != b"foreign")).unwrap();
        let mut left: Vec<_> = fs::read_dir(paths.backups())
            .unwrap()
            .map(|file| fs::read_to_string(file.unwrap().path()).unwrap())
            .collect();
        left.sort();
        assert_eq!(left, ["bad", "by hand", "foreign", "foreign", "newer", "newest"]);
    }
}
