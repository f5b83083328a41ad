//! Copies of the stopped database, kept beside it on the data volume.

use std::{
    fs::{self, File, OpenOptions},
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use jiff::Timestamp;
use kaniward_api::{layout::Paths, version::Minor};
use kaniward_client::agent::Database;
use tracing::info;

use crate::disk::agent_folder;

/// The suffixes of SQLite's files. The database itself comes last, so that a move that is cut short never leaves an old
/// write-ahead log beside a new database.
const SUFFIXES: [&str; 3] = ["-shm", "-wal", ""];
const SET_ASIDE_PREFIX: &str = "set-aside-";
const UPGRADE_PREFIX: &str = "before-upgrade-";
const REFRESH_PREFIX: &str = "before-refresh-";
const COPIES_KEPT: usize = 2;
/// The name of a folder while it is being written or deleted. Its content is never used.
const INCOMPLETE: &str = "incomplete";
/// The database as it was before a refresh that has not been accepted yet.
const REFRESHING: &str = "refreshing";
/// Where a new database is built from a backup.
const RESTORING: &str = "restoring";

/// Replaces a file so that no reader and no crash finds a part of it.
pub fn write_atomically(path: &Path, content: &[u8], mode: u32) -> io::Result<()> {
    let staged = path.with_added_extension("new");
    fs::remove_file(&staged).ok();
    let mut file = OpenOptions::new().write(true).create_new(true).mode(mode).open(&staged)?;
    // A partly written file is removed, so that it does not take up more of a full disk.
    file.write_all(content).and_then(|()| file.sync_all()).inspect_err(|_| drop(fs::remove_file(&staged)))?;
    fs::rename(staged, path)
}

/// The path of each file of the live database, and the path of the same file in `folder`.
fn files(paths: &Paths, folder: &Path) -> [(PathBuf, PathBuf); 3] {
    SUFFIXES.map(|suffix| {
        let mut name = paths.database().file_name().unwrap_or_default().to_owned();
        name.push(suffix);
        (paths.data.join(&name), folder.join(name))
    })
}

/// Runs `transfer` on each file of the database, towards a new folder.
fn transfer(paths: &Paths, folder: &Path, transfer: impl Fn(&Path, &Path) -> io::Result<()>) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    files(paths, folder).iter().filter(|(live, _)| live.exists()).try_for_each(|(live, kept)| transfer(live, kept))?;
    File::open(folder)?.sync_all()
}

fn copy_file(from: &Path, to: &Path) -> io::Result<()> {
    fs::copy(from, to).and_then(|_| File::open(to)?.sync_all())
}

fn rename(paths: &Paths, from: &Path, to: &Path) -> io::Result<()> {
    fs::rename(from, to)?;
    File::open(agent_folder(paths))?.sync_all()
}

fn clear_incomplete(paths: &Paths) -> io::Result<PathBuf> {
    let folder = agent_folder(paths).join(INCOMPLETE);
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    Ok(folder)
}

/// Copies the database to `folder`. The copy gets that name only once it is whole, so that partial copies on a full
/// disk cannot cause good ones to be pruned.
fn copy(paths: &Paths, folder: &Path) -> io::Result<()> {
    let staged = clear_incomplete(paths)?;
    let version = agent_folder(paths).join("version");
    let copy_version = |()| if version.exists() { copy_file(&version, &staged.join("version")) } else { Ok(()) };
    let copied = transfer(paths, &staged, copy_file).and_then(copy_version);
    copied.and_then(|()| rename(paths, &staged, folder)).inspect_err(|_| drop(clear_incomplete(paths)))
}

fn discard(paths: &Paths, folder: &Path) -> io::Result<()> {
    rename(paths, folder, &clear_incomplete(paths)?)?;
    clear_incomplete(paths).map(drop)
}

fn timestamped_folder(paths: &Paths, prefix: &str, now: Timestamp) -> PathBuf {
    agent_folder(paths).join(format!("{prefix}{}", now.strftime("%Y%m%dT%H%M%S%.3fZ")))
}

