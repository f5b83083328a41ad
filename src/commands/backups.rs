//! `kaniward backups`. It reaches the bucket from this machine, and only reads.

use std::path::Path;

use anyhow::{Context, bail, ensure};
use jiff::Timestamp;
use kaniward_repository::{Backup, Error, Repository};
use serde::Serialize;
use serde_json::json;

use super::{
    output::{self, Download, print_as},
    repository::Found,
};
use crate::cli::{BackupsOptions, ClusterOptions, Output};

/// One backup. What a damaged manifest or one of Kaniop's does not say is empty.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    id: String,
    created_at: Timestamp,
    domain: String,
    domain_uuid: Option<String>,
    kanidm_uid: String,
    kanidm_version: String,
    entry_count: Option<usize>,
    size: u64,
    reason: String,
    encryption: Option<String>,
    manifest_key: String,
    /// Why it cannot be restored, as far as that has been looked into.
    fault: Option<String>,
}

impl Row {
    fn new(backup: &Backup) -> Self {
        let manifest = backup.manifest.clone().unwrap_or_default();
        Self {
            id: backup.id().to_owned(),
            created_at: backup.time,
            domain: manifest.source.domain,
            domain_uuid: backup.domain_uuid.clone(),
            kanidm_uid: backup.writer_uid().to_owned(),
            kanidm_version: manifest.source.kanidm_version,
            entry_count: manifest.kaniward.map(|own| own.entry_count),
            size: manifest.payload.size_bytes,
            reason: manifest.backup.reason,
            encryption: manifest.encryption.map(|encryption| encryption.at_rest),
            manifest_key: backup.manifest_key(),
            fault: backup.damage.clone(),
        }
    }
}

pub async fn run(cluster: &ClusterOptions, options: &BackupsOptions) -> anyhow::Result<()> {
    let name = options.repository.as_deref();
    let mut found = if options.filename.is_empty() {
        Found::in_cluster(&cluster.client().await?, name).await?
    } else {
        Found::in_files(&options.filename, cluster.namespace.as_deref().unwrap_or("default"), name)?
    };
    found.add_keys(&options.key)?;
    if let Some(endpoint) = &options.endpoint {
        let s3 = found.spec.s3.as_mut().context("--endpoint is for a repository in S3")?;
        s3.insecure = Some(endpoint.starts_with("http://"));
        s3.endpoint = Some(endpoint.clone());
    }
    let location = found.spec.location();
    let repository = found.open();
    let mut backups = repository.list().await?.backups;
    if let Some(id) = &options.id {
        backups = vec![with_id(&backups, id)?.clone()];
    }
    if let Some(path) = &options.download {
        let newest = backups.first().with_context(|| format!("{location} has no backup"))?;
        let is_ambiguous =
            backups.iter().any(|other| Row::new(other).domain != Row::new(newest).domain && other.manifest.is_some());
        ensure!(
            !is_ambiguous || newest.manifest.is_none(),
            "{location} has backups of several domains. Choose one with --id"
        );
        return download(&repository, newest, path, options.output).await;
    }

    let mut rows: Vec<_> = backups.iter().map(Row::new).collect();
    for (row, backup) in rows.iter_mut().zip(&backups).filter(|_| options.verify) {
        match repository.fetch(backup).await {
            Err(Error::Damaged(why) | Error::NoKey(why)) => row.fault = Some(why),
            other => drop(other?),
        }
    }
    let state = if options.verify { "verified" } else { "stored" };
    let text = || if rows.is_empty() { format!("{location} has no backup.\n") } else { table(&rows, state) };
    print_as(options.output, &json!({"items": rows}), text)?;
    let faulty = rows.iter().filter(|row| row.fault.is_some()).count();
    ensure!(!options.verify || faulty == 0, "{faulty} of {} backups could not be verified", rows.len());
    Ok(())
}

/// The one backup whose id starts with `id`.
pub fn with_id<'a>(backups: &'a [Backup], id: &str) -> anyhow::Result<&'a Backup> {
    let matching: Vec<_> = backups.iter().filter(|backup| backup.id().starts_with(&id.to_lowercase())).collect();
    match matching[..] {
        [backup] => Ok(backup),
        [] => bail!("no backup has the id {id:?}. `kaniward backups` lists them"),
        _ => bail!("the ids of {} backups start with {id:?}", matching.len()),
    }
}

async fn download(repository: &Repository, backup: &Backup, path: &Path, output: Output) -> anyhow::Result<()> {
    let target = Download::new(path)?;
    let (_, file) = repository.fetch(backup).await.with_context(|| format!("backup {} cannot be read", backup.id()))?;
    target.write(file)?;
    print_as(output, &Row::new(backup), || {
        format!(
            "Wrote backup {} of {:.0} to {}, with every key and password hash.\n",
            backup.id(),
            backup.time,
            path.display()
        )
    })
}

/// `state` is what to say of a backup without a fault.
fn table(rows: &[Row], state: &str) -> String {
    let heading =
        ["ID", "MADE", "DOMAIN", "VERSION", "ENTRIES", "BYTES", "REASON", "ENCRYPTION", "STATE"].map(str::to_owned);
    let cells = |row: &Row| {
        let cells = [
            row.id.as_str(),
            &format!("{:.0}", row.created_at),
            &row.domain,
            &row.kanidm_version,
            &row.entry_count.map(|count| count.to_string()).unwrap_or_default(),
            &row.size.to_string(),
            &row.reason,
            row.encryption.as_deref().unwrap_or("none"),
            row.fault.as_deref().unwrap_or(state),
        ];
        // Whoever can write to the bucket chooses these texts.
        cells.map(|cell| format!("{cell:.300}").replace(char::is_control, "?"))
    };
    let lines: Vec<_> = [heading].into_iter().chain(rows.iter().map(cells)).collect();
    output::table(&lines) + "\n"
}
