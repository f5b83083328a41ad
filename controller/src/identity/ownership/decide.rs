//! The next step towards a resource having its entry. No I/O.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use kaniward_api::{
    annotations::{self, ADOPT, REVIVE},
    finding::quote,
    identity::{
        NAME_TAKEN,
        record::{Record, Rename},
    },
    tenancy::{self, Access},
};
use kaniward_certs::digest;
use kaniward_directory::{Attribute, Desired, Entry, creation_mark, initially_applied};
use kaniward_index::Identity;
use kube::ResourceExt;

use crate::{
    identity::{
        cache::RecycleBin,
        departure::FormerHolder,
        record::{Lookup, recorded_entry},
        status::{AWAITING_ENTRIES, AWAITING_RENAME},
    },
    runtime::conditions::Blocker,
};

/// The reason while `renamedFrom` names nothing, and the resource had an entry under yet another name.
pub const RENAME_SOURCE_WRONG: &str = "RenameSourceWrong";

/// All that the decision depends on.
pub struct Facts<'a> {
    pub identity: &'a Identity,
    pub desired: &'a Desired,
    /// What the resource's namespace may do in the Kanidm.
    pub access: Access,
    /// The resource's record, if it is genuine.
    pub record: Option<&'a Record>,
    /// The record of an earlier resource of this kind, namespace and name, or else of the one that had the entry under
    /// its former name, and when that was deleted.
    pub departed: Option<(&'a Record, Timestamp)>,
    /// Whether that deletion was one of so many that the brake stopped the rest.
    pub is_suspect: bool,
    /// The name in `renamedFrom`, unless the resource has had an entry since.
    pub former_name: Option<&'a str>,
    /// Another resource that has the entry under that name, or a better claim to it.
    pub holder: Option<&'a Identity>,
    /// Another resource whose entry had the name that this one asks for, and that still says so.
    pub renamer: Option<&'a Identity>,
    /// What the list of owners in Kanidm says, if it gives the entry with this name to the resource.
    pub listed: Option<&'a Record>,
    /// Whether the operator that ran before managed the entry for this resource.
    pub is_inherited: bool,
    pub live: Lookup<'a>,
    /// It matters only if no live entry does.
    pub recycle_bin: &'a RecycleBin,
    /// The other resources that ask for the same name, and whether each has a record for a live entry.
    pub competitors: &'a [(Arc<Identity>, bool)],
    /// The other resources that had the name, and have been deleted.
    pub former_holders: &'a [FormerHolder],
    /// The value of the `revive` annotation.
    pub revive: Option<bool>,
    /// How long after its deletion a resource gets its entry back unasked.
    pub revive_window: SignedDuration,
    /// Whether the server has only just begun to take our writes, and may not have all that the last one took.
    pub is_new_writer: bool,
    pub now: Timestamp,
}

#[derive(Debug, PartialEq, Eq)]
#[expect(clippy::large_enum_variant, reason = "there is only ever one, for a moment")]
pub enum Step {
    /// The record names a live entry, so nothing is left to do.
    Keep,
    /// Store this record first.
    Record(Record),
    /// Make the entry that the record announces.
    Create,
    /// Take the entry with this UUID out of the recycle bin.
    Revive(String),
    Wait(Blocker),
}

impl Facts<'_> {
    fn name(&self) -> &str {
        &self.identity.target.entry
    }

    fn uid(&self) -> &str {
        self.identity.metadata.uid.as_deref().unwrap_or_default()
    }

    fn created_at(&self) -> Timestamp {
        self.identity.creation_timestamp().map_or(self.now, |time| time.0)
    }

    fn declines_revival(&self) -> bool {
        self.revive == Some(false)
    }

    fn records(&self) -> impl Iterator<Item = &Record> {
        self.departed.map(|(record, _)| record).into_iter().chain(self.record).chain(self.listed)
    }

    /// The UUID in a record, if that entry is in the recycle bin.
    fn recycled<'r>(&self, record: &'r Record) -> Option<&'r String> {
        record.uuid.as_ref().filter(|uuid| self.recycle_bin.contains_key(*uuid))
    }

    /// Whether an entry, live or deleted, is known to be this resource's.
    fn owns_entry(&self) -> bool {
        let is_name_free = (self.live)(self.name()).is_none();
        self.records().any(|record| {
            recorded_entry(record, self.name(), self.live).is_some()
                || (is_name_free && self.recycled(record).is_some())
        })
    }

    /// Whether it has the name already. An entry that is about to be renamed has no more right to that than a new one.
    fn has_name(&self) -> bool {
        let name_of = |uuid: &String| {
            (self.live)(uuid).map(|entry| entry.name().to_owned()).or_else(|| self.recycle_bin.get(uuid).cloned())
        };
        let is_renaming = |record: &Record| {
            record.renamed.is_some() && record.uuid.as_ref().and_then(name_of).is_some_and(|name| name != self.name())
        };
        self.owns_entry() && !self.records().any(is_renaming)
    }
}

