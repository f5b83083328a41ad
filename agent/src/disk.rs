//! Measuring the data volume.

use std::{
    io,
    path::{Path, PathBuf},
};

use kaniward_api::layout::Paths;
use kaniward_client::disk::DiskUsage;
use walkdir::WalkDir;

/// The agent's own folder on the volume.
pub fn agent_folder(paths: &Paths) -> PathBuf {
    paths.data.join("kaniward")
}

pub fn usage(paths: &Paths) -> io::Result<DiskUsage> {
    let file_system = rustix::fs::statvfs(&paths.data)?;
    Ok(DiskUsage {
        capacity: file_system.f_blocks * file_system.f_frsize,
        available: file_system.f_bavail * file_system.f_frsize,
        database: size_of(&paths.database()) + size_of(&paths.database().with_extension("db-wal")),
        backups: size_of(&paths.backups()),
        copies: size_of(&agent_folder(paths)),
    })
}

/// Checks that this many more bytes leave the server room to write.
pub fn check_room(paths: &Paths, size: u64) -> io::Result<()> {
    usage(paths)?.check_room(size).map_err(|why| io::Error::new(io::ErrorKind::StorageFull, why))
}

/// The bytes in a file, or in all files below a folder. What is absent has none.
fn size_of(path: &Path) -> u64 {
    let files = WalkDir::new(path).into_iter().filter_map(|entry| entry.ok()?.metadata().ok());
    files.filter(std::fs::Metadata::is_file).map(|file| file.len()).sum()
}
