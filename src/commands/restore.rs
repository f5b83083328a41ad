//! `kaniward restore`: find the backup, say what it would undo, ask, and follow a KanidmRestore.

use std::{path::Path, time::Duration};

use anyhow::{Context, anyhow, bail, ensure};
use jiff::Timestamp;
use kaniward_api::{
    Kanidm,
    backup::{KanidmRestore, Phase},
    identity::reserved::is_reserved,
    rules::syntax::is_uuid,
    task::Wanted,
};
use kaniward_archive::{Backup, Changes, History};
use kaniward_client::agent::{UPLOADS_SINCE, upload_name};
use kaniward_repository::{Error, choice};
use kube::{Client, ResourceExt, api::DynamicObject};
use serde_json::{Value, json};

use super::{
    backups::with_id,
    cluster::get,
    operation,
    output::{confirm, print},
    repository::Found,
    tunnel::Tunnel,
};
use crate::cli::{ClusterOptions, RestoreOptions};

/// The most that an agent takes.
const MAX_FILE_SIZE: u64 = 1 << 30;
/// The cluster reaches the bucket even if this machine does not, so that is not waited for long.
const LISTING_TIMEOUT: Duration = Duration::from_secs(30);
const NAMES_SHOWN: usize = 10;

/// What is about to be restored.
struct Chosen {
    description: String,
    /// Its entries, if this machine can read it.
    history: Option<History>,
    /// Otherwise, what has changed since this time is lost.
    time: Option<Timestamp>,
    /// Whether it is known to be of another domain than the one that runs.
    is_foreign: bool,
    /// The fields of the restore's spec that lead to it.
    spec: Value,
    /// The file to upload first, and its number.
    upload: Option<(u64, Vec<u8>)>,
}

pub async fn run(cluster: &ClusterOptions, options: &RestoreOptions) -> anyhow::Result<()> {
    let client = cluster.client().await?;
    let kanidm = get::<Kanidm>(&client, &options.kanidm).await?;
    let mut chosen = match &options.file {
        Some(path) => from_file(path, &kanidm)?,
        None => from_repository(&client, &kanidm, options).await?,
    };
    eprintln!("Kanidm {} goes back to {}.", options.kanidm, chosen.description);
    eprintln!("{}", losses(&client, &kanidm, &chosen).await);
    eprintln!("The current data is backed up first. Logins stop until the restore is done.");
    if !options.yes {
        confirm(&options.kanidm, "restore")?;
    }

    let upload_id = chosen.upload.as_ref().map(|(id, _)| *id);
    if let Some((id, file)) = chosen.upload {
        let Tunnel { agent, report, .. } = &Tunnel::to_first_server(&client, &kanidm).await?;
        ensure!(
            report.revision >= UPLOADS_SINCE,
            "the agent of {0} is too old to take a file. Delete pod {0} for a new one",
            report.pod
        );
        agent.upload(id, file).await.with_context(|| format!("cannot send the file to {}", report.pod))?;
    }
    chosen.spec["targetRef"] = json!({"name": options.kanidm, "uid": kanidm.uid()});
    let name = operation::dated_name(&options.kanidm);
    let outcome = operation::run::<KanidmRestore>(&client, &name, chosen.spec, options.timeout).await;
    // Kaniward removes the file once a restore has used it. One that was denied, or has failed at once, never does.
    if let Some(id) = upload_id
        && (outcome.is_ok() || get::<KanidmRestore>(&client, &name).await.is_err())
    {
        let delete =
            async { anyhow::Ok(Tunnel::to_first_server(&client, &kanidm).await?.agent.delete_upload(id).await?) };
        if let Err(error) = delete.await {
            eprintln!("{} may still be in /data/backups of the first server: {error:#}", upload_name(id));
        }
    }
    let (_, status) = outcome?;
    ensure!(status.phase == Phase::Completed, "KanidmRestore {name} failed: {}", status.message);
    let stored = status.safety_backup_id.map(|id| format!("The data from before is backup {id}.\n"));
    let local = status.safety_backup.map(|file| format!("The data from before is in /data/backups/{file}.\n"));
    print(&format!("{}.\n{}", status.message, stored.or(local).unwrap_or_default()))
}

fn domain(kanidm: &DynamicObject) -> &str {
    kanidm.data["spec"]["domain"].as_str().unwrap_or_default()
}

fn pin(kanidm: &DynamicObject) -> Option<&str> {
    kanidm.data["status"]["domainUuid"].as_str()
}

fn from_file(path: &Path, kanidm: &DynamicObject) -> anyhow::Result<Chosen> {
    let name = path.display();
    let unreadable = || format!("cannot read {name}");
    ensure!(path.metadata().with_context(unreadable)?.len() <= MAX_FILE_SIZE, "{name} is larger than 1 GiB");
    let file = std::fs::read(path).with_context(unreadable)?;
    ensure!(!file.starts_with(b"age-encryption.org/"), "{name} is encrypted. Open it with `age --decrypt` first");
    let unusable = |why| anyhow!("{name} cannot be restored: {why}");
    let backup = Backup::read(&file).map_err(unusable)?;
    ensure!(
        backup.domain_name == domain(kanidm),
        "{name} has the domain {:?}, not {}",
        backup.domain_name,
        domain(kanidm)
    );
    let history = History::read(&file).map_err(unusable)?;
    let id = Timestamp::now().as_millisecond().unsigned_abs();
    Ok(Chosen {
        description: format!("{name}, whose last change is of {:.0}", history.last_change()),
        history: Some(history),
        time: None,
        is_foreign: pin(kanidm).is_some_and(|pin| pin != backup.contents.domain_uuid),
        spec: json!({"source": {"local": {"fileName": upload_name(id)}}}),
        upload: Some((id, file)),
    })
}

