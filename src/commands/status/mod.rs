//! `kaniward status`. It reads only our resources, and no Secret.

mod schedule;
mod screen;
mod summary;

use std::io;

use anyhow::ensure;
use jiff::Timestamp;
use kaniward_api::{Kanidm, backup::KanidmBackup, identity::Kind, repository::KanidmBackupSchedule};
use kaniward_index::Identity;
use kaniward_process::is_coloured;
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, ListParams},
};
use serde_json::json;

use super::{
    cluster::{explain, get},
    output::print_as,
};
use crate::cli::{ClusterOptions, StatusOptions};
use summary::{Related, Summary};

pub async fn run(cluster: &ClusterOptions, options: &StatusOptions) -> anyhow::Result<()> {
    let client = cluster.client().await?;
    let namespace = (!options.all_namespaces).then(|| client.default_namespace());
    let kanidms = match &options.name {
        Some(name) => vec![get::<Kanidm>(&client, name).await?],
        None => list(&client, &ApiResource::erase::<Kanidm>(&()), namespace, |kanidm| kanidm).await.map_err(explain)?,
    };
    ensure!(
        !kanidms.is_empty(),
        namespace.map_or("there is no Kanidm in this cluster".to_owned(), |namespace| format!(
            "there is no Kanidm in namespace {namespace:?}. Name another with -n, or use -A for all"
        ))
    );

    let mut related = Related::default();
    for kind in Kind::ALL {
        let read = |object| Identity::new(kind, object);
        related.identities.extend(list_visible(&client, &kind.resource(), read, &mut related.is_partial).await?);
    }
    let backups = ApiResource::erase::<KanidmBackup>(&());
    related.backups = list_visible(&client, &backups, |backup| backup, &mut related.is_partial).await?;
    let schedules = ApiResource::erase::<KanidmBackupSchedule>(&());
    related.schedules = list_visible(&client, &schedules, |schedule| schedule, &mut related.is_partial).await?;

    let now = Timestamp::now();
    let summaries: Vec<_> = kanidms.iter().map(|kanidm| Summary::new(kanidm, &related, now)).collect();
    print_as(options.output, &json!({"items": summaries}), || {
        let screens = summaries.iter().map(|summary| screen::render(summary, now, is_coloured(&io::stdout())));
        screens.collect::<Vec<_>>().join("\n")
    })
}

/// The objects of every namespace, or else of this one, as far as the user may list them.
async fn list_visible<T>(
    client: &Client,
    resource: &ApiResource,
    read: impl Fn(DynamicObject) -> T,
    is_partial: &mut bool,
) -> anyhow::Result<Vec<T>> {
    for namespace in [None, Some(client.default_namespace())] {
        match list(client, resource, namespace, &read).await {
            Err(kube::Error::Api(status)) if [403, 404].contains(&status.code) => *is_partial = true,
            outcome => return outcome.map_err(explain),
        }
    }
    Ok(vec![])
}

async fn list<T>(
    client: &Client,
    resource: &ApiResource,
    namespace: Option<&str>,
    read: impl Fn(DynamicObject) -> T,
) -> kube::Result<Vec<T>> {
    let api = match namespace {
        Some(namespace) => Api::namespaced_with(client.clone(), namespace, resource),
        None => Api::all_with(client.clone(), resource),
    };
    let mut params = ListParams::default().limit(500);
    let mut all = vec![];
    loop {
        let page = api.list(&params).await?;
        all.extend(page.items.into_iter().map(&read));
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(all);
        }
    }
}
