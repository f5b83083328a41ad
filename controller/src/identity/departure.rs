//! What is kept of a deleted resource, so that its successor can have the entry back.
//!
//! It is a Secret in the Kanidm's namespace, where no tenant can touch it and no prune takes it along.
//! It has no owner, since it must outlast a Kanidm that is created again over its volumes.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kaniward_api::{
    annotations,
    identity::{KanidmKey, record::Record},
    names::SECRET_TYPE_LABEL,
};
use kaniward_certs::digest;
use kaniward_index::Identity;
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, ListParams, ObjectMeta},
};
use serde_json::json;

use super::{
    bind::Former,
    directory::Directory,
    seal::{self, Seal},
    vault,
    visit::Visit,
};
use crate::runtime::{
    Error,
    failure::Failure,
    kube::{Kube, Mode, call},
    secrets,
};

/// The label whose value is the name of the Kanidm. Its cluster label would start a pass for each departure.
const DEPARTED_FROM: &str = "kaniop.rs/departed-from";
/// The label whose value is a digest of the entry's name.
const DEPARTED_ENTRY: &str = "kaniop.rs/departed-entry";
const DEPARTED_AT: &str = "kaniop.rs/departed-at";
/// Its kind, namespace and name.
const RESOURCE: &str = "kaniop.rs/resource";
/// The Secrets that hold the only copies of the entry's credentials, and that go with the resource.
const SECRETS_KEY: &str = "secrets.json";

/// The time of a departure starts the revive window, and may be this much too early.
const FRESH: SignedDuration = SignedDuration::from_secs(10);

pub struct Departure {
    pub record: Record,
    pub at: Timestamp,
    secret: Secret,
}

fn place(kube: &Kube, identity: &Identity) -> (Api<Secret>, String) {
    (kube.api(&identity.target.kanidm.namespace), secret_name(identity))
}

fn secret_name(identity: &Identity) -> String {
    format!("{}-departed-{:.20}", identity.target.kanidm.name, seal::owner(identity))
}

fn entry_label(identity: &Identity) -> String {
    format!("{:.32}", digest([&identity.target.kanidm.name, &identity.target.entry]))
}

fn uuid(departure: &ObjectMeta) -> Option<String> {
    Record::unverified(annotations::get(departure, annotations::RECORD)?)?.uuid
}

fn departed_at(departure: &ObjectMeta) -> Option<Timestamp> {
    annotations::get(departure, DEPARTED_AT)?.parse().ok()
}

/// The other resources that had the name which this one asks for.
pub async fn former(visit: &Visit<'_>) -> Result<Vec<Former>, Error> {
    let identity = &visit.identity;
    let (api, own) = place(&visit.kube, &visit.identity);
    let params = ListParams::default().labels(&format!("{DEPARTED_ENTRY}={}", entry_label(identity)));
    let read = |meta: ObjectMeta| {
        let is_neighbour = annotations::get(&meta, RESOURCE)?.contains(&format!(" {}/", identity.home()));
        Some(Former { uuid: uuid(&meta)?, at: departed_at(&meta)?, is_neighbour })
    };
    let others = call(api.list_metadata(&params)).await?.into_iter().filter(|secret| secret.name_any() != own);
    Ok(others.filter_map(|secret| read(secret.metadata)).collect())
}

impl Departure {
    pub async fn read(visit: &Visit<'_>, seal: &Seal) -> Result<Option<Self>, Error> {
        let (api, name) = place(&visit.kube, &visit.identity);
        Ok(call(api.get_opt(&name)).await?.and_then(|secret| {
            let record = seal.verify(&visit.identity, annotations::get(&secret.metadata, annotations::RECORD)?)?;
            Some(Self { record, at: departed_at(&secret.metadata)?, secret })
        }))
    }

    /// Stores a signed record. It is verified when it is read.
    pub async fn write(visit: &Visit<'_>, signed: String) -> Result<(), Error> {
        let identity = &visit.identity;
        let (api, name) = place(&visit.kube, &visit.identity);
        let stored = call(api.get_opt(&name)).await?;
        let mut copies = vault::only_copies(visit).await?;

        if stored.as_ref().is_some_and(|stored| !stored.labels().contains_key(DEPARTED_FROM)) {
            return Err(Error::Precondition(format!(
                "Secret {name} exists and is not Kaniward's. Remove or rename it"
            )));
        }

        // An earlier attempt may have been in time for Secrets that have since been collected.
        let earlier =
            stored.as_ref().filter(|stored| annotations::get(&stored.metadata, annotations::RECORD) == Some(&signed));
        for old in saved(earlier) {
            if copies.iter().all(|copy| copy.name_any() != old.name_any()) {
                copies.push(old);
            }
        }
        let data = Some([(SECRETS_KEY.to_owned(), ByteString(json!(copies).to_string().into()))].into());
        // A successor that wrote it again would never get to the deletion, if it too died after one write.
        let is_fresh =
            |stored: &Secret| departed_at(&stored.metadata).is_some_and(|at| visit.now.duration_since(at) < FRESH);
        if earlier.is_some_and(|stored| stored.data == data && is_fresh(stored)) {
            return Ok(());
        }
        let labels = [
            (SECRET_TYPE_LABEL, "departed-identity"),
            (DEPARTED_FROM, &identity.target.kanidm.name),
            (DEPARTED_ENTRY, &entry_label(identity)),
        ];
        let notes =
            [(annotations::RECORD, signed), (DEPARTED_AT, visit.now.to_string()), (RESOURCE, identity.to_string())];
        let metadata = ObjectMeta {
            name: Some(name),
            resource_version: stored.and_then(|stored| stored.metadata.resource_version),
            labels: Some(labels.map(|(key, value)| (key.to_owned(), value.to_owned())).into()),
            annotations: Some(notes.map(|(key, value)| (key.to_owned(), value)).into()),
            ..ObjectMeta::default()
        };
        visit.kube.put(&api, &Secret { metadata, data, ..Secret::default() }, Mode::Real).await.map(drop)
    }