async fn from_repository(client: &Client, kanidm: &DynamicObject, options: &RestoreOptions) -> anyhow::Result<Chosen> {
    let found = Found::in_cluster(client, options.repository.as_deref()).await?;
    let name = found.name.clone();
    let spec = |key: &str, value: Value| json!({"source": {"repository": {"name": name, key: value}}, "safetyBackup": {"repositoryRef": {"name": name}}});
    let repository = found.open();
    let listing = tokio::time::timeout(LISTING_TIMEOUT, repository.list()).await.context("it does not answer");
    let backups = match listing.and_then(|listing| Ok(listing?)) {
        Ok(listing) => listing.backups,
        Err(error) => {
            eprintln!("This machine cannot list repository {name}, so the cluster will find the backup: {error}");
            let (description, spec) = match (&options.id, options.before) {
                (Some(id), _) => {
                    ensure!(is_uuid(id), "give the whole id of the backup");
                    (format!("backup {id}"), spec("backupId", json!(id)))
                }
                (_, time) => (
                    format!("the newest backup before {:.0}, which may be older", time.unwrap_or_default()),
                    spec("before", json!(time)),
                ),
            };
            return Ok(Chosen {
                description,
                history: None,
                time: options.before,
                is_foreign: false,
                spec,
                upload: None,
            });
        }
    };
    let wanted = Wanted {
        domain: domain(kanidm).to_owned(),
        id: options.id.as_ref().map(|id| with_id(&backups, id)).transpose()?.map(|backup| backup.id().to_owned()),
        domain_uuid: pin(kanidm).map(str::to_owned),
        writer_uid: kanidm.uid(),
        before: options.before,
        ..Wanted::default()
    };
    let backup = choice::for_restore(&backups, &wanted).map_err(anyhow::Error::msg)?;
    let history = match repository.read(backup).await {
        Ok((_, file)) => History::read(&file).ok(),
        Err(Error::Damaged(why)) => bail!("backup {} is damaged: {why}", backup.id()),
        Err(_) => None,
    };
    let is_own = kanidm.uid().as_deref() == Some(backup.writer_uid());
    let origin = if is_own { String::new() } else { format!(", which another Kanidm wrote ({})", backup.writer_uid()) };
    Ok(Chosen {
        description: format!("backup {} of {:.0}{origin}", backup.id(), backup.time),
        history,
        // A manifest of Kaniop's does not say whether it is of this directory at all.
        time: Some(backup.time).filter(|_| is_own || backup.domain_uuid.is_some()),
        is_foreign: pin(kanidm).zip(backup.domain_uuid.as_deref()).is_some_and(|(pin, uuid)| pin != uuid),
        spec: spec("backupId", json!(backup.id())),
        upload: None,
    })
}

/// What the running directory has that the backup lacks, by Kanidm's own record of when each entry changed.
async fn losses(client: &Client, kanidm: &DynamicObject, chosen: &Chosen) -> String {
    const UNKNOWN: &str = "Every change since then is lost.";
    if chosen.is_foreign {
        return "That is a backup of another directory with the same domain name, so every current entry is lost."
            .to_owned();
    }
    let current = async {
        History::read(&Tunnel::to_ready_server(client, kanidm).await?.export().await?).map_err(anyhow::Error::msg)
    };
    let changes = match (current.await, &chosen.history, chosen.time) {
        (Ok(current), Some(backup), _) => current.against(backup),
        (Ok(current), None, Some(time)) => current.since(time),
        (Ok(_), None, None) => return UNKNOWN.to_owned(),
        (Err(error), ..) => return format!("{UNKNOWN} They cannot be listed: {error:#}."),
    };
    describe(changes, &kanidm.name_any())
}

fn describe(Changes { lost, changed, returning }: Changes, kanidm: &str) -> String {
    let line = |(what, mut names): (&str, Vec<String>)| {
        names.retain(|name| !is_reserved(name, kanidm));
        let count = names.len();
        names.sort();
        names.truncate(NAMES_SHOWN);
        let more = if count > NAMES_SHOWN { ", ..." } else { "" };
        (count > 0).then(|| format!("  {what} ({count}): {}{more}", names.join(", ").escape_debug()))
    };
    let lists = [("Lost", lost), ("Changed back", changed), ("Back again", returning)];
    let lines: Vec<_> = lists.into_iter().filter_map(line).collect();
    if lines.is_empty() {
        return "No entry has changed since then.".to_owned();
    }
    format!("{}\nIdentity resources are applied again afterwards.", lines.join("\n"))
}
