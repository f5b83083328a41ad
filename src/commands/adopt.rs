//! `kaniward adopt`.

use std::{collections::HashSet, time::Duration};

use anyhow::{Context, bail, ensure};
use kaniward_api::{
    annotations::ADOPT,
    identity::{bare_name, reserved},
};
use kaniward_review::Resource;
use kube::{
    Api, Client,
    api::{DynamicObject, Patch, PatchParams},
};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{
    cluster::explain,
    live,
    output::{confirm, print, table},
};
use crate::cli::{AdoptOptions, ClusterOptions};

const POLL: Duration = Duration::from_secs(1);

pub async fn run(cluster: &ClusterOptions, options: &AdoptOptions) -> anyhow::Result<()> {
    let client = cluster.client().await?;
    let names: Vec<_> = options.entries.iter().map(|name| bare_name(name)).collect();
    let mut chosen = found(&client, &options.name).await?;
    chosen.retain(|(resource, _)| names.is_empty() || names.contains(&resource.target.entry));
    if let Some(name) = names.iter().find(|name| chosen.iter().all(|(resource, _)| resource.target.entry != **name)) {
        bail!(
            "no resource in namespace {} has found an entry {name:?} that is not its own yet",
            client.default_namespace()
        );
    }
    if chosen.is_empty() {
        return print(&format!("No resource in namespace {} has an entry to adopt.\n", client.default_namespace()));
    }

    let row =
        |(resource, uuid): &(Resource, String)| vec![resource.target.entry.clone(), uuid.clone(), resource.to_string()];
    let heading = ["ENTRY", "UUID", "RESOURCE"].map(str::to_owned).to_vec();
    eprintln!("{}", table(&[heading].into_iter().chain(chosen.iter().map(row)).collect::<Vec<_>>()));
    eprintln!("Deleting one of these resources will then delete its entry, unless its deletionPolicy is Retain.");
    if !options.yes {
        confirm(&options.name, "adopt")?;
    }
    for (resource, uuid) in &chosen {
        let api =
            Api::<DynamicObject>::namespaced_with(client.clone(), resource.namespace(), &resource.kind.resource());
        let patch = Patch::Merge(json!({"metadata": {"annotations": {ADOPT: uuid}}}));
        let patched = api.patch(resource.name(), &PatchParams::default(), &patch).await.map_err(explain);
        patched.with_context(|| format!("cannot annotate {resource}"))?;
    }

    let deadline = Instant::now() + options.timeout;
    let uuids: HashSet<_> = chosen.iter().map(|(_, uuid)| uuid).collect();
    while let Some((waiting, _)) = found(&client, &options.name).await?.iter().find(|(_, uuid)| uuids.contains(uuid)) {
        let cause = waiting
            .status
            .cause()
            .map_or("Check that Kaniward runs, and that this namespace may adopt", |why| &why.message);
        ensure!(Instant::now() < deadline, "{waiting} has not adopted its entry yet. {cause}");
        sleep(POLL).await;
    }
    print(&format!("Adopted {}.\n", chosen.len()))
}

/// The resources of the namespace that have an entry which was not made for them, and its UUID.
async fn found(client: &Client, kanidm: &str) -> anyhow::Result<Vec<(Resource, String)>> {
    let resources = live::resources(client, Some(client.default_namespace())).await?;
    let with_uuid = |resource: Resource| {
        let is_candidate = resource.target.kanidm.name == kanidm && !reserved::is_built_in(&resource.target.entry);
        let uuid = resource.record().filter(|record| is_candidate && !record.created)?.uuid?;
        Some((resource, uuid))
    };
    Ok(resources.into_iter().filter_map(with_uuid).collect())
}
