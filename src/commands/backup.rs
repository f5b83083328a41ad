//! `kaniward backup`.

use anyhow::bail;
use jiff::Timestamp;
use kaniward_api::{
    Kanidm,
    backup::{BackupSpec, Contents, Format, KanidmBackup, Named, OperationStatus, Phase},
    decode,
};
use kube::api::{ApiResource, DynamicObject, PostParams};
use serde_json::json;
use tokio::time::Instant;

use super::{
    cluster::{api, explain, get, poll},
    output::print_as,
};
use crate::cli::{BackupOptions, ClusterOptions};

pub async fn run(cluster: &ClusterOptions, options: BackupOptions) -> anyhow::Result<()> {
    let client = cluster.client().await?;
    get::<Kanidm>(&client, &options.kanidm).await?;
    let dated = || format!("{:.39}-{}", options.kanidm, Timestamp::now().strftime("%Y%m%d-%H%M%S"));
    let name = options.name.unwrap_or_else(dated);
    let mut spec = json!(BackupSpec {
        target_ref: Named { name: options.kanidm },
        format: options.ldif.then_some(Format::Ldif),
        claim_name: options.claim,
        volume_snapshot_class_name: options.snapshot_class,
        ..BackupSpec::default()
    });
    spec.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
    let backup = DynamicObject::new(&name, &ApiResource::erase::<KanidmBackup>(&())).data(json!({"spec": spec}));
    api::<KanidmBackup>(&client).create(&PostParams::default(), &backup).await.map_err(explain)?;
    eprintln!("Created KanidmBackup {name}. It goes on if you stop waiting.");

    let start = Instant::now();
    let mut shown = String::new();
    let (object, status) = loop {
        let object = poll::<KanidmBackup>(&client, &name, start + options.timeout).await?;
        let status: OperationStatus = decode(&object.data, "status").unwrap_or_default();
        let message = if status.message.is_empty() { "Waiting for Kaniward" } else { &status.message };
        let progress = format!("{:?}: {message}", status.phase);
        match status.phase {
            Phase::Completed => break (object, status),
            Phase::Failed => bail!("KanidmBackup {name} failed: {message}"),
            _ if start.elapsed() >= options.timeout => {
                bail!(
                    "after {:?} it is still at {progress}. Follow it with `kubectl get kanidmbackup {name} -n {} -w`",
                    options.timeout,
                    client.default_namespace()
                )
            }
            _ if progress != shown => eprintln!("{:4}s  {progress}", start.elapsed().as_secs()),
            _ => {}
        }
        shown = progress;
    };
    let Contents { size, checksum, kanidm_version, entry_count, .. } = status.contents;
    let files = status.file.into_iter().chain(status.ldif_file).collect::<Vec<_>>().join(" and ");
    print_as(options.output, &object, || {
        format!(
            "KanidmBackup {name} passed its trial restore.\nFile:     {files}, on claim {}\n\
             Content:  {entry_count} entries of Kanidm {kanidm_version}, {size} bytes\nSHA-256:  {checksum}\n",
            status.claim_name.unwrap_or_default()
        )
    })
}
