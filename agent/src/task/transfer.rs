//! Getting a backup, proving that it restores, and putting it somewhere.

use std::{fs, path::Path};

use jiff::Timestamp;
use kaniward_api::{
    layout::Paths,
    names::is_export_of,
    task::{Destination, Origin, StoredBackup, Task, TaskResult},
};
use kaniward_archive::{Backup, CheckedBackup, summarize};
use kaniward_client::Error;
use kaniward_repository::choice;

use super::{
    database, proof, repository,
    servers::{self, connect, with_retries},
};
use crate::{
    kanidmd::{Kanidmd, cannot},
    volume::write_atomically,
};

/// Carries a task out, and returns what is in the backup or why it could not.
pub async fn perform(task: &Task, paths: &Paths, program: &Path) -> Result<TaskResult, String> {
    let started = Timestamp::now();
    let Fetched { file, name, mut stored } = fetch(task, paths, program).await?;
    let CheckedBackup { backup, dangling_references } = proof::read(&file, &name, &task.domain, &task.expected)?;
    match task.to {
        // A file that is only being inspected passed a trial when it was written, perhaps under another version.
        Destination::Nowhere => {}
        Destination::Volume => proof::restore(program, &backup, &file, &paths.data, paths).await?,
        _ => proof::trial(program, &backup, &file, paths).await?,
    }

    let write = |name: &str, content: &[u8]| {
        let path = paths.archive.join(name);
        write_atomically(&path, content, 0o640).map_err(cannot("write", &path))
    };
    match &task.to {
        Destination::File(name, ldif) => {
            write(name, &file)?;
            ldif.iter().try_for_each(|name| write(name, backup.to_ldif(&task.kanidm).as_bytes()))?;
        }
        Destination::Server(address) => servers::stage(paths, address, &file).await?,
        Destination::Repository(target) => {
            let (spec, writer) = &**target;
            let repository = repository::open(spec, paths);
            let manifest = repository.store(&mut std::io::Cursor::new(&file), &backup.contents, writer, started).await;
            stored = Some(manifest.map_err(|error| format!("Cannot store the backup: {error}"))?.summary());
        }
        Destination::Volume | Destination::Nowhere => {}
    }
    Ok(TaskResult {
        file: matches!(task.from, Origin::LastExport(_)).then_some(name),
        warnings: dangling_references,
        contents: backup.contents,
        stored,
        ..TaskResult::default()
    })
}

struct Fetched {
    file: Vec<u8>,
    /// What to call it in a message.
    name: String,
    /// What its manifest says, if it is from a repository. Of a database, only the time is known.
    stored: Option<StoredBackup>,
}

async fn fetch(task: &Task, paths: &Paths, program: &Path) -> Result<Fetched, String> {
    match &task.from {
        Origin::Server(address) => {
            let file =
                with_retries(async || connect(paths, address).await?.export(&task.expected.domain_uuid).await).await;
            let file = file.map_err(|error| format!("cannot get a backup from {address}: {error}"))?;
            Ok(Fetched { file, name: "The backup".to_owned(), stored: None })
        }
        Origin::Kept(name, addresses) => {
            for address in addresses {
                match with_retries(async || connect(paths, address).await?.kept_backup(name).await).await {
                    Err(Error::Status { status: 404, .. }) => {}
                    file => {
                        let file = file.map_err(|error| format!("cannot get {name} from {address}: {error}"))?;
                        return Ok(Fetched { file, name: name.clone(), stored: None });
                    }
                }
            }
            Err(format!("{name} does not exist in /data/backups of any server"))
        }
        Origin::Clone if !paths.database().exists() => {
            Err("the clone has no database: its storage class ignored the snapshot".to_owned())
        }
        Origin::Clone => {
            let (_, file) =
                Kanidmd::offline(program, &task.domain, &paths.data, &paths.scratch)?.back_up(Backup::read).await?;
            Ok(Fetched { file, name: "The backup".to_owned(), stored: None })
        }
        Origin::Database(path) => {
            let folder = paths.scratch.join("source");
            let changed_at = database::copy(&paths.archive, path, &folder)?;
            let (_, file) =
                Kanidmd::offline(program, &task.domain, &folder, &paths.scratch)?.back_up(Backup::read).await?;
            let stored = StoredBackup { created_at: changed_at, ..StoredBackup::default() };
            Ok(Fetched { file, name: "The database".to_owned(), stored: Some(stored) })
        }
        Origin::Repository(source) => {
            let (spec, wanted) = &**source;
            let repository = repository::open(spec, paths);
            let listing = repository.list().await.map_err(|error| error.to_string())?;
            let backup = choice::for_restore(&listing.backups, wanted)?;
            repository::hold(&repository, backup).await;
            let name = format!("Backup {}", backup.id());
            let (manifest, file) =
                repository.read(backup).await.map_err(|error| format!("{name} cannot be read: {error}"))?;
            // Only the file tells which domain one of Kaniop's backups is of.
            if let (None, None, Some(pin)) = (&wanted.id, &backup.domain_uuid, &wanted.domain_uuid)
                && let Some(found) = summarize(&file[..]).ok().filter(|found| found.domain_uuid != *pin)
            {
                return Err(format!(
                    "{name} is of the domain {}, not {pin}. To restore it, name it by its id",
                    found.domain_uuid
                ));
            }
            Ok(Fetched { file, name, stored: Some(manifest.summary()) })
        }
        Origin::File(name) => read_from_claim(paths, name.clone()),
        Origin::LastExport(backup) => {
            let files = fs::read_dir(&paths.archive).map_err(cannot("read", &paths.archive))?;
            let names = files.flatten().filter_map(|file| file.file_name().into_string().ok());
            let newest = names.filter(|name| is_export_of(backup, name)).max();
            read_from_claim(paths, newest.ok_or_else(|| format!("the claim has no file of KanidmBackup {backup}"))?)
        }
    }
}

fn read_from_claim(paths: &Paths, name: String) -> Result<Fetched, String> {
    let file =
        fs::read(paths.archive.join(&name)).map_err(|error| format!("cannot read {name} on the claim: {error}"))?;
    Ok(Fetched { file, name, stored: None })
}
