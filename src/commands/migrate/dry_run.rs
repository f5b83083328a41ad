//! `kaniward migrate --dry-run`: reading what Kaniop has in the cluster, and saying what a move would meet.

use std::fmt::Write;

use anyhow::{anyhow, bail};
use k8s_openapi::{
    api::core::v1::{Namespace, Secret},
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kaniward_api::{GROUP, identity::KanidmKey, kaniop::is_established, names::Names};
use kaniward_controller::assessment::{Inventory, Remarks, Servers, assess};
use kaniward_migration::{Error, Migration};
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams},
};

use crate::commands::{
    cluster::{Forbidden, explain},
    live,
};

/// How many objects are named beside one remark.
const MAX_NAMED: usize = 3;

/// Returns the report, as an error if anything blocks the move.
pub async fn run(migration: &Migration) -> anyhow::Result<String> {
    let (persons, are_persons_blocked) = match migration.dry_run().await {
        Ok(summary) => (summary, false),
        Err(Error::Blocked(faults)) => (faults, true),
        Err(error) => return Err(error.into()),
    };
    let assessment = match inventory(&migration.client).await {
        Ok(inventory) => assess(&inventory),
        // The migration's own account may read only the persons.
        Err(error) if error.is::<Forbidden>() => {
            let report = format!("{persons}\n\nOnly the persons were checked, since {error}");
            return if are_persons_blocked { Err(anyhow!(report)) } else { Ok(report) };
        }
        Err(error) => return Err(error),
    };
    let blockers = section("What blocks the move", &assessment.blockers);
    let changes = section("What the move changes", &assessment.changes);
    if are_persons_blocked || !assessment.blockers.is_empty() {
        bail!("the move is blocked.\n\n{persons}{blockers}{changes}");
    }
    Ok(format!("{persons}{changes}\n\nNothing blocks the move. The admin passwords and the images were not tested"))
}

fn section(heading: &str, remarks: &Remarks) -> String {
    let mut text = if remarks.is_empty() { String::new() } else { format!("\n\n{heading}:") };
    let mut remarks: Vec<_> = remarks.iter().collect();
    remarks.sort_by_key(|(_, objects)| *objects);
    for (remark, objects) in remarks {
        let (named, others) = objects.split_at(objects.len().min(MAX_NAMED));
        let more = if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) };
        write!(text, "\n  {}{more}: {remark}", named.join(", ")).ok();
    }
    text
}

async fn inventory(client: &Client) -> anyhow::Result<Inventory> {
    let mut inventory = Inventory::default();
    let crds = Api::<CustomResourceDefinition>::all(client.clone());
    for found in crds.list_metadata(&ListParams::default()).await.map_err(explain)? {
        if found.name_any().split_once('.').is_some_and(|(_, group)| group == GROUP) {
            inventory.crds.push(crds.get(&found.name_any()).await.map_err(explain)?);
        }
    }
    for crd in inventory.crds.iter().filter(|crd| is_established(crd)) {
        let names = &crd.spec.names;
        let Some(version) = crd.spec.versions.iter().find(|version| version.served) else {
            continue;
        };
        let kind =
            ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(GROUP, &version.name, &names.kind), &names.plural);
        let api = Api::all_with(client.clone(), &kind);
        let objects = live::list(&api, |object| serde_json::from_value::<DynamicObject>(object).ok()).await?;
        for kanidm in objects.iter().filter(|_| names.kind == "Kanidm") {
            let key = KanidmKey { namespace: kanidm.namespace().unwrap_or_default(), name: kanidm.name_any() };
            let servers = servers(client, &key).await.map_err(explain)?;
            inventory.servers.insert(key, servers);
        }
        inventory.resources.extend(objects);
    }
    let namespaces =
        Api::<Namespace>::all(client.clone()).list_metadata(&ListParams::default()).await.map_err(explain)?;
    inventory.namespaces = namespaces.iter().map(|found| (found.name_any(), found.labels().clone())).collect();
    Ok(inventory)
}

async fn servers(client: &Client, kanidm: &KanidmKey) -> kube::Result<Servers> {
    let names = Names(&kanidm.name);
    let labelled = ListParams::default().labels(&names.selector());
    let secrets = Api::<Secret>::namespaced(client.clone(), &kanidm.namespace);
    Ok(Servers {
        sets: Api::namespaced(client.clone(), &kanidm.namespace).list(&labelled).await?.items,
        pods: Api::namespaced(client.clone(), &kanidm.namespace).list(&labelled).await?.items,
        has_admin_secret: secrets.get_metadata_opt(&names.admin_secret()).await?.is_some(),
    })
}
