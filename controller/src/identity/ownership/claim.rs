//! Giving a resource its entry: gather the facts, take the step that they call for, and repeat.

use std::sync::Arc;

use jiff::SignedDuration;
use kaniward_api::{
    annotations::{self, RECORD, REVIVE},
    identity::{Spec, record::Record},
    tenancy::Access,
};
use kaniward_certs::digest;
use kaniward_client::kanidm::entries;
use kaniward_directory::{Entry, NewEntry, differences};
use kaniward_index::{Identity, Lane};
use kube::{ResourceExt, runtime::events::EventType};
use tracing::warn;

use super::{
    alone,
    decide::{Facts, RENAME_SOURCE_WRONG, Step, decide, next_uuid},
    rename,
};
use crate::{
    identity::{
        cache::{Directory, NotCreated},
        departure::{self, Departure},
        managed::{Managed, not_read_back},
        pass::Pass,
        status::EXISTS,
        trail::Cause,
        triggers::Trigger,
    },
    runtime::{
        backoff::Refusals,
        failure::{Failure, unless_transient},
    },
};

/// The longest way to an entry is: announce it, find its UUID used, announce another, create it, record it.
const MAX_STEPS: usize = 8;

/// Finds, revives or creates the resource's entry.
pub async fn claim<'a>(
    pass: &'a mut Pass,
    directory: &'a Directory,
    spec: &Spec,
    access: Access,
) -> Result<Managed<'a>, Failure> {
    let identity = pass.identity.clone();
    let desired = kaniward_directory::desired(&identity.target.entry, spec);
    let may_be_lock = pass.lane == Lane::DisabledCreation && annotations::get(&identity.metadata, RECORD).is_some();
    let is_urgent = (may_be_lock || !pass.lane.is_bulk()) && !directory.is_whole();
    let early_key = if is_urgent { Box::pin(alone::read(pass, directory, &desired)).await } else { None };
    let key = match early_key {
        Some(key) => key,
        None => directory.load_for(pass.lane).await?,
    };
    let former_name = spec.renamed_from();
    let watched = desired.references().into_iter().chain(&former_name);
    pass.watch(watched.map(|id| Trigger::Entry(&directory.kanidm, id)));
    let is_triggered = pass.controller.triggers.take_fired(&identity.key());
    // What has changed may be the very cause of a refusal, so every step may be tried again at once.
    if is_triggered {
        pass.memory.refusals = Refusals::default();
    }

    let precedence = directory.precedence(pass.lane);
    let mut managed = Managed { pass, directory, key, desired, entry: Arc::default(), precedence };
    // The cache may be a resync old, which is too old to judge anything new by.
    if is_triggered || identity.status.observed_generation != identity.metadata.generation {
        managed.refresh().await?;
    }
    if let Err(blocker) = unless_transient(take_steps(&mut managed, access).await)? {
        // That one is found by the UUID in the status, which must therefore stay.
        if blocker.reason != RENAME_SOURCE_WRONG {
            managed.pass.report.no_entry(&blocker);
        }
        return Err(blocker.into());
    }
    managed.check_visibility()?;
    Ok(managed)
}

async fn take_steps(managed: &mut Managed<'_>, access: Access) -> Result<(), Failure> {
    for _ in 0..MAX_STEPS {
        hurry_if_lock(managed);
        let (step, departure) = next_step(managed, access).await?;
        match step {
            Step::Keep => {
                // This comes before the entry is taken, since a full read may restore the view at any moment.
                managed.check_visibility()?;
                if let Some(entry) = managed.directory.entry_of(&managed.pass.identity, &managed.key) {
                    managed.entry = entry;
                    // The record is right already, so this only puts back a finalizer that was removed.
                    let record = managed.record().unwrap_or_default();
                    managed.write_record(&record).await?;
                    return list_as_owner(managed, &record).await;
                }
            }
            Step::Record(record) => store_record(managed, &record, departure).await?,
            Step::Create => create(managed).await?,
            Step::Revive(uuid) => revive(managed, &uuid).await?,
            Step::Wait(blocker) => return Err(blocker.into()),
        }
    }
    Err(Failure::Transient("the entry keeps changing".to_owned()))
}

