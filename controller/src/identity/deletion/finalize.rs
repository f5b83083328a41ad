//! Finalizing a resource: write its departure, delete its entry if that is due, and only then remove the finalizer.

use std::time::Duration;

use kaniward_api::{
    annotations::{self, RECORD},
    identity::{KanidmKey, Kind, record::Record},
    tenancy::Access,
};
use kaniward_client::kanidm::entries;
use kaniward_directory::Entry;
use kaniward_index::Identity;
use kube::{ResourceExt, runtime::events::EventType};
use tokio::time::Instant;

use super::decide::{Intent, KeptBecause, Verdict};
use crate::{
    identity::{cache::Directory, departure, pass::Pass, record::recorded_entry},
    runtime::{
        Error,
        conditions::{Blocker, KANIDM_UNAVAILABLE},
        failure::{Failure, unless_transient},
        finalizers, locked,
    },
};

/// No watch says when a namespace or a CRD starts to be deleted, and a resource that waits must then give way.
const RECHECK: Duration = Duration::from_secs(5);
const DELETED: &str = "Deleted";
const ENTRY_KEPT: &str = "EntryKept";

pub async fn finalize(pass: &mut Pass) -> Result<(), Failure> {
    let identity = pass.identity.clone();
    let finalizer = identity.kind.finalizer();
    if !finalizers::has(&identity.metadata, finalizer) {
        return Ok(());
    }
    let kanidm = &identity.target.kanidm;
    let mut intent = Intent::of(&identity, pass.controller.index.access(identity.kind, identity.namespace(), kanidm));
    let unknown = || Err(Blocker::new(KANIDM_UNAVAILABLE, "Waiting for its Kanidm to be looked at"));
    let mut directory = pass.controller.directory(kanidm).unwrap_or_else(unknown).map_err(Failure::from);
    if !matches!(intent, Intent::Keep(_)) {
        directory = pass.memory.refusals.check(DELETED, "").and(directory);
    }
    // A thousand resources that wait can share one look at their parents. Deleting an entry always takes a new one.
    let can_share_check = directory.is_err() && were_parents_just_checked(pass);
    if !can_share_check && is_parent_deleted(pass).await? {
        intent = Intent::Keep(KeptBecause::ParentDeleted);
    }

    let outcome = match directory {
        Ok(directory) => release_entry(pass, &directory, intent).await,
        Err(failure) => Err(failure),
    };
    match intent.verdict(outcome) {
        Verdict::Release => {}
        Verdict::SaveAndRelease => save_without_kanidm(pass).await?,
        Verdict::Wait(blocker) => {
            pass.requeue_after = Some(RECHECK);
            return Err(blocker.into());
        }
        Verdict::Retry(failure) => return Err(failure),
    }
    if let Some(why) = intent.warning() {
        pass.announce(EventType::Warning, ENTRY_KEPT, &format!("{} stays, since {why}", identity.target.entry)).await;
    }
    pass.patch(finalizers::removing(&identity.metadata, finalizer)).await
}