/// Empties the node by moving its database away.
pub fn set_aside(paths: &Paths, keep: Keep, now: Timestamp) -> io::Result<()> {
    let folder = match keep {
        Keep::Never => clear_incomplete(paths)?,
        Keep::Recent => timestamped_folder(paths, REFRESH_PREFIX, now),
        Keep::Always => timestamped_folder(paths, SET_ASIDE_PREFIX, now),
    };
    transfer(paths, &folder, |from, to| fs::rename(from, to))?;
    if keep == Keep::Never {
        return clear_incomplete(paths).map(drop);
    }
    info!(folder = %folder.display(), "moved the database aside");
    prune(paths, REFRESH_PREFIX)
}

pub fn restoring_folder(paths: &Paths) -> PathBuf {
    agent_folder(paths).join(RESTORING)
}

/// Moves the database in `folder` into an empty node. If that is cut short, the server finds no database at all.
pub fn move_in(paths: &Paths, folder: &Path) -> io::Result<()> {
    files(paths, folder).iter().filter(|(_, new)| new.exists()).try_for_each(|(live, new)| {
        File::open(new)?.sync_all()?;
        fs::rename(new, live)
    })?;
    File::open(&paths.data)?.sync_all()
}

/// Copies the database before another version of Kanidm opens it, since a migration has no way back.
///
/// Doing this at start covers every route to a new image, a drained node included. A database that
/// holds no data is moved aside instead, so that it cannot keep an older version from starting.
pub fn prepare_for(version: &str, is_empty: bool, paths: &Paths, now: Timestamp) -> io::Result<()> {
    let record = agent_folder(paths).join("version");
    let last = fs::read_to_string(&record).unwrap_or_default();
    if last == version {
        return Ok(());
    }
    fs::create_dir_all(agent_folder(paths))?;
    if paths.database().exists() && is_empty && Minor::parse(version) < Minor::parse(&last) {
        set_aside(paths, Keep::Always, now)?;
    } else if paths.database().exists() {
        let folder = timestamped_folder(paths, UPGRADE_PREFIX, now);
        copy(paths, &folder)?;
        info!(folder = %folder.display(), version, "copied the database before a change of version");
        prune(paths, UPGRADE_PREFIX)?;
    }
    write_atomically(&record, version.as_bytes(), 0o640)
}

/// Copies the database, to be put back unless [`finish_refresh`] follows.
pub fn begin_refresh(paths: &Paths) -> io::Result<()> {
    copy(paths, &copy_before_refresh(paths))
}

/// The folder that [`begin_refresh`] makes.
pub fn copy_before_refresh(paths: &Paths) -> PathBuf {
    agent_folder(paths).join(REFRESHING)
}

/// How long to keep the database that a refresh has replaced.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Keep {
    Never,
    Recent,
    Always,
}

impl Keep {
    /// Another domain may have no other copy, so it stays for good.
    pub fn when_replaced(old: &Database, new_domain_uuid: &str) -> Self {
        match old {
            Database { holds_data: false, .. } => Self::Never,
            _ if old.domain_uuid == new_domain_uuid => Self::Recent,
            _ => Self::Always,
        }
    }
}

pub fn finish_refresh(paths: &Paths, keep: Keep, now: Timestamp) -> io::Result<()> {
    let copy = copy_before_refresh(paths);
    let folder = match keep {
        Keep::Never => return discard(paths, &copy),
        Keep::Recent => timestamped_folder(paths, REFRESH_PREFIX, now),
        Keep::Always => timestamped_folder(paths, SET_ASIDE_PREFIX, now),
    };
    rename(paths, &copy, &folder)?;
    info!(folder = %folder.display(), "kept the database that the refresh replaced");
    prune(paths, REFRESH_PREFIX)
}

/// Puts back the database from before a refresh that failed or was cut short, if there was one.
pub fn undo_refresh(paths: &Paths) -> io::Result<()> {
    let folder = copy_before_refresh(paths);
    if !folder.exists() {
        return Ok(());
    }
    for (live, kept) in files(paths, &folder) {
        // Written over rather than renamed, so that the file keeps its time of creation.
        if kept.exists() {
            copy_file(&kept, &live)?;
        } else if live.exists() {
            fs::remove_file(live)?;
        }
    }
    info!("put back the database from before the refresh");
    discard(paths, &folder)
}

