//! The facts about a rename: who has the entry under its former name, and who had it.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use kaniward_api::{identity::Target, tenancy::Access};
use kaniward_index::{Identity, Key};
use tokio::time::Instant;

use crate::{
    identity::{
        cache::{Directory, RecycleBin},
        departure::{self, Departure},
        managed::Managed,
        record::RecordKey,
    },
    runtime::{Error, locked},
};

/// Long enough for a record to be written, and to reach the index.
const RESERVATION_TIME: Duration = Duration::from_secs(30);

/// Whether a resource has an entry that it has yet to give its new name.
pub fn is_pending(directory: &Directory, key: &RecordKey, identity: &Identity) -> bool {
    let uuid = key.record_of(identity).filter(|record| record.renamed.is_some()).and_then(|record| record.uuid);
    uuid.and_then(|uuid| directory.name_of(&uuid)).is_some_and(|name| name != identity.target.entry)
}

/// Another resource that asks for the entry `former`, or has taken it to rename it.
pub fn holder(managed: &Managed<'_>, former: &Target) -> Option<Arc<Identity>> {
    let Managed { pass, directory, key, .. } = managed;
    let own = pass.identity.key();
    let index = &pass.controller.index;
    let has_taken_it = |other: &Arc<Identity>| {
        let is_heir = key.record_of(other).is_some_and(|record| record.renamed.is_some());
        other.key() != own && is_heir && directory.get(&other.target.entry).is_none()
    };
    let rivals = index.renamers(former).into_iter().filter(has_taken_it);
    index.other_requesters(&own, former).into_iter().chain(rivals).next()
}

/// Which resource is taking each entry over. Passes run side by side, and see each other's records only later.
#[derive(Default)]
pub struct Reservations(Mutex<HashMap<Target, (Key, Instant)>>);

impl Reservations {
    /// Whether this resource is the first to ask for the entry `former`.
    pub fn reserve(&self, former: &Target, resource: &Key) -> bool {
        let mut all = locked(&self.0);
        all.retain(|_, (_, since)| since.elapsed() < RESERVATION_TIME);
        all.entry(former.clone()).or_insert_with(|| (resource.clone(), Instant::now())).0 == *resource
    }
}

/// Another resource whose entry had the name that this one asks for. Only a signed record proves that.
pub fn renamer(managed: &Managed<'_>) -> Option<Arc<Identity>> {
    let identity = &managed.pass.identity;
    let had_name = |other: &Arc<Identity>| {
        let rename = managed.key.record_of(other).and_then(|record| record.renamed);
        other.key() != identity.key() && rename.is_some_and(|rename| rename.from == identity.target.entry)
    };
    managed.pass.controller.index.renamers(&identity.target).into_iter().find(had_name)
}

/// The departure of the last resource that had the entry `former`, if this one may take its place.
pub async fn predecessor(
    managed: &Managed<'_>,
    former: &Target,
    access: Access,
    recycle_bin: &RecycleBin,
) -> Result<Option<Departure>, Error> {
    let all = departure::predecessors(managed.pass, &managed.key, former, access).await?;
    let live = managed.directory.get(&former.entry);
    // A live entry comes before any that had the name earlier.
    let is_meant = |uuid: &String| match &live {
        Some(entry) => entry.uuid() == uuid,
        None => recycle_bin.get(uuid) == Some(&former.entry),
    };
    Ok(all
        .into_iter()
        .filter(|each| each.record.uuid.as_ref().is_some_and(is_meant))
        .max_by_key(|each| each.deleted_at))
}