pub fn decide(facts: &Facts<'_>) -> Step {
    let blocker = lost_to_competitor(facts).or_else(|| reserved_for_former_holder(facts));
    if let Some(blocker) = blocker.or_else(|| cannot_rename(facts)) {
        return Step::Wait(blocker);
    }
    let former = facts.former_name.and_then(facts.live);
    let own =
        facts.records().find_map(|record| Some((record.clone(), recorded_entry(record, facts.name(), facts.live)?)));
    let (record, entry) = match (own, (facts.live)(facts.name()).or(former)) {
        (Some(own), _) => own,
        (None, Some(entry)) => match adopt(facts, &entry) {
            Ok(record) => (record, entry),
            Err(blocker) => return Step::Wait(blocker),
        },
        (None, None) => return revive(facts).unwrap_or_else(|| create(facts)),
    };
    if entry.is_built_in() && facts.access != Access::All {
        let finding = tenancy::built_in("spec.kanidmName", &facts.identity.target);
        return Step::Wait(Blocker::new("EntryBuiltIn", finding.to_string()));
    }
    if !facts.desired.classes.iter().all(|class| entry.is(*class)) {
        let message = format!("{} is another kind of entry in Kanidm. Choose another name", quote(entry.name()));
        return Step::Wait(Blocker::new(NAME_TAKEN, message));
    }
    let uuid = Some(entry.uuid().to_owned());
    let is_adopted =
        facts.access == Access::All && annotations::get(&facts.identity.metadata, ADOPT) == uuid.as_deref();
    let created = record.created || is_adopted;
    let record = Record { uuid, created, uid: facts.uid().to_owned(), declined: facts.declines_revival(), ..record };
    if facts.record == Some(&record) { Step::Keep } else { Step::Record(record) }
}

/// A UUID to use in place of one that Kanidm remembers, and so would refuse.
pub fn next_uuid(uuid: &str) -> String {
    let bytes = u128::from_str_radix(&digest([uuid])[..32], 16).unwrap_or_default().to_be_bytes();
    uuid::Builder::from_random_bytes(bytes).into_uuid().to_string()
}

/// Of the resources that ask for one name, whichever has the entry keeps it. If none does, the oldest wins.
fn lost_to_competitor(facts: &Facts<'_>) -> Option<Blocker> {
    let rank = |each: &Identity, owns_entry: bool| (!owns_entry, each.creation_timestamp(), each.uid());
    let own_rank = rank(facts.identity, facts.has_name());
    let (winner, _) = facts.competitors.iter().find(|(other, owns_entry)| rank(other, *owns_entry) < own_rank)?;
    Some(Blocker::new(NAME_TAKEN, format!("{winner} already has the name {}", quote(facts.name()))))
}

/// Why a name that no other resource has now is still not free.
fn reserved_for_former_holder(facts: &Facts<'_>) -> Option<Blocker> {
    if facts.has_name() {
        return None;
    }
    let name = quote(facts.name());
    // Lists may still have the old name, and whoever took it would get those memberships.
    if let Some(renamer) = facts.renamer {
        let message = format!("{name} still stands for the entry of {renamer}. Remove renamedFrom there first");
        return Some(Blocker::new(NAME_TAKEN, message));
    }
    // A resource that was already waiting for the name must not slip in between the two halves of a forced replace.
    let may_return = |former: &FormerHolder| {
        facts.created_at() <= former.deleted_at && facts.now.duration_since(former.deleted_at) <= facts.revive_window
    };
    if facts.former_holders.iter().any(may_return) {
        let message = format!("The resource that had the name {name} was just deleted, and may be created again");
        return Some(Blocker::new(NAME_TAKEN, message));
    }
    // Groups list their members by name, so a tenant that took another's name would inherit its memberships.
    let was_ours =
        |uuid: &String| facts.former_holders.iter().any(|former| former.uuid == *uuid && former.is_same_namespace);
    let mut namesakes = facts.recycle_bin.iter().filter(|(_, name)| *name == facts.name()).peekable();
    let is_foreign = namesakes.peek().is_some() && !namesakes.any(|(uuid, _)| was_ours(uuid));
    let message =
        format!("{name} is in Kanidm's recycle bin, and was not this namespace's. It is free after seven days");
    let is_newcomer = facts.record.is_none() || facts.owns_entry();
    (is_foreign && facts.access != Access::All && is_newcomer).then(|| Blocker::new(NAME_TAKEN, message))
}

