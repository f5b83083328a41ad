//! Proving that a file is the backup that was expected, and that it restores.

use std::{fs, path::Path};

use kaniward_api::{backup::Contents, layout::Paths};
use kaniward_archive::{Backup, CheckedBackup};
use tracing::info;

use crate::kanidmd::{Kanidmd, cannot};

/// Reads the file called `name`. Whatever is empty in `expected` is not compared.
pub fn read(file: &[u8], name: &str, domain: &str, expected: &Contents) -> Result<CheckedBackup, String> {
    let checked = CheckedBackup::read(file).map_err(|why| format!("{name} cannot be restored: {why}"))?;
    let found = &checked.backup.contents;
    let count =
        |contents: &Contents| if contents.entry_count == 0 { String::new() } else { contents.entry_count.to_string() };
    for (what, actual, wanted) in [
        ("domain", checked.backup.domain_name.as_str(), domain),
        ("domain UUID", &found.domain_uuid, &expected.domain_uuid),
        ("checksum", &found.checksum, &expected.checksum),
        ("entry count", &count(found), &count(expected)),
    ] {
        if !wanted.is_empty() && actual != wanted {
            return Err(format!("{name} has the {what} {actual}, not {wanted}"));
        }
    }
    Ok(checked)
}

/// Restores a backup into scratch space.
pub async fn trial(program: &Path, backup: &Backup, file: &[u8], paths: &Paths) -> Result<(), String> {
    let folder = paths.scratch.join("trial");
    // An earlier trial would otherwise pass for this one.
    fs::remove_dir_all(&folder).ok();
    restore(program, backup, file, &folder, paths).await
}

/// Restores a backup into the folder `data`, and reads every entry back.
pub async fn restore(program: &Path, backup: &Backup, file: &[u8], data: &Path, paths: &Paths) -> Result<(), String> {
    fs::create_dir_all(data).map_err(cannot("create", data))?;
    Kanidmd::offline(program, &backup.domain_name, data, &paths.scratch)?.restore(backup, file).await?;
    info!(entries = backup.contents.entry_count, "the backup restores");
    Ok(())
}