/// Writes the departure, and only then deletes the entry if that is due.
async fn release_entry(pass: &mut Pass, directory: &Directory, intent: Intent) -> Result<(), Failure> {
    let identity = pass.identity.clone();
    let name = &identity.target.entry;
    let key = directory.load_for(pass.lane).await?;
    let record = match key.record_of(&identity) {
        Some(record) => record,
        // The resource was deleted after the last operator had stopped, and before we could give it a record.
        None if pass.is_inherited(&directory.connection).await? => {
            let uuid = directory.get(name).map(|entry| entry.uuid().to_owned());
            Record { uuid, created: true, uid: identity.uid().unwrap_or_default(), ..Record::default() }
        }
        None => return Ok(()),
    };

    directory.refresh(key.possible_ids(&identity)).await?;
    let entry = recorded_entry(&record, name, &|id| directory.get(id));
    let Some(uuid) = entry.as_ref().map(|entry| entry.uuid().to_owned()).or(record.uuid.clone()) else {
        return Ok(());
    };
    // If a resource that stays has the entry too, it is no longer this one's to delete or to pass on.
    let controller = pass.controller.clone();
    let index = &controller.index;
    let competitors = index.other_requesters(&identity.key(), &identity.target);
    let renamers: Vec<_> = index.renamers(&identity.target).into_iter().filter(|each| !each.is_terminating()).collect();
    let has_entry = |other: &Identity| directory.entry_of(other, &key).is_some_and(|entry| entry.uuid() == uuid);
    if competitors.iter().chain(&renamers).any(|other| !other.is_terminating() && has_entry(other)) {
        return Ok(());
    }
    let is_heir = |other: &Identity| {
        let access = index.access(other.kind, other.namespace(), &directory.kanidm).unwrap_or(Access::None);
        other.kind == identity.kind
            && key.record_of(other).is_none()
            && departure::may_inherit(other, identity.namespace(), access)
    };
    let heir = renamers.iter().find(|other| is_heir(other));

    pass.confirm().await?;
    let record = Record { uuid: Some(uuid), ..record };
    let signed = key.sign(&identity, &record);
    let is_due = entry.as_ref().is_some_and(|entry| heir.is_none() && intent.deletes(&record, entry));
    let may_delete = match index.policy(&directory.kanidm).deletion_brake.filter(|_| is_due) {
        Some(brake) => controller.brakes.admit(pass, brake, &signed).await?,
        None => departure::write(pass, &signed, None).await.map(|()| is_due)?,
    };
    let Some(entry) = entry else {
        return Ok(());
    };
    if may_delete {
        return delete_entry(pass, directory, &entry).await;
    }
    if is_due {
        let note = format!("{name} stays until its deletion is confirmed. See the Kanidm's condition DeletionsAllowed");
        pass.announce(EventType::Warning, "DeletionHeld", &note).await;
    } else if let Some(heir) = heir {
        pass.announce(EventType::Normal, ENTRY_KEPT, &format!("{name} stays, for {heir} to rename")).await;
    } else if intent != Intent::Keep(KeptBecause::ParentDeleted) {
        // The resource has let go of its entry. One that goes with its namespace has not, and may come back from Git.
        unless_transient(directory.list_owner(entry.uuid(), None).await)?.ok();
    }
    Ok(())
}

async fn delete_entry(pass: &mut Pass, directory: &Directory, entry: &Entry) -> Result<(), Failure> {
    let name = entry.name();
    let uuid = entry.uuid();
    let outcome = directory.execute(pass.lane, &directory.connection.operator, entries::delete(uuid)).await;
    let is_denied = matches!(&outcome, Err(Error::Kanidm(error)) if error.is_access_denied());
    directory.refresh(vec![uuid.to_owned()]).await?;
    let (type_, reason, note) = match pass.memory.refusals.note(DELETED, "", outcome.map_err(Failure::from)) {
        Ok(()) => (EventType::Normal, DELETED, format!("Moved {name} ({uuid}) to Kanidm's recycle bin")),
        // Kanidm protects a group that is nested in an admin group, and its resource may go all the same. That of an
        // account may not, since the account could still log in.
        Err(_) if is_denied && pass.identity.kind == Kind::Group => {
            (EventType::Warning, ENTRY_KEPT, format!("{name} stays: Kanidm does not allow deleting it"))
        }
        Err(failure) => return Err(failure),
    };
    pass.announce(type_, reason, &note).await;
    Ok(())
}

/// Keeps the record and the credentials for a successor, without asking Kanidm.
async fn save_without_kanidm(pass: &mut Pass) -> Result<(), Failure> {
    pass.confirm().await?;
    let record = annotations::get(&pass.identity.metadata, RECORD).filter(|_| pass.identity.status.uuid.is_some());
    match record {
        Some(record) => unless_transient(departure::write(pass, record, None).await.map_err(Failure::from)).map(drop),
        None => Ok(()),
    }
}

/// What the resources with the same parents have in common.
fn parents_key(identity: &Identity) -> (Kind, String, KanidmKey) {
    (identity.kind, identity.namespace().to_owned(), identity.target.kanidm.clone())
}

fn were_parents_just_checked(pass: &Pass) -> bool {
    let mut checked = locked(&pass.controller.parents_checked);
    checked.retain(|_, at| at.elapsed() < RECHECK);
    checked.contains_key(&parents_key(&pass.identity))
}

async fn is_parent_deleted(pass: &Pass) -> Result<bool, Error> {
    let identity = &pass.identity;
    let resource = identity.kind.resource();
    let is_any_deleted =
        finalizers::is_parent_deleted(&pass.kube, &resource, identity.namespace(), &identity.target.kanidm).await?;
    if !is_any_deleted {
        locked(&pass.controller.parents_checked).insert(parents_key(identity), Instant::now());
    }
    Ok(is_any_deleted)
}