fn prune(paths: &Paths, prefix: &str) -> io::Result<()> {
    let mut names =
        fs::read_dir(agent_folder(paths))?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
    names.retain(|name| name.to_string_lossy().starts_with(prefix));
    names.sort();
    names.iter().rev().skip(COPIES_KEPT).try_for_each(|name| fs::remove_dir_all(agent_folder(paths).join(name)))
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn volume() -> (tempfile::TempDir, Paths) {
        let root = tempfile::tempdir().unwrap();
        let paths = Paths::under(root.path());
        fs::create_dir_all(&paths.data).unwrap();
        (root, paths)
    }

    pub fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    /// The databases in the kept folders, oldest first.
    fn kept(paths: &Paths) -> Vec<String> {
        let mut folders: Vec<_> =
            fs::read_dir(agent_folder(paths)).unwrap().map(|entry| entry.unwrap().path()).collect();
        folders.sort();
        folders.iter().filter_map(|folder| fs::read_to_string(folder.join("kanidm.db")).ok()).collect()
    }

    #[test]
    fn each_change_of_version_is_preceded_by_one_copy_and_the_last_two_stay() {
        let (_root, paths) = volume();
        for (second, version) in (0..).zip(["1", "1", "2", "2", "3", "4", "4"]) {
            prepare_for(version, false, &paths, at(second)).unwrap();
            fs::write(paths.database(), format!("written by {version}")).unwrap();
        }
        assert_eq!(kept(&paths), ["written by 2", "written by 3"]);
    }

    #[test]
    fn only_an_empty_database_makes_way_for_an_older_version() {
        for is_empty in [true, false] {
            let (_root, paths) = volume();
            prepare_for("1.10.5", true, &paths, at(0)).unwrap();
            fs::write(paths.database(), "newer").unwrap();
            prepare_for("1.9.4", is_empty, &paths, at(1)).unwrap();
            assert_eq!((paths.database().exists(), kept(&paths)), (!is_empty, vec!["newer".to_owned()]));
        }
    }

    #[test]
    fn an_unfinished_refresh_is_undone_and_a_finished_one_leaves_its_copy() {
        let (_root, paths) = volume();
        let log = paths.data.join("kanidm.db-wal");
        let live = || fs::read_to_string(paths.database()).unwrap();
        fs::write(paths.database(), "old").unwrap();
        begin_refresh(&paths).unwrap();
        fs::write(paths.database(), "half refreshed").unwrap();
        fs::write(&log, "its log").unwrap();
        undo_refresh(&paths).unwrap();
        assert_eq!((live().as_str(), log.exists(), kept(&paths).len()), ("old", false, 0));

        for (second, keep) in (0..).zip([Keep::Always, Keep::Never, Keep::Recent, Keep::Recent, Keep::Recent]) {
            begin_refresh(&paths).unwrap();
            fs::write(paths.database(), second.to_string()).unwrap();
            finish_refresh(&paths, keep, at(second)).unwrap();
            undo_refresh(&paths).unwrap();
        }
        assert_eq!(live(), "4");
        assert_eq!(kept(&paths), ["2", "3", "old"]);
    }

    #[test]
    fn setting_aside_takes_the_log_along_and_survives_later_upgrades() {
        let (_root, paths) = volume();
        fs::write(paths.database(), "old").unwrap();
        fs::write(paths.data.join("kanidm.db-wal"), "log").unwrap();
        set_aside(&paths, Keep::Always, at(0)).unwrap();
        assert_eq!(fs::read_dir(&paths.data).unwrap().count(), 1);

        fs::write(paths.database(), "new").unwrap();
        for second in 1..5 {
            prepare_for(&second.to_string(), false, &paths, at(second)).unwrap();
        }
        assert_eq!(kept(&paths), ["new", "new", "old"]);
    }
}
