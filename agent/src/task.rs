//! The agent in a Job: get a backup, prove that it restores, and put it somewhere.

use std::{fs, path::Path, time::Duration};

use kaniward_api::{
    layout::{AGENT_CA_FILE, OPERATOR_IDENTITY_FILE, Paths},
    names::is_export_of,
    task::{Destination, Origin, Task, TaskResult},
};
use kaniward_archive::{Backup, CheckedBackup};
use kaniward_certs::{Certificate, Identity};
use kaniward_client::{Error, agent::Agent};
use tokio::{net::lookup_host, time::sleep};
use tracing::info;

use crate::{
    kanidmd::{Kanidmd, cannot},
    volume::write_atomically,
};

/// With the pause, these attempts last long enough for a server's pod to be replaced.
const ATTEMPTS: u32 = 30;
const PAUSE: Duration = Duration::from_secs(2);

/// Carries a task out, and returns what is in the backup or why it could not.
pub async fn perform(task: &Task, paths: &Paths, program: &Path) -> Result<TaskResult, String> {
    let Fetched { file, name } = fetch(task, paths, program).await?;
    let CheckedBackup { backup, dangling_references } =
        CheckedBackup::read(&file).map_err(|why| format!("{name} cannot be restored: {why}"))?;
    let found = &backup.contents;
    let expected = &task.expected;
    for (what, actual, wanted) in [
        ("domain", &backup.domain_name, &task.domain),
        ("domain UUID", &found.domain_uuid, &expected.domain_uuid),
        ("checksum", &found.checksum, &expected.checksum),
    ] {
        if !wanted.is_empty() && actual != wanted {
            return Err(format!("{name} has the {what} {actual}, not {wanted}"));
        }
    }
    // A file that is only being inspected gets no trial restore. It passed one when it was written, perhaps under
    // another version of Kanidm.
    if !matches!(task.to, Destination::Nowhere) {
        let is_trial = !matches!(task.to, Destination::Volume);
        let data = if is_trial { paths.scratch.join("trial") } else { paths.data.clone() };
        fs::create_dir_all(&data).map_err(cannot("create", &data))?;
        Kanidmd::offline(program, &task.domain, &data, &paths.scratch)?.restore(&backup, &file).await?;
        info!(entries = found.entry_count, "the backup restores");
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
        Destination::Server(address) => {
            with_retries(async || connect(paths, address).await?.stage(file.clone()).await)
                .await
                .map_err(|error| format!("cannot send it to {address}: {error}"))?;
        }
        Destination::Volume | Destination::Nowhere => {}
    }
    Ok(TaskResult {
        file: matches!(task.from, Origin::LastExport(_)).then_some(name),
        warnings: dangling_references,
        contents: backup.contents,
    })
}

struct Fetched {
    file: Vec<u8>,
    /// What to call it in a message.
    name: String,
}

async fn fetch(task: &Task, paths: &Paths, program: &Path) -> Result<Fetched, String> {
    match &task.from {
        Origin::Server(address) => {
            let file =
                with_retries(async || connect(paths, address).await?.export(&task.expected.domain_uuid).await).await;
            let file = file.map_err(|error| format!("cannot get a backup from {address}: {error}"))?;
            Ok(Fetched { file, name: "The backup".to_owned() })
        }
        Origin::Kept(name, addresses) => {
            for address in addresses {
                match with_retries(async || connect(paths, address).await?.kept_backup(name).await).await {
                    Err(Error::Status { status: 404, .. }) => {}
                    file => {
                        let file = file.map_err(|error| format!("cannot get {name} from {address}: {error}"))?;
                        return Ok(Fetched { file, name: name.clone() });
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
            Ok(Fetched { file, name: "The backup".to_owned() })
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
    Ok(Fetched { file, name })
}

/// Tries again while an agent does not answer, or its server is between two runs.
async fn with_retries<T>(call: impl AsyncFn() -> Result<T, Error>) -> Result<T, Error> {
    for _ in 1..ATTEMPTS {
        match call().await {
            Err(error @ (Error::Transport(_) | Error::Status { status: 409 | 503, .. })) => {
                info!(%error, "trying again");
            }
            outcome => return outcome,
        }
        sleep(PAUSE).await;
    }
    call().await
}

async fn connect(paths: &Paths, address: &str) -> Result<Agent, Error> {
    let unreachable = |error: std::io::Error| Error::Transport(error.to_string());
    let read = |name: &str| fs::read(paths.inbox.join(name)).map_err(unreachable);
    let operator = read(OPERATOR_IDENTITY_FILE)?;
    let authorities = Certificate::all_from_pem(&read(AGENT_CA_FILE)?)?;
    let found = lookup_host(address).await.map_err(unreachable)?.next().ok_or(Error::Unexpected("a lookup"))?;
    Agent::new(found, &Identity::from_pem(&operator, &operator)?, &authorities)
}
