//! `kaniward migrate`.

mod dry_run;

use std::time::Duration;

use anyhow::bail;
use kaniward_migration::Migration;
use kube::Client;
use tokio_util::sync::CancellationToken;

use crate::cli::{ClusterOptions, MigrateCommand, MigrateOptions};

pub async fn run(cluster: &ClusterOptions, options: MigrateOptions, stop: CancellationToken) -> anyhow::Result<()> {
    if options.dry_run && options.command.is_some() {
        bail!("--dry-run is for the migration itself, not for its subcommands");
    }
    let client = Client::try_from(cluster.config().await?)?;
    let namespace = client.default_namespace().to_owned();
    let migration = Migration {
        client,
        operator_namespace: options.operator_namespace.unwrap_or_else(|| namespace.clone()),
        operator_deployment: options.operator_deployment,
        timeout: Duration::from_secs(options.timeout_seconds),
        namespace,
    };
    let work = async {
        if let Some(name) = &options.own_deployment {
            migration.check_name(name).await?;
        }
        anyhow::Ok(match options.command {
            Some(MigrateCommand::Status) => migration.status().await?,
            None if options.dry_run => dry_run::run(&migration).await?,
            None => migration.migrate().await?,
            Some(MigrateCommand::Verify) => migration.verify().await?,
            Some(MigrateCommand::Abandon) => migration.abandon().await?,
        })
    };
    let Some(summary) = stop.run_until_cancelled(Box::pin(work)).await else {
        bail!(
            "interrupted. Run it again to go on; persons may be frozen until then, or until `kaniward migrate abandon`"
        );
    };
    println!("{}", summary?);
    Ok(())
}
