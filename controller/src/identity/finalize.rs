//! What happens to an entry before our finalizer lets its resource go.

use std::{collections::HashMap, time::Duration};

use k8s_openapi::{
    api::core::v1::Namespace, apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kaniward_api::{
    GROUP, Kanidm,
    annotations::{self, PAUSED, RECORD},
    identity::{DeletionPolicy, KanidmKey, Kind, Spec, record::Record},
    rules::syntax::OBJECT_NAME,
    tenancy::Access,
};
use kaniward_client::Method;
use kaniward_index::Identity;
use kube::{Api, CustomResourceExt, ResourceExt, api::PartialObjectMeta, runtime::events::EventType};
use serde_json::json;
use tokio::time::Instant;

use super::{
    bind,
    departure::Departure,
    directory::{Directory, Request},
    entry::{held_by, own_ids, record_of},
    visit::Visit,
};
use crate::runtime::{
    Error,
    conditions::{Blocker, KANIDM_UNAVAILABLE},
    failure::{Failure, unless_transient},
    kube::call,
    locked,
};

/// No watch says when a namespace or a CRD starts to go, and a held deletion must then give way.
const RECHECK: Duration = Duration::from_secs(5);
const DELETED: &str = "Deleted";
const ENTRY_KEPT: &str = "EntryKept";

/// Returns whether there is anything to report, which there is not once the resource has gone.
pub async fn release(visit: &mut Visit<'_>) -> Result<bool, Failure> {
    let identity = visit.identity.clone();
    let others: Vec<_> =
        identity.finalizers().iter().filter(|finalizer| *finalizer != identity.kind.finalizer()).collect();
    if others.len() == identity.finalizers().len() {
        return Ok(false);
    }
    let policy = identity.spec.as_ref().map(Spec::deletion_policy);
    let is_barred =
        visit.hub.index.access(identity.kind, identity.home(), &identity.target.kanidm) == Some(Access::None);
    let is_paused = annotations::is_true(&identity.metadata, PAUSED);
    let is_retained = is_barred || is_paused || matches!(policy, Ok(Some(DeletionPolicy::Retain)) | Err(_));
    let directory = match visit.directory() {
        Some(directory) => directory.map_err(Failure::from),
        None => Err(Blocker::new(KANIDM_UNAVAILABLE, "Waiting for its Kanidm to be looked at").into()),
    };
    let directory = if is_retained { directory } else { visit.memo.refusals.check(DELETED, "").and(directory) };
    let is_collateral = !(directory.is_err() && stood_lately(visit)) && is_collateral(visit).await?;
    // Nobody has then decided to delete the entry, so nothing is worth waiting for either.
    let keeps = is_retained || is_collateral;

    let policy = if keeps { Some(DeletionPolicy::Retain) } else { policy.unwrap_or(None) };
    let outcome = async { take_leave(visit, &*directory?, policy).await }.await;
    match outcome {
        Err(Failure::Blocked(Blocker { reason, message })) if !keeps => {
            visit.again = Some(RECHECK);
            let message = format!("Cannot delete the entry. {message}. To leave it, set deletionPolicy: Retain");
            return Err(Blocker::new(reason, message).into());
        }
        Err(failure) if !keeps => return Err(failure),
        Err(_) if !is_collateral && !is_barred => leave_unseen(visit).await?,
        _ => {}
    }
    if (is_barred || identity.spec.is_err()) && !is_collateral {
        let why = if is_barred { "its Kanidm no longer selects this namespace" } else { "its spec cannot be read" };
        visit.announce(EventType::Warning, ENTRY_KEPT, &format!("{} stays, since {why}", identity.target.entry)).await;
    }
    visit.patch(json!({"finalizers": others})).await.map(|()| false)
}

/// Keeps the record and the credentials for a successor, without asking Kanidm.
async fn leave_unseen(visit: &mut Visit<'_>) -> Result<(), Failure> {
    visit.confirm().await?;
    let record = annotations::get(&visit.identity.metadata, RECORD).filter(|_| visit.identity.status.uuid.is_some());
    match record {
        Some(record) => {
            unless_transient(Departure::write(visit, record.to_owned()).await.map_err(Failure::from)).map(drop)
        }
        None => Ok(()),
    }
}

/// When the surroundings of some resources were last seen to stand.
pub type Sightings = HashMap<(Kind, String, KanidmKey), Instant>;

fn surroundings(identity: &Identity) -> (Kind, String, KanidmKey) {
    (identity.kind, identity.home().to_owned(), identity.target.kanidm.clone())
}

/// Lets a thousand held deletions share one look. It is never enough for deleting an entry.
fn stood_lately(visit: &Visit<'_>) -> bool {
    let mut sightings = locked(&visit.hub.sightings);
    sightings.retain(|_, at| at.elapsed() < RECHECK);
    sightings.contains_key(&surroundings(&visit.identity))
}

/// Whether it goes only because something around it does. That is read live, since the index may lag.
async fn is_collateral(visit: &Visit<'_>) -> Result<bool, Error> {
    fn is_going<K>(object: Option<PartialObjectMeta<K>>) -> bool {
        object.is_none_or(|object| object.metadata.deletion_timestamp.is_some())
    }
    let identity = &visit.identity;
    let client = &visit.kube.client;
    let kanidm = &identity.target.kanidm;
    let own_crd = format!("{}.{GROUP}", identity.kind.resource().plural);
    let namespaces = Api::<Namespace>::all(client.clone());
    let crds = Api::<CustomResourceDefinition>::all(client.clone());
    if !OBJECT_NAME.accepts(&kanidm.name) || !OBJECT_NAME.accepts(&kanidm.namespace) {
        return Ok(true);
    }
    let kanidms = visit.kube.api::<Kanidm>(&kanidm.namespace);
    let (home, hosts_home, own_crd, hosts_crd, host) = tokio::try_join!(
        call(namespaces.get_metadata_opt(identity.home())),
        call(namespaces.get_metadata_opt(&kanidm.namespace)),
        call(crds.get_metadata_opt(&own_crd)),
        call(crds.get_metadata_opt(Kanidm::crd_name())),
        call(kanidms.get_metadata_opt(&kanidm.name)),
    )?;
    let is_any_going =
        is_going(home) || is_going(hosts_home) || is_going(own_crd) || is_going(hosts_crd) || is_going(host);
    if !is_any_going {
        locked(&visit.hub.sightings).insert(surroundings(identity), Instant::now());
    }
    Ok(is_any_going)
}

/// Records the departure, and only then deletes the entry if that is due.
async fn take_leave(
    visit: &mut Visit<'_>,
    directory: &Directory,
    policy: Option<DeletionPolicy>,
) -> Result<(), Failure> {
    let identity = visit.identity.clone();
    let seal = directory.open().await?;
    let record = match record_of(&identity, &seal) {
        Some(record) => record,
        // It was deleted between one operator and the next.
        None if visit.is_inherited(directory).await? => {
            let uuid = directory.get(&identity.target.entry).map(|entry| entry.uuid().to_owned());
            Record { uuid, created: true, uid: identity.uid().unwrap_or_default(), ..Record::default() }
        }
        None => return Ok(()),
    };

    directory.refresh(own_ids(&identity, &seal)).await?;
    let entry = bind::recorded(&record, &identity.target, &|id| directory.get(id));
    let Some(uuid) = entry.as_ref().map(|entry| entry.uuid().to_owned()).or(record.uuid.clone()) else {
        return Ok(());
    };
    let rivals = visit.hub.index.rivals(&identity.key(), &identity.target);
    if rivals.iter().any(|rival| !rival.is_leaving() && held_by(rival, &seal, directory).is_some()) {
        return Ok(());
    }
    visit.confirm().await?;
    let deletes = policy.map_or(record.created, |policy| policy == DeletionPolicy::Delete);
    Departure::write(visit, seal.sign(&identity, &Record { uuid: Some(uuid.clone()), ..record })).await?;
    let Some(entry) = entry.filter(|entry| deletes && !entry.is_built_in()) else {
        return Ok(());
    };

    let body = Some(json!({"filter": {"eq": ["uuid", uuid]}}));
    let outcome = directory
        .send(
            &directory.connection.operator,
            &Request { method: Method::POST, path: "/v1/raw/delete".to_owned(), body },
        )
        .await;
    directory.refresh(vec![uuid.clone()]).await?;
    let (type_, reason, note) = match visit.memo.refusals.note(DELETED, "", outcome) {
        Ok(()) => (EventType::Normal, DELETED, format!("Moved {} ({uuid}) to Kanidm's recycle bin", entry.name())),
        // Kanidm protects a group that is nested in an admin group. An account that stays could still log in.
        Err(refusal) if identity.kind == Kind::Group && refusal.says("accessdenied") => {
            (EventType::Warning, ENTRY_KEPT, format!("{} stays: Kanidm does not allow deleting it", entry.name()))
        }
        Err(failure) => return Err(failure),
    };
    visit.announce(type_, reason, &note).await;
    Ok(())
}