/// Why the entry that `renamedFrom` names cannot be taken, and no other may be made in its place.
fn cannot_rename(facts: &Facts<'_>) -> Option<Blocker> {
    let former = facts.former_name?;
    let name = quote(facts.name());
    let entry = (facts.live)(former);
    if entry.is_none() && facts.departed.is_none() {
        let last = (facts.live)(facts.identity.status.uuid.as_ref()?).filter(|last| last.name() != facts.name())?;
        let message = format!("Its entry is called {}. Put that into renamedFrom", quote(last.name()));
        return Some(Blocker::new(RENAME_SOURCE_WRONG, message));
    }
    if let Some(holder) = facts.holder {
        let message = format!("{holder} has the entry {}. It is renamed once that resource is deleted", quote(former));
        return Some(Blocker::new(AWAITING_RENAME, message));
    }
    let message = format!("{} cannot be renamed, since {name} exists. To take that, remove renamedFrom", quote(former));
    (facts.live)(facts.name()).map(|_| Blocker::new(NAME_TAKEN, message))
}

/// The record for a live entry that has the name or the former one, and that no record stands for.
fn adopt(facts: &Facts<'_>, entry: &Entry) -> Result<Record, Blocker> {
    // Nobody can choose a resource's uid, so an entry that carries it was made for this one, record or no record.
    let carries_uid = entry.uuid() == facts.uid() || entry.has(Attribute::Description, &creation_mark(facts.uid()));
    let created = carries_uid || facts.is_inherited;
    if created || facts.access == Access::All || entry.is_built_in() {
        let rename = Rename { from: entry.name().to_owned(), to: facts.name().to_owned(), subject: None };
        return Ok(Record { created, renamed: (rename.from != rename.to).then_some(rename), ..Record::default() });
    }
    let name = quote(entry.name());
    let remedy = tenancy::how_to_adopt(&facts.identity.target);
    Err(Blocker::new("EntryExists", format!("{name} exists in Kanidm, and was not made for this resource. {remedy}")))
}

/// Nothing if no entry of the resource's is in the recycle bin, or if the user wants a new one.
fn revive(facts: &Facts<'_>) -> Option<Step> {
    let (record, uuid) = facts.records().find_map(|record| Some((record, facts.recycled(record)?)))?;
    // This goes by when the resource was created rather than by the clock, so that an outage of ours uses no time up.
    let is_recent = facts.departed.is_some_and(|(_, at)| facts.created_at().duration_since(at) <= facts.revive_window);
    let was_deleted_in_kanidm = record.uid == facts.uid();
    let is_accident = is_recent || facts.is_suspect || was_deleted_in_kanidm;
    match facts.revive {
        // A "false" that was already there while the resource had this entry spoke of an earlier one.
        Some(false) if !(is_accident && record.declined) => None,
        None if !is_accident => {
            let message = format!(
                "{} was deleted earlier and is in Kanidm's recycle bin. Annotate with {REVIVE}: \"true\" to take it \
                 back with its credentials, or \"false\" to make a new one",
                quote(facts.former_name.unwrap_or(facts.name()))
            );
            Some(Step::Wait(Blocker::new("AwaitingRevive", message)))
        }
        _ => Some(Step::Revive(uuid.clone())),
    }
}

/// A new entry is announced in the record before it is created, so that a crash cannot leave it without an owner.
fn create(facts: &Facts<'_>) -> Step {
    // If two servers each create one name, Kanidm keeps the entry if the UUIDs agree, and drops both if they differ.
    // So where we choose the UUID, we use the announced one again. Where Kanidm does, we wait for replication.
    let uuid = facts.desired.creatable.contains(&Attribute::Uuid).then(|| {
        let announced = facts.record.filter(|record| record.uid == facts.uid() && record.created);
        let mut uuid = announced.and_then(|record| record.uuid.clone()).unwrap_or_else(|| facts.uid().to_owned());
        while facts.recycle_bin.contains_key(&uuid) {
            uuid = next_uuid(&uuid);
        }
        uuid
    });
    let is_missing = |record: &Record| record.uuid.is_some() && facts.recycled(record).is_none();
    if uuid.is_none() && facts.is_new_writer && facts.record.is_some_and(is_missing) {
        let message = "Waiting for its entry to reach the server that now takes writes";
        return Step::Wait(Blocker::new(AWAITING_ENTRIES, message));
    }
    let uid = facts.uid().to_owned();
    let applied = facts.identity.spec.as_ref().map(initially_applied).unwrap_or_default();
    let record = Record { uuid, created: true, uid, declined: facts.declines_revival(), applied, ..Record::default() };
    if facts.record == Some(&record) { Step::Create } else { Step::Record(record) }
}
