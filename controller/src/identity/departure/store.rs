//! Reading, writing and deleting departures.

use k8s_openapi::api::core::v1::Secret;
use kaniward_api::{
    identity::{KanidmKey, Target},
    tenancy::Access,
};
use kube::api::{DeleteParams, ObjectMeta};
use serde_json::json;

use super::format::{self, DELETION, DEPARTED_ENTRY, DEPARTED_FROM, Departure, FormerHolder, Mark};
use crate::{
    identity::{
        cache::{Directory, RecycleBin},
        pass::Pass,
        record::RecordKey,
        secrets::store,
    },
    runtime::{
        Error,
        failure::Failure,
        kube::{Api, Kube, Mode},
        owned::Owned,
    },
};

/// The departure of an earlier resource of this kind, namespace and name.
pub async fn read(pass: &Pass, key: &RecordKey) -> Result<Option<Departure>, Error> {
    let stored = api(pass).get(&format::secret_name(&pass.identity)).await?;
    Ok(stored.and_then(|secret| Departure::parse(secret, &pass.identity, key)))
}

/// The departures of the resources that had the entry `former`, as far as this one may take their place.
pub async fn predecessors(
    pass: &Pass,
    key: &RecordKey,
    former: &Target,
    access: Access,
) -> Result<Vec<Departure>, Error> {
    let all = api(pass).list(&format!("{DEPARTED_ENTRY}={}", format::entry_label(former))).await?;
    Ok(all
        .into_iter()
        .filter_map(|secret| Departure::inherit(secret, &pass.identity, key, &former.entry, access))
        .collect())
}

/// The departures that have one of these marks.
pub async fn marked(kube: &Kube, kanidm: &KanidmKey, marks: &[Mark]) -> Result<Vec<ObjectMeta>, Error> {
    let labels: Vec<_> = marks.iter().map(|mark| mark.label()).collect();
    let selector = format!("{DEPARTED_FROM}={},{DELETION} in ({})", kanidm.name, labels.join(","));
    kube.namespaced::<Secret>(&kanidm.namespace).list_metadata(&selector).await
}

/// Gives the departure with this name another mark, or none. One that has gone meanwhile needs none.
pub async fn remark(kube: &Kube, kanidm: &KanidmKey, name: &str, mark: Option<Mark>) -> Result<(), Error> {
    let patch = json!({"metadata": {"labels": {DELETION: mark.map(Mark::label)}}});
    match kube.namespaced::<Secret>(&kanidm.namespace).patch(name, &patch, Mode::Real).await {
        Err(error) if error.code() != Some(404) => Err(error),
        _ => Ok(()),
    }
}

/// The other resources that had the name which this one asks for.
pub async fn former_holders(pass: &Pass) -> Result<Vec<FormerHolder>, Error> {
    let own = Some(format::secret_name(&pass.identity));
    let all =
        api(pass).list_metadata(&format!("{DEPARTED_ENTRY}={}", format::entry_label(&pass.identity.target))).await?;
    let others = all.iter().filter(|departure| departure.name != own);
    Ok(others.filter_map(|departure| FormerHolder::parse(departure, &pass.identity)).collect())
}

/// Stores the resource's departure. The record need not have been verified, since it is when it is read.
pub async fn write(pass: &Pass, signed_record: &str, mark: Option<Mark>) -> Result<(), Error> {
    let name = format::secret_name(&pass.identity);
    let stored = api(pass).get(&name).await?;
    let secrets = store::irreplaceable(pass).await?;
    let mut target = Owned::verify(name, stored, format::is_ours)
        .map_err(|not_ours| Error::Precondition(not_ours.message("Secret", "Kaniward's")))?;
    match format::render(target.stored(), &pass.identity, signed_record, secrets, mark, pass.now) {
        Some(departure) => api(pass).put(&mut target, departure, Mode::Real).await,
        None => Ok(()),
    }
}

/// Gives the resource the Secrets of its predecessor.
pub async fn restore_secrets(pass: &Pass, departure: &Departure) -> Result<(), Error> {
    for secret in format::saved_secrets(Some(&departure.secret)) {
        store::restore(pass, secret, &departure.resource).await?;
    }
    Ok(())
}

pub async fn delete(pass: &Pass, departure: &Departure) -> Result<(), Error> {
    api(pass).delete(&departure.secret.metadata, DeleteParams::default()).await
}

/// Deletes the departures whose entries are neither live nor in the recycle bin.
pub async fn prune(kube: &Kube, directory: &Directory) -> Result<(), Failure> {
    let mut departures = list(kube, &directory.kanidm).await?;
    if departures.is_empty() {
        return Ok(());
    }
    directory.load().await?;
    // An entry may move into or out of the recycle bin while that is read, so it must be absent both before and after.
    let is_live = |uuid: &str| directory.get(uuid).is_some();
    departures.retain(|departure| format::is_obsolete(departure, is_live, &RecycleBin::new()));
    let recycle_bin = directory.recycle_bin().await?;
    departures.retain(|departure| format::is_obsolete(departure, is_live, &recycle_bin));
    Ok(delete_all(kube, &directory.kanidm, &departures).await?)
}

/// Deletes every departure, when the domain itself has gone.
pub async fn forget_departures(kube: &Kube, kanidm: &KanidmKey) -> Result<(), Error> {
    delete_all(kube, kanidm, &list(kube, kanidm).await?).await
}

async fn list(kube: &Kube, kanidm: &KanidmKey) -> Result<Vec<ObjectMeta>, Error> {
    kube.namespaced::<Secret>(&kanidm.namespace).list_metadata(&format!("{DEPARTED_FROM}={}", kanidm.name)).await
}

async fn delete_all(kube: &Kube, kanidm: &KanidmKey, departures: &[ObjectMeta]) -> Result<(), Error> {
    for departure in departures {
        kube.namespaced::<Secret>(&kanidm.namespace).delete(departure, DeleteParams::default()).await?;
    }
    Ok(())
}

fn api(pass: &Pass) -> Api<Secret> {
    pass.kube.namespaced(&pass.identity.target.kanidm.namespace)
}