    /// Gives the new resource the Secrets of the old one.
    pub async fn hand_back(&self, visit: &Visit<'_>) -> Result<(), Error> {
        for secret in saved(Some(&self.secret)) {
            vault::restore(visit, secret).await?;
        }
        Ok(())
    }

    pub async fn forget(self, visit: &Visit<'_>) -> Result<(), Error> {
        let (api, name) = place(&visit.kube, &visit.identity);
        visit.kube.delete(&api, &name, self.secret.uid(), DeleteParams::default()).await
    }
}

fn saved(departure: Option<&Secret>) -> Vec<Secret> {
    secrets::bytes(departure, SECRETS_KEY).and_then(|json| serde_json::from_slice(json).ok()).unwrap_or_default()
}

async fn list(kube: &Kube, kanidm: &KanidmKey) -> Result<Vec<ObjectMeta>, Error> {
    let params = ListParams::default().labels(&format!("{DEPARTED_FROM}={}", kanidm.name));
    let found = call(kube.api::<Secret>(&kanidm.namespace).list_metadata(&params)).await?;
    Ok(found.into_iter().map(|secret| secret.metadata).collect())
}

async fn delete(kube: &Kube, kanidm: &KanidmKey, departures: impl Iterator<Item = ObjectMeta>) -> Result<(), Error> {
    for ObjectMeta { name, uid, .. } in departures {
        kube.delete(&kube.api::<Secret>(&kanidm.namespace), &name.unwrap_or_default(), uid, DeleteParams::default())
            .await?;
    }
    Ok(())
}

/// Deletes the departures whose entries are neither live nor in the recycle bin.
pub async fn prune(kube: &Kube, directory: &Directory) -> Result<(), Failure> {
    let departures = list(kube, &directory.kanidm).await?;
    if departures.is_empty() {
        return Ok(());
    }
    // An entry may move between the two while they are read, so the live ones are looked at before and after.
    directory.open().await?;

    let is_live = |meta: &ObjectMeta| uuid(meta).is_some_and(|uuid| directory.get(&uuid).is_some());
    let absent: Vec<_> = departures.into_iter().filter(|meta| !is_live(meta)).collect();
    let bin = directory.bin().await?;
    let gone =
        absent.into_iter().filter(|meta| !is_live(meta) && uuid(meta).is_some_and(|uuid| !bin.contains_key(&uuid)));
    Ok(delete(kube, &directory.kanidm, gone.collect::<Vec<_>>().into_iter()).await?)
}

/// Deletes every departure, when the domain itself has gone.
pub async fn forget_departures(kube: &Kube, kanidm: &KanidmKey) -> Result<(), Error> {
    delete(kube, kanidm, list(kube, kanidm).await?.into_iter()).await
}

#[cfg(test)]
mod tests {
    use kaniward_api::identity::{IdentityStatus, Kind};
    use serde_json::Value;

    use super::*;
    use crate::testing::released::{file, object, read_whole};

    fn seal() -> Seal {
        Seal(file("record-key.txt").trim().into())
    }

    #[test]
    fn the_identities_of_release_0_1_still_own_their_entries() {
        for kind in Kind::ALL {
            let identity = Identity::new(kind, object(kind.name(), ""));
            let signed = annotations::get(&identity.metadata, annotations::RECORD).unwrap();
            let record = seal().verify(&identity, signed).unwrap();
            let status: IdentityStatus = read_whole(&object::<Value>(kind.name(), "")["status"].to_string());
            assert!(identity.spec.is_ok() && record.created && status.ready, "{identity}");
            assert_eq!(record.uuid, status.uuid);
        }
    }

    #[test]
    fn one_that_was_deleted_under_it_finds_its_record_and_its_token() {
        let successor =
            json!({"metadata": {"namespace": "released", "name": "leaver"}, "spec": {"kanidmRef": {"name": "idm"}}});
        let successor = Identity::new(Kind::ServiceAccount, serde_json::from_value(successor).unwrap());
        let secret: Secret = object("Secret", &secret_name(&successor));
        let signed = annotations::get(&secret.metadata, annotations::RECORD).unwrap();
        assert!(seal().verify(&successor, signed).is_some() && departed_at(&secret.metadata).is_some());
        assert_eq!(secret.labels()[DEPARTED_ENTRY], entry_label(&successor));
        assert_eq!(saved(Some(&secret)).iter().map(Secret::name_any).collect::<Vec<_>>(), ["leaver-read-api-token"]);
    }
}