/// A new disabled resource is bulk work, unless it turns out to have an account that is still open.
fn hurry_if_lock(Managed { pass, directory, precedence, .. }: &mut Managed<'_>) {
    let is_open = || directory.get(&pass.identity.target.entry).is_some_and(|entry| !entry.is_disabled());
    if pass.lane == Lane::DisabledCreation && is_open() {
        pass.lane = Lane::Lockout;
        *precedence = directory.precedence(pass.lane);
    }
}

/// A refusal is only logged: the entry must still be kept up to date, and each resync tries again.
async fn list_as_owner(managed: &Managed<'_>, record: &Record) -> Result<(), Failure> {
    // A page that was written from a part of the directory would lose the owners of the rest.
    if !managed.directory.is_whole() {
        return Ok(());
    }
    let uuid = managed.entry.uuid();
    let signature = managed.key.owner_signature(&managed.pass.identity, uuid, record.created);
    if let Err(blocker) = unless_transient(managed.directory.list_owner(uuid, Some(signature)).await)? {
        warn!(resource = %managed.pass.identity, cause = blocker.message, "cannot note in Kanidm who owns the entry");
    }
    Ok(())
}

/// Observes and decides. A fact that costs a request is looked up only where it can change the decision.
async fn next_step(managed: &Managed<'_>, access: Access) -> Result<(Step, Option<Departure>), Failure> {
    let Managed { pass, directory, key, desired, .. } = managed;
    let identity = &pass.identity;
    let name = &identity.target.entry;
    let record = managed.record();

    let find_live = || directory.entry_of(identity, key).or_else(|| directory.get(name));
    let is_live = find_live().is_some();
    let is_renaming = rename::is_pending(directory, key, identity);
    let recycle_bin = if is_live && !is_renaming { Arc::default() } else { directory.recycle_bin().await? };
    let is_recycled = recycle_bin.values().any(|recycled| recycled == name);

    let is_new = record.as_ref().is_none_or(|record| record.uid != identity.uid().unwrap_or_default());
    let may_be_successor = is_new && (is_live || record.is_some() || is_recycled);
    let mut departure = if may_be_successor { departure::read(pass, key).await? } else { None };
    let listed = directory.entry_of(identity, key).is_none().then(|| directory.listed_record(identity, key)).flatten();

    let former = identity.former_target().filter(|_| record.is_none() && departure.is_none() && listed.is_none());
    let holder = former.as_ref().and_then(|former| rename::holder(managed, former));
    if let Some(former) = &former {
        departure = rename::predecessor(managed, former, access, &recycle_bin).await?;
    }

    let is_contested = identity.status.is_beaten()
        || (is_recycled && (is_renaming || former.is_some() || (record.is_none() && departure.is_none())));
    let former_holders = if is_contested { departure::former_holders(pass).await? } else { vec![] };
    let is_inherited = is_live && record.is_none() && pass.is_inherited(&directory.connection).await?;

    // The recycle bin was not read for it, so it would be made anew instead of revived.
    if is_live && find_live().is_none() {
        return Err(Failure::Transient("the entry was deleted meanwhile".to_owned()));
    }

    let has_name = |other: &Identity| {
        (directory.entry_of(other, key).is_some() && !rename::is_pending(directory, key, other))
            || directory.listed_record(other, key).is_some()
    };
    let others = pass.controller.index.other_requesters(&identity.key(), &identity.target);
    let competitors: Vec<_> = others.into_iter().map(|other| (other.clone(), has_name(&other))).collect();
    let renamer = rename::renamer(managed);
    let step = decide(&Facts {
        identity,
        desired,
        access,
        record: record.as_ref(),
        departed: departure.as_ref().map(|departure| (&departure.record, departure.deleted_at)),
        is_suspect: departure.as_ref().is_some_and(Departure::is_suspect),
        former_name: former.as_ref().map(|former| former.entry.as_str()),
        holder: holder.as_deref(),
        renamer: renamer.as_deref(),
        listed: listed.as_ref(),
        is_inherited,
        live: &|id| directory.get(id),
        recycle_bin: &recycle_bin,
        competitors: &competitors,
        former_holders: &former_holders,
        revive: annotations::get(&identity.metadata, REVIVE).and_then(|value| value.parse().ok()),
        revive_window: pass.controller.settings.revive_window.try_into().unwrap_or(SignedDuration::MAX),
        is_new_writer: directory.is_newly_connected(),
        now: pass.now,
    });
    let taken = former.filter(|former| departure.is_some() || directory.get(&former.entry).is_some());
    let is_going_ahead = matches!(step, Step::Record(_) | Step::Revive(_));
    if taken.is_some_and(|former| is_going_ahead && !pass.controller.reservations.reserve(&former, &identity.key())) {
        return Err(Failure::Transient("another resource is taking the entry with the former name".to_owned()));
    }
    Ok((step, departure))
}

