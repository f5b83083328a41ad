//! `kaniward backup`.

use std::path::Path;

use anyhow::ensure;
use kaniward_api::{
    Kanidm,
    backup::{BackupSpec, Contents, Format, KanidmBackup, Named, Phase},
};
use kaniward_archive::Backup;
use kube::{Client, api::DynamicObject};
use serde_json::json;

use super::{
    cluster::get,
    operation,
    output::{Download, print_as},
    tunnel::Tunnel,
};
use crate::cli::{BackupOptions, ClusterOptions, Output};

pub async fn run(cluster: &ClusterOptions, options: BackupOptions) -> anyhow::Result<()> {
    let client = cluster.client().await?;
    let kanidm = get::<Kanidm>(&client, &options.kanidm).await?;
    if let Some(path) = &options.download {
        return download(&client, &kanidm, path, options.output).await;
    }
    let name = options.name.unwrap_or_else(|| operation::dated_name(&options.kanidm));
    let mut spec = json!(BackupSpec {
        target_ref: Named { name: options.kanidm },
        format: options.ldif.then_some(Format::Ldif),
        repository_ref: options.repository.map(|name| Named { name }),
        claim_name: options.claim,
        volume_snapshot_class_name: options.snapshot_class,
        ..BackupSpec::default()
    });
    spec.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
    let (object, status) = operation::run::<KanidmBackup>(&client, &name, spec, options.timeout).await?;
    ensure!(status.phase == Phase::Completed, "KanidmBackup {name} failed: {}", status.message);

    let files = status.file.into_iter().chain(status.ldif_file).collect::<Vec<_>>().join(" and ");
    let place = match status.backup_id.zip(status.repository_name) {
        Some((id, repository)) => format!("Backup:   {id}, in repository {repository}"),
        None => format!("File:     {files}, on claim {}", status.claim_name.unwrap_or_default()),
    };
    print_as(options.output, &object, || {
        format!("KanidmBackup {name} passed its trial restore.\n{place}\n{}", describe(&status.contents))
    })
}

async fn download(client: &Client, kanidm: &DynamicObject, path: &Path, output: Output) -> anyhow::Result<()> {
    let target = Download::new(path)?;
    let file = Tunnel::to_ready_server(client, kanidm).await?.export().await?;
    let contents = Backup::read(&file).map_err(|why| anyhow::anyhow!("the backup is no good: {why}"))?.contents;
    target.write(&file[..])?;
    print_as(output, &contents, || {
        format!("File:     {}, with every key and password hash\n{}", path.display(), describe(&contents))
    })
}

fn describe(contents: &Contents) -> String {
    let Contents { size, checksum, kanidm_version, entry_count, .. } = contents;
    format!("Content:  {entry_count} entries of Kanidm {kanidm_version}, {size} bytes\nSHA-256:  {checksum}\n")
}