/// A departure is deleted last, so that a crash before then loses neither its record nor its Secrets.
async fn store_record(managed: &mut Managed<'_>, record: &Record, departure: Option<Departure>) -> Result<(), Failure> {
    if let Some(departure) = departure.as_ref().filter(|departure| departure.record.uuid == record.uuid) {
        managed.pass.confirm().await?;
        departure::restore_secrets(managed.pass, departure).await?;
    }
    managed.write_record(record).await?;
    if let Some(departure) = departure {
        departure::delete(managed.pass, &departure).await?;
        managed.pass.controller.brakes.forget(&managed.directory.kanidm, &departure.name()).await;
    }
    Ok(())
}

async fn create(managed: &mut Managed<'_>) -> Result<(), Failure> {
    let directory = managed.directory;
    let record = managed.record().unwrap_or_default();
    let entry = NewEntry::of(&managed.desired, &record, |id| directory.name_of(id));
    let mut sent = managed.desired.write_only(managed.desired.requirements());
    sent.retain(|(attribute, _)| entry.attributes.contains_key(attribute));

    let request = digest([format!("{entry:?}")]);
    managed.pass.memory.refusals.check(EXISTS, &request)?;
    managed.pass.confirm().await?;
    let made = differences(&Entry::default(), &entry.clone().into());
    let outcome = directory.create(entry).await;
    if outcome.is_ok() {
        managed.pass.announce_creation(Cause::of(&managed.pass.identity, EXISTS, &[]), &made).await;
    }
    managed.refresh().await?;
    let exists = managed.key.possible_ids(&managed.pass.identity).iter().any(|id| directory.get(id).is_some());
    let failure = match (outcome, &record.uuid) {
        (Ok(()), _) if exists => return managed.note_sent(&sent).await,
        // Something has the name now, and the next step decides whose that is.
        (Err(_), _) if exists => return Ok(()),
        // An entry that has left the recycle bin holds its UUID for another week.
        (Err(NotCreated { is_uuid_taken: true, .. }), Some(uuid)) => {
            return managed.write_record(&Record { uuid: Some(next_uuid(uuid)), ..record.clone() }).await;
        }
        (Err(NotCreated { failure, .. }), _) => failure,
        (Ok(()), _) => not_read_back(),
    };
    managed.pass.memory.refusals.note(EXISTS, &request, Err(failure))
}

async fn revive(managed: &mut Managed<'_>, uuid: &str) -> Result<(), Failure> {
    let Managed { pass, directory, .. } = managed;
    pass.memory.refusals.check(EXISTS, uuid)?;
    pass.confirm().await?;
    let outcome = directory.execute(pass.lane, &directory.connection.operator, entries::revive(uuid)).await;
    directory.refresh(vec![uuid.to_owned(), pass.identity.target.entry.clone()]).await?;
    pass.memory.refusals.note(EXISTS, uuid, outcome.map_err(Failure::from))?;
    let note = format!("Took {uuid} back from the recycle bin");
    pass.leave_trail(EventType::Normal, "Revived", Cause::of(&pass.identity, EXISTS, &[]), &note, &[]).await;
    Ok(())
}
